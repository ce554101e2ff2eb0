# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Converts single rows and batches of user input to blocks of doubles."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, p_char, p_double, pointer
from cython.cimports import numpy as cnp
from cython.cimports.cpython.float import PyFloat_AS_DOUBLE, PyFloat_Check
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow, PyLong_Check
from cython.cimports.cpython.mem import PyMem_Free, PyMem_Malloc
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, ColumnView, RowBlock

from streamscore._conversion.arrays import Array
from streamscore._conversion.containers import Columns, is_scalar, to_float, to_numpy
from streamscore._conversion.errors import BadRow
from streamscore._conversion.forecasts import Forecast
from streamscore._conversion.output_alignment import (
    SERIES_TYPES,
    UNLABELED_TYPES,
    OutputNames,
    align_batch,
    align_columns,
    align_row,
    find_output_order,
    split_values_and_names,
)

Outputs = Array | Columns  # an array of shape (rows,) or (rows, outputs), or one array per output
SourceNumber = cython.fused_type(
    cython.double,
    cython.float,
    cython.schar,
    cython.short,
    cython.int,
    cython.longlong,
    cython.uchar,
    cython.ushort,
    cython.uint,
    cython.ulonglong,
)
ONES = cython.declare(double[BLOCK_ROWS])
for _row in range(BLOCK_ROWS):
    ONES[_row] = 1
NUMPY_SCALAR_TYPES = cython.declare(set, {np.dtype(code).type for code in "?bBhHiIlLqQef"})


@cython.no_gc
@cython.freelist(8)
@cython.cclass
class Batch:
    """Validated, equal-length views of `y_true`, `y_pred` and `w`. `first_row` offsets row indices in errors.

    `names` holds the output names, either passed in or taken from the containers.
    """

    def __init__(
        self, y_true: object, y_pred: object, w: object = None, first_row: Py_ssize_t = 0, names: OutputNames = None
    ) -> None:
        if not (is_unlabeled(y_true) and is_unlabeled(y_pred)):
            y_true, y_pred, inferred_names = align_batch(y_true, y_pred, w)
            names = names or inferred_names
        # These attributes keep the memory alive.
        self.y_true, self.y_pred = as_outputs(y_true, "y_true", first_row), as_outputs(y_pred, "y_pred", first_row)
        self.w = None if w is None else as_array(w if is_unlabeled(w) else align_columns(w, names, "w"), "w", first_row)
        self.names, self.first_row = names, first_row
        self.row_count, self.output_count = get_row_count(self.y_true), get_output_count(self.y_true)
        if get_row_count(self.y_pred) != self.row_count:
            raise ValueError(f"y_true has {self.row_count} rows but y_pred has {get_row_count(self.y_pred)}")
        if get_output_count(self.y_pred) != self.output_count:
            raise ValueError(f"y_true has {self.output_count} outputs but y_pred has {get_output_count(self.y_pred)}")
        if not self.output_count:
            raise ValueError("y_true and y_pred have no outputs")
        self.columns = self.inline_columns
        if self.output_count > 1:
            byte_count: Py_ssize_t = 3 * self.output_count * cython.sizeof(ColumnView)
            self.columns = cython.cast(pointer[ColumnView], PyMem_Malloc(byte_count))
            if self.columns == cython.NULL:
                raise MemoryError
        self.bind_columns(self.y_true, 0)
        self.bind_columns(self.y_pred, 1)
        self.is_matrix = cnp.PyArray_CheckExact(self.y_true) and cnp.PyArray_CheckExact(self.y_pred)
        if self.w is not None:
            if get_row_count(self.w) != self.row_count or get_output_count(self.w) not in (1, self.output_count):
                per_output_hint = ", or for each row and output" if self.output_count > 1 else ""
                raise ValueError(
                    f"w must hold one weight for each of {self.row_count} rows{per_output_hint}, not {self.w.shape}"
                )
            self.weights = get_column_view(self.w, 0)
            is_shared: bint = get_output_count(self.w) == 1
            for output in range(self.output_count if self.output_count > 1 else 0):
                self.columns[2 * self.output_count + output] = get_column_view(self.w, 0 if is_shared else output)
            if not is_shared:
                self.is_matrix = False
                check_zero_weights(self.w, first_row)

    @property
    def has_output_weights(self) -> bool:
        """Whether each output has its own weights."""
        return self.w is not None and get_output_count(self.w) > 1

    def __dealloc__(self) -> None:
        if self.output_count > 1:
            PyMem_Free(self.columns)

    def __reduce__(self) -> tuple[object, ...]:
        return Batch, (self.y_true, self.y_pred, self.w, self.first_row, self.names)

    def reorder_outputs(self, names: OutputNames, expected_output_count: int) -> Batch:
        """Return the batch with its outputs reordered to match a scorer's output `names`."""
        can_reorder = names != self.names and expected_output_count == self.output_count
        order = find_output_order(names, self.names) if can_reorder else None
        if order is None:
            return self
        y_true, y_pred = Columns.from_values(self.y_true, "y_true"), Columns.from_values(self.y_pred, "y_pred")
        w = np.asarray(self.w)[:, order] if self.has_output_weights else self.w
        return Batch(y_true.reorder(order), y_pred.reorder(order), w, self.first_row, names)

    def mask_incomplete_rows(self) -> Batch:
        """Return a batch in which a row that is missing for any output is missing for all outputs."""
        y_true, y_pred = Columns.from_values(self.y_true, "y_true"), Columns.from_values(self.y_pred, "y_pred")
        is_missing = np.zeros(self.row_count, bool)
        for values in {id(values): values for values in (*y_true, *y_pred)}.values():
            is_missing |= np.isnan(values).reshape(-1)
        if not is_missing.any():
            return self
        masked = {id(y): np.where(is_missing & np.isfinite(y).reshape(-1), np.nan, y.reshape(-1)) for y in y_true}
        return Batch(Columns([masked[id(y)] for y in y_true]), y_pred, self.w, self.first_row, self.names)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def bind_columns(self, values: Outputs, column_offset: Py_ssize_t) -> cython.int:
        if not cnp.PyArray_CheckExact(values):
            for output in range(self.output_count):
                self.columns[2 * output + column_offset] = get_column_view(values[output], 0)
            return 0
        view: ColumnView = get_column_view(values, 0)
        output_stride: Py_ssize_t = cnp.PyArray_STRIDE(values, cnp.PyArray_NDIM(values) - 1)
        for output in range(self.output_count):
            self.columns[2 * output + column_offset] = view
            self.columns[2 * output + column_offset].data += output * output_stride
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_block(
        self, output: Py_ssize_t, start: Py_ssize_t, count: Py_ssize_t, scratch: pointer[BlockBuffers]
    ) -> RowBlock:
        """Return up to BLOCK_ROWS rows of `output` as doubles. Columns that need conversion are copied to `scratch`."""
        block = cython.declare(RowBlock)
        block.y = load_doubles(self.columns + 2 * output, start, count, scratch.y)
        block.p = load_doubles(self.columns + 2 * output + 1, start, count, scratch.p)
        block.weighted = self.weights.size > 0
        weights: pointer[ColumnView] = cython.address(self.weights)
        if self.output_count > 1:
            weights = self.columns + 2 * self.output_count + output
        block.w = load_doubles(weights, start, count, scratch.w) if block.weighted else ONES
        block.count, block.first_row = count, self.first_row + start
        block.output = output if self.output_count > 1 else -1
        return block


class ForecastBatch(Batch):
    """A batch of point forecasts that also references the full `forecast`."""

    def __init__(
        self, y_true: object, forecast: Forecast, w: object = None, first_row: int = 0, names: OutputNames = None
    ) -> None:
        Batch.__init__(self, y_true, forecast.point, w, first_row, names)
        forecast.check_row_order(y_true, w)
        self.forecast = forecast


def replace_weights(batch: Batch, weights: object) -> Batch:
    y_true, y_pred = Columns.from_values(batch.y_true, "y_true"), Columns.from_values(batch.y_pred, "y_pred")
    if isinstance(batch, ForecastBatch):
        return ForecastBatch(y_true, batch.forecast.with_point(y_pred), weights, names=batch.names)
    return Batch(y_true, y_pred, weights, names=batch.names)


def create_batch(y_true: object, y_pred: object, w: object, names: OutputNames = None) -> Batch:
    if type(y_pred) is Forecast:
        return ForecastBatch(y_true, y_pred, w, 0, names)
    return Batch(y_true, y_pred, w, 0, names)


def check_zero_weights(w: Array, first_row: Py_ssize_t) -> None:
    """Reject rows whose weight is 0 for only some outputs: all outputs must count the same rows."""
    if w.all():
        return
    partial_zeros = np.argwhere((w == 0) & (w != 0).any(axis=1, keepdims=True))
    if len(partial_zeros):
        problem = 'is 0 for only some outputs (to skip those outputs, set them to NaN and pass missing="skip")'
        raise BadRow("w", problem, first_row + int(partial_zeros[0, 0]), int(partial_zeros[0, 1]))


@cython.cfunc
@cython.exceptval(check=False)
def is_unlabeled(values: object) -> bint:
    """Return true if `values` is known to have no column names or index labels."""
    if type(values) is list:
        return not values or not isinstance(values[0], tuple)
    return cnp.PyArray_CheckExact(values) or type(values) is Columns or type(values) in UNLABELED_TYPES


@cython.cfunc
def as_outputs(values: object, field: str, first_row: Py_ssize_t) -> Outputs:
    if cnp.PyArray_CheckExact(values) or type(values) is not Columns:
        return as_array(values, field, first_row)
    arrays = Columns()
    for output, output_values in enumerate(values):
        try:
            arrays.append(as_array(output_values, field, first_row))
        except BadRow as error:
            raise error.replace(output=output if len(values) > 1 else None) from None
    if len({len(array) for array in arrays}) != 1 or any([get_output_count(array) != 1 for array in arrays]):
        raise ValueError(f"the columns of {field} differ in length or are not 1-D: {[x.shape for x in arrays]}")
    return arrays


@cython.cfunc
def as_array(values: object, field: str, first_row: Py_ssize_t) -> cnp.ndarray:
    if type(values) is list or type(values) is tuple:
        values = try_convert_sequence(values)
    elif type(values) in SERIES_TYPES and cnp.PyArray_CheckExact(array := values.values) and is_native_numeric(array):
        return array
    if not (cnp.PyArray_CheckExact(values) and is_native_numeric(values)):
        values = to_numpy(values, field, first_row)
    if not 1 <= cnp.PyArray_NDIM(values) <= 2:
        raise ValueError(f"{field} must have the shape (rows,) or (rows, outputs), not {values.shape}")
    return values


@cython.cfunc
def try_convert_sequence(values: Any) -> Any:
    """Convert a flat list of numbers to an array, several times faster than NumPy. Return other input unchanged."""
    count: cnp.npy_intp = len(values)
    array = cnp.PyArray_EMPTY(1, cython.address(count), cnp.NPY_DOUBLE, 0)
    out = cython.cast(p_double, cnp.PyArray_DATA(array))
    i: Py_ssize_t
    for i in range(count):
        if not try_read_double(values[i], out + i):
            return values
    return array


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def try_read_double(value: object, out: p_double) -> bint:
    if PyFloat_Check(value):
        out[0] = PyFloat_AS_DOUBLE(value)
        return True
    overflow: cython.int = 0
    if PyLong_Check(value):
        out[0] = PyLong_AsLongLongAndOverflow(value, cython.address(overflow))
        return not overflow
    if type(value) in NUMPY_SCALAR_TYPES:
        out[0] = value
        return True
    return False


@cython.cfunc
@cython.exceptval(check=False)
def is_native_numeric(array: cnp.ndarray) -> bint:
    type_number: cython.int = cnp.PyArray_TYPE(array)
    return type_number <= cnp.NPY_DOUBLE and cnp.PyArray_ISALIGNED(array) and cnp.PyArray_ISNOTSWAPPED(array)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_output_count(values: Outputs) -> Py_ssize_t:
    if not cnp.PyArray_CheckExact(values):
        return len(values)
    return cnp.PyArray_DIM(values, 1) if cnp.PyArray_NDIM(values) == 2 else 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_row_count(values: Outputs) -> Py_ssize_t:
    return cnp.PyArray_DIM(values if cnp.PyArray_CheckExact(values) else values[0], 0)


@cython.cfunc
@cython.exceptval(check=False)
def get_column_view(array: cnp.ndarray, output: Py_ssize_t) -> ColumnView:
    return ColumnView(
        data=cnp.PyArray_BYTES(array) + (output * array.strides[1] if output else 0),
        stride=array.strides[0],
        kind=array.descr.kind,
        size=cnp.PyArray_ITEMSIZE(array),
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def load_doubles(source: pointer[ColumnView], start: Py_ssize_t, count: Py_ssize_t, out: p_double) -> p_double:
    """Return `count` contiguous doubles: a pointer into `source` if possible, otherwise a converted copy in `out`."""
    address: p_char = source.data + start * source.stride
    stride: Py_ssize_t = source.stride
    if source.kind == b"f":
        if source.size == 4:
            return convert_to_doubles(cython.cast(cython.p_float, address), stride, count, out)
        doubles = cython.cast(p_double, address)
        return doubles if stride == 8 else convert_to_doubles(doubles, stride, count, out)
    if source.kind == b"i":
        if source.size == 8:
            return convert_to_doubles(cython.cast(cython.p_longlong, address), stride, count, out)
        if source.size == 4:
            return convert_to_doubles(cython.cast(cython.p_int, address), stride, count, out)
        if source.size == 2:
            return convert_to_doubles(cython.cast(cython.p_short, address), stride, count, out)
        return convert_to_doubles(cython.cast(cython.p_schar, address), stride, count, out)
    if source.size == 8:
        return convert_to_doubles(cython.cast(cython.p_ulonglong, address), stride, count, out)
    if source.size == 4:
        return convert_to_doubles(cython.cast(cython.p_uint, address), stride, count, out)
    if source.size == 2:
        return convert_to_doubles(cython.cast(cython.p_ushort, address), stride, count, out)
    return convert_to_doubles(cython.cast(cython.p_uchar, address), stride, count, out)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def convert_to_doubles(values: pointer[SourceNumber], stride: Py_ssize_t, count: Py_ssize_t, out: p_double) -> p_double:
    step: Py_ssize_t = stride // cython.cast(Py_ssize_t, cython.sizeof(values[0]))
    if step == 1:  # a separate unit-stride loop, so that it vectorizes
        for i in range(count):
            out[i] = values[i]
    else:
        for i in range(count):
            out[i] = values[i * step]
    return out


@cython.cfunc
@cython.exceptval(-1, check=False)
def read_row(y_true: object, y_pred: object, w: object, values: p_double, block: pointer[RowBlock]) -> bint:
    """Point `block` at one row stored in `values`. Return false if the row is a sequence of outputs.

    The caller must set `block.first_row` beforehand.
    """
    if not (try_read_double(y_true, values) and try_read_double(y_pred, values + 1) and try_read_double(w, values + 2)):
        if not (is_scalar(y_true) and is_scalar(y_pred)):
            return False
        values[0] = to_float(y_true, "y_true", block.first_row)
        values[1] = to_float(y_pred, "y_pred", block.first_row)
        values[2] = to_float(w, "w", block.first_row)
    block.y, block.p, block.w = values, values + 1, values + 2
    block.count, block.output, block.weighted = 1, -1, True
    return True


@cython.cfunc
@cython.exceptval(-1, check=False)
def read_outputs(
    y_true: Any, y_pred: Any, w: Any, max_outputs: Py_ssize_t, scratch: pointer[BlockBuffers], block: pointer[RowBlock]
) -> bint:
    """Store each output as a row of `block`. Return false unless the inputs are 1 to `max_outputs` plain numbers."""
    are_arrays: bint = cnp.PyArray_CheckExact(y_true) and cnp.PyArray_CheckExact(y_pred)
    if are_arrays and is_native_numeric(y_true) and is_native_numeric(y_pred):
        y_true, y_pred = (y_true.tolist(), y_pred.tolist()) if cnp.PyArray_SIZE(y_true) <= max_outputs else (None, None)
    are_sequences: bint = type(y_true) in (list, tuple) and type(y_pred) in (list, tuple)
    if not (are_sequences and 0 < len(y_true) == len(y_pred) <= max_outputs):
        return False
    block.y, block.p, block.w = scratch.y, scratch.p, scratch.w
    block.count, block.first_row, block.output, block.weighted = len(y_true), 0, -1, True
    for i in range(block.count):
        has_values: bint = try_read_double(y_true[i], block.y + i) and try_read_double(y_pred[i], block.p + i)
        if not (has_values and try_read_double(w, block.w + i)):
            return False
    return True


@cython.ccall
def create_single_row_batch(y_true: object, y_pred: object, w: object, row: Py_ssize_t) -> Batch:
    """Wrap the arguments of `update` as a batch. `row` is its index in error messages."""
    forecast = names = weights = None
    if type(y_pred) is Forecast:
        forecast, y_pred = y_pred.to_single_row_batch(), y_pred.point
    if not (is_unlabeled(y_true) and is_unlabeled(y_pred)):
        y_true, y_pred, names = align_row(y_true, y_pred)
    if type(w) is not float and not is_scalar(w):
        w, weight_names = split_values_and_names(w)
        weights = to_row_array(w, "w", row)[:, (weight_names and find_output_order(names, weight_names)) or slice(None)]
    elif not (type(w) is float and w == 1):
        weights = [to_float(w, "w", row)]
    y_true, y_pred = to_row_array(y_true, "y_true", row), to_row_array(y_pred, "y_pred", row)
    if forecast is None:
        return Batch(y_true, y_pred, weights, row, names)
    return ForecastBatch(y_true, forecast.with_point(y_pred), weights, row, names)


@cython.cfunc
def to_row_array(values: Any, field: str, row: Py_ssize_t) -> Array:
    """Convert one row to an array of shape (1,) or (1, outputs)."""
    if PyFloat_Check(values):
        values = (values,)
    if type(values) is list or type(values) is tuple:
        values = try_convert_sequence(values)
    if not cnp.PyArray_CheckExact(values) or not is_native_numeric(values):
        values = to_numpy(values, field, row, one_row=True)
    if cnp.PyArray_NDIM(values) > 1:
        raise ValueError(f"{field} has the shape {values.shape}, but update takes one row; use update_many")
    return values[None]

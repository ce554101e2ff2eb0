# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Row validation and single-row states."""

import cython
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports import numpy as cnp
from cython.cimports.libc.float import DBL_EPSILON, DBL_MIN
from cython.cimports.libc.math import isinf
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.structs import (
    COUNT,
    IGNORE,
    KEEP,
    M2,
    MEAN,
    MOMENT_WIDTH,
    ROW_BUFFER_SIZE,
    SKIP,
    SKIPPED,
    SUMS,
    VARIABLE_PRED,
    VARIABLE_TRUE,
    WEIGHT,
    RowTerm,
    StateLayout,
)
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock

from streamscore._conversion.errors import make_row_error


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def evaluate_term(term: pointer[RowTerm], y: p_double, p: p_double, out: p_double, count: Py_ssize_t) -> cython.int:
    if term.callback == cython.NULL:
        term.function(y, p, out, count, term.parameter)
        return 0
    with cython.gil:
        return invoke_callback(cython.cast(object, term.callback), y, p, out, count)


@cython.cfunc
@cython.exceptval(-1, check=False)
def invoke_callback(callback: object, y: p_double, p: p_double, out: p_double, count: cnp.npy_intp) -> cython.int:
    # Pass copies, because the callback may retain or mutate its arguments.
    size: Py_ssize_t = count * cython.sizeof(double)
    y_true = cnp.PyArray_EMPTY(1, cython.address(count), cnp.NPY_DOUBLE, 0)
    y_pred = cnp.PyArray_EMPTY(1, cython.address(count), cnp.NPY_DOUBLE, 0)
    memcpy(cnp.PyArray_DATA(y_true), y, size)
    memcpy(cnp.PyArray_DATA(y_pred), p, size)
    all_finite: bint = True
    for i in range(count):
        all_finite &= is_valid_row(y[i], p[i], 1)
    values = callback(y_true, y_pred, all_finite)  # type: ignore[operator]
    if not cnp.PyArray_Check(values) or not cnp.PyArray_ISCARRAY_RO(values) or cnp.PyArray_NBYTES(values) != size:
        raise TypeError(f"a term's callback must return a contiguous float64 array of size {count}")
    memcpy(out, cnp.PyArray_DATA(values), size)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_underflow_sentinel(term: pointer[RowTerm], y: p_double, p: p_double, count: Py_ssize_t) -> double:
    """Return the value to store for a zero sum: the smallest subnormal if squared errors underflowed, else 0.

    This distinguishes underflow from exact predictions.
    """
    nonzero_error_count: cython.longlong = 0
    for i in range(count if term.is_square else 0):
        nonzero_error_count += y[i] != p[i]
    return DBL_MIN * DBL_EPSILON if nonzero_error_count else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_variable_values(variable_id: cython.int, block: pointer[RowBlock], buffer: p_double) -> p_double:
    """Return the block's y, p or y − p, according to `variable_id`. The difference is written to `buffer`."""
    if variable_id == VARIABLE_TRUE:
        return block.y
    if variable_id == VARIABLE_PRED:
        return block.p
    for i in range(block.count):
        buffer[i] = block.y[i] - block.p[i]
    return buffer


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_valid_row(y: double, p: double, w: double) -> bint:
    """Return whether y, p and w are finite and w > 0. x − x is NaN for non-finite x."""
    return w + ((y - y) + (p - p) + (w - w)) > 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def classify_row(layout: pointer[StateLayout], block: pointer[RowBlock], i: Py_ssize_t) -> cython.int:
    """Classify row `i` as kept, ignored (zero weight) or skipped (missing value). Raises for an invalid row."""
    y: double = block.y[i]
    p: double = block.p[i]
    w: double = block.w[i]
    if is_valid_row(y, p, w):
        return KEEP
    if not (isinf(y) or isinf(p) or isinf(w) or w < 0):
        if w == 0:
            return IGNORE
        if layout.skip_missing:
            return SKIP
    return raise_row_error(block, i)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def raise_row_error(block: pointer[RowBlock], i: Py_ssize_t) -> cython.int:
    with cython.gil:
        raise make_row_error(block.y[i], block.p[i], block.w[i], block.first_row + i, block.output)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def filter_valid_rows(
    layout: pointer[StateLayout], block: pointer[RowBlock], valid_rows: pointer[BlockBuffers]
) -> Py_ssize_t:
    """Copy the valid rows to `valid_rows` and point `block` at them. Return the number of skipped rows."""
    excluded_indices = cython.declare(cython.short[BLOCK_ROWS])
    count: Py_ssize_t = 0
    # Branchless, because scattered missing values would cause branch mispredictions.
    for i in range(block.count):
        valid_rows.y[count], valid_rows.p[count], valid_rows.w[count] = block.y[i], block.p[i], block.w[i]
        excluded_indices[i - count] = i
        count += is_valid_row(block.y[i], block.p[i], block.w[i])
    skipped_count: Py_ssize_t = 0
    for i in range(block.count - count):
        skipped_count += classify_row(layout, block, excluded_indices[i]) == SKIP
    block.y, block.p, block.w, block.count = valid_rows.y, valid_rows.p, valid_rows.w, count
    return skipped_count


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def compute_row_states(layout: pointer[StateLayout], block: pointer[RowBlock], out: p_double) -> cython.int:
    """Write one state per row to `out`, contiguously. The state of an excluded row has zero weight."""
    # A constant count lets the compiler eliminate the loops for a single row.
    if block.count == 1:
        return write_row_states(layout, block, 1, out)
    return write_row_states(layout, block, block.count, out)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def write_row_states(
    layout: pointer[StateLayout], block: pointer[RowBlock], count: Py_ssize_t, out: p_double
) -> cython.int:
    buffer = cython.declare(double[BLOCK_ROWS])
    width: Py_ssize_t = layout.width
    cursor: p_double
    for j in range(layout.term_count):
        evaluate_term(layout.terms + j, block.y, block.p, buffer, count)
        if j < layout.sum_count:
            cursor = out + SUMS + 2 * j
            for i in range(count):
                cursor[i * width], cursor[i * width + 1] = buffer[i] * block.w[i], 0
                if cursor[i * width] == 0:
                    cursor[i * width] = get_underflow_sentinel(layout.terms + j, block.y + i, block.p + i, 1)
        else:
            cursor = out + layout.maxima + j - layout.sum_count
            for i in range(count):
                cursor[i * width] = buffer[i]
    for j in range(layout.moment_count):
        values: p_double = get_variable_values(layout.variables[j], block, buffer)
        for i in range(count):
            cursor = out + i * width + layout.moments + j * MOMENT_WIDTH
            cursor[MEAN], cursor[MEAN + 1], cursor[M2], cursor[M2 + 1] = values[i], 0, 0, 0
    for i in range(count):
        cursor = out + i * width
        cursor[COUNT], cursor[SKIPPED], cursor[WEIGHT], cursor[WEIGHT + 1] = 1, 0, block.w[i], 0
        if layout.cross:
            cursor[layout.cross], cursor[layout.cross + 1] = 0, 0
        if not is_valid_row(block.y[i], block.p[i], block.w[i]):
            memset(cursor, 0, width * cython.sizeof(double))
            cursor[SKIPPED] = classify_row(layout, block, i) == SKIP
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_row_buffer_capacity(layout: pointer[StateLayout]) -> Py_ssize_t:
    """Return the number of single-row states that fit in the scratch buffer."""
    return ROW_BUFFER_SIZE // layout.width

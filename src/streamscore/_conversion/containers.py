"""Converts user containers and numeric types to NumPy arrays and floats."""

import datetime as dt
import decimal
import functools
import math
import numbers
import operator
import reprlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamscore._conversion.arrays import Array, unpack_validity_bitmap
from streamscore._conversion.errors import BadRow

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import torch

_NUMERIC_KINDS = "fiub"


class Columns(list[Any]):
    """One column per output, which avoids copying the outputs into a 2-D array."""

    @classmethod
    def from_values(cls, values: object, field: str) -> "Columns":
        if isinstance(values, Columns):
            return values
        array = to_numpy(values, field)
        return cls(array.T if array.ndim == 2 else [array])

    def reorder(self, order: list[int]) -> "Columns":
        return Columns(self[index] for index in order) if len(order) == len(self) else self


def is_null(value: object) -> bool:
    """Return true for None, `pd.NA`, `pd.NaT` and `np.ma.masked`, but not for NaN."""
    pandas, masked = sys.modules.get("pandas"), sys.modules.get("numpy.ma")
    return (
        value is None
        or (pandas is not None and (value is pandas.NA or value is pandas.NaT))
        or (masked is not None and value is masked.masked)
    )


def is_missing(value: object) -> bool:
    """Return true if the scalar `value` is null, NaN or NaT."""
    return is_null(value) or bool(value != value)


# `hasattr` on a type, cached because a failed attribute lookup takes microseconds in some libraries.
has_attribute_cached: Callable[[type, str], bool] = functools.lru_cache(maxsize=512)(hasattr)


def get_ndim(value: Any) -> int:
    """Return `value.ndim`, or 1 if its type has no `ndim`."""
    return int(value.ndim) if has_attribute_cached(value.__class__, "ndim") else 1


def is_scalar(value: object) -> bool:
    if isinstance(value, str | bytes):
        return True
    return get_ndim(value) == 0 or not has_attribute_cached(value.__class__, "__len__")


def to_float(value: Any, field: str, row: int, output: int | None = None) -> float:
    """Convert `value` to a float, with NaN for null. Strings are rejected even if they are numeric."""
    if hasattr(value, "as_py"):
        value = value.as_py()
    elif getattr(value, "ndim", None) == 0 and not isinstance(value, np.datetime64 | np.timedelta64):
        value = None if np.ma.is_masked(value) else value.item()
    if is_null(value):
        return math.nan
    if not isinstance(value, numbers.Real | decimal.Decimal) or isinstance(value, np.timedelta64):
        type_description = "text" if isinstance(value, str | bytes) else f"of type {type(value).__name__}"
        raise BadRow(field, f"is {type_description}, not a number ({reprlib.repr(value)})", row, output)
    try:
        return float(value)
    except OverflowError:
        return math.inf


def count_nanoseconds(duration: dt.timedelta | np.timedelta64) -> int | None:
    """Return the length of `duration`, or None if it is NaT or has no fixed length."""
    if isinstance(duration, dt.timedelta):
        seconds = duration.days * 86400 + duration.seconds
        return seconds * 10**9 + duration.microseconds * 1000 + getattr(duration, "nanoseconds", 0)
    if np.datetime_data(duration.dtype)[0] in ("Y", "M", "generic") or np.isnat(duration):
        return None
    return int(duration.astype(np.int64)) * int(np.ones((), duration.dtype).astype("m8[ns]").astype(np.int64))


def to_numpy(values: object, field: str, first_row: int = 0, one_row: bool = False) -> Array:
    """Convert `values` to a native float or integer array, with NaN for nulls. Copies only if necessary.

    `field` and `first_row` locate a non-numeric element in errors. If `one_row` is true, `values` is one row's outputs.
    """
    array = _unwrap_container(values, field)
    if array.dtype.kind in _NUMERIC_KINDS and array.dtype.char not in "eg":
        return array if array.dtype.isnative and array.flags.aligned else array.astype(np.float64)
    if array.dtype.kind == "f":
        return array.astype(np.float64)
    if array.dtype.kind in "mMcV":
        raise ValueError(f"{field} must hold real numbers, not {array.dtype}")
    if array.ndim == 0 and not one_row:
        raise ValueError(f"{field} must be a sequence or an array, not {type(values).__name__}")
    # NumPy coerces a list of numbers and strings to all strings, which would hide the invalid element.
    elements = np.array(values, dtype=object) if isinstance(values, list | tuple) else array
    output_count = elements.size if one_row else math.prod(elements.shape[1:])
    floats = [
        to_float(element, field, first_row + i // output_count, i % output_count if output_count > 1 else None)
        for i, element in enumerate(elements.flat)
    ]
    return np.array(floats, dtype=np.float64).reshape(elements.shape)


def _unwrap_container(values: object, field: str) -> Array:
    container_type: type = values.__class__
    try:
        return _select_converter(container_type)(values)
    except ValueError as error:
        raise ValueError(f"{field} must have the same number of outputs in every row") from error


@functools.lru_cache(maxsize=64)
def _select_converter(container_type: type) -> Callable[[Any], Array]:
    """Select the converter for `container_type` by duck typing, so no container library is imported."""
    if issubclass(container_type, list | tuple):
        return _unwrap_rows
    converters: dict[tuple[str, ...], Callable[[Any], Array]] = {
        ("iloc",): _unwrap_pandas,
        ("null_count", "type"): from_arrow,
        ("null_count", "to_numpy"): operator.methodcaller("to_numpy"),  # Polars
        ("detach",): _unwrap_tensor,
        ("mask", "filled"): _unwrap_masked,
    }
    for attributes, converter in converters.items():
        if all(hasattr(container_type, name) for name in attributes):
            return converter
    return np.asarray


def _unwrap_rows(rows: Sequence[Any]) -> Array:
    row_types = set(map(type, rows))
    if any(has_attribute_cached(row_type, "filled") for row_type in row_types):  # NumPy would drop the masks
        rows = [_unwrap_masked(row) if hasattr(row, "filled") else row for row in rows]
    return np.asarray(rows)


def _unwrap_tensor(tensor: "torch.Tensor") -> Array:
    tensor = tensor.detach() if tensor.requires_grad else tensor
    # NumPy has no bfloat16.
    array: Array = (tensor.float() if tensor.element_size() < 4 and tensor.is_floating_point() else tensor).numpy()
    return array


def from_arrow(values: "pa.Array | pa.ChunkedArray") -> Array:
    """Convert an Arrow array to NumPy. Avoids `to_numpy`, whose pandas import dominates a small job."""
    dtype = _get_arrow_numeric_dtypes().get(values.type.id)
    if dtype is None:
        if hasattr(values.type, "index_type"):  # NumPy would treat a null's dictionary index as valid
            return from_arrow(values.cast(values.type.value_type))
        if hasattr(values.type, "scale"):  # decimals round correctly only when cast through a string
            return from_arrow(values.cast("string").cast("float64"))
        return np.asarray(values)
    if isinstance(values, sys.modules["pyarrow"].ChunkedArray):
        if values.num_chunks > 1 and "pandas" in sys.modules:
            return np.asarray(values.to_numpy())  # faster, and pandas is already imported
        values = combine_chunks(values)
    data = values.buffers()[1]
    start, row_count = values.offset, len(values)
    array = np.frombuffer(data, dtype, row_count, start * dtype.itemsize) if row_count else np.empty(0, dtype)
    if not values.null_count:
        return array
    return np.where(unpack_validity_bitmap(values), array, np.float64("nan"))


def combine_chunks(column: "pa.ChunkedArray") -> "pa.Array":
    """Combine the chunks of `column` into one Arrow array."""
    if column.num_chunks > 1:  # Table.combine_chunks creates no Python object per chunk
        column = sys.modules["pyarrow"].Table.from_arrays([column], [""]).combine_chunks().column(0)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


@functools.cache
def _get_arrow_numeric_dtypes() -> dict[int, np.dtype[np.generic]]:
    import pyarrow as pa

    return {pa.from_numpy_dtype(code).id: np.dtype(code) for code in "bBhHiIqQefd"}


def _unwrap_masked(values: "np.ma.MaskedArray") -> Array:
    fill_value = np.array(np.nan if values.dtype.kind in _NUMERIC_KINDS else None)
    return np.where(np.ma.getmaskarray(values), fill_value, np.ma.getdata(values))


def _unwrap_pandas(values: "pd.Series | pd.DataFrame") -> Array:
    dtypes = values.dtypes if values.ndim == 2 else [values.dtype]
    if all([isinstance(dtype, np.dtype) for dtype in dtypes]):
        return np.asarray(values.values)
    if all(dtype.kind in _NUMERIC_KINDS for dtype in dtypes):  # nullable or Arrow-backed
        values = values if values.ndim == 2 else values.array
        return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan))
    return np.asarray(values.to_numpy(dtype=object))


def get_column_names(table: Any) -> list[Any] | None:
    """Return the column names of a dict, data frame or Arrow table, or None for any other type."""
    attribute = _find_names_attribute(table.__class__)
    return None if attribute is None else list(getattr(table, attribute) if attribute else table)


@functools.lru_cache(maxsize=64)
def _find_names_attribute(container_type: type) -> str | None:
    """Return the attribute that lists the columns, "" if iteration lists them, or None if there are no columns."""
    if issubclass(container_type, Mapping):
        return ""
    return next((name for name in ("column_names", "columns") if hasattr(container_type, name)), None)


def is_sliceable(values: object) -> bool:
    return isinstance(values, list | tuple) or hasattr(values, "slice") or bool(getattr(values, "shape", ()))


def slice_rows(values: Any, start: int, stop: int) -> Any:
    """Slice rows `start:stop` of any container by position."""
    return None if values is None else getattr(values, "iloc", values)[start:stop]

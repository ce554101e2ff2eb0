"""Reads a sort key column: timestamps, or numbers such as a step index."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Array, Booleans, Integers
from streamscore._conversion.containers import to_numpy
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import Column, ConstantColumn, InternalColumn, convert_raw_column
from streamscore._conversion.timestamp_columns import read_timestamps
from streamscore._conversion.timestamp_parsing import NAIVE_ZONE, get_date_order

_INVALID_SORT_KEY = "is missing or infinite, so its row cannot be ordered in the series"


class SortKeys(NamedTuple):
    values: Array  # integers, floats or datetime64
    is_zoned: bool = False
    is_missing: Booleans | None = None  # the rows whose `values` are unspecified, or None if there are none

    @property
    def type_description(self) -> str:
        """Sort keys can be compared only if this is equal."""
        if self.values.dtype.kind != "M":
            return "numbers"
        return "timestamps with a zone" if self.is_zoned else "timestamps with no zone"

    def to_int64(self) -> Integers:
        """Return int64 values with the same sort order as `values`."""
        if self.values.dtype.kind == "M":
            return self.values.view(np.int64)
        if np.can_cast(self.values.dtype, np.int64):
            return self.values.astype(np.int64, copy=False)
        return np.unique(self.values, return_inverse=True)[1].astype(np.int64)

    def format_value(self, row: int) -> str:
        value = self.values[row]
        if self.values.dtype.kind != "M":
            return str(value)
        return str(np.datetime_as_string(value, "auto", "UTC" if self.is_zoned else "naive"))


def read_sort_keys(column: object, field: str, time_format: str | None) -> SortKeys:
    """Like `read_nullable_sort_keys`, but raise for a missing value."""
    keys = read_nullable_sort_keys(column, field, time_format)
    if keys.is_missing is not None:
        raise BadRow(field, _INVALID_SORT_KEY, int(keys.is_missing.argmax()))
    return keys


def read_nullable_sort_keys(column: object, field: str, time_format: str | None) -> SortKeys:
    """Read `column` as numbers if possible and `time_format` is None or a date order, otherwise as timestamps."""
    numbers = None if time_format and not get_date_order(time_format) else _try_read_numbers(convert_raw_column(column))
    if numbers is not None:
        is_missing = None if np.isfinite(numbers).all() else ~np.isfinite(numbers)
        return SortKeys(np.require(numbers, requirements=("C", "A")), False, is_missing)
    try:
        times = read_timestamps(column, time_format)
    except BadRow as error:
        raise error.replace(field=field) from None
    return SortKeys(times.to_datetime64(), times.zone != NAIVE_ZONE, times.missing)


def _try_read_numbers(column: Column) -> Array | None:
    """Convert a column of numbers or numeric strings to an array. Return None for any other column."""
    if isinstance(column, ConstantColumn):  # a partition key from a directory name
        import pyarrow as pa

        single_value = _try_read_numbers(pa.chunked_array([[str(column.key)]]))
        return None if single_value is None else single_value.repeat(len(column))
    if isinstance(column, InternalColumn):
        return None
    with contextlib.suppress(ValueError):
        if isinstance(column, list | np.ndarray):
            return to_numpy(column, "")
        import pyarrow as pa

        arrow_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
            return to_numpy(column, "")
        if arrow_type in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()):
            import pyarrow.compute as pc

            text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
            if pc.min(pc.binary_length(text)).as_py() == 0:
                text = pc.if_else(pc.equal(text, ""), None, text)
            with contextlib.suppress(ValueError):
                return to_numpy(text.cast(pa.int64()), "")
            return to_numpy(text.cast(pa.float64()), "")
    return None


def concatenate_sort_keys(chunks: Sequence[SortKeys]) -> SortKeys:
    if len({chunk.type_description for chunk in chunks}) > 1:
        raise ValueError("the times must be all numbers, all timestamps with a zone, or all timestamps with none")
    if len(chunks) == 1:
        return chunks[0]
    return SortKeys(np.concatenate([chunk.values for chunk in chunks]), chunks[0].is_zoned)

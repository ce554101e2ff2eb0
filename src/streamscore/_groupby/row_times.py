"""Reads the times that order rows for their intervals, as float64: numbers, or timestamps in microseconds."""

import datetime as dt
import math

import numpy as np

from streamscore._conversion.arrays import Array, Floats, build_array_in_parallel
from streamscore._conversion.batches import Batch
from streamscore._conversion.containers import is_scalar
from streamscore._conversion.sort_keys import read_nullable_sort_keys
from streamscore._conversion.time_intervals import EPOCH, MICROSECOND, UTC_EPOCH
from streamscore._conversion.timestamp_columns import TimestampColumn
from streamscore._groupby.time_axis import skip_missing_times


def read_row_times(column: object, batch: Batch, time_format: str | None, skips_missing: bool) -> tuple[Floats, Batch]:
    """Return the time of each row, and `batch` with a missing value where the time is missing."""
    if is_scalar(column) or len(column) != batch.row_count:  # type: ignore[arg-type]
        raise ValueError(f"t must hold a time for each of the {batch.row_count} rows")
    values, _, is_missing = read_nullable_sort_keys(column, "t", time_format)
    times = _convert_to_floats(values)
    return times, batch if is_missing is None else skip_missing_times(batch, is_missing, skips_missing)


def convert_timestamps(column: TimestampColumn) -> Floats:
    return _convert_to_floats(column.to_datetime64())


def _convert_to_floats(values: Array) -> Floats:
    def fill_rows(rows: slice, out: Array) -> None:
        out[:] = values[rows].astype("M8[us]", copy=False).view(np.int64) if values.dtype.kind == "M" else values[rows]

    return build_array_in_parallel(values.shape, np.float64, fill_rows)


def try_read_row_time(value: object) -> float:
    """Return the time of one row, or NaN unless `value` is a finite built-in number or a datetime."""
    if type(value) is dt.datetime:
        return (value - (EPOCH if value.tzinfo is None else UTC_EPOCH)) / MICROSECOND
    return value if (type(value) is int or type(value) is float) and abs(value) < 1e300 else math.nan

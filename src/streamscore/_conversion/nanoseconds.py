"""Timestamps for windows and time decay: int64 nanoseconds since the Unix epoch, none of them missing.

Datetime objects and columns are converted directly. Every other input goes to the parser that `Timeline` uses.
"""

import datetime as dt
import numbers
from typing import Any

import numpy as np

from streamscore._conversion.arrays import Array, Integers
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import convert_column
from streamscore._conversion.timestamp_parsing import (
    NAIVE_ZONE,
    NANOSECONDS,
    TIME_FORMAT_HINT,
    convert_datetime,
    make_zone_mismatch_error,
    parse_timestamp,
)

NO_TIMESTAMP = -(2**63)
_MIN_DATE, _STOP_DATE = np.datetime64("1678-01-01"), np.datetime64("2262-01-01")


def to_nanoseconds(t: object, row: int) -> tuple[int, bool]:
    """Return the nanoseconds since the Unix epoch, and whether `t` has a time zone. `row` is for error messages."""
    if isinstance(t, dt.datetime) and 1678 <= t.year <= 2261:  # the year of NaT is NaN
        timestamp_ns, offset = convert_datetime(t)
        return timestamp_ns, offset is not None
    if hasattr(t, "as_py"):
        return to_nanoseconds(t.as_py(), row)
    try:
        parsed = parse_timestamp(t, None, NANOSECONDS)
    except ValueError as error:
        raise BadRow("t", _replace_hint(str(error)), row) from None
    if parsed is None:
        raise BadRow("t", "is missing", row)
    return parsed[0], parsed[1] != NAIVE_ZONE


def to_nanoseconds_array(t: Any) -> tuple[Integers, bool]:
    """Like `to_nanoseconds`, for a column in any container. Either all rows have a time zone or none has."""
    dtype = getattr(t, "dtype", None) or getattr(t, "type", None)
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    is_zoned = (getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)) is not None
    if dtype is not None and is_zoned and hasattr(t, "isna"):  # pandas would give objects
        t = t.to_numpy(dtype=f"M8[{dtype.unit}]", na_value=np.datetime64("NaT", dtype.unit))
    elif isinstance(t, np.ndarray):
        t = convert_column(t)  # applies any mask
    values = np.asarray(t, dtype=object if isinstance(t, list | tuple) else None)
    if values.ndim != 1:
        raise ValueError(f"t must be a sequence with one timestamp for each row, not of shape {values.shape}")
    if values.dtype.kind == "M":
        return _convert_datetime64(values), is_zoned
    if len(values) and isinstance(values[0], str | bytes | numbers.Number):
        return _parse_column(t)
    pairs = [to_nanoseconds(value, row) for row, value in enumerate(values)]
    for row, (_, has_zone) in enumerate(pairs):
        if has_zone != pairs[0][1]:
            raise make_zone_mismatch_error(has_zone, row)
    return np.array([time for time, _ in pairs], np.int64), bool(pairs) and pairs[0][1]


def _parse_column(column: object) -> tuple[Integers, bool]:
    from streamscore._conversion.timestamp_columns import read_timestamps  # saves the CLI's start-up time

    try:
        timestamps = read_timestamps(column, None, resolution=NANOSECONDS)
    except BadRow as error:
        raise error.replace(problem=_replace_hint(error.problem)) from None
    if timestamps.missing is not None:
        raise BadRow("t", "is missing", int(timestamps.missing.argmax()))
    return _convert_datetime64(timestamps.to_datetime64()), timestamps.zone != NAIVE_ZONE


def _replace_hint(problem: str) -> str:
    """Replace the parser's advice to pass `time_format`, which windows do not have."""
    cause, hint, _ = problem.partition(TIME_FORMAT_HINT)
    return f"{cause}; pass a datetime instead" if hint else problem


def _convert_datetime64(values: Array) -> Integers:
    if len(values) and not (values.min() >= _MIN_DATE and values.max() < _STOP_DATE):
        row = int(np.argmin((values >= _MIN_DATE) & (values < _STOP_DATE)))
        raise BadRow("t", "is missing" if np.isnat(values[row]) else NANOSECONDS.range_message, row)
    return values.astype("M8[ns]", copy=False).view(np.int64)


def make_out_of_order_error(time: int, is_zoned: bool, watermark: int, watermark_is_zoned: object, row: int) -> BadRow:
    """Build the error for a `time` that precedes `watermark` or differs from it in having a time zone."""
    if watermark_is_zoned not in (None, is_zoned):
        return make_zone_mismatch_error(is_zoned, row)
    old, new = (np.datetime_as_string(np.datetime64(ns, "ns"), "auto") + "Z" * is_zoned for ns in (watermark, time))
    return BadRow("t", f"must not decrease, but goes from {old} to {new} (a Timeline accepts late rows)", row)

"""Parses one timestamp into ticks since the Unix epoch and a time zone name.

Each value is parsed independently, so the result does not depend on batch boundaries.
"""

import contextlib
import datetime as dt
import decimal
import numbers
import re
import reprlib
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from streamscore._conversion.containers import is_null
from streamscore._conversion.errors import BadRow
from streamscore._conversion.null_tokens import NULL_TOKENS
from streamscore._conversion.time_intervals import EPOCH, MAX_TIMESTAMP_US, MIN_TIMESTAMP_US, SECOND, UTC_EPOCH
from streamscore._conversion.timestamp_text import DAY_FIRST, MONTH_FIRST, DateOrderError, parse_datetime

if TYPE_CHECKING:
    import pandas as pd

NAIVE_ZONE, MIXED_ZONES = "none", "several"  # sentinel zone names
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Epoch seconds from 1990 to 2100. In this range, the magnitude of a number determines its unit.
_MIN_INFERRED_SECONDS, _STOP_INFERRED_SECONDS = 631_152_000, 4_102_444_800
# YYYYMMDDHH values of those years, such as 2026040315, are also epoch seconds from 2033 to 2036.
_DATE_HOURS = range(1990_01_01_00, 2100_01_01_00)
UNAMBIGUOUS_SECONDS = _MIN_INFERRED_SECONDS, _DATE_HOURS.start  # the range of numbers that can only be epoch seconds
TIME_FORMAT_OPTION = "time_format= (--time-format)"
TIME_FORMAT_HINT = f"; give {TIME_FORMAT_OPTION}"
_NAN_TYPES = (float, np.generic, decimal.Decimal)  # `is_missing` would fail on an array
UNKNOWN_DATE_ORDER_MESSAGE = "needs the order of day and month, which is never guessed"
UTC_FORMATS = ("utc", f"{DAY_FIRST},utc", f"{MONTH_FIRST},utc")  # these treat naive timestamps as UTC
_DATE_ORDERS = {order + suffix: order for order in (DAY_FIRST, MONTH_FIRST) for suffix in ("", ",utc")}


class Resolution(NamedTuple):
    """The unit of parsed timestamps, and the range that it supports."""

    unit: str
    ticks_per_second: int
    min_ticks: int
    max_ticks: int
    range_message: str


MICROSECONDS = Resolution("us", SECOND, MIN_TIMESTAMP_US, MAX_TIMESTAMP_US, "is outside the years 1 to 9999")
NANOSECONDS = Resolution(
    "ns", 10**9, -9_214_560_000 * 10**9, 9_214_646_400 * 10**9 - 1, "is outside the years 1678 to 2261"
)


def validate_time_format(time_format: object) -> str | None:
    if time_format is None:
        return None
    if isinstance(time_format, str) and "%" in time_format:
        _validate_pattern(time_format)
    elif not isinstance(time_format, str) or time_format not in (*TICKS_PER_SECOND, "utc", *_DATE_ORDERS):
        raise ValueError(
            f"time_format must be s, ms, us, ns, utc, dmy, mdy or a pattern such as %d/%m/%Y, not {time_format!r}"
        )
    return time_format


def get_date_order(time_format: str | None) -> str | None:
    """Return the order of day and month that `time_format` gives, or None."""
    return _DATE_ORDERS.get(time_format or "")


def add_date_order(time_format: str | None, date_order: str) -> str | None:
    """Return `time_format` with `date_order`, or unchanged if it is an epoch unit, a pattern or has an order."""
    return {None: date_order, "utc": f"{date_order},utc"}.get(time_format, time_format)


def _validate_pattern(pattern: str) -> None:
    try:
        dt.datetime.strptime("", pattern)
    except re.error:
        raise ValueError(f"{TIME_FORMAT_OPTION} {pattern!r} repeats a directive; each may occur only once") from None
    except ValueError as error:
        if not str(error).startswith("time data"):  # a valid pattern fails only to match the empty text
            raise ValueError(f"{TIME_FORMAT_OPTION} is not a valid pattern: {error}") from None


def get_zone_name(zone: dt.tzinfo | None, offset: dt.timedelta | None) -> str:
    """Return the name of `zone`, or the formatted `offset` if it has no name."""
    if offset is None:
        return NAIVE_ZONE
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if isinstance(name, str):
        return "UTC" if name in ("Etc/UTC", "GMT", "Etc/GMT") else name
    minutes, remainder = divmod(abs(offset), dt.timedelta(minutes=1))
    if remainder or not 0 < minutes < 20 * 60:
        return "UTC"
    return f"{'-' if offset.days < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"


def format_zone(zone: dt.tzinfo) -> str:
    return get_zone_name(zone, zone.utcoffset(None) or dt.timedelta())


def make_zone_mismatch_error(is_zoned: bool, row: int) -> BadRow:
    return BadRow("t", f"has {'a' if is_zoned else 'no'} time zone, unlike the earlier timestamps,", row)


def convert_datetime(value: dt.datetime) -> tuple[int, dt.timedelta | None]:
    """Return the nanoseconds since the Unix epoch, and the UTC offset of `value`, or None if it is naive."""
    offset = value.utcoffset()
    if type(value) is dt.datetime:
        elapsed, nanoseconds = value - (EPOCH if offset is None else UTC_EPOCH), 0
    else:  # pandas' own subtraction is slow, and can overflow
        elapsed = dt.datetime.combine(value, dt.datetime.time(value)) - EPOCH
        elapsed, nanoseconds = elapsed - offset if offset else elapsed, getattr(value, "nanosecond", 0)
    return (elapsed.days * 86400 + elapsed.seconds) * 10**9 + elapsed.microseconds * 1000 + nanoseconds, offset


def parse_timestamp(
    value: object, time_format: str | None, resolution: Resolution = MICROSECONDS
) -> tuple[int, str] | None:
    """Return `value` in ticks of `resolution`, rounded down, and its zone name. Return None if it is missing.

    `time_format` is the unit of epoch numbers, a `strptime` pattern, the order of day and month, one of `UTC_FORMATS`,
    or None. Callers prefix the message of a `ValueError` with the column name.
    """
    unit, ticks_per_second, min_ticks, max_ticks, range_message = resolution
    extra_ns = 0
    if hasattr(value, "as_py"):
        value = value.as_py()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        value, extra_ns = _parse_text(value.strip(), time_format)
    elif type(value).__name__ == "Period":
        value = cast("pd.Period", value).start_time
    if is_null(value) or (isinstance(value, _NAN_TYPES) and value != value):
        return None
    zone = NAIVE_ZONE
    if isinstance(value, dt.datetime):
        if not 1 <= value.year <= 9999:  # pandas supports other years
            raise ValueError(range_message)
        timestamp_ns, offset = convert_datetime(value)
        ticks = (timestamp_ns + extra_ns) // (10**9 // ticks_per_second)
        zone = get_zone_name(value.tzinfo, offset)
    elif isinstance(value, dt.date):
        ticks = (value - EPOCH.date()).days * 86400 * ticks_per_second
    elif isinstance(value, np.datetime64):
        if not min_ticks <= int(value.astype("M8[s]").astype(np.int64)) * ticks_per_second <= max_ticks:
            raise ValueError(range_message)  # the next cast would overflow
        ticks = int(value.astype(f"M8[{unit}]").astype(np.int64))
    elif isinstance(value, bool | np.timedelta64) or not isinstance(value, int | numbers.Real | decimal.Decimal):
        raise ValueError(f"must be a timestamp, not {type(value).__name__} ({reprlib.repr(value)})")
    elif time_format and "%" in time_format:
        return parse_timestamp(str(value).removesuffix(".0"), time_format, resolution)
    else:
        number = int(value) if isinstance(value, int | np.integer) else float(value)
        ticks, zone = _from_epoch(number, time_format, resolution), "UTC"
    if not min_ticks <= ticks <= max_ticks:
        raise ValueError(range_message)
    return ticks, "UTC" if zone == NAIVE_ZONE and time_format in UTC_FORMATS else zone


def _parse_text(text: str, time_format: str | None) -> tuple[dt.datetime | float | None, int]:
    """Return the datetime or epoch number in `text`, or None, and a datetime's nanoseconds beyond the microsecond."""
    if text.lower() in NULL_TOKENS:
        return None, 0
    if time_format and "%" in time_format:
        try:
            return dt.datetime.strptime(text, time_format), 0
        except ValueError:
            raise ValueError(f"({reprlib.repr(text)}) does not match the time format {time_format}") from None
    if text[4:5] != "-" and ":" not in text:
        for number_type in (int, float):
            with contextlib.suppress(ValueError):
                return number_type(text), 0
    date_order = get_date_order(time_format)
    try:
        return parse_datetime(text, date_order)
    except DateOrderError:
        problem = f"{UNKNOWN_DATE_ORDER_MESSAGE}{TIME_FORMAT_HINT} dmy or mdy"
        if date_order:
            problem = f"does not fit the order of day and month, which is {date_order}"
    except ValueError:
        problem = f"is not an ISO time such as 2026-04-03T15:00{TIME_FORMAT_HINT} a pattern such as '%d/%m/%y %H.%M'"
    raise ValueError(f"({reprlib.repr(text)}) {problem}")


def infer_ticks_per_second(number: float, time_format: str | None) -> int | None:
    """Return the ticks per second of the epoch time `number`, or None if its unit cannot be inferred."""
    if time_format in TICKS_PER_SECOND:
        return TICKS_PER_SECOND[time_format]
    for ticks_per_second in TICKS_PER_SECOND.values():
        if _MIN_INFERRED_SECONDS <= number / ticks_per_second < _STOP_INFERRED_SECONDS:
            return ticks_per_second
    return None


def is_ambiguous_date_hour(low: float, high: float, time_format: str | None) -> bool:
    """Return true if a number from `low` to `high` could be either epoch seconds or YYYYMMDDHH."""
    return time_format not in TICKS_PER_SECOND and low < _DATE_HOURS.stop and high >= _DATE_HOURS.start


def _from_epoch(number: float, time_format: str | None, resolution: Resolution) -> int:
    """Convert an epoch `number` to ticks of `resolution`. A float is rounded down to a microsecond."""
    if not abs(number) < 1e30:
        raise ValueError(resolution.range_message)
    if is_ambiguous_date_hour(number, number, time_format):
        raise ValueError(
            f"({number}) could be seconds since 1970 or a date and an hour{TIME_FORMAT_HINT} s or '%Y%m%d%H'"
        )
    ticks_per_second = infer_ticks_per_second(number, time_format) if number else 1
    if ticks_per_second is None:
        raise ValueError(
            f"({number}) is a number whose unit is unclear: no unit gives a time from 1990 to 2099"
            f"{TIME_FORMAT_HINT} s, ms, us or ns, or a pattern such as '%Y%m%d'"
        )
    if isinstance(number, int):
        return number * resolution.ticks_per_second // ticks_per_second
    return int(number * (SECOND / ticks_per_second) // 1) * (resolution.ticks_per_second // SECOND)

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Caches the time bucket of recent timestamps, so that encoding a nearby timestamp runs no Python code."""

from __future__ import annotations

import datetime as dt
from typing import Any

import cython
from cython import longlong, p_int, p_longlong
from cython.cimports.cpython import datetime as cdt
from cython.cimports.streamscore._groupby.axis import Axis

from streamscore._conversion.time_intervals import UTC_EPOCH
from streamscore._conversion.timestamp_parsing import UNAMBIGUOUS_SECONDS
from streamscore._conversion.timestamp_text import PLAIN_ISO

cdt.import_datetime()
_MAX_CACHE_ENTRIES = 1 << 14


@cython.final
@cython.cclass
class BucketCache:
    """The encoded key of each recent interval of `resolution_us`, for datetimes with one `tzinfo`."""


@cython.cclass
class CachedTimeAxisBase(Axis):
    """Implements `encode_value` as a cache in front of the subclass's `encode_timestamp`."""

    def encode_timestamp(self, value: object) -> tuple[int, int, bool]:
        """Return the encoded key, the type flags, and whether the entire interval around `value` has that key."""
        raise NotImplementedError

    def parse_microseconds(self, value: object) -> int:
        """Return the timestamp `value`, which must be valid, in microseconds since 1970."""
        raise NotImplementedError

    @cython.cfunc
    def convert_common_forms(self, value: Any) -> object:
        """Return plain ISO text and epoch seconds as a datetime, which can use the cache, and any other value as is."""
        if type(value) is str and self.time_format in (None, "utc") and PLAIN_ISO.fullmatch(value):
            try:
                return dt.datetime.fromisoformat(value)
            except ValueError:  # the parser reports it
                return value
        is_number: cython.bint = type(value) is float or type(value) is int
        if is_number and self.time_format in (None, "s") and UNAMBIGUOUS_SECONDS[0] <= value < UNAMBIGUOUS_SECONDS[1]:
            microseconds = cython.cast(longlong, cython.cast(cython.double, value) * 1e6)
            return UTC_EPOCH + cdt.timedelta_new(0, microseconds // 1000000, microseconds % 1000000)
        return value

    @cython.ccall
    @cython.exceptval(-1, check=True)
    def to_microseconds(self, value: object) -> longlong:
        """Like `parse_microseconds`, but run no Python code for a datetime."""
        value = self.convert_common_forms(value)
        if not cdt.PyDateTime_CheckExact(value):
            return self.parse_microseconds(value)
        tzinfo = cdt.datetime_tzinfo(value)
        return compute_timestamp_us(value, None if tzinfo is None else tzinfo.utcoffset(value))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def encode_value(self, value: object, encoded_key: p_longlong, type_flags: p_int) -> cython.int:
        value = self.convert_common_forms(value)
        if not cdt.PyDateTime_CheckExact(value):
            encoded_key[0], type_flags[0], _ = self.encode_timestamp(value)
            return 0
        tzinfo = cdt.datetime_tzinfo(value)
        offset: object = None if tzinfo is None else tzinfo.utcoffset(value)
        timestamp_us: longlong = compute_timestamp_us(value, offset)
        interval_index: object = timestamp_us // self.resolution_us - (timestamp_us % self.resolution_us < 0)
        cache: BucketCache = self.cache
        is_same_zone: cython.bint = cache is not None and (cache.tzinfo is tzinfo or cache.tzinfo == tzinfo)
        if is_same_zone and (cache.offset is None or cache.offset == offset):
            cached_key = cache.encoded_keys.get(interval_index)
            # A new type flag needs the slow path, which rejects a mix of naive and zone-aware timestamps.
            if cached_key is not None and self.type_flags | cache.type_flags == self.type_flags:
                encoded_key[0], type_flags[0] = cached_key, cache.type_flags
                return 0
        encoded_key[0], type_flags[0], is_cacheable = self.encode_timestamp(value)
        if not is_same_zone or cache.type_flags != type_flags[0] or len(cache.encoded_keys) > _MAX_CACHE_ENTRIES:
            cache = BucketCache()
            cache.tzinfo, cache.type_flags, cache.encoded_keys = tzinfo, type_flags[0], {}
            cache.offset = None if getattr(tzinfo, "key", None) else offset
            self.cache = cache
        if is_cacheable:
            cache.encoded_keys[interval_index] = encoded_key[0]
        return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def compute_timestamp_us(value: object, offset: object) -> longlong:
    """Return the datetime `value` in microseconds since 1970. `offset` is its UTC offset, or None."""
    if offset is None:
        return compute_wall_clock_us(value)
    seconds: longlong = cdt.timedelta_days(offset) * 86400 + cdt.timedelta_seconds(offset)
    return compute_wall_clock_us(value) - seconds * 1000000 - cdt.timedelta_microseconds(offset)


@cython.cfunc
@cython.exceptval(check=False)
def compute_wall_clock_us(value: object) -> longlong:
    """Return the wall-clock microseconds since 1970. Years start in March, so that a leap day comes last."""
    month: longlong = (cdt.datetime_month(value) + 9) % 12
    year: longlong = cdt.datetime_year(value) - month // 10
    days: longlong = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5
    days += cdt.datetime_day(value) - 719469
    minutes: longlong = (days * 24 + cdt.datetime_hour(value)) * 60 + cdt.datetime_minute(value)
    return (minutes * 60 + cdt.datetime_second(value)) * 1000000 + cdt.datetime_microsecond(value)

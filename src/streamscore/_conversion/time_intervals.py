"""Durations, and their buckets in a time zone. All timestamps are microseconds since the Unix epoch."""

import bisect
import datetime as dt
import functools
import re
from typing import NamedTuple, TypeVar, cast

import numpy as np

from streamscore._conversion.arrays import Integers
from streamscore._conversion.containers import count_nanoseconds

SECOND = 10**6
MINUTE, HOUR, DAY, WEEK = 60 * SECOND, 3600 * SECOND, 86400 * SECOND, 7 * 86400 * SECOND
MICROSECOND = dt.timedelta(microseconds=1)
EPOCH = dt.datetime(1970, 1, 1)
MIN_TIMESTAMP_US, MAX_TIMESTAMP_US = (dt.datetime.min - EPOCH) // MICROSECOND, (dt.datetime.max - EPOCH) // MICROSECOND
UTC_EPOCH = EPOCH.replace(tzinfo=dt.UTC)
_FIRST_MONDAY = 4 * DAY
_MICROSECONDS_PER_UNIT = {"w": WEEK, "d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
_MONTHS_PER_UNIT = {"y": 12, "mo": 1}

Duration = str | dt.timedelta | np.timedelta64
Time = TypeVar("Time", int, Integers)


@functools.cache
def parse_time_zone(name: str) -> dt.tzinfo:
    """Parse a zone name such as `Europe/Berlin`, or an Arrow or Java offset: `+08:00`, `GMT+8`, `Z`."""
    import zoneinfo

    if offset := re.fullmatch(r"(?:GMT|UTC|UT)?([+-])([01]?\d)(?::?([0-5]\d))?", name):
        magnitude = dt.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return dt.timezone(magnitude if offset[1] == "+" else -magnitude)
    try:
        return dt.UTC if name.upper() in ("UTC", "Z") else zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, OSError, ValueError):
        raise ValueError(f"unknown time zone {name!r}; expected a name such as Europe/Berlin, or an offset") from None


def to_duration_ns(duration: dt.timedelta | np.timedelta64, name: str = "window") -> int:
    """Validate the argument `name`, and return its length in nanoseconds."""
    duration_ns = count_nanoseconds(duration) or 0
    if not 0 < duration_ns < 2**63:
        raise ValueError(f"{name} must be a fixed, positive duration under 292 years, not {duration!r}")
    return duration_ns


class Step(NamedTuple):
    """A bucket size: either `length` microseconds of local time, or a number of `months`."""

    length: int = 0
    months: int = 0

    @classmethod
    def parse(cls, value: object, name: str = "step") -> "Step":
        step = cls()
        if isinstance(value, dt.timedelta | np.timedelta64):
            length, remainder = divmod(to_duration_ns(value, name), 1000)
            step = cls(0 if remainder else length)
        elif isinstance(value, str) and (match := re.fullmatch(r"([0-9]{1,18}) ?([a-zA-Z]+)", value.strip())):
            count = int(match[1])
            unit = match[2] if match[2] == "MS" else match[2].lower()  # in pandas, MS means month start
            step = cls(count * _MICROSECONDS_PER_UNIT.get(unit, 0), count * _MONTHS_PER_UNIT.get(unit, 0))
        if not (0 < step.length <= 36600 * DAY or 0 < step.months <= 1200):
            raise ValueError(
                f"{name} must be a duration such as 30s, 5min, 1h, 1d, 1w or 1mo, up to 100 years, not {value!r}"
            )
        return step

    def __str__(self) -> str:
        size, units = (self.months, _MONTHS_PER_UNIT) if self.months else (self.length, _MICROSECONDS_PER_UNIT)
        return next(f"{size // unit_size}{unit}" for unit, unit_size in units.items() if size % unit_size == 0)

    @property
    def origin(self) -> int:
        """A local time at which a bucket starts."""
        return _FIRST_MONDAY if self.length and self.length % WEEK == 0 else 0

    def is_divisor_of(self, other: "Step") -> bool:
        """Return true if every bucket of `other` is a union of complete buckets of this step."""
        if self.months:
            return other.months > 0 and other.months % self.months == 0
        return (other.length or DAY) % self.length == 0 and (other.origin - self.origin) % self.length == 0

    def truncate_time(self, local_time: Time) -> Time:
        """Return the local start time of the bucket that contains `local_time`."""
        if not self.months:
            return local_time - (local_time - self.origin) % self.length
        months = to_epoch_months(local_time)
        starts: Integers = (months - months % self.months).astype("M8[M]").astype("M8[us]").astype(np.int64)
        return int(starts) if isinstance(local_time, int) else starts


def parse_fixed_duration(value: object, name: str) -> dt.timedelta:
    step = Step.parse(value, name)
    if step.months:
        raise ValueError(f"{name} must have a fixed length, unlike {step}; specify it in days")
    return step.length * MICROSECOND


def to_epoch_months(local_time: int | Integers) -> Integers:
    return np.asarray(local_time).astype("M8[us]").astype("M8[M]").astype(np.int64)


class Calendar:
    """The buckets of `step` in the time zone `zone`. Each bucket is identified by its UTC start timestamp.

    When a backward offset transition repeats a bucket's local start time, a step shorter than a day starts a new
    bucket.
    """

    def __init__(self, step: Step, zone: str) -> None:
        self.step, self.zone = step, parse_time_zone(zone)
        utc_offset = self.zone.utcoffset(None)
        self.fixed_offset = None if utc_offset is None else utc_offset // MICROSECOND
        self._get_day_offset = functools.lru_cache(1 << 16)(lambda day: self.get_utc_offset(day * DAY))
        self._find_start_cached = functools.lru_cache(1 << 12)(self._find_start)

    def get_utc_offset(self, timestamp_us: int) -> int:
        if self.fixed_offset is not None:
            return self.fixed_offset
        clamped_us = min(max(timestamp_us, MIN_TIMESTAMP_US + DAY), MAX_TIMESTAMP_US - DAY)
        offset = (UTC_EPOCH + clamped_us * MICROSECOND).astimezone(self.zone).utcoffset()
        return (offset or dt.timedelta()) // MICROSECOND

    def get_utc_offsets(self, timestamps_us: Integers) -> Integers:
        """Return UTC offsets, with one zone lookup per day, or per timestamp on days with an offset transition."""
        if self.fixed_offset is not None:
            return np.full(len(timestamps_us), self.fixed_offset)
        days, day_indices = np.unique(timestamps_us // DAY, return_inverse=True)
        day_offsets = np.array([self._get_day_offset(day) for day in days.tolist()], np.int64)
        next_day_offsets = np.array([self._get_day_offset(day + 1) for day in days.tolist()], np.int64)
        offsets = day_offsets[day_indices]
        transition_rows = np.flatnonzero((day_offsets != next_day_offsets)[day_indices])
        offsets[transition_rows] = list(map(self.get_utc_offset, timestamps_us[transition_rows].tolist()))
        return offsets

    def find_bucket_start(self, timestamp_us: int) -> int:
        offset = self.get_utc_offset(timestamp_us)
        local_time = self.step.truncate_time(timestamp_us + offset)
        start = self._find_start_cached(local_time, offset) if self.fixed_offset is None else local_time - offset
        return max(start, MIN_TIMESTAMP_US)

    def find_bucket_starts(self, timestamps_us: Integers) -> Integers:
        offsets = self.get_utc_offsets(timestamps_us)
        local_times = self.step.truncate_time(timestamps_us + offsets)
        starts = local_times - offsets
        if self.fixed_offset is None:
            has_transition = (self.get_utc_offsets(starts) != offsets) | (self.get_utc_offsets(starts - DAY) != offsets)
            rows = np.flatnonzero(has_transition)
            starts[rows] = list(map(self._find_start_cached, local_times[rows].tolist(), offsets[rows].tolist()))
        return cast(Integers, np.maximum(starts, MIN_TIMESTAMP_US))

    def _find_start(self, local_time: int, offset: int) -> int:
        if self.step.length % DAY and self.get_utc_offset(local_time - offset) == offset:
            return local_time - offset
        return self.find_first_timestamp(local_time)

    def find_first_timestamp(self, local_time: int) -> int:
        """Return the first UTC timestamp whose local time is at least `local_time`."""
        lower, upper = sorted(local_time - self.get_utc_offset(local_time + shift) for shift in (-DAY, DAY))
        for timestamp_us in (lower, upper):
            if timestamp_us + self.get_utc_offset(timestamp_us) == local_time:
                return timestamp_us
        return lower + bisect.bisect_left(range(lower, upper), local_time, key=lambda us: us + self.get_utc_offset(us))

    def to_datetime(self, timestamp_us: int) -> dt.datetime:
        utc_datetime = UTC_EPOCH + timestamp_us * MICROSECOND
        is_convertible = MIN_TIMESTAMP_US + DAY < timestamp_us < MAX_TIMESTAMP_US - DAY
        return utc_datetime.astimezone(self.zone) if is_convertible else utc_datetime

    def compute_bucket_positions(self, starts: Integers, window: Step) -> tuple[Integers, int]:
        """Return the bucket positions and the length of `window` in a common unit.

        Steps of up to an hour use elapsed time. Longer steps use local time, so their elapsed length varies.
        """
        size, window_size = (self.step.months, window.months) if self.step.months else (self.step.length, window.length)
        if not window_size or window_size % size:
            raise ValueError(f"window must be a multiple of step, but {window} is not a multiple of {self.step}")
        if 0 < self.step.length <= HOUR:
            return starts, window_size
        local_times = self.step.truncate_time(starts + self.get_utc_offsets(starts))
        return to_epoch_months(local_times) if self.step.months else local_times, window_size


@functools.lru_cache(256)
def get_calendar(step: Step, zone: str) -> Calendar:
    return Calendar(step, zone)

"""The event-time axis.

Without `tz`, buckets use the zone of the timestamps, or UTC if there are several zones, which a later row may reveal. A
group therefore holds the rows that share a bucket in both zones, and its encoded key is the later of the two bucket
starts. That timestamp lies in both buckets, so a result builder can merge the groups into either.
"""

import dataclasses
import datetime as dt
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from streamscore._conversion.arrays import Array, Booleans, Integers, to_arrow
from streamscore._conversion.batches import Batch, replace_weights
from streamscore._conversion.containers import is_scalar
from streamscore._conversion.errors import MISSING_VALUE_MESSAGE, BadRow
from streamscore._conversion.time_intervals import (
    DAY,
    HOUR,
    MAX_TIMESTAMP_US,
    MIN_TIMESTAMP_US,
    MINUTE,
    SECOND,
    Calendar,
    Duration,
    Step,
    get_calendar,
    parse_time_zone,
)
from streamscore._conversion.timestamp_columns import TimestampColumn, read_timestamps
from streamscore._conversion.timestamp_parsing import (
    MIXED_ZONES,
    NAIVE_ZONE,
    TICKS_PER_SECOND,
    TIME_FORMAT_OPTION,
    UNKNOWN_DATE_ORDER_MESSAGE,
    add_date_order,
    format_zone,
    get_date_order,
    make_zone_mismatch_error,
    parse_timestamp,
    validate_time_format,
)
from streamscore._groupby import time_zones
from streamscore._groupby.axis import Axis
from streamscore._groupby.group_codes import NULL_KEY, GroupCodes, encode_integers, encode_quotients
from streamscore._groupby.key_labels import KeyLabels
from streamscore._groupby.time_bucket_cache import CachedTimeAxisBase

if TYPE_CHECKING:
    import pyarrow as pa

NULL_TIME_KEY = NULL_KEY  # the encoded key of rows skipped for a missing timestamp
_MISSING_ZONE_MESSAGE = (
    f"has no time zone to convert from; omit tz= (--tz), or if it is in UTC, pass {TIME_FORMAT_OPTION} 'utc'"
)


class TimeAxis(CachedTimeAxisBase):
    """Groups rows into time buckets of length `step`. `type_flags` encodes the time zones seen."""

    type_tag = "time"
    preserves_row_order = True
    __slots__ = ("step", "time_format", "tz")

    def __init__(self, step: Step, tz: str | None = None, time_format: str | None = None) -> None:
        super().__init__("time")
        self.step, self.tz, self.time_format = step, tz, time_format
        self.resolution_us = math.gcd(step.length, 15 * MINUTE)

    @classmethod
    def from_options(cls, step: Duration | None, tz: str | dt.tzinfo | None, time_format: str | None) -> "TimeAxis":
        if isinstance(tz, str):
            tz = parse_time_zone(tz)
        is_named_zone = isinstance(tz, dt.tzinfo) and (tz.utcoffset(None) is not None or format_zone(tz) != "UTC")
        if tz is not None and not is_named_zone:
            raise ValueError(f"tz must name a time zone, such as 'Europe/Berlin'; got {tz!r}")
        return cls(Step.parse(step), None if tz is None else format_zone(tz), validate_time_format(time_format))

    def create_empty(self) -> "TimeAxis":
        return TimeAxis(self.step, self.tz, self.time_format)

    @property
    def zone(self) -> str | None:
        """The zone of the rows seen so far, or `NAIVE_ZONE` or `MIXED_ZONES`."""
        return self.tz or time_zones.decode_zone(self.type_flags)

    @property
    def calendar(self) -> Calendar:
        """The calendar of the buckets in results."""
        return self._get_calendars(self.zone)[0]

    def _get_calendars(self, zone: str | None) -> tuple[Calendar, ...]:
        """Return the calendars that may determine the final buckets of rows in `zone`."""
        if self.tz or zone is None or zone in (NAIVE_ZONE, MIXED_ZONES, "UTC"):
            return (get_calendar(self.step, self.tz or "UTC"),)
        return get_calendar(self.step, zone), get_calendar(self.step, "UTC")

    def validate_zone(self, zone: str | None, row: int) -> int:
        """Return the type flags of `zone`. Raises `BadRow` for `row` if it conflicts with `tz` or earlier rows."""
        if zone == NAIVE_ZONE and self.tz:
            raise BadRow("t", _MISSING_ZONE_MESSAGE, row)
        type_flags = time_zones.encode_zone(zone and (self.tz or zone))
        if time_zones.has_naive_and_aware(self.type_flags | type_flags):
            raise make_zone_mismatch_error(zone != NAIVE_ZONE, row)
        return type_flags

    def validate_column(self, column: Any, batch: Batch, skips_missing: bool) -> tuple[TimestampColumn, Batch]:
        """Parse the timestamps in `column`. A null timestamp is treated as a missing value."""
        row_count = batch.row_count
        if not is_scalar(column) and len(column) != row_count:
            raise ValueError(f"y_true has {row_count} rows but t has {len(column)}")
        if not row_count:
            return TimestampColumn(np.empty(0, np.int64), 1, None), batch
        weights = _get_row_weights(batch)
        timestamps = read_timestamps(column, self.time_format, None if batch.w is None else weights)
        if timestamps.missing is None:
            self.validate_zone(timestamps.zone, 0 if batch.w is None else int(np.argmax(weights != 0)))
            return timestamps, batch
        valid_batch = skip_missing_times(batch, timestamps.missing, skips_missing)
        self.validate_zone(timestamps.zone, int(np.argmax(~timestamps.missing & (weights != 0))))
        return timestamps, valid_batch

    def run_with_date_order(self, update: Callable[[], None], column: object) -> None:
        """Call `update`, which adds the timestamps `column`. If they settle a date order, keep it for later rows."""
        try:
            return update()
        except BadRow as error:
            from streamscore._conversion.date_order import find_settling_rows

            if UNKNOWN_DATE_ORDER_MESSAGE not in error.problem or not (settling_rows := find_settling_rows(column)):
                raise
        time_format = self.time_format
        try:
            self.time_format = add_date_order(time_format, settling_rows[0][1])
            update()
        except BaseException:
            self.time_format = time_format
            raise

    def _parse_value(self, value: object) -> tuple[int, str]:
        parsed = parse_timestamp(value, self.time_format)
        if parsed is None:
            raise ValueError("the time is missing")
        return parsed

    def parse_microseconds(self, value: object) -> int:
        return self._parse_value(value)[0]

    def encode_timestamp(self, value: object) -> tuple[int, int, bool]:
        timestamp_us, zone = self._parse_value(value)
        type_flags, calendars = self.validate_zone(zone, 0), self._get_calendars(zone)
        encoded_key = _compute_interval_key(calendars, timestamp_us // self.resolution_us, self.resolution_us)
        if encoded_key is None:
            return _compute_bucket_key(calendars, timestamp_us), type_flags, False
        return encoded_key, type_flags, True

    def encode_timestamps(self, timestamps_us: Integers, zone: str | None) -> Integers:
        """Return the encoded key of each timestamp, for rows in `zone`. A null key stays null."""
        is_present = timestamps_us != NULL_TIME_KEY
        encoded_keys = timestamps_us.copy()
        encoded_keys[is_present] = np.max(
            [calendar.find_bucket_starts(timestamps_us[is_present]) for calendar in self._get_calendars(zone)], axis=0
        )
        return encoded_keys

    def get_bucket_starts(self, encoded_keys: Integers) -> Integers:
        """Return the start of the result bucket for each of `encoded_keys`."""
        calendars = self._get_calendars(self.zone)
        if not len(encoded_keys) or (len(calendars) == 1 and self.zone != MIXED_ZONES):
            return encoded_keys
        codes = encode_integers(np.ascontiguousarray(encoded_keys))
        distinct_keys = codes.encoded_keys[:, 0]
        starts = calendars[0].find_bucket_starts(np.maximum(distinct_keys, MIN_TIMESTAMP_US))
        return codes.gather_rows(np.where(distinct_keys == NULL_TIME_KEY, NULL_TIME_KEY, starts))

    def encode_column(self, column: TimestampColumn, first_row: int = 0) -> GroupCodes:
        """Encode at the coarsest resolution that no bucket boundary splits, to minimize calendar lookups."""
        self.type_flags |= self.validate_zone(column.zone, first_row)
        resolutions = [math.gcd(self.step.length, unit_us) for unit_us in (DAY, HOUR, 15 * MINUTE, SECOND)]
        for resolution_us in dict.fromkeys(resolutions):
            ticks, remainder = divmod(resolution_us * column.ticks_per_second, SECOND)
            if remainder:
                codes = encode_quotients(column.to_microseconds(), resolution_us)
            else:
                codes = encode_quotients(column.ticks, ticks)
            interval_starts = codes.encoded_keys[:, 0] * resolution_us
            encoded_keys = self.encode_timestamps(interval_starts, column.zone)
            if np.array_equal(encoded_keys, self.encode_timestamps(interval_starts + resolution_us - 1, column.zone)):
                break
        distinct_keys, inverse = np.unique(encoded_keys, return_inverse=True)
        if len(distinct_keys) < len(encoded_keys):
            codes, encoded_keys = GroupCodes(codes.gather_rows(inverse), 0, distinct_keys), distinct_keys
        codes = codes.with_encoded_keys(encoded_keys)
        return codes if column.missing is None else codes.with_nulls(~column.missing)

    def resample_keys(
        self, encoded_keys: Integers, step: Duration | None, tz: str | dt.tzinfo | None
    ) -> tuple["TimeAxis", Integers]:
        """Return an axis with a longer `step` or another `tz`, and `encoded_keys` translated to that axis."""
        other = TimeAxis.from_options(str(self.step) if step is None else step, tz or self.tz, self.time_format)
        if not self.step.is_divisor_of(other.step):
            raise ValueError(f"step={other.step} is not a multiple of the current step, {self.step}")
        if other.tz and self.zone == NAIVE_ZONE:
            raise ValueError(f"the timestamps have no time zone to convert from, but tz={other.tz!r}")
        other.type_flags = other.validate_zone(time_zones.decode_zone(self.type_flags), 0)
        distinct_keys, inverse = np.unique(encoded_keys, return_inverse=True)
        if other.tz != self.tz and self._is_split_by(other, distinct_keys[distinct_keys != NULL_TIME_KEY]):
            raise ValueError(f"buckets of {other.step} in {other.tz} would split the existing buckets of {self.step}")
        return other, other.encode_timestamps(distinct_keys, self.zone)[inverse]

    def _is_split_by(self, other: "TimeAxis", encoded_keys: Integers) -> bool:
        """Return whether a bucket of `other` starts inside one of the groups `encoded_keys` of this axis."""
        starts = self.get_bucket_starts(encoded_keys) if self.zone == MIXED_ZONES else encoded_keys
        max_bucket_us = (self.step.length or self.step.months * 31 * DAY) + 2 * HOUR
        low, high = starts, starts + max_bucket_us  # bisect for the last timestamp of each group
        while np.any(high - low > 1):
            middle = (low + high) // 2
            is_inside = self.encode_timestamps(middle, self.zone) <= starts
            low, high = np.where(is_inside, middle, low), np.where(is_inside, high, middle)
        return not np.array_equal(other.encode_timestamps(starts, other.tz), other.encode_timestamps(low, other.tz))

    def check_mergeable(self, other: Axis) -> None:
        if not isinstance(other, TimeAxis):
            raise ValueError("cannot merge a time axis with a key axis")
        if self.step != other.step:
            raise ValueError(
                f"cannot merge steps of {self.step} and {other.step}; resample (merge --step) to a common multiple"
            )
        if self.tz != other.tz:
            raise ValueError(
                f"cannot merge timelines with tz={self.tz!r} and tz={other.tz!r}; resample (merge --tz) to one zone"
            )
        if time_zones.has_naive_and_aware(self.type_flags | other.type_flags):
            raise ValueError("cannot merge timestamps that have a time zone with timestamps that have none")

    def remap_keys(self, other: Axis, encoded_keys: Integers, owned: bool, thread_private: bool = False) -> Integers:
        self.check_mergeable(other)
        return encoded_keys

    def hash_keys(self, encoded_keys: Integers) -> Array:
        return self.get_bucket_starts(encoded_keys).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)

    def serialize_keys(self, encoded_keys: Integers) -> dict[str, Any]:
        settings = {"step": str(self.step), "tz": self.tz, "time_format": self.time_format}
        zone = time_zones.decode_zone(self.type_flags)
        return {"name": self.name, **settings, "zone": zone, "starts": KeyLabels(encoded_keys).tolist()}

    def deserialize_keys(self, saved: dict[str, Any]) -> Integers:
        zone, starts = saved["zone"], [start for start in saved["starts"] if start is not None]
        if zone not in (None, NAIVE_ZONE, MIXED_ZONES):
            zone = format_zone(parse_time_zone(zone))
        if not all(type(start) is int and MIN_TIMESTAMP_US <= start <= MAX_TIMESTAMP_US for start in starts):
            raise ValueError(f"starts must be integer timestamps in [{MIN_TIMESTAMP_US}, {MAX_TIMESTAMP_US}]")
        if starts and zone is None:
            raise ValueError(f"starts has {len(starts)} timestamps, but zone is None")
        self.type_flags = self.validate_zone(zone, 0)
        return np.array([NULL_TIME_KEY if start is None else start for start in saved["starts"]], np.int64)

    def decode_keys(self, encoded_keys: Integers) -> KeyLabels:
        return TimeKeyLabels(encoded_keys, None if self.zone in (None, NAIVE_ZONE) else self.calendar)

    def parse_bound(self, bound: object, name: str) -> int:
        """Parse `bound` to microseconds. A naive value is in the buckets' zone. `name` is used in errors."""
        unit = self.time_format if self.time_format in TICKS_PER_SECOND else None
        try:
            parsed = parse_timestamp(bound, unit or get_date_order(self.time_format))
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
        if parsed is None:
            raise ValueError(f"{name} is missing")
        timestamp_us, zone = parsed
        if zone != NAIVE_ZONE and self.zone == NAIVE_ZONE:
            raise ValueError(f"{name} has a time zone, but the timestamps have none")
        return self.calendar.find_first_timestamp(timestamp_us) if zone == NAIVE_ZONE else timestamp_us


def _get_row_weights(batch: Batch) -> Array:
    return np.broadcast_to(1.0, batch.row_count) if batch.w is None else batch.w.reshape(batch.row_count, -1)[:, 0]


def skip_missing_times(batch: Batch, is_missing: Booleans, skips_missing: bool) -> Batch:
    """Return `batch` with a missing weight in the rows `is_missing`. Unless `skips_missing`, raise for such a row."""
    weights = _get_row_weights(batch)
    is_missing = is_missing & (weights != 0)
    if is_missing.any() and not skips_missing:
        raise BadRow("t", MISSING_VALUE_MESSAGE, int(is_missing.argmax()))
    if batch.has_output_weights:
        is_missing, weights = is_missing[:, None], np.asarray(batch.w)
    return replace_weights(batch, np.where(is_missing & (weights > 0) & (weights < np.inf), np.nan, weights))


def _compute_bucket_key(calendars: tuple[Calendar, ...], timestamp_us: int) -> int:
    return max([calendar.find_bucket_start(timestamp_us) for calendar in calendars])


@functools.lru_cache(1 << 12)
def _compute_interval_key(calendars: tuple[Calendar, ...], interval_index: int, resolution_us: int) -> int | None:
    """Return the encoded key of the interval `interval_index`, or None if it spans a bucket boundary."""
    encoded_key = _compute_bucket_key(calendars, interval_index * resolution_us)
    last_key = _compute_bucket_key(calendars, (interval_index + 1) * resolution_us - 1)
    return encoded_key if encoded_key == last_key else None


@dataclasses.dataclass(frozen=True, eq=False)
class TimeKeyLabels(KeyLabels):
    calendar: Calendar | None  # None for naive timestamps

    def tolist(self) -> list[Any]:
        if self.calendar is None:
            return list(self.codes.astype("M8[us]").tolist())
        starts = self.codes.tolist()
        datetimes = {start: self.calendar.to_datetime(start) for start in set(starts) - {NULL_TIME_KEY}}
        return list(map(datetimes.get, starts))

    def to_arrow(self) -> "pa.Array":
        import pyarrow as pa

        zone = self.calendar and format_zone(self.calendar.zone)
        return to_arrow(self.codes, self.codes == NULL_TIME_KEY).view(pa.timestamp("us", zone))

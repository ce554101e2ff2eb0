"""The operands of filter predicates. The spelling of an operand, not the column, determines how it compares."""

import contextlib
import decimal
import re
from typing import NamedTuple, TypeAlias

from streamscore._conversion.time_intervals import DAY, EPOCH, MICROSECOND, Step, get_calendar, parse_time_zone
from streamscore._conversion.timestamp_parsing import NAIVE_ZONE, NANOSECONDS, parse_timestamp

NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,9})?", re.ASCII)
DAY_AND_MONTH_PATTERN = re.compile(r"\d\d?([/.-])\d\d?\1\d{4}\b")  # in either order
_ZONE_SUFFIX = re.compile(r"(?P<text>.+)\[(?P<zone>[^\[\]]+)\]")
_MONTH_PATTERN = re.compile(r"\d{4}[-/]\d\d|\D+\d{4}")
_WEEK_PATTERN = re.compile(r"\d{4}-?[Ww]\d\d")


class TextOperand(NamedTuple):
    """A quoted value, or a word. A word equals every spelling of its key: `true` equals `TRUE`."""

    text: str  # empty for null
    is_quoted: bool


class KeyOperand(NamedTuple):
    """Exactly one group key. Saved filters use it for a part of a grouped scorer."""

    text: str | None


class TimeOperand(NamedTuple):
    """The nanoseconds [start, stop) since the Unix epoch: a whole day, week or month, or a single nanosecond."""

    start: int
    stop: int
    has_offset: bool  # if false, `start` and `stop` are local times
    zone: str | None = None  # the zone in which the local times apply to a zoned column

    def resolve_zone(self, zone: str) -> "TimeOperand":
        """Return the instants of these local times in `zone`. Offset transitions never reverse the order of times."""
        calendar = get_calendar(Step.parse("1d"), zone)
        start, stop = (calendar.find_first_timestamp(ns // 1000) * 1000 + ns % 1000 for ns in (self.start, self.stop))
        return TimeOperand(start, stop, True)

    def get_start_point(self) -> "TimeOperand":
        return self._replace(stop=self.start + 1)


Operand: TypeAlias = decimal.Decimal | TextOperand | KeyOperand | TimeOperand


def parse_operand(text: str) -> Operand:
    """Parse one unquoted value."""
    if NUMBER_PATTERN.fullmatch(text):
        return decimal.Decimal(text)
    return parse_time_operand(text) or TextOperand(text, False)


def has_other_spellings(text: str) -> bool:
    """Return whether another text may have the same group key as `text`, as 7.0 has for 7."""
    return text.lower() in ("true", "false") or bool(re.search(r"\d", text))


def parse_time_operand(text: str) -> TimeOperand | None:
    """Parse a date or time, with an optional zone suffix as in `2026-04-03[Asia/Tokyo]`, or return None."""
    zone = None
    if match := _ZONE_SUFFIX.fullmatch(text):
        text, zone = match["text"], match["zone"]
    try:
        float(text)
    except ValueError:
        with contextlib.suppress(ValueError):
            return _parse_time(text, zone)
    return None  # a number is never an epoch time here


def _parse_time(text: str, zone: str | None) -> TimeOperand | None:
    if not (parsed := parse_timestamp(text, None)):
        return None
    if zone:
        parse_time_zone(zone)  # raises unless the suffix names a zone
    start_us, has_offset = parsed[0], parsed[1] != NAIVE_ZONE
    start = start_us * 1000
    with contextlib.suppress(ValueError):  # nanoseconds have a narrower range
        start, _ = parse_timestamp(text, None, NANOSECONDS) or (start, None)
    return TimeOperand(start, start + max(_count_days(text, start_us) * DAY * 1000, 1), has_offset, zone)


def _count_days(text: str, start_us: int) -> int:
    """Return the number of days that the valid timestamp `text` spans, which is 0 if it has a time of day."""
    if _MONTH_PATTERN.fullmatch(text):
        import calendar

        start = EPOCH + start_us * MICROSECOND
        return calendar.monthrange(start.year, start.month)[1]
    try:
        parse_timestamp(f"{text}T00:00", None)
    except ValueError:
        return 0
    return 7 if _WEEK_PATTERN.fullmatch(text) else 1

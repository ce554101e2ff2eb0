"""The grammar of timestamps in text, which time columns, filters, keys and join ids share."""

import datetime as dt
import functools
import re

DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
_MONTH_NAME = r"(?P<month_name>[a-z]{3,9})\.?"
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, len(name))
} | {"sept": 9}
# A hyphen cannot precede the time: in 2026-04-03-05:00 it may start the UTC offset of a date.
_TIME = (
    r"(?:(?:t|,? +|_(?=\d\d:))(?P<hour>\d\d|\d(?=:| ?[ap]m))"
    r"(?:(?P<colon>:?)(?P<minute>\d\d)(?:(?P=colon)(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?: ?(?P<meridiem>[ap])m)?"
    r"(?: ?(?P<zone>z|utc|gmt|(?:utc|gmt)?(?P<offset>[+-]\d\d(?::?[0-5]\d){0,2})))?)?"
)
_FORMATS = (
    rf"{_YEAR}(?P<separator>[-/.]){_MONTH}(?P=separator){_DAY}{_TIME}",
    rf"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]{_YEAR}{_TIME}",
    rf"{_DAY}[ -]{_MONTH_NAME}[ -]{_YEAR}{_TIME}",
    rf"{_MONTH_NAME} {_DAY},? {_YEAR}{_TIME}",
    rf"(?P<compact>{_YEAR}(?P<month>\d\d)(?P<day>\d\d)){_TIME}",
    rf"{_YEAR}-?w(?P<week>\d\d)(?:-?(?P<weekday>\d))?{_TIME}",
    rf"{_YEAR}[-/](?P<month>\d\d)",
    rf"{_MONTH_NAME}[ -]{_YEAR}",
)
# The most common subset of the grammar, which `fromisoformat` reads faster.
PLAIN_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ](?!24)\d\d:\d\d(?::\d\d(?:\.\d{1,6}(\d{1,3})?)?)?(?:Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII
)


class DateOrderError(ValueError):
    """A date such as 03/04/2026 needs an order of day and month, or does not fit the given one."""


def parse_datetime(text: str, date_order: str | None = None, is_key: bool = False) -> tuple[dt.datetime, int]:
    """Return the datetime that `text` represents and its nanoseconds beyond the microsecond, or raise `ValueError`.

    `date_order` applies to numeric dates that end in the year. If `is_key` is true, text that is as likely to be an
    identifier is rejected.
    """
    if match := PLAIN_ISO.fullmatch(text):
        return dt.datetime.fromisoformat(text), int(match[1].ljust(3, "0")) if match[1] else 0
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _compile_formats())), None)
    if match is None or (is_key and _is_identifier(match.groupdict())):
        raise ValueError(f"{text!r} is not a timestamp")
    fields = match.groupdict()
    date = _build_date(fields, date_order)
    hour, minute, second = (int(fields.get(name) or 0) for name in ("hour", "minute", "seconds"))
    microsecond, nanosecond = divmod(int((fields.get("fraction") or "")[:9].ljust(9, "0")), 1000)
    if meridiem := fields.get("meridiem"):
        if hour > 12:
            raise ValueError(f"hour {hour} is invalid on a 12-hour clock")
        hour = hour % 12 + 12 * (meridiem in "pP")
    elif hour == 24 and not (minute or second or microsecond or nanosecond) and date < dt.date.max:
        date, hour = date + dt.timedelta(days=1), 0
    zone = _parse_offset(fields["offset"] or "Z") if fields.get("zone") else None
    return dt.datetime(date.year, date.month, date.day, hour, minute, second, microsecond, zone), nanosecond


@functools.cache
def _compile_formats() -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.ASCII | re.IGNORECASE) for pattern in _FORMATS]


def _is_identifier(fields: dict[str, str]) -> bool:
    """Return whether `fields` have no day, lack separators, or are a version number such as 2026.4.3."""
    if "day" not in fields or "compact" in fields:
        return True
    return not fields["colon"] if fields["hour"] else fields.get("separator") == "."


def _build_date(fields: dict[str, str], date_order: str | None) -> dt.date:
    year = int(fields["year"])
    if "week" in fields:
        return dt.date.fromisocalendar(year, int(fields["week"]), int(fields["weekday"] or 1))
    if "first" not in fields:
        month = int(fields["month"]) if "month" in fields else _MONTH_NUMBERS.get(fields["month_name"].lower(), 0)
        return dt.date(year, month, int(fields.get("day", 1)))
    first, second = int(fields["first"]), int(fields["second"])
    day, month = (first, second) if date_order == DAY_FIRST else (second, first)
    # Without `date_order` even 13/03/2026 is rejected, or a column could mix both orders unnoticed.
    if min(day, month) <= 12 and (month > 12 or (date_order is None and day != month)):
        raise DateOrderError(date_order)
    return dt.date(year, month, day)


@functools.lru_cache(64)
def _parse_offset(offset: str) -> dt.tzinfo | None:
    return dt.time.fromisoformat(f"00:00{offset}").tzinfo

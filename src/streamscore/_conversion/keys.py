"""Key normalization: keys are compared by value, regardless of their source type.

Every key has a canonical text. `normalize_key_text` maps all texts of one value to the same normalized key, and returns
any other text unchanged.
"""

import contextlib
import datetime as dt
import decimal
import enum
import re
import reprlib
from collections.abc import Callable

import numpy as np

from streamscore._conversion.containers import count_nanoseconds, is_null
from streamscore._conversion.timestamp_text import parse_datetime

Key = int | float | decimal.Decimal | bool | str | bytes | dt.date | dt.time | dt.timedelta | None


class KeyType(enum.IntFlag):
    """Flags for the source types of a column's keys. Saved states store the member names."""

    INTEGER = enum.auto()
    FLOAT = enum.auto()
    DECIMAL = enum.auto()
    BOOLEAN = enum.auto()
    DATE = enum.auto()
    DATETIME = enum.auto()
    INSTANT = enum.auto()  # a datetime with a time zone
    TIME = enum.auto()
    DURATION = enum.auto()
    BYTES = enum.auto()
    TEXT = enum.auto()


_STRINGIFIED_TYPES = ("Interval", "Period", "UUID")
_BOOLEANS = {
    variant: literal for literal in ("true", "false") for variant in (literal, literal.title(), literal.upper())
}
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.0|\.[0-9]*[1-9])?")
# Requires a decimal point or an exponent sign: 1e5 and 2E10 are more often IDs than formatted numbers.
_SCIENTIFIC = re.compile(r"-?[1-9]((\.0|\.[0-9]*[1-9])[eE][+-]?|e[+-])[0-9]{1,3}")
# A quick test before parsing. It omits an ISO date, which is normalized already.
_TIMESTAMP_PREFIX = re.compile(r"(?!\d{4}-\d\d-\d\d$)\d{4}[-/.]\d\d?[-/.]|(\d\d?[ -])?[A-Za-z]{3,9}[-. ]")
_TIME = re.compile(r"(?P<clock>\d\d:\d\d:\d\d)(?P<fraction>\.\d{1,9})?", re.ASCII)


def canonicalize_key(key: object) -> tuple[int | str | bytes | None, KeyType]:
    """Return the canonical text of `key` (an int if it is integral) and its type. Every null maps to None."""
    if isinstance(key, enum.Enum):
        return canonicalize_key(key.value)
    if isinstance(key, str):
        return str(key), KeyType.TEXT
    if hasattr(key, "as_py"):
        return canonicalize_key(key.as_py())
    if is_null(key) or (isinstance(key, float | decimal.Decimal | np.generic) and key != key):
        return None, KeyType(0)
    if isinstance(key, bool | np.bool_):
        return str(key), KeyType.BOOLEAN
    if isinstance(key, dt.datetime):
        return key.isoformat(), KeyType.DATETIME if key.utcoffset() is None else KeyType.INSTANT
    if isinstance(key, dt.date | dt.time):
        return key.isoformat(), KeyType.DATE if isinstance(key, dt.date) else KeyType.TIME
    if isinstance(key, np.datetime64):
        if np.datetime_data(key.dtype)[0] in "YMWD":
            return str(key.astype("M8[D]")), KeyType.DATE
        return str(key + np.timedelta64(0, "s")), KeyType.DATETIME
    if isinstance(key, dt.timedelta | np.timedelta64):
        if (duration_ns := count_nanoseconds(key)) is None:
            raise ValueError(f"a duration used as a key must have a fixed length, unlike {key}")
        return f"PT{_format_positional(decimal.Decimal(f'{duration_ns}e-9'))}S", KeyType.DURATION
    if isinstance(key, int | np.integer):
        return int(key), KeyType.INTEGER
    if isinstance(key, float | np.floating):
        # Use the shortest float32 representation, as a CSV writer does.
        return int(key) if float(key).is_integer() else repr(float(str(key))), KeyType.FLOAT
    if isinstance(key, decimal.Decimal):
        return _format_positional(key) if key.is_finite() else repr(float(key)), KeyType.DECIMAL
    if isinstance(key, bytes):
        return bytes(key), KeyType.BYTES
    if type(key).__name__ in _STRINGIFIED_TYPES:
        return str(key), KeyType.TEXT
    if isinstance(key, np.ndarray) and key.ndim == 0:
        return canonicalize_key(key[()])
    if getattr(key, "ndim", None) == 0 and hasattr(key, "item") and not isinstance(key, np.generic):
        return canonicalize_key(key.item())
    raise ValueError(f"a key must be a number, a string or a date, not {type(key).__name__} ({reprlib.repr(key)})")


def _format_positional(number: decimal.Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def normalize_key_text(text: str) -> int | str:
    """Return the normalized key, which is equal for all texts of the same value."""
    if _PLAIN_NUMBER.fullmatch(text):
        digits = text.removesuffix(".0")
        return digits if "." in digits or len(digits) > 20 else int(digits)
    if _SCIENTIFIC.fullmatch(text):
        number = float(text)
        is_float_repr = not 1e-3 <= abs(number) < 1e7 and decimal.Decimal(repr(number)) == decimal.Decimal(text)
        if is_float_repr:
            return int(number) if number.is_integer() else _format_positional(decimal.Decimal(text))
    if time_match := _TIME.fullmatch(text):
        return time_match["clock"] + _strip_fraction(time_match["fraction"] or "")
    if not _TIMESTAMP_PREFIX.match(text):
        return _BOOLEANS.get(text, text)
    try:
        return _format_timestamp(*parse_datetime(text, None, True))
    except (ValueError, OverflowError):
        return text


def _format_timestamp(timestamp: dt.datetime, nanosecond: int) -> str:
    """Format a zoned timestamp in UTC, and a naive midnight as a date."""
    is_zoned = timestamp.tzinfo is not None
    text = (timestamp.astimezone(dt.UTC) if is_zoned else timestamp).isoformat()[: len("2026-04-03T15:30:00")]
    if timestamp.microsecond or nanosecond:
        text += _strip_fraction(f".{timestamp.microsecond:06}{nanosecond:03}")
    return f"{text}Z" if is_zoned else text.removesuffix("T00:00:00")


def _strip_fraction(fraction: str) -> str:
    return fraction.rstrip("0").removesuffix(".")


def _parse_duration(text: str) -> dt.timedelta:
    return dt.timedelta(microseconds=int(decimal.Decimal(text[2:-1]).scaleb(6)))


_PARSERS: dict[KeyType, Callable[[str], Key]] = {
    KeyType.INTEGER: lambda text: int(normalize_key_text(text)),
    KeyType.FLOAT: float,
    KeyType.DECIMAL: decimal.Decimal,
    KeyType.BOOLEAN: lambda text: text.lower() == "true",
    KeyType.DATE: lambda text: dt.date.fromisoformat(str(normalize_key_text(text))),
    KeyType.DATETIME: lambda text: parse_datetime(text)[0],
    KeyType.INSTANT: lambda text: parse_datetime(text)[0],
    KeyType.TIME: dt.time.fromisoformat,
    KeyType.DURATION: _parse_duration,
}
# Fallback types for keys that were read as text and do not fit the narrower type.
_WIDER_TYPES = {KeyType.INTEGER: KeyType.FLOAT, KeyType.DATE: KeyType.DATETIME}


def parse_typed_keys(texts: list[str], type_flags: KeyType) -> list[Key] | None:
    """Parse `texts` as the narrowest type in `type_flags` that represents all of them, or return None."""
    if type_flags == KeyType.INTEGER:  # such as unsigned hashes, of which there may be millions
        with contextlib.suppress(ValueError):
            return list(map(int, texts))
    candidates = [key_type for key_type in _PARSERS if key_type in type_flags]
    for key_type in candidates + [_WIDER_TYPES[key_type] for key_type in candidates if key_type in _WIDER_TYPES]:
        with contextlib.suppress(ValueError, ArithmeticError):
            keys = [_PARSERS[key_type](text) for text in texts]
            if all(_is_lossless(key, key_type, text) for key, text in zip(keys, texts, strict=True)):
                return keys
    return None


def _is_lossless(key: Key, key_type: KeyType, text: str) -> bool:
    canonical_text, actual_type = canonicalize_key(key)
    return actual_type == key_type and (
        canonical_text == text or str(normalize_key_text(str(canonical_text))) == str(normalize_key_text(text))
    )

"""Rewrites a filter of format 2 as predicates that hold for every row that it selected.

In format 2 a value was never a list, quotes had no meaning, and `=` compared group keys. A number was compared as a
float, and a timestamp in whole microseconds.
"""

import datetime as dt
import decimal
from collections.abc import Iterator

from streamscore._conversion.keys import normalize_key_text
from streamscore._conversion.operands import NUMBER_PATTERN, parse_time_operand
from streamscore._conversion.predicates import ORDERING_OPERATORS, Predicate

_RELATIVE_ROUNDING_ERROR = 2.0**-22  # covers float32


def migrate_filter(where: str) -> str:
    """Migrate `where`, which has one predicate per line."""
    return "\n".join(str(new) for line in where.split("\n") for new in _migrate_predicate(Predicate.split(line)))


def _migrate_predicate(predicate: Predicate) -> Iterator[Predicate]:
    column, sign, value = predicate
    value = value[1:-1] if value.startswith(("'", '"')) else value
    is_number = bool(NUMBER_PATTERN.fullmatch(value))
    if sign in ORDERING_OPERATORS and not is_number:
        yield _migrate_time_bound(column, sign, value)
        return
    key = normalize_key_text(value)
    # Among migrated filters, the relations to one value stay disjoint, however that value was compared.
    yield Predicate(f"{column} - {key if isinstance(key, int) else value} in format 2", sign, "0")
    is_rounded = is_number and not (abs(float(value)) < 2**53 and float(value) == decimal.Decimal(value))
    if is_rounded:
        yield from _widen_number(column, sign, float(value))
    elif not value or sign in ORDERING_OPERATORS or (sign == "=" and is_number and not isinstance(key, int)):
        yield Predicate(column, sign, value)
    elif sign == "!=" and parse_time_operand(value):
        return  # format 2 had fewer spellings of one timestamp, so it let the others pass
    elif value.isascii() and value == value.strip():
        yield Predicate.from_key(column, value)._replace(operator="!==" if sign == "!=" else "===")
    elif sign == "=" and '"' not in value:  # text files normalized it, as they do today
        yield Predicate(column, sign, f'"{value}"')


def _widen_number(column: str, sign: str, number: float) -> Iterator[Predicate]:
    if not 1e-30 < abs(number) < 1e30:  # float32 may underflow or overflow
        return
    margin = abs(number) * _RELATIVE_ROUNDING_ERROR
    if sign in ("=", ">", ">="):
        yield Predicate(column, ">=", repr(number - margin))
    if sign in ("=", "<", "<="):
        yield Predicate(column, "<=", repr(number + margin))


def _migrate_time_bound(column: str, sign: str, value: str) -> Predicate:
    bound = dt.datetime.fromisoformat(value)  # the parser of format 2
    if sign in ("<=", ">") and bound.replace(tzinfo=None) < dt.datetime.max:
        sign, bound = "<" if sign == "<=" else ">=", bound + dt.timedelta(microseconds=1)
    return Predicate(column, sign, bound.isoformat())

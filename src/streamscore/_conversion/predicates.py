"""The syntax of filter predicates such as `region=EU,US`. They are parsed, never evaluated as code."""

import decimal
import functools
import json
import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from streamscore._conversion.column_names import truncate_repr

if TYPE_CHECKING:
    from streamscore._conversion.operands import Operand

ORDERING_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
KEY_OPERATORS = ("===", "!==")  # compare with one group key, which is written as a JSON string or null
_PREDICATE_PATTERN = r"""\s*(?: "(?P<quoted_column>[^"]*)" | (?P<column>[^=<>"\s][^=<>]*?) )
    \s*(?P<sign>===|!==|!=|==|<=|>=|=|<|>)(?P<value>.*)"""
_ITEM_PATTERN = r"""\s*( "[^"]*" | '[^']*' | [^,=<>]*? )\s*(,|$)"""


class Predicate(NamedTuple):
    column: str
    operator: str
    value: str  # the operands as they are written, with their quotes and commas

    @classmethod
    def parse(cls, text: str) -> "Predicate":
        from streamscore._conversion.operands import DAY_AND_MONTH_PATTERN, TextOperand

        predicate = cls.split(text)
        try:
            operands = predicate.operands
        except ValueError:
            raise _create_syntax_error(text) from None
        words = [operand.text for operand in operands if isinstance(operand, TextOperand) and not operand.is_quoted]
        if any(map(DAY_AND_MONTH_PATTERN.match, words)):
            raise ValueError(
                f"the filter {truncate_repr(text)} must write its date as in 2026-04-03, or quote it to compare text"
            )
        if predicate.operator in ORDERING_OPERATORS and (words or len(operands) > 1):
            expected = "a number, or with a date or time such as 2026-04-03T15:00, or with quoted text"
            raise ValueError(f"the filter {truncate_repr(text)} must compare with {expected}")
        return predicate

    @classmethod
    def split(cls, text: str) -> "Predicate":
        """Like `parse`, but do not validate the value."""
        if "\n" in text or not (match := re.fullmatch(_PREDICATE_PATTERN, text, re.VERBOSE)):
            raise _create_syntax_error(text)
        sign = "=" if match["sign"] == "==" else match["sign"]
        return cls(match["column"] or match["quoted_column"], sign, match["value"].strip())

    @classmethod
    def from_key(cls, column: str, key_text: str | None) -> "Predicate":
        """Return the predicate that selects the rows of one group key. `key_text` is None for the null key."""
        return cls(column, "===", json.dumps(key_text))

    @property
    def operands(self) -> "tuple[Operand, ...]":
        return _parse_operands(self.operator, self.value)

    @property
    def is_negated(self) -> bool:
        return self.operator.startswith("!")

    @property
    def has_numeric_bound(self) -> bool:
        return self.operator in ORDERING_OPERATORS and isinstance(self.operands[0], decimal.Decimal)

    @property
    def has_timestamp_operand(self) -> bool:
        from streamscore._conversion.operands import TimeOperand

        return any(isinstance(operand, TimeOperand) for operand in self.operands)

    def with_zone(self, zone: str) -> "Predicate":
        """Return the predicate with the suffix `[zone]` on each date or time that has no zone."""
        from streamscore._conversion.operands import TimeOperand

        if self.operator in KEY_OPERATORS:
            return self
        items = [
            f"{item}[{zone}]" if isinstance(operand, TimeOperand) and not (operand.has_offset or operand.zone) else item
            for item, operand in zip(_split_items(self.value), self.operands, strict=True)
        ]
        return self._replace(value=",".join(items))

    def __str__(self) -> str:
        """Format the predicate so that it can be parsed again."""
        column = self.column.replace("\n", r"\n")
        if re.search(r"""[=<>]|[!\s]$|^["\s]|^$""", column):
            column = '"{}"'.format(column.replace('"', r"\x22"))
        return f"{column}{self.operator}{self.value}"


def format_key_predicate(column: str, key_text: str | None) -> str:
    """Return the saved line for "`column` has this group key". The lines of different keys are disjoint."""
    return str(Predicate.from_key(column, key_text))


def _create_syntax_error(text: str) -> ValueError:
    return ValueError(
        f"cannot read the filter {truncate_repr(text)}: expected a column, one of = != < <= > >=, and a value, "
        "as in region=EU; pass each condition separately, and quote a value that contains =, <, > or a comma"
    )


def _split_items(value: str) -> list[str]:
    """Split `value` at the commas that are outside quotes."""
    items, start = [], 0
    while match := re.compile(_ITEM_PATTERN, re.VERBOSE).match(value, start):
        items.append(match[1])
        if not match[2]:
            return items
        start = match.end()
    raise ValueError(f"{value!r} has an unquoted operator")


@functools.lru_cache(maxsize=1024)
def _parse_operands(sign: str, value: str) -> "tuple[Operand, ...]":
    from streamscore._conversion.operands import KeyOperand, TextOperand, TimeOperand, parse_operand

    if sign in KEY_OPERATORS:
        if not isinstance(key_text := json.loads(value), str | None):
            raise ValueError(f"{value!r} is not a JSON string or null")
        return (KeyOperand(key_text),)
    operands = (
        TextOperand(item[1:-1], True) if re.fullmatch(r""""[^"]*"|'[^']*'""", item) else parse_operand(item)
        for item in _split_items(value)
    )
    is_ordering = sign in ORDERING_OPERATORS  # a date then stands for its midnight
    return tuple(item.get_start_point() if is_ordering and isinstance(item, TimeOperand) else item for item in operands)

"""Gate rules such as `rmse>5`, and the table rows that violate them."""

import math
import operator
import re
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Booleans, Integers
from streamscore._results.evaluated_result import resolve_numeric_column
from streamscore._results.table import Table, find_rows_without_time, format_column, get_reasons, has_time_buckets
from streamscore._results.text_formatting import escape_unprintable

_LIMIT_PATTERN = re.compile(r"([^<>=]+)([<>]=?)\s*([+-]?)((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%?)", re.ASCII)
_WORSE_PATTERN = re.compile(r"([^<>=]+)=\s*worse")
_COMPARISONS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}


class Rule(NamedTuple):
    text: str
    name: str
    comparison: str | None = None  # None for a `metric=worse` rule, which tests for a significant regression
    limit: float = 0
    is_relative: bool = False  # `limit` is a percent change from the reference

    @classmethod
    def from_text(cls, text: str) -> "Rule":
        text = text.strip()
        if worse_match := _WORSE_PATTERN.fullmatch(text.lower()):
            return cls(text, worse_match[1].strip())
        limit_match = _LIMIT_PATTERN.fullmatch(text.lower())
        if not limit_match or not math.isfinite(float(limit_match[4])):
            raise ValueError(
                f"{text!r} is not a valid rule; expected a quoted rule such as 'rmse>5', 'r2<0.8' or 'rmse>+2%'"
            )
        name, comparison, sign, magnitude, percent = (part.strip() for part in limit_match.groups())
        if percent and not sign:
            raise ValueError(
                f"{text!r} is ambiguous; write {float(magnitude) / 100:g} for a limit, "
                f"or +{magnitude}% or -{magnitude}% for a change from the reference"
            )
        if sign == "+" and not percent:
            raise ValueError(
                f"{text!r} is ambiguous; write '{name}{comparison}{magnitude}' for a limit, "
                f"or '{name}_change{comparison}{magnitude}' for a change from the reference"
            )
        return cls(text, name, comparison, float(sign + magnitude), bool(percent))

    @property
    def is_min_row_count(self) -> bool:
        """Whether the rule is a lower limit on `n`, which also applies to time buckets without rows."""
        return self.name == "n" and self.comparison in ("<", "<=")

    def find_violations(self, table: Table) -> "RuleViolations":
        """Evaluate the rule on `table`. An undefined value violates it, unless it is too small a sample to test."""
        name = resolve_numeric_column(table, self.name)
        if (self.is_relative or self.comparison is None) and f"{name}_was" not in table.columns:
            raise ValueError(f"{self.text!r} needs a reference (--against) that has {name}")
        is_violated: Booleans
        if self.comparison is None:
            if f"{name}_verdict" not in table.columns:
                raise ValueError(f"{self.text!r} needs --intervals for both the result and the reference")
            is_violated = np.isin(table[f"{name}_verdict"], ["worse", "changed", "unknown"])
            is_violated |= np.isnan(table[f"{name}_p"]).all()  # groups with too few rows pass only if any is tested
        else:
            values, limit = table[name], self.limit
            if self.is_relative:
                reference_values = table[f"{name}_was"]
                values, limit = 100 * (values - reference_values), self.limit * np.abs(reference_values)
            is_violated = _COMPARISONS[self.comparison](values, limit) | np.isnan(values)
        is_violated |= _count_excluded_groups(table, name) > 0
        if name != "skipped":
            is_violated[find_rows_without_time(table)] = False
        return RuleViolations(self, table, np.flatnonzero(is_violated))


class RuleViolations(NamedTuple):
    rule: Rule
    table: Table
    row_indices: Integers

    @property
    def failed(self) -> bool:
        return bool(len(self.row_indices)) or not len(self.table)

    def format_messages(self, max_count: int | None = None) -> list[str]:
        """Return a message with the label and value of each violating row, up to `max_count`."""
        if not len(self.table):
            return ["there are no rows to check"]
        rows, name = self.row_indices[:max_count], self.rule.name
        table = self.table.take(rows)
        messages = [f"{name} is {value}" for value in _format_with_reasons(table, name)]
        if self.rule.is_relative or self.rule.comparison is None:
            for row, reference_text in enumerate(_format_with_reasons(table, f"{name}_was")):
                messages[row] += f", and was {reference_text}"
        if self.rule.comparison is None:
            for row in np.flatnonzero(np.isnan(table[f"{name}_p"]) & ~np.isnan(table[f"{name}_change"])).tolist():
                messages[row] += ", but the result or the reference has no interval"
        for row, count in enumerate(_count_excluded_groups(table, name).tolist()):
            if count:
                messages[row] += f", but the average excludes {count:,} undefined group{'s' * (count > 1)}"
        if self.rule.is_min_row_count and has_time_buckets(table):
            messages = list(map(operator.add, messages, _describe_gaps(self.table, rows)))
        return [f"{label}: {message}" for label, message in zip(_format_row_labels(table), messages, strict=True)]


def _count_excluded_groups(table: Table, name: str) -> Integers:
    """Return, for each row, the number of undefined groups that a defined average of metric `name` excludes."""
    if not {"groups", f"{name}_undefined"} <= set(table.columns[len(table.keys) :]):
        return np.zeros(len(table), np.int64)
    return np.where(np.isnan(table[name]), 0, table[f"{name}_undefined"])


def _describe_gaps(table: Table, rows: Integers) -> list[str]:
    """Return a clause for each of `rows` that names the previous bucket with rows, or "" if it is not in a gap."""
    is_empty = table["n"] + table["skipped"] == 0
    previous_rows = np.maximum.accumulate(np.where(is_empty, 0, np.arange(len(table))))[rows]
    is_gap = is_empty[rows] & ~is_empty[previous_rows]
    for key in table.keys.keys() - {"time"}:
        labels, previous_labels = (format_column(table, table.keys[key], indices) for indices in (rows, previous_rows))
        is_gap &= np.array(list(map(operator.eq, labels, previous_labels)), bool)
    times = format_column(table, table.keys["time"], previous_rows)
    return [
        f", and the last bucket with rows is {time}" if gap else "" for time, gap in zip(times, is_gap, strict=True)
    ]


def _format_row_labels(table: Table) -> list[str]:
    """Return an identifying label for each row, such as `shop=north, pred=new`."""
    names = [*table.keys.values(), *(name for name in ("row", "pred", "output") if name in table.columns)]
    columns = [
        [f"{escape_unprintable(name)}={cell}" for cell in format_column(table, name, np.arange(len(table)))]
        for name in names
        if name not in table.hidden_columns
    ]
    return list(map(", ".join, zip(*columns, strict=True))) or ["all rows"] * len(table)


def _format_with_reasons(table: Table, name: str) -> list[str]:
    texts, undefined = format_column(table, name, np.arange(len(table))), np.flatnonzero(np.isnan(table[name]))
    for row, reason in zip(undefined.tolist(), get_reasons(table, name, undefined), strict=True):
        texts[row] = f"undefined ({reason})"
    return texts

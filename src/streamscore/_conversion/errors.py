"""Exceptions for invalid rows and overflowing sums."""

import math
from typing import TypedDict, Unpack

MISSING_VALUE_MESSAGE = "is missing (NaN or null)"
OVERFLOW_MESSAGE = "makes a sum of squares or weights overflow float64"


class _BadRowFields(TypedDict, total=False):
    field: str
    problem: str
    row: int
    output: int | None
    partition: int | None


class BadRow(ValueError):
    """A row is invalid. `row` and `output` are zero-based indices, and `field` names the invalid argument."""

    def __init__(
        self, field: str, problem: str, row: int, output: int | None = None, partition: int | None = None
    ) -> None:
        self.field, self.problem, self.row, self.output, self.partition = field, problem, row, output, partition
        location = f"row {row}" if partition is None else f"row {row} of partition {partition}"
        if output is not None:
            location += f", output {output}"
        hint = '; pass missing="skip" to leave such rows out' if problem == MISSING_VALUE_MESSAGE else ""
        super().__init__(f"{field} {problem} at {location}{hint}")

    def replace(self, **changes: Unpack[_BadRowFields]) -> "BadRow":
        """Return a copy with some attributes changed, such as `row` translated to an enclosing batch."""
        location = _BadRowFields(row=self.row, output=self.output, partition=self.partition)
        return BadRow(**(_BadRowFields(field=self.field, problem=self.problem) | location | changes))

    def __reduce__(self) -> tuple[object, ...]:
        return BadRow, (self.field, self.problem, self.row, self.output, self.partition)


class MissingSettingError(ValueError):
    """The metric `metric_name` needs `setting`. A scorer that has no such parameter replaces the advice."""

    def __init__(self, message: str, metric_name: str = "", setting: str = "") -> None:
        super().__init__(message)
        self.metric_name, self.setting = metric_name, setting


class SumOverflowError(ValueError):
    """Merging individually finite sums overflowed float64."""

    def __init__(self, message: str = f"adding these rows {OVERFLOW_MESSAGE}") -> None:
        super().__init__(message)


def make_row_error(y_true: float, y_pred: float, w: float, row: int, output: int = -1) -> BadRow:
    """Build the error for a rejected row. If `y_true`, `y_pred` and `w` are all valid, the row overflowed a sum."""
    values = {"y_true": y_true, "y_pred": y_pred, "w": w}
    largest_field = max(values, key=lambda field: abs(values[field]))
    problems = [
        *((field, "is infinite") for field, value in values.items() if math.isinf(value)),
        *[("w", f"is negative ({w!r})")] * (w < 0),
        *((field, MISSING_VALUE_MESSAGE) for field, value in values.items() if math.isnan(value)),
        (largest_field, f"({values[largest_field]!r}) {OVERFLOW_MESSAGE}"),
    ]
    return BadRow(*problems[0], row, output if output >= 0 else None)


def make_field_error(field: str, value: float, row: int) -> BadRow:
    """Build the error for an invalid `value` of y_true, y_pred or w."""
    values = {"y_true": 0.0, "y_pred": 0.0, "w": 1.0} | {field: value}
    return make_row_error(values["y_true"], values["y_pred"], values["w"], row)

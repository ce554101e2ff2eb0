"""The tables of a diagnosis, and its main finding in plain sentences."""

import dataclasses
import functools

import numpy as np

from streamscore._diagnostics.change_table import build_change_table, compute_overall_changes
from streamscore._diagnostics.slice_tables import build_difference_table, build_weak_slice_table, find_undefined_models
from streamscore._diagnostics.state import DiagnosticState
from streamscore._report.headlines import format_count, format_label, format_metric_title, format_number
from streamscore._results.table import Table


@dataclasses.dataclass(frozen=True)
class Findings:
    state: DiagnosticState
    reference: DiagnosticState | None
    top: int

    @functools.cached_property
    def weak_slices(self) -> Table:
        return build_weak_slice_table(self.state, self.top)

    @functools.cached_property
    def differences(self) -> Table | None:
        return build_difference_table(self.state, self.top) if self.state.layout.model_pairs else None

    @functools.cached_property
    def changes(self) -> Table | None:
        return None if self.reference is None else build_change_table(self.state, self.reference, self.top)

    @property
    def metric_title(self) -> str:
        name = self.state.layout.metric
        return format_metric_title(name, self.state.slices.plan.metrics[name])

    @property
    def headline(self) -> tuple[str, str]:
        """The finding in one sentence, and its details."""
        if self.reference is None or self.changes is None or find_undefined_models(self.state):
            return self._describe_weak_slices()
        rows = list(self.changes)
        changes = compute_overall_changes(self.state, self.reference)
        explained = [change for change in changes if any(row["pred"] == change.model for row in rows)]
        change = max(explained or changes, key=lambda change: np.nan_to_num(abs(change.value - change.value_was)))
        verb = "rose" if change.value > change.value_was else "fell" if change.value < change.value_was else "went"
        opening = f"{self._describe_metric(change.model)} {verb} {_format_change(change.value_was, change.value)}"
        if not explained:
            return f"{opening}, and no slice accounts for that more than the rest.", self._describe_weak_slices()[0]
        row = next(row for row in rows if row["pred"] == change.model)
        fraction = "all" if row["change_fraction"] >= 0.995 else f"{row['change_fraction']:.0%}"
        if abs(row["mix_effect"]) > abs(row["error_effect"]):
            detail = f"The mix changed: such rows went from {row['share_was']:.1%} to {row['share']:.1%} of all rows."
        else:
            detail = f"In those rows it went {_format_change(row['value_was'], row['value'])}."
        return f"{opening}, and {fraction} of that is where {format_label(row['slice'])}.", detail

    def _describe_weak_slices(self) -> tuple[str, str]:
        rows = list(self.weak_slices)
        if not rows:
            note = self.weak_slices.notes[0]
            return note.replace(f"larger {self.state.layout.metric}", f"larger {self.metric_title}"), ""
        first = rows[0]
        sentence = (
            f"{self._describe_metric(first['pred'])} is {_format_ratio(first)} where {format_label(first['slice'])}."
        )
        details = (
            f"It is {format_number(first['value'])} in those {format_count(first['n'], 'row')}, "
            f"and {format_number(first['rest_value'])} in the rest."
        )
        for row in [row for row in rows[1:] if row["pred"] == first["pred"]][:1]:
            details += f" It is also {_format_ratio(row)} where {format_label(row['slice'])}."
        return sentence, details

    def _describe_metric(self, model: str) -> str:
        return f"The {self.metric_title} of {format_label(model)}"


def _format_ratio(row: dict[str, float]) -> str:
    if not row["rest_value"] > 0:
        return "larger"
    ratio = row["value"] / row["rest_value"]
    return (
        f"{format_number(100 * ratio - 100, 2)}% larger" if ratio < 1.5 else f"{format_number(ratio, 2)} times as large"
    )


def _format_change(value_was: float, value: float) -> str:
    digits = next(
        (digits for digits in range(3, 7) if format_number(value_was, digits) != format_number(value, digits)), 3
    )
    return f"from {format_number(value_was, digits)} to {format_number(value, digits)}"

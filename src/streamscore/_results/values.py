"""Builds tables of metric values from a Snapshot."""

import functools
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from streamscore._conversion.arrays import Array, Integers, build_array_in_parallel, take_rows
from streamscore._groupby.snapshot import Snapshot
from streamscore._results.table import Column, Reasons, Table

if TYPE_CHECKING:
    from streamscore._stats.intervals import Estimates


class TableBuilder:
    """Builds a Table with a row per group and output, sorted by group key."""

    def __init__(self, snapshot: Snapshot, natural: bool = True) -> None:
        self.states, self.plan = snapshot.states, snapshot.states.plan
        self.moments = self.states.get_moment_states()
        self.order, labels = snapshot.sort_groups(natural)
        output_count = self.states.output_count
        if output_count > 1:
            labels = [column[np.repeat(np.arange(len(self.order)), output_count)] for column in labels]
        self.keys: dict[str, Column] = dict(zip(snapshot.names, labels, strict=True))
        self.columns: dict[str, Column] = {}
        self.reasons: dict[str, Reasons] = {}
        self.hidden_columns = set() if self.plan.settings.missing == "skip" else {"skipped"}
        self.notes: list[str] = []

    def add_column(self, name: str, values: Array, reasons: Reasons | None = None) -> None:
        """Add a column from `values` of shape (groups, outputs). `reasons` takes flat indices into `values`."""
        self.columns[name] = take_rows(values, self.order).reshape(-1)
        if reasons:
            self.reasons[name] = lambda rows: reasons(self._to_flat_indices(rows))

    def _to_flat_indices(self, rows: Integers) -> Integers:
        group_indices, output_indices = np.divmod(rows, self.states.output_count)
        flat_indices: Integers = self.order[group_indices] * self.states.output_count + output_indices
        return flat_indices

    def add_output_column(self, use_names: bool = True) -> None:
        """Add the column that identifies each row's output: `pred` for names, or `output` for indices."""
        names = self.states.names if use_names else None
        labels = np.arange(self.states.output_count) if names is None else np.array(names, object)
        self.columns["output" if names is None else "pred"] = np.tile(labels, len(self.order))
        if self.states.output_count == 1:
            self.hidden_columns.add("output")

    def add_count_columns(self) -> None:
        for name, field in (("n", "count"), ("skipped", "skipped")):
            counts = self.plan.get_field(self.moments, field)
            integers = build_array_in_parallel(counts.shape, np.int64, functools.partial(_copy_rows, counts))
            self.add_column(name, integers)

    def add_metric_column(self, name: str) -> None:
        def compute_rows(rows: slice, out: Array) -> None:
            self.plan.compute_values(name, self.moments[rows], out)

        values = build_array_in_parallel(self.moments.shape[:2], np.float64, compute_rows)
        self.add_column(name, values, functools.partial(self.plan.get_undefined_reasons, name, self.moments))

    def add_interval_columns(
        self, name: str, estimates: "Estimates", reasons: Reasons, with_standard_error: bool
    ) -> None:
        if with_standard_error:
            self.add_column(f"{name}_standard_error", estimates.standard_error, reasons)
        self.add_column(f"{name}_low", estimates.low, reasons)
        self.add_column(f"{name}_high", estimates.high, reasons)

    def build_table(self) -> Table:
        return Table(self.columns, self.keys, self.reasons, self.hidden_columns, self.notes)

    def build_ranked_table(self, ranking_values: Array) -> Table:
        """Like `build_table`, but rank each group's outputs by `ranking_values`, and list the best first."""
        from streamscore._stats.comparisons import rank_outputs

        ranked = rank_outputs(self.states, ranking_values)
        self.add_column("rank", ranked.argsort(axis=1) + 1)
        ranked_rows = ranked[self.order] + self.states.output_count * np.arange(self.states.group_count)[:, None]
        return self.build_table().take(ranked_rows.ravel())


def _copy_rows(values: Array, rows: slice, out: Array) -> None:
    out[:] = values[rows]


def build_metric_table(
    snapshot: Snapshot,
    level: float = 0.95,
    interval_metrics: Collection[str] | None = None,
    with_standard_errors: bool = False,
) -> Table:
    """Return a row of metric values per group and output.

    If the plan supports intervals, add them for `interval_metrics` (default: all), with standard errors if
    `with_standard_errors` is true.
    """
    builder, states, plan = TableBuilder(snapshot), snapshot.states, snapshot.states.plan
    builder.add_output_column()
    builder.add_count_columns()
    if not plan.has_jackknife:
        for name in plan.metrics:
            builder.add_metric_column(name)
        return builder.build_table()

    from streamscore._stats.intervals import compute_estimates, describe_assumptions, explain_undefined_intervals

    for name in plan.metrics:
        builder.add_metric_column(name)
        if interval_metrics is None or name in interval_metrics:
            result = compute_estimates(states, name, level)
            reasons = functools.partial(explain_undefined_intervals, states, name, result)
            builder.add_interval_columns(name, result, reasons, with_standard_errors)
    builder.notes.append(f"The intervals are at {level * 100:g}%. {describe_assumptions(states)}")
    if plan.ranking_metric is None:
        return builder.build_table()
    return builder.build_ranked_table(plan.compute_values(plan.ranking_metric, builder.moments))


def build_result_columns(snapshot: Snapshot) -> dict[str, Array | list[object]]:
    """Return the columns of `Grouped.result`."""
    builder = TableBuilder(snapshot, natural=False)
    if builder.states.output_count > 1:
        builder.add_output_column(use_names=False)
    builder.add_count_columns()
    for name in builder.plan.metrics:
        builder.add_metric_column(name)
    names = builder.build_table().keys
    return {names[key]: labels.tolist() for key, labels in builder.keys.items()} | builder.columns  # type: ignore[return-value]

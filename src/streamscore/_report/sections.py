"""Builds the report's tables, truncated to a fixed number of rows."""

from typing import NamedTuple

import numpy as np

from streamscore._report.context import ReportContext
from streamscore._report.headlines import format_label
from streamscore._report.trend import format_time_label
from streamscore._results.drift import TOO_FEW_ROWS
from streamscore._results.pair_table import build_pair_table
from streamscore._results.table import Table
from streamscore._results.worst_rows import WorstRows, rank_worst_rows

_MAX_MODELS, _MAX_ROWS, _MAX_BUCKETS = 20, 10, 5


class MetricCell(NamedTuple):
    value: float
    undefined_reason: str | None
    interval: tuple[float, float] | None
    reference_value: float | None
    verdict: str


class ModelRow(NamedTuple):
    name: str
    row_count: int
    skipped_count: int
    metric_cells: dict[str, MetricCell]


class Bar(NamedTuple):
    value: float
    length: float  # in percent


class GroupRow(NamedTuple):
    name: str
    row_count: int
    bars: list[Bar]  # one per plotted output


class WorstSection(NamedTuple):
    noun: str
    key_names: str
    total_count: int
    undefined_count: int
    groups: list[GroupRow]
    ranking: WorstRows


class ChangesSection(NamedTuple):
    table: Table  # the rows with the largest regressions
    added_count: int
    removed_count: int
    regression_count: int | None  # significant regressions; None if not tested
    untested_count: int  # with too few rows
    min_rows: int  # see `WorstRows`


class PairDifference(NamedTuple):
    pair: dict[str, object]  # a row of the pair table
    positions: dict[str, float]  # x of low, value, high and zero, in percent; empty without an interval


def build_overall_section(context: ReportContext) -> list[ModelRow]:
    table, rows = context.overall.table, context.overall.get_row_indices()[0]
    records, changes = list(table), list(context.overall_change or ())

    def build_cell(name: str, index: int) -> MetricCell:
        record, change = records[rows[index]], changes[index] if changes else {}
        bounds = record.get(f"{name}_low", np.nan), record.get(f"{name}_high", np.nan)
        interval = None if np.isnan(bounds).any() else bounds
        reference_value, verdict = change.get(f"{name}_was"), change.get(f"{name}_verdict", "")
        return MetricCell(record[name], table.why(name, rows[index]), interval, reference_value, verdict)

    def build_row(index: int) -> ModelRow:
        record, cells = records[rows[index]], {name: build_cell(name, index) for name in context.overall.metrics}
        return ModelRow(context.get_output_name(index), record["n"], record["skipped"], cells)

    return list(map(build_row, context.output_order[:_MAX_MODELS]))


def build_worst_section(context: ReportContext) -> WorstSection | None:
    """Return the groups (or time buckets, if ungrouped) in which the first model scores worst."""
    result = context.groups or context.buckets
    optimum = context.metric.optimum
    if result is None or optimum is None or len(result.snapshot.encoded_keys) < 2:
        return None
    rows, table = result.get_row_indices()[:, context.plotted_outputs], result.table
    values = table[context.metric_name][rows]
    first_output = table if len(table) == len(rows) else table.take(rows[:, 0])
    ranking = rank_worst_rows(first_output, context.metric_name, result.metrics, context.min_rows)
    order = ranking.row_indices[: _MAX_ROWS if context.groups else _MAX_BUCKETS]
    # Bar length is the distance from the optimum, so longer is always worse.
    distances = np.nan_to_num(np.abs(values[order] - optimum))
    lengths = 100 * (distances / (distances.max(initial=0) or 1))
    selected = table.take(rows[order, 0])
    if context.groups:
        names = [", ".join(format_label(row[name]) for name in table.keys.values()) for row in selected]
    else:
        names = [format_time_label(time, result.snapshot.axes[-1]) for time in selected["time"]]
    bars = [list(map(Bar, *group)) for group in zip(values[order].tolist(), lengths.tolist(), strict=True)]
    groups = list(map(GroupRow, names, selected["n"].tolist(), bars))
    undefined_count = int(np.isnan(values[:, 0]).sum())
    noun, key_names = "group" if context.groups else "period", ", ".join(map(format_label, table.keys))
    return WorstSection(noun, key_names, len(rows), undefined_count, groups, ranking)


def build_changes_section(context: ReportContext) -> ChangesSection | None:
    table, name = context.group_changes, context.metric_name
    if table is None or f"{name}_change" not in table.columns:
        return None
    ranking = rank_worst_rows(table, f"{name}_change", context.overall.metrics, context.min_rows)
    present, verdict_column = table["present"], f"{name}_verdict"
    verdicts = table[verdict_column] if verdict_column in table.columns else []
    regression_count, untested_count = verdicts.count("worse") if verdicts else None, verdicts.count(TOO_FEW_ROWS)
    added_count, removed_count = present.count("only now"), present.count("only in the reference")
    return ChangesSection(
        table.take(ranking.row_indices[:_MAX_ROWS]),
        added_count,
        removed_count,
        regression_count,
        untested_count,
        ranking.min_rows,
    )


def build_differences_section(context: ReportContext) -> list[PairDifference]:
    """Return the first `_MAX_ROWS` pairwise differences, positioned on a common scale that includes zero."""
    if context.overall.snapshot.states.plan.ranking_metric is None or len(context.output_order) < 2:
        return []
    pair_table = build_pair_table(context.overall.snapshot)
    pair_table = pair_table.take(np.arange(min(len(pair_table), _MAX_ROWS)))
    bounds = np.concatenate([pair_table["low"], pair_table["high"], [0]])
    low, high = np.nanmin(bounds), np.nanmax(bounds)

    def compute_positions(**points: float) -> dict[str, float]:
        if not (np.isfinite(list(points.values())).all() and low < high):
            return {}
        return {name: round(4 + 92 * float((point - low) / (high - low)), 2) for name, point in points.items()}

    return [
        PairDifference(pair, compute_positions(zero=0, low=pair["low"], value=pair["value"], high=pair["high"]))
        for pair in pair_table
    ]

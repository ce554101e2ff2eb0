"""Orders the rows of a result table from worst to best."""

from typing import NamedTuple

import numpy as np

from streamscore._aggregates.definitions import Metric
from streamscore._conversion.arrays import Floats, Integers
from streamscore._results.evaluated_result import compute_loss_order_key
from streamscore._results.table import Table

DEFAULT_MIN_ROWS = 16


class WorstRows(NamedTuple):
    row_indices: Integers  # worst first
    min_rows: int  # the limit on `n` if it excluded any row, or else 0
    bound: str  # "lower", "upper" or "nearer" if the rows are ranked by that confidence bound, or else ""

    def describe_rule(self, title: str) -> str:
        """Return a phrase such as "by mae, among the 28 with at least 16 rows". `title` names the metric."""
        phrase = f"by the {self.bound} confidence bound of {title}" if self.bound else f"by {title}"
        if not self.min_rows:
            return phrase
        return f"{phrase}, among the {len(self.row_indices):,} with at least {self.min_rows:,} rows"


def rank_worst_rows(table: Table, name: str, metrics: dict[str, Metric], min_rows: int | None) -> WorstRows:
    """Rank by column `name` so that chance does not favor small groups.

    A metric with intervals is ranked by the bound that is nearer to its optimum, or by its value in a row that has
    none. If `min_rows` is None, it is `DEFAULT_MIN_ROWS` if any row has that many and `name` is not a count.
    """
    if min_rows is None:
        is_count = name not in metrics and name.rpartition("_")[0] not in metrics
        min_rows = 0 if is_count or table["n"].max(initial=0) < DEFAULT_MIN_ROWS else DEFAULT_MIN_ROWS
    worst, metric = sort_worst_first(table, name, metrics, min_rows), metrics.get(name)
    if metric is None or f"{name}_low" not in table.columns:
        return worst
    values, low, high = (table[column][worst.row_indices] for column in (name, f"{name}_low", f"{name}_high"))
    if np.isnan(low).all():
        return worst
    if metric.bigger_is_better is None:
        bound, bounds = "nearer", np.clip(metric.optimum or 0, low, high)
    else:
        bound, bounds = ("upper", high) if metric.bigger_is_better else ("lower", low)
    order = (-compute_loss_order_key(np.where(np.isnan(low), values, bounds), metric)).argsort(kind="stable")
    return worst._replace(row_indices=worst.row_indices[order], bound=bound)


def sort_worst_first(table: Table, name: str, metrics: dict[str, Metric], min_rows: int = 0) -> WorstRows:
    """Sort the rows whose `n` is at least `min_rows` by column `name`, with undefined values last."""
    rows = np.flatnonzero(table["n"] >= min_rows)
    order = (-_compute_sort_key(table, name, metrics)[rows]).argsort(kind="stable")
    return WorstRows(rows[order], min_rows if len(rows) < len(table) else 0, "")


def _compute_sort_key(table: Table, name: str, metrics: dict[str, Metric]) -> Floats:
    """Return a key that is larger for worse values of column `name`. A count is its own key."""
    values: Floats = table[name]
    metric_name, _, suffix = name.rpartition("_")
    metric = metrics.get(metric_name)
    if name in metrics:
        return compute_loss_order_key(values, metrics[name])
    if metric is not None and suffix in ("low", "high", "was"):
        return compute_loss_order_key(values, metric)
    if metric is not None and suffix in ("change", "percent"):
        reference_loss = compute_loss_order_key(table[f"{metric_name}_was"], metric)
        loss_change = compute_loss_order_key(table[metric_name], metric) - reference_loss
        return np.copysign(values, loss_change) if suffix == "percent" else loss_change
    return -values if metric is not None and suffix == "p" else values

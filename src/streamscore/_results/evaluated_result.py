"""A result table with its source snapshot, and worst-first ordering of its columns."""

from typing import NamedTuple

import numpy as np

from streamscore._aggregates.definitions import Metric
from streamscore._conversion.arrays import Floats, Integers
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray
from streamscore._results.table import Table

Outputs = list[str | int]


class EvaluatedResult(NamedTuple):
    snapshot: Snapshot
    table: Table

    @property
    def metrics(self) -> dict[str, Metric]:
        metrics: dict[str, Metric] = self.snapshot.states.plan.metrics
        return metrics

    @property
    def output_column(self) -> str:
        return "pred" if "pred" in self.table.columns else "output"

    @property
    def outputs(self) -> Outputs:
        """The output names, or their indices if unnamed, in state order."""
        return list(self.snapshot.states.names or range(self.snapshot.states.output_count))

    def get_row_indices(self) -> Integers:
        """Return the table's row indices in shape (groups, outputs), undoing a comparison's ordering by rank."""
        outputs = self.outputs
        rows = np.arange(len(self.table)).reshape(-1, len(outputs))
        if self.snapshot.states.plan.ranking_metric is None:
            return rows
        index_by_output = {output: index for index, output in enumerate(outputs)}
        output_indices = np.array([index_by_output[output] for output in self.table[self.output_column]], np.int64)
        return np.take_along_axis(rows, output_indices.reshape(rows.shape).argsort(axis=1), axis=1)


def has_shared_rows(states: StateArray) -> bool:
    """Return whether all outputs are known to cover the same rows. Equal counts of skipped rows do not imply that."""
    if states.output_count == 1 or states.plan.ranking_metric is not None:
        return True
    return not states.plan.get_field(states.get_moment_states(), "skipped").any()


def compute_loss_order_key(values: Floats, metric: Metric) -> Floats:
    """Return a sort key that is larger for worse values.

    For a metric with no direction, the key is the distance from its optimum, or from 0 if it has none.
    """
    if metric.bigger_is_better is None:
        return np.abs(values - (metric.optimum or 0))
    return -values if metric.bigger_is_better else values


def resolve_numeric_column(table: Table, name: str) -> str:
    """Return the numeric column that matches `name`, ignoring case and surrounding whitespace."""
    numeric_columns = [column for column in table.columns if table.is_numeric_column(column)]
    if (normalized := name.strip().lower()) not in numeric_columns:
        available = ", ".join(numeric_columns)
        raise ValueError(f"the result has no {name!r}, only {available}; --metrics selects the metrics")
    return normalized

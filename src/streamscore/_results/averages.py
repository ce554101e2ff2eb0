"""Builds the tables of each metric's unweighted mean over groups, and of the differences between models in it."""

import functools
from collections.abc import Collection, Sequence

import numpy as np

from streamscore._conversion.arrays import Integers
from streamscore._groupby.snapshot import Snapshot, assign_group_ids
from streamscore._results.pair_table import build_table_of_differences, check_is_comparison
from streamscore._results.table import Table
from streamscore._results.values import TableBuilder
from streamscore._stats.group_averages import GroupAverage
from streamscore._stats.intervals import (
    GROUP_SAMPLE_NOTE,
    Estimates,
    append_differences,
    derive_estimates,
    describe_looks,
)


class AverageResult:
    """The averages over the groups of `snapshot`, for each key of its axes at `kept_axes`."""

    def __init__(self, snapshot: Snapshot, kept_axes: Sequence[int]) -> None:
        self.states, self.plan = snapshot.states, snapshot.states.plan
        encoded_keys = snapshot.encoded_keys[:, list(kept_axes)]
        self.target_ids, _ = assign_group_ids(encoded_keys)
        self.targets = snapshot.merge_by_keys([snapshot.axes[index] for index in kept_axes], encoded_keys)
        self.assumption = f"{GROUP_SAMPLE_NOTE}{describe_looks(self.states)}"

    def build_table(
        self, level: float = 0.95, interval_metrics: Collection[str] | None = None, with_standard_errors: bool = False
    ) -> Table:
        """Like `build_metric_table`, but average each metric over the groups in which it is defined."""
        builder = TableBuilder(self.targets)
        group_counts = np.bincount(self.target_ids, minlength=self.targets.states.group_count)[:, None]
        builder.add_output_column()
        builder.add_column("groups", group_counts.repeat(self.states.output_count, axis=1))
        builder.add_count_columns()
        means = {}
        for name in self.plan.metrics:
            average = self._compute_average(name)
            means[name] = average.mean
            builder.add_column(name, average.mean, _get_undefined_reasons)
            if self.plan.has_jackknife and (interval_metrics is None or name in interval_metrics):
                estimates = self._estimate_average(name, average, level, False)
                reasons = functools.partial(_explain_undefined, estimates)
                builder.add_interval_columns(name, estimates, reasons, with_standard_errors)
            builder.add_column(f"{name}_undefined", (group_counts - average.defined_counts).astype(np.int64))
            if average.is_defined.all():
                builder.hidden_columns.add(f"{name}_undefined")
        if self.plan.has_jackknife:
            builder.notes.append(f"The intervals are at {level * 100:g}%. {self.assumption}")
        if self.plan.ranking_metric is None:
            return builder.build_table()
        return builder.build_ranked_table(means[self.plan.ranking_metric])

    def build_pair_table(self, level: float = 0.95) -> Table:
        """Return a row per key and pair of models, with the difference between their averages."""
        name = check_is_comparison(self.states)
        estimates = self._estimate_average(name, self._compute_average(name), level, True)
        return build_table_of_differences(self.targets, estimates, level, _explain_undefined, self.assumption)

    def _compute_average(self, name: str) -> GroupAverage:
        values = self.plan.compute_values(name, self.states.get_moment_states())
        if self.plan.ranking_metric is not None:  # compare the models on the same groups
            values[np.isnan(values).any(axis=1)] = np.nan
        return GroupAverage(values, self.target_ids, self.targets.states.group_count)

    def _estimate_average(self, name: str, average: GroupAverage, level: float, with_pairs: bool) -> Estimates:
        variances = average.estimate_variances(self.states, self.targets.states, name, with_pairs)
        return derive_estimates(
            self.targets.states, name, append_differences(average.mean, with_pairs), variances, level
        )


def _get_undefined_reasons(indices: Integers) -> list[str]:
    return ["it is defined in no group"] * len(indices)


def _explain_undefined(estimates: Estimates, flat_indices: Integers) -> list[str]:
    has_groups = ~np.isnan(estimates.degrees_of_freedom.flat[flat_indices])
    return list(np.where(has_groups, "the groups do not differ", "an interval takes at least 2 groups").tolist())

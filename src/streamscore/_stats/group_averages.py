"""Estimates the unweighted mean of a metric over groups, which are taken as a sample of independent units.

Times and clusters that the groups share add a variance of their own, as a shock on one date moves every series.
"""

import numpy as np

from streamscore._aggregates.keyed_blocks import SECOND_CLUSTER_PARTITION
from streamscore._conversion.arrays import Floats, Integers
from streamscore._groupby.partitions import PRIMARY_PARTITION, TIME_PARTITION, list_partitions
from streamscore._groupby.state_array import StateArray
from streamscore._stats.influences import Influences, compute_influences
from streamscore._stats.jackknife import Variances, compute_variances
from streamscore._stats.variances import add_component, get_partition_rule


class GroupAverage:
    """The mean of `values`, of shape (groups, outputs) with NaN where undefined, for each of `target_count` targets.

    Group i belongs to the target `target_ids[i]`.
    """

    def __init__(self, values: Floats, target_ids: Integers, target_count: int) -> None:
        self.values, self.target_ids, self.target_count = values, target_ids, target_count
        self.is_defined = ~np.isnan(values)
        self.defined_counts = self._sum_by_target(self.is_defined)
        divisors = np.maximum(self.defined_counts, 1)[target_ids]
        self.weights = self.is_defined / divisors
        # Divide before summing, so that the sum cannot overflow.
        scaled_values = np.where(self.is_defined, values, 0) / divisors
        self.mean = np.where(self.defined_counts, self._sum_by_target(scaled_values), np.nan)

    def _sum_by_target(self, values: Floats) -> Floats:
        return np.column_stack([np.bincount(self.target_ids, column, self.target_count) for column in values.T])

    @np.errstate(all="ignore")
    def estimate_variances(self, states: StateArray, targets: StateArray, name: str, with_pairs: bool) -> Variances:
        """Return the variances of `mean`. `states` has the `values` of metric `name`, and `targets` is its roll-up."""
        total = compute_variances(self._compute_group_influences(), False, 2, with_pairs)
        shared = {TIME_PARTITION, SECOND_CLUSTER_PARTITION, *[PRIMARY_PARTITION] * states.clustered}
        for partition in sorted(shared & list_partitions(states)) if states.plan.metrics[name].is_smooth else ():
            blocks = compute_influences(states, name, partition, slice(0, states.group_count), 2)
            target_blocks = compute_influences(targets, name, partition, slice(0, self.target_count), 2)
            if len(target_blocks.keys):
                influences = self._sum_block_influences(blocks, target_blocks)
                component = compute_variances(influences, *get_partition_rule(targets, partition), with_pairs)
                weights = self.weights[:, :1] if with_pairs else self.weights
                within = np.nan_to_num(compute_variances(blocks, False, 1, with_pairs).variance) * weights**2
                total = add_component(total, component, self._sum_by_target(within))
        return total

    def _compute_group_influences(self) -> Influences:
        deviations = (self.values - self.mean[self.target_ids]) / (self.defined_counts - 1)[self.target_ids]
        order = self.target_ids.argsort(kind="stable")
        fields = np.where(self.is_defined, deviations, 0), self.weights, self.is_defined
        offsets = np.append(0, np.bincount(self.target_ids, minlength=self.target_count).cumsum())
        sorted_fields = (np.ascontiguousarray(field[order].T, np.float64) for field in fields)
        return Influences(offsets, np.zeros(self.target_count, bool), np.zeros(len(order)), *sorted_fields)

    def _sum_block_influences(self, blocks: Influences, target_blocks: Influences) -> Influences:
        """Return `target_blocks` with their influences on the mean, from those of the groups' `blocks` within them."""
        group_ids, target_ids = (_get_group_ids(influences) for influences in (blocks, target_blocks))
        distinct_keys, key_ranks = np.unique(target_blocks.keys, return_inverse=True)
        positions = (
            self.target_ids[group_ids] * len(distinct_keys) + distinct_keys.searchsorted(blocks.keys, "right") - 1
        )
        indices = (target_ids * len(distinct_keys) + key_ranks).searchsorted(positions, "right") - 1
        has_target = target_ids[indices] == self.target_ids[group_ids]
        sums = []
        for values, fractions, weights in zip(blocks.values, blocks.weight_fractions, self.weights.T, strict=True):
            # Scale each influence to that of its own rows, and center those of each group.
            contributions = np.nan_to_num(values * (1 - fractions) * weights[group_ids])
            contributions -= np.nan_to_num(fractions) * np.bincount(group_ids, contributions)[group_ids]
            sums.append(np.bincount(indices[has_target], contributions[has_target], len(target_ids)))
        return target_blocks._replace(values=np.array(sums) / (1 - target_blocks.weight_fractions))


def _get_group_ids(influences: Influences) -> Integers:
    return np.arange(len(influences.has_exact_times)).repeat(np.diff(influences.offsets))

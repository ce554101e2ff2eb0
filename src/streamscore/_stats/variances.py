"""Combines the jackknife variances of all the partitions of a group's rows.

The base is the variance between the first clusters, or else along time, or else along the rows. Each further partition
adds its own variance, less that between the cells, which the base already has (Cameron, Gelbach and Miller, 2011).
"""

import functools
from typing import NamedTuple

import numpy as np

from streamscore._aggregates.keyed_blocks import CELL_PARTITION, FIRST_KEY_PARTITION, SECOND_CLUSTER_PARTITION
from streamscore._conversion.arrays import Booleans, Floats
from streamscore._groupby.partitions import PRIMARY_PARTITION, TIME_PARTITION, list_partitions
from streamscore._groupby.state_array import StateArray
from streamscore._stats.influences import compute_influences
from streamscore._stats.jackknife import Variances, compute_variances
from streamscore._threads import parallel_map

MIN_ROWS, MIN_CLUSTERS, MIN_TIMES = 16, 8, 4  # each of equal weight
_OUTPUTS_PER_TASK = 2048  # over all of its groups; this bounds the memory of the influences


class PartitionRule(NamedTuple):
    is_serial: bool
    min_blocks: int


def get_partition_rule(states: StateArray, partition: int) -> PartitionRule:
    if partition == TIME_PARTITION:
        return PartitionRule(True, MIN_TIMES)
    if partition == PRIMARY_PARTITION and is_row_order_used(states):
        return PartitionRule(True, MIN_ROWS)
    return PartitionRule(False, 2 if partition == CELL_PARTITION else MIN_CLUSTERS)


def is_row_order_used(states: StateArray) -> bool:
    return bool(states.plan.settings.uncertainty == "serial" and not states.clustered)


def estimate_variances(states: StateArray, name: str, with_pairs: bool, between_groups: bool) -> Variances:
    """Return the variances of metric `name`. `between_groups` includes those between groups that were rolled up."""
    partitions = {
        partition for partition in list_partitions(states) if between_groups or partition < FIRST_KEY_PARTITION
    }
    row_counts = states.plan.get_field(states.get_moment_states(), "count").min(axis=1, keepdims=True)

    def estimate_range(groups: slice) -> Variances:
        compute = functools.partial(_compute_partition_variances, states, name, with_pairs, groups)
        total, others = compute(PRIMARY_PARTITION), partitions - {PRIMARY_PARTITION, CELL_PARTITION}
        if TIME_PARTITION in others and not states.clustered:
            by_time, others = compute(TIME_PARTITION), others - {TIME_PARTITION}
            total = _select_variances(
                ~np.isnan(by_time.degrees_of_freedom) & (row_counts[groups] >= MIN_ROWS), by_time, total
            )
        shared_variance = compute(CELL_PARTITION).variance if others else total.variance
        for partition in sorted(others):
            total = add_component(total, compute(partition), shared_variance, partition == SECOND_CLUSTER_PARTITION)
        return total if states.plan.settings.uncertainty == "serial" else _count_rows(total, row_counts[groups])

    parts = parallel_map(estimate_range, _split_groups(states))
    return parts[0] if len(parts) == 1 else Variances(*map(np.concatenate, zip(*parts, strict=True)))


def _split_groups(states: StateArray) -> list[slice]:
    group_count, step = states.group_count, max(_OUTPUTS_PER_TASK // states.output_count, 1)
    return [slice(start, min(start + step, group_count)) for start in range(0, max(group_count, 1), step)]


def is_partition_used(states: StateArray, partition: int) -> bool:
    """Return whether `partition`, one of `list_partitions`, has enough blocks for a variance in some group."""
    compute = functools.partial(_compute_partition_variances, states, next(iter(states.plan.metrics)), False)
    return any(np.isfinite(compute(groups, partition).degrees_of_freedom).any() for groups in _split_groups(states))


def _compute_partition_variances(
    states: StateArray, name: str, with_pairs: bool, groups: slice, partition: int
) -> Variances:
    rule = get_partition_rule(states, partition)
    return compute_variances(compute_influences(states, name, partition, groups, rule.min_blocks), *rule, with_pairs)


@np.errstate(all="ignore")
def add_component(
    total: Variances, component: Variances, shared_variance: Floats, is_required: bool = False
) -> Variances:
    """Add what `component` has beyond `shared_variance`, with Satterthwaite's degrees of freedom.

    An undefined `component` adds nothing or, if `is_required` is true, makes the sum undefined.
    """
    excess = np.maximum(component.variance - np.nan_to_num(shared_variance), 0)
    excess[np.abs(component.variance - total.variance) < 1e-9 * total.variance] = 0  # a key that is also the cluster
    variance = total.variance + excess
    share = np.where(variance == 0, 0, excess / variance)
    combined = Variances(
        variance,
        1 / ((1 - share) ** 2 / total.degrees_of_freedom + share**2 / component.degrees_of_freedom),
        (1 - share) ** 1.5 * total.skewness + share**1.5 * component.skewness,
        np.minimum(total.sample_size, component.sample_size),
    )
    return combined if is_required else _select_variances(np.isfinite(variance), combined, total)


def _select_variances(condition: Booleans, if_true: Variances, if_false: Variances) -> Variances:
    return Variances(*(np.where(condition, *pair) for pair in zip(if_true, if_false, strict=True)))


def _count_rows(variances: Variances, row_counts: Floats) -> Variances:
    return variances._replace(sample_size=np.broadcast_to(row_counts, variances.variance.shape))

"""Ranks models evaluated on the same rows, and tests each pairwise difference."""

import numpy as np

from streamscore._conversion.arrays import Floats, Integers
from streamscore._groupby.state_array import StateArray
from streamscore._stats.intervals import Estimates, get_pair_indices


def rank_outputs(states: StateArray, values: Floats) -> Integers:
    """Return each group's output indices from best to worst, with undefined values last."""
    bigger_is_better = states.plan.metrics[states.plan.ranking_metric].bigger_is_better
    return (-values if bigger_is_better else values).argsort(axis=1, kind="stable")


def adjust_p_values_holm(p_values: Floats) -> Floats:
    """Apply the Holm-Bonferroni adjustment. NaN entries of `p_values` do not count as tests."""
    order = p_values.argsort()
    test_count = np.count_nonzero(p_values == p_values)
    adjusted = np.empty(len(order))
    scaled = p_values[order] * np.arange(test_count, test_count - len(order), -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def compute_pair_differences(
    states: StateArray, result: Estimates, group_ids: Integers
) -> tuple[Integers, Integers, Estimates]:
    """Return flat arrays of the better output, the worse output and their difference, per pair in `group_ids`.

    `result` has the estimates of the ranking metric, with pairs.
    """
    output_count = states.output_count
    ranked = rank_outputs(states, result.value[group_ids, :output_count])
    higher, lower = get_pair_indices(output_count)
    better, worse = ranked[:, higher].ravel(), ranked[:, lower].ravel()
    pair_columns = np.empty((output_count, output_count), np.int64)
    pair_columns[higher, lower] = pair_columns[lower, higher] = np.arange(output_count, output_count + len(higher))
    flat_indices = group_ids.repeat(len(higher)) * result.value.shape[1] + pair_columns[better, worse]
    value, standard_error, low, high, p_value, *rest = (statistic.take(flat_indices) for statistic in result)
    is_swapped = better > worse
    bounds = np.where(is_swapped, -high, low), np.where(is_swapped, -low, high)
    return better, worse, Estimates(np.where(is_swapped, -value, value), standard_error, *bounds, p_value, *rest)

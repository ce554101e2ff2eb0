"""Standard errors, confidence intervals and p-values, vectorized over groups."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from streamscore._aggregates.definitions import Metric
from streamscore._aggregates.formulas import MEAN_OF_TERM, ROOT_MEAN_OF_TERM
from streamscore._aggregates.keyed_blocks import FIRST_KEY_PARTITION
from streamscore._aggregates.loss_moments import LOSS_SCHEMA, LossMoments, reshape_loss_moments
from streamscore._conversion.arrays import Booleans, Floats, Integers
from streamscore._groupby.partitions import TIME_PARTITION, list_partitions
from streamscore._groupby.state_array import StateArray
from streamscore._stats.jackknife import Variances
from streamscore._stats.variances import (
    MIN_CLUSTERS,
    MIN_ROWS,
    estimate_variances,
    is_partition_used,
    is_row_order_used,
)

GROUP_SAMPLE_NOTE = "The groups are taken as a sample of more groups."
# Per-row precision of the normal mixture, which minimizes the sequence's width at 1,000 rows and level=0.95.
_MIXTURE_PRECISION = (-2 * math.log(0.05) + math.log(1 - 2 * math.log(0.05))) / 1000


class Estimates(NamedTuple):
    """Arrays of shape (groups, columns), with a column per output followed by a column per pairwise difference."""

    value: Floats
    standard_error: Floats
    low: Floats
    high: Floats
    p_value: Floats  # two-sided, for a true value of 0
    degrees_of_freedom: Floats
    row_count: Floats  # minimum row count over the group's outputs
    sample_size: Floats  # see `Variances`


def is_sequential_test(states: StateArray) -> bool:
    return states.plan.settings.looks == "many" and not states.finished


def compute_estimates(
    states: StateArray, name: str, level: float, with_pairs: bool = False, for_drift: bool = False
) -> Estimates:
    """Estimate metric `name` at the confidence `level`. `with_pairs` adds a column for each pair of outputs.

    If `for_drift` is true, groups that were rolled up are fixed instead of a sample, and constant errors have a
    standard error of 0 instead of NaN.
    """
    plan, metric = states.plan, states.plan.metrics[name]
    value = append_differences(plan.compute_values(name, states.get_moment_states()), with_pairs)
    if metric.formula in (MEAN_OF_TERM, ROOT_MEAN_OF_TERM) and metric.terms[0].label in plan.losses:
        return _estimate_mean_loss(states, name, value, level)
    if not metric.is_smooth:
        return derive_estimates(states, name, value, Variances(*np.full((4, *value.shape), np.nan)), level)
    variances = estimate_variances(states, name, with_pairs, between_groups=not for_drift)
    return derive_estimates(states, name, value, variances, level, allow_zero_variance=for_drift)


@np.errstate(all="ignore")
def append_differences(values: Floats, with_pairs: bool) -> Floats:
    """Return `values`, of shape (groups, outputs), followed by a column for each pair if `with_pairs` is true."""
    if not with_pairs:
        return values
    first, second = get_pair_indices(values.shape[1])
    return np.concatenate([values, values[:, first] - values[:, second]], axis=1)


@np.errstate(all="ignore")
def derive_estimates(
    states: StateArray, name: str, value: Floats, variances: Variances, level: float, allow_zero_variance: bool = False
) -> Estimates:
    """Return the intervals and p-values of `value`, which has the jackknife `variances`."""
    metric, outputs = states.plan.metrics[name], np.s_[:, : states.output_count]
    # Zero variance across jackknife blocks does not imply certainty. A proportion has bounds even so.
    is_constant = variances.variance[outputs] <= (1e-15 * value[outputs]) ** 2
    variances.variance[outputs][is_constant] = 0 if allow_zero_variance or metric.is_proportion else np.nan
    estimates = _compute_t_estimates(states, metric, value, variances, level)
    if metric.has_log_scale:
        margin, skewness = estimates.high[outputs] - value[outputs], variances.skewness[outputs]
        bounds = _compute_log_scale_bounds(metric, value[outputs], margin, skewness)
        estimates.low[outputs], estimates.high[outputs] = bounds
    return _discard_rounding_differences(metric, estimates, states.output_count)


@np.errstate(all="ignore")
def _estimate_mean_loss(states: StateArray, name: str, value: Floats, level: float) -> Estimates:
    """Return the exact t intervals of a mean of independent losses, or of its root."""
    metric, outputs = states.plan.metrics[name], np.s_[:, : states.output_count]
    statistics = _compute_mean_loss_statistics(states, metric)
    mean, variance, degrees_of_freedom = (statistic[:, : value.shape[1]] for statistic in statistics)
    variance = np.where(np.isnan(value), np.nan, variance)
    variances = Variances(variance, degrees_of_freedom, np.zeros_like(value), degrees_of_freedom + 1)
    estimates = _compute_t_estimates(states, metric, mean, variances, level)._replace(value=value)
    if metric.formula == ROOT_MEAN_OF_TERM:
        # Taking the square root of each bound preserves coverage, and √a − √b = (a − b) / (√a + √b).
        first, second = get_pair_indices(states.output_count if value.shape[1] > states.output_count else 0)
        scale = np.concatenate([2 * value[outputs], value[:, first] + value[:, second]], axis=1)
        scale[scale == 0] = 1
        bounds = np.sqrt(np.maximum(estimates.low[outputs], 0)), np.sqrt(estimates.high[outputs])
        for statistic in (estimates.standard_error, estimates.low, estimates.high):
            statistic /= scale
        estimates.low[outputs], estimates.high[outputs] = bounds
    return _discard_rounding_differences(metric, estimates, states.output_count)


def _compute_t_estimates(
    states: StateArray, metric: Metric, value: Floats, variances: Variances, level: float
) -> Estimates:
    """Return p-values and symmetric intervals, or for the outputs of a proportion Wilson's intervals."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    variance, degrees_of_freedom, _, sample_size = variances
    row_counts = states.plan.get_field(states.get_moment_states(), "count")
    sequential_row_counts = row_counts[:, :1] if is_sequential_test(states) else None
    standard_error, outputs = np.sqrt(variance), np.s_[:, : states.output_count]
    critical_value = _compute_critical_value(degrees_of_freedom, level, sequential_row_counts)
    low, high = value - standard_error * critical_value, value + standard_error * critical_value
    if metric.is_proportion:
        statistics = (statistic[outputs] for statistic in (value, variance, sample_size, critical_value))
        low[outputs], high[outputs] = _compute_wilson_bounds(*statistics)
    p_value = _compute_p_value(np.abs(value) / standard_error, degrees_of_freedom, sequential_row_counts)
    min_row_counts = row_counts.min(axis=1, keepdims=True).repeat(value.shape[1], axis=1)
    return Estimates(value, standard_error, low, high, p_value, degrees_of_freedom, min_row_counts, sample_size)


def compute_rounding_tolerance(metric: Metric, value: Floats) -> Floats:
    """Return the largest difference from `value` that the rounding of the inputs and the sums may explain."""
    magnitude, distance = np.abs(value), np.abs(value - (metric.optimum or 0))
    return np.asarray(1e-9 * np.minimum(magnitude, distance) + 1e-14 * magnitude)


def _discard_rounding_differences(metric: Metric, estimates: Estimates, output_count: int) -> Estimates:
    """Treat a pair as identical if both its difference and its standard error are within the rounding tolerance."""
    if estimates.value.shape[1] > output_count:
        pairs, (first, _) = np.s_[:, output_count:], get_pair_indices(output_count)
        magnitude = np.maximum(np.abs(estimates.value[pairs]), estimates.standard_error[pairs])
        is_rounding = magnitude <= compute_rounding_tolerance(metric, estimates.value[:, first])
        for statistic in (estimates.value, estimates.standard_error, estimates.low, estimates.high):
            statistic[pairs][is_rounding] = 0
        estimates.p_value[pairs][is_rounding] = np.nan
    return estimates


@functools.lru_cache(maxsize=8)
def get_pair_indices(output_count: int) -> tuple[Integers, Integers]:
    first, second = np.array(list(itertools.combinations(range(output_count), 2)), np.int64).reshape(-1, 2).T
    return first, second


def _compute_mean_loss_statistics(states: StateArray, metric: Metric) -> tuple[Floats, Floats, Floats]:
    """Return the mean loss, its variance and the degrees of freedom, assuming independent rows.

    The variance is Σw²·(x − x̄)² / W², corrected for bias with Kish's effective sample size W² / Σw², which equals the
    row count for equal weights.
    """
    plan, get_field = states.plan, LOSS_SCHEMA.get_field
    moments = reshape_loss_moments(states.get_values(plan.get_aggregate_index(LossMoments)), len(plan.losses))
    moments = moments[:, plan.losses.index(metric.terms[0].label)]
    by_weight, by_squared_weight = moments[:, :, 0], moments[:, :, 1]
    mean, squared_weight = get_field(by_weight, "mean:true"), get_field(by_squared_weight, "weight")
    effective_size = (get_field(by_weight, "weight") / np.sqrt(squared_weight)) ** 2
    is_estimable = (get_field(by_weight, "skipped") == 0) & (get_field(by_weight, "count") > 1)
    is_estimable &= (squared_weight > 1e-290) & (effective_size > 1)
    degrees_of_freedom = np.where(is_estimable, effective_size - 1, np.nan)
    residual_shift = get_field(by_squared_weight, "mean:true+") - get_field(by_weight, "mean:true+")
    shift = (get_field(by_squared_weight, "mean:true") - mean) + residual_shift
    mean_square = get_field(by_squared_weight, "spread:true") / squared_weight + shift * shift
    return mean, mean_square / degrees_of_freedom, degrees_of_freedom


def _compute_critical_value(degrees_of_freedom: Floats, level: float, row_counts: Floats | None) -> Floats:
    """Return the interval's half-width in standard errors: fixed-sample if `row_counts` is None, else sequential.

    The sequential value is a normal-mixture confidence sequence (Waudby-Smith et al.) with a Student's t tail.
    """
    from scipy.special import ndtr, stdtrit

    tail_probability: float | Floats = (1 - level) / 2
    if row_counts is not None:
        precision_ratio = 1 + row_counts * _MIXTURE_PRECISION
        squared_z = precision_ratio / (precision_ratio - 1) * np.log(precision_ratio / (1 - level) ** 2)
        tail_probability = ndtr(-np.sqrt(squared_z))
    return np.asarray(-stdtrit(degrees_of_freedom, tail_probability))


def _compute_p_value(t_statistic: Floats, degrees_of_freedom: Floats, row_counts: Floats | None) -> Floats:
    """Return 1 − level, for the level at which `_compute_critical_value` equals `t_statistic`."""
    from scipy.special import ndtri, stdtr

    tail_probability: Floats = stdtr(degrees_of_freedom, -t_statistic)
    if row_counts is None:
        return 2 * tail_probability
    precision_ratio = 1 + row_counts * _MIXTURE_PRECISION
    exponent = -(ndtri(tail_probability) ** 2) / 2 * (precision_ratio - 1) / precision_ratio
    return np.asarray(np.minimum(np.sqrt(precision_ratio) * np.exp(exponent), 1))


def _compute_log_scale_bounds(metric: Metric, value: Floats, margin: Floats, skewness: Floats) -> tuple[Floats, Floats]:
    """Return bounds on the log scale of the distance from the optimum.

    A sample of skewed losses usually lacks the largest ones, so the worse end widens with `skewness`.
    """
    distance, skewness = (1 - value, -skewness) if metric.bigger_is_better else (value, skewness)
    nearest = distance / np.exp(margin / distance)
    farthest = distance * np.exp(margin / distance * (1 + 2 * np.maximum(skewness, 0)))
    if metric.bigger_is_better:
        return np.maximum(1 - farthest, -metric.worst_magnitude), 1 - nearest
    return nearest, np.minimum(farthest, metric.worst_magnitude)


def _compute_wilson_bounds(
    proportion: Floats, variance: Floats, sample_size: Floats, critical_value: Floats
) -> tuple[Floats, Floats]:
    """Return Wilson's bounds, for the number of independent rows that would give `variance`, or else `sample_size`."""
    row_variance = np.maximum(proportion * (1 - proportion), 0)
    shrinkage = critical_value**2 * np.where(
        (variance > 0) & (row_variance > 0), variance / row_variance, 1 / sample_size
    )
    center, margin = proportion + shrinkage / 2, np.sqrt(shrinkage * row_variance + shrinkage**2 / 4)
    low, high = (center - margin) / (1 + shrinkage), (center + margin) / (1 + shrinkage)
    return np.clip(low, 0, proportion), np.clip(high, proportion, 1)


def find_small_samples(states: StateArray, name: str, estimates: Estimates) -> Booleans:
    """Return where `estimates` have no standard error because there are too few rows or clusters."""
    is_small: Booleans = estimates.row_count < MIN_ROWS
    if states.plan.metrics[name].is_smooth:
        has_row_order = estimates.sample_size > 0 if is_row_order_used(states) else True
        is_small = np.isnan(estimates.standard_error) & (
            is_small | np.isnan(estimates.degrees_of_freedom) & has_row_order
        )
    return is_small


def explain_undefined_intervals(states: StateArray, name: str, result: Estimates, flat_indices: Integers) -> list[str]:
    """Return why the interval is undefined at each of `flat_indices` into the arrays of `result`."""
    reason_codes = np.where(np.isnan(result.degrees_of_freedom.flat[flat_indices]), 1, 2)  # indices into `reasons`
    reason_codes[np.isnan(result.value.flat[flat_indices])] = 0
    if not states.plan.metrics[name].is_smooth:
        insufficient_data_reason = "an extreme or a quantile has no interval"
    elif states.clustered:
        insufficient_data_reason = f"an interval takes at least {MIN_CLUSTERS} clusters of like weight"
    elif states.plan.settings.uncertainty == "serial":
        insufficient_data_reason = f"an interval takes at least {MIN_ROWS} rows"
        reason_codes[(reason_codes == 1) & (result.row_count.flat[flat_indices] >= MIN_ROWS)] = 3
    else:
        insufficient_data_reason = "an interval takes more rows"
    reasons = [
        "the value is undefined",
        insufficient_data_reason,
        "the parts of the rows do not differ, or the value rests on one of them",
        "the order of the rows was lost as groups were added up, or a few rows have most of the weight",
    ]
    return [reasons[code] for code in reason_codes.tolist()]


def describe_assumptions(states: StateArray) -> str:
    """Describe the dependence and sequential-testing assumptions for the user."""
    partitions = list_partitions(states)
    uses_time = TIME_PARTITION in partitions and is_partition_used(states, TIME_PARTITION)
    if states.clustered:
        dependence_note = f"Rows of one cluster{', or close in time,' * uses_time} may depend on each other."
    elif uses_time:
        dependence_note = "Rows that are close in time may depend on each other."
    elif states.plan.settings.uncertainty == "serial":
        dependence_note = "Neighbouring rows may depend on each other."
    else:
        dependence_note = "Rows are taken as independent."
    if any(is_partition_used(states, partition) for partition in partitions if partition >= FIRST_KEY_PARTITION):
        dependence_note += f" {GROUP_SAMPLE_NOTE}"
    return dependence_note + describe_looks(states)


def describe_looks(states: StateArray) -> str:
    """Return a sentence, after a space, on how often the verdicts of a comparison may be read, or else ""."""
    if states.plan.settings.ranked_by is None:
        return ""
    if is_sequential_test(states):
        return " The verdicts hold however often you look."
    return " The verdicts hold for one look at all the rows."

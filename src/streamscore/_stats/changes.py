"""Tests the change in a metric between two samples of rows."""

from typing import NamedTuple

import numpy as np

from streamscore._aggregates.definitions import Metric
from streamscore._conversion.arrays import Booleans, Floats, Integers
from streamscore._stats.intervals import compute_rounding_tolerance


class Sample(NamedTuple):
    """The statistics of one metric, with an element for each test."""

    value: Floats
    standard_error: Floats
    degrees_of_freedom: Floats
    row_count: Integers
    is_small: Booleans  # there are rows, but too few for a standard error


@np.errstate(all="ignore")
def compute_change_p_values(
    metric: Metric, current: Sample, reference: Sample, may_overlap: bool
) -> tuple[Floats, Floats]:
    """Return each change, which is positive for the worse, and its two-sided p-value from Welch's t-test.

    A metric with an optimum is tested on its distance from it, and on a log scale if its intervals use one. If
    `may_overlap` is true, the standard error is the sum of the two, which bounds it under any dependence.
    """
    from scipy.special import stdtr

    distance, reference_distance = (_compute_distance(metric, sample.value) for sample in (current, reference))
    change = distance - reference_distance
    change[np.abs(change) <= compute_rounding_tolerance(metric, reference.value)] = 0
    if metric.has_log_scale:
        is_positive = (distance > 0) & (reference_distance > 0)
        change = np.where(is_positive & (change != 0), np.log(distance / reference_distance), change)
        current = current._replace(standard_error=current.standard_error / np.where(is_positive, distance, 1))
        reference_error = reference.standard_error / np.where(is_positive, reference_distance, 1)
        reference = reference._replace(standard_error=reference_error)
    errors = _apply_variance_floor(current, reference), _apply_variance_floor(reference, current)
    if may_overlap:
        standard_error = errors[0] + errors[1]
        degrees_of_freedom = np.minimum(current.degrees_of_freedom, reference.degrees_of_freedom)
    else:
        standard_error = np.hypot(*errors)
        current_term = (errors[0] / standard_error) ** 4 / current.degrees_of_freedom
        degrees_of_freedom = 1 / (current_term + (errors[1] / standard_error) ** 4 / reference.degrees_of_freedom)
    # After a floor, both standard errors are the estimate of one sample.
    degrees_of_freedom = np.where(errors[0] > current.standard_error, reference.degrees_of_freedom, degrees_of_freedom)
    degrees_of_freedom = np.where(errors[1] > reference.standard_error, current.degrees_of_freedom, degrees_of_freedom)
    p_values = 2 * stdtr(degrees_of_freedom, -np.abs(change) / standard_error)
    return change, np.where(standard_error == 0, change == 0, p_values)


def _compute_distance(metric: Metric, values: Floats) -> Floats:
    if metric.bigger_is_better is None:
        return values if metric.optimum is None else np.abs(values - metric.optimum)
    return 1 - values if metric.bigger_is_better else values


def _apply_variance_floor(sample: Sample, other: Sample) -> Floats:
    """Return the standard errors of `sample`, raised to those of `other` at its row count if it is smaller or constant.

    Without drift both have the same variance per row, and only the larger sample may span the variation between days.
    """
    floor = other.standard_error * np.sqrt(other.row_count / sample.row_count)
    has_floor = (sample.row_count < other.row_count) | (sample.standard_error == 0)
    return np.where(has_floor, np.maximum(sample.standard_error, floor), sample.standard_error)

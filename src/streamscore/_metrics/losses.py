"""Identifies the metrics that are built from a loss for each row, which can be sliced and monitored."""

from streamscore._aggregates.definitions import Metric
from streamscore._aggregates.formulas import MEAN_OF_TERM, ROOT_MEAN_OF_TERM


def is_mean_loss(metric: Metric) -> bool:
    """Return whether `metric` is the mean of a loss for each row, or the root of that mean."""
    return metric.formula in (MEAN_OF_TERM, ROOT_MEAN_OF_TERM) and metric.bigger_is_better is False


def is_root_of_mean(metric: Metric) -> bool:
    return bool(metric.formula == ROOT_MEAN_OF_TERM)

"""The scales of each series over an expanding window: one entry for each row of its history."""

from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Array, Floats, Integers
from streamscore._conversion.forecasts import Scales


def compute_scales(counts: Floats, absolute_sums: Floats, squared_sums: Floats) -> Scales:
    """Return the scales of the given sums of seasonal differences, and a last entry that stands for no history."""
    divisors = np.where(counts, counts, np.nan)
    by_metric = {"mase": absolute_sums / divisors, "rmsse": np.sqrt(squared_sums / divisors)}
    return Scales(
        {name: np.append(scales, np.nan) for name, scales in by_metric.items()}, np.append(counts == 0, False)
    )


def take_scales(scales: Scales, indices: Integers) -> Scales:
    """Return the entries `indices` of a result of `compute_scales`. An index past the end selects the last entry."""
    by_metric = {name: values.take(indices, mode="clip") for name, values in scales.by_metric.items()}
    return Scales(by_metric, scales.is_short.take(indices, mode="clip"))


class ExpandingScales(NamedTuple):
    distinct_times: Array  # in ascending order
    row_keys: Integers  # series id * len(distinct_times) + the index in `distinct_times`, in ascending order
    scales: Scales  # of the rows of one series up to and including each of `row_keys`

    @classmethod
    def from_rows(cls, series: Integers, times: Array, running_sums: Floats) -> "ExpandingScales":
        """`running_sums` has the three arguments of `compute_scales` for each row."""
        distinct_times, time_indices = np.unique(times, return_inverse=True)
        row_keys = series.astype(np.int64) * len(distinct_times) + time_indices
        order = row_keys.argsort(kind="stable")
        return cls(distinct_times, row_keys[order], compute_scales(*running_sums[order].T))

    def lookup_scales(self, series: Integers, cutoffs: Array) -> Scales:
        """Return the scales of each of `series` over its rows at or before the matching one of `cutoffs`."""
        first_keys = series.astype(np.int64) * len(self.distinct_times)
        rows = self.row_keys.searchsorted(first_keys + self.distinct_times.searchsorted(cutoffs, "right")) - 1
        has_history = (rows >= 0) & (self.row_keys[rows] >= first_keys)
        return take_scales(self.scales, np.where(has_history, rows, len(self.row_keys)))

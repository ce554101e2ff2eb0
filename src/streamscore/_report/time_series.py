"""The model of a time chart, which the report and `--plot` share: series, gaps, bands and outliers."""

from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Booleans, Floats, Integers
from streamscore._conversion.time_intervals import DAY, Step
from streamscore._groupby.time_axis import NULL_TIME_KEY
from streamscore._results.evaluated_result import EvaluatedResult
from streamscore._results.table import Table


class TimeSeries(NamedTuple):
    """The buckets of one key, in time order."""

    starts_us: Integers  # the start of each bucket
    rows: Integers  # table row indices, in shape (buckets, outputs)

    @property
    def days(self) -> Floats:
        return self.starts_us / DAY

    def find_gaps(self, step: Step) -> Integers:
        """Return the indices of the buckets that follow a missing bucket."""
        return np.flatnonzero(np.diff(self.days) > compute_max_gap(step)) + 1


def split_time_series(result: EvaluatedResult) -> list[TimeSeries]:
    """Return a series per key of `result`, whose last axis is time. Rows without a timestamp are omitted."""
    encoded_keys = result.snapshot.encoded_keys[result.snapshot.sort_groups(natural=True)[0]]
    has_time = encoded_keys[:, -1] != NULL_TIME_KEY
    encoded_keys, rows = encoded_keys[has_time], result.get_row_indices()[has_time]
    boundaries = np.flatnonzero((encoded_keys[1:, :-1] != encoded_keys[:-1, :-1]).any(axis=1)) + 1
    series = map(TimeSeries, np.split(encoded_keys[:, -1], boundaries), np.split(rows, boundaries))
    return list(series) if len(rows) else []


def get_interval_bounds(table: Table, name: str, rows: Integers) -> Floats | None:
    """Return the lower and upper bounds of metric `name`, in shape (2, *rows.shape), or None without intervals."""
    if f"{name}_low" not in table.columns:
        return None
    return np.array([table[f"{name}_low"][rows], table[f"{name}_high"][rows]])


def compute_max_gap(step: Step) -> float:
    """Return an upper bound on the days between adjacent buckets, allowing for DST and month lengths."""
    return 1.6 * (step.length / DAY or 30 * step.months)


def compute_inlier_mask(days: Floats, step: Step) -> Booleans:
    """Return a mask that excludes outlier timestamps, which would compress the time axis."""
    low, high = np.quantile(days, 0.25, method="higher"), np.quantile(days, 0.75, method="lower")
    margin = 100 * (abs(high - low) + compute_max_gap(step))
    return np.asarray((days >= low - margin) & (days <= high + margin))

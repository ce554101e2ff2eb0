"""Selects the latest time buckets, for gates and for metrics that are scraped."""

import time
from typing import cast

import numpy as np

from streamscore._conversion.time_intervals import DAY, MIN_TIMESTAMP_US, Step
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.time_axis import TimeAxis


def select_recent_buckets(buckets: Snapshot, span: Step) -> Snapshot:
    """Return the groups within `span`, which ends with the latest bucket. The last axis of `buckets` is time.

    Buckets in the future are taken to come from a wrong clock, and are left out unless there are no others.
    """
    time_axis = cast(TimeAxis, buckets.axes[-1])
    starts = buckets.encoded_keys[:, -1]
    positions, reach = time_axis.calendar.compute_bucket_positions(np.maximum(starts, MIN_TIMESTAMP_US), span)
    is_valid = starts >= MIN_TIMESTAMP_US
    is_past = is_valid & (starts <= time.time_ns() // 1000 + DAY)  # a naive time may be ahead of UTC
    is_valid = is_past if is_past.any() else is_valid
    latest = positions[is_valid].max() if is_valid.any() else 0
    return buckets.select_groups(np.flatnonzero(is_valid & (positions > latest - reach)))

"""Reads an aggregator whose last axis is time as one group per key and time bucket."""

import numpy as np

from streamscore._conversion.arrays import Booleans
from streamscore._conversion.time_intervals import MIN_TIMESTAMP_US, Duration, Step
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.axis import Axis
from streamscore._groupby.hash_table import GroupHashTable
from streamscore._groupby.sliding_buckets import SlidingWindows
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.time_axis import NULL_TIME_KEY, TimeAxis


def take_bucket_snapshot(
    aggregator: GroupedAggregator, window: Duration | None = None, changed_by: Snapshot | None = None
) -> Snapshot:
    """Return one group per key and bucket. The aggregator's own groups are finer until the time zone is known.

    With `window`, each group covers that much time, ending with its bucket. `changed_by` has the same axes, and limits
    the result to the groups that contain some of its rows.
    """
    snapshot = aggregator.take_snapshot()
    time_axis: TimeAxis = aggregator.axes[-1].create_empty()
    time_axis.type_flags = aggregator.axes[-1].type_flags  # a copy, because another thread may add a zone
    axes: tuple[Axis, ...] = (*snapshot.axes[:-1], time_axis)
    keys = snapshot.encoded_keys
    starts = time_axis.get_bucket_starts(keys[:, -1])
    if np.array_equal(starts, keys[:, -1]):
        snapshot = snapshot._replace(axes=axes)
    else:
        snapshot = snapshot.merge_by_keys(axes, np.column_stack([keys[:, :-1], starts]))
    is_changed = None if changed_by is None else _mask_shared_groups(snapshot, changed_by, time_axis)
    if window is not None:
        starts, length = snapshot.encoded_keys[:, -1], Step.parse(window, "window")
        positions, reach = time_axis.calendar.compute_bucket_positions(np.maximum(starts, MIN_TIMESTAMP_US), length)
        positions = np.where(starts == NULL_TIME_KEY, 2 * MIN_TIMESTAMP_US, positions)
        windows = SlidingWindows.from_keys(snapshot.encoded_keys, positions, reach)
        snapshot = windows.aggregate_windows(snapshot)
        is_changed = None if is_changed is None else windows.contains_groups(is_changed)
    return snapshot if is_changed is None else snapshot.select_groups(np.flatnonzero(is_changed))


def _mask_shared_groups(buckets: Snapshot, other: Snapshot, time_axis: TimeAxis) -> Booleans:
    """Return whether `other` has rows in each group of `buckets`."""
    columns = [
        axis.remap_keys(other_axis, other_keys.copy(), False)
        for axis, other_axis, other_keys in zip(buckets.axes, other.axes, other.encoded_keys.T, strict=True)
    ]
    columns[-1] = time_axis.get_bucket_starts(columns[-1])
    hash_table = GroupHashTable(len(columns))
    hash_table.get_or_insert_ids(np.column_stack(columns))
    shared_count = hash_table.count
    is_shared: Booleans = hash_table.get_or_insert_ids(np.ascontiguousarray(buckets.encoded_keys)) < shared_count
    return is_shared

"""Adds empty time buckets to a snapshot, so that a rule on the row count can check them."""

import numpy as np

from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.time_axis import NULL_TIME_KEY, TimeAxis


def add_empty_buckets(buckets: Snapshot) -> Snapshot:
    """Return `buckets`, whose last axis is time, with an empty group at the last bucket of each gap.

    A gap is a run of buckets without rows, between the first bucket of a key and the last bucket of any key. A sliding
    window has the fewest rows at the end of a gap, so one group represents a gap of any length.
    """
    time_axis = buckets.axes[-1]
    assert isinstance(time_axis, TimeAxis)
    keys = buckets.encoded_keys[buckets.encoded_keys[:, -1] != NULL_TIME_KEY]
    if not len(keys):
        return buckets
    keys = keys[np.lexsort(keys.T[::-1])]
    starts, gap_keys = keys[:, -1], keys.copy()
    has_successor = np.append((keys[1:, :-1] == keys[:-1, :-1]).all(axis=1), False)
    gap_keys[:, -1] = starts.max()
    gap_keys[has_successor, -1] = time_axis.calendar.find_bucket_starts(starts[1:][has_successor[:-1]] - 1)
    encoded_keys = np.concatenate([buckets.encoded_keys, gap_keys[gap_keys[:, -1] > starts]])
    states = buckets.states.select_groups(None, None, len(encoded_keys))
    states.frozen = True  # the axes are shared with `buckets`
    return Snapshot(buckets.axes, encoded_keys, states)

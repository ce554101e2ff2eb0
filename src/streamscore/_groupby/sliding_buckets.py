"""Merges time buckets over a sliding window, with a constant number of merges per bucket and no subtraction.

Time is divided into blocks of the window length, so each window is a suffix of one block and a prefix of the next.
"""

from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Booleans, Integers
from streamscore._groupby.hash_table import GroupHashTable
from streamscore._groupby.snapshot import Snapshot


class SlidingWindows(NamedTuple):
    """With the groups sorted by `order`, the window that ends at group i starts at group `start_indices[i]`."""

    order: Integers
    start_indices: Integers
    block_ids: Integers  # the block id of each group, in sorted order

    @classmethod
    def from_keys(cls, encoded_keys: Integers, positions: Integers, window_length: int) -> "SlidingWindows":
        """Compute the windows. The last column of `encoded_keys` is the time.

        The window that ends at position p covers the positions in (p − `window_length`, p].
        """
        keys, series = encoded_keys[:, :-1], np.zeros(len(encoded_keys), np.int64)
        if keys.size:
            series += GroupHashTable(keys.shape[1]).get_or_insert_ids(np.ascontiguousarray(keys))
        order = np.lexsort((encoded_keys[:, -1], positions, series))
        series, positions = series[order], positions[order]
        distinct, ranks = np.unique(positions, return_inverse=True)
        min_ranks = np.searchsorted(distinct, distinct - window_length, "right")[ranks]
        start_indices = np.searchsorted(series * len(distinct) + ranks, series * len(distinct) + min_ranks)
        is_block_start = np.ones(len(order), bool)
        is_block_start[1:] = (np.diff(series) != 0) | (np.diff(positions // window_length) != 0)
        return cls(order, start_indices, np.cumsum(is_block_start))

    def aggregate_windows(self, snapshot: Snapshot) -> Snapshot:
        """Return one group for each window, sorted by `order`. Every merge keeps earlier rows before later ones."""
        group_count = len(self.order)
        indices = np.arange(group_count)
        continues_block = np.diff(self.block_ids, prepend=0) == 0
        # The first half of `scan_states` holds the groups. The second half receives the prefix scan of each block.
        scan_states = snapshot.states.select_groups(self.order, None, 2 * group_count)
        merge_mask = np.stack([continues_block, np.ones(group_count, bool)], axis=1)
        source_ids = np.stack([group_count + indices - 1, indices], axis=1)[merge_mask]
        scan_states.merge_states(scan_states, source_ids, np.repeat(group_count + indices, 2)[merge_mask.ravel()])
        # Replace the first half by the suffix scan of each block.
        suffix_ids = np.flatnonzero(continues_block)[::-1].copy()
        scan_states.merge_states(scan_states, suffix_ids, suffix_ids - 1)
        cross_block_ids = np.flatnonzero(self.block_ids[self.start_indices] != self.block_ids)
        window_states = scan_states.select_groups(self.start_indices[cross_block_ids], cross_block_ids, group_count)
        window_states.merge_states(scan_states, group_count + indices, None)
        return Snapshot(snapshot.axes, snapshot.encoded_keys[self.order], window_states)

    def contains_groups(self, mask: Booleans) -> Booleans:
        """Return, for each window in `order`, whether it contains a group selected by `mask`."""
        prefix_counts = np.concatenate([[0], np.cumsum(mask[self.order])])
        has_selected: Booleans = prefix_counts[1:] > prefix_counts[self.start_indices]
        return has_selected

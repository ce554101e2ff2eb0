"""Records the group of each matched prediction, so that predictions in different groups may share a label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._conversion.arrays import Integers, concatenate_arrays
from streamscore._execution.series_scales import BatchKeys, SeriesIndex


class MatchGroups(NamedTuple):
    """Match i is in the group `group_ids[i]` of `group_index`."""

    group_index: SeriesIndex
    group_ids: Integers

    @classmethod
    def from_columns(cls, columns: Sequence[object], row_count: int) -> "MatchGroups":
        group_index = SeriesIndex(len(columns))
        group_ids = group_index.get_or_insert_ids(BatchKeys.from_columns(columns, row_count))
        return cls(group_index, group_ids.astype(np.min_scalar_type(group_index.count)))

    @classmethod
    def concatenate(cls, batches: Sequence["MatchGroups"]) -> "MatchGroups":
        group_index = SeriesIndex(len(batches[0].group_index.axes))
        group_ids = [group_index.merge_index(batch.group_index).take(batch.group_ids) for batch in batches]
        return cls(group_index, concatenate_arrays(group_ids))

    @classmethod
    def deserialize(cls, saved: Any, group_ids: Integers) -> "MatchGroups":
        group_index = SeriesIndex(0)
        group_index.__setstate__(saved)
        return cls(group_index, group_ids)

    def find_repeated_labels(self, label_indices: Integers) -> Integers:
        """Return the distinct `label_indices` that occur twice in one group."""
        pairs = label_indices.astype(np.int64) * self.group_index.count + self.group_ids
        pairs.sort()
        return np.unique(pairs[1:][pairs[1:] == pairs[:-1]] // self.group_index.count)

"""Immutable grouped states, with regrouping, projection, selection and sorting."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamscore._conversion.arrays import Integers, argsort_distinct
from streamscore._groupby.axis import Axis
from streamscore._groupby.hash_table import GroupHashTable
from streamscore._groupby.state_array import StateArray

if TYPE_CHECKING:
    from streamscore._groupby.key_labels import KeyLabels

UNGROUPED_KEYS = np.empty((1, 0), np.int64)


class Snapshot(NamedTuple):
    """Group i of `states` aggregates the rows whose keys are `encoded_keys[i]`, one for each axis.

    `grand_total`, if known, is a single group of all rows. Its bins are complete only if the plan is order-dependent.
    """

    axes: tuple[Axis, ...]
    encoded_keys: Integers
    states: StateArray
    grand_total: StateArray | None = None

    @classmethod
    def from_ungrouped(cls, states: StateArray) -> "Snapshot":
        return cls((), UNGROUPED_KEYS, states)

    @staticmethod
    def get_axis_names(axes: Sequence[Axis]) -> tuple[str, ...]:
        """Return the column name of each axis. An unnamed axis is "key" if it is alone, or else "key_<index>"."""
        if len(axes) == 1 and axes[0].name is None:
            return ("key",)
        return tuple([f"key_{i}" if axis.name is None else axis.name for i, axis in enumerate(axes)])

    @property
    def names(self) -> tuple[str, ...]:
        return self.get_axis_names(self.axes)

    def has_duplicate_keys(self) -> bool:
        hash_table = GroupHashTable(len(self.axes), len(self.encoded_keys))
        hash_table.get_or_insert_ids(np.ascontiguousarray(self.encoded_keys))
        return bool(hash_table.count < len(self.encoded_keys))

    def merge_by_keys(self, axes: Sequence[Axis], encoded_keys: Integers) -> "Snapshot":
        """Assign new `axes` and `encoded_keys` to the groups, and merge those with equal keys, earliest first."""
        target_ids, distinct_keys = assign_group_ids(encoded_keys)
        source_ids = None
        if self.states.plan.is_order_dependent and self.axes and self.axes[-1].preserves_row_order:
            source_ids = self.encoded_keys[:, -1].argsort(kind="stable")
            target_ids = target_ids[source_ids]
        states = self.states.select_groups(source_ids, target_ids, len(distinct_keys))
        if not axes:
            return Snapshot.from_ungrouped(states)
        return self._derive_snapshot(axes, distinct_keys, states)._replace(grand_total=self.grand_total)

    def project_axes(self, axis_indices: Sequence[int]) -> "Snapshot":
        """Keep only the axes at `axis_indices`, merging groups along the others."""
        is_order_dependent = self.states.plan.is_order_dependent
        partition_axes = [i for i, axis in enumerate(self.axes) if i in axis_indices or not axis.preserves_row_order]
        if is_order_dependent and partition_axes and not axis_indices and self.grand_total is not None:
            return Snapshot.from_ungrouped(self.grand_total.select_groups(None, None, 1))
        result = self.merge_by_keys([self.axes[i] for i in axis_indices], self.encoded_keys[:, list(axis_indices)])
        if is_order_dependent and len(partition_axes) > len(axis_indices):
            # Merged groups are concatenated, not interleaved by time, which would hide correlation between them.
            _, partition_keys = assign_group_ids(self.encoded_keys[:, partition_axes])
            target_ids, _ = assign_group_ids(partition_keys[:, [partition_axes.index(i) for i in axis_indices]])
            result.states.discard_row_order(np.flatnonzero(np.bincount(target_ids) > 1))
        return result

    def select_groups(self, group_ids: Integers) -> "Snapshot":
        states = self.states.select_groups(group_ids.astype(np.int64), None, len(group_ids))
        return self._derive_snapshot(self.axes, self.encoded_keys[group_ids], states)

    def _derive_snapshot(self, axes: Sequence[Axis], encoded_keys: Integers, states: StateArray) -> "Snapshot":
        states.frozen = self.states.frozen  # the axes are still shared with the source aggregator
        return Snapshot(tuple(axes), encoded_keys, states)

    def sort_groups(self, natural: bool = False) -> "tuple[Integers, list[KeyLabels]]":
        """Return the group ids sorted by label, and the labels of each axis in that order."""
        if not self.axes:
            return np.zeros(1, np.int64), []
        if len(self.axes) == 1:
            labels, order = self.axes[0].sort_keys(self.encoded_keys[:, 0], natural)
            return order, [labels[order]]
        columns, ranks, cardinalities = [], [], []
        for axis, encoded_keys in zip(self.axes, self.encoded_keys.T, strict=True):
            hash_table = GroupHashTable(1)
            label_ids = hash_table.get_or_insert_ids(np.ascontiguousarray(encoded_keys))
            labels, order = axis.sort_keys(hash_table.get_keys()[:, 0], natural)
            rank = np.empty(len(labels), np.int64)
            rank[order] = np.arange(len(labels))
            columns.append(labels[label_ids])
            ranks.append(rank.take(label_ids))
            cardinalities.append(max(len(labels), 1))
        fits_int64 = math.prod(cardinalities) < 2**63 and len(cardinalities) < 32
        order = argsort_distinct(np.ravel_multi_index(ranks, cardinalities)) if fits_int64 else np.lexsort(ranks[::-1])
        return order, [column[order] for column in columns]


def assign_group_ids(encoded_keys: Integers) -> tuple[Integers, Integers]:
    """Return the group id of each row of `encoded_keys`, and the distinct rows in order of first occurrence."""
    if not encoded_keys.shape[1]:
        return np.zeros(len(encoded_keys), np.int64), UNGROUPED_KEYS
    hash_table = GroupHashTable(encoded_keys.shape[1])
    return hash_table.get_or_insert_ids(np.ascontiguousarray(encoded_keys)).astype(np.int64), hash_table.get_keys()

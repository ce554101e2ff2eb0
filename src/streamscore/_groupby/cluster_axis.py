"""Assigns rows to jackknife blocks by a hash of their cluster, which is identical in every process."""

from collections.abc import Sequence

import numpy as np

from streamscore._aggregates.jackknife_blocks import CLUSTER_BLOCK_COUNT
from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Integers
from streamscore._conversion.batches import Batch
from streamscore._conversion.key_columns import Column
from streamscore._groupby.axis import Axis
from streamscore._groupby.group_codes import GroupCodes
from streamscore._groupby.grouped_aggregate import aggregate_groups
from streamscore._groupby.key_axis import KeyAxis
from streamscore._groupby.snapshot import Snapshot


class _ClusterAxis(Axis):
    """An axis whose column and encoded key are the jackknife block of the row's cluster."""

    def create_empty(self) -> "_ClusterAxis":
        return _ClusterAxis()

    def encode_column(self, column: Integers, first_row: int = 0) -> GroupCodes:
        return GroupCodes(column, 0, np.arange(CLUSTER_BLOCK_COUNT)[:, None])

    def remap_keys(self, other: Axis, encoded_keys: Integers, owned: bool, thread_private: bool = False) -> Integers:
        return encoded_keys


def hash_clusters(column: Column) -> Integers:
    """Return the jackknife block of each row's cluster."""
    key_axis = KeyAxis()
    codes = key_axis.encode_column(column)
    hashes = key_axis.hash_keys(np.ascontiguousarray(codes.encoded_keys))
    return codes.gather_rows((hashes % CLUSTER_BLOCK_COUNT).astype(np.uint8))


def aggregate_clustered(
    plan: AggregationPlan, axes: Sequence[Axis], columns: Sequence[object], batch: Batch, blocks: Integers
) -> Snapshot:
    """Aggregate `batch` by `axes`, which have one of `columns` each. `blocks` is the result of `hash_clusters`."""
    partial = aggregate_groups(plan, [*axes, _ClusterAxis()], [*columns, blocks], batch, clustered=True)
    partial.states.assign_clusters(np.ascontiguousarray(partial.encoded_keys[:, -1]))
    return partial.merge_by_keys(partial.axes[:-1], partial.encoded_keys[:, :-1])

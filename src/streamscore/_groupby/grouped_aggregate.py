"""Aggregates a batch into a state for each group, in parallel.

Threads take row ranges, whose results are merged. With too many groups for that, they take partitions of the groups.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Integers, allocate_pooled_array
from streamscore._conversion.batches import Batch
from streamscore._conversion.errors import BadRow, SumOverflowError
from streamscore._conversion.key_columns import convert_column
from streamscore._groupby import thresholds
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.axis import Axis
from streamscore._groupby.coded_rows import CodedRows
from streamscore._groupby.counting_sort import add_sorted_rows
from streamscore._groupby.group_codes import GroupCodes, is_sample_dense
from streamscore._groupby.key_partitions import partition_by_key
from streamscore._groupby.pending_sums import PendingSums
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray
from streamscore._groupby.ungrouped_aggregate import aggregate_batch
from streamscore._threads import consume_in_order, parallel_map, split_row_ranges


def aggregate_groups(
    plan: AggregationPlan, axes: Sequence[Axis], columns: Sequence[Any], batch: Batch, clustered: bool = False
) -> Snapshot:
    """Aggregate a non-empty `batch` over empty copies of `axes`. The result may contain duplicate group keys."""
    try:
        partial = _KeyedBatch(plan, axes, list(map(convert_column, columns)), batch, clustered).aggregate_rows()
    except (BadRow, SumOverflowError):
        aggregate_batch(plan, batch)  # raises for the first invalid row, with its index before sorting
        raise
    has_small_groups = partial.states.group_count * thresholds.MAX_RESCAN_ROWS_PER_GROUP > batch.row_count
    is_rescan_faster = has_small_groups and partial.grand_total is None and not (plan.custom_metrics or plan.has_sketch)
    if not clustered and (plan.is_order_dependent or is_rescan_faster):
        # Contiguous blocks need the original row order, and rescanning the rows is faster than merging many groups.
        return partial._replace(grand_total=aggregate_batch(plan, batch))
    return partial


def encode_columns(axes: Sequence[Axis], columns: Sequence[Any], rows: slice) -> tuple[tuple[Axis, ...], GroupCodes]:
    """Encode `rows` of `columns` over empty copies of `axes`. Return those copies and the combined codes."""
    new_axes = tuple([axis.create_empty() for axis in axes])
    codes = [axis.encode_column(column[rows], rows.start or 0) for axis, column in zip(new_axes, columns, strict=True)]
    return new_axes, functools.reduce(GroupCodes.combine_codes, codes)


def estimate_group_count(axes: Sequence[Axis], columns: Sequence[Any], sample_rows: int) -> int:
    """Return the Chao1 estimate, from the keys that occur once and twice in the first `sample_rows` rows."""
    frequencies = np.bincount(encode_columns(axes, columns, slice(sample_rows))[1].get_row_indices())
    singleton_count, doubleton_count = np.count_nonzero(frequencies == 1), np.count_nonzero(frequencies == 2)
    return int(np.count_nonzero(frequencies) + singleton_count * (singleton_count - 1) // (2 * doubleton_count + 2))


class _KeyedBatch(NamedTuple):
    plan: AggregationPlan
    axes: Sequence[Axis]
    columns: Sequence[Any]
    batch: Batch
    clustered: bool

    def aggregate_rows(self) -> Snapshot:
        row_count, output_count = self.batch.row_count, self.batch.output_count
        if row_count < 2 * thresholds.MIN_RANGE_ROWS:
            return self.aggregate_range((0, row_count))
        group_count = estimate_group_count(self.axes, self.columns, thresholds.SAMPLE_ROWS)
        max_groups = thresholds.MAX_RANGE_GROUPS if self.plan.has_only_moments else thresholds.MAX_SORTED_RANGE_GROUPS
        aggregator = GroupedAggregator(self.plan, tuple(axis.create_empty() for axis in self.axes))
        aggregator.thread_private = True
        if group_count <= min(max_groups, row_count // 2 // thresholds.MIN_RANGE_ROWS_PER_GROUP):
            range_rows = min(thresholds.RANGE_ROWS_PER_GROUP * group_count, row_count // 2)
            row_ranges = split_row_ranges(row_count, max(range_rows, thresholds.MIN_RANGE_ROWS))
            consume_in_order(self.aggregate_range, row_ranges, aggregator.merge_snapshot)
        else:
            chunk_rows = max(thresholds.MAX_PARTITIONED_VALUES // output_count, thresholds.MIN_RANGE_ROWS // 4)
            chunk_rows = max(chunk_rows, thresholds.MIN_RANGE_ROWS_PER_GROUP * group_count)
            if row_count <= chunk_rows:
                return self.aggregate_partitions((0, row_count))
            for row_range in itertools.pairwise([*range(0, row_count, chunk_rows), row_count]):
                aggregator.merge_snapshot(self.aggregate_partitions(row_range))
        return aggregator.take_snapshot(take_ownership=True)

    def aggregate_range(self, row_range: tuple[int, int]) -> Snapshot:
        axes, codes = encode_columns(self.axes, self.columns, slice(*row_range))
        rows = CodedRows(self.batch, row_range[0], codes.values, codes.min_code, len(codes.encoded_keys))
        return self.aggregate_parts(axes, codes.encoded_keys, [rows])

    def aggregate_partitions(self, row_range: tuple[int, int]) -> Snapshot:
        rows, codes = slice(*row_range), None
        axes: tuple[Axis, ...] = (self.axes[0].create_empty(),)
        row_keys = axes[0].try_encode_directly(self.columns[0][rows]) if len(self.axes) == 1 else None
        if self.plan.has_only_moments and (row_keys is None or is_sample_dense(row_keys)):
            return self.aggregate_range(row_range)  # `PendingSums` partitions dense codes without copying the rows
        if row_keys is None:
            axes, codes = encode_columns(self.axes, self.columns, rows)
            row_keys = codes.get_row_indices()
        partitions = partition_by_key(self.batch, rows.start, row_keys)
        keys = allocate_pooled_array((sum(len(partition.keys) for partition in partitions),), np.int64)
        np.concatenate([partition.keys for partition in partitions], out=keys)
        encoded_keys = keys.reshape(-1, 1) if codes is None else codes.encoded_keys.take(keys, axis=0)
        return self.aggregate_parts(axes, encoded_keys, [partition.rows for partition in partitions])

    def aggregate_parts(self, axes: tuple[Axis, ...], encoded_keys: Integers, parts: Sequence[CodedRows]) -> Snapshot:
        """Aggregate `parts` in parallel. `encoded_keys` has the groups of each in turn, of which some may be empty."""
        states = StateArray(self.plan, self.batch.output_count, len(encoded_keys), self.batch.names, uninitialized=True)
        states.clustered = self.clustered
        first_group_ids = list(itertools.accumulate([rows.group_count for rows in parts], initial=0))
        parallel_map(lambda i: _aggregate_part(states, first_group_ids[i], parts[i]), range(len(parts)))
        nonempty_ids = states.compact()
        if len(nonempty_ids) < len(encoded_keys):
            encoded_keys = encoded_keys.take(nonempty_ids, axis=0)
        return Snapshot(axes, encoded_keys, states)


def _aggregate_part(states: StateArray, first_group_id: int, rows: CodedRows) -> None:
    states.clear_groups(first_group_id, rows.group_count)
    if not states.plan.has_only_moments:
        add_sorted_rows(states, first_group_id, rows)
        return
    partition_count = 1 if rows.row_count < 2 * thresholds.MIN_RANGE_ROWS else thresholds.get_partition_count()
    sums = PendingSums(states, first_group_id, rows.batch.w is not None)
    sums.add_rows(rows, partition_count)
    sums.flush(partition_count)

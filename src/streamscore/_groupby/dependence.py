"""Partitions rows into jackknife blocks by the structure that the user named: clusters, time and group keys."""

import functools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamscore._aggregates.jackknife_blocks import CLUSTER_BLOCK_COUNT
from streamscore._aggregates.keyed_blocks import SECOND_CLUSTER_PARTITION
from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Floats, Integers, allocate_pooled_array
from streamscore._conversion.batches import Batch
from streamscore._conversion.key_columns import convert_column
from streamscore._groupby.axis import Axis
from streamscore._groupby.block_assignment import (
    add_rows_to_blocks,
    hash_cells,
    merge_keyed_blocks,
    partition_by_groups,
)
from streamscore._groupby.cluster_axis import aggregate_clustered, hash_clusters
from streamscore._groupby.counting_sort import allocate_batch
from streamscore._groupby.grouped_aggregate import aggregate_groups, encode_columns
from streamscore._groupby.hash_table import GroupHashTable
from streamscore._groupby.key_partitions import sort_rows
from streamscore._groupby.snapshot import Snapshot, assign_group_ids
from streamscore._groupby.state_array import StateArray
from streamscore._groupby.ungrouped_aggregate import aggregate_batch
from streamscore._threads import MIN_ROWS_PER_TASK, parallel_map, split_row_ranges

_CHUNK_ROWS = 4 * MIN_ROWS_PER_TASK  # sorted at a time, which bounds memory use


def aggregate_dependent_rows(
    axes: Sequence[Axis],
    columns: Sequence[object],
    clusters: Sequence[object],
    times: Floats | None,
    plan: AggregationPlan,
    batch: Batch,
) -> Snapshot:
    """Aggregate `batch` by `axes`, with a partition for each column of `clusters` and one for `times`."""
    buckets = [hash_clusters(convert_column(column)) for column in clusters]
    if buckets:
        partial = aggregate_clustered(plan, axes, columns, batch, buckets[0])
    elif axes:
        partial = aggregate_groups(plan, axes, columns, batch)
    else:
        partial = Snapshot.from_ungrouped(aggregate_batch(plan, batch))
    if partial.states.group_count and (times is not None or len(buckets) > 1):
        group_ids = _find_group_ids(partial, columns) if partial.states.group_count > 1 else None
        for keys, are_times in _iter_block_keys(buckets, times):
            if group_ids is None:
                _add_to_single_group(partial.states, batch, keys, are_times)
            else:
                _add_to_groups(partial.states, batch, keys, are_times, group_ids)
            if partial.grand_total is not None:
                _add_to_single_group(partial.grand_total, batch, keys, are_times)
    return partial


def _iter_block_keys(buckets: Sequence[Integers], times: Floats | None) -> Iterator[tuple[Floats, bool]]:
    """Yield each row's key in each partition except that of the first cluster, and whether the keys are times."""
    if times is not None:
        yield times, True
    if len(buckets) > 1:
        yield buckets[1] + np.float64(SECOND_CLUSTER_PARTITION * CLUSTER_BLOCK_COUNT), False
    if buckets:
        yield hash_cells(np.ravel_multi_index(buckets, [CLUSTER_BLOCK_COUNT] * len(buckets)), times), False


def _find_group_ids(partial: Snapshot, columns: Sequence[Any]) -> Integers:
    """Return the id of a group of `partial` with each row's key. A row of weight 0 may have none, and then gets 0."""
    axes, codes = encode_columns(partial.axes, list(map(convert_column, columns)), slice(None))
    keys = [
        own_axis.remap_keys(axis, axis_keys.copy(), False)
        for own_axis, axis, axis_keys in zip(partial.axes, axes, codes.encoded_keys.T, strict=True)
    ]
    hash_table = GroupHashTable(len(axes), len(partial.encoded_keys))
    key_ids = hash_table.get_or_insert_ids(np.ascontiguousarray(partial.encoded_keys))
    group_ids = np.zeros(hash_table.count + 1, np.int32)
    group_ids[key_ids] = np.arange(len(key_ids))
    return codes.gather_rows(group_ids[hash_table.get_or_insert_ids(np.column_stack(keys), insert=False)])


def _add_to_single_group(states: StateArray, batch: Batch, keys: Floats, are_times: bool) -> None:
    """Add each row range to a temporary group, in parallel, and merge those."""
    row_ranges = np.array(split_row_ranges(batch.row_count, MIN_ROWS_PER_TASK), np.int64)
    target = states if len(row_ranges) == 1 else StateArray(states.plan, states.output_count, len(row_ranges))
    parallel_map(lambda i: add_rows_to_blocks(target, batch, keys, are_times, row_ranges[i], i), range(len(row_ranges)))
    if target is not states:
        merge_keyed_blocks(states, target)


def _add_to_groups(states: StateArray, batch: Batch, keys: Floats, are_times: bool, group_ids: Integers) -> None:
    """Sort each chunk of rows by group, so that the blocks of a group stay in the cache while it is updated."""
    chunks = split_row_ranges(batch.row_count, _CHUNK_ROWS)
    buffer_rows = max(stop - start for start, stop in chunks)
    sorted_batch, sorted_keys = allocate_batch(batch, buffer_rows), allocate_pooled_array((buffer_rows,), np.float64)

    def add_chunk(start: int, stop: int) -> None:
        key_bits, sorted_bits = keys[start:stop].view(np.int64), sorted_keys.view(np.int64)
        offsets = sort_rows(
            batch, start, group_ids[start:stop], states.group_count, key_bits, sorted_batch, sorted_bits
        )
        step = -(-states.group_count // (1 + 4 * (stop - start) // MIN_ROWS_PER_TASK))
        add_groups = functools.partial(add_rows_to_blocks, states, sorted_batch, sorted_keys, are_times)
        parallel_map(
            lambda first: add_groups(offsets[first : first + step + 1], first), range(0, states.group_count, step)
        )

    for chunk in chunks:
        add_chunk(*chunk)


def roll_up_groups(snapshot: Snapshot, axis_indices: Sequence[int]) -> Snapshot:
    """Like `Snapshot.project_axes`, but also partition the rows by each key column that is removed."""
    result, states = snapshot.project_axes(axis_indices), snapshot.states
    removed = [i for i, axis in enumerate(snapshot.axes) if i not in axis_indices and not axis.preserves_row_order]
    if not (removed and states.group_count):
        return result
    columns = zip(snapshot.axes, snapshot.encoded_keys.T, strict=True)
    hashes = np.column_stack([axis.hash_keys(np.ascontiguousarray(keys)) for axis, keys in columns])
    group_hashes = hashes @ np.uint64(0x9E3779B97F4A7C15) ** np.arange(len(snapshot.axes), dtype=np.uint64)
    target_ids, _ = assign_group_ids(snapshot.encoded_keys[:, list(axis_indices)])
    partition_by_groups(
        result.states, states, target_ids, hashes.take(removed, axis=1), group_hashes, _hash_values(snapshot)
    )
    return result


def _hash_values(snapshot: Snapshot) -> int:
    """Return a hash that tells states of different rows apart, but rarely depends on the rounding of their sums."""
    plan = snapshot.states.plan
    with np.errstate(over="ignore"):
        values = plan.compute_values(min(plan.metrics), snapshot.states.get_moment_states()).astype(np.float32)
    return zlib.crc32(np.sort(values, axis=None).tobytes())

"""Partitions rows by ranges of their key, so that the hash table and the states of each partition fit in the cache.

Ranges cost a little more to assign than hashes, but they leave the groups sorted, as a result needs them.
"""

import itertools
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Integers, allocate_pooled_array
from streamscore._conversion.batches import Batch
from streamscore._groupby.code_kernels import compute_ranks
from streamscore._groupby.coded_rows import CodedRows
from streamscore._groupby.counting_sort import allocate_batch, copy_sorted_rows, count_group_rows
from streamscore._groupby.hash_table import GroupHashTable, remap_codes
from streamscore._groupby.thresholds import PARTITION_COUNT, SAMPLE_ROWS
from streamscore._threads import MIN_ROWS_PER_TASK, map_row_ranges, parallel_map, split_row_ranges


class Partition(NamedTuple):
    rows: CodedRows
    keys: Integers  # of each group, ascending


def partition_by_key(batch: Batch, start: int, keys: Integers) -> list[Partition]:
    """Return the non-empty partitions of a copy of the rows from `start`, which have the int64 `keys`."""
    row_count = len(keys)
    codes = allocate_pooled_array((row_count,), np.int32)  # first the partition of each row, and then its group
    sample = np.sort(keys[np.arange(SAMPLE_ROWS) * row_count // SAMPLE_ROWS])
    bounds = sample[:: SAMPLE_ROWS // PARTITION_COUNT][1:].copy()
    map_row_ranges(row_count, lambda rows: compute_ranks(keys[rows], bounds, codes[rows]))
    sorted_batch, sorted_keys = allocate_batch(batch, row_count), allocate_pooled_array((row_count,), np.int64)
    offsets = sort_rows(batch, start, codes, PARTITION_COUNT, keys, sorted_batch, sorted_keys)

    def encode_partition(rows: slice) -> Partition:
        hash_table = GroupHashTable(1, (rows.stop - rows.start) // 4)
        hash_table.get_or_insert_ids(sorted_keys[rows], codes[rows])
        distinct_keys = sorted_keys[rows][: hash_table.count]
        distinct_keys[:] = np.sort(hash_table.get_keys()[:, 0])
        ranks = np.empty(hash_table.count, np.int32)
        ranks[hash_table.get_or_insert_ids(distinct_keys)] = np.arange(hash_table.count, dtype=np.int32)
        remap_codes(codes[rows], ranks)
        return Partition(CodedRows(sorted_batch, rows.start, codes[rows], 0, hash_table.count), distinct_keys)

    return parallel_map(
        encode_partition, [slice(*bounds) for bounds in itertools.pairwise(np.unique(offsets).tolist())]
    )


def sort_rows(
    batch: Batch,
    start: int,
    codes: Integers,
    code_count: int,
    keys: Integers,
    sorted_batch: Batch,
    sorted_keys: Integers,
) -> Integers:
    """Copy the rows from `start` and their `keys`, stably sorted by `codes`. Return the offsets of the codes."""
    row_ranges = [slice(*bounds) for bounds in split_row_ranges(len(codes), MIN_ROWS_PER_TASK)]
    chunks = [CodedRows(batch, start + rows.start, codes[rows], 0, code_count) for rows in row_ranges]
    row_counts = np.array(parallel_map(count_group_rows, chunks))
    offsets = (np.cumsum(row_counts.T).reshape(row_counts.T.shape) - row_counts.T).T
    parallel_map(
        lambda i: copy_sorted_rows(chunks[i], offsets[i], sorted_batch, keys[row_ranges[i]], sorted_keys),
        range(len(chunks)),
    )
    return np.append(offsets[0], len(codes))

"""Divides the rows into blocks that are nearly independent of each other: by position, by time or by cluster."""

from typing import NamedTuple

import numpy as np

from streamscore._aggregates.jackknife_blocks import CLUSTER_BLOCK_COUNT
from streamscore._conversion.arrays import Floats, Integers
from streamscore._diagnostics.layout import Partition
from streamscore._diagnostics.nested_bins import NestedBins, assign_bins, find_shift, sample_values

MAX_SERIAL_BLOCKS = 64


class RowBlocks(NamedTuple):
    """Row i is in the bin `keys[indices[i]]` of a `NestedBins` at `level`."""

    level: int
    keys: Integers
    indices: Integers


def get_max_blocks(partition: Partition) -> int:
    return CLUSTER_BLOCK_COUNT if partition == "cluster" else MAX_SERIAL_BLOCKS


def divide_by_position(row_count: int) -> RowBlocks:
    level = (max(row_count - 1, 0) // MAX_SERIAL_BLOCKS).bit_length()
    keys = np.arange(-(-row_count >> level))
    return RowBlocks(level, keys, keys.astype(np.uint8).repeat(1 << level)[:row_count])


def divide_by_time(times: Floats) -> RowBlocks:
    """Divide finite `times` at the multiples of 2 ** `level`, where `level` may be negative."""
    level = int(np.frexp(max(-times.min(), times.max(), 1))[1]) - 53
    keys = np.floor(times * 2.0**-level).astype(np.int64)
    shift = find_shift(sample_values(keys), MAX_SERIAL_BLOCKS)
    indices, distinct_keys = assign_bins(keys >> shift)
    further_shift = find_shift(np.sort(distinct_keys), MAX_SERIAL_BLOCKS)
    block_keys, block_indices = np.unique(distinct_keys >> further_shift, return_inverse=True)
    return RowBlocks(level + shift + further_shift, block_keys, block_indices.astype(np.uint8).take(indices))


def divide_by_cluster(buckets: Integers) -> RowBlocks:
    return RowBlocks(0, np.arange(CLUSTER_BLOCK_COUNT), buckets)


def merge_blocks(partition: Partition, first: NestedBins, first_row_count: int, second: NestedBins) -> NestedBins:
    """Merge the sums of two sets of rows. By position, the blocks of `second` follow those of `first`."""
    if partition == "rows":
        second = second._replace(keys=second.keys + (first_row_count >> second.level))
    return first.merge(second, get_max_blocks(partition))

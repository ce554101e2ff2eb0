# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Partitions a group's rows into a bounded number of jackknife blocks, for variance estimation.

A jackknife block is a bin with one state per output. It covers either contiguous rows or a hash bucket of clusters.
The length of contiguous blocks is a power of two, which doubles when the block count would exceed the limit.
Pre-aggregated rows are assigned to the block that contains their midpoint.
"""

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.math import INFINITY, floor, fmod
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy, memmove, memset
from cython.cimports.streamscore._aggregates.aggregate import Aggregate
from cython.cimports.streamscore._aggregates.batch_kernels import add_rows
from cython.cimports.streamscore._aggregates.bin_array import get_or_insert_bin, reserve_bins
from cython.cimports.streamscore._aggregates.moment_aggregate import merge_state_sequence
from cython.cimports.streamscore._aggregates.moments import is_valid_state, merge_checked, merge_moments
from cython.cimports.streamscore._aggregates.row_kernels import compute_row_states, raise_row_error
from cython.cimports.streamscore._aggregates.structs import (
    COUNT,
    MAX_JACKKNIFE_BLOCKS,
    ROW_BUFFER_SIZE,
    SKIPPED,
    RowKeys,
    StateView,
    StorageShape,
)
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BlockBuffers, RowBlock

from streamscore._aggregates.aggregate import ExportedState, SavedKeys, StateProjection
from streamscore._aggregates.state_schema import StateSchema
from streamscore._conversion.errors import SumOverflowError

CLUSTER_BLOCK_COUNT = MAX_JACKKNIFE_BLOCKS
MIN_SUMMED_ROWS = cython.declare(double, 8)  # of a block; fewer are faster to merge one by one


@cython.final
@cython.cclass
class JackknifeBlocks(Aggregate):
    """One bin array of blocks. The group's moments are merged from the blocks' partial states, in one pass."""

    saved_keys = SavedKeys(bin_counts="part_counts", bins="parts")
    supports_row_updates = updates_moments = is_order_dependent = True

    @staticmethod
    def is_required(schema: StateSchema) -> bool:
        return schema.settings.uncertainty is not None

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_storage_shape(self, output_count: Py_ssize_t) -> StorageShape:
        return StorageShape(value_count=0, bin_array_count=1, bin_width=1 + output_count * self.layout.width)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_batch(self, state: StateView, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        min_block_rows: double = INFINITY if state.clustered else state.min_block_rows
        block_length: double = self.coarsen_blocks(state, stop - start)
        reserve_blocks(state, cython.cast(Py_ssize_t, (stop - start) / max(block_length, min_block_rows)) + 1)
        has_short_blocks: bint = max(block_length, min_block_rows) < MIN_SUMMED_ROWS or (
            stop - start == 1 and not state.clustered
        )
        if has_short_blocks and state.shape.bin_width <= ROW_BUFFER_SIZE:
            return self.add_each_row(state, batch, start, stop)
        byte_count: Py_ssize_t = state.output_count * self.layout.width * cython.sizeof(double)
        partial = cython.cast(p_double, malloc(byte_count))
        if partial == cython.NULL:
            with cython.gil:
                raise MemoryError
        try:
            while start < stop:
                unfilled_rows: double = block_length - fmod(state.bins.row_count, block_length)
                count = cython.cast(Py_ssize_t, min(max(unfilled_rows, min_block_rows), stop - start))
                memset(partial, 0, byte_count)
                add_rows(self.layout, batch, start, start + count, partial)
                if not merge_state_sequence(self.layout, state.moments, partial, state.shape.bin_width - 1):
                    with cython.gil:
                        raise SumOverflowError()
                self.add_to_block(state, get_next_key(state, partial), partial)
                start += count
        finally:
            free(partial)
        if state.clustered:  # the caller groups by cluster, and then calls `assign_cluster`
            self.merge_adjacent_blocks(state, INFINITY)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_each_row(self, state: StateView, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        """Add rows to blocks that are too short to be summed as such."""
        scratch, row_states = cython.declare(BlockBuffers), cython.declare(double[ROW_BUFFER_SIZE])
        partial = cython.declare(double[ROW_BUFFER_SIZE])
        width: Py_ssize_t = self.layout.width
        while start < stop:
            count: Py_ssize_t = min(stop - start, ROW_BUFFER_SIZE // state.shape.bin_width)
            for output in range(state.output_count):
                block: RowBlock = batch.get_block(output, start, count, cython.address(scratch))
                compute_row_states(self.layout, cython.address(block), row_states + output * count * width)
            for i in range(count):
                for output in range(state.output_count):
                    row_state: p_double = row_states + (output * count + i) * width
                    memcpy(partial + output * width, row_state, width * cython.sizeof(double))
                    moments: p_double = state.moments + output * width
                    if not merge_checked(self.layout, moments, row_state, moments):
                        block = batch.get_block(output, start + i, 1, cython.address(scratch))
                        raise_row_error(cython.address(block), 0)
                self.add_to_block(state, get_next_key(state, partial), partial)
            start += count
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve_row(self, state: StateView, keys: pointer[RowKeys]) -> cython.int:
        return reserve_blocks(state, 1)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_row(
        self, state: StateView, row: pointer[RowBlock], row_states: p_double, keys: pointer[RowKeys]
    ) -> cython.int:
        if keys.has_cluster:
            return self.add_to_block(state, keys.cluster_block, row_states)
        self.coarsen_blocks(state, 1)
        return self.add_to_block(state, get_next_key(state, row_states), row_states)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve_merge(self, target: StateView, source: StateView) -> cython.int:
        return reserve_blocks(target, source.bins.size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge_states(self, target: StateView, source: StateView) -> cython.int:
        """Merge clusters by key, or append contiguous blocks."""
        if not source.clustered:
            self.coarsen_blocks(target, source.bins.row_count)
        reserve_blocks(target, 0 if target.bins.size else source.bins.size)
        for i in range(source.bins.size):
            block: p_double = source.bins.data + i * source.shape.bin_width
            self.add_to_block(target, block[0] if source.clustered else get_next_key(target, block + 1), block + 1)
        return 0

    def project_state(self, state: ExportedState, projection: StateProjection) -> ExportedState:
        return state._replace(bins=state.bins.take(np.concatenate([[0], 1 + projection.columns]), axis=1))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rebuild_state(self, state: StateView) -> cython.void:
        row_count: double = 0
        for i in range(state.bins.size):
            row_count += count_rows(state.bins.data + i * state.shape.bin_width + 1)
        state.bins.row_count = row_count
        state.bins.block_length = compute_block_length(row_count) if row_count < 2.0**53 else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_valid(self, state: StateView) -> bint:
        previous_key: double = -1
        for i in range(state.bins.size):
            block: p_double = state.bins.data + i * state.shape.bin_width
            key: double = block[0]
            if not (previous_key < key < MAX_JACKKNIFE_BLOCKS and key == floor(key) and count_rows(block + 1) > 0):
                return False
            for output in range(state.output_count):
                if not is_valid_state(self.layout, block + 1 + output * self.layout.width):
                    return False
            previous_key = key
        return state.bins.row_count == count_rows(state.moments)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_min_block_rows(self, state: StateView) -> double:
        return state.bins.block_length / 2

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def discard_row_order(self, state: StateView) -> cython.void:
        self.merge_adjacent_blocks(state, INFINITY)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def assign_cluster(self, state: StateView, cluster_block: cython.longlong) -> cython.void:
        state.bins.data[0] = cluster_block  # the key of the only block

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_to_block(self, state: StateView, key: double, partial: p_double) -> cython.int:
        """Merge `partial`, which has one moment state for each output, into the block `key`."""
        blocks, width = state.bins, state.shape.bin_width
        if not count_rows(partial):
            return 0
        if blocks.size < blocks.capacity and not (blocks.size and key <= blocks.data[(blocks.size - 1) * width]):
            blocks.data[blocks.size * width] = key
            memcpy(blocks.data + blocks.size * width + 1, partial, (width - 1) * cython.sizeof(double))
            blocks.size += 1
        else:
            self.merge_outputs(state.output_count, get_or_insert_bin(blocks, width, key) + 1, partial)
        blocks.row_count += count_rows(partial)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def merge_outputs(self, output_count: Py_ssize_t, target: p_double, source: p_double) -> cython.void:
        for _ in range(output_count):
            merge_moments(self.layout, target, source, target)
            target, source = target + self.layout.width, source + self.layout.width

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def coarsen_blocks(self, state: StateView, row_count: double) -> double:
        """Coarsen the contiguous blocks if `row_count` more rows would exceed the limit. Return the block length."""
        blocks = state.bins
        if blocks.block_length * MAX_JACKKNIFE_BLOCKS < blocks.row_count + row_count:
            blocks.block_length = compute_block_length(blocks.row_count + row_count)
            self.merge_adjacent_blocks(state, blocks.block_length)
        return blocks.block_length

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def merge_adjacent_blocks(self, state: StateView, block_length: double) -> cython.void:
        """Merge the blocks whose midpoints are in the same range of `block_length` rows."""
        blocks, width = state.bins, state.shape.bin_width
        last_block: p_double = cython.NULL
        preceding_rows: double = 0
        count, blocks.size = blocks.size, 0
        for i in range(count):
            block: p_double = blocks.data + i * width
            key: double = floor((preceding_rows + count_rows(block + 1) / 2) / block_length)
            preceding_rows += count_rows(block + 1)
            if last_block and last_block[0] == key:
                self.merge_outputs(state.output_count, last_block + 1, block + 1)
            else:
                last_block = blocks.data + blocks.size * width
                memmove(last_block, block, width * cython.sizeof(double))
                last_block[0] = key
                blocks.size += 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_block_length(row_count: double) -> double:
    block_length: double = 1
    while row_count > 16 * block_length * MAX_JACKKNIFE_BLOCKS:
        block_length *= 16
    while row_count > block_length * MAX_JACKKNIFE_BLOCKS:
        block_length *= 2
    return block_length


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def count_rows(states: p_double) -> double:
    return states[COUNT] + states[SKIPPED]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_next_key(state: StateView, partial: p_double) -> double:
    """Return the contiguous block that the rows of `partial` are appended to. `state` must already be coarsened."""
    return floor((state.bins.row_count + count_rows(partial) / 2) / state.bins.block_length)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def reserve_blocks(state: StateView, additional_count: Py_ssize_t) -> cython.int:
    size: Py_ssize_t = min(state.bins.size + additional_count, MAX_JACKKNIFE_BLOCKS)
    return reserve_bins(state.bins, state.shape.bin_width, size)

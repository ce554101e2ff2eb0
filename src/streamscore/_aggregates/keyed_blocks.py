# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Further partitions of a group's rows into jackknife blocks, by a key of each row instead of its position.

A time block covers a range whose length is the smallest power of two that leaves at most `MAX_JACKKNIFE_BLOCKS` ranges
occupied, or a single time if there are no more distinct times than that. The ranges nest, so the blocks do not depend
on the order of rows or merges.

A hashed block is one bucket of a numbered partition, with the key `partition * MAX_JACKKNIFE_BLOCKS + bucket`.

Rows without a key are in no block, and a partition is used only if it has every row of its group.
"""

from collections.abc import Mapping

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.math import INFINITY, exp2, fabs, floor, isfinite, log2
from cython.cimports.libc.string import memmove
from cython.cimports.streamscore._aggregates.aggregate import Aggregate
from cython.cimports.streamscore._aggregates.bin_array import count_union_keys, get_or_insert_bin, reserve_bins
from cython.cimports.streamscore._aggregates.moments import is_valid_state, merge_moments
from cython.cimports.streamscore._aggregates.structs import (
    BLOCK_KEY,
    BLOCK_LENGTH,
    BLOCK_STATES,
    COUNT,
    HASHED_BLOCKS,
    MAX_JACKKNIFE_BLOCKS,
    TIME_BLOCKS,
    BinArray,
    RowKeys,
    StateLayout,
    StateView,
    StorageShape,
)
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import RowBlock

from streamscore._aggregates.aggregate import ExportedState, SavedKeys, StateProjection
from streamscore._aggregates.state_schema import StateSchema
from streamscore._conversion.arrays import Array

# The hashed partitions. A cell is the intersection of a block of each other partition. After a roll-up, each key column
# that it removed has a partition, from `FIRST_KEY_PARTITION` on.
CELL_PARTITION, SECOND_CLUSTER_PARTITION, FIRST_KEY_PARTITION = 0, 1, 2
MAX_PARTITIONS = 64
MAX_HASHED_KEY = cython.declare(double, MAX_PARTITIONS * MAX_JACKKNIFE_BLOCKS)


@cython.final
@cython.cclass
class KeyedBlocks(Aggregate):
    """A bin array of time blocks and one of hashed blocks. Batches are added by `_groupby/block_assignment.py`."""

    saved_keys = SavedKeys(bin_counts="keyed_part_counts", bins="keyed_parts")
    supports_row_updates = True

    @staticmethod
    def is_required(schema: StateSchema) -> bool:
        return schema.settings.uncertainty == "serial"

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_storage_shape(self, output_count: Py_ssize_t) -> StorageShape:
        return StorageShape(value_count=0, bin_array_count=2, bin_width=BLOCK_STATES + output_count * self.layout.width)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_batch(self, state: StateView, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        return 0  # `batch` has no keys

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve_row(self, state: StateView, keys: pointer[RowKeys]) -> cython.int:
        return reserve_time_blocks(state, 1) if keys.has_time else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_row(
        self, state: StateView, row: pointer[RowBlock], row_states: p_double, keys: pointer[RowKeys]
    ) -> cython.int:
        if not keys.has_time:
            return 0
        return add_block(self.layout, state, TIME_BLOCKS, keys.time, row_states, self.layout.width)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve_merge(self, target: StateView, source: StateView) -> cython.int:
        blocks, width = target.bins + HASHED_BLOCKS, target.shape.bin_width
        reserve_bins(blocks, width, count_union_keys(blocks, source.bins + HASHED_BLOCKS, width))
        return reserve_time_blocks(target, source.bins[TIME_BLOCKS].size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge_states(self, target: StateView, source: StateView) -> cython.int:
        merge_blocks(self.layout, target, source, TIME_BLOCKS)
        return merge_blocks(self.layout, target, source, HASHED_BLOCKS)

    def project_state(self, state: ExportedState, projection: StateProjection) -> ExportedState:
        columns = np.concatenate([np.arange(BLOCK_STATES), BLOCK_STATES + projection.columns])
        return state._replace(bins=state.bins.take(columns, axis=1))

    def serialize_state(self, state: ExportedState) -> dict[str, Array]:
        return Aggregate.serialize_state(self, state) if len(state.bins) else {}

    def restore_state(self, saved: Mapping[str, object], group_count: int, output_count: int) -> ExportedState:
        if self.saved_keys.bins not in saved:
            saved = {self.saved_keys.bin_counts: np.zeros(2 * group_count), self.saved_keys.bins: ()}
        return Aggregate.restore_state(self, saved, group_count, output_count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_valid(self, state: StateView) -> bint:
        for array_index in range(2):
            blocks: pointer[BinArray] = state.bins + array_index
            length: double = get_block_length(blocks)
            previous_key: double = -INFINITY if array_index == TIME_BLOCKS else -1
            for i in range(blocks.size):
                block: p_double = blocks.data + i * state.shape.bin_width
                key: double = block[BLOCK_KEY]
                is_aligned: bint = key == round_down(key, length) and block[BLOCK_LENGTH] == length
                if not (is_aligned and previous_key < key < INFINITY):
                    return False
                if array_index == HASHED_BLOCKS and (length or key != floor(key) or key >= MAX_HASHED_KEY):
                    return False
                for output in range(state.output_count):
                    if not is_valid_state(self.layout, block + BLOCK_STATES + output * self.layout.width):
                        return False
                previous_key = key
            if length and not (isfinite(length) and length == exp2(floor(log2(length)))):
                return False
        return state.bins[TIME_BLOCKS].size <= MAX_JACKKNIFE_BLOCKS


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def find_block_start(state: StateView, array_index: Py_ssize_t, key: double) -> double:
    """Return the key of the block that a row with `key` belongs to."""
    return round_down(key, get_block_length(state.bins + array_index))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def try_find_block(state: StateView, array_index: Py_ssize_t, key: double) -> p_double:
    """Return the block of `key` if it is at the index that evenly spaced blocks would give it, or else NULL."""
    blocks, width = state.bins + array_index, state.shape.bin_width
    if blocks.size < 2:
        return cython.NULL
    spacing: double = blocks.data[BLOCK_LENGTH] or blocks.data[width + BLOCK_KEY] - blocks.data[BLOCK_KEY]
    index: double = (key - blocks.data[BLOCK_KEY]) / spacing
    if not 0 <= index < blocks.size:
        return cython.NULL
    block: p_double = blocks.data + cython.cast(Py_ssize_t, index) * width
    return block if key == block[BLOCK_KEY] or 0 < key - block[BLOCK_KEY] < block[BLOCK_LENGTH] else cython.NULL


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def add_block(
    layout: pointer[StateLayout],
    state: StateView,
    array_index: Py_ssize_t,
    key: double,
    partial: p_double,
    stride: Py_ssize_t,
) -> cython.int:
    """Merge `partial`, which has a moment state for each output `stride` doubles apart, into the block of `key`."""
    blocks: pointer[BinArray] = state.bins + array_index
    length: double = get_block_length(blocks)
    block: p_double = try_find_block(state, array_index, key)
    for output in range(state.output_count):
        if partial[output * stride + COUNT]:  # the key of a row that is not scored may be invalid
            block = block if block else get_or_insert_bin(blocks, state.shape.bin_width, round_down(key, length))
            block[BLOCK_LENGTH] = length
            moments: p_double = block + BLOCK_STATES + output * layout.width
            merge_moments(layout, moments, partial + output * stride, moments)
    if array_index == TIME_BLOCKS and blocks.size > MAX_JACKKNIFE_BLOCKS:
        coarsen_time_blocks(layout, state, find_next_length(blocks, state.shape.bin_width))
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def merge_blocks(
    layout: pointer[StateLayout], target: StateView, source: StateView, array_index: Py_ssize_t
) -> cython.int:
    blocks, target_blocks = source.bins + array_index, target.bins + array_index
    length: double = get_block_length(blocks)
    reserve_bins(target_blocks, target.shape.bin_width, blocks.size)
    for i in range(blocks.size):
        block: p_double = blocks.data + i * source.shape.bin_width
        add_block(layout, target, array_index, block[BLOCK_KEY], block + BLOCK_STATES, layout.width)
        coarsen_time_blocks(layout, target, length)  # an empty array cannot store a length, so this follows a block
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def reserve_time_blocks(state: StateView, additional_count: Py_ssize_t) -> cython.int:
    size: Py_ssize_t = min(state.bins[TIME_BLOCKS].size + additional_count, MAX_JACKKNIFE_BLOCKS + 1)
    return reserve_bins(state.bins + TIME_BLOCKS, state.shape.bin_width, size)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_block_length(blocks: pointer[BinArray]) -> double:
    return blocks.data[BLOCK_LENGTH] if blocks.size else 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def round_down(time: double, length: double) -> double:
    """Round `time` down to a multiple of `length`, which is 0 or a power of two."""
    if not fabs(time) < 2.0**53 * length:  # any larger time is such a multiple
        return time
    multiple: double = cython.cast(cython.longlong, time / length) * length  # `floor` may be a library call
    return multiple - length if multiple > time else multiple


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def find_next_length(blocks: pointer[BinArray], width: Py_ssize_t) -> double:
    """Return the smallest power of two at which some two of `blocks` are in one range."""
    min_gap: double = INFINITY
    for i in range(1, blocks.size):
        min_gap = min(min_gap, blocks.data[i * width] - blocks.data[(i - 1) * width])
    length: double = exp2(floor(log2(min_gap)))
    while True:
        for i in range(1, blocks.size):
            if round_down(blocks.data[i * width], length) == round_down(blocks.data[(i - 1) * width], length):
                return length
        length *= 2


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def coarsen_time_blocks(layout: pointer[StateLayout], state: StateView, length: double) -> cython.void:
    """Merge the time blocks that are in the same range of `length`, unless they are that long already."""
    blocks, width = state.bins + TIME_BLOCKS, state.shape.bin_width
    if length <= get_block_length(blocks):
        return
    last_block: p_double = cython.NULL
    count, blocks.size = blocks.size, 0
    for i in range(count):
        block: p_double = blocks.data + i * width
        key: double = round_down(block[BLOCK_KEY], length)
        if last_block and last_block[BLOCK_KEY] == key:
            for output in range(state.output_count):
                offset: Py_ssize_t = BLOCK_STATES + output * layout.width
                merge_moments(layout, last_block + offset, block + offset, last_block + offset)
        else:
            last_block = blocks.data + blocks.size * width
            memmove(last_block, block, width * cython.sizeof(double))
            last_block[BLOCK_KEY], last_block[BLOCK_LENGTH] = key, length
            blocks.size += 1

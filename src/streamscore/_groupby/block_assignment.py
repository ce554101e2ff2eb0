# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Kernels that add rows or whole groups to the `KeyedBlocks` of a private `StateArray`, and not to its moments."""

import cython
import numpy as np
from cython import Py_ssize_t, address, bint, double, p_double, p_longlong, p_ulonglong, pointer, ulonglong
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import INFINITY, exp2, floor, log2
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.batch_kernels import add_rows
from cython.cimports.streamscore._aggregates.keyed_blocks import (
    add_block,
    coarsen_time_blocks,
    find_block_start,
    get_block_length,
    merge_blocks,
    reserve_time_blocks,
    try_find_block,
)
from cython.cimports.streamscore._aggregates.moments import merge_moments
from cython.cimports.streamscore._aggregates.plan import get_double_pointer
from cython.cimports.streamscore._aggregates.row_kernels import compute_row_states
from cython.cimports.streamscore._aggregates.structs import (
    BLOCK_KEY,
    BLOCK_STATES,
    COUNT,
    HASHED_BLOCKS,
    MAX_JACKKNIFE_BLOCKS,
    ROW_BUFFER_SIZE,
    TIME_BLOCKS,
    BlockRange,
    GroupState,
    StateLayout,
    StateView,
)
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer
from cython.cimports.streamscore._groupby.partitions import get_partition
from cython.cimports.streamscore._groupby.state_array import StateArray

from streamscore._aggregates.keyed_blocks import CELL_PARTITION, FIRST_KEY_PARTITION, MAX_PARTITIONS, KeyedBlocks
from streamscore._conversion.arrays import Array, Floats, Integers
from streamscore._groupby.partitions import PRIMARY_PARTITION, TIME_PARTITION, list_partitions

CELLS, TIMES = cython.declare(Py_ssize_t, CELL_PARTITION), cython.declare(Py_ssize_t, TIME_PARTITION)
PRIMARY = cython.declare(Py_ssize_t, PRIMARY_PARTITION)
MIN_RUN_ROWS = cython.declare(Py_ssize_t, 16)  # of one block, from which summing them together is faster
MAX_BUFFER_ROWS = cython.declare(Py_ssize_t, 64)  # few enough that a run is soon noticed


def add_rows_to_blocks(
    states: StateArray, batch: Batch, keys: Floats, are_times: bint, offsets: Integers, first_group_id: Py_ssize_t
) -> None:
    """Add validated rows of `batch` to the time blocks or the hashed blocks that their `keys` select.

    The rows from `offsets[i]` to `offsets[i + 1]` belong to the group `first_group_id + i`.
    """
    group_count: Py_ssize_t = len(offsets) - 1
    if not (first_group_id + group_count <= states.group_count and offsets[group_count] <= batch.row_count):
        limits = f"row_count={batch.row_count} or group_count={states.group_count}"
        raise IndexError(f"offsets={offsets} with first_group_id={first_group_id} exceed {limits}")
    offset_data = cython.cast(p_longlong, get_data_pointer(offsets, cnp.NPY_INT64, group_count + 1))
    key_data = cython.cast(p_double, get_data_pointer(keys, cnp.NPY_DOUBLE, batch.row_count))
    aggregate_index: Py_ssize_t = states.plan.get_aggregate_index(KeyedBlocks)
    array_index: Py_ssize_t = TIME_BLOCKS if are_times else HASHED_BLOCKS
    layout, width = states.layout, states.layout.width
    buffer_rows: Py_ssize_t = max(min(ROW_BUFFER_SIZE // (width * states.output_count), MAX_BUFFER_ROWS), 1)
    buffer = np.empty((states.output_count, buffer_rows, width))
    row_states: p_double = get_double_pointer(buffer)
    with cython.nogil:
        for i in range(group_count):
            state: GroupState = states.get_state(aggregate_index, first_group_id + i)
            start, stop = offset_data[i], offset_data[i + 1]
            reserve_time_blocks(address(state), stop - start if are_times else 0)
            are_all_scored: bint = are_times and state.moments[COUNT] == stop - start
            min_length: double = estimate_block_length(key_data + start, stop - start) if are_all_scored else 0
            while start < stop:
                count: Py_ssize_t = count_run_rows(address(state), array_index, key_data + start, stop - start)
                if count >= MIN_RUN_ROWS:
                    memset(row_states, 0, states.output_count * width * cython.sizeof(double))
                    add_rows(layout, batch, start, start + count, row_states)
                    add_block(layout, address(state), array_index, key_data[start], row_states, width)
                else:
                    count = min(buffer_rows, stop - start)
                    add_each_row(layout, address(state), array_index, batch, key_data, start, count, row_states)
                coarsen_time_blocks(layout, address(state), min_length)
                start += count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def estimate_block_length(times: p_double, count: Py_ssize_t) -> double:
    """Return a lower bound on the block length of `times`, or 0. With it, sorted times form runs from the start."""
    step: Py_ssize_t = (count - 1) // MAX_JACKKNIFE_BLOCKS
    min_gap: double = INFINITY
    for i in range(MAX_JACKKNIFE_BLOCKS if step else 0):
        min_gap = min(min_gap, times[(i + 1) * step] - times[i * step])
    return 2 * exp2(floor(log2(min_gap))) if 0 < min_gap < INFINITY else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def count_run_rows(state: StateView, array_index: Py_ssize_t, keys: p_double, max_count: Py_ssize_t) -> Py_ssize_t:
    """Return the number of leading `keys` that are in the same block as the first."""
    count: Py_ssize_t = 1
    low: double = find_block_start(state, array_index, keys[0])
    high: double = low + get_block_length(state.bins + array_index)
    while count < max_count and (low < keys[count] < high or keys[count] == low):
        count += 1
    return count


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def add_each_row(
    layout: pointer[StateLayout],
    state: StateView,
    array_index: Py_ssize_t,
    batch: Batch,
    keys: p_double,
    start: Py_ssize_t,
    count: Py_ssize_t,
    row_states: p_double,
) -> cython.int:
    """Add `count` rows from `start`, each to its own block. `row_states` is scratch space for their states."""
    scratch, targets = cython.declare(BlockBuffers), cython.declare(p_double[BLOCK_ROWS])
    width: Py_ssize_t = layout.width
    # Separate loops let the searches overlap. The last one inserts blocks, which moves the others.
    for i in range(count):
        targets[i] = try_find_block(state, array_index, keys[start + i])
    for output in range(state.output_count):
        block: RowBlock = batch.get_block(output, start, count, address(scratch))
        compute_row_states(layout, address(block), row_states + output * count * width)
        for i in range(count):
            if targets[i]:
                moments: p_double = targets[i] + BLOCK_STATES + output * width
                merge_moments(layout, moments, row_states + (output * count + i) * width, moments)
    for i in range(count):
        if not targets[i]:
            add_block(layout, state, array_index, keys[start + i], row_states + i * width, count * width)
    return 0


def merge_keyed_blocks(target: StateArray, source: StateArray) -> None:
    """Merge the keyed blocks of all the groups of `source` into the first group of `target`."""
    index: Py_ssize_t = target.plan.get_aggregate_index(KeyedBlocks)
    target_state: GroupState = target.get_state(index, 0)
    for group_id in range(source.group_count):
        source_state: GroupState = source.get_state(index, group_id)
        merge_blocks(target.layout, address(target_state), address(source_state), TIME_BLOCKS)
        merge_blocks(target.layout, address(target_state), address(source_state), HASHED_BLOCKS)


def partition_by_groups(
    target: StateArray,
    source: StateArray,
    target_ids: Integers,
    key_hashes: Array,
    group_hashes: Array,
    salt: ulonglong,
) -> None:
    """Replace the hashed blocks of `target`, into whose group `target_ids[i]` the group i of `source` was merged.

    Each column of `key_hashes` gives a new partition, with a hash for each group of `source`. The cells are the finest
    blocks of `source`, hashed with `group_hashes`, and also with `salt` if their keys are only positions.
    """
    index: Py_ssize_t = target.plan.get_aggregate_index(KeyedBlocks)
    first_partition: Py_ssize_t = max(FIRST_KEY_PARTITION, max(list_partitions(source)) + 1)
    column_count: Py_ssize_t = key_hashes.shape[1]
    added_count: Py_ssize_t = min(column_count, MAX_PARTITIONS - first_partition)
    id_data = cython.cast(p_longlong, get_data_pointer(target_ids, cnp.NPY_INT64, source.group_count))
    key_data = cython.cast(p_ulonglong, get_data_pointer(key_hashes, cnp.NPY_UINT64, source.group_count * column_count))
    hash_data = cython.cast(p_ulonglong, get_data_pointer(group_hashes, cnp.NPY_UINT64, source.group_count))
    layout, width = target.layout, target.layout.width
    for group_id in range(target.group_count):
        target.get_state(index, group_id).bins[HASHED_BLOCKS].size = 0
    with cython.nogil:
        for group_id in range(source.group_count):
            state: GroupState = target.get_state(index, id_data[group_id])
            source_state: GroupState = source.get_state(index, group_id)
            for i in range(source_state.bins[HASHED_BLOCKS].size):
                block: p_double = source_state.bins[HASHED_BLOCKS].data + i * source_state.shape.bin_width
                if block[BLOCK_KEY] >= MAX_JACKKNIFE_BLOCKS:  # not a cell
                    add_block(layout, address(state), HASHED_BLOCKS, block[BLOCK_KEY], block + BLOCK_STATES, width)
            for i in range(added_count):
                bucket: ulonglong = key_data[group_id * column_count + i] % MAX_JACKKNIFE_BLOCKS
                key: double = (first_partition + i) * MAX_JACKKNIFE_BLOCKS + bucket
                add_block(layout, address(state), HASHED_BLOCKS, key, source_state.moments, width)
            blocks: BlockRange = get_partition(source, index, group_id, CELLS)
            blocks = blocks if blocks.count > 1 else get_partition(source, index, group_id, TIMES)
            seed: ulonglong = hash_data[group_id] + (0 if blocks.count > 1 or source.clustered else salt)
            blocks = blocks if blocks.count > 1 else get_partition(source, index, group_id, PRIMARY)
            for i in range(blocks.count):
                key = hash_block(seed, blocks.keys[i * blocks.stride]) % MAX_JACKKNIFE_BLOCKS
                add_block(layout, address(state), HASHED_BLOCKS, key, blocks.states + i * blocks.stride, width)


def hash_cells(buckets: Integers, times: Floats | None) -> Floats:
    """Return the cell of each row, from the int64 index `buckets` of its clusters' buckets and from its time."""
    row_count: Py_ssize_t = len(buckets)
    cells = np.empty(row_count)
    bucket_data = cython.cast(p_longlong, get_data_pointer(buckets, cnp.NPY_INT64, row_count))
    cell_data: p_double = get_double_pointer(cells)
    time_data = cython.cast(p_double, cython.NULL)
    if times is not None:
        time_data = cython.cast(p_double, get_data_pointer(times, cnp.NPY_DOUBLE, row_count))
    with cython.nogil:
        for i in range(row_count):
            cell_data[i] = hash_block(bucket_data[i], time_data[i] if time_data else 0) % MAX_JACKKNIFE_BLOCKS
    return cells


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def hash_block(seed: ulonglong, key: double) -> ulonglong:
    multiplier: ulonglong = 0x9E3779B97F4A7C15
    hash_value: ulonglong = 0
    memcpy(address(hash_value), address(key), cython.sizeof(double))
    for _ in range(3):
        hash_value = ((hash_value ^ hash_value >> 32) + seed) * multiplier + 1
    return hash_value >> 32

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Reads the partitions of a group's rows into jackknife blocks, whichever aggregate stores them."""

import cython
from cython import Py_ssize_t, double, pointer
from cython.cimports.streamscore._aggregates.structs import (
    BLOCK_LENGTH,
    BLOCK_STATES,
    COUNT,
    HASHED_BLOCKS,
    MAX_JACKKNIFE_BLOCKS,
    TIME_BLOCKS,
    BinArray,
    BlockRange,
    GroupState,
)
from cython.cimports.streamscore._groupby.state_array import StateArray

from streamscore._aggregates.keyed_blocks import MAX_PARTITIONS, KeyedBlocks

# The blocks of `JackknifeBlocks`, and the time blocks. Any other number is a hashed partition of `KeyedBlocks`.
PRIMARY_PARTITION, TIME_PARTITION = -2, -1
PRIMARY, TIME = cython.declare(Py_ssize_t, PRIMARY_PARTITION), cython.declare(Py_ssize_t, TIME_PARTITION)


def list_partitions(states: StateArray) -> set[int]:
    """Return the partitions of which any group of `states` has a block."""
    if not KeyedBlocks.is_required(states.plan):
        return {PRIMARY_PARTITION}
    index: Py_ssize_t = states.plan.get_aggregate_index(KeyedBlocks)
    has_time: cython.bint = False
    hashed_mask: cython.ulonglong = 0
    for group_id in range(states.group_count):
        state: GroupState = states.get_state(index, group_id)
        has_time |= state.bins[TIME_BLOCKS].size > 0
        for i in range(state.bins[HASHED_BLOCKS].size):
            key = cython.cast(Py_ssize_t, state.bins[HASHED_BLOCKS].data[i * state.shape.bin_width])
            hashed_mask |= cython.cast(cython.ulonglong, 1) << key // MAX_JACKKNIFE_BLOCKS
    partitions = {PRIMARY_PARTITION, TIME_PARTITION} if has_time else {PRIMARY_PARTITION}
    for i in range(cython.cast(Py_ssize_t, MAX_PARTITIONS)):
        if hashed_mask >> i & 1:
            partitions.add(i)
    return partitions


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_partition(
    states: StateArray, aggregate_index: Py_ssize_t, group_id: Py_ssize_t, partition: Py_ssize_t
) -> BlockRange:
    """Return the blocks of `partition`, or none unless they have all the scored rows of the group.

    `aggregate_index` is that of `KeyedBlocks`, if the plan has it.
    """
    if partition == PRIMARY:
        state: GroupState = states.get_state(states.plan.lead_index, group_id)
        return BlockRange(state.bins.data, state.bins.data + 1, state.bins.size, state.shape.bin_width, False)
    state = states.get_state(aggregate_index, group_id)
    bins: pointer[BinArray] = state.bins + (TIME_BLOCKS if partition == TIME else HASHED_BLOCKS)
    stride: Py_ssize_t = state.shape.bin_width
    start, stop = cython.declare(Py_ssize_t, 0), cython.declare(Py_ssize_t, bins.size)
    if partition != TIME:
        while start < stop and bins.data[start * stride] < partition * MAX_JACKKNIFE_BLOCKS:
            start += 1
        while start < stop and bins.data[(stop - 1) * stride] >= (partition + 1) * MAX_JACKKNIFE_BLOCKS:
            stop -= 1
    for output in range(states.output_count):
        offset: Py_ssize_t = output * states.layout.width + COUNT
        row_count: double = 0
        for i in range(start, stop):
            row_count += bins.data[i * stride + BLOCK_STATES + offset]
        stop = stop if row_count == state.moments[offset] else start
    has_exact_times: cython.bint = partition == TIME and start < stop and not bins.data[BLOCK_LENGTH]
    keys = bins.data + start * stride
    return BlockRange(keys, keys + BLOCK_STATES, stop - start, stride, has_exact_times)

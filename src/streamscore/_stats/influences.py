# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The influence of each jackknife block on a metric: the change in the metric when that block is omitted."""

from typing import NamedTuple

import cython
import numpy as np
from cython import Py_ssize_t, address, double, p_double
from cython.cimports.libc.string import memset
from cython.cimports.streamscore._aggregates.moments import merge_moments
from cython.cimports.streamscore._aggregates.plan import AggregationPlan, get_double_pointer
from cython.cimports.streamscore._aggregates.structs import COUNT, MAX_JACKKNIFE_BLOCKS, MAX_WIDTH, WEIGHT, BlockRange
from cython.cimports.streamscore._groupby.partitions import get_partition
from cython.cimports.streamscore._groupby.state_array import StateArray

from streamscore._aggregates.keyed_blocks import KeyedBlocks
from streamscore._conversion.arrays import Booleans, Floats, Integers
from streamscore._groupby.partitions import PRIMARY_PARTITION


class Influences(NamedTuple):
    """The blocks of one partition, of which group i has those from `offsets[i]` to `offsets[i + 1]`."""

    offsets: Integers
    has_exact_times: Booleans  # for each group, whether each block is a single time
    keys: Floats
    # These have the shape (outputs, blocks).
    values: Floats
    weight_fractions: Floats  # of the group's weight
    row_counts: Floats


def compute_influences(
    states: StateArray, name: str, partition: Py_ssize_t, groups: slice, min_blocks: Py_ssize_t
) -> Influences:
    """Return the influences on the metric `name` in the `groups`. A group with under `min_blocks` blocks has none."""
    metric_index: Py_ssize_t = states.plan.get_metric_index(name)
    aggregate_index: Py_ssize_t = 0 if partition == PRIMARY_PARTITION else states.plan.get_aggregate_index(KeyedBlocks)
    start: Py_ssize_t = groups.start
    group_count: Py_ssize_t = groups.stop - start
    offset_array, exact_array = np.zeros(group_count + 1, np.int64), np.zeros(group_count, np.uint8)
    offsets: cython.longlong[::1] = offset_array
    has_exact_times: cython.uchar[::1] = exact_array
    for i in range(group_count):
        blocks: BlockRange = get_partition(states, aggregate_index, start + i, partition)
        offsets[i + 1] = offsets[i] + (blocks.count if blocks.count >= min_blocks else 0)
        has_exact_times[i] = blocks.has_exact_times
    block_count: Py_ssize_t = offsets[group_count]
    key_array, fields = np.empty(block_count), np.empty((3, states.output_count, block_count))
    workspace = np.empty((MAX_JACKKNIFE_BLOCKS + 1, states.layout.width))
    keys, field_data, suffix_states = (
        get_double_pointer(key_array),
        get_double_pointer(fields),
        get_double_pointer(workspace),
    )
    with cython.nogil:
        for i in range(group_count):
            if offsets[i] == offsets[i + 1]:
                continue
            blocks = get_partition(states, aggregate_index, start + i, partition)
            for j in range(blocks.count):
                keys[offsets[i] + j] = blocks.keys[j * blocks.stride]
            for output in range(states.output_count):
                out: p_double = field_data + output * block_count + offsets[i]
                write_block_influences(
                    states.plan, metric_index, blocks, suffix_states, out, states.output_count * block_count
                )
                blocks.states += states.layout.width
    return Influences(offset_array, exact_array.view(bool), key_array, *fields)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def write_block_influences(
    plan: AggregationPlan,
    metric_index: Py_ssize_t,
    blocks: BlockRange,
    suffix_states: p_double,
    out: p_double,
    field_stride: Py_ssize_t,
) -> cython.void:
    """Write the influence, the weight fraction and the row count of block j to `out[j]`, `field_stride` apart.

    `suffix_states` is scratch space for one more state than there are blocks.
    """
    prefix_state, leave_out_state = cython.declare(double[MAX_WIDTH]), cython.declare(double[MAX_WIDTH])
    layout, width = address(plan.layout), plan.layout.width
    memset(suffix_states + blocks.count * width, 0, width * cython.sizeof(double))
    for j in range(blocks.count - 1, -1, -1):
        suffix: p_double = suffix_states + j * width
        merge_moments(layout, blocks.states + j * blocks.stride, suffix + width, suffix)
    full_value: double = plan.evaluate_state(metric_index, suffix_states)
    memset(prefix_state, 0, width * cython.sizeof(double))
    for j in range(blocks.count):
        block: p_double = blocks.states + j * blocks.stride
        merge_moments(layout, prefix_state, suffix_states + (j + 1) * width, leave_out_state)
        out[j] = full_value - plan.evaluate_state(metric_index, leave_out_state) if block[COUNT] else 0
        out[field_stride + j], out[2 * field_stride + j] = block[WEIGHT] / suffix_states[WEIGHT], block[COUNT]
        merge_moments(layout, prefix_state, block, prefix_state)

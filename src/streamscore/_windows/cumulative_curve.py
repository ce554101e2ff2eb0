# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Cumulative curves, with or without decay."""

import cython
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.string import memset
from cython.cimports.streamscore._aggregates.batch_kernels import add_block, add_rows, are_all_rows_valid
from cython.cimports.streamscore._aggregates.moments import (
    accumulate_states,
    finalize_shifted_sums,
    has_out_of_domain_rows,
)
from cython.cimports.streamscore._aggregates.plan import get_double_pointer
from cython.cimports.streamscore._aggregates.row_kernels import compute_row_states, get_row_buffer_capacity
from cython.cimports.streamscore._aggregates.structs import COUNT, LANES, MAX_TILE_ROWS, ROW_BUFFER_SIZE, StateLayout
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BlockBuffers, RowBlock
from cython.cimports.streamscore._windows.curves import Curve
from cython.cimports.streamscore._windows.tiled_curve import compute_window_sums

from streamscore._conversion.arrays import Floats
from streamscore._groupby.state_array import StateArray
from streamscore._groupby.ungrouped_aggregate import aggregate_row_ranges, merge_partials
from streamscore._threads import parallel_map, split_row_ranges

MIN_VALUES_PER_TASK = 1 << 17  # minimum values per task that amortize thread startup


def record_cumulative_curve(curve: Curve, batch: Batch, initial_states: Floats) -> StateArray:
    """Record a curve that continues from `initial_states`. Return the state of `batch` alone."""
    ranges = split_row_ranges(batch.row_count, MIN_VALUES_PER_TASK // batch.output_count)
    partials = aggregate_row_ranges(curve.plan, batch, ranges)
    is_compatible = len(initial_states) == batch.output_count
    start_states = [initial_states if is_compatible else curve.plan.create_empty(batch.output_count)]
    for partial in partials:
        start_states.append(curve.plan.merge_states([start_states[-1], partial.get_moment_states()[0]]))
    tasks = range(len(ranges))
    parallel_map(lambda i: record_cumulative_range(curve, batch, ranges[i][0], ranges[i][1], start_states[i]), tasks)
    return merge_partials(partials)


@cython.cfunc
@cython.exceptval(-1, check=False)
def record_cumulative_range(
    curve: Curve, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t, states: Floats
) -> cython.int:
    """Record the points in rows `start:stop`, continuing from `states`, which is modified in place."""
    layout: pointer[StateLayout] = cython.address(curve.plan.layout)
    state: p_double = get_double_pointer(states)
    with cython.nogil:
        if curve.every < LANES:
            for output in range(batch.output_count):
                record_cumulative_output(curve, batch, output, start, stop, state + output * layout.width)
            return 0
        while curve.get_next_point_row(start) < stop:
            row: Py_ssize_t = curve.get_next_point_row(start)
            add_rows(layout, batch, start, row + 1, state)
            for output in range(batch.output_count):
                curve.record(output, row, 1, state + output * layout.width)
            start = row + 1
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def record_cumulative_output(
    curve: Curve, batch: Batch, output: Py_ssize_t, start: Py_ssize_t, stop: Py_ssize_t, state: p_double
) -> cython.int:
    scratch = cython.declare(BlockBuffers)
    row_states = cython.declare(double[ROW_BUFFER_SIZE])
    layout: pointer[StateLayout] = cython.address(curve.plan.layout)
    tile_rows: Py_ssize_t = min(get_row_buffer_capacity(layout), MAX_TILE_ROWS)
    while tile_rows > 8 and tile_rows * layout.decay_rate > 0.25:
        tile_rows //= 2
    while start < stop:
        block: RowBlock = batch.get_block(output, start, min(stop - start, tile_rows), cython.address(scratch))
        if try_compute_tile_states(layout, state, cython.address(block), row_states):
            add_block(layout, cython.address(block), state)
        else:
            compute_row_states(layout, cython.address(block), row_states)
            accumulate_states(layout, state, row_states, block.count)
        curve.record(output, start, block.count, row_states)
        start += block.count
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def try_compute_tile_states(
    layout: pointer[StateLayout], state: p_double, block: pointer[RowBlock], out: p_double
) -> bint:
    """Compute each row's cumulative state from shifted sums, without merges.

    Return false unless all rows are valid and in domain, and `state` outweighs `block`.
    """
    if layout.has_domain_markers:
        if has_out_of_domain_rows(layout, state):
            return False
        memset(out, 0, block.count * layout.width * cython.sizeof(double))  # clear stale domain markers
    if not (are_all_rows_valid(block) and compute_window_sums(layout, state, block, 0, 0.5, out)):
        return False
    if layout.has_domain_markers and has_out_of_domain_rows(layout, out + (block.count - 1) * layout.width):
        return False
    for i in range(block.count):
        out[i * layout.width + COUNT] = state[COUNT] + i + 1
    finalize_shifted_sums(layout, out, block.count)
    return True

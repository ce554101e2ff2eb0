# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Rolling curves computed one tile of rows at a time, with additions instead of a queue's three merges per row.

The windows that end within one tile share a core of complete tiles, which a queue aggregates. They differ only in the
edge: some leading rows before the core, and some rows of the tile itself.

    ... leading rows | core | tile ...

Edge rows are accumulated as sums shifted by the core's means. Each window's edge is a suffix of the leading rows and a
prefix of the tile, so nothing is subtracted.
"""

import cython
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.batch_kernels import add_block
from cython.cimports.streamscore._aggregates.moments import finalize_shifted_sums
from cython.cimports.streamscore._aggregates.row_kernels import (
    evaluate_term,
    get_underflow_sentinel,
    get_variable_values,
)
from cython.cimports.streamscore._aggregates.structs import (
    CENTER,
    COUNT,
    M2,
    MAX_TILE_ROWS,
    MAX_WIDTH,
    MEAN,
    MOMENT_WIDTH,
    SHIFTED_SQUARE_SUM,
    SHIFTED_SUM,
    SUMS,
    WEIGHT,
    StateLayout,
)
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock
from cython.cimports.streamscore._windows.curves import Curve
from cython.cimports.streamscore._windows.two_stacks import TwoStacksQueue


@cython.cfunc
@cython.exceptval(-1, check=False)
def record_tiled_curve(
    curve: Curve, batch: Batch, output: Py_ssize_t, start: Py_ssize_t, stop: Py_ssize_t, window: Py_ssize_t
) -> Py_ssize_t:
    """Record the points in rows `start:stop`. Requires that no row is skipped and `window` rows precede `start`.

    Return the first unprocessed row, which is `stop` unless an edge outweighed its core.
    """
    scratch, edge_buffers = cython.declare(BlockBuffers), cython.declare(BlockBuffers)
    scratch_pointer: pointer[BlockBuffers] = cython.address(scratch)
    core = cython.declare(double[MAX_WIDTH])
    layout: pointer[StateLayout] = cython.address(curve.plan.layout)
    tile_rows: Py_ssize_t = window // max(4, (window + MAX_TILE_ROWS - 1) // MAX_TILE_ROWS)  # minimizes the remainder
    tile_queue: TwoStacksQueue = TwoStacksQueue(curve.plan, window // tile_rows - 1, 0)
    lead_count: Py_ssize_t = window - 1 - tile_queue.max_size * tile_rows
    edge = cython.declare(RowBlock)
    edge.y, edge.p, edge.w = edge_buffers.y, edge_buffers.p, edge_buffers.w
    shifted_sums = cython.cast(p_double, calloc(tile_rows * layout.width, cython.sizeof(double)))
    if shifted_sums == cython.NULL:
        raise MemoryError
    fill_strided(window, tile_rows, shifted_sums + COUNT, layout.width)
    tile_start: Py_ssize_t = start - tile_queue.max_size * tile_rows
    try:
        with cython.nogil:
            while tile_start < stop:
                count: Py_ssize_t = min(tile_rows, stop - tile_start)
                if tile_start >= start and curve.get_next_point_row(tile_start) < tile_start + count:
                    tile_queue.compute_total(core)
                    edge.count = 0
                    lead: RowBlock = batch.get_block(output, tile_start - window + 1, lead_count, scratch_pointer)
                    append_rows(cython.address(edge), lead)
                    append_rows(cython.address(edge), batch.get_block(output, tile_start, count, scratch_pointer))
                    if not compute_window_sums(layout, core, cython.address(edge), lead_count, 2, shifted_sums):
                        break
                    finalize_shifted_sums(layout, shifted_sums, count)
                    curve.record(output, tile_start, count, shifted_sums)
                block: RowBlock = batch.get_block(output, tile_start, count, scratch_pointer)
                memset(core, 0, layout.width * cython.sizeof(double))
                add_block(layout, cython.address(block), core)
                tile_queue.push(core, 0)
                tile_start += count
    finally:
        free(shifted_sums)
    return tile_start


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def append_rows(edge: pointer[RowBlock], rows: RowBlock) -> cython.void:
    byte_count: Py_ssize_t = rows.count * cython.sizeof(double)
    memcpy(edge.y + edge.count, rows.y, byte_count)
    memcpy(edge.p + edge.count, rows.p, byte_count)
    memcpy(edge.w + edge.count, rows.w, byte_count)
    edge.count, edge.weighted = edge.count + rows.count, rows.weighted


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def compute_window_sums(
    layout: pointer[StateLayout],
    core: p_double,
    edge: pointer[RowBlock],
    lead_count: Py_ssize_t,
    max_weight_ratio: double,
    shifted_sums: p_double,
) -> bint:
    """Compute the shifted sums of the window ending at each row of `edge` after the first `lead_count`.

    If `lead_count` is 0, the windows are cumulative. Return false if an edge weighs more than `max_weight_ratio` times
    `core`, whose means would then be inaccurate centers.
    """
    values, deviations = cython.declare(double[BLOCK_ROWS]), cython.declare(double[BLOCK_ROWS])
    width: Py_ssize_t = layout.width
    window_count: Py_ssize_t = edge.count - lead_count
    if edge.weighted or not lead_count:
        reduce_windows(layout, edge.w, lead_count, window_count, core[WEIGHT], shifted_sums + WEIGHT, False)
        max_weight: double = (1 + max_weight_ratio) * core[WEIGHT] * (1 - window_count * layout.row_decay_fraction)
        for i in range(window_count):
            if not shifted_sums[i * width + WEIGHT] <= max_weight:
                return False
    else:
        fill_strided(core[WEIGHT] + lead_count + 1, window_count, shifted_sums + WEIGHT, width)

    for j in range(layout.term_count):
        evaluate_term(layout.terms + j, edge.y, edge.p, values, edge.count)
        offset: Py_ssize_t = get_term_offset(layout, j)
        if j >= layout.sum_count:
            reduce_windows(layout, values, lead_count, window_count, core[offset], shifted_sums + offset, True)
            continue
        for i in range(edge.count if edge.weighted else 0):
            values[i] *= edge.w[i]
        for i in range(edge.count if core[offset] == 0 else 0):
            values[i] = values[i] if values[i] else get_underflow_sentinel(layout.terms + j, edge.y + i, edge.p + i, 1)
        reduce_windows(layout, values, lead_count, window_count, core[offset], shifted_sums + offset, False)

    for j in range(layout.moment_count):
        offset = layout.moments + j * MOMENT_WIDTH
        x: p_double = get_variable_values(layout.variables[j], edge, values)
        center, mean_low = core[offset + MEAN], core[offset + MEAN + 1]
        for i in range(edge.count):
            deviation: double = x[i] - center
            deviations[i] = deviation * edge.w[i]
            values[i] = deviation * deviations[i]
        out: p_double = shifted_sums + offset
        core_sum: double = core[WEIGHT] * mean_low
        core_square_sum: double = core[offset + M2] + core[WEIGHT] * mean_low * mean_low
        fill_strided(center, window_count, out + CENTER, width)
        reduce_windows(layout, deviations, lead_count, window_count, core_sum, out + SHIFTED_SUM, False)
        reduce_windows(layout, values, lead_count, window_count, core_square_sum, out + SHIFTED_SQUARE_SUM, False)

    if layout.cross:
        y_mean, p_mean = core + layout.moments + MEAN, core + layout.moments + MOMENT_WIDTH + MEAN
        for i in range(edge.count):
            values[i] = (edge.y[i] - y_mean[0]) * (edge.p[i] - p_mean[0]) * edge.w[i]
        core_cross: double = core[layout.cross] + core[WEIGHT] * y_mean[1] * p_mean[1]
        reduce_windows(layout, values, lead_count, window_count, core_cross, shifted_sums + layout.cross, False)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_term_offset(layout: pointer[StateLayout], index: Py_ssize_t) -> Py_ssize_t:
    """Return the offset in a state of the sum or maximum of term `index`."""
    return SUMS + 2 * index if index < layout.sum_count else layout.maxima + index - layout.sum_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def fill_strided(value: double, count: Py_ssize_t, out: p_double, stride: Py_ssize_t) -> cython.void:
    for i in range(count):
        out[i * stride] = value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def reduce_windows(
    layout: pointer[StateLayout],
    x: p_double,
    lead_count: Py_ssize_t,
    count: Py_ssize_t,
    initial: double,
    out: p_double,
    is_maximum: bint,
) -> cython.void:
    """Set window i of `out` to the sum or maximum of `initial` and `x[min(i, lead_count) : lead_count + i + 1]`."""
    suffixes, prefixes = cython.declare(double[BLOCK_ROWS]), cython.declare(double[BLOCK_ROWS])
    width: Py_ssize_t = layout.width
    suffixes[lead_count] = suffix = prefix = -INFINITY if is_maximum else 0.0
    if layout.decay_rate:
        factors: p_double = layout.decay + BLOCK_ROWS - 2  # factors[-i] is the decay over i + 1 rows
        for i in range(count):
            prefix = prefix * factors[0] + x[i]
            out[i * width] = initial * factors[-i] + prefix
        return
    paired_count: Py_ssize_t = min(lead_count, count)
    for i in range(paired_count):  # interleave two independent dependency chains
        suffixes[lead_count - 1 - i] = suffix = reduce_pair(suffix, x[lead_count - 1 - i], is_maximum)
        prefixes[i] = prefix = reduce_pair(prefix, x[lead_count + i], is_maximum)
    for i in range(lead_count - 1 - paired_count, -1, -1):
        suffixes[i] = suffix = reduce_pair(suffix, x[i], is_maximum)
    for i in range(paired_count):
        out[i * width] = reduce_pair(initial, reduce_pair(prefixes[i], suffixes[i], is_maximum), is_maximum)
    for i in range(paired_count, count):
        prefix = reduce_pair(prefix, x[lead_count + i], is_maximum)
        out[i * width] = reduce_pair(initial, prefix, is_maximum)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def reduce_pair(a: double, b: double, is_maximum: bint) -> double:
    return max(a, b) if is_maximum else a + b

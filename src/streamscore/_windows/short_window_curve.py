# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Rolling curves for short windows. Each window is summed from scratch, in loops vectorized across windows."""

import cython
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.moments import finalize_shifted_sums, is_off_center
from cython.cimports.streamscore._aggregates.row_kernels import (
    evaluate_term,
    get_row_buffer_capacity,
    get_underflow_sentinel,
    get_variable_values,
)
from cython.cimports.streamscore._aggregates.structs import (
    CENTER,
    COUNT,
    MOMENT_WIDTH,
    ROW_BUFFER_SIZE,
    SHIFTED_SQUARE_SUM,
    SHIFTED_SUM,
    WEIGHT,
    StateLayout,
)
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock
from cython.cimports.streamscore._windows.curves import Curve
from cython.cimports.streamscore._windows.tiled_curve import get_term_offset


@cython.cfunc
@cython.exceptval(-1, check=False)
def record_short_window_curve(
    curve: Curve, batch: Batch, output: Py_ssize_t, start: Py_ssize_t, stop: Py_ssize_t, window: Py_ssize_t
) -> Py_ssize_t:
    """Like `record_tiled_curve`. Stops early only if skewed weights leave a center too far from its mean."""
    scratch = cython.declare(BlockBuffers)
    shifted_sums = cython.declare(double[ROW_BUFFER_SIZE])
    layout: pointer[StateLayout] = cython.address(curve.plan.layout)
    with cython.nogil:
        while start < stop:
            window_count: Py_ssize_t = min(stop - start, get_row_buffer_capacity(layout))
            row_count: Py_ssize_t = window_count + window - 1
            block: RowBlock = batch.get_block(output, start - window + 1, row_count, cython.address(scratch))
            memset(shifted_sums, 0, window_count * layout.width * cython.sizeof(double))
            compute_term_sums(layout, cython.address(block), window, shifted_sums)
            if not compute_shifted_moments(layout, cython.address(block), window, shifted_sums):
                break
            finalize_shifted_sums(layout, shifted_sums, window_count)
            curve.record(output, start, window_count, shifted_sums)
            start += window_count
    return start


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def compute_term_sums(
    layout: pointer[StateLayout], block: pointer[RowBlock], window: Py_ssize_t, shifted_sums: p_double
) -> cython.int:
    values, totals = cython.declare(double[BLOCK_ROWS]), cython.declare(double[BLOCK_ROWS])
    window_count, width = block.count - window + 1, layout.width
    reduce_windows(block.w, window, window_count, totals, False)
    for i in range(window_count):
        shifted_sums[i * width + COUNT], shifted_sums[i * width + WEIGHT] = window, totals[i]
    for j in range(layout.term_count):
        term = layout.terms + j
        evaluate_term(term, block.y, block.p, values, block.count)
        is_maximum: bint = j >= layout.sum_count
        for i in range(block.count if block.weighted and not is_maximum else 0):
            values[i] *= block.w[i]
        reduce_windows(values, window, window_count, totals, is_maximum)
        out: p_double = shifted_sums + get_term_offset(layout, j)
        for i in range(window_count):
            out[i * width] = totals[i] if totals[i] else get_underflow_sentinel(term, block.y + i, block.p + i, window)
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def reduce_windows(
    x: p_double, window: Py_ssize_t, window_count: Py_ssize_t, out: p_double, is_maximum: bint
) -> cython.void:
    """Set `out[i]` to the sum or maximum of `x[i : i + window]`."""
    memcpy(out, x, window_count * cython.sizeof(double))
    for offset in range(1, window):
        for i in range(window_count):
            out[i] = max(out[i], x[i + offset]) if is_maximum else out[i] + x[i + offset]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_shifted_moments(
    layout: pointer[StateLayout], block: pointer[RowBlock], window: Py_ssize_t, shifted_sums: p_double
) -> bint:
    """Compute shifted moments. Centers use deviations from each window's first row, so a constant is exact."""
    values, centers = cython.declare(double[BLOCK_ROWS]), cython.declare(double[BLOCK_ROWS])
    first_sums, second_sums = cython.declare(double[BLOCK_ROWS]), cython.declare(double[BLOCK_ROWS])
    window_count, width, y, p, w = block.count - window + 1, layout.width, block.y, block.p, block.w
    moment: p_double
    for j in range(layout.moment_count):
        x: p_double = get_variable_values(layout.variables[j], block, values)
        sum_deviations(x, w, window, window_count, x, first_sums, second_sums)
        for i in range(window_count):
            centers[i] = x[i] + first_sums[i] / shifted_sums[i * width + WEIGHT]
        sum_deviations(x, w, window, window_count, centers, first_sums, second_sums)
        for i in range(window_count):
            moment = shifted_sums + i * width + layout.moments + j * MOMENT_WIDTH
            moment[CENTER], moment[SHIFTED_SUM], moment[SHIFTED_SQUARE_SUM] = centers[i], first_sums[i], second_sums[i]
            if block.weighted and is_off_center(moment, shifted_sums[i * width + WEIGHT]):
                return False
    for i in range(window_count if layout.cross else 0):
        moment = shifted_sums + i * width + layout.moments
        cross: double = 0
        for row in range(i, i + window):
            cross += (y[row] - moment[CENTER]) * (p[row] - moment[MOMENT_WIDTH + CENTER]) * w[row]
        shifted_sums[i * width + layout.cross] = cross
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def sum_deviations(
    x: p_double,
    w: p_double,
    window: Py_ssize_t,
    window_count: Py_ssize_t,
    centers: p_double,
    first_sums: p_double,
    second_sums: p_double,
) -> cython.void:
    """For each window i, sum `w·d` and `w·d²`, where d is the deviation of `x` from `centers[i]`."""
    memset(first_sums, 0, window_count * cython.sizeof(double))
    memset(second_sums, 0, window_count * cython.sizeof(double))
    for offset in range(window):
        for i in range(window_count):
            deviation: double = x[i + offset] - centers[i]
            weighted: double = deviation * w[i + offset]
            first_sums[i] += weighted
            second_sums[i] += weighted * deviation

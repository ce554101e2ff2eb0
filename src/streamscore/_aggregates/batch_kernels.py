# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Vectorizable kernels that aggregate one row block at a time.

Each reduction uses LANES independent sums. This fixes the order of additions, so vectorization needs no
floating-point reassociation, and limits the length of each sum to the block size divided by LANES.
"""

import cython
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.moments import (
    finalize_shifted_sums,
    has_out_of_domain_rows,
    has_overflowed,
    is_off_center,
    merge_checked,
)
from cython.cimports.streamscore._aggregates.row_kernels import (
    compute_row_states,
    evaluate_term,
    filter_valid_rows,
    get_underflow_sentinel,
    get_variable_values,
    raise_row_error,
)
from cython.cimports.streamscore._aggregates.structs import (
    CENTER,
    COUNT,
    LANES,
    MAX_WIDTH,
    MOMENT_WIDTH,
    SHIFTED_SQUARE_SUM,
    SHIFTED_SUM,
    SKIPPED,
    SUMS,
    WEIGHT,
    StateLayout,
)
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock, prefetch


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def reduce_lanes(lanes: p_double) -> double:
    j: Py_ssize_t
    for j in range(8):
        lanes[j] = (lanes[j] + lanes[j + 8]) + (lanes[j + 16] + lanes[j + 24])
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def prefetch_next_block(x: p_double) -> cython.void:
    """Prefetch LANES doubles, one block after `x`, to overlap memory latency with computation."""
    line: Py_ssize_t
    for line in range(0, LANES, 8):
        prefetch(x + BLOCK_ROWS + line)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_weighted_sum(
    x: p_double, w: p_double, count: Py_ssize_t, prefetch_first: p_double, prefetch_second: p_double
) -> double:
    """Return Σw·x. `w` is NULL for unit weights.

    Also prefetches the blocks after `prefetch_first` and, unless it is NULL, `prefetch_second`.
    """
    lanes = cython.declare(double[LANES])
    vectorized_count: Py_ssize_t = count - count % LANES
    total: double = 0
    for i in range(vectorized_count, count):
        total += x[i] * w[i] if w else x[i]
    if not vectorized_count:
        return total
    j: Py_ssize_t
    for j in range(LANES):
        lanes[j] = 0
    for chunk_index in range(vectorized_count // LANES):
        i = chunk_index * LANES
        prefetch_next_block(prefetch_first + i)
        if prefetch_second:
            prefetch_next_block(prefetch_second + i)
        if w:
            for j in range(LANES):
                lanes[j] += x[i + j] * w[i + j]
        else:
            for j in range(LANES):
                lanes[j] += x[i + j]
    return total + reduce_lanes(lanes)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_deviation(
    x: p_double, w: p_double, i: Py_ssize_t, center: double, first: p_double, second: p_double
) -> cython.void:
    deviation: double = x[i] - center
    weighted: double = deviation * w[i] if w else deviation
    first[0] += weighted
    second[0] += weighted * deviation


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_shifted_sums(x: p_double, w: p_double, count: Py_ssize_t, moments: p_double) -> cython.void:
    """Sum the deviations from the center in `moments`, and their squares. `w` is NULL for unit weights."""
    first_lanes, second_lanes = cython.declare(double[LANES]), cython.declare(double[LANES])
    vectorized_count: Py_ssize_t = count - count % LANES
    center: double = moments[CENTER]
    first: double = 0
    second: double = 0
    for i in range(vectorized_count, count):
        add_deviation(x, w, i, center, cython.address(first), cython.address(second))
    if vectorized_count:
        j: Py_ssize_t
        for j in range(LANES):
            first_lanes[j] = second_lanes[j] = 0
        for chunk_index in range(vectorized_count // LANES):
            i = chunk_index * LANES
            prefetch_next_block(x + i)
            for j in range(LANES):
                add_deviation(x, w, i + j, center, first_lanes + j, second_lanes + j)
        first, second = first + reduce_lanes(first_lanes), second + reduce_lanes(second_lanes)
    moments[SHIFTED_SUM], moments[SHIFTED_SQUARE_SUM] = first, second


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def multiply_arrays(a: p_double, b: p_double, out: p_double, count: Py_ssize_t) -> cython.void:
    for i in range(count):
        out[i] = a[i] * b[i]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def reduce_maximum(x: p_double, count: Py_ssize_t) -> double:
    """Return the maximum of `x`. Overwrites `x` with a pairwise reduction, which vectorizes."""
    while count > 1:
        half: Py_ssize_t = count // 2
        count -= half
        for i in range(half):
            x[i] = max(x[i], x[count + i])
    return x[0]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_centered_sums(x: p_double, block: pointer[RowBlock], weight: double, moments: p_double) -> cython.void:
    """Compute the shifted sums of `x` about a center within one standard deviation of its mean.

    Converting these sums to moments loses at most one bit. The initial center is the mean of 8 sampled rows,
    which is nearly always close enough, and is exact for constant `x`.
    """
    center: double = 0
    j: Py_ssize_t
    for j in range(1, 16, 2):
        center += x[block.count * j // 16] - x[0]
    moments[CENTER] = x[0] + center / 8
    while True:
        if block.weighted:
            compute_shifted_sums(x, block.w, block.count, moments)
        else:
            compute_shifted_sums(x, cython.NULL, block.count, moments)
        if not is_off_center(moments, weight):
            return
        moments[CENTER] += moments[SHIFTED_SUM] / weight


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def aggregate_block(layout: pointer[StateLayout], source: pointer[RowBlock], out: p_double) -> bint:
    """Aggregate `source` into `out`, assuming all rows are valid. Return false on an invalid row or overflow."""
    values = cython.declare(double[BLOCK_ROWS])
    decayed_weights = cython.declare(double[BLOCK_ROWS])
    block: RowBlock = source[0]
    count: Py_ssize_t = block.count
    memset(out, 0, layout.width * cython.sizeof(double))
    if not count:
        return True
    if block.weighted and not are_all_positive(block.w, count):
        return False
    if not layout.propagates_non_finite and not are_all_finite(block.y, block.p, count):
        return False
    if layout.decay_rate:
        multiply_arrays(block.w, layout.decay + BLOCK_ROWS - count, decayed_weights, count)
        block.w, block.weighted = decayed_weights, True

    out[COUNT] = count
    w: p_double = cython.NULL
    out[WEIGHT] = count
    if block.weighted:
        w, out[WEIGHT] = block.w, compute_weighted_sum(block.w, cython.NULL, count, source.w, cython.NULL)
    prefetch_second: p_double = cython.NULL  # the moment loops, if any, already prefetch y
    if not layout.moment_count:
        prefetch_second = block.y
    for j in range(layout.term_count):
        evaluate_term(layout.terms + j, block.y, block.p, values, count)
        if j < layout.sum_count:
            total: double = compute_weighted_sum(values, w, count, block.p, prefetch_second)
            out[SUMS + 2 * j] = total if total else get_underflow_sentinel(layout.terms + j, block.y, block.p, count)
        else:
            out[layout.maxima + j - layout.sum_count] = reduce_maximum(values, count)
    moments: p_double = out + layout.moments
    for j in range(layout.moment_count):
        x: p_double = get_variable_values(layout.variables[j], cython.address(block), values)
        compute_centered_sums(x, cython.address(block), out[WEIGHT], moments + j * MOMENT_WIDTH)
    if layout.cross:
        y_center, p_center = moments[CENTER], moments[MOMENT_WIDTH + CENTER]
        for i in range(count):
            values[i] = (block.y[i] - y_center) * (block.p[i] - p_center)
        out[layout.cross] = compute_weighted_sum(values, w, count, block.p, prefetch_second)
    finalize_shifted_sums(layout, out, 1)
    return not has_overflowed(layout, out)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def try_compute_terms(layout: pointer[StateLayout], block: pointer[RowBlock], out: p_double) -> bint:
    """Write `block.count` values of each term to `out`, times the weights if it is summed, unless a row is invalid."""
    y, p, count = block.y, block.p, block.count
    is_checked: bint = (
        block.weighted or not layout.sum_count or layout.terms[0].has_domain or not layout.terms[0].is_square
    )
    if is_checked and not are_all_rows_valid(block):
        return False
    for j in range(layout.term_count if count else 0):
        evaluate_term(layout.terms + j, y, p, out, count)
        if block.weighted and j < layout.sum_count:
            multiply_arrays(out, block.w, out, count)
        if layout.terms[j].is_square and not are_all_positive(out, count):  # a row is exact, underflows or is invalid
            if not (is_checked or are_all_rows_valid(block)):
                return False
            for i in range(count if has_underflows(y, p, out, count) else 0):
                out[i] = out[i] if out[i] else get_underflow_sentinel(layout.terms + j, y + i, p + i, 1)
        out += count
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def has_underflows(y: p_double, p: p_double, squares: p_double, count: Py_ssize_t) -> bint:
    underflow_count: cython.longlong = 0
    for i in range(count):
        underflow_count += (squares[i] == 0) & (y[i] != p[i])
    return underflow_count > 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def are_all_positive(x: p_double, count: Py_ssize_t) -> bint:
    """Return whether every value is positive and finite."""
    invalid_count: cython.longlong = 0
    for i in range(count):
        invalid_count += not x[i] + (x[i] - x[i]) > 0
    return invalid_count == 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def are_all_finite(y: p_double, p: p_double, count: Py_ssize_t) -> bint:
    invalid_count: cython.longlong = 0
    for i in range(count):
        invalid_count += y[i] - y[i] != p[i] - p[i]
    return invalid_count == 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def are_all_rows_valid(block: pointer[RowBlock]) -> bint:
    """Return whether every row of `block` has finite values and a positive weight."""
    has_valid_weights: bint = not block.weighted or are_all_positive(block.w, block.count)
    return has_valid_weights and are_all_finite(block.y, block.p, block.count)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def add_block(layout: pointer[StateLayout], block: pointer[RowBlock], state: p_double) -> cython.int:
    """Add the rows of `block` to `state`. Raises for the first row that is invalid or overflows a sum."""
    partial = cython.declare(double[MAX_WIDTH])
    valid_rows = cython.declare(BlockBuffers)
    is_valid: bint = aggregate_block(layout, block, partial)
    if not is_valid:
        filtered: RowBlock = block[0]
        skipped_count: Py_ssize_t = filter_valid_rows(layout, cython.address(filtered), cython.address(valid_rows))
        is_valid = aggregate_block(layout, cython.address(filtered), partial)
        partial[SKIPPED] = skipped_count
    if layout.has_domain_markers and has_out_of_domain_rows(layout, partial):
        is_valid = False
    if is_valid and merge_checked(layout, state, partial, partial):
        memcpy(state, partial, layout.width * cython.sizeof(double))
        return 0

    # Fall back to single rows. This locates an overflow, or avoids it if it was only in an intermediate result,
    # and starts the decay of each out-of-domain row at that row.
    row: RowBlock = block[0]
    row.count = 1
    for i in range(block.count):
        row.y, row.p, row.w = block.y + i, block.p + i, block.w + i
        compute_row_states(layout, cython.address(row), partial)
        if not merge_checked(layout, state, partial, state):
            raise_row_error(block, i)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def add_rows(
    layout: pointer[StateLayout], batch: Batch, start: Py_ssize_t, stop: Py_ssize_t, states: p_double
) -> cython.int:
    """Add rows [start, stop) of `batch` to `states`, which has one state per output."""
    scratch = cython.declare(BlockBuffers)
    while start < stop:
        count: Py_ssize_t = min(stop - start, BLOCK_ROWS)
        for output in range(batch.output_count):
            block: RowBlock = batch.get_block(output, start, count, cython.address(scratch))
            add_block(layout, cython.address(block), states + output * layout.width)
        start += count
    return 0

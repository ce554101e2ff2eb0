# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Kernels that vectorize across the outputs of a matrix, where a block of one output would be strided or short.

A tile of up to `MAX_TILE_ROWS` rows and `TILE_OUTPUTS` outputs takes two passes, for the means and for the deviations.
Its shifted sums are stored by field, with the outputs adjacent.
"""

import cython
from cython import Py_ssize_t, address, bint, double, p_double, pointer
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.batch_kernels import add_block, are_all_positive
from cython.cimports.streamscore._aggregates.moments import finalize_shifted_sums, has_overflowed, merge_checked
from cython.cimports.streamscore._aggregates.row_kernels import evaluate_term, get_variable_values
from cython.cimports.streamscore._aggregates.structs import (
    CENTER,
    COUNT,
    MAX_TILE_ROWS,
    MIN_WIDE_OUTPUTS,
    MOMENT_WIDTH,
    SHIFTED_SQUARE_SUM,
    SHIFTED_SUM,
    SKIPPED,
    SUMS,
    TILE_OUTPUTS,
    WEIGHT,
    StateLayout,
)
from cython.cimports.streamscore._conversion.batches import Batch, load_doubles
from cython.cimports.streamscore._conversion.structs import BlockBuffers, ColumnView, RowBlock


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_wide_batch(layout: pointer[StateLayout], batch: Batch, row_count: Py_ssize_t) -> bint:
    """Return whether `add_wide_rows` supports `row_count` rows of `batch`, and is faster than `add_rows`."""
    if batch.output_count < MIN_WIDE_OUTPUTS or not batch.is_matrix or layout.decay_rate:
        return False
    for j in range(layout.term_count):
        if layout.terms[j].callback:
            return False
    return row_count <= MAX_TILE_ROWS or batch.columns[1].stride != batch.columns[1].size


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def add_wide_rows(
    layout: pointer[StateLayout], batch: Batch, start: Py_ssize_t, stop: Py_ssize_t, states: p_double
) -> cython.int:
    """Add rows [start, stop) of `batch` to `states`, which has one state per output."""
    scratch, rows = cython.declare(BlockBuffers), cython.declare(RowBlock[MAX_TILE_ROWS])
    width: Py_ssize_t = layout.width
    fields = cython.cast(p_double, malloc(2 * (width + MAX_TILE_ROWS) * TILE_OUTPUTS * cython.sizeof(double)))
    if fields == cython.NULL:
        with cython.gil:
            raise MemoryError
    partials, converted = fields + width * TILE_OUTPUTS, fields + 2 * width * TILE_OUTPUTS
    try:
        while start < stop:
            row_count: Py_ssize_t = min(stop - start, MAX_TILE_ROWS)
            first_output: Py_ssize_t = 0
            while first_output < batch.output_count:
                count: Py_ssize_t = min(batch.output_count - first_output, TILE_OUTPUTS)
                weights: p_double = batch.get_block(0, start, row_count, address(scratch)).w
                has_valid_weights: bint = are_all_positive(weights, row_count)
                for i in range(row_count):
                    buffer: p_double = converted + 2 * i * TILE_OUTPUTS
                    rows[i].y = load_matrix_row(batch.columns, start + i, first_output, count, buffer)
                    rows[i].p = load_matrix_row(
                        batch.columns + 1, start + i, first_output, count, buffer + TILE_OUTPUTS
                    )
                    rows[i].w, rows[i].count = weights + i, count
                compute_tile_sums(layout, rows, row_count, fields)
                for j in range(width):
                    for i in range(count):
                        partials[i * width + j] = fields[j * TILE_OUTPUTS + i]
                finalize_shifted_sums(layout, partials, count)
                for i in range(count):
                    state, partial = states + (first_output + i) * width, partials + i * width
                    if not (has_valid_weights and not partial[SKIPPED] and try_merge(layout, state, partial)):
                        block: RowBlock = batch.get_block(first_output + i, start, row_count, address(scratch))
                        add_block(layout, address(block), state)
                first_output += count
            start += row_count
    finally:
        free(fields)
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def try_merge(layout: pointer[StateLayout], state: p_double, partial: p_double) -> bint:
    """Merge `partial` into `state`, unless a sum overflows. Overwrites `partial`."""
    is_empty: bint = not (state[COUNT] or state[SKIPPED])
    if has_overflowed(layout, partial) if is_empty else not merge_checked(layout, state, partial, partial):
        return False
    memcpy(state, partial, layout.width * cython.sizeof(double))
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load_matrix_row(
    columns: pointer[ColumnView], row: Py_ssize_t, first_output: Py_ssize_t, count: Py_ssize_t, buffer: p_double
) -> p_double:
    """Return `count` outputs of one row as doubles. `columns` points to the first output's y or p in a `Batch`."""
    view: ColumnView = columns[0]
    view.data, view.stride = view.data + row * view.stride, columns[2].data - view.data
    return load_doubles(address(view), first_output, count, buffer)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def compute_tile_sums(
    layout: pointer[StateLayout], rows: pointer[RowBlock], row_count: Py_ssize_t, fields: p_double
) -> cython.int:
    """Write the shifted sums of `rows`, each of which has one weight and a value for each output.

    The field `SKIPPED` is nonzero for an output whose sums are unusable: it has an invalid row, a squared error that
    may have underflowed, or a center far from its mean.
    """
    values = cython.declare(double[TILE_OUTPUTS])
    count, is_unusable = rows.count, fields + SKIPPED * TILE_OUTPUTS
    memset(fields, 0, layout.width * TILE_OUTPUTS * cython.sizeof(double))
    total_weight: double = 0
    for row in range(row_count):
        total_weight += rows[row].w[0]
        y, p = rows[row].y, rows[row].p
        for i in range(0 if layout.propagates_non_finite else count):
            is_unusable[i] += (y[i] - y[i]) + (p[i] - p[i])
    for i in range(count):
        fields[COUNT * TILE_OUTPUTS + i], fields[WEIGHT * TILE_OUTPUTS + i] = row_count, total_weight
    for j in range(layout.term_count):
        is_sum: bint = j < layout.sum_count
        out: p_double = fields + (SUMS + 2 * j if is_sum else layout.maxima + j - layout.sum_count) * TILE_OUTPUTS
        for i in range(0 if is_sum else count):
            out[i] = -INFINITY
        for row in range(row_count):
            evaluate_term(layout.terms + j, rows[row].y, rows[row].p, values, count)
            weight: double = rows[row].w[0]
            for i in range(count):
                out[i] = out[i] + values[i] * weight if is_sum else max(out[i], values[i])
        for i in range(count if layout.terms[j].is_square else 0):
            is_unusable[i] += out[i] == 0
    moments: p_double = fields + layout.moments * TILE_OUTPUTS
    for j in range(layout.moment_count):
        out = moments + j * MOMENT_WIDTH * TILE_OUTPUTS
        compute_tile_moments(layout.variables[j], rows, row_count, total_weight, out, is_unusable)
    y_centers, p_centers = moments + CENTER * TILE_OUTPUTS, moments + (MOMENT_WIDTH + CENTER) * TILE_OUTPUTS
    for row in range(row_count if layout.cross else 0):
        y, p, weight, out = rows[row].y, rows[row].p, rows[row].w[0], fields + layout.cross * TILE_OUTPUTS
        for i in range(count):
            out[i] += (y[i] - y_centers[i]) * (p[i] - p_centers[i]) * weight
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_tile_moments(
    variable_id: cython.int,
    rows: pointer[RowBlock],
    row_count: Py_ssize_t,
    total_weight: double,
    moments: p_double,
    is_unusable: p_double,
) -> cython.void:
    """Center each output on its mean, and then sum its deviations and their squares."""
    values = cython.declare(double[TILE_OUTPUTS])
    count, centers = rows.count, moments + CENTER * TILE_OUTPUTS
    sums, square_sums = moments + SHIFTED_SUM * TILE_OUTPUTS, moments + SHIFTED_SQUARE_SUM * TILE_OUTPUTS
    memcpy(centers, get_variable_values(variable_id, rows, values), count * cython.sizeof(double))
    for row in range(1, row_count):
        x, weight = get_variable_values(variable_id, rows + row, values), rows[row].w[0]
        for i in range(count):
            sums[i] += (x[i] - centers[i]) * weight
    for i in range(count):
        centers[i], sums[i] = centers[i] + sums[i] / total_weight, 0
    for row in range(row_count):
        x, weight = get_variable_values(variable_id, rows + row, values), rows[row].w[0]
        for i in range(count):
            deviation: double = x[i] - centers[i]
            sums[i] += deviation * weight
            square_sums[i] += deviation * weight * deviation
    for i in range(count):
        is_unusable[i] += 2 * sums[i] * (sums[i] / total_weight) > square_sums[i]

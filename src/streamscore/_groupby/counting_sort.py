# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""A stable counting sort, which makes the rows of each group or partition contiguous."""

import cython
import numpy as np
from cython import Py_ssize_t, p_double, p_int, p_longlong
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memset
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, ColumnView, RowBlock, prefetch
from cython.cimports.streamscore._groupby.coded_rows import CodedRows, raise_keys_modified
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer
from cython.cimports.streamscore._groupby.state_array import StateArray

from streamscore._conversion.arrays import Integers, allocate_pooled_array
from streamscore._groupby.thresholds import MAX_SORT_ROWS, MIN_SORT_ROWS, SORT_ROWS_PER_GROUP


def count_group_rows(rows: CodedRows) -> Integers:
    """Return the row count of each group."""
    row_counts = np.empty(rows.group_count, np.int32)
    out = cython.cast(p_int, cnp.PyArray_DATA(row_counts))
    with cython.nogil:
        compute_histogram(rows, 0, rows.row_count, out)
    return row_counts


def copy_sorted_rows(
    rows: CodedRows, offsets: Integers, destination: Batch, keys: Integers, sorted_keys: Integers
) -> None:
    """Copy the rows of group i to `destination` from `offsets[i]`, and likewise their int64 `keys` to `sorted_keys`."""
    if destination.output_count != rows.batch.output_count:
        raise ValueError(f"destination has {destination.output_count} outputs, expected {rows.batch.output_count}")
    key_data = cython.cast(p_longlong, get_data_pointer(keys, cnp.NPY_INT64, rows.row_count))
    sorted_key_data = cython.cast(p_longlong, get_data_pointer(sorted_keys, cnp.NPY_INT64, destination.row_count))
    for output in range(destination.output_count):
        cursors = np.array(offsets, np.int32).reshape(rows.group_count)
        cursor_data = cython.cast(p_int, cnp.PyArray_DATA(cursors))
        with cython.nogil:
            scatter_rows(rows, output, 0, rows.row_count, cursor_data, destination, key_data, sorted_key_data)


def add_sorted_rows(states: StateArray, first_group_id: Py_ssize_t, rows: CodedRows) -> None:
    """Add the rows of group i, in order, to every aggregate of the group `first_group_id + i` of `states`.

    Row indices in errors refer to the sorted order.
    """
    group_count: Py_ssize_t = rows.group_count
    if not 0 <= first_group_id <= states.group_count - group_count or states.output_count != rows.batch.output_count:
        raise ValueError(
            f"expected states with {rows.batch.output_count} outputs and {group_count} groups from "
            f"first_group_id={first_group_id}, got {states.output_count} outputs and {states.group_count} groups"
        )
    chunk_rows: Py_ssize_t = max(MIN_SORT_ROWS, min(SORT_ROWS_PER_GROUP * group_count, MAX_SORT_ROWS))
    chunk_rows = min(rows.row_count, chunk_rows, 4 * MAX_SORT_ROWS // states.output_count + 1)
    sorted_batch: Batch = allocate_batch(rows.batch, chunk_rows)
    count_buffer = np.empty((2, group_count), np.int32)
    row_counts = cython.cast(p_int, cnp.PyArray_DATA(count_buffer))
    cursors: p_int = row_counts + group_count
    start: Py_ssize_t = 0
    with cython.nogil:
        while start < rows.row_count:
            stop: Py_ssize_t = min(start + chunk_rows, rows.row_count)
            compute_histogram(rows, start, stop, row_counts)
            for output in range(states.output_count):
                offset: cython.int = 0
                for group_id in range(group_count):
                    cursors[group_id] = offset
                    offset += row_counts[group_id]
                scatter_rows(rows, output, start, stop, cursors, sorted_batch, cython.NULL, cython.NULL)
            for group_id in range(group_count):
                if row_counts[group_id]:
                    group_start: Py_ssize_t = max(cursors[group_id] - row_counts[group_id], 0)
                    states.update_batch(first_group_id + group_id, sorted_batch, group_start, cursors[group_id])
            start = stop


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def compute_histogram(rows: CodedRows, start: Py_ssize_t, stop: Py_ssize_t, row_counts: p_int) -> cython.int:
    group_ids = cython.declare(cython.int[BLOCK_ROWS])
    memset(row_counts, 0, rows.group_count * cython.sizeof(cython.int))
    while start < stop:
        count: Py_ssize_t = min(stop - start, BLOCK_ROWS)
        rows.read_group_ids(start, count, group_ids)
        for i in range(count):
            row_counts[group_ids[i]] += 1
        start += count
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def scatter_rows(
    rows: CodedRows,
    output: Py_ssize_t,
    start: Py_ssize_t,
    stop: Py_ssize_t,
    cursors: p_int,
    destination: Batch,
    keys: p_longlong,
    sorted_keys: p_longlong,
) -> cython.int:
    """Copy `output` of the rows [start, stop) to `destination`, at the advancing `cursors` of their groups.

    `keys` and `sorted_keys` are as in `copy_sorted_rows`, and may be NULL.
    """
    scratch = cython.declare(BlockBuffers)
    group_ids = cython.declare(cython.int[BLOCK_ROWS])
    y = cython.cast(p_double, destination.columns[2 * output].data)
    p = cython.cast(p_double, destination.columns[2 * output + 1].data)
    weights: ColumnView = destination.weights
    if destination.output_count > 1:
        weights = destination.columns[2 * destination.output_count + output]
    w = cython.cast(p_double, weights.data if destination.weights.size else cython.NULL)
    capacity = destination.row_count
    while start < stop:
        count: Py_ssize_t = min(stop - start, BLOCK_ROWS)
        block: RowBlock = rows.batch.get_block(output, rows.first_row + start, count, cython.address(scratch))
        rows.read_group_ids(start, count, group_ids)
        for i in range(count):
            if i % 8 == 0:
                prefetch(block.y + BLOCK_ROWS + i)
                prefetch(block.p + BLOCK_ROWS + i)
            position: Py_ssize_t = cursors[group_ids[i]]
            if position >= capacity:
                return raise_keys_modified()
            cursors[group_ids[i]] = position + 1
            y[position], p[position] = block.y[i], block.p[i]
            if w:
                w[position] = block.w[i]
            if keys:
                sorted_keys[position] = keys[start + i]
                prefetch(sorted_keys + position + 16)  # too many write streams for the hardware prefetcher
                prefetch(y + position + 16)
                prefetch(p + position + 16)
        start += count
    return 0


def allocate_batch(batch: Batch, row_count: Py_ssize_t) -> Batch:
    """Allocate a batch of `row_count` rows with contiguous columns and the outputs and weight layout of `batch`."""
    shape = batch.output_count, row_count
    w = None
    if batch.w is not None:
        w = np.ones(shape).T if batch.has_output_weights else allocate_pooled_array((row_count,), np.float64)
    return Batch(allocate_pooled_array(shape, np.float64).T, allocate_pooled_array(shape, np.float64).T, w)

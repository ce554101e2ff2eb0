# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Computes the seasonal differences of many interleaved series in one pass."""

import cython
import numpy as np
from cython import Py_ssize_t, double, longlong, p_double, p_int, p_longlong
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer
from cython.cimports.streamscore._groupby.structs import (
    ABSOLUTE_SUM,
    DIFFERENCE_COUNT,
    RING_INDEX,
    SERIES_STATE_WIDTH,
    SQUARED_SUM,
)

from streamscore._conversion.arrays import Floats, Integers, allocate_pooled_array


def find_first_unordered_row(series: Integers, ticks: Integers, series_lengths: Integers) -> int:
    """Return the first row whose tick does not exceed the previous tick of its series, or −1.

    Writes the row count of each series to `series_lengths`.
    """
    row_count: Py_ssize_t = len(series)
    series_count: Py_ssize_t = len(series_lengths)
    latest_ticks = np.empty(series_count, np.int64)
    series_ids = cython.cast(p_int, get_data_pointer(series, cnp.NPY_INT32, row_count))
    tick_data = cython.cast(p_longlong, get_data_pointer(ticks, cnp.NPY_INT64, row_count))
    length_data = cython.cast(p_longlong, get_data_pointer(series_lengths, cnp.NPY_INT64, series_count))
    latest_data = cython.cast(p_longlong, get_data_pointer(latest_ticks, cnp.NPY_INT64, series_count))
    series_lengths[:] = 0
    start: Py_ssize_t = 0
    while start < row_count:
        series_id, stop = series_ids[start], find_run_end(series_ids, start, row_count)
        if not 0 <= series_id < series_count:
            raise IndexError(f"series id {series_id} is out of bounds for {series_count} series")
        if length_data[series_id] and tick_data[start] <= latest_data[series_id]:
            return start
        for i in range(start + 1, stop):
            if tick_data[i] <= tick_data[i - 1]:
                return i
        latest_data[series_id] = tick_data[stop - 1]
        length_data[series_id] += stop - start
        start = stop
    return -1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_run_end(series: p_int, start: Py_ssize_t, row_count: Py_ssize_t) -> Py_ssize_t:
    """Return the end of the run of equal ids at `start`. Within a run, the sums can stay in registers."""
    stop: Py_ssize_t = start + 1
    while stop < row_count and series[stop] == series[start]:
        stop += 1
    return stop


def compute_seasonal_differences(
    series: Integers, values: Floats, series_lengths: Integers, season: longlong, running_sums: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """Return the count, absolute sum and squared sum of each series' differences at lag `season`.

    If `running_sums` is given, with the shape (rows, 3), write those three to it as they are after each row.

    The rows must be in time order within each series, and `series_lengths` must hold their counts. Differences that
    involve NaN are skipped.
    """
    row_count: Py_ssize_t = len(series)
    ring_lengths = np.minimum(series_lengths, season)
    ring_offsets, ring_buffers = np.cumsum(ring_lengths) - ring_lengths, np.full(ring_lengths.sum(), np.nan)
    totals = np.zeros((len(series_lengths), SERIES_STATE_WIDTH))
    series_ids = cython.cast(p_int, get_data_pointer(series, cnp.NPY_INT32, row_count))
    value_data = cython.cast(p_double, get_data_pointer(values, cnp.NPY_DOUBLE, row_count))
    offset_data = cython.cast(p_longlong, get_data_pointer(ring_offsets, cnp.NPY_INT64, 0))
    ring_data = cython.cast(p_double, get_data_pointer(ring_buffers, cnp.NPY_DOUBLE, 0))
    total_data = cython.cast(p_double, get_data_pointer(totals, cnp.NPY_DOUBLE, 0))
    running_data: p_double = cython.NULL
    if running_sums is not None:
        running_data = cython.cast(p_double, get_data_pointer(running_sums, cnp.NPY_DOUBLE, 3 * row_count))
    local_state = cython.declare(double[SERIES_STATE_WIDTH])
    run_start: Py_ssize_t = 0
    with cython.nogil:
        while run_start < row_count:
            stored_state: p_double = total_data + cython.cast(Py_ssize_t, series_ids[run_start]) * SERIES_STATE_WIDTH
            ring: p_double = ring_data + offset_data[series_ids[run_start]]
            ring_index = cython.cast(longlong, stored_state[RING_INDEX])
            run_stop = find_run_end(series_ids, run_start, row_count)
            memcpy(local_state, stored_state, cython.sizeof(local_state))
            for i in range(run_start, run_stop):
                difference: double = value_data[i] - ring[ring_index]
                ring[ring_index] = value_data[i]
                ring_index = ring_index + 1 if ring_index + 1 < season else 0
                if difference == difference:
                    local_state[DIFFERENCE_COUNT] += 1
                    add_non_negative(local_state + ABSOLUTE_SUM, abs(difference))
                    add_non_negative(local_state + SQUARED_SUM, difference * difference)
                if running_data != cython.NULL:
                    running_data[3 * i] = local_state[DIFFERENCE_COUNT]
                    running_data[3 * i + 1] = local_state[ABSOLUTE_SUM] + local_state[ABSOLUTE_SUM + 1]
                    running_data[3 * i + 2] = local_state[SQUARED_SUM] + local_state[SQUARED_SUM + 1]
            local_state[RING_INDEX], run_start = ring_index, run_stop
            memcpy(stored_state, local_state, cython.sizeof(local_state))
    absolute_sums = totals[:, ABSOLUTE_SUM] + totals[:, ABSOLUTE_SUM + 1]
    squared_sums = totals[:, SQUARED_SUM] + totals[:, SQUARED_SUM + 1]
    return totals[:, DIFFERENCE_COUNT], absolute_sums, squared_sums


def find_last_rows(series: Integers, values: Floats, series_count: Py_ssize_t) -> Integers:
    """Return the last row of each series whose value is not NaN, or −1. The ids must be below `series_count`."""
    row: Py_ssize_t = len(series) - 1
    last_rows = np.full(series_count, -1, np.int64)
    series_ids = cython.cast(p_int, get_data_pointer(series, cnp.NPY_INT32, row + 1))
    value_data = cython.cast(p_double, get_data_pointer(values, cnp.NPY_DOUBLE, row + 1))
    last_data = cython.cast(p_longlong, get_data_pointer(last_rows, cnp.NPY_INT64, series_count))
    with cython.nogil:
        while row >= 0:
            series_id = series_ids[row]
            if last_data[series_id] < 0 and value_data[row] == value_data[row]:
                last_data[series_id] = row
            row -= 1
    return last_rows


def pack_sort_keys(series: Integers, times: Integers, time_count: longlong, index_bits: cython.int) -> Integers:
    """Pack each row's series id, time rank (below `time_count`) and row index (`index_bits` bits) into an int64."""
    row_count: Py_ssize_t = len(series)
    keys = allocate_pooled_array((row_count,), np.int64)
    series_ids = cython.cast(p_int, get_data_pointer(series, cnp.NPY_INT32, row_count))
    time_ranks = cython.cast(p_int, get_data_pointer(times, cnp.NPY_INT32, row_count))
    key_data = cython.cast(p_longlong, get_data_pointer(keys, cnp.NPY_INT64, row_count))
    with cython.nogil:
        for i in range(row_count):
            key_data[i] = (series_ids[i] * time_count + time_ranks[i]) << index_bits | i
    return keys


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_non_negative(pair: p_double, value: double) -> cython.void:
    """Add `value` >= 0 to a sum and its compensation term, by Neumaier's method.

    Unlike `moments.add_compensated`, this does not renormalize the pair, so each sum depends on one addition per row.
    """
    total: double = pair[0] + value
    pair[1] += min(pair[0], value) - (total - max(pair[0], value))
    pair[0] = total

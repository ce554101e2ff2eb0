# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Pushes one output of a validated batch through a two-stacks queue."""

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, p_double, p_longlong
from cython.cimports import numpy as cnp
from cython.cimports.streamscore._aggregates.plan import get_double_pointer
from cython.cimports.streamscore._aggregates.row_kernels import (
    classify_row,
    compute_row_states,
    get_row_buffer_capacity,
)
from cython.cimports.streamscore._aggregates.structs import KEEP, ROW_BUFFER_SIZE
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BlockBuffers, RowBlock
from cython.cimports.streamscore._windows.curves import Curve
from cython.cimports.streamscore._windows.short_window_curve import record_short_window_curve
from cython.cimports.streamscore._windows.tiled_curve import record_tiled_curve
from cython.cimports.streamscore._windows.two_stacks import TwoStacksQueue

from streamscore._conversion.arrays import Integers
from streamscore._threads import parallel_map, split_row_ranges

MIN_CURVE_ROWS_PER_TASK = 1 << 17  # minimum rows per task that amortize thread startup
MIN_TILED_WINDOW = 40  # from this window size, tiling is faster than summing each window from scratch


@cython.final
@cython.cclass
class QueueScan:
    """A pending update of `queue` with one output of `batch`.

    `watermarks` holds the latest timestamp at each row, or None for a row-count window. `all_rows_kept` is true if no
    row is skipped or has weight 0.
    """

    def __init__(
        self, queue: TwoStacksQueue, batch: Batch, output: Py_ssize_t, watermarks: Integers | None, all_rows_kept: bint
    ) -> None:
        self.queue, self.batch, self.output = queue, batch, output
        self.watermarks, self.all_rows_kept = watermarks, all_rows_kept

    def prepare(self, curve: Curve | None) -> None:
        """Compute the row states for `commit` without modifying the queue. All slow or fallible work happens here."""
        scratch = cython.declare(BlockBuffers)
        row_count: Py_ssize_t = self.batch.row_count
        self.first_entry_row, self.curve = self.find_window_start(row_count), None
        if curve is not None and row_count < 4 * (row_count - self.first_entry_row) + 64:
            self.first_entry_row, self.curve = 0, curve
        elif curve is not None:
            self.queue = self.queue.copy()
            min_rows = max(MIN_CURVE_ROWS_PER_TASK, 8 * (row_count - self.first_entry_row))
            parallel_map(lambda bounds: self.record_range(curve, *bounds), split_row_ranges(row_count, min_rows))
        self.entries = np.empty((row_count - self.first_entry_row, self.queue.layout.width))
        out: p_double = get_double_pointer(self.entries)
        start: Py_ssize_t = self.first_entry_row
        with cython.nogil:
            while start < row_count:
                count: Py_ssize_t = min(row_count - start, get_row_buffer_capacity(self.queue.layout))
                block: RowBlock = self.batch.get_block(self.output, start, count, cython.address(scratch))
                compute_row_states(self.queue.layout, cython.address(block), out)
                start, out = start + count, out + count * self.queue.layout.width

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def commit(self, queue: TwoStacksQueue) -> cython.int:
        if self.first_entry_row:
            queue.clear()
        entries: p_double = get_double_pointer(self.entries)
        start, stop = self.first_entry_row, self.batch.row_count
        return push_entries(queue, entries, get_time_pointer(self.watermarks), start, stop, self.curve, self.output)

    def record_range(self, curve: Curve, start: Py_ssize_t, stop: Py_ssize_t) -> None:
        """Record the points in rows `start:stop` without modifying the queue."""
        window: Py_ssize_t = self.queue.max_size
        if self.all_rows_kept and window:
            self.record_with_queue(curve, start, min(window, stop))
            start = max(start, window)
            if window < MIN_TILED_WINDOW:
                start = record_short_window_curve(curve, self.batch, self.output, start, stop, window)
            else:
                start = record_tiled_curve(curve, self.batch, self.output, start, stop, window)
        self.record_with_queue(curve, start, stop)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_with_queue(self, curve: Curve, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        if start >= stop:
            return 0
        window_start: Py_ssize_t = self.find_window_start(start)
        queue: TwoStacksQueue = self.queue.create_empty() if window_start else self.queue.copy()
        self.push_rows(queue, window_start, start, None)
        return self.push_rows(queue, start, stop, curve)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_window_start(self, stop: Py_ssize_t) -> Py_ssize_t:
        """Return the first row in the window after `stop` rows, or 0 if the window may include earlier batches."""
        scratch = cython.declare(BlockBuffers)
        if self.watermarks is not None:
            cutoff_ns = int(self.watermarks[stop - 1]) - cython.cast(object, self.queue.span_ns) if stop else -(2**63)
            return np.searchsorted(self.watermarks, cutoff_ns, "right") if cutoff_ns > -(2**63) else 0
        if self.all_rows_kept:
            return max(stop - self.queue.max_size, 0)
        remaining_rows: Py_ssize_t = self.queue.max_size
        while stop and remaining_rows:
            stop -= 1
            row: RowBlock = self.batch.get_block(self.output, stop, 1, cython.address(scratch))
            remaining_rows -= classify_row(self.queue.layout, cython.address(row), 0) == KEEP
        return stop

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def push_rows(self, queue: TwoStacksQueue, start: Py_ssize_t, stop: Py_ssize_t, curve: Curve | None) -> cython.int:
        scratch = cython.declare(BlockBuffers)
        row_states = cython.declare(double[ROW_BUFFER_SIZE])
        watermarks: p_longlong = get_time_pointer(self.watermarks)
        with cython.nogil:
            while start < stop:
                count: Py_ssize_t = min(stop - start, get_row_buffer_capacity(queue.layout))
                block: RowBlock = self.batch.get_block(self.output, start, count, cython.address(scratch))
                compute_row_states(queue.layout, cython.address(block), row_states)
                push_entries(queue, row_states, watermarks, start, start + count, curve, self.output)
                start += count
        return 0


@cython.cfunc
@cython.exceptval(check=False)
def get_time_pointer(times: Integers | None) -> p_longlong:
    return cython.cast(p_longlong, cython.NULL if times is None else cnp.PyArray_DATA(times))


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def push_entries(
    queue: TwoStacksQueue,
    entries: p_double,
    watermarks: p_longlong,
    start: Py_ssize_t,
    stop: Py_ssize_t,
    curve: Curve | None,
    output: Py_ssize_t,
) -> cython.int:
    """Push the states of rows `start:stop` and record their curve points. Overwrites `entries`."""
    next_point_row: Py_ssize_t = curve.get_next_point_row(start) if curve is not None else stop
    for row in range(start, stop):
        entry: p_double = entries + (row - start) * queue.layout.width
        queue.push(entry, watermarks[row] if watermarks else 0)
        if row == next_point_row:
            queue.compute_total(entry)
            next_point_row += curve.every
    if curve is not None:
        curve.record(output, start, stop - start, entries)
    return 0

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""A rolling window with one two-stacks queue per output.

Each update is prepared on thread-private data and committed without running Python code, so no lock is needed.
"""

from __future__ import annotations

from typing import Any, SupportsIndex

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, longlong, p_longlong, pointer
from cython.cimports import numpy as cnp
from cython.cimports.streamscore._aggregates.moments import merge_checked
from cython.cimports.streamscore._aggregates.plan import AggregationPlan, get_double_pointer
from cython.cimports.streamscore._aggregates.row_kernels import compute_row_states, raise_row_error
from cython.cimports.streamscore._aggregates.structs import COUNT, MAX_WIDTH, SKIPPED, StateLayout
from cython.cimports.streamscore._conversion.batches import Batch, create_single_row_batch, read_row
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock
from cython.cimports.streamscore._groupby.hash_table import allocate_array
from cython.cimports.streamscore._groupby.state_array import StateArray
from cython.cimports.streamscore._groupby.ungrouped_aggregate import aggregate_batch
from cython.cimports.streamscore._windows.curves import Curve
from cython.cimports.streamscore._windows.queue_scan import QueueScan
from cython.cimports.streamscore._windows.two_stacks import TwoStacksQueue

from streamscore._aggregates.multioutput import Multioutput, combine_outputs
from streamscore._conversion.arrays import Floats, Integers, Numbers, Row
from streamscore._conversion.errors import SumOverflowError
from streamscore._conversion.forecasts import FORECAST_UNSUPPORTED_MESSAGE, Forecast
from streamscore._conversion.nanoseconds import (
    NO_TIMESTAMP,
    make_out_of_order_error,
    to_nanoseconds,
    to_nanoseconds_array,
)
from streamscore._conversion.output_alignment import check_row_order


@cython.cclass
class RollingWindow:
    _plan = cython.declare(AggregationPlan, visibility="readonly")
    _names = cython.declare(object, visibility="public")  # output names
    max_size: Py_ssize_t
    span_ns: longlong
    queues: list[TwoStacksQueue]
    skipped_counts: Floats  # skipped rows per output
    rows_seen: Py_ssize_t  # kept and skipped rows
    curve_row_count: Py_ssize_t  # rows passed to `curve`
    watermark: longlong  # the latest timestamp
    is_zoned: object  # whether the timestamps have a time zone; None before the first row

    def __init__(self, plan: AggregationPlan, max_size: Py_ssize_t, span_ns: longlong) -> None:
        self._plan, self.max_size, self.span_ns, self.watermark = plan, max_size, span_ns, NO_TIMESTAMP
        self.queues, self.skipped_counts = [TwoStacksQueue(plan, max_size, span_ns)], np.zeros(1)
        self.rows_seen, self.curve_row_count, self.is_zoned, self._names = 0, 0, None, None

    def update(self, y_true: Row, y_pred: Row, w: Row = 1.0, t: object = None) -> None:
        """Add one row. A time-based window requires its timestamp `t`."""
        values = cython.declare(double[3])
        row_state, total = cython.declare(double[MAX_WIDTH]), cython.declare(double[MAX_WIDTH])
        row = cython.declare(RowBlock)
        row.first_row = self.rows_seen
        self.check_timestamp_argument(t)
        time, is_zoned = to_nanoseconds(t, self.rows_seen) if self.span_ns else (0, False)
        if not read_row(y_true, y_pred, w, values, cython.address(row)) or len(self.queues) > 1:
            if type(y_pred) is Forecast:
                raise TypeError(FORECAST_UNSUPPORTED_MESSAGE)
            batch = create_single_row_batch(y_true, y_pred, w, self.rows_seen)
            self.add_batch(batch, np.array([time], np.int64) if self.span_ns else None, is_zoned, None)
            return
        layout: pointer[StateLayout] = cython.address(self._plan.layout)
        compute_row_states(layout, cython.address(row), row_state)
        if not row_state[COUNT] + row_state[SKIPPED]:
            return
        if len(self.queues) > 1:  # a custom metric yielded the GIL, and another thread added the first rows
            raise ValueError(f"the window has {len(self.queues)} outputs, but this row has 1")
        queue: TwoStacksQueue = self.queues[0]
        if self.span_ns and (time < self.watermark or self.is_zoned not in (None, is_zoned)):
            raise make_out_of_order_error(time, is_zoned, self.watermark, self.is_zoned, self.rows_seen)
        queue.compute_total(total)
        if not merge_checked(layout, total, row_state, total):
            raise_row_error(cython.address(row), 0)
        queue.push(row_state, time)
        get_double_pointer(self.skipped_counts)[0] += row_state[SKIPPED]
        self.rows_seen += 1
        if self.span_ns:
            self.watermark, self.is_zoned = time, is_zoned

    def update_many(self, y_true: Numbers, y_pred: Numbers, w: Numbers | None = None, t: object = None) -> None:
        """Add a batch, oldest row first. A time-based window requires one timestamp per row in `t`."""
        self.check_timestamp_argument(t)
        check_row_order(y_true, t)
        times, is_zoned = to_nanoseconds_array(t) if self.span_ns else (None, None)
        self.add_batch(Batch(y_true, y_pred, w), times, is_zoned, None)

    def curve(
        self, y_true: Numbers, y_pred: Numbers, every: SupportsIndex = 1, w: Numbers | None = None, t: object = None
    ) -> dict[str, Floats]:
        """Add a batch, and return each metric's value after every `every`-th row, counting rows across calls."""
        self.check_timestamp_argument(t)
        check_row_order(y_true, t)
        times, is_zoned = to_nanoseconds_array(t) if self.span_ns else (None, None)
        batch = Batch(y_true, y_pred, w)
        curve = Curve(self._plan, batch, every, self.curve_row_count)
        self.add_batch(batch, times, is_zoned, curve)
        return curve.to_columns(self._get_states())

    def get(self, name: Any = None, multioutput: Multioutput = None) -> float | Floats:
        """Return one metric of the rows in the window, as `Accumulator.get` does."""
        total = cython.declare(double[MAX_WIDTH])
        if len(self.queues) > 1 or multioutput is not None:
            return combine_outputs(self._plan, self._get_states(), name, multioutput)
        queue: TwoStacksQueue = self.queues[0]
        queue.compute_total(total)
        return self._plan.evaluate_state(self._plan.get_metric_index(name), total)

    def _get_states(self) -> Floats:
        queues, width = self.queues, self._plan.layout.width
        states = allocate_array(len(queues), width, cnp.NPY_DOUBLE)
        for output in range(len(queues)):
            cython.cast(TwoStacksQueue, queues[output]).compute_total(get_double_pointer(states) + output * width)
            get_double_pointer(states)[output * width + SKIPPED] = get_double_pointer(self.skipped_counts)[output]
        return states

    def _export(self) -> tuple[Any, ...]:
        """Return the queues, `skipped_counts`, `rows_seen`, `curve_row_count`, `watermark` and `is_zoned`."""
        while True:
            counters = self.rows_seen, self.curve_row_count, self.watermark, self.is_zoned
            queues = [cython.cast(TwoStacksQueue, queue).copy() for queue in self.queues]
            skipped_counts = self.skipped_counts.copy()
            if counters[0] == self.rows_seen:  # otherwise retry after a concurrent update
                return [queue.export() for queue in queues], skipped_counts, *counters

    def _import(self, stacks: Any, skipped_counts: object, *counters: Any) -> None:
        """Restore the result of `_export`."""
        self.queues = [TwoStacksQueue(self._plan, self.max_size, self.span_ns).restore(*stack) for stack in stacks]
        self.skipped_counts = np.array(skipped_counts, np.float64).reshape(len(stacks))
        self.rows_seen, self.curve_row_count, self.watermark, self.is_zoned = counters

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def check_timestamp_argument(self, t: object) -> cython.int:
        if self.queues is None:
            raise TypeError(f"{type(self).__name__}.__init__ was not called")
        if self.span_ns and t is None:
            raise ValueError("a time-based window needs t=, the timestamp of each row")
        if not self.span_ns and t is not None:
            raise ValueError("t= requires a time-based window; pass a timedelta as window")
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_batch(self, batch: Batch, times: Integers | None, is_zoned: object, curve: Curve | None) -> cython.int:
        """Add `batch` atomically, and record its points in `curve`. `times` is None for a row-count window."""
        total = cython.declare(double[MAX_WIDTH])
        layout: pointer[StateLayout] = cython.address(self._plan.layout)
        if self.rows_seen:
            batch = batch.reorder_outputs(self._names, len(self.queues))
        partial: StateArray = aggregate_batch(self._plan, batch)
        added_rows = cython.cast(Py_ssize_t, partial.moments[COUNT] + partial.moments[SKIPPED])
        watermark: longlong = self.watermark
        watermarks = self.compute_watermarks(batch, times, is_zoned) if self.span_ns else None
        new_queues = [TwoStacksQueue(self._plan, self.max_size, self.span_ns) for _ in range(batch.output_count)]
        zero_counts = np.zeros(batch.output_count)
        scans = []
        queue: TwoStacksQueue
        for output, queue in enumerate(self.queues if len(self.queues) == batch.output_count else new_queues):
            all_rows_kept = partial.moments[cython.cast(Py_ssize_t, output) * layout.width + COUNT] == batch.row_count
            scans.append(QueueScan(queue, batch, output, watermarks, all_rows_kept))
            scans[-1].prepare(curve)

        # No thread switch can occur after this point.
        if watermark != self.watermark:
            return self.add_batch(batch, times, is_zoned, curve)
        if added_rows and self.rows_seen and batch.output_count != len(self.queues):
            raise ValueError(f"the window has {len(self.queues)} outputs, but these rows have {batch.output_count}")
        queues: list[TwoStacksQueue] = self.queues if len(self.queues) == batch.output_count else new_queues
        for i in range(batch.output_count):
            queue = queues[i]
            queue.compute_total(total)
            if not merge_checked(layout, total, partial.moments + i * layout.width, total):
                raise SumOverflowError()
            queue.reserve(batch.row_count - cython.cast(QueueScan, scans[i]).first_entry_row)
        for i in range(batch.output_count):
            cython.cast(QueueScan, scans[i]).commit(queues[i])
        if curve is not None:
            self.curve_row_count += batch.row_count
        if not added_rows:
            return 0
        if queues is new_queues:
            self.queues, self.skipped_counts = new_queues, zero_counts
        for i in range(batch.output_count):
            get_double_pointer(self.skipped_counts)[i] += partial.moments[i * layout.width + SKIPPED]
        self.rows_seen += added_rows
        self._names = self._names or batch.names
        if self.span_ns:
            self.watermark = cython.cast(p_longlong, cnp.PyArray_DATA(watermarks))[batch.row_count - 1]
            self.is_zoned = is_zoned
        return 0

    @cython.cfunc
    def compute_watermarks(self, batch: Batch, times: Any, is_zoned: Any) -> Integers:
        """Return the latest timestamp at each row. Rows of weight 0 do not advance it."""
        scratch = cython.declare(BlockBuffers)
        if len(times) != batch.row_count:
            raise ValueError(f"y_true has {batch.row_count} rows but t has {len(times)}")
        watermarks = np.array(times, np.int64)
        out = cython.cast(p_longlong, cnp.PyArray_DATA(watermarks))
        watermark: longlong = self.watermark
        has_zone_mismatch: bint = self.is_zoned not in (None, is_zoned)
        start: Py_ssize_t
        for start in range(0, batch.row_count, BLOCK_ROWS):
            count: Py_ssize_t = min(BLOCK_ROWS, batch.row_count - start)
            block: RowBlock = batch.get_block(0, start, count, cython.address(scratch))
            for i in range(count):
                if block.w[i] != 0:
                    time: longlong = out[start + i]
                    if time < watermark or has_zone_mismatch:
                        raise make_out_of_order_error(time, is_zoned, watermark, self.is_zoned, block.first_row + i)
                    watermark = time
                out[start + i] = watermark
        return watermarks

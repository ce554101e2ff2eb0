# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Exponential decay by time. The plan's half-life is in seconds, and a state is decayed to its latest timestamp."""

from __future__ import annotations

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, longlong, p_double, p_longlong, pointer
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._aggregates.moments import has_overflowed, merge_after_decay, merge_moments
from cython.cimports.streamscore._aggregates.row_kernels import (
    compute_row_states,
    get_row_buffer_capacity,
    raise_row_error,
)
from cython.cimports.streamscore._aggregates.structs import COUNT, MAX_WIDTH, ROW_BUFFER_SIZE, SKIPPED, StateLayout
from cython.cimports.streamscore._conversion.batches import Batch, create_single_row_batch, read_row
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock
from cython.cimports.streamscore._groupby.aggregator import GroupedAggregator
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer
from cython.cimports.streamscore._groupby.state_array import StateArray
from cython.cimports.streamscore._windows.curves import Curve

from streamscore._conversion.arrays import Integers
from streamscore._conversion.forecasts import FORECAST_UNSUPPORTED_MESSAGE, Forecast
from streamscore._conversion.nanoseconds import NO_TIMESTAMP, to_nanoseconds
from streamscore._conversion.timestamp_parsing import make_zone_mismatch_error


@cython.final
@cython.cclass
class TimeDecayState:
    """Updates an ungrouped aggregator. Each update is computed on a copy and committed without running Python code."""

    aggregator: GroupedAggregator
    latest: Integers  # the latest timestamp of each output
    is_zoned: object  # whether the timestamps have a time zone; None before the first row

    def __init__(
        self, aggregator: GroupedAggregator, latest: object = NO_TIMESTAMP, is_zoned: bool | None = None
    ) -> None:
        self.aggregator, self.is_zoned = aggregator, is_zoned
        self.latest = np.array(np.broadcast_to(np.array(latest, np.int64), aggregator.states.output_count))

    def copy_state(self) -> tuple[StateArray, list[int], object]:
        """Return a copy of the state, with the matching `latest` and `is_zoned`."""
        return self.aggregator.states.select_groups(None, None, 1), self.latest.tolist(), self.is_zoned

    def update(self, y_true: object, y_pred: object, w: object, t: object) -> None:
        values = cython.declare(double[3])
        row_state, total = cython.declare(double[MAX_WIDTH]), cython.declare(double[MAX_WIDTH])
        row = cython.declare(RowBlock)
        layout: pointer[StateLayout] = cython.address(self.aggregator.plan.layout)
        row.first_row = self.aggregator.get_rows_seen()
        time, is_zoned = to_nanoseconds(t, row.first_row)
        if read_row(y_true, y_pred, w, values, cython.address(row)):
            compute_row_states(layout, cython.address(row), row_state)
            states: StateArray = self.aggregator.states
            if states.output_count == 1 and self.is_zoned is is_zoned:
                latest = cython.cast(p_longlong, cnp.PyArray_DATA(self.latest))
                watermark: longlong = latest[0]
                memcpy(total, states.moments, layout.width * cython.sizeof(double))
                if not merge_timed_row(layout, total, cython.address(watermark), row_state, time):
                    raise_row_error(cython.address(row), 0)
                memcpy(states.moments, total, layout.width * cython.sizeof(double))
                latest[0] = watermark
                return
        if type(y_pred) is Forecast:
            raise TypeError(FORECAST_UNSUPPORTED_MESSAGE)
        batch = create_single_row_batch(y_true, y_pred, w, row.first_row)
        self.add_batch(batch, np.array([time], np.int64), is_zoned, None)

    def add_batch(self, batch: Batch, times: Integers, is_zoned: bool, curve: Curve | None) -> None:
        if len(times) != batch.row_count:
            raise ValueError(f"y_true has {batch.row_count} rows but t has {len(times)}")
        times, aggregator = np.ascontiguousarray(times), self.aggregator
        times_pointer = cython.cast(p_longlong, get_data_pointer(times, cnp.NPY_INT64, batch.row_count))
        output_count: Py_ssize_t = batch.output_count
        while batch.row_count:
            rows_seen: Py_ssize_t = aggregator.get_rows_seen()
            batch = aggregator.align_batch(batch)
            total: StateArray = aggregator.states.select_groups(None, None, 1)
            latest = self.latest.copy()
            if output_count != total.output_count and (rows_seen or total.names):
                raise ValueError(f"the scorer has {total.output_count} outputs, but these rows have {output_count}")
            if not rows_seen:
                total = StateArray(aggregator.plan, output_count, 1)
                latest = np.full(output_count, NO_TIMESTAMP, np.int64)
            watermarks = cython.cast(p_longlong, get_data_pointer(latest, cnp.NPY_INT64, output_count))
            for output in range(output_count):
                aggregate_output(total, output, watermarks + output, batch, times_pointer, curve)
            if rows_seen != aggregator.get_rows_seen():  # retry after a concurrent update
                continue
            if total.moments[COUNT] + total.moments[SKIPPED] > rows_seen:
                if self.is_zoned is not None and self.is_zoned is not is_zoned:
                    raise make_zone_mismatch_error(is_zoned, batch.first_row)
                total.names = aggregator.states.names or batch.names
                aggregator.states = aggregator.grand_total = total
                self.latest, self.is_zoned = latest, is_zoned
            return


@cython.cfunc
@cython.exceptval(-1, check=False)
def aggregate_output(
    total: StateArray, output: Py_ssize_t, watermark: p_longlong, batch: Batch, times: p_longlong, curve: Curve | None
) -> cython.int:
    scratch = cython.declare(BlockBuffers)
    row_states = cython.declare(double[ROW_BUFFER_SIZE])
    layout: pointer[StateLayout] = total.layout
    state: p_double = total.moments + output * layout.width
    start: Py_ssize_t = 0
    while start < batch.row_count:
        count: Py_ssize_t = min(batch.row_count - start, get_row_buffer_capacity(layout), BLOCK_ROWS)
        block: RowBlock = batch.get_block(output, start, count, cython.address(scratch))
        compute_row_states(layout, cython.address(block), row_states)
        for i in range(count):
            if not merge_timed_row(layout, state, watermark, row_states + i * layout.width, times[start + i]):
                raise_row_error(cython.address(block), i)
            if curve is not None:
                memcpy(row_states + i * layout.width, state, layout.width * cython.sizeof(double))
        if curve is not None:
            curve.record(output, start, count, row_states)
        start += count
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def merge_timed_row(
    layout: pointer[StateLayout], state: p_double, watermark: p_longlong, row: p_double, time: longlong
) -> bint:
    """Decay the older of `state` and `row` by their time difference, and merge them. Return false on overflow."""
    elapsed_ns: cython.ulonglong = cython.cast(cython.ulonglong, max(time, watermark[0])) - min(time, watermark[0])
    decay_exponent: double = layout.decay_rate * (elapsed_ns / 1e9)
    if not row[COUNT]:
        merge_moments(layout, state, row, state)
    elif time < watermark[0]:
        merge_after_decay(layout, row, state, decay_exponent, state)
    else:
        merge_after_decay(layout, state, row, decay_exponent, state)
        watermark[0] = time
    return not has_overflowed(layout, state)

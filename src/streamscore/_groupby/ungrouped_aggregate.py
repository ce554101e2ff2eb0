# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Aggregates a batch into a single state. Large batches are split into row ranges that run in parallel."""

import cython
from cython import Py_ssize_t
from cython.cimports import numpy as cnp
from cython.cimports.streamscore._aggregates.plan import AggregationPlan
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._groupby.state_array import StateArray

from streamscore import _threads
from streamscore._conversion.arrays import Numbers
from streamscore._conversion.containers import is_sliceable, slice_rows
from streamscore._conversion.output_alignment import check_row_order
from streamscore._threads import parallel_map, split_row_ranges

# Rows converted per chunk from a container that has no zero-copy NumPy view.
CONVERSION_CHUNK_ROWS = cython.declare(Py_ssize_t, 1 << 18)
MIN_TASK_SIZE = cython.declare(Py_ssize_t, _threads.MIN_ROWS_PER_TASK)


@cython.ccall
def aggregate_batch(plan: AggregationPlan, batch: Batch, min_block_rows: cython.double = 0) -> StateArray:
    """Aggregate `batch` into one group. `min_block_rows` is the minimum size of a jackknife block."""
    if batch.row_count * batch.output_count < 2 * MIN_TASK_SIZE or plan.custom_metrics:  # custom metrics hold the GIL
        return aggregate_row_range(plan, batch, 0, batch.row_count, min_block_rows)
    row_ranges = split_row_ranges(batch.row_count, MIN_TASK_SIZE // batch.output_count)
    return merge_partials(aggregate_row_ranges(plan, batch, row_ranges))


@cython.ccall
def aggregate_row_range(
    plan: AggregationPlan, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t, min_block_rows: cython.double = 0
) -> StateArray:
    states: StateArray = StateArray.__new__(StateArray, plan, batch.output_count, 1, batch.names)
    if not 0 <= start <= stop <= batch.row_count:
        raise IndexError(f"row range [{start}, {stop}) is out of bounds for a batch of {batch.row_count} rows")
    states.min_block_rows = min_block_rows
    with cython.nogil:
        states.update_batch(0, batch, start, stop)
    return states


def aggregate_row_ranges(plan: AggregationPlan, batch: Batch, row_ranges: list[tuple[int, int]]) -> list[StateArray]:
    return parallel_map(lambda row_range: aggregate_row_range(plan, batch, row_range[0], row_range[1]), row_ranges)


def merge_partials(partials: list[StateArray]) -> StateArray:
    """Merge single-group `partials` into the first of them, in place, and return it."""
    for partial in partials[1:]:
        partials[0].merge_states(partial, None, None)
    return partials[0]


@cython.cfunc
@cython.exceptval(-1, check=False)
def needs_chunked_conversion(y_true: Numbers, y_pred: Numbers, w: Numbers | None) -> cython.bint:
    """Return whether the inputs are sliceable, longer than one chunk, and may be copied by conversion."""
    if cnp.PyArray_CheckExact(y_true) and cnp.PyArray_CheckExact(y_pred) and (w is None or cnp.PyArray_CheckExact(w)):
        return False
    inputs = (y_true, y_pred) if w is None else (y_true, y_pred, w)
    for values in inputs:
        try:
            if len(values) <= CONVERSION_CHUNK_ROWS or len(values) != len(y_true) or not is_sliceable(values):
                return False
        except TypeError:  # no `len()`; `Batch` reports the error
            return False
    return True


def aggregate_in_chunks(plan: AggregationPlan, y_true: Numbers, y_pred: Numbers, w: Numbers | None) -> StateArray:
    """Convert and aggregate the inputs in chunks. The result is bit-identical to that of a single batch."""

    def convert_chunk(start: int, stop: int) -> Batch:
        true_rows, pred_rows, weights = [slice_rows(values, start, stop) for values in (y_true, y_pred, w)]
        return Batch(true_rows, pred_rows, weights, start)

    def aggregate_chunks(row_range: tuple[int, int]) -> StateArray:
        states: StateArray = StateArray(plan, first_row_batch.output_count, 1, first_row_batch.names)
        for start in range(*row_range, CONVERSION_CHUNK_ROWS):
            batch: Batch = convert_chunk(start, min(start + CONVERSION_CHUNK_ROWS, row_range[1]))
            if batch.output_count != states.output_count:
                raise ValueError("y_true must have the same number of outputs in every row")
            with cython.nogil:
                states.update_batch(0, batch, 0, batch.row_count)
        return states

    check_row_order(y_true, y_pred, w)
    first_row_batch = convert_chunk(0, 1)
    row_ranges = split_row_ranges(len(y_true), MIN_TASK_SIZE // first_row_batch.output_count)
    return merge_partials(parallel_map(aggregate_chunks, row_ranges))

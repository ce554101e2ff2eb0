"""Runs a query whose dates, such as 03/04/2026, need another row to settle the order of day and month.

The parser rejects such a date. The timestamp columns are then scanned whole, and the query runs again with the order as
its `time_format`, so the result does not depend on splits or threads. Other queries pay nothing. An input that can be
read only once is instead scanned in advance, as far as it is buffered.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import TypeVar

from streamscore._conversion.errors import BadRow
from streamscore._execution.inputs import open_input, open_label_input
from streamscore._execution.operators import BatchConsumer, Operator
from streamscore._execution.query_input import QueryInput
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.spec import ScoreSpec
from streamscore._io.source import Projection, SourceBatch

Result = TypeVar("Result")


def run_with_date_order(
    run_query: Callable[[ScoreSpec], Result], spec: ScoreSpec, query_input: QueryInput, is_live: bool = False
) -> Result:
    """Return `run_query(spec)`, with any date order that its inputs settle added to `spec.time_format`.

    `run_query` reads `query_input`. If `is_live` is true, only the rows that a pipe has already delivered are scanned.
    """
    if spec.time_format not in (None, "utc") or not (spec.time or spec.where):
        return run_query(spec)
    if not query_input.is_repeatable:
        return run_query(_add_date_order(spec, _peek_date_order(spec, query_input, is_live)))
    try:
        return run_query(spec)
    except ValueError as error:
        from streamscore._conversion.timestamp_parsing import UNKNOWN_DATE_ORDER_MESSAGE

        # Sources replace an error to add its location, so only its message identifies it.
        if UNKNOWN_DATE_ORDER_MESSAGE not in str(error) or not (order := _scan_date_order(spec, query_input)):
            raise
    return run_query(_add_date_order(spec, order))


def _add_date_order(spec: ScoreSpec, order: str | None) -> ScoreSpec:
    from streamscore._conversion.timestamp_parsing import add_date_order

    return spec._replace(time_format=add_date_order(spec.time_format, order)) if order else spec


def _get_timestamp_columns(spec: ScoreSpec) -> list[str]:
    where = spec.create_filter()
    filter_columns = [name for name in where.columns if where.restrict_to_columns([name]).has_timestamp_bounds]
    return list(dict.fromkeys(filter(None, [spec.time, spec.cutoff, *filter_columns])))


def _peek_date_order(spec: ScoreSpec, query_input: QueryInput, is_live: bool) -> str | None:
    for name in _get_timestamp_columns(spec):
        from streamscore._conversion.date_order import find_settling_rows

        with contextlib.suppress(ValueError):  # the labels have the column, or the query reports the error
            batch = query_input.peek_batch(Projection((), (name,), skips_missing=True), is_live)
            for _, order in find_settling_rows(batch.keys[0]) if batch else ():
                return order
    return None


def _scan_date_order(spec: ScoreSpec, query_input: QueryInput) -> str | None:
    """Return the order that some row of the inputs settles. Return None if there is none or the query cannot rerun."""
    from streamscore._execution.series_scales import SeriesScales

    if isinstance(spec.labels, Iterator) or isinstance(spec.history, Iterator):
        return None
    inputs = [query_input]
    if spec.labels is not None:
        inputs.append(open_label_input(spec))
    if spec.history is not None and not isinstance(spec.history, SeriesScales):
        inputs.append(open_input(spec.history, ScoreSpec()))
    if not all(scanned_input.is_repeatable for scanned_input in inputs):
        return None
    order = None
    for scanned_input in inputs:
        for name in _get_timestamp_columns(spec):
            if scanned_input.has_column(name, ()):
                order = _scan_column(scanned_input, name, order)
                is_relation = scanned_input.table_type == "DuckDBPyRelation"
                if is_relation and not scanned_input.peek_batch(Projection((), (name,)), False):
                    return None  # the relation wraps a stream, which the scan has exhausted
    return order


def _scan_column(query_input: QueryInput, name: str, order: str | None) -> str | None:
    """Return the date order of the column `name`, which must not contradict `order`.

    Rows that a filter excludes count too: if any rows conflict, none is evidence for the others.
    """
    from streamscore._execution.executor import Progress, run_sources

    plan = QueryPlan.from_operator(_SettlingRowCollector((), (name,)), skips_missing=True)
    with contextlib.closing(run_sources(map(Progress, query_input.open_sources(plan)), plan)) as progresses:
        for progress in progresses:
            for (line, row_order), split, line_offset in progress.operator_outputs if progress.finished else ():
                if order not in (None, row_order) and split:
                    problem = f"has its day and month in the order {row_order}, but an earlier date has {order}"
                    raise progress.source.add_error_location(BadRow(name, problem, line), split, line_offset)
                order = row_order
    return order


@dataclasses.dataclass(frozen=True)
class _SettlingRowCollector(Operator):
    """Outputs the line offset and the date order of the first settling rows of each batch."""

    def process_batch(self, batch: SourceBatch, consume: BatchConsumer, outputs: list[object]) -> None:
        from streamscore._conversion.date_order import find_settling_rows

        outputs += [(batch.get_line_offset(row), order) for row, order in find_settling_rows(batch.keys[0])]

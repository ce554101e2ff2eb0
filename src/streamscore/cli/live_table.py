"""The live sink for groups, time buckets and comparisons, which prints the result table periodically."""

import sys

import numpy as np

from streamscore._api.scorer import Scorer
from streamscore._api.scorer_classes import create_scorer
from streamscore._conversion.containers import to_numpy
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import convert_column
from streamscore._conversion.timestamp_parsing import MIXED_ZONES, NAIVE_ZONE
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.snapshot import Snapshot
from streamscore._io.source import SourceBatch
from streamscore._results.pair_table import build_pair_table
from streamscore._results.table import Table
from streamscore._results.values import build_metric_table
from streamscore._stats.intervals import describe_assumptions
from streamscore.cli.live import LivePrinter
from streamscore.cli.output import OutputOptions

_ZONE_CHANGE_MESSAGE = "The offset of the times has changed, so all buckets are reprinted in UTC; --tz sets a zone."


class TableSink:
    """Prints results every `every` rows. A line supersedes earlier lines with the same keys.

    For a timeline, only the buckets that changed are printed.
    """

    def __init__(self, plan: QueryPlan, every: int, window: str | None, output: OutputOptions) -> None:
        self.plan, self.every, self.window, self.output = plan, every, window, output
        self.printer = LivePrinter(output.style)
        self.total = plan.create_empty_result(is_streaming=True)
        self.pending = self.total.aggregator.create_empty_copy()  # rows not yet published
        self.row_count = self.published_row_count = 0

    def add_batch(self, batch: SourceBatch) -> None:
        numbers = {name: to_numpy(column, name) for name, column in batch.columns.items()}
        key_columns, row_count, start = list(map(convert_column, batch.keys)), len(numbers[self.plan.spec.pred[0]]), 0
        while start < row_count:
            step = row_count if self.printer.is_closed else self.every - self.row_count % self.every
            rows = slice(start, min(start + step, row_count))
            sliced_numbers = {name: column[rows] for name, column in numbers.items()}
            try:
                sliced_keys = [column[rows] for column in key_columns]
                self.plan.add_batch(self.pending, batch._replace(columns=sliced_numbers, keys=sliced_keys))
            except BadRow as error:
                raise error.replace(row=start + error.row) from None
            self.row_count += rows.stop - start
            start = rows.stop
            if self.row_count % self.every == 0:
                self.flush()

    def flush(self) -> GroupedAggregator:
        if len(self.pending) and self.row_count > self.published_row_count:
            self._print_result(self._merge_pending())
            self.pending, self.published_row_count = self.total.aggregator.create_empty_copy(), self.row_count
        return self.total.aggregator

    def copy_result(self) -> Scorer:
        """Return the scores of all the rows so far, whether or not they were printed."""
        aggregator = self.total.aggregator.create_empty_copy()
        aggregator.merge(self.total.aggregator)
        aggregator.merge(self.pending)
        return create_scorer(self.total._replace(aggregator=aggregator))

    def finish_result(self, state: ScoreState) -> Scorer:
        self.output.report_remaining_violations(state, self.window)
        return create_scorer(state)

    def _merge_pending(self) -> Snapshot:
        """Merge the pending rows into the total, and return the groups to print."""
        aggregator = self.total.aggregator
        if not self.total.has_time:
            aggregator.merge(self.pending, None)
            return aggregator.take_snapshot()
        previous_zone = aggregator.axes[-1].zone
        aggregator.merge(self.pending, None)
        if previous_zone not in (None, NAIVE_ZONE, MIXED_ZONES, "UTC", aggregator.axes[-1].zone):
            print(_ZONE_CHANGE_MESSAGE, file=sys.stderr)
            return self.total.take_result_snapshot(self.window)
        return self.total.take_result_snapshot(self.window, self.pending.take_snapshot())

    def _print_result(self, snapshot: Snapshot) -> None:
        spec = self.plan.spec
        has_pairs = spec.compare and self.output.reference is None
        table = self._add_row_count(build_pair_table(snapshot) if has_pairs else self._build_table(snapshot))
        if spec.has_intervals and self.output.style != "table":
            assumptions = np.full(len(table), describe_assumptions(snapshot.states), object)
            table = table.with_columns({"assumption": assumptions})
        elif spec.has_intervals and not self.printer.has_printed_header:
            print(describe_assumptions(snapshot.states))
        self.printer.print_table(table)
        if self.output.rules:
            self.output.report_violations(self._add_row_count(build_metric_table(snapshot)) if has_pairs else table)

    def _build_table(self, snapshot: Snapshot) -> Table:
        if self.output.reference is None:
            return build_metric_table(snapshot)
        from streamscore._api.reporting import compare_states

        state = self.total._replace(aggregator=GroupedAggregator.from_snapshot(snapshot))
        return compare_states(state, self.output.reference)

    def _add_row_count(self, table: Table) -> Table:
        """Add the cumulative row count as the `row` column, unless there is a time column."""
        if self.total.has_time:
            return table
        order = ["row", *table.columns[len(table.keys) :]]
        return table.with_columns({"row": np.full(len(table), self.row_count)}, order)

"""Streams the rows of files to one sink, in order and as soon as they arrive."""

import dataclasses
from collections.abc import Callable, Generator
from typing import Protocol

from streamscore._execution.absent_fields import AbsentFields
from streamscore._execution.executor import Progress, iter_batches
from streamscore._execution.file_input import FileInput
from streamscore._execution.file_scoring import check_has_rows
from streamscore._execution.live_runner import LiveRunner, TerminationRequested
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._io.duplicate_files import RunInputs
from streamscore._io.file_source import FileSource
from streamscore._io.source import Projection, SourceBatch, Split


class LiveSink(Protocol):
    def add_batch(self, rows: SourceBatch) -> None:
        """Score the next `rows`."""

    def flush(self) -> GroupedAggregator:
        """Publish any rows that are pending at the end of the input, and return the aggregator of the result."""


@dataclasses.dataclass
class _InterruptibleSource(FileSource):
    """A file that ends early, after a complete split, if `runner` receives a signal."""

    runner: LiveRunner = dataclasses.field(kw_only=True)

    def iter_splits(self, projection: Projection, start: int) -> Generator[Split, None, None]:
        return self.runner.iter_items(super().iter_splits(projection, start))


def run_live(
    file_input: FileInput,
    plan: QueryPlan,
    sink: LiveSink,
    report_progress: Callable[[int], None],
    runner: LiveRunner,
) -> ScoreState:
    """Pass every batch to `sink`, and call `report_progress` with the cumulative number of bytes read.

    If `runner` receives a signal, return the state of the rows read so far.
    """
    inputs, operator_outputs, finished_bytes = RunInputs(plan.spec.allow_overlap), [], 0
    absent_fields = AbsentFields()
    for file in file_input.prune_files(plan):
        progress = Progress(_InterruptibleSource(file, file_input.csv_options, is_live=True, runner=runner))
        for _ in iter_batches(progress, plan, sink.add_batch):
            report_progress(finished_bytes + progress.bytes_read)
        finished_bytes += file.size or 0
        operator_outputs += progress.operator_outputs
        inputs.add(file, file.compute_fingerprint(progress.leading_rows))
        if progress.position or progress.statistics:
            absent_fields.add_file(progress.statistics)
        if runner.signal_number is not None:
            break
    else:
        absent_fields.check_none_absent(file_input.files)
    aggregator = sink.flush()
    if runner.signal_number is not None:
        if not any(aggregator.get_row_presence()):
            raise TerminationRequested
        plan = _allow_unmatched_ids(plan)
    state = plan.finalize_result(aggregator, inputs.fingerprints, operator_outputs, is_streaming=True)
    check_has_rows(state.aggregator, file_input.files)
    return state


def _allow_unmatched_ids(plan: QueryPlan) -> QueryPlan:
    """Return a plan for an incomplete stream, in which the predictions of some labels have not arrived."""
    from streamscore._execution.join.operator import JoinOperator

    if not isinstance(plan.operator, JoinOperator):
        return plan
    return plan.with_operator(dataclasses.replace(plan.operator, skip_unmatched=True))

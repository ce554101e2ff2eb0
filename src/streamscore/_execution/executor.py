"""Scores the splits of a source in parallel, merges the results in order, and adds source locations to errors.

The source chooses the split boundaries independently of the thread count, so results are bitwise reproducible.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from streamscore._conversion.errors import BadRow
from streamscore._execution.operators import BatchConsumer, LocatedError, OperatorOutput
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._io.leading_rows import LeadingRows
from streamscore._io.source import Projection, RescanRequired, Source, SourceBatch, Split
from streamscore._threads import get_thread_count

if TYPE_CHECKING:
    from streamscore._groupby.partial_aggregation_bypass import UnaggregatedBatch
    from streamscore._groupby.running_total import RunningTotal

_MAX_UNAGGREGATED_ROWS = 1 << 20  # per split
_MAX_TASKS_IN_FLIGHT, _SPLITS_PER_TASK = 256, 8  # for a user-supplied executor
AnySource = TypeVar("AnySource", bound=Source)


class SplitResult(NamedTuple):
    split: Split
    aggregator: GroupedAggregator
    unaggregated: "list[UnaggregatedBatch]"  # rows of the split that are not in `aggregator`
    leading_rows: LeadingRows
    error: Exception | None
    operator_outputs: list[object]


@dataclasses.dataclass
class Progress(Generic[AnySource]):
    """The read position in one source, and the aggregator of the rows before it."""

    source: AnySource
    aggregator: GroupedAggregator | None = None
    position: int = 0  # the `stop` of the last split
    line_count: int = 0
    finished: bool = False
    bytes_read: int = 0
    statistics: Sequence[Any] | None = None  # accumulated over the splits so far
    operator_outputs: list[OperatorOutput] = dataclasses.field(default_factory=list)
    leading_rows: LeadingRows = dataclasses.field(default_factory=LeadingRows)
    running_total: "RunningTotal | None" = None  # adds the unaggregated rows to `aggregator`

    @property
    def has_pending_rows(self) -> bool:
        """Whether `aggregator` lacks some rows before `position`, until a later split or the end of the source."""
        return self.running_total is not None and self.running_total.has_pending_rows

    def advance(self, split: Split, error: Exception | None, operator_outputs: list[object]) -> None:
        if isinstance(error, LocatedError):
            raise error.args[0]
        if error is not None:
            raise self.source.add_error_location(error, split, self.line_count)
        try:
            self.statistics = split.update_statistics(self.statistics)
        except ValueError as statistics_error:
            raise self.source.add_error_location(statistics_error, split, self.line_count) from None
        self.operator_outputs += [OperatorOutput(content, split, self.line_count) for content in operator_outputs]
        self.position, self.line_count = split.stop, self.line_count + split.line_count
        self.bytes_read = split.bytes_read or split.stop

    def add_split_result(self, result: SplitResult, plan: QueryPlan) -> None:
        if result.split.correct_start(self.position):
            result = score_split(result.split, plan)
        if (diagnostics := result.aggregator.diagnostics) is not None:
            location = self.source.locate_split(result.split, self.line_count)
            result.aggregator.diagnostics = diagnostics.add_location(*location)
        try:
            self.advance(result.split, result.error, result.operator_outputs)
        except RescanRequired as rescan:
            self.position = self.line_count = 0
            self.aggregator, self.statistics, self.operator_outputs, self.leading_rows = None, None, [], LeadingRows()
            self.running_total = None
            for split in rescan.splits:
                self.add_split_result(score_split(split, plan), plan)
        else:
            self.leading_rows.extend(result.leading_rows)
            self.aggregator = merge_partial(self.aggregator, result.aggregator, self.source)
            with _locate_merge_errors(self.aggregator, self.source):
                for batch in result.unaggregated:
                    self.running_total = batch.add_to(self.aggregator, self.running_total)
                if self.running_total:
                    self.running_total.flush(only_if_due=True)

    def flush_pending_rows(self) -> None:
        if self.aggregator is not None and self.running_total:
            with _locate_merge_errors(self.aggregator, self.source):
                self.running_total.flush()
        self.running_total = None

    def get_aggregator(self, plan: QueryPlan) -> GroupedAggregator:
        return plan.create_aggregator() if self.aggregator is None else self.aggregator


# A task scores a list of splits or the remainder of a source. None marks the end of a source.
TaskResult = list[SplitResult] | Progress[Any] | None
Task = Callable[[], TaskResult] | None


class MergingExecutor(Executor):
    """An executor that can also merge the results of its tasks on a worker."""

    def run_and_merge(
        self, tasks: Sequence[tuple[Progress[AnySource], Task]], plan: QueryPlan
    ) -> list[Progress[AnySource]]:
        """Return the finished progress of each source. The aggregator of one source may hold the rows of all."""
        raise NotImplementedError


def score_source(source: Source, plan: QueryPlan) -> ScoreState:
    """Score one source on all cores."""
    progress = Progress(source)
    for _ in run_sources([progress], plan):
        pass
    return plan.finalize_result(progress.get_aggregator(plan), operator_outputs=progress.operator_outputs)


def score_sequentially(progress: Progress[AnySource], plan: QueryPlan) -> GroupedAggregator:
    """Score the remaining splits of a source sequentially. The result is bitwise equal to `run_sources`'s."""
    for split in progress.source.iter_splits(_get_projection(plan), progress.position):
        progress.add_split_result(score_split(split, plan), plan)
    progress.flush_pending_rows()
    return progress.get_aggregator(plan)


def run_sources(
    progresses: Iterable[Progress[AnySource]], plan: QueryPlan, executor: Executor | None = None
) -> Generator[Progress[AnySource], None, None]:
    """Score each source to its end. Yield its progress after every task, and finally with `finished` set."""
    tasks = ((progress, task) for progress in progresses for task in _iter_tasks(progress, plan, executor))
    # A checkpoint needs each source's own aggregator, and without groups the partial results are small.
    if isinstance(executor, MergingExecutor) and plan.template.axes and plan.spec.checkpoint is None:
        yield from executor.run_and_merge(list(tasks), plan)
        return
    # Closing `tasks` releases a lazy source after an error; DuckDB runs no other query until then.
    with contextlib.closing(tasks), contextlib.closing(_run_tasks_in_order(tasks, executor)) as results:
        yield from apply_task_results(results, plan)


def apply_task_results(
    results: Iterable[tuple[Progress[AnySource], TaskResult]], plan: QueryPlan
) -> Iterator[Progress[AnySource]]:
    """Add each result, in source order, to the progress of its source, and yield that progress."""
    for progress, result in results:
        if result is None:
            progress.flush_pending_rows()
            progress.finished = True
        elif isinstance(result, list):
            for split_result in result:
                progress.add_split_result(split_result, plan)
        else:
            progress.aggregator, progress.statistics = result.aggregator, result.statistics
            progress.operator_outputs, progress.leading_rows = result.operator_outputs, result.leading_rows
            continue  # `position` lags `aggregator` until the next step marks the source finished
        yield progress


def iter_batches(progress: Progress[AnySource], plan: QueryPlan, consume: BatchConsumer) -> Iterator[None]:
    """Pass each batch to `consume` in source order, and yield after every split."""
    for split in progress.source.iter_splits(_get_projection(plan), 0):
        progress.advance(split, *consume_split(split, plan, consume, progress.leading_rows))
        yield


def merge_partial(total: GroupedAggregator | None, partial: GroupedAggregator, source: Source) -> GroupedAggregator:
    """Merge `partial`, which is from `source`, into `total`. The aggregators must be thread-private."""
    total = partial if total is None else total
    with _locate_merge_errors(total, source):
        if total is not partial:
            total.thread_private = True  # lets other threads run during the merge
            total.merge(partial, None)
            total.thread_private = False
    return total


@contextlib.contextmanager
def _locate_merge_errors(total: GroupedAggregator, source: Source) -> Iterator[None]:
    """Name `source` in the errors of an update of `total`, and then check its group count."""
    try:
        yield
        if len(total) > source.max_groups:
            raise ValueError(f"there are over {source.max_groups:,} groups; are the rows grouped by a row id?")
    except (ValueError, MemoryError) as error:
        raise source.add_error_location(error, Split(), 0) from None


def merge_partials(partials: Sequence[GroupedAggregator]) -> GroupedAggregator:
    """Merge `partials` into a new aggregator. They are not modified, so an engine may retry the call."""
    total = partials[0].create_empty_copy()
    for partial in partials:
        total.merge(partial, None)
    return total


def _get_projection(plan: QueryPlan) -> Projection:
    if not plan.template.axes or plan.spec.diagnostics:
        return plan.projection
    return plan.projection._replace(count_groups=functools.partial(_count_groups, plan))


def _count_groups(plan: QueryPlan, sample: Split) -> float:
    """Return the group count of `sample`. Its errors are ignored, and raised when its rows are scored."""
    result = score_split(sample, plan)
    return math.inf if result.unaggregated else len(result.aggregator)


def consume_split(
    split: Split, plan: QueryPlan, consume: BatchConsumer, leading_rows: LeadingRows
) -> tuple[Exception | None, list[object]]:
    """Pass the batches of `split` to `consume`. Errors are returned, as a speculative split may be discarded."""
    outputs: list[object] = []
    try:
        for batch in split.iter_batches():
            try:
                leading_rows.add_batch(batch, plan.projection.numeric_columns)
                if plan.operator:
                    plan.operator.process_batch(batch, consume, outputs)
                else:
                    consume(batch)
            except BadRow as error:
                return error.replace(row=batch.get_line_offset(error.row)), outputs
    except Exception as error:
        return error, outputs
    return None, outputs


def score_split(split: Split, plan: QueryPlan) -> SplitResult:
    aggregator, leading_rows = plan.create_aggregator(), LeadingRows()
    unaggregated: list[UnaggregatedBatch] = []
    running_total = None

    def consume(rows: SourceBatch) -> None:
        nonlocal running_total
        if bypassed := plan.add_batch(aggregator, rows, allow_bypass=True):
            pending_row_count = sum(pending.batch.row_count for pending in unaggregated)
            if split.reuses_buffers or pending_row_count >= _MAX_UNAGGREGATED_ROWS:
                running_total = bypassed.add_to(aggregator, running_total)
            else:
                unaggregated.append(bypassed)

    error, operator_outputs = consume_split(split, plan, consume, leading_rows)
    if running_total and error is None:
        running_total.flush()
    return SplitResult(split, aggregator, unaggregated, leading_rows, error, operator_outputs)


def _score_splits(splits: list[Split], plan: QueryPlan) -> list[SplitResult]:
    return [score_split(split, plan) for split in splits]


def _score_remainder(progress: Progress[AnySource], plan: QueryPlan) -> Progress[AnySource]:
    score_sequentially(progress, plan)
    return progress


def _iter_tasks(progress: Progress[AnySource], plan: QueryPlan, executor: Executor | None) -> Iterator[Task]:
    source_task = functools.partial(_score_remainder, progress, plan)
    if progress.finished:
        pass
    elif progress.source.prefers_single_task:
        yield source_task
    else:
        splits = progress.source.iter_splits(_get_projection(plan), progress.position)
        first_splits = list(itertools.islice(splits, 1))
        if executor and first_splits and not first_splits[0].is_portable:
            splits.close()
            yield source_task
        else:
            remaining = itertools.chain(first_splits, splits)
            while task_splits := list(itertools.islice(remaining, _SPLITS_PER_TASK if executor else 1)):
                yield functools.partial(_score_splits, task_splits, plan)
    yield None


def _run_tasks_in_order(
    tasks: Iterator[tuple[Progress[AnySource], Task]], executor: Executor | None
) -> Generator[tuple[Progress[AnySource], TaskResult], None, None]:
    """Yield the result of each task in submission order, with a bounded number of tasks in flight."""
    first_tasks = list(itertools.islice(tasks, 3))
    if not executor and len(first_tasks) < 3:  # a single task and its end marker need no thread pool
        yield from ((progress, task() if task else None) for progress, task in first_tasks)
        return
    max_in_flight = _MAX_TASKS_IN_FLIGHT if executor else get_thread_count() + 2
    pool = executor or ThreadPoolExecutor(get_thread_count())
    pending: collections.deque[tuple[Progress[AnySource], Future[TaskResult] | None]] = collections.deque()

    def pop_oldest_result() -> tuple[Progress[AnySource], TaskResult]:
        progress, future = pending.popleft()
        return progress, future.result() if future else None

    try:
        for progress, task in itertools.chain(first_tasks, tasks):
            pending.append((progress, pool.submit(task) if task else None))
            while len(pending) > 2 * max_in_flight or sum(future is not None for _, future in pending) >= max_in_flight:
                yield pop_oldest_result()
        while pending:
            yield pop_oldest_result()
    finally:
        for _, future in pending:
            if future:
                future.cancel()
        if not executor:
            pool.shutdown()

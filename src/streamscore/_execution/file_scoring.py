"""Scores a list of files with the executor, and records their fingerprints as provenance."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import Executor

from streamscore._execution.absent_fields import AbsentFields, describe_files
from streamscore._execution.executor import Progress, merge_partial, run_sources
from streamscore._execution.operators import OperatorOutput
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._io.duplicate_files import RunInputs
from streamscore._io.file import File
from streamscore._io.file_source import FileSource
from streamscore._io.splits import BadFile


def score_file_sources(
    files: list[File],
    sources: Iterable[FileSource],
    plan: QueryPlan,
    executor: Executor | None,
    report_progress: Callable[[int], None],
) -> ScoreState:
    """Score `sources`, which are those of `files` that the filter does not prune."""
    if executor and any(file.size is None for file in files):
        raise BadFile("other processes cannot read this process's pipe; pass file paths instead")
    if (executor or plan.spec.checkpoint) and plan.operator and not plan.operator.is_repeatable:
        raise ValueError("with a checkpoint or other processes, the labels must be files, which can be fingerprinted")
    operator_outputs: list[OperatorOutput] = []
    total: GroupedAggregator | None = None
    inputs, finished_bytes = RunInputs(plan.spec.allow_overlap), 0
    absent_fields = AbsentFields()
    with contextlib.ExitStack() as stack:
        checkpoint = None
        if plan.spec.checkpoint is not None:
            from streamscore._execution.checkpoint import Checkpoint

            checkpoint = stack.enter_context(Checkpoint(plan.spec.checkpoint, files, plan))
        progresses = (checkpoint.load_progress(source) if checkpoint else Progress(source) for source in sources)
        for progress in stack.enter_context(contextlib.closing(run_sources(progresses, plan, executor))):
            source = progress.source
            if source.fingerprint is None:  # otherwise the checkpoint shows the file as finished
                source.fingerprint = (
                    source.file.compute_fingerprint(progress.leading_rows) if progress.finished else None
                )
                if checkpoint:
                    checkpoint.save_progress(progress)
            if source.fingerprint is None:
                report_progress(finished_bytes + progress.bytes_read)
                continue
            inputs.add(source.file, source.fingerprint)
            operator_outputs += progress.operator_outputs
            if progress.aggregator is not None:
                absent_fields.add_file(progress.statistics)
            total = merge_partial(total, progress.get_aggregator(plan), source)
            finished_bytes += source.file.size or 0
            report_progress(finished_bytes)
    absent_fields.check_none_absent(files)
    total = plan.create_aggregator() if total is None else total
    state = plan.finalize_result(total, inputs.fingerprints, operator_outputs)
    check_has_rows(total, files)
    return state


def check_has_rows(aggregator: GroupedAggregator, files: list[File]) -> None:
    """Raise `BadFile` if `aggregator` has scored no row of `files`."""
    any_scored, any_skipped = aggregator.get_row_presence()
    if any_scored:
        return
    description = describe_files(files)
    if any_skipped:
        raise BadFile(f"{description} has no rows to score: every one was skipped for a missing value")
    raise BadFile(f"{description} has no rows to score")

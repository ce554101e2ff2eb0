"""Merges the results of file tasks on a Spark worker, so that the driver receives each group only once.

One worker replays the results in task order, as the driver would, so the result is bit-identical to a local run.
"""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import SparkSession

from streamscore._execution.executor import AnySource, Progress, TaskResult, apply_task_results, merge_partial
from streamscore._execution.query_plan import QueryPlan

_CHUNK_BYTES = 1 << 18  # per shuffled row; the JVM buffers whole rows
_CHUNK_SCHEMA = "task long, offset long, payload binary"
_MAX_PARTITIONS = 4096
_Chunk = tuple[tuple[int, int], bytes]  # the task index and a byte offset, and that part of the task's pickled result
_Result = TypeVar("_Result")


def run_pickled_task(task: bytes) -> bytes:
    """Run a pickled task. A `ValueError` is returned, so that Spark neither retries it nor wraps it."""
    return _capture_outcome(lambda: pickle.loads(task)())


def _capture_outcome(function: Callable[[], object]) -> bytes:
    outcome: tuple[object, ValueError | None]
    try:
        outcome = function(), None
    except ValueError as error:
        outcome = None, error
    return bytes(cloudpickle.dumps(outcome))


def _unpack_outcome(outcome: bytes) -> Any:
    result, error = pickle.loads(outcome)
    if error is not None:
        raise error
    return result


def merge_sources(
    plan: QueryPlan, steps: Sequence[tuple[Progress[AnySource], bool]], results: Iterator[TaskResult]
) -> list[Progress[AnySource]]:
    """Return the finished sources. The first with an aggregator has the total of all, and the others are emptied.

    Each of `steps` is a source, and whether the step is a task, whose result is next in `results`, or its end.
    """
    finished, total = [], None
    step_results = ((progress, next(results) if is_task else None) for progress, is_task in steps)
    for progress in apply_task_results(step_results, plan):
        if progress.finished:
            finished.append(progress)
        if progress.finished and progress.aggregator is not None:
            is_first, total = total is None, merge_partial(total, progress.aggregator, progress.source)
            progress.aggregator = total if is_first else plan.create_aggregator()
    return finished


def reduce_tasks(
    session: SparkSession, tasks: Sequence[Callable[[], TaskResult]], reduce: Callable[[Iterator[TaskResult]], _Result]
) -> _Result:
    """Run `tasks` in parallel, and return what `reduce` returns for their results, in order, on one worker."""
    payloads = [cloudpickle.dumps(task) for task in tasks]
    partition_count = min(len(tasks), _MAX_PARTITIONS)
    if hasattr(session, "sparkContext"):
        chunks = session.sparkContext.parallelize(enumerate(payloads), partition_count).flatMap(_iter_result_chunks)
        ordered_chunks = chunks.repartitionAndSortWithinPartitions(1, lambda _: 0)
        (outcome,) = ordered_chunks.mapPartitions(lambda chunks: [_reduce_chunks(reduce, chunks)]).collect()
    else:  # Spark Connect has only the DataFrame API, whose jobs start more slowly
        task_rows = session.createDataFrame(pa.table({"task": range(len(tasks)), "payload": payloads}))
        rows = task_rows.repartition(partition_count).mapInArrow(_run_task_rows, _CHUNK_SCHEMA)
        ordered_rows = rows.repartition(1).sortWithinPartitions("task", "offset")
        ((outcome,),) = ordered_rows.mapInArrow(functools.partial(_reduce_rows, reduce), "outcome binary").collect()
    return cast(_Result, _unpack_outcome(outcome))


def _iter_result_chunks(indexed_task: tuple[int, bytes]) -> Iterator[_Chunk]:
    task_index, task = indexed_task
    outcome = run_pickled_task(task)
    for offset in range(0, len(outcome), _CHUNK_BYTES):
        yield (task_index, offset), outcome[offset : offset + _CHUNK_BYTES]


def _reduce_chunks(reduce: Callable[[Iterator[TaskResult]], object], chunks: Iterable[_Chunk]) -> bytes:
    chunks_by_task = itertools.groupby(chunks, lambda chunk: chunk[0][0])
    results = (_unpack_outcome(b"".join(payload for _, payload in task_chunks)) for _, task_chunks in chunks_by_task)
    return _capture_outcome(lambda: reduce(results))


def _run_task_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for row in (row for batch in batches for row in batch.to_pylist()):
        for (task_index, offset), payload in _iter_result_chunks((row["task"], row["payload"])):
            yield pa.record_batch({"task": [task_index], "offset": [offset], "payload": [payload]})


def _reduce_rows(
    reduce: Callable[[Iterator[TaskResult]], object], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    chunks = (((row["task"], row["offset"]), row["payload"]) for batch in batches for row in batch.to_pylist())
    yield pa.record_batch({"outcome": [_reduce_chunks(reduce, chunks)]})

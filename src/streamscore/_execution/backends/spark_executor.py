"""An `Executor` that runs tasks on Spark workers, which read the files directly.

This avoids transferring rows from the JVM to Python, which takes several times as long as scoring them.
"""

import functools
import operator
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, cast

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import SparkSession

from streamscore._execution.backends.spark_reduction import merge_sources, reduce_tasks, run_pickled_task
from streamscore._execution.executor import AnySource, MergingExecutor, Progress, Task
from streamscore._execution.query_plan import QueryPlan


class SparkExecutor(MergingExecutor):
    """Defers tasks until a result is requested and runs them as one job, because job startup dominates."""

    def __init__(self, session: SparkSession) -> None:
        self.session = session
        self.pending: list[tuple[Future[Any], bytes]] = []

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        future = _DeferredFuture(self)
        self.pending.append((future, cloudpickle.dumps(functools.partial(task, *arguments, **options))))
        return future

    def run_and_merge(
        self, tasks: Sequence[tuple[Progress[AnySource], Task]], plan: QueryPlan
    ) -> list[Progress[AnySource]]:
        reduce = functools.partial(merge_sources, plan, [(progress, bool(task)) for progress, task in tasks])
        functions = [task for _, task in tasks if task]
        if len(functions) > 1:
            return reduce_tasks(self.session, functions, reduce)
        # A single task needs no shuffle.
        return cast(list[Progress[AnySource]], self.submit(reduce, map(operator.call, functions)).result())

    def run_pending(self) -> None:
        """Run all pending tasks. Spark returns exactly one result per task, even after retries."""
        (futures, tasks), self.pending = zip(*self.pending, strict=True), []
        if hasattr(self.session, "sparkContext"):
            results = self.session.sparkContext.parallelize(tasks, len(tasks)).map(run_pickled_task).collect()
        else:  # Spark Connect has only the DataFrame API, whose jobs start more slowly
            task_ids = self.session.range(len(tasks), numPartitions=len(tasks))
            rows = task_ids.mapInArrow(functools.partial(_run_task_batches, tasks), "id long, outcome binary").collect()
            results = [row["outcome"] for row in sorted(rows)]
        for future, (result, error) in zip(futures, map(pickle.loads, results), strict=True):
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)


class _DeferredFuture(Future[Any]):
    def __init__(self, executor: SparkExecutor) -> None:
        super().__init__()
        self.executor = executor

    def result(self, timeout: float | None = None) -> Any:
        if not self.done():
            self.executor.run_pending()
        return super().result(timeout)


def _run_task_batches(tasks: tuple[bytes, ...], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for task_id in (task_id for batch in batches for task_id in batch["id"].to_pylist()):
        yield pa.record_batch({"id": [task_id], "outcome": [run_pickled_task(tasks[task_id])]})

"""Processes row ranges of a large batch in parallel threads."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

MIN_ROWS_PER_TASK = 1 << 19  # minimum rows per task that amortize thread startup
_MAX_ROW_RANGES = 32
_ROW_ALIGNMENT = 1024
_thread_state = threading.local()


def get_thread_count() -> int:
    """Return STREAMSCORE_THREADS if set, otherwise the number of cores available to this process."""
    setting = os.environ.get("STREAMSCORE_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"STREAMSCORE_THREADS must be an integer >= 1, not {setting!r}")
    return int(setting)


def get_free_thread_count() -> int:
    """Return the number of threads that `parallel_map` may use. Within one of its tasks, that is the task's share."""
    return getattr(_thread_state, "thread_share", 0) or get_thread_count()


def split_row_ranges(row_count: int, min_rows: int) -> list[tuple[int, int]]:
    """Split `row_count` rows into near-equal ranges of at least about `min_rows` rows.

    The boundaries do not depend on the thread count, so results are bitwise reproducible.
    """
    range_count = min(_MAX_ROW_RANGES, 1 << max(0, (row_count // max(min_rows, _ROW_ALIGNMENT)).bit_length() - 1))
    starts = [row_count * i // range_count // _ROW_ALIGNMENT * _ROW_ALIGNMENT for i in range(range_count)]
    return list(itertools.pairwise([*starts, row_count]))


def parallel_map(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Apply `function` to `tasks` in parallel. Return the results in order, or raise the lowest-index task's error.

    The calling thread also runs tasks. Threads are created per call because a persistent pool would not survive a fork.
    """
    if len(tasks) < 2 or (thread_count := get_free_thread_count()) < 2:
        return [function(task) for task in tasks]
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    pending, worker_count = iter(range(len(tasks))), min(thread_count, len(tasks))
    caller_share = getattr(_thread_state, "thread_share", 0)

    def run_pending_tasks() -> None:
        _thread_state.thread_share = thread_count // worker_count
        while not errors and (i := next(pending, None)) is not None:
            try:
                results[i] = function(tasks[i])
            except BaseException as error:
                errors[i] = error

    workers = [threading.Thread(target=run_pending_tasks) for _ in range(worker_count - 1)]
    for worker in workers:
        worker.start()
    try:
        run_pending_tasks()
    finally:
        _thread_state.thread_share = caller_share
    for worker in workers:
        worker.join()
    if errors:
        raise errors[min(errors)]
    return [results[i] for i in range(len(tasks))]


def consume_in_order(
    function: Callable[[Task], Result], tasks: Sequence[Task], consume: Callable[[Result], None]
) -> None:
    """Like `parallel_map`, but pass each result to `consume`, in order, while later tasks still run."""
    results: dict[int, Result] = {}
    lock, next_index = threading.Lock(), 0

    def run_task(index: int) -> None:
        nonlocal next_index
        results[index] = function(tasks[index])
        with lock:
            while next_index in results:
                consume(results.pop(next_index))
                next_index += 1

    parallel_map(run_task, range(len(tasks)))


def map_row_ranges(
    row_count: int, function: Callable[[slice], Result], min_rows: int = MIN_ROWS_PER_TASK
) -> list[Result]:
    """Call `function` on each range from `split_row_ranges` in parallel, and return the results in order."""
    if row_count < 2 * min_rows:
        return [function(slice(0, row_count))]
    return parallel_map(function, [slice(*bounds) for bounds in split_row_ranges(row_count, min_rows)])

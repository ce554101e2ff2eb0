"""The Dask backend: workers score partitions, and the results are merged in a tree reduction."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from streamscore._conversion.containers import slice_rows
from streamscore._execution import executor
from streamscore._execution.executor import merge_partials
from streamscore._execution.query_plan import QueryPlan
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._io.dataframes import TableSource, resolve_column_labels
from streamscore._io.source import Projection

try:
    import dask
    from dask.delayed import Delayed, delayed
except ImportError as error:
    raise ImportError("streamscore.dask needs Dask: install streamscore with its extra `dask`") from error

_FAN_IN = 32
# Takes the columns of a row range, the index of its partition, and the index of its first row in that.
_RowRangeFunction = Callable[[Mapping[str, Any], int, int], object]


class _MisalignedPartitionsError(ValueError):
    pass


def compute_aggregator(source: Any, plan: QueryPlan) -> GroupedAggregator:
    """Eagerly score a DataFrame, or a dict of Series and Arrays."""
    try:
        total = score_columns(source, plan) if isinstance(source, Mapping) else score_frame(source, plan)
        return cast(GroupedAggregator, total.compute())
    except _MisalignedPartitionsError:
        return cast(GroupedAggregator, score_columns(source, plan, count_rows=True).compute())


def score_frame(df: Any, plan: QueryPlan) -> Delayed:
    """Return the delayed aggregator of a DataFrame."""
    task = delayed(functools.partial(_score_partition, plan))
    return _merge_in_tree([task(partition, i) for i, partition in enumerate(_list_partitions(df, plan.projection))])


def _list_partitions(df: Any, projection: Projection) -> list[Delayed]:
    levels = [] if df.index.name is None or df.index.name in df.columns else [df.index.name]
    required = resolve_column_labels([*df.columns, *levels], projection)
    labels = [label for label in dict.fromkeys(required) if label not in levels]
    return list((df if len(labels) == len(df.columns) else df[labels]).to_delayed())


def sample_collection(source: Any, projection: Projection, row_count: int) -> Sequence[object]:
    """Return frames with up to about `row_count` rows in all, which the workers draw from evenly spaced partitions."""
    from streamscore._execution.sampling import MAX_SAMPLED_SPLITS, select_evenly

    if isinstance(source, Mapping):
        partitions = _map_row_ranges(source, projection, _get_columns, count_rows=True)
    else:
        partitions = _list_partitions(source, projection)
    selected = select_evenly(partitions, MAX_SAMPLED_SPLITS)
    quota = -(-row_count // max(len(selected), 1))
    samples = dask.compute(*(delayed(_sample_partition)(partition, quota) for partition in selected))
    # Smaller partitions were sampled at higher rates, so reduce all to the rate of the largest.
    largest = max([quota, *(size for _, size in samples)])
    return [_sample_partition(sample, -(-quota * size // largest))[0] for sample, size in samples]


def _sample_partition(partition: Any, row_count: int) -> tuple[object, int]:
    """Return up to `row_count` rows of a frame or a dict of columns, and the number of all its rows."""
    from streamscore._execution.sampling import compute_stratified_indices

    is_dict = isinstance(partition, Mapping)
    size = len(next(iter(partition.values())) if is_dict else partition)
    indices = compute_stratified_indices(size, row_count)
    if is_dict:
        return {label: column.take(indices, axis=0) for label, column in partition.items()}, size
    return partition.take(indices), size


def score_columns(table: Mapping[str, Any], plan: QueryPlan, count_rows: bool = False) -> Delayed:
    """Return the delayed aggregator of Series and Arrays."""
    partials = _map_row_ranges(table, plan.projection, functools.partial(_score_partition, plan), count_rows)
    return _merge_in_tree(partials or [delayed(plan.create_aggregator)()])


def _get_columns(columns: Mapping[str, Any], partition: int, first_row: int) -> Mapping[str, Any]:
    return columns


def _map_row_ranges(
    table: Mapping[str, Any], projection: Projection, function: _RowRangeFunction, count_rows: bool
) -> list[Delayed]:
    """Apply `function` lazily to each row range between the partition boundaries of all the projected columns.

    Counting rows costs a pass, so unless `count_rows` is true, columns with unknown partition sizes and equal partition
    counts are assumed to be aligned.
    """
    columns = {label: table[label] for label in resolve_column_labels(table, projection)}
    if not all(hasattr(column, "to_delayed") for column in columns.values()):
        raise TypeError("pass a Dask DataFrame with the names of its columns, or Dask Series or Arrays")
    partitions = _to_delayed_partitions(list(columns.values()))
    sizes = [getattr(column, "chunks", [[np.nan]])[0] for column in columns.values()]
    task = delayed(functools.partial(_apply_to_row_range, function, list(columns)))
    if np.isnan([sum(size) for size in sizes]).any():
        if not count_rows and len(set(map(len, partitions))) == 1:
            return [task(list(row), None, i) for i, row in enumerate(zip(*partitions, strict=True))]
        sizes = dask.compute(*[[delayed(len)(partition) for partition in column] for column in partitions])
    boundaries = [np.cumsum([0, *size]) for size in sizes]
    if len({offsets[-1] for offsets in boundaries}) > 1:
        lengths = {name: int(offsets[-1]) for name, offsets in zip(columns, boundaries, strict=True)}
        raise ValueError(f"the columns differ in length: {lengths}")
    tasks = []
    for start, stop in itertools.pairwise(np.unique(np.concatenate(boundaries)).tolist()):
        indices = [int(np.searchsorted(offsets, start, "right")) - 1 for offsets in boundaries]
        first_rows = [int(offsets[i]) for offsets, i in zip(boundaries, indices, strict=True)]
        ranges = [(start - first_row, stop - first_row) for first_row in first_rows]
        tasks.append(task([column[i] for column, i in zip(partitions, indices, strict=True)], ranges, indices[0]))
    return tasks


def apply_lazily(function: Callable[[GroupedAggregator], object], total: Delayed) -> Delayed:
    return cast(Delayed, delayed(function)(total))


def _to_delayed_partitions(columns: list[Any]) -> list[list[Delayed]]:
    # Dask's optimizer gives each Series its own copy of a shuffle or merge, and the copies order rows differently.
    # Without optimization, the Series of one frame share its partitions, which are also computed only once.
    should_optimize = all(_is_parquet_column(column) for column in columns if not hasattr(column, "chunks"))
    partitions = []
    for column in columns:
        if hasattr(column, "chunks"):
            row_chunked = column.rechunk({1: -1}) if column.ndim == 2 else column
            partitions.append(list(np.ravel(row_chunked.to_delayed())))
        else:
            partitions.append(column.to_delayed(optimize_graph=should_optimize))
    if any(hasattr(column, "chunks") for column in columns):
        _check_shuffled_together(partitions)
    return partitions


def _check_shuffled_together(partitions: list[list[Delayed]]) -> None:
    """Reject Arrays with separate shuffles. Converting a Series to an Array optimizes it, copying the shuffle."""
    # Each disk-based shuffle, whose row order is nondeterministic, has one task with this name.
    shuffles = {frozenset(key for key in column[0].dask if "zpartd-" in str(key)) for column in partitions}
    if len(shuffles - {frozenset()}) > 1:
        raise ValueError(
            "Dask would shuffle these Arrays independently, so their rows cannot be paired; "
            "pass the frame and the names of its columns, or its Series"
        )


def _is_parquet_column(series: Any) -> bool:
    """Return whether `series` only projects a Parquet file, so that optimizing it preserves the row order."""
    return all(type(step).__name__.startswith(("Projection", "ReadParquet")) for step in series.expr.walk())


def _score_partition(plan: QueryPlan, table: object, partition: int, first_row: int = 0) -> GroupedAggregator:
    return executor.score_sequentially(executor.Progress(TableSource(table, partition, first_row)), plan)


def _apply_to_row_range(
    function: _RowRangeFunction,
    labels: list[Any],
    columns: Sequence[Any],
    ranges: Sequence[tuple[int, int]] | None,
    partition: int,
) -> object:
    if ranges:
        columns = [slice_rows(column, *row_range) for column, row_range in zip(columns, ranges, strict=True)]
    if len(set(map(len, columns))) > 1:
        raise _MisalignedPartitionsError(
            f"the columns differ in length in partition {partition}; give them the same partitioning"
        )
    return function(dict(zip(labels, columns, strict=True)), partition, ranges[0][0] if ranges else 0)


def _merge_in_tree(partials: list[Delayed]) -> Delayed:
    merge = delayed(merge_partials)
    while len(partials) > 1:
        partials = [merge(partials[i : i + _FAN_IN]) for i in range(0, len(partials), _FAN_IN)]
    return partials[0]

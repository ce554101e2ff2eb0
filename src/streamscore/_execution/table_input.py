"""Adapts a table of any supported library as the input of a query."""

import contextlib
import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from streamscore._conversion.column_names import match_columns, normalize_name
from streamscore._conversion.containers import is_scalar
from streamscore._conversion.errors import BadRow
from streamscore._conversion.output_alignment import check_row_order
from streamscore._execution.executor import score_source
from streamscore._execution.operators import take_columns
from streamscore._execution.query_input import QueryInput
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._io.dataframes import (
    ProjectedStream,
    TableSource,
    get_index_levels,
    is_dataset,
    is_duckdb_relation,
    is_table,
    resolve_column_labels,
)
from streamscore._io.source import Projection, Source, SourceBatch, Split

if TYPE_CHECKING:
    from streamscore._execution.sampling import RowSample

_FILTERED_OVERSAMPLING = 32  # a cluster is sampled before the filter or the join


def is_spark_frame(source: object) -> bool:
    return hasattr(type(source), "mapInArrow")


def is_dask_collection(source: object) -> bool:
    columns = source.values() if isinstance(source, Mapping) else [source]
    return any(hasattr(type(column), "to_delayed") for column in columns)


def peek_first(source: object) -> tuple[object, object]:
    """Return the first item of an iterable of paths or frames, and all items. A single source is returned twice."""
    if is_spark_frame(source) or is_dask_collection(source) or is_table(source):
        return source, source
    type_name = type(source).__name__
    if isinstance(source, Iterable):
        items = iter(source)
        head = list(itertools.islice(items, 1))
        if not head:
            raise ValueError(f"there is nothing to score: the {type_name} holds no paths or frames")
        if isinstance(head[0], str | os.PathLike) or is_table(head[0]):
            return head[0], source if isinstance(source, Sequence) else itertools.chain(head, items)
        type_name += f" of {type(head[0]).__name__}"
    raise TypeError(f"cannot score this {type_name}: pass paths, a table with named columns, or an iterable of frames")


class TableInput(QueryInput):
    """A table or an iterable of frames. To be joined, the rows of a Dask or Spark frame are collected here."""

    def __init__(self, first: Any, table: Any, are_labels: bool = False) -> None:
        self._first, self._table, self._are_labels = first, table, are_labels
        self.table_type = type(first).__name__
        self.reuses_buffers = not (isinstance(table, Mapping) or hasattr(table, "__arrow_c_stream__"))

    @property
    def is_repeatable(self) -> bool:
        tables = self._table if isinstance(self._table, Sequence) else [self._table]
        return not any(isinstance(table, Iterator) or _is_bare_stream(table) for table in tables)

    def peek_batch(self, projection: Projection, is_live: bool) -> SourceBatch | None:
        first = self._first
        if _is_bare_stream(first):
            reader = first if isinstance(first, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(first)
            head = list(itertools.islice(filter(len, reader), 1))
            self._replace_first(pa.RecordBatchReader.from_batches(reader.schema, itertools.chain(head, reader)))
            first = pa.Table.from_batches(head, reader.schema)
        splits = TableSource(first).iter_splits(projection, 0)
        return next((batch for split in splits for batch in split.iter_batches()), None)

    def has_column(self, name: str, numeric_columns: Sequence[str]) -> bool:
        return normalize_name(name) in (normalize_name(str(label)) for label in self._get_column_labels())

    def list_columns(self, numeric_columns: Sequence[str]) -> list[str]:
        labels, first = self._get_column_labels(), self._first
        is_dict = isinstance(first, Mapping) and not is_dask_collection(first)
        return [str(label) for label in labels if not (is_dict and is_scalar(first[label]))]

    def sample_rows(self, plan: QueryPlan) -> "RowSample":
        from streamscore._execution.sampling import get_sample_size, sample_splits

        table, row_count = self._table, get_sample_size(plan) * (_FILTERED_OVERSAMPLING if plan.operator else 1)
        source: Source
        if is_spark_frame(table):
            from streamscore._execution.backends import spark

            source = ProjectedStream(spark.sample_frame(table, plan.projection, row_count))
        elif is_dask_collection(table):
            from streamscore._execution.backends import dask

            source = TableSource(dask.sample_collection(table, plan.projection, row_count))
        else:
            source = TableSource(table if self.is_repeatable else self._buffer_head(plan, get_sample_size(plan)))
        with contextlib.closing(source.iter_splits(plan.projection, 0)) as splits:
            sample = sample_splits([splits], plan)
        if sample.size and is_duckdb_relation(table) and not table.limit(1).fetchall():
            raise ValueError(
                "the relation reads a stream, which the sample for the bins consumed; pass the stream itself"
            )
        return sample

    def _buffer_head(self, plan: QueryPlan, row_count: int) -> Sequence[Mapping[str, object]]:
        """Return the first frames, with at least `row_count` rows, and keep them to be read again."""
        names = *plan.projection.numeric_columns, *plan.projection.key_columns
        splits = TableSource(self._table).iter_splits(plan.projection, 0)
        batches = ([*batch.columns.values(), *batch.keys] for split in splits for batch in split.iter_batches())
        frames, head = (dict(zip(names, columns, strict=True)) for columns in batches), []
        while row_count > 0 and (frame := next(frames, None)) is not None:
            check_row_order(*frame.values())
            row_count -= (frame_size := len(frame[names[0]]))
            # Copy a frame before the next is requested, because a generator may reuse its buffers.
            head.append(take_columns(frame, names, np.arange(frame_size) if row_count > 0 else None))
        self._table = itertools.chain(head, frames)
        return head

    def find_absent_columns(self, names: Sequence[str], plan: QueryPlan) -> list[str]:
        absent_names = super().find_absent_columns(names, plan)
        if absent_names and self._table is not self._first:
            frames = _reject_columns(self._table, absent_names)  # an iterator can be checked only as it is read
            self._table = list(frames) if isinstance(self._table, Sequence) else frames
        return absent_names

    def execute_plan(self, plan: QueryPlan, executor: object = None) -> ScoreState:
        if is_spark_frame(self._table) and not plan.spec.on:
            from streamscore._execution.backends import spark

            return spark.score_frame(self._table, plan)
        if is_dask_collection(self._table) and not plan.spec.on:
            from streamscore._execution.backends import dask

            return plan.finalize_result(dask.compute_aggregator(self._table, plan))
        return score_source(self._open_source(plan), plan)

    def open_sources(self, plan: QueryPlan) -> list[Source]:
        if not self._are_labels:
            return [self._open_source(plan)]
        try:
            match_columns(plan.projection.columns, [str(label) for label in self._get_column_labels()])
        except ValueError as error:
            raise ValueError(f"in the labels, {error}") from None
        return [_LabelSource(self._open_source(plan))]

    def _open_source(self, plan: QueryPlan) -> Source:
        table = self._table
        if is_spark_frame(table):
            from streamscore._execution.backends.spark import select_required_columns

            return ProjectedStream(select_required_columns(table, plan.projection).toArrow().to_batches())
        if not is_dask_collection(table):
            return TableSource(table)
        labels = dict.fromkeys(resolve_column_labels(self._get_column_labels(), plan.projection))
        if isinstance(table, Mapping):
            import dask

            return TableSource(dask.compute({label: table[label] for label in labels})[0])
        partitions = table[[label for label in labels if label in table.columns]].to_delayed()
        return TableSource(partition.compute() for partition in partitions)

    def _get_column_labels(self) -> list[object]:
        first = nw.to_native(self._first, pass_through=True)
        if isinstance(first, Mapping):
            return list(first)
        if is_spark_frame(first) or is_duckdb_relation(first):
            return list(first.columns)
        if is_dask_collection(first):
            return [*first.columns, *{first.index.name} - {None, *first.columns}]
        if nw.dependencies.is_pandas_like_dataframe(first):
            return [*first.columns, *get_index_levels(first)]
        if _is_arrow(first):
            return list(first.schema.names)
        frame = nw.from_native(first, pass_through=True)
        if isinstance(frame, nw.DataFrame | nw.LazyFrame):
            return list(frame.collect_schema().names())
        # An Arrow C stream can be opened only once.
        self._replace_first(pa.RecordBatchReader.from_stream(first))
        return list(self._first.schema.names)

    def _replace_first(self, reader: pa.RecordBatchReader) -> None:
        is_single = self._table is self._first
        self._table = reader if is_single else itertools.chain([reader], itertools.islice(self._table, 1, None))
        self._first = reader


def _is_bare_stream(table: object) -> bool:
    """Return whether `table` is an Arrow stream and no kind of data frame, so that reading may consume it."""
    if (
        not hasattr(table, "__arrow_c_stream__")
        or isinstance(table, pa.Table | pa.RecordBatch)
        or is_spark_frame(table)
    ):
        return False
    return not isinstance(nw.from_native(table, pass_through=True), nw.DataFrame | nw.LazyFrame)


def _reject_columns(frames: Iterable[object], names: Sequence[str]) -> Iterator[object]:
    """Yield `frames`, and raise if one has a column of `names`, which the first frame lacks."""
    for index, frame in enumerate(frames):
        frame_input = TableInput(frame, frame)
        for name in names:
            if frame_input.has_column(name, ()):
                raise ValueError(f"frame 0 has no column {name!r}, but frame {index} has; all or none must have it")
        yield frame_input._table


def _is_arrow(table: object) -> bool:
    return isinstance(table, pa.Table | pa.RecordBatch | pa.RecordBatchReader) or is_dataset(table)


class _LabelSource(Source):
    """Wraps a source so that its errors identify it as the labels."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def iter_splits(self, projection: Projection, start: int) -> Generator[Split, None, None]:
        return self._source.iter_splits(projection, start)

    def add_error_location(self, error: Exception, split: Split, line_offset: int) -> Exception:
        if isinstance(error, BadRow):
            error = error.replace(field=f"{error.field} of the labels")
        return self._source.add_error_location(error, split, line_offset)

"""Sources for data frames, dicts of columns and Arrow streams.

In this module a batch is a list of columns: the projection's numeric columns, followed by its key columns.
"""

import dataclasses
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, TypeVar

import narwhals as nw
import pyarrow as pa

from streamscore._conversion.column_names import match_columns
from streamscore._conversion.containers import is_scalar
from streamscore._conversion.errors import BadRow
from streamscore._conversion.output_alignment import align_data_arrays
from streamscore._conversion.pandas_extensions import restore_extension_type
from streamscore._io.source import Projection, Source, SourceBatch, Split, SplitLocation

if TYPE_CHECKING:
    import pandas as pd

Label = TypeVar("Label")  # a column label, which in pandas or a dict need not be a string
_Batch = Sequence[Sized]
_STREAM_ROWS = 1 << 19  # per split of a stream
_MEMORY_ROWS = 1 << 21  # per split of in-memory chunked columns
_FILTERED_ROWS = 500_000  # per split of those if they are filtered, which is too few for further threads
# With many groups, splits must be larger, or merging their groups takes longer than scoring their rows.
_MANY_GROUPS_STREAM_ROWS, _MANY_GROUPS_MEMORY_ROWS = 1 << 22, 1 << 24
_SAMPLE_ROWS, _MANY_GROUPS = 8192, 2048
_MAX_BUFFERED_BATCHES = 4096  # buffered before concatenation, since a tiny batch has more overhead than data
_LARGE_CHUNK_ROWS = 1 << 15  # the row count from which scoring a chunk is faster than copying it
_NON_ARROW_TYPES = (nw.Object, nw.Int128, nw.UInt128)
# From this version `collect_batches` is an Arrow stream. Some earlier iterators discard the errors of their query.
_MIN_STREAMING_POLARS = (1, 38)


@dataclasses.dataclass
class TableSource(Source):
    """A table (see `is_table`) or an iterable of tables. `first_row` is its row offset within `partition`."""

    table: Any
    partition: int | None = None
    first_row: int = 0

    def iter_splits(self, projection: Projection, start: int) -> Generator[Split, None, None]:
        if is_table(self.table):
            yield from _iter_table_splits(self.table, projection)
        else:
            # Use one split, which scores each frame before requesting the next: a generator may reuse its buffers.
            splits = (split for table in self.table for split in _iter_table_splits(table, projection))
            yield _BatchSplit(projection, (batch for split in splits for batch in split.batches), reuses_buffers=True)

    def locate_split(self, split: Split, line_offset: int) -> SplitLocation:
        return SplitLocation(None, self.partition, self.first_row + line_offset)

    def add_error_location(self, error: Exception, split: Split, line_offset: int) -> Exception:
        if not isinstance(error, BadRow):
            return error
        return error.replace(row=self.first_row + line_offset + error.row, partition=self.partition)


class ProjectedStream(TableSource):
    """Arrow batches with exactly the projection's numeric columns and then its key columns, under any names."""

    def iter_splits(self, projection: Projection, start: int) -> Generator[Split, None, None]:
        yield from _iter_stream_splits(self.table, projection)


class _BatchSplit(Split):
    def __init__(self, projection: Projection, batches: Iterable[_Batch], reuses_buffers: bool = False) -> None:
        self.numeric_columns, self.batches, self.reuses_buffers = projection.numeric_columns, batches, reuses_buffers

    def iter_batches(self) -> Iterator[SourceBatch]:
        batches, self.batches = self.batches, ()  # release the rows, because the split outlives them
        for batch in batches:
            numeric_columns = dict(zip(self.numeric_columns, batch, strict=False))
            yield SourceBatch(numeric_columns, batch[len(self.numeric_columns) :], self.line_count.__add__)
            self.line_count += len(batch[0])


def is_table(source: object) -> bool:
    """Return whether `source` is a dict of columns, an Arrow stream or dataset, or an eager or lazy data frame."""
    return (
        isinstance(source, Mapping)
        or hasattr(source, "__arrow_c_stream__")
        or is_dataset(source)
        or isinstance(nw.from_native(source, pass_through=True), nw.DataFrame | nw.LazyFrame)
    )


def _get_batch_column_names(projection: Projection) -> tuple[str, ...]:
    """Return the column names of a batch. A column that is both numeric and a key appears twice."""
    return (*projection.numeric_columns, *projection.key_columns)


def resolve_column_labels(available_columns: Iterable[Label], projection: Projection) -> list[Label]:
    """Return the label in `available_columns` of each column of a batch."""
    labels = list(available_columns)
    column_indices = match_columns(projection.columns, [str(label) for label in labels])
    projection.check_distinct_columns(column_indices)
    return [labels[column_indices[name]] for name in _get_batch_column_names(projection)]


def get_index_levels(frame: "pd.DataFrame") -> list[Hashable]:
    """Return the names of the pandas index levels that can be used as columns."""
    return [name for name in frame.index.names if name is not None and name not in frame.columns]


def _get_index_column(frame: "pd.DataFrame", level: Hashable) -> "pd.Series":
    return frame.index.get_level_values(level).to_series(index=frame.index)


def is_dataset(source: object) -> bool:
    """Return whether `source` has the interface of a pyarrow dataset, without importing `pyarrow.dataset`."""
    return hasattr(type(source), "scanner")


def is_duckdb_relation(source: object) -> bool:
    return type(source).__name__ == "DuckDBPyRelation"


def _iter_table_splits(table: Any, projection: Projection) -> Iterator[_BatchSplit]:
    table = nw.to_native(table, pass_through=True)
    if isinstance(table, Mapping):
        columns = _get_equal_length_columns(table, resolve_column_labels(table, projection))
    elif nw.dependencies.is_pandas_like_dataframe(table):  # Narwhals rejects duplicate column names
        levels = get_index_levels(table)
        labels = resolve_column_labels([*table.columns, *levels], projection)
        columns = [_get_index_column(table, label) if label in levels else table[label] for label in labels]
    elif isinstance(table, pa.Table | pa.RecordBatch):
        labels = resolve_column_labels(table.schema.names, projection)
        columns = [restore_extension_type(table[label], table.schema.field(label)) for label in labels]
    elif is_duckdb_relation(table):  # Narwhals merges duplicate column names
        return _iter_stream_splits(_iter_relation_batches(table, projection), projection)
    elif isinstance(frame := nw.from_native(table, pass_through=True), nw.DataFrame):
        columns = [_convert_series(frame.get_column(name)) for name in resolve_column_labels(frame.columns, projection)]
    elif isinstance(frame, nw.LazyFrame):
        return _iter_lazy_splits(frame, projection)
    else:
        return _iter_stream_splits(_iter_projected_batches(frame, projection), projection)
    return _iter_memory_splits(columns, projection)


def _get_equal_length_columns(table: Mapping[Label, Sized], labels: list[Label]) -> list[Sized]:
    for label in labels:
        if is_scalar(table[label]):
            raise ValueError(f"column {label!r} must hold a value for each row, not one {type(table[label]).__name__}")
    columns = align_data_arrays([table[label] for label in labels])
    lengths = dict(zip(labels, map(len, columns), strict=True))
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns differ in length: {lengths}")
    return columns


def _convert_series(series: nw.Series[Any]) -> "pa.ChunkedArray | list[object]":
    """Convert one column to Arrow. Converting a whole Polars frame would first copy it into one chunk."""
    if series.dtype in _NON_ARROW_TYPES:
        return series.to_list()
    return pa.chunked_array(series.to_native() if series.implementation.is_polars() else series)


def _iter_memory_splits(columns: list[Any], projection: Projection) -> Iterator[_BatchSplit]:
    """Yield one split, which the scorer parallelizes itself, unless chunks or a filter would copy the columns."""
    is_arrow = all(isinstance(column, pa.ChunkedArray) for column in columns)
    numeric_columns = columns[: len(projection.numeric_columns)] if is_arrow else []
    chunk_count = max((column.num_chunks for column in numeric_columns), default=1)
    is_filtered = is_arrow and bool(projection.range_filters)
    if not (chunk_count > 1 or is_filtered) or len(columns[0]) <= _LARGE_CHUNK_ROWS:
        yield _BatchSplit(projection, [columns])
        return
    table = pa.Table.from_arrays(columns, _get_batch_column_names(projection))
    if _has_many_groups(table, projection):
        split_rows, by_chunk = _MANY_GROUPS_MEMORY_ROWS, False
    elif len(table) >= chunk_count * _LARGE_CHUNK_ROWS:
        split_rows, by_chunk = _FILTERED_ROWS if is_filtered else _MEMORY_ROWS, True
    else:
        split_rows, by_chunk = _STREAM_ROWS, False
    for start in range(0, len(table), split_rows):
        split_table = table.slice(start, split_rows)
        chunks = split_table.to_reader() if by_chunk else [split_table]
        yield _BatchSplit(projection, (chunk.columns for chunk in chunks))


def _iter_relation_batches(relation: Any, projection: Projection) -> Iterator[pa.RecordBatch]:
    """Yield the required columns of a DuckDB relation. They are selected by position, as names may be duplicated."""
    positions = {label: position for position, label in enumerate(relation.columns, 1)}
    labels = resolve_column_labels(relation.columns, projection)
    expressions = [f"#{positions[label]} as column{index}" for index, label in enumerate(labels)]
    yield from pa.RecordBatchReader.from_stream(relation.project(", ".join(expressions)))


def _iter_lazy_splits(frame: nw.LazyFrame[Any], projection: Projection) -> Iterator[_BatchSplit]:
    schema = frame.collect_schema()
    indices = {label: index for index, label in enumerate(schema)}
    labels = dict.fromkeys(resolve_column_labels(schema, projection))
    source = frame.select(nw.nth([indices[label] for label in labels])).to_native()
    if frame.implementation.is_polars():
        if tuple(map(int, nw.get_native_namespace(frame).__version__.split(".")[:2])) < _MIN_STREAMING_POLARS:
            return _iter_table_splits(source.collect(), projection)
        source = source.collect_batches(chunk_size=_STREAM_ROWS)
        if any(schema[label] in _NON_ARROW_TYPES for label in labels):
            return (split for batch in source for split in _iter_table_splits(batch, projection))
    return _iter_stream_splits(_iter_projected_batches(source, projection), projection)


def _iter_projected_batches(source: Any, projection: Projection) -> Iterator[pa.RecordBatch]:
    """Yield the required columns of an Arrow stream, or with projection pushdown those of a dataset."""
    if is_dataset(source):
        source = _scan_dataset(source, list(dict.fromkeys(resolve_column_labels(source.schema.names, projection))))
    if not hasattr(source, "__arrow_c_stream__") or nw.dependencies.is_into_series(source):
        raise TypeError(f"expected a data frame, a dict of columns or an Arrow stream, not {type(source).__name__}")
    reader = source if isinstance(source, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(source)
    labels = resolve_column_labels(reader.schema.names, projection)
    for batch in reader:
        yield batch.select(labels)


def _scan_dataset(dataset: "pa.dataset.Dataset", labels: list[str]) -> pa.RecordBatchReader:
    """Open a reader without threads or Parquet pre-buffering, with which memory grows with the data size."""
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    is_parquet = isinstance(getattr(dataset, "format", None), ParquetFileFormat)
    return dataset.scanner(
        columns=labels,
        use_threads=False,
        batch_readahead=2,
        fragment_readahead=1,
        fragment_scan_options=ParquetFragmentScanOptions(pre_buffer=False) if is_parquet else None,
    ).to_reader()


def _iter_stream_splits(batches: Iterable[pa.RecordBatch], projection: Projection) -> Iterator[_BatchSplit]:
    """Yield splits of fixed row counts, because an engine's batches may be tiny or depend on its thread count."""
    buffered: list[pa.RecordBatch] = []
    row_count, split_rows = 0, _STREAM_ROWS
    for batch in filter(len, batches):
        buffered.append(batch)
        row_count += len(batch)
        if len(buffered) > _MAX_BUFFERED_BATCHES:
            buffered = [pa.concat_batches(buffered)]
        while row_count >= split_rows:
            table = pa.Table.from_batches(buffered)
            split_table, buffered = table.slice(0, split_rows), table.slice(split_rows).to_batches()
            row_count -= split_rows
            if split_rows < _MANY_GROUPS_STREAM_ROWS and _has_many_groups(split_table, projection):
                split_rows = _MANY_GROUPS_STREAM_ROWS
            yield _BatchSplit(projection, [split_table.columns])
    if row_count:
        yield _BatchSplit(projection, [pa.Table.from_batches(buffered).columns])


def _has_many_groups(table: pa.Table, projection: Projection) -> bool:
    """Estimate from the first `_SAMPLE_ROWS` rows whether the group cardinality is high."""
    sample = _BatchSplit(projection, [table.slice(0, _SAMPLE_ROWS).columns])
    return projection.count_groups is not None and projection.count_groups(sample) > _MANY_GROUPS

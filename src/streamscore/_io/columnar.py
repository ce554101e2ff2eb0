"""Readers for Parquet, ORC and Arrow IPC."""

from __future__ import annotations

import contextlib
import io
import itertools
import math
from collections.abc import Iterator, Set
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import pyarrow as pa

from streamscore._conversion.pandas_extensions import has_unregistered_extension, restore_extension_type
from streamscore._io.file import File
from streamscore._io.leading_rows import LeadingRows
from streamscore._io.magic_bytes import ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC
from streamscore._io.nested_fields import flatten_fields, get_nested_column
from streamscore._io.partition_keys import build_key_columns, locate_columns
from streamscore._io.source import MAX_FIRST_ROW_COLUMNS, Projection, SourceBatch, Split
from streamscore._io.splits import MAX_LINE_BYTES, SAMPLE_BYTES, ParseError

if TYPE_CHECKING:
    from pyarrow.orc import ORCFile
    from pyarrow.parquet import FileMetaData, ParquetFile

_SPLIT_ROWS = 1 << 19
_BATCH_ROWS = 1 << 16
_LEADING_ROWS = 1024
_MAX_SPLIT_BATCHES = 256


class ResolvedColumns:
    """The columns that a projection requires, resolved against the `schema` and any Parquet `metadata` of one file."""

    def __init__(
        self, schema: pa.Schema, projection: Projection, file: File, metadata: FileMetaData | None = None
    ) -> None:
        fields = flatten_fields(schema)
        names = [field.name for field in fields]
        self.numeric_columns, self.key_locations = locate_columns(projection, names, file.partitions)
        key_names = [key for key in self.key_locations if isinstance(key, str)]
        self.names = list(dict.fromkeys([*self.numeric_columns.values(), *key_names]))
        # Key columns to read as dictionaries. Join keys are excluded, because their values are mostly unique.
        keys = zip(projection.key_columns, self.key_locations, strict=True)
        join_keys = [location for name, location in keys if name in projection.join_key_columns]
        plain_columns = [*self.numeric_columns.values(), *join_keys]
        key_fields = [field for field in fields if field.name in key_names]
        key_types: dict[str, pa.DataType] = {field.name: field.type_or_value for field in key_fields}
        # A column of a dictionary type is read as one anyway, and `read_dictionary` would discard its order.
        plain_columns += [name for name, dtype in key_types.items() if pa.types.is_dictionary(dtype)]
        self.dictionary_candidates = [name for name in key_names if name not in plain_columns]
        naive_columns = [name for name, dtype in key_types.items() if pa.types.is_timestamp(dtype) and not dtype.tz]
        self.utc_columns = _find_int96_columns(metadata, naive_columns) if metadata and naive_columns else []
        top_level_keys = [schema.field(field.name) for field in key_fields if len(field.path) == 1]
        self.extension_fields = {field.name: field for field in top_level_keys if has_unregistered_extension(field)}
        locations = dict(zip(projection.key_columns, map(str, self.key_locations), strict=True))
        self.range_filters = [
            (locations[name], key_types[locations[name]], may_match)
            for name, may_match in projection.range_filters
            if locations[name] in key_types and locations[name] not in self.extension_fields
        ]
        self.scalar_names = [field.name for field in fields if not pa.types.is_nested(field.type_or_value)]
        if (file.size or math.inf) <= SAMPLE_BYTES:  # other columns tell apart small files with equal scored values
            unique_names = [name for name in self.scalar_names[:MAX_FIRST_ROW_COLUMNS] if names.count(name) == 1]
            self.names = list(dict.fromkeys([*self.names, *unique_names]))
        required_names = set(self.names)
        required_fields = [field for field in fields if field.name in required_names]
        self.field_paths = {field.name: field.path for field in required_fields}
        self.top_level_columns = list(dict.fromkeys(field.path[0] for field in required_fields))
        index_by_name = {name: index for index, name in reversed(list(enumerate(schema.names)))}
        self.top_level_indices = [index_by_name[name] for name in self.top_level_columns]
        for field in required_fields:
            if field.name not in self.extension_fields:
                _check_not_nested(field.name, field.type_or_value)

    def project_batch(self, batch: pa.RecordBatch, row_offset: int) -> SourceBatch:
        """Extract the required columns from `batch`, which starts at row `row_offset` of its split."""
        columns = {name: get_nested_column(batch, field_path) for name, field_path in self.field_paths.items()}
        numbers = {name: columns[column] for name, column in self.numeric_columns.items()}
        for name in self.utc_columns:
            columns[name] = columns[name].view(pa.timestamp(columns[name].type.unit, "UTC"))
        for name, field in self.extension_fields.items():
            columns[name] = restore_extension_type(columns[name], field)
        keys = build_key_columns(self.key_locations, columns.__getitem__, len(batch))
        return SourceBatch(numbers, keys, row_offset.__add__, lambda: {name: columns[name][0] for name in columns})


def _find_int96_columns(metadata: FileMetaData, names: list[str]) -> list[str]:
    """Return those of `names` that have the type INT96, in which Spark stores UTC instants with no zone."""
    columns = map(metadata.schema.column, range(metadata.num_columns))
    return [column.path for column in columns if column.physical_type == "INT96" and column.path in names]


def _check_not_nested(name: str, dtype: pa.DataType) -> None:
    if pa.types.is_nested(dtype):
        has_fields = pa.types.is_struct(dtype) and dtype.num_fields
        hint = f"; name a field, as in '{name}.{dtype[0].name}'" if has_fields else ""
        raise ParseError(f"it has type {dtype}, but a number or a key must be a scalar{hint}", column=name)


class ProjectedBatch(NamedTuple):
    resolved: ResolvedColumns
    columns: pa.RecordBatch


class RowGroupSplit(Split):
    """The row groups [start, stop) of a Parquet file, of which the `pruned_groups` are not read."""

    unit, is_portable = "row", True

    def __init__(
        self, file: File, resolved: ResolvedColumns, metadata: FileMetaData, groups: range, pruned_groups: Set[int]
    ) -> None:
        self.file, self.resolved, self.metadata = file, resolved, metadata
        self.start, self.stop, self.pruned_groups = groups.start, groups.stop, set(groups) & pruned_groups
        self.bytes_read = (file.size or 0) * self.stop // metadata.num_row_groups
        candidates = resolved.dictionary_candidates
        self.dictionary_columns = [name for name in candidates if _is_dictionary_encoded(metadata, name, groups)]

    def list_columns(self) -> list[str]:
        return self.resolved.scalar_names

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"metadata": None}  # rereading it in the worker is faster than pickling it

    def iter_batches(self) -> Iterator[SourceBatch]:
        has_keys = any(key not in self.resolved.numeric_columns.values() for key in self.resolved.key_locations)
        batch_rows = _BATCH_ROWS * (4 if has_keys else 1)
        with _open_parquet(self.file, metadata=self.metadata, read_dictionary=self.dictionary_columns) as reader:
            if 0 in self.pruned_groups:
                yield _read_leading_rows(reader, self.resolved)
            for is_pruned, run in itertools.groupby(range(self.start, self.stop), self.pruned_groups.__contains__):
                groups = list(run)
                stop_line = self.line_count + sum(reader.metadata.row_group(group).num_rows for group in groups)
                if is_pruned:
                    self.line_count = stop_line
                    continue
                for batch in reader.iter_batches(batch_rows, groups, self.resolved.names, use_threads=False):
                    yield self.resolved.project_batch(batch, self.line_count)
                    self.line_count += len(batch)
                if self.line_count != stop_line:
                    raise ParseError("it has fewer rows than its footer declares")


class StripeSplit(Split):
    """One stripe of an ORC file."""

    unit, is_portable = "row", True

    def __init__(self, file: File, resolved: ResolvedColumns, stripe: int, stripe_count: int) -> None:
        self.file, self.resolved, self.start, self.stop = file, resolved, stripe, stripe + 1
        self.bytes_read = (file.size or 0) * self.stop // stripe_count

    def list_columns(self) -> list[str]:
        return self.resolved.scalar_names

    def iter_batches(self) -> Iterator[SourceBatch]:
        from pyarrow.orc import ORCFile

        with _open_native_file(self.file) as native_file:
            batch = _read_stripe(ORCFile(native_file), self.start, self.resolved)
        self.line_count = len(batch)
        yield self.resolved.project_batch(batch, 0)


class BatchSplit(Split):
    """The record batches [start, stop) of a file that is read sequentially, already in memory."""

    unit = "row"

    def __init__(self, batches: list[ProjectedBatch], start: int) -> None:
        self.batches, self.start, self.stop = batches, start, start + len(batches)

    def list_columns(self) -> list[str]:
        return self.batches[0].resolved.scalar_names if self.batches else []

    def iter_batches(self) -> Iterator[SourceBatch]:
        batches, self.batches = self.batches, []
        for resolved, batch in batches:
            batch.validate(full=True)  # key kernels read the buffers without bounds checks
            yield resolved.project_batch(batch, self.line_count)
            self.line_count += len(batch)


def _is_dictionary_encoded(metadata: FileMetaData, name: str, groups: range) -> bool:
    """Return whether column `name` is dictionary-encoded. If not, `read_dictionary` would hash every string.

    Plain encoding uses at least 4 bytes per value, for the length. Delta encodings cannot be read as a dictionary.
    """
    column_indices = [index for index in range(metadata.num_columns) if metadata.schema.column(index).path == name]
    chunks = [metadata.row_group(group).column(index) for group in groups for index in column_indices]
    has_deltas = any(encoding.startswith("DELTA") for chunk in chunks for encoding in chunk.encodings)
    return not has_deltas and sum(chunk.total_uncompressed_size - 4 * chunk.num_values for chunk in chunks) < 0


def _open_native_file(file: File) -> pa.NativeFile:
    if file.archive:  # a backward seek in a zip member decompresses it again from the start
        with file.open() as member:
            return pa.BufferReader(member.read())
    return file.filesystem.open_input_file(file.path) if file.filesystem else pa.OSFile(file.path)


def _open_parquet(file: File, **options: object) -> ParquetFile:
    from pyarrow.parquet import ParquetFile

    options["coerce_int96_timestamp_unit"] = "us"  # Spark's unit; nanoseconds overflow after the year 2262
    # Without `pre_buffer=False` and `buffer_size`, pyarrow's memory use grows with the file size.
    return ParquetFile(
        _open_native_file(file), pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True, **options
    )


def iter_columnar_splits(
    stream: io.BufferedReader, file: File, projection: Projection, start: int, is_seekable: bool, is_live: bool
) -> Iterator[Split]:
    """Return the splits from `start`, a row group, stripe or batch index. `stream` holds `file`, decompressed."""
    head = stream.peek(8)
    batches: Iterator[ProjectedBatch]
    if head.startswith(ARROW_STREAM_MAGIC):
        batches = itertools.islice(_iter_ipc_stream_batches(stream, file, projection), start, None)
    elif not is_seekable:
        raise ParseError("Parquet, ORC and Arrow files need random access, so they cannot be piped or compressed whole")
    elif head.startswith(ARROW_FILE_MAGIC):
        batches = _iter_ipc_batches(stream, file, projection, start)
    elif head.startswith(b"ORC") or file.path.endswith(".orc"):
        return _iter_stripe_splits(file, projection, start, is_live)
    elif file.archive:
        batches = itertools.islice(_iter_parquet_batches(file, projection), start, None)
    else:
        return _iter_row_group_splits(file, projection, start)
    return _iter_batch_splits(batches, start, is_live)


def _iter_stripe_splits(file: File, projection: Projection, start: int, is_live: bool) -> Iterator[Split]:
    from pyarrow.orc import ORCFile

    with _open_native_file(file) as native_file:
        reader = ORCFile(native_file)
        resolved, stripes = ResolvedColumns(reader.schema, projection, file), range(start, reader.nstripes)
        if file.archive:
            batches = (ProjectedBatch(resolved, _read_stripe(reader, stripe, resolved)) for stripe in stripes)
            yield from _iter_batch_splits(batches, start, is_live)
        else:
            yield from (StripeSplit(file, resolved, stripe, reader.nstripes) for stripe in stripes)


def _read_stripe(reader: ORCFile, stripe: int, resolved: ResolvedColumns) -> pa.RecordBatch:
    """Read one stripe. Columns are selected by index, because ORC parses a dot in a name as a struct path."""
    return reader.read_stripe(stripe, resolved.top_level_indices)


def _iter_parquet_batches(file: File, projection: Projection) -> Iterator[ProjectedBatch]:
    with _open_parquet(file) as reader:
        resolved = ResolvedColumns(reader.schema_arrow, projection, file, reader.metadata)
        for batch in reader.iter_batches(_BATCH_ROWS, columns=resolved.names, use_threads=False):
            yield ProjectedBatch(resolved, batch)


def _iter_ipc_batches(stream: BinaryIO, file: File, projection: Projection, start: int) -> Iterator[ProjectedBatch]:
    native_file = _open_native_file(file) if file.archive else stream
    schema = pa.ipc.open_file(native_file).schema
    resolved = ResolvedColumns(schema, projection, file)
    indices = resolved.top_level_indices
    reader = pa.ipc.open_file(native_file, options=pa.ipc.IpcReadOptions(included_fields=indices, use_threads=False))
    return (ProjectedBatch(resolved, reader.get_batch(index)) for index in range(start, reader.num_record_batches))


def _iter_ipc_stream_batches(stream: io.BufferedReader, file: File, projection: Projection) -> Iterator[ProjectedBatch]:
    """Yield the batches of concatenated Arrow streams, as produced by successive writers to one pipe."""
    while head := stream.peek(8):
        if not ARROW_STREAM_MAGIC.startswith(head[:4]) or int.from_bytes(head[4:8], "little") > MAX_LINE_BYTES:
            raise ParseError("it is corrupt: expected a schema at the start of an Arrow stream")
        reader = pa.ipc.open_stream(stream)
        resolved = ResolvedColumns(reader.schema, projection, file)
        yield from (ProjectedBatch(resolved, batch.select(resolved.top_level_columns)) for batch in reader)


def _iter_batch_splits(batches: Iterator[ProjectedBatch], start: int, is_live: bool) -> Iterator[Split]:
    """Group `batches` into splits. If `is_live` is true, each batch is its own split."""
    pending, row_count = [], 0
    for batch in batches:
        pending.append(batch)
        row_count += len(batch.columns)
        if is_live or row_count >= 2 * _BATCH_ROWS or len(pending) == _MAX_SPLIT_BATCHES:
            yield BatchSplit(pending, start)
            pending, row_count, start = [], 0, start + len(pending)
    yield BatchSplit(pending, start)


def _iter_row_group_splits(file: File, projection: Projection, start: int) -> Iterator[Split]:
    with _open_parquet(file) as reader:
        metadata, resolved = reader.metadata, ResolvedColumns(reader.schema_arrow, projection, file, reader.metadata)
        pruned_groups = _prune_row_groups(reader, resolved) if resolved.range_filters else set()
    row_count = 0
    for group in range(start, metadata.num_row_groups):
        row_count += metadata.row_group(group).num_rows
        if row_count >= _SPLIT_ROWS or group + 1 == metadata.num_row_groups:
            yield RowGroupSplit(file, resolved, metadata, range(start, group + 1), pruned_groups)
            row_count, start = 0, group + 1


def _prune_row_groups(reader: ParquetFile, resolved: ResolvedColumns) -> set[int]:
    """Return the row groups that fail the filter. There are none unless the leading rows give the fingerprint."""
    from streamscore._io.row_group_pruning import find_pruned_groups

    masks = (find_pruned_groups(reader.metadata, *range_filter) for range_filter in resolved.range_filters)
    groups = {group for mask in masks for group in mask.nonzero()[0].tolist()}
    leading_rows = LeadingRows()
    if groups and reader.metadata.row_group(0).num_rows:
        with contextlib.suppress(ValueError):  # its split reports an invalid value, with the location
            leading_rows.add_batch(_read_leading_rows(reader, resolved), list(resolved.numeric_columns))
    return groups if leading_rows.is_complete else set()


def _read_leading_rows(reader: ParquetFile, resolved: ResolvedColumns) -> SourceBatch:
    return resolved.project_batch(next(reader.iter_batches(_LEADING_ROWS, [0], resolved.names, use_threads=False)), 0)

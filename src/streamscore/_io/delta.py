"""Lists the active files of a Delta table with the `deltalake` package. They are then read as ordinary Parquet."""

import contextlib
import os
import re
import shutil
import tempfile
import urllib.parse
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from streamscore._conversion.keys import canonicalize_key
from streamscore._io.file import TableMembership
from streamscore._io.filesystems import FileSystem, LocalFileSystem
from streamscore._io.splits import BadFile

if TYPE_CHECKING:
    from deltalake import DeltaTable

# Reader features that do not change how a data file is read. Deletion vectors and column mapping are supported only
# when unused, which `_find_unsupported_feature` checks.
_SUPPORTED_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "typeWidening-preview"}
_SUPPORTED_FEATURES |= {"variantType", "variantType-preview", "deletionVectors", "columnMapping"}


def list_active_files(filesystem: FileSystem, root: str) -> dict[str, TableMembership]:
    """Return the table membership of each active file, keyed by its path in `filesystem`."""
    table_name = filesystem.get_display_name(root)
    description = f"the Delta table {table_name}"
    try:
        import deltalake
    except ImportError:
        raise BadFile(f"{description} requires deltalake: install streamscore with its extra `delta`") from None
    try:
        with _open_local_log(filesystem, root) as directory:
            snapshot = deltalake.DeltaTable(directory)
            unsupported = _find_unsupported_feature(snapshot)
            add_actions = pa.table(snapshot.get_add_actions())
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise BadFile(f"the log of {description} cannot be read ({str(error).splitlines()[0][:300]})") from None
    paths = [urllib.parse.unquote(path) for path in add_actions["path"].to_pylist()]
    if any(":/" in path or os.path.isabs(path) for path in paths):
        unsupported = "files outside its directory, as a shallow clone does"
    if unsupported:
        raise BadFile(f"{description} uses {unsupported}; read it with Spark, Polars or DuckDB, and score their frame")
    columns = add_actions.select([name for name in add_actions.column_names if name == "partition"]).flatten()
    partitions = {
        name.removeprefix("partition."): _format_partition_values(columns[name]) for name in columns.column_names
    }
    memberships = {}
    for index, path in enumerate(paths):
        keys = {name: values[index] for name, values in partitions.items()}
        memberships[filesystem.join_path(root, *path.split("/"))] = TableMembership(table_name, keys)
    return memberships


def _format_partition_values(column: pa.ChunkedArray) -> list[str | None]:
    """Return each value as the text of its group key. NaN is null."""
    values = column.to_numpy() if pa.types.is_floating(column.type) else column.to_pylist()  # keeps float32
    keys = (canonicalize_key(value)[0] for value in values)
    return [_decode_binary(key) if isinstance(key, bytes) else None if key is None else str(key) for key in keys]


def _decode_binary(value: bytes) -> str:
    """Decode a binary partition value, which `deltalake` returns with the log's escape sequence for each byte."""
    unescaped = re.sub(rb"\\u00([0-9A-Fa-f]{2})", lambda match: bytes([int(match[1], 16)]), value)
    return unescaped.decode(errors="backslashreplace")


def _find_unsupported_feature(snapshot: "DeltaTable") -> str | None:
    features = set(snapshot.protocol().reader_features or ())
    if snapshot.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        return "column mapping"
    if "deletionVectors" in features and any(batch.num_rows for batch in snapshot.deletion_vectors()):
        return "deletion vectors"
    unknown = sorted(features - _SUPPORTED_FEATURES)
    return f"the feature {unknown[0]}" if unknown else None


@contextlib.contextmanager
def _open_local_log(filesystem: FileSystem, root: str) -> Iterator[str]:
    """Yield a local directory that contains the table's log.

    A remote log is copied, because `deltalake` would connect with its own client and ignore the URI's options.
    """
    if isinstance(filesystem, LocalFileSystem):
        yield root
        return
    with tempfile.TemporaryDirectory() as directory:
        for path in filesystem.list_files(filesystem.join_path(root, "_delta_log")):
            local_path = os.path.join(directory, path.removeprefix(f"{root}/"))
            if os.path.commonpath([directory, os.path.normpath(local_path)]) == directory:
                os.makedirs(os.path.dirname(local_path), exist_ok=True)
                with filesystem.get_file(path).open() as source_stream, open(local_path, "wb") as file:
                    shutil.copyfileobj(source_stream, file)
        yield directory

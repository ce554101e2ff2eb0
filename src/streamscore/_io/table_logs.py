"""Table formats whose transaction log defines the data files: Delta, Hudi, Iceberg and Spark streaming sinks."""

import functools
import json
import os
import re
import urllib.parse
from collections.abc import Collection, Iterator
from typing import NamedTuple

from streamscore._io.file import File, TableMembership
from streamscore._io.filesystems import FileSystem
from streamscore._io.splits import BadFile

_SPARK_SINK = "Spark streaming"
_LOG_DIRECTORIES = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata", _SPARK_SINK: "_spark_metadata"}
_SINK_BATCH_NAME = re.compile(r"(\d+)(\.compact)?")


class TableLocation(NamedTuple):
    format: str
    root: str


class TableLogs:
    """Finds a file's table by searching its ancestor directories, so the result is independent of the input path."""

    def __init__(self, filesystem: FileSystem) -> None:
        self._filesystem = filesystem
        self._find_table_cached = functools.cache(self._find_table)
        self._get_committed_names = functools.cache(self._read_sink_log)
        self._get_active_files = functools.cache(self._read_delta_log)
        self._visited_paths: dict[str, list[str]] = {}  # the resolved paths passed to `filter_file`, by Delta table

    def get_table_format(self, path: str) -> str | None:
        table = self._find_enclosing_table(path)
        return table and table.format

    def filter_file(self, path: str, file: File) -> File | None:
        """Return `file` with any table membership set, or None if its table's log does not list it as active."""
        table, name = self._find_enclosing_table(path), os.path.basename(path)
        if table is None:
            return file
        if table.format == "Delta":
            resolved_path = self._resolve_path(path)
            self._visited_paths.setdefault(table.root, []).append(resolved_path)
            membership = self._get_active_files(table.root).get(resolved_path)
            return membership and file._replace(membership=membership)
        if table.format == _SPARK_SINK:
            return file if name in self._get_committed_names(table.root) else None
        if name.endswith((".parquet", ".orc")):
            root = self._filesystem.get_display_name(table.root)
            raise BadFile(
                f"the {table.format} table {root} keeps deleted rows in its files; "
                "export it, or pass the Arrow reader of its own library to streamscore.score"
            )
        return file

    def find_unlisted_files(self, directory: str, paths: Collection[str]) -> list[str]:
        """Return the active files below `directory` that `paths` lacks, in the Delta tables that either is in."""
        resolved_directory = self._filesystem.resolve_directory(directory)
        tables = {self._find_table_cached(resolved_directory), *map(self._find_enclosing_table, paths)}
        roots = [table.root for table in tables if table and table.format == "Delta"]
        if not roots:
            return []
        prefix = self._filesystem.join_path(resolved_directory, "")
        active_paths = {path for root in roots for path in self._get_active_files(root)}
        unlisted = active_paths.difference(map(self._resolve_path, paths))
        relative_paths = sorted(path.removeprefix(prefix) for path in unlisted if path.startswith(prefix))
        return [self._filesystem.join_path(directory, path) for path in relative_paths]

    def iter_unvisited_files(self) -> Iterator[tuple[str, list[str]]]:
        """Yield, for each Delta table, the common directory of its visited files and the active files not visited."""
        for paths in self._visited_paths.values():
            directory = os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071 - commonpath changes separators
            yield directory, self.find_unlisted_files(directory, paths)

    def _resolve_path(self, path: str) -> str:
        directory, name = os.path.split(path)
        return self._filesystem.join_path(self._filesystem.resolve_directory(directory), name)

    def _find_enclosing_table(self, path: str) -> TableLocation | None:
        return self._find_table_cached(self._filesystem.resolve_directory(os.path.dirname(path)))

    def _find_table(self, directory: str) -> TableLocation | None:
        for table_format, log_directory in _LOG_DIRECTORIES.items():
            if self._is_log(table_format, self._filesystem.join_path(directory, log_directory)):
                return TableLocation(table_format, directory)
        parent = os.path.dirname(directory)
        return self._find_table_cached(parent) if parent and parent != directory else None

    def _is_log(self, table_format: str, path: str) -> bool:
        try:
            if not self._filesystem.is_directory(path):
                return False
            return table_format != "Iceberg" or any(
                name.endswith(".metadata.json") for name in self._filesystem.list_directory(path)
            )
        except OSError:  # ancestor directories may be unreadable
            return False

    def _read_delta_log(self, root: str) -> dict[str, TableMembership]:
        from streamscore._io import delta

        return delta.list_active_files(self._filesystem, root)

    def _read_sink_log(self, root: str) -> set[str]:
        """Return the committed file names. Each contains a UUID, so they stay valid if the sink is moved."""
        directory = self._filesystem.join_path(root, _LOG_DIRECTORIES[_SPARK_SINK])
        matches = map(_SINK_BATCH_NAME.fullmatch, self._filesystem.list_directory(directory))
        batches = {int(match[1]): match[0] for match in matches if match}
        # A compact batch includes all entries of earlier batches that are still valid.
        first_batch = max((number for number, name in batches.items() if name.endswith(".compact")), default=0)
        names = set()
        for batch in (name for number, name in batches.items() if number >= first_batch):
            log_file = self._filesystem.get_file(self._filesystem.join_path(directory, batch))
            with log_file.open() as file:
                try:
                    _version, *entries = file.read().splitlines()
                    names |= {urllib.parse.unquote(json.loads(entry)["path"].rpartition("/")[2]) for entry in entries}
                except (ValueError, LookupError, TypeError, AttributeError):
                    raise BadFile(f"{log_file.name} is corrupt, so Spark's committed files are unknown") from None
        return names

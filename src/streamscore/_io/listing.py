"""Expands paths, directories, glob patterns and URIs into the list of files to read."""

import fnmatch
import functools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator

from streamscore._conversion.column_names import Names, to_name_tuple
from streamscore._io import ignore_rules
from streamscore._io.duplicate_files import check_distinct_files
from streamscore._io.file import File
from streamscore._io.filesystems import (
    FileSystem,
    LocalFileSystem,
    RemoteFileSystem,
    get_glob_root,
    is_glob_match,
    resolve_paths,
)
from streamscore._io.splits import BadFile
from streamscore._io.table_logs import TableLogs
from streamscore._serialization.atomic import StrPath

_MAX_REPORTED_NAMES = 5  # per message
_METADATA_DIRECTORIES = ("_spark_metadata", "_delta_log", "_change_data", "__MACOSX")  # skipped without a warning
# Spark or Hadoop staging directory, matched by `out/*/*`.
_UNFINISHED_JOB = re.compile(r"(.*[/\\])?_temporary(?=[/\\])")


def find_files(
    paths: StrPath | Iterable[StrPath],
    allow_overlap: bool = False,
    exclude: Names | None = None,
    has_rows: Callable[[File], bool] = lambda file: False,
) -> list[File]:
    """Return the data files in the order of `paths`, sorted by name within each directory or pattern.

    Args:
        paths: Files, directories, glob patterns, zip archives or URIs. "-" is standard input.
        allow_overlap: If false, raise `BadFile` for a file that is named twice.
        exclude: Glob patterns of paths to skip.
        has_rows: Tests a file that is named like a document, a database or a log. If true, the file is read.
    """
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names:
        raise ValueError("paths is empty; expected at least one file, directory, pattern or URI")
    lister = _FileLister(list(resolve_paths(names)), to_name_tuple(exclude or ()), has_rows)
    files = [member for file in lister.iter_files() for member in lister.expand_archive(file)]
    if not files:
        raise lister.create_no_data_error("the input")
    if not allow_overlap:
        check_distinct_files(files)
    if lister.skip_reasons:
        # Without a logging configuration, this prints one line to stderr.
        logging.getLogger("streamscore").warning("Left out: %s", lister.format_skipped())
    return files


class _FileLister:
    """Applies the ignore rules, the `exclude` patterns and table logs to `paths`, and records what it skips."""

    def __init__(
        self,
        paths: list[tuple[LocalFileSystem | RemoteFileSystem, str]],
        exclude: tuple[str, ...],
        has_rows: Callable[[File], bool],
    ) -> None:
        self._paths, self._exclude, self._has_rows = paths, exclude, has_rows
        self._get_table_logs = functools.cache(TableLogs)
        # Shell expansion of `out/*` also passes non-data files. Ignore rules therefore apply to a named file if a data
        # file in the same directory is named too.
        split_paths = (_split_path(path) for _, path in paths)
        self._data_directories = {directory for directory, name in split_paths if not _is_ignored_name(name)}
        self.skip_reasons: dict[str, str] = {}  # for each skipped path that could contain rows

    def iter_files(self) -> Iterator[File]:
        for filesystem, path in self._paths:
            directory, name = _split_path(path)
            has_data_siblings = len(self._paths) > 1 and directory in self._data_directories
            is_hidden = ignore_rules.is_hidden(name) and name not in (".", "..")
            if len(self._paths) > 1 and self._is_excluded(path, os.path.join(directory, "")):
                pass
            elif len(self._paths) > 1 and (unfinished := _UNFINISHED_JOB.match(path)):
                self.skip_reasons[filesystem.get_display_name(unfinished[0])] = "hidden"
            elif filesystem.is_file(path):
                yield from self._iter_named_file(filesystem, path, has_data_siblings)
            elif not filesystem.is_directory(path):
                yield from self._expand_pattern(filesystem, path, name)
            elif name == "_temporary" or (has_data_siblings and is_hidden):
                self.skip_reasons[filesystem.get_display_name(path)] = "hidden"
            else:
                yield from self._expand_directory(filesystem, path)
        # A shell expands `t/*/*.parquet` to the files that exist. If that is all of them, the whole table was meant.
        for filesystem in dict.fromkeys(filesystem for filesystem, _ in self._paths) if len(self._paths) > 1 else ():
            for directory, unvisited in self._get_table_logs(filesystem).iter_unvisited_files():
                if not any(map(filesystem.is_file, unvisited)):
                    self._check_missing_files(filesystem, unvisited, directory)

    def expand_archive(self, file: File) -> list[File]:
        """Expand a zip archive like a directory. Return any other file unchanged."""
        if file.size is None or not file.name.lower().endswith(".zip"):
            return [file]
        from streamscore._io.archives import ZipFileSystem

        return self._expand_directory(ZipFileSystem(file), file.path)

    def format_skipped(self) -> str:
        reported = list(self.skip_reasons.items())[:_MAX_REPORTED_NAMES]
        descriptions = [f"{name!r} ({reason})" for name, reason in reported]
        if len(self.skip_reasons) > _MAX_REPORTED_NAMES:
            descriptions.append(f"and {len(self.skip_reasons) - _MAX_REPORTED_NAMES} more")
        return ", ".join(descriptions)

    def create_no_data_error(self, name: str) -> BadFile:
        suffix = f"; left out: {self.format_skipped()}" if self.skip_reasons else ""
        return BadFile(f"{name} holds no data files{suffix}")

    def _iter_named_file(self, filesystem: FileSystem, path: str, has_data_siblings: bool) -> Iterator[File]:
        file, name = filesystem.get_file(path), os.path.basename(path)
        if len(self._paths) == 1 or file.size is None:
            yield file
        elif has_data_siblings and (
            self._is_non_data(filesystem, path, name) or ignore_rules.is_streamscore_output(file)
        ):
            pass
        elif has_data_siblings and ignore_rules.is_backup(name):
            self.skip_reasons[file.name] = "a backup or temporary"
        else:
            yield from self._filter_by_table_log(filesystem, path, file)

    def _expand_directory(self, filesystem: FileSystem, directory: str) -> list[File]:
        paths = filesystem.list_files(directory)
        missing_paths = self._get_table_logs(filesystem).find_unlisted_files(directory, paths)
        self._check_missing_files(filesystem, missing_paths, directory)
        return self._select_data_files(filesystem, directory, paths, directory, "*")

    def _expand_pattern(self, filesystem: LocalFileSystem | RemoteFileSystem, pattern: str, name: str) -> list[File]:
        paths, root = filesystem.expand_glob(pattern), get_glob_root(pattern)
        missing_paths = (
            path
            for path in self._get_table_logs(filesystem).find_unlisted_files(root, paths)
            if is_glob_match(_get_relative_path(path, root), _get_relative_path(pattern, root))
            and not filesystem.is_file(path)
        )
        self._check_missing_files(filesystem, missing_paths, root)
        return self._select_data_files(filesystem, pattern, paths, root, name)

    def _check_missing_files(self, filesystem: FileSystem, missing_paths: Iterable[str], root: str) -> None:
        """Raise `BadFile` for the first of `missing_paths`, which are below `root`, that is not excluded."""
        for path in missing_paths:
            if not self._is_excluded(path, root):
                raise BadFile(
                    f"{filesystem.get_display_name(path)} is in the log of its Delta table, but was not found; "
                    "if the table is being written, try again"
                )

    def _is_non_data(self, filesystem: FileSystem, path: str, name: str) -> bool:
        """Return whether `path` is a marker, or is named like a document and has no rows."""
        try:
            is_document = ignore_rules.is_document(name)
            return ignore_rules.is_marker(name) or (is_document and not self._has_rows(filesystem.get_file(path)))
        except FileNotFoundError:  # a broken symbolic link
            return True

    def _get_skip_reason(self, name: str, file: File) -> str | None:
        if ignore_rules.is_hidden(name):
            return "hidden"
        if ignore_rules.is_backup(name):
            return "a backup or temporary"
        if ignore_rules.is_database(name) and not self._has_rows(file):
            return "a database"
        return "a log of messages" if ignore_rules.is_message_log(file) and not self._has_rows(file) else None

    def _is_excluded(self, path: str, root: str) -> bool:
        """Return whether an `exclude` pattern matches one or more consecutive components of `path`.

        A pattern with a single component is matched only below `root`.
        """
        full_path, relative_path = (part.replace(os.sep, "/") for part in (path, path[len(root) :]))
        for pattern in self._exclude:
            subject = full_path if "/" in pattern.strip("/") else relative_path
            if fnmatch.fnmatchcase(f"/{subject}/", f"*/{pattern.removeprefix('./').strip('/')}/*"):
                return True
        return False

    def _select_data_files(
        self, filesystem: FileSystem, requested_path: str, paths: Iterable[str], root: str, pattern: str
    ) -> list[File]:
        """Return the data files among `paths`, which are all below `root`.

        `paths` is the expansion of `requested_path`, and `pattern` is its last component, or "*" for a directory.
        """
        files = []
        for path in sorted(paths):
            *directories, name = _get_relative_path(path, root).split("/")
            # A pattern such as `*.bak` explicitly requests files that would otherwise be skipped.
            is_requested = not pattern.endswith("*") and fnmatch.fnmatchcase(name, pattern)
            hidden_directory = next(filter(ignore_rules.is_hidden, directories), None)
            if self._is_excluded(path, root):
                continue
            # In a Delta table, only the log selects files.
            if not hidden_directory and self._get_table_logs(filesystem).get_table_format(path) == "Delta":
                files += self._filter_by_table_log(filesystem, path, filesystem.get_file(path))
                continue
            if hidden_directory in _METADATA_DIRECTORIES or (
                not is_requested and self._is_non_data(filesystem, path, name)
            ):
                continue
            if hidden_directory:
                hidden_path = filesystem.join_path(root, *directories[: directories.index(hidden_directory) + 1])
                self.skip_reasons[filesystem.get_display_name(hidden_path)] = "hidden"
                continue
            file = filesystem.get_file(path)
            if ignore_rules.is_streamscore_output(file):
                continue
            if not is_requested and (reason := self._get_skip_reason(name, file)):
                self.skip_reasons[file.name] = reason
            else:
                files += self._filter_by_table_log(filesystem, path, file)
        if not files:
            raise self.create_no_data_error(filesystem.get_display_name(requested_path))
        return files

    def _filter_by_table_log(self, filesystem: FileSystem, path: str, file: File) -> list[File]:
        logs = self._get_table_logs(filesystem)
        if committed_file := logs.filter_file(path, file):
            return [committed_file]
        if logs.get_table_format(path) != "Delta":  # Delta tables normally retain obsolete files
            self.skip_reasons[file.name] = "not committed by Spark"
        return []


def _split_path(path: str) -> tuple[str, str]:
    return os.path.split(path.rstrip("/" + os.sep))


def _get_relative_path(path: str, root: str) -> str:
    """Return the part of `path` below `root`, with forward slashes."""
    return path[len(root) :].replace(os.sep, "/").lstrip("/")


def _is_ignored_name(name: str) -> bool:
    rules = (ignore_rules.is_hidden, ignore_rules.is_marker, ignore_rules.is_document, ignore_rules.is_backup)
    return any(rule(name) for rule in rules)

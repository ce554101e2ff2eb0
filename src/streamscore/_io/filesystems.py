"""Local and remote file systems, behind the interface that file listing requires."""

import errno
import fnmatch
import functools
import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Protocol

import pyarrow as pa

from streamscore._io.file import File
from streamscore._io.splits import BadFile

_URI = re.compile(r"[a-zA-Z][\w+.-]+://")
_WILDCARD = re.compile(r"[*?\[]")


class FileSystem(Protocol):
    """Directory operations. `list_directory` returns entry names; `list_files` returns file paths recursively."""

    def __hash__(self) -> int: ...
    def join_path(self, directory: str, /, *names: str) -> str: ...
    def is_directory(self, path: str) -> bool: ...
    def list_directory(self, directory: str) -> list[str]: ...
    def list_files(self, directory: str) -> list[str]: ...
    def resolve_directory(self, directory: str) -> str: ...
    def get_display_name(self, path: str) -> str: ...
    def get_file(self, path: str) -> File: ...


class LocalFileSystem:
    def __init__(self) -> None:
        self._resolve_cached: Callable[[str], str] = functools.cache(os.path.realpath)

    def join_path(self, directory: str, /, *names: str) -> str:
        return os.path.join(directory, *names)

    def is_file(self, path: str) -> bool:
        return path == "-" or (os.path.exists(path) and not os.path.isdir(path))

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(path)

    def list_directory(self, directory: str) -> list[str]:
        return os.listdir(directory)

    def list_files(self, directory: str) -> list[str]:
        def raise_error(error: OSError) -> None:
            raise error

        walk = os.walk(directory, onerror=raise_error, followlinks=True)
        return [os.path.join(parent, name) for parent, _, names in walk for name in names]

    def expand_glob(self, pattern: str) -> set[str]:
        matches = glob.glob(pattern, recursive=True)
        if not matches:
            raise _create_not_found_error(pattern)
        return {path for match in matches for path in (self.list_files(match) if os.path.isdir(match) else [match])}

    def resolve_directory(self, directory: str) -> str:
        return self._resolve_cached(directory)

    def get_display_name(self, path: str) -> str:
        return path

    def get_file(self, path: str) -> File:
        if path == "-":
            return File.from_local_path(path, "stdin")
        if os.path.islink(path):
            return File.from_local_path(path, os.path.realpath(path))
        directory, name = os.path.split(path)
        return File.from_local_path(path, os.path.join(self.resolve_directory(directory), name))


class RemoteFileSystem:
    """An object store. Metadata and listings are cached, because each lookup costs a request."""

    def __init__(self, scheme: str, filesystem: "pa.fs.FileSystem") -> None:
        self.scheme, self.filesystem = scheme, filesystem
        self._info_cache: dict[str, pa.fs.FileInfo] = {}
        self._directory_cache: dict[str, set[str]] = {}  # directory path to entry names

    def join_path(self, directory: str, /, *names: str) -> str:
        return posixpath.join(directory, *names)

    def is_file(self, path: str) -> bool:
        return bool(self._get_info(path).is_file)

    def is_directory(self, path: str) -> bool:
        parent = posixpath.dirname(path)
        if path in self._directory_cache or parent in self._directory_cache:
            return path in self._directory_cache
        return bool(self._get_info(path).type == pa.fs.FileType.Directory)

    def list_directory(self, directory: str) -> list[str]:
        if directory not in self._directory_cache:
            self.list_files(directory)
        return list(self._directory_cache.get(directory, ()))

    def list_files(self, directory: str) -> list[str]:
        infos = self.filesystem.get_file_info(pa.fs.FileSelector(directory, recursive=True))
        for info in infos:
            self._info_cache[info.path] = info
            path = info.path
            while len(path) > len(directory):  # an object store may omit intermediate directories
                path, name = posixpath.split(path)
                self._directory_cache.setdefault(path, set()).add(name)
        return [info.path for info in infos if info.is_file]

    def expand_glob(self, pattern: str) -> set[str]:
        if not _WILDCARD.search(pattern):
            raise _create_not_found_error(self.get_display_name(pattern))
        return {path for path in self.list_files(get_glob_root(pattern)) if is_glob_match(path, pattern)}

    def resolve_directory(self, directory: str) -> str:
        return directory

    def get_display_name(self, path: str) -> str:
        return f"{self.scheme}//{path}"

    def get_file(self, path: str) -> File:
        return File.from_file_info(self.get_display_name(path), self.filesystem, self._get_info(path))

    def _get_info(self, path: str) -> "pa.fs.FileInfo":
        if path not in self._info_cache:
            self._info_cache[path] = self.filesystem.get_file_info(path)
        return self._info_cache[path]


def resolve_paths(names: list[str]) -> Iterator[tuple[LocalFileSystem | RemoteFileSystem, str]]:
    """Yield the file system and path for each of `names`. Consecutive URIs of one store share an instance."""
    local_filesystem = LocalFileSystem()
    remotes: list[RemoteFileSystem] = []
    for name in names:
        if not _URI.match(name):
            yield local_filesystem, name
            continue
        from pyarrow import fs

        try:
            filesystem, path = fs.FileSystem.from_uri(name)
        except ValueError:  # pyarrow's message would expose any password in the URI
            raise BadFile(f"{_sanitize_uri(name)} is not a URI that pyarrow can open") from None
        if isinstance(filesystem, fs.LocalFileSystem):
            yield local_filesystem, path
            continue
        if not (remotes and remotes[-1].filesystem.equals(filesystem)):
            remotes.append(RemoteFileSystem(name.partition("//")[0], filesystem))
        yield remotes[-1], path.rstrip("/")


def get_glob_root(pattern: str) -> str:
    """Return the directory that precedes the first wildcard in `pattern`."""
    return os.path.dirname(_WILDCARD.split(pattern)[0])


def is_glob_match(path: str, pattern: str) -> bool:
    """Return whether `path` or one of its ancestors matches `pattern`. Only `**` matches across directories."""
    if not (path and pattern):
        return not pattern
    (name, _, path_rest), (component_pattern, _, pattern_rest) = path.partition("/"), pattern.partition("/")
    if component_pattern == "**":
        return is_glob_match(path, pattern_rest) or is_glob_match(path_rest, pattern)
    return fnmatch.fnmatchcase(name, component_pattern) and is_glob_match(path_rest, pattern_rest)


def _sanitize_uri(uri: str) -> str:
    """Return `uri` without credentials and query parameters."""
    return re.sub(r"(?<=://)[^/]*(:.*)?@|\?\w+=.*", "", uri)


def _create_not_found_error(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)

"""Reads the lines of a pipe, or of a log file through its rotations, from a position that can be saved."""

import contextlib
import gzip
import hashlib
import io
import logging
import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

import orjson

MAX_LINE_BYTES = 16 << 20
_CHUNK_BYTES, _DIGEST_BYTES = 1 << 16, 1024
_POLL_SECONDS = 0.1
_LOGGER = logging.getLogger("streamscore")
LogFile = io.FileIO | gzip.GzipFile


class LogPosition(NamedTuple):
    """The end of the last line read. `digest` covers the bytes before it, and identifies the file under any name."""

    offset: int
    line_count: int
    digest: str

    def read_digested_bytes(self, file: LogFile) -> bytes:
        """Return the bytes of `file` that `digest` would cover, and leave `file` after them."""
        file.seek(start := max(self.offset - _DIGEST_BYTES, 0))
        return file.read(self.offset - start)

    def is_in(self, file: LogFile) -> bool:
        return hashlib.sha256(self.read_digested_bytes(file)).hexdigest() == self.digest


class LogChunk(NamedTuple):
    name: str
    first_line: int  # one-based
    lines: list[bytes]
    position: LogPosition  # after the lines


class LineReader:
    """Reads one file or pipe forward, from `position` if it is given."""

    def __init__(self, file: LogFile, name: str, position: LogPosition | None = None) -> None:
        self.file, self.name, self.partial_line = file, name, b""
        self.position = position or LogPosition(0, 0, hashlib.sha256().hexdigest())
        self._last_bytes = position.read_digested_bytes(file) if position else b""
        self.is_overwritten = False

    def iter_chunks(self, can_be_truncated: bool = False) -> Iterator[LogChunk]:
        """Yield the complete lines up to the current end of the file. Stop if `is_overwritten` becomes true."""
        while True:
            data = self.file.read(max(_CHUNK_BYTES, len(self.partial_line)))
            if can_be_truncated and not self.position.is_in(self.file):
                self.is_overwritten = True
                return
            buffer = self.partial_line + data
            if can_be_truncated:
                self.file.seek(self.position.offset + len(buffer))
            if not data:
                return
            stop = buffer.rfind(b"\n") + 1 or len(buffer) * (len(buffer) > MAX_LINE_BYTES)
            self.partial_line = buffer[stop:]
            if stop:
                yield self._create_chunk(buffer[:stop])

    def iter_partial_line(self) -> Iterator[LogChunk]:
        data, self.partial_line = self.partial_line, b""
        if data:
            yield self._create_chunk(data)

    def _create_chunk(self, data: bytes) -> LogChunk:
        offset, line_count, _ = self.position
        self._last_bytes = (self._last_bytes + data[-_DIGEST_BYTES:])[-_DIGEST_BYTES:]
        digest = hashlib.sha256(self._last_bytes).hexdigest()
        self.position = LogPosition(offset + len(data), line_count + data.count(b"\n"), digest)
        return LogChunk(self.name, line_count + 1, data.split(b"\n"), self.position)


def iter_pipe_chunks(file: io.FileIO, name: str) -> Iterator[LogChunk]:
    reader = LineReader(file, name)
    yield from reader.iter_chunks()
    yield from reader.iter_partial_line()


def iter_log_chunks(path: str, position: LogPosition | None, should_follow: bool) -> Iterator[LogChunk]:
    """Yield the lines after `position`, which is in `path` or in a file to which it was rotated, and all later ones."""
    reader = _open_position(path, position)
    try:
        while True:
            yield from reader.iter_chunks(can_be_truncated=isinstance(reader.file, io.FileIO))
            if reader.is_overwritten:
                reader.file.close()
                reader = _open_position(path, reader.position)
            elif successor := _open_successor(path, reader):
                yield from reader.iter_chunks()  # the writer has moved on, so the file is now complete
                yield from reader.iter_partial_line()
                reader.file.close()
                reader = successor
            elif should_follow:
                time.sleep(_POLL_SECONDS)
            else:
                break
        if _is_json_object(reader.partial_line):
            yield from reader.iter_partial_line()
        elif reader.partial_line.strip():
            _LOGGER.warning(f"The last line of {reader.name!r} has no line break yet, and is left for the next run.")
    finally:
        reader.file.close()


def _is_json_object(line: bytes) -> bool:
    try:
        return isinstance(orjson.loads(line), dict)
    except orjson.JSONDecodeError:
        return False


def _open_file(path: str) -> LogFile:
    return gzip.GzipFile(path) if path.endswith(".gz") else io.FileIO(path)


def _find_position(paths: list[str], position: LogPosition) -> tuple[int, LogFile] | None:
    """Return the index of the last of `paths` that contains `position`, and that file."""
    for index in reversed(range(len(paths))):
        with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError, EOFError):
            stack.enter_context(file := _open_file(paths[index]))
            if position.is_in(file):
                stack.pop_all()
                return index, file
    return None


def _open_position(path: str, position: LogPosition | None) -> LineReader:
    if position is not None:
        for _ in range(2):  # a rotation may rename the files during the search
            paths = [*_list_rotated_files(path), path]
            if found := _find_position(paths, position):
                return LineReader(found[1], paths[found[0]], position)
        _LOGGER.warning(
            f"{path!r} no longer has the last line that was read, nor has a rotated file beside it. "
            "It is read from its start; any lines that were added to the old file are missing."
        )
    return LineReader(_open_file(path), path)


def _open_successor(path: str, reader: LineReader) -> LineReader | None:
    """Return the next file that has content, if the file of `reader` was rotated."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.stat(path), os.fstat(reader.file.fileno())):
            return None
    rotated, later_paths = _list_rotated_files(path), list[str]()
    if reader.position.offset and (found := _find_position(rotated, reader.position)):
        found[1].close()
        later_paths = [
            name for name in rotated[found[0] + 1 :] if _get_pattern(name) == _get_pattern(rotated[found[0]])
        ]
    for name in [*later_paths, path]:
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            stack.enter_context(file := _open_file(name))
            if file.read(1) and _list_rotated_files(path) == rotated:
                stack.pop_all()
                file.seek(0)
                return LineReader(file, name)
    return None


def _get_pattern(path: str) -> str:
    return re.sub(r"\d+", "0", path.removesuffix(".gz"))


def _list_rotated_files(path: str) -> list[str]:
    """Return the files such as app.log.1, app.log-20260301.gz and app.2026-03-01.log, oldest first."""
    directory, name = os.path.split(path)
    stem, extension = map(re.escape, os.path.splitext(name))
    pattern = re.compile(rf"(?:{stem}{extension}[._-](\d[\d._T-]*)|{stem}[._-](\d[\d._T-]*){extension})(\.gz)?")
    names, files = set(os.listdir(directory or ".")), []
    for match in filter(None, map(pattern.fullmatch, names)):
        stamp, rotated_path = match[1] or match[2], os.path.join(directory, match[0])
        generation = int(stamp) if stamp.isdecimal() and len(stamp) < 6 else 0  # the higher, the older
        with contextlib.suppress(FileNotFoundError):
            if not (match[3] and match[0].removesuffix(".gz") in names):  # its compression is still in progress
                files.append((os.stat(rotated_path).st_mtime_ns, -generation, rotated_path))
    return [rotated_path for *_, rotated_path in sorted(files)]

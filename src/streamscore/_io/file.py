"""An input file: its metadata, its stream and its fingerprint."""

import contextlib
import hashlib
import io
import json
import os
import re
import stat
import sys
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import pyarrow as pa

from streamscore._io.inodes import get_inode_key
from streamscore._io.leading_rows import LeadingRows, hash_row
from streamscore._io.magic_bytes import COLUMNAR_MAGICS
from streamscore._io.pipes import PipeReader, PipeState
from streamscore._io.splits import SAMPLE_BYTES, BadFile
from streamscore._serialization.fingerprints import PIPE_INODE, FileFingerprint


class Archive(Protocol):
    """A file that contains other files."""

    archive_file: "File"

    def open(self, path: str) -> io.BufferedReader: ...


class TableMembership(NamedTuple):
    """The table name and partition values that a Delta log records for one file."""

    table: str
    partitions: Mapping[str, str | None]


class File(NamedTuple):
    """A local file, a remote object, an archive member or a pipe, with its metadata at the time of listing."""

    name: str  # display name for messages
    path: str
    identity: str  # the URI, or the path with symbolic links resolved
    size: int | None = None  # None for a pipe
    change_stamp: tuple[int | None, ...] = ()  # changes whenever the file is modified
    inode: str = ""
    filesystem: "pa.fs.FileSystem | None" = None  # None for a local file
    pipe_state: PipeState | None = None  # set only for a pipe
    archive: Archive | None = None  # the zip archive that contains the file
    membership: TableMembership | None = None

    @classmethod
    def from_local_path(cls, path: str, identity: str) -> "File":
        if path == "-" and sys.stdin is None:
            raise BadFile("standard input is closed")
        status = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)
        if path == "-" or not stat.S_ISREG(status.st_mode):
            name = "stdin" if path == "-" else path
            return cls(name, path, identity, inode=get_inode_key(status), pipe_state=PipeState())
        change_stamp = (status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        return cls(path, os.path.join(os.getcwd(), path), identity, status.st_size, change_stamp, get_inode_key(status))

    @classmethod
    def from_file_info(cls, name: str, filesystem: "pa.fs.FileSystem", info: "pa.fs.FileInfo") -> "File":
        return cls(name, info.path, name, info.size, (info.mtime_ns,), "", filesystem)

    @property
    def partitions(self) -> dict[str, str | None]:
        """The column values encoded in Hive-style directory names, such as `year=2024`, or in a Delta log."""
        partitions: dict[str, str | None] = {}
        for directory in re.split(r"[/\\]", os.path.normpath(self.path))[:-1]:
            if "=" in directory:
                name, value = map(urllib.parse.unquote, directory.split("=", 1))
                partitions[name] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
        return {**partitions, **self.membership.partitions} if self.membership else partitions

    @property
    def partition_key(self) -> str:
        """The partitions as JSON."""
        return json.dumps(self.partitions, sort_keys=True) if "=" in self.path or self.membership else "{}"

    def open(self) -> io.BufferedReader:
        if self.archive:
            return self.archive.open(self.path)
        if self.filesystem:
            return io.BufferedReader(self.filesystem.open_input_file(self.path), SAMPLE_BYTES)
        if self.pipe_state is None:
            return open(self.path, "rb")
        if self.pipe_state.pipe is None:
            is_stdin = self.path == "-"
            self.pipe_state.pipe = io.FileIO(sys.stdin.fileno(), closefd=False) if is_stdin else io.FileIO(self.path)
        return io.BufferedReader(PipeReader(self.pipe_state.pipe, self.pipe_state), SAMPLE_BYTES)

    @contextlib.contextmanager
    def enable_peeking(self) -> Iterator[None]:
        """Buffer the bytes read from a pipe within this context, so that the next `open` replays them."""
        pipe_state = self.pipe_state or PipeState()
        pipe_state.is_peeking = True
        try:
            yield
        finally:
            pipe_state.is_peeking = False

    def compute_fingerprint(self, leading_rows: LeadingRows) -> FileFingerprint:
        """Return the fingerprint for saved states, after the file is read. Raise if it changed since listing."""
        self.check_unchanged()
        path, inode = (self.name, PIPE_INODE) if self.pipe_state else (self.identity, self.inode)
        hashes = hash_row(self.partitions) | leading_rows.first_row
        first_row = " ".join(map(":".join, sorted(hashes.items())))
        rows, table = leading_rows.format_row_hashes(), self.membership.table if self.membership else ""
        return FileFingerprint(path, inode, self.compute_digest(), self.partition_key, rows, first_row, table)

    def compute_digest(self) -> str:
        """Hash the first stored bytes and, of a columnar file, the last, exactly as saved format 1 did."""
        with io.BytesIO(self.pipe_state.head) if self.pipe_state else self.open() as stream:
            head = stream.read(SAMPLE_BYTES)
            tail, size = b"", self.size or len(head)
            if head.startswith(COLUMNAR_MAGICS) and (size <= SAMPLE_BYTES or not self.archive):
                stream.seek(max(size - SAMPLE_BYTES, 0))
                tail = stream.read(SAMPLE_BYTES)
        return hashlib.sha256(head + tail).hexdigest()[:16]

    def check_unchanged(self) -> None:
        """Raise `BadFile` if the size or the modification time changed since listing."""
        if self.archive:
            return self.archive.archive_file.check_unchanged()
        if self.size is None:
            return
        if self.filesystem:
            info = self.filesystem.get_file_info(self.path)
            size, mtime_ns = info.size, info.mtime_ns
        else:
            status = os.stat(self.path)
            size, mtime_ns = status.st_size, status.st_mtime_ns
        if (size, mtime_ns) != (self.size, self.change_stamp[0]):
            raise BadFile(f"{self.name} changed while it was being read")

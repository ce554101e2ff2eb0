"""Reads the members of a zip archive without extracting them."""

import contextlib
import functools
import io
import lzma
import posixpath
import shutil
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from streamscore._io.file import File
from streamscore._io.splits import SAMPLE_BYTES, BadFile

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_BUFFERED_BYTES = 1 << 30  # of one member, decompressed


class ZipFileSystem:
    """A `FileSystem` over a zip archive. A member's path is `<archive path>/<member name>`."""

    def __init__(self, archive_file: File) -> None:
        self.archive_file = archive_file

    def __reduce__(self) -> tuple[type["ZipFileSystem"], tuple[File]]:
        return ZipFileSystem, (self.archive_file,)

    @functools.cached_property
    def _zip(self) -> zipfile.ZipFile:
        file = self.archive_file
        try:
            archive = zipfile.ZipFile(file.open() if file.filesystem else file.path)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
            raise BadFile(f"{file.name} is corrupt or truncated, or is not a zip archive") from None
        weakref.finalize(self, archive.close)
        return archive

    @functools.cached_property
    def _members(self) -> dict[str, zipfile.ZipInfo]:
        # Some Windows tools write backslashes, which `zipfile` converts only on Windows.
        entries = [(info.filename.replace("\\", "/").removeprefix("./"), info) for info in self._zip.infolist()]
        files = [(name, info) for name, info in entries if name and not name.endswith("/")]
        members = {f"{self.archive_file.path}/{name}": info for name, info in files}
        if len(members) < len(files):
            raise BadFile(f"{self.archive_file.name} contains two members with the same name")
        return members

    def join_path(self, directory: str, /, *names: str) -> str:
        return posixpath.join(directory, *names)

    def is_directory(self, path: str) -> bool:
        return path.startswith(f"{self.archive_file.path}/") and bool(self.list_files(path))

    def list_directory(self, directory: str) -> list[str]:
        return list({path[len(directory) + 1 :].partition("/")[0] for path in self.list_files(directory)})

    def list_files(self, directory: str) -> list[str]:
        return [path for path in self._members if path.startswith(f"{directory}/")]

    def resolve_directory(self, directory: str) -> str:
        return directory

    def get_display_name(self, path: str) -> str:
        return self.archive_file.name + path.removeprefix(self.archive_file.path)

    def get_file(self, path: str) -> File:
        info, identity = self._members[path], self.archive_file.identity + path.removeprefix(self.archive_file.path)
        change_stamp = (*self.archive_file.change_stamp, info.CRC)
        return File(self.get_display_name(path), path, identity, info.file_size, change_stamp, archive=self)

    def open(self, path: str) -> io.BufferedReader:
        info = self._members[path]
        if info.flag_bits & 1:
            raise BadFile("it is encrypted; unzip it first")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            _check_buffered_size(info.file_size)  # `zipfile` does not bound the output of bzip2 or LZMA in one read
        with _convert_zip_errors():
            return io.BufferedReader(_MemberStream(self._zip.open(info), info.file_size), SAMPLE_BYTES)


class _MemberStream(io.RawIOBase):
    """The stream of one member. Decompression errors are raised as `OSError`, like other read errors."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._size = stream, size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        with _convert_zip_errors():
            data = self._stream.read(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        """Read the rest of the member into memory. `zipfile` never returns more than the declared size."""
        _check_buffered_size(self._size - self.tell())
        with _convert_zip_errors(), io.BytesIO() as buffer:
            shutil.copyfileobj(self._stream, buffer)
            return buffer.getvalue()

    def seek(self, offset: int, whence: int = 0) -> int:
        with _convert_zip_errors():
            return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()


def _check_buffered_size(byte_count: int) -> None:
    if byte_count > _MAX_BUFFERED_BYTES:
        raise BadFile(
            f"it expands to {byte_count:,} bytes, over the limit of {_MAX_BUFFERED_BYTES:,} for a zip member "
            "that must be held in memory; unzip it first"
        )


@contextlib.contextmanager
def _convert_zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError) as error:
        raise OSError(str(error)) from None

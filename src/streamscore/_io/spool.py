"""Copies a pipe to a temporary file, so that it can be read more than once."""

import io
import os
import shutil
import tempfile
import weakref

from streamscore._io.file import File


class _Spool:
    """An `Archive` whose one member is the content of a pipe. Its streams share a position, so use one at a time."""

    def __init__(self, pipe: File) -> None:
        self.archive_file, self.storage = pipe, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.storage.close)

    def open(self, path: str) -> io.BufferedReader:
        os.lseek(self.storage.fileno(), 0, os.SEEK_SET)
        return open(self.storage.fileno(), "rb", closefd=False)


def spool_pipe(pipe: File) -> File:
    """Read `pipe` to its end, and return a file with the same name and content."""
    spool = _Spool(pipe)
    with pipe.open() as stream:
        shutil.copyfileobj(stream, spool.storage)
    spool.storage.flush()
    return pipe._replace(size=spool.storage.tell(), archive=spool)

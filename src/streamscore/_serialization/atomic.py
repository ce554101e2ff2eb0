"""Atomic file replacement: a crash or a full disk leaves the previous file intact."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def open_atomic(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that atomically replaces `path` after it is synced to disk."""
    if _is_stream(path):
        with open(path, "wb") as file:
            yield file
        return
    target_path = os.path.realpath(path)
    directory = os.path.dirname(target_path)
    temporary_path = os.path.join(directory, f".{os.urandom(8).hex()}.streamscore.tmp")
    try:
        with open(temporary_path, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(temporary_path, os.stat(target_path).st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target_path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary_path)
        if isinstance(error, OSError) and error.errno:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise
    _sync_directory(directory)


def lock_path(path: StrPath | None, timeout_seconds: float = -1) -> contextlib.AbstractContextManager[object]:
    """Return an interprocess lock that serializes read-modify-write updates of `path`."""
    if not path or _is_stream(path):
        return contextlib.nullcontext()
    from filelock import FileLock

    directory, name = os.path.split(os.path.realpath(path))
    return FileLock(os.path.join(directory, f".{name}.streamscore.lock"), timeout_seconds)


def _is_stream(path: StrPath) -> bool:
    """Return whether `path` is a pipe or a device, which is written directly instead of replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


def _sync_directory(directory: str) -> None:
    """Sync `directory` to make a rename durable. Windows and some network file systems do not support this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

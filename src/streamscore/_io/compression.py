"""Detects the compression codec of a file from its magic bytes, and decompresses samples of it."""

import io
import re
from typing import BinaryIO

import pyarrow as pa

_CODEC_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    # The second alternative is a skippable frame, which pzstd writes first.
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](1AY|\x17rE)"),  # the level, then a block or end-of-stream marker
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
}


def detect_codec(head: bytes) -> str | None:
    return next((name for name, magic in _CODEC_MAGIC.items() if magic.match(head)), None)


class _SmallChunkReader(io.RawIOBase):
    """Limits each read to 4096 bytes, because pyarrow decompresses all the input that it receives."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._file.read(min(size, 4096))


def open_decompressed(file: BinaryIO) -> BinaryIO:
    """Rewind `file` and return a stream of its contents, decompressed if necessary."""
    file.seek(0)
    codec = detect_codec(file.read(16))
    file.seek(0)
    return io.BufferedReader(pa.CompressedInputStream(_SmallChunkReader(file), codec), 1024) if codec else file

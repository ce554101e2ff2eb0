"""Divides text into splits of complete records.

Split k contains the records that start in [k·SPLIT_BYTES, (k + 1)·SPLIT_BYTES), regardless of how the input is read.
Results are therefore bit-identical for seekable, compressed and resumed reads.
"""

import codecs
import dataclasses
from collections.abc import Callable, Collection, Generator, Iterator, Sequence

from streamscore._io.csv.tokenizer import tokenize_records
from streamscore._io.file import File
from streamscore._io.scan_statistics import ScanStatistics
from streamscore._io.source import SourceBatch, Split
from streamscore._io.splits import MAX_LINE_BYTES, SPLIT_BYTES, ParseError
from streamscore._io.text_layout import Records, TextLayout, TokenizerStatus

_READ_AHEAD_BYTES = 1 << 16  # read past a split's end; almost always covers its last record
ReopenFunction = Callable[[str | None], Iterator[Split]]  # rereads a file's splits with a given decimal separator


@dataclasses.dataclass
class RecordReader:
    """Converts the tokenized records of one file to batches. Each text format has a subclass."""

    layout: TextLayout
    header_line_count: int
    unit = "line"  # see `Split.unit`

    def read(self, records: Records) -> Generator[SourceBatch, None, ScanStatistics]:
        """Yield the rows of one split and return its statistics. Several threads may call this concurrently.

        If a row is invalid, yield the rows before it and then raise `ParseError`, so that errors are in row order.
        """
        raise NotImplementedError

    def list_columns(self) -> Sequence[str]:
        raise NotImplementedError

    def get_unsampled_columns(self) -> list[str]:
        """Return the required columns that are absent from the sample at the start of the file."""
        return []

    def validate_file(self, statistics: ScanStatistics, reopen: ReopenFunction | None) -> None:
        """Raise if the whole-file `statistics` show that rows were misparsed. `reopen` is None for a pipe."""


class Cursor:
    """A position in a byte stream, with a look-ahead buffer."""

    def __init__(self, read: Callable[[int], bytes], position: int = 0) -> None:
        self.read, self.position = read, position
        self.buffer, self.is_exhausted = b"", False

    def read_more(self, size: int = _READ_AHEAD_BYTES) -> bool:
        """Append up to `size` bytes to `buffer`. Return false at the end of the stream."""
        chunk = b"" if self.is_exhausted else self.read(size)
        self.buffer, self.is_exhausted = self.buffer + chunk, not chunk
        return not self.is_exhausted

    def advance(self, size: int) -> None:
        self.buffer, self.position = self.buffer[size:], self.position + size

    def skip_to_content(self) -> bytes:
        """Skip a UTF-8 byte-order mark, and return up to 64 bytes that follow any leading whitespace."""
        while len(self.buffer) < 4 and self.read_more():
            pass
        if self.buffer.startswith(codecs.BOM_UTF8):
            self.advance(3)
        while not (self.buffer.strip() or self.is_exhausted) and len(self.buffer) < MAX_LINE_BYTES:
            self.read_more(len(self.buffer) + _READ_AHEAD_BYTES)
        return self.buffer.lstrip()[:64] or (b"" if self.is_exhausted else self.buffer[:64])

    def read_records(self, start: int, target: int, layout: TextLayout, should_extract: bool = True) -> Records:
        """Tokenize the records that start at buffer offsets in [start, target), reading more input as needed."""
        while len(self.buffer) < target and self.read_more(target - len(self.buffer) + _READ_AHEAD_BYTES):
            pass
        while True:
            records = tokenize_records(self.buffer, start, target, self.is_exhausted, layout, should_extract)
            if records.status != TokenizerStatus.INCOMPLETE:
                return records
            self.read_more(len(self.buffer) - records.stop + _READ_AHEAD_BYTES)


class TextSplit(Split):
    """A split whose `start` and `stop` are byte offsets in the decompressed, transcoded text."""

    statistics: ScanStatistics | None = None  # set when the split has been read

    def __init__(self, reader: RecordReader, start: int) -> None:
        self.reader, self.header_line_count, self.start = reader, reader.header_line_count, start
        self.unit = reader.unit

    def list_columns(self) -> Sequence[str]:
        return self.reader.list_columns()

    def parse_records(self, records: Records) -> Iterator[SourceBatch]:
        self.line_count = records.line_count
        self.statistics = yield from self.reader.read(records._replace(position=self.start - records.start))
        records.raise_for_status(self.reader.layout)

    def update_statistics(self, statistics: Sequence[object] | None) -> ScanStatistics | None:
        if statistics and self.statistics:
            return ScanStatistics.from_saved(statistics).merge(self.statistics)
        return self.statistics


class BufferedSplit(TextSplit):
    """A split whose bytes are already in memory. Field extraction is deferred to a worker."""

    def __init__(self, cursor: Cursor, target: int, reader: RecordReader) -> None:
        super().__init__(reader, cursor.position)
        records = cursor.read_records(0, target, reader.layout, should_extract=False)
        self.data, self.target, self.is_final, self.status = cursor.buffer, target, cursor.is_exhausted, records.status
        cursor.advance(records.stop)
        self.stop = cursor.position

    def get_unsampled_columns(self) -> Collection[str]:
        return self.reader.get_unsampled_columns()

    def iter_batches(self) -> Iterator[SourceBatch]:
        data, self.data = self.data, b""
        return self.parse_records(tokenize_records(data, 0, self.target, self.is_final, self.reader.layout))


class ByteRangeSplit(TextSplit):
    """A byte range that a worker reads from the file.

    Whether a line terminator is inside quotes depends on the preceding bytes. The split speculatively treats its first
    line terminator as a record boundary, and is reread if the previous split ends at a different offset.
    """

    is_portable = True

    def __init__(self, file: File, reader: RecordReader, start: int, is_start_exact: bool) -> None:
        super().__init__(reader, start)
        self.file, self.is_start_exact = file, is_start_exact
        self.bytes_read = min(_get_next_boundary(start), file.size or 0)

    def iter_batches(self) -> Iterator[SourceBatch]:
        with self.file.open() as stream:
            cursor = Cursor(stream.read, stream.seek(self.start if self.is_start_exact else self.start - 1))
            target = self.bytes_read - cursor.position
            cursor.read_more(max(target, 0) + _READ_AHEAD_BYTES)
            first = 0 if self.is_start_exact else cursor.read_records(0, 1, TextLayout(), should_extract=False).stop
            records = cursor.read_records(first, target, self.reader.layout)
        self.start, self.stop = cursor.position + first, cursor.position + records.stop
        yield from self.parse_records(records)

    def correct_start(self, start: int) -> bool:
        is_mismatch = not self.is_start_exact and self.start != start
        if is_mismatch:
            self.start, self.is_start_exact = start, True
        return is_mismatch


class EndOfFileSplit(TextSplit):
    """An empty final split that runs the whole-file validation."""

    is_portable = True

    def __init__(self, reader: RecordReader, size: int, reopen: ReopenFunction | None) -> None:
        super().__init__(reader, size)
        self.stop, self.reopen = size, reopen

    def iter_batches(self) -> Iterator[SourceBatch]:
        return iter(())

    def update_statistics(self, statistics: Sequence[object] | None) -> ScanStatistics | None:
        if not statistics:
            return None
        file_statistics = ScanStatistics.from_saved(statistics)
        try:
            self.reader.validate_file(file_statistics, self.reopen)
        except ParseError as parse_error:
            raise parse_error.to_relative_line(file_statistics.line_count) from None
        # These fields are needed only for validation.
        return file_statistics._replace(decimal_evidence={}, candidates=())


def _get_next_boundary(position: int) -> int:
    return (position // SPLIT_BYTES + 1) * SPLIT_BYTES


def iter_range_splits(file: File, reader: RecordReader, start: int, reopen: ReopenFunction | None) -> Iterator[Split]:
    """Yield the splits of a seekable file from byte offset `start`, without reading it."""
    size = file.size or 0
    yield ByteRangeSplit(file, reader, start, is_start_exact=True)
    for boundary in range(_get_next_boundary(start), size, SPLIT_BYTES):
        yield ByteRangeSplit(file, reader, boundary, is_start_exact=False)
    end_split = EndOfFileSplit(reader, size, reopen)
    end_split.bytes_read = size
    yield end_split


def iter_buffered_splits(
    cursor: Cursor, reader: RecordReader, start: int, is_live: bool, reopen: ReopenFunction | None
) -> Iterator[Split]:
    """Read the stream sequentially, and yield its splits from byte offset `start`."""
    while cursor.position < start and (cursor.buffer or cursor.read_more(SPLIT_BYTES)):
        cursor.advance(min(len(cursor.buffer), start - cursor.position))
    while cursor.buffer or cursor.read_more(SPLIT_BYTES):
        if is_live:
            target = max(cursor.buffer.rfind(b"\n"), cursor.buffer.rfind(b"\r", 0, -1), 0) + 1
        else:
            target = _get_next_boundary(cursor.position) - cursor.position
        split = BufferedSplit(cursor, target, reader)
        yield split
        if split.status:  # reading the split raises the error
            return
    yield EndOfFileSplit(reader, cursor.position, reopen)

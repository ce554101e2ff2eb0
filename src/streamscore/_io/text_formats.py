"""Tells JSON from delimited text, and creates the reader and the splits of such a file."""

import codecs
import collections
import contextlib
import functools
import io
from collections.abc import Callable, Iterator, Sequence

from streamscore._io import text_splits
from streamscore._io.csv import header
from streamscore._io.csv.number_format import infer_separator_from_grouping
from streamscore._io.csv.options import CsvOptions
from streamscore._io.csv.reader import CsvReader
from streamscore._io.csv.totals_rows import MAX_CANDIDATES, find_totals_rows
from streamscore._io.decoding import decode_bytes
from streamscore._io.file import File
from streamscore._io.scan_statistics import ScanStatistics
from streamscore._io.source import Projection, Split
from streamscore._io.splits import SPLIT_BYTES, FailedSplit, ParseError

_SMALL_FILE_BYTES = 1 << 16  # up to this size, a rescan costs no more than sampling


def create_text_splits(
    stream: io.BufferedReader,
    file: File,
    projection: Projection,
    csv_options: CsvOptions,
    start: int,
    is_seekable: bool,
    is_live: bool,
    skipped_offsets: Sequence[int] | None,
    reopen: text_splits.ReopenFunction | None,
) -> Iterator[Split]:
    """Return the splits from the byte offset `start`. `stream` holds `file`, decompressed."""
    read: Callable[[int], bytes] = stream.read1 if is_live and file.size is None else stream.read
    encoding = csv_options.encoding or decode_bytes(stream.peek(8)[:8])[1]
    if csv_options.encoding or encoding.startswith(("utf-16", "utf-32")):
        # pyarrow's transcoding stream can hang the interpreter if a read is left unfinished.
        chunks = codecs.iterdecode(iter(functools.partial(read, SPLIT_BYTES // 4), b""), encoding, "backslashreplace")
        read, is_seekable = lambda _: next(chunks, "").encode(errors="backslashreplace"), False
    cursor = text_splits.Cursor(read)
    # A pipe cannot be rescanned, so buffer a larger sample for inference.
    while file.size is None and not is_live and len(cursor.buffer) < SPLIT_BYTES and cursor.read_more(SPLIT_BYTES):
        pass
    if cursor.skip_to_content() == b"":
        return iter(())
    reader: text_splits.RecordReader
    if is_json_array := b"".join(cursor.skip_to_content().split()).startswith(b"[{"):
        from streamscore._io.json.arrays import convert_array_to_lines

        cursor, is_seekable = convert_array_to_lines(cursor), False
    if cursor.skip_to_content().startswith(b"{"):
        from streamscore._io.json.reader import create_json_reader  # deferred: loads an extension module

        reader = create_json_reader(cursor, projection, file.partitions, csv_options.decimal)
        reader.unit = "record" if is_json_array else "line"
    else:
        names = list(csv_options.names or ())
        delimiter, decimal = csv_options.delimiter, csv_options.decimal
        reader = header.create_csv_reader(cursor, projection, file.partitions, delimiter, decimal, names)
        reader.skipped_offsets = skipped_offsets
        if file.size is None or file.size > _SMALL_FILE_BYTES:
            reader.infer_decimal_separator(cursor)
        reader.live_statistics = ScanStatistics(0, {}) if is_live else None
    if is_seekable and not is_live and not file.archive:
        return text_splits.iter_range_splits(file, reader, max(start, cursor.position), reopen)
    return text_splits.iter_buffered_splits(cursor, reader, start, is_live, reopen)


def locate_totals_rows(
    read_splits: Callable[[CsvOptions], Iterator[Split]], csv_options: CsvOptions, limit: int | None = MAX_CANDIDATES
) -> list[int]:
    """Return the byte offsets of the totals rows of a file. A first pass, with a `limit`, finds whether it has any."""
    statistics, position = ScanStatistics(0, {}), 0
    with contextlib.suppress(ParseError):  # the scoring pass raises it, with its location
        for split in read_splits(csv_options):
            if isinstance(split, FailedSplit):
                raise split.error
            if not (isinstance(split, text_splits.TextSplit) and isinstance(split.reader, CsvReader)):
                break
            split.reader.candidate_limit = limit
            split.correct_start(position)
            collections.deque(split.iter_batches(), 0)
            statistics, position = statistics.merge(split.statistics or ScanStatistics(0, {}), limit), split.stop
    if decimal := infer_separator_from_grouping(statistics.decimal_evidence):
        return locate_totals_rows(read_splits, csv_options._replace(decimal=decimal))
    offsets = [row.offset for row in find_totals_rows(statistics.candidates)]
    return locate_totals_rows(read_splits, csv_options, None) if offsets and limit else offsets

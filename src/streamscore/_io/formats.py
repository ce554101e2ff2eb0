"""Detects a file's format from its magic bytes, and divides the file into splits."""

import functools
import io
from collections.abc import Generator, Iterator, Sequence

import pyarrow as pa

from streamscore._io.compression import detect_codec
from streamscore._io.csv.options import CsvOptions
from streamscore._io.file import File
from streamscore._io.magic_bytes import ARROW_STREAM_MAGIC, is_orc
from streamscore._io.source import Projection, Split
from streamscore._io.splits import FailedSplit, ParseError

_WORKBOOK_HINT = "save the sheet as CSV (File > Save As > CSV UTF-8) and score that"
_NUMPY_HINT = "in Python, read it with numpy.load and pass the columns: streamscore.score({'y': y, 'p': p}, 'y', 'p')"
_XARRAY_HINT = "in Python, pass the variables' names to streamscore.score(xarray.open_dataset(path), true, pred)"
_UNSUPPORTED_FORMATS = {
    b"PK\x03\x04": f"it is a workbook or a zip archive; pass an archive as a path ending in .zip, or {_WORKBOOK_HINT}",
    b"\xd0\xcf\x11\xe0": f"it is an Excel workbook; {_WORKBOOK_HINT}",
    b"\x93NUMPY": f"it is a NumPy array; {_NUMPY_HINT}",
    **dict.fromkeys([b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"], f"it is NetCDF or HDF5; {_XARRAY_HINT}"),
    b"\xfd7zXZ": "it is compressed with xz; pipe it through `xz -dc`",
}


def iter_splits(
    file: File, projection: Projection, csv_options: CsvOptions, start: int = 0, is_live: bool = False
) -> Generator[Split, None, None]:
    """Yield the splits from offset `start`, which is 0 or the `stop` of an earlier split.

    If `is_live` is true, the file is read sequentially, and a split ends wherever a pipe has no more data available.
    A read error is yielded as a final `FailedSplit`.
    """
    header_line_count = 0
    try:
        skipped_offsets: Sequence[int] | None = () if csv_options.totals == "keep" else None
        if csv_options.totals == "skip" and not (is_live and file.size is None):
            from streamscore._io.spool import spool_pipe  # deferred: imports `tempfile`
            from streamscore._io.text_formats import locate_totals_rows

            file = spool_pipe(file) if file.size is None else file
            read_splits = functools.partial(iter_splits, file, projection._replace(numeric_filter_columns=()))
            skipped_offsets = locate_totals_rows(read_splits, csv_options._replace(totals=None))
        with file.open() as stream:
            for split in _create_splits(stream, file, projection, csv_options, start, is_live, skipped_offsets):
                header_line_count = split.header_line_count
                if not split.bytes_read and file.size and not stream.closed:
                    split.bytes_read = stream.tell()
                yield split
    except (ValueError, OSError, MemoryError, pa.ArrowException) as error:
        yield FailedSplit(error, header_line_count)


def _create_splits(
    stream: io.BufferedReader,
    file: File,
    projection: Projection,
    csv_options: CsvOptions,
    start: int,
    is_live: bool,
    skipped_offsets: Sequence[int] | None,
) -> Iterator[Split]:
    head, is_seekable = stream.peek(8), file.size is not None
    if codec := detect_codec(head):
        stream = io.BufferedReader(pa.CompressedInputStream(stream, codec), 1 << 16)
        head, is_seekable = stream.peek(8), False
    if file.path.endswith(".npz"):  # has the magic bytes of a zip archive
        raise ParseError(f"it is an archive of NumPy arrays; {_NUMPY_HINT}")
    for magic, hint in _UNSUPPORTED_FORMATS.items():
        if head.startswith(magic):
            raise ParseError(hint)
    if _is_columnar(stream, file, is_seekable):
        from streamscore._io.columnar import iter_columnar_splits

        return iter_columnar_splits(stream, file, projection, start, is_seekable, is_live)
    from streamscore._io.text_formats import create_text_splits

    reopen = None if file.size is None else functools.partial(_rescan_file, file, projection, csv_options)
    return create_text_splits(
        stream, file, projection, csv_options, start, is_seekable, is_live, skipped_offsets, reopen
    )


def _is_columnar(stream: io.BufferedReader, file: File, is_seekable: bool) -> bool:
    head = stream.peek(8)
    if head.startswith((b"PAR1\x15", b"ARROW1\0", ARROW_STREAM_MAGIC)) or file.path.endswith((".parquet", ".orc")):
        return True
    if not (is_seekable and head.startswith(b"ORC")):
        return False
    stream.seek(max((file.size or 0) - 8, 0))
    tail = stream.read()
    stream.seek(0)
    return is_orc(head, tail)


def _rescan_file(file: File, projection: Projection, csv_options: CsvOptions, decimal: str | None) -> Iterator[Split]:
    """Return the splits of a second, sequential read with `decimal` as the decimal separator."""
    return iter_splits(file, projection, csv_options._replace(decimal=decimal), is_live=True)

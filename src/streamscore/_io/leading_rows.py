"""Hashes the parsed values at the start of a file, so that its fingerprint does not depend on its format."""

import bisect
import contextlib
import dataclasses
import unicodedata
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamscore._conversion.column_names import normalize_name
from streamscore._conversion.containers import to_numpy
from streamscore._conversion.null_tokens import NULL_TOKENS
from streamscore._conversion.timestamp_parsing import TICKS_PER_SECOND, parse_timestamp
from streamscore._io.source import SourceBatch

_MAX_HASHED_ROWS, _MAX_HASHED_COLUMNS = 32, 8
_MAX_FLOAT32_INTEGER = 2**24  # float32 would make larger values equal, such as 1e9 plus noise
_NOISE_BITS = 12  # of a float64; pandas' CSV parser can be wrong in the last few
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclasses.dataclass
class LeadingRows:
    """The first runs of rows with equal scored values. All fields are JSON-serializable, for checkpoints."""

    first_row: dict[str, str] = dataclasses.field(default_factory=dict)  # see `hash_row`
    run_starts: list[int] = dataclasses.field(default_factory=list)  # row indices
    run_hashes: list[int] = dataclasses.field(default_factory=list)
    row_count: int = 0  # the rows that the runs cover

    @property
    def is_complete(self) -> bool:
        """Whether later rows can no longer change the hashes."""
        return len(self.run_starts) == _MAX_HASHED_ROWS

    def add_batch(self, batch: SourceBatch, numeric_columns: Sequence[str]) -> None:
        """Append the rows of `batch`, if it comes from a file and more runs are needed."""
        if batch.read_first_row is None or self.is_complete:
            return
        names = sorted(numeric_columns, key=normalize_name)[:_MAX_HASHED_COLUMNS]
        start, row_count = 0, len(batch.columns[names[0]]) if names else 0
        while start < row_count and not self.is_complete:
            stop = 4 * start + _MAX_HASHED_ROWS
            columns = [to_numpy(batch.columns[name][start:stop], name, start) for name in names]
            values = np.array(columns, np.float64)
            first_row = {} if self.row_count else hash_row(batch.read_first_row())
            first_row |= hash_row(dict(zip(names, values[:, 0].tolist(), strict=True)))
            hashes = _hash_rows(values)
            starts = [0, *((hashes[1:] != hashes[:-1]).nonzero()[0][:_MAX_HASHED_ROWS] + 1).tolist()]
            self.extend(LeadingRows(first_row, starts, hashes[starts].tolist(), len(hashes)))
            start = stop

    def extend(self, later: "LeadingRows") -> None:
        """Append the rows of `later`."""
        self.first_row = self.first_row or later.first_row
        for start, row_hash in zip(later.run_starts, later.run_hashes, strict=True):
            if not self.is_complete and self.run_hashes[-1:] != [row_hash]:
                self.run_starts.append(self.row_count + start)
                self.run_hashes.append(row_hash)
        self.row_count += later.row_count

    def format_row_hashes(self) -> str:
        """Return text that starts with that of another file if the rows start with the other file's rows.

        It has a hash for the first row of each run and, to measure a long run, for each row index that is a power of 2.
        """
        powers_of_two = (1 << exponent for exponent in range(max(self.row_count - 1, 0).bit_length()))
        rows = sorted({*self.run_starts, *powers_of_two})[:_MAX_HASHED_ROWS]
        hashes = [self.run_hashes[bisect.bisect(self.run_starts, row) - 1] + row for row in rows]
        return np.array(hashes, np.uint64).astype(">u2").tobytes().hex()


def _hash_rows(values: NDArray[np.float64]) -> NDArray[np.uint64]:
    """Hash `values`, of shape (column_count, row_count), without the digits that a file conversion may change."""
    values = np.fmin(values + 0.0, np.inf)  # one zero, and no NaN payloads
    is_small = np.abs(values) < _MAX_FLOAT32_INTEGER
    values[is_small] = values[is_small].astype(np.float32)
    hashes = np.zeros(values.shape[1], np.uint64)
    for column in (values.view(np.uint64) + (1 << _NOISE_BITS - 1)) >> _NOISE_BITS:
        hashes = (hashes + column) * _HASH_MULTIPLIER >> 32
    return hashes


def hash_row(row: Mapping[str, object]) -> dict[str, str]:
    """Return the hash of each scalar value of `row`, by the hash of its column's name."""
    hashes = {}
    for name, value in row.items():
        with contextlib.suppress(ValueError, OverflowError):  # a column that is not scored may be invalid
            if name and not isinstance(value, list | dict):
                hashes[_hash_text(normalize_name(name))] = _hash_text(_normalize_value(value))
    return hashes


def _hash_text(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='surrogatepass')) >> 8:06x}"


def _normalize_value(value: object) -> str:
    """Return the same text for a typed value and its spellings. A timestamp becomes milliseconds since 1970."""
    if isinstance(value, pa.TimestampScalar) and value.is_valid:  # `as_py` may import pandas
        value = value.value * 1000 // TICKS_PER_SECOND[value.type.unit]
    text = str(value.as_py() if isinstance(value, pa.Scalar) else value).strip()
    if text.lower() in NULL_TOKENS:
        return ""
    if text.removeprefix("-").isdecimal():
        return str(int(text))
    with contextlib.suppress(ValueError):
        return _normalize_float(float(text.replace(",", ".")))
    with contextlib.suppress(ValueError):
        if any(map(str.isdigit, text)) and (timestamp := parse_timestamp(text, None)):
            return str(timestamp[0] // 1000)
    return unicodedata.normalize("NFC", text).casefold()


def _normalize_float(number: float) -> str:
    """Round away the digits in which writers and parsers differ."""
    if number.is_integer():
        return str(int(number))
    if abs(number) < _MAX_FLOAT32_INTEGER and float(single := np.float32(number)) == number:
        number = float(str(single))  # as a float32 is written in text
    return f"{round(number, 6) + 0.0:.13g}"

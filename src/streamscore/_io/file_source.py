"""The `Source` implementation for one file. It adds the file name, line and column to each error."""

import dataclasses
from collections.abc import Generator

import pyarrow as pa

from streamscore._conversion.errors import MISSING_VALUE_MESSAGE, BadRow
from streamscore._io import formats
from streamscore._io.csv.options import CsvOptions
from streamscore._io.file import File
from streamscore._io.source import Projection, Source, Split, SplitLocation
from streamscore._io.splits import BadFile, ParseError
from streamscore._serialization.fingerprints import FileFingerprint

_SKIP_MISSING_HINT = '; pass --skip-missing (in Python, missing="skip") to leave such rows out'


@dataclasses.dataclass
class FileSource(Source):
    file: File
    csv_options: CsvOptions
    prefers_single_task: bool = False
    is_live: bool = False  # true if rows are scored as they arrive; see `formats.iter_splits`
    fingerprint: FileFingerprint | None = None  # set when the file is fully read
    max_groups = 5_000_000

    def iter_splits(self, projection: Projection, start: int) -> Generator[Split, None, None]:
        return formats.iter_splits(self.file, projection, self.csv_options, start, self.is_live)

    def locate_split(self, split: Split, line_offset: int) -> SplitLocation:
        return SplitLocation(self.file.name, None, split.header_line_count + line_offset + 1)

    def check_unchanged(self) -> None:
        self.file.check_unchanged()

    def add_error_location(self, error: Exception, split: Split, line_offset: int) -> Exception:
        parse_error = _to_parse_error(error)
        if parse_error is None:
            return error
        location = [self.file.name]
        if parse_error.line is not None:
            location.append(f"{split.unit} {self.locate_split(split, line_offset).first_line + parse_error.line}")
        if parse_error.column is not None:
            location.append(f"column {parse_error.column!r}")
        return BadFile(f"{', '.join(location)}: {parse_error.problem}")


def _to_parse_error(error: Exception) -> ParseError | None:
    """Convert `error` to a `ParseError`, or return None if it is unrelated to the input file."""
    match error:
        case ParseError():
            return error
        case BadRow():
            hint = _SKIP_MISSING_HINT if error.problem == MISSING_VALUE_MESSAGE else ""
            return ParseError(f"the value {error.problem}{hint}", error.row, error.field)
        case MemoryError():  # must precede ArrowException: ArrowMemoryError is both
            return ParseError("out of memory while scoring it")
        case UnicodeError():
            return ParseError(f"its text is corrupt or in another encoding ({error})")
        case BrokenPipeError():  # raised by the output stream, not the input
            return None
        case OSError():
            return ParseError(error.strerror or f"it cannot be read to its end ({error})")
        case pa.ArrowException():
            return ParseError(f"it is corrupt or truncated ({str(error)[:300]})")
        case ValueError():
            return ParseError(str(error))
    return None

"""Size limits, error types and the failed split, which all file readers share."""

from collections.abc import Iterator

import pyarrow as pa

from streamscore._io.source import SourceBatch, Split

SPLIT_BYTES = 4 << 20  # per text split
MAX_LINE_BYTES = 16 << 20
SAMPLE_BYTES = 1 << 16  # a file up to this size is read whole by any probe
READ_ERRORS = (OSError, ValueError, pa.ArrowException)  # the readers report these with a location


class BadFile(ValueError):
    """A file cannot be scored. The message names the file and, where known, the line and column."""


class ParseError(ValueError):
    """An error within a split. `line` is the line or row offset from the start of the split."""

    def __init__(self, problem: str, line: int | None = None, column: str | None = None) -> None:
        super().__init__(problem, line, column)
        self.problem, self.line, self.column = problem, line, column

    def to_relative_line(self, line: int) -> "ParseError":
        """Return a copy whose line offset is relative to `line`."""
        return ParseError(self.problem, None if self.line is None else self.line - line, self.column)


class FailedSplit(Split):
    """A split that raises `error` when read, so that the error is ordered after those of earlier splits."""

    def __init__(self, error: Exception, header_line_count: int = 0) -> None:
        self.error, self.header_line_count = error, header_line_count

    def iter_batches(self) -> Iterator[SourceBatch]:
        raise self.error

"""The `Source` interface: a source yields independently readable splits, and a split yields batches.

The executor uses a source as follows:

1. It calls `Source.iter_splits`, from one thread.
2. It calls `Split.iter_batches` on each split, in any order and on any thread or process, and scores the batches.
3. In source order, it calls `Split.correct_start` and `Split.update_statistics`, and merges the split's result. If the
   split failed, it raises the error that `Source.add_error_location` returns.

A split does not know how many lines precede it, so its line offsets are relative to its own first line. In a source
that is not text, a line is a row.
"""

import math
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

MAX_FIRST_ROW_COLUMNS = 32  # `SourceBatch.read_first_row` may omit later columns that the projection lacks

# Takes the minima and the maxima of some row ranges, as Arrow arrays or for text as UTF-8 bytes. Returns a boolean
# array that is false where no row of the range can pass a condition.
RangeFilter = Callable[[Any, Any], Any]


class SourceBatch(NamedTuple):
    """Columns of equal length. Each is a list, an array, or a column of any supported library."""

    columns: Mapping[str, Any]  # keyed by the names in `Projection.numeric_columns`
    keys: Sequence[Any]  # in the order of `Projection.key_columns`
    get_line_offset: Callable[[int], int]  # maps a row index to its line offset within the split
    # For a file's fingerprint: returns the first row by column name, with any other columns that are cheap to read.
    read_first_row: Callable[[], Mapping[str, object]] | None = None


class SplitLocation(NamedTuple):
    file: str | None  # None for a table
    partition: int | None
    first_line: int  # the one-based line number in a file, or the zero-based row index in a table or partition


class Split:
    """A contiguous range of a source's rows, and the unit of parallel reading. Subclasses implement `iter_batches`.

    Attributes:
        unit: The word for a line in error messages: "line" or "row".
        is_portable: True if the split holds no rows and can be pickled, so that another process can read it. If the
            first split is not portable, a user-supplied executor receives the whole source as one task.
        reuses_buffers: True if the next batch may overwrite the memory of the previous one.
        header_line_count: The number of lines before the source's first row, which error locations include.
        start, stop: The range of the split, in a unit that the source chooses, such as bytes or row groups. A
            checkpoint saves `stop` and resumes by passing it to `Source.iter_splits`.
            A source that is never resumed may leave both at 0.
        line_count: The number of lines in the split, including those that are not rows.
        bytes_read: The stored size of the source up to the end of the split, for progress reports. If it is 0, `stop`
            is reported.
    """

    unit = "line"
    is_portable = False
    reuses_buffers = False
    header_line_count = 0
    start = stop = line_count = 0
    bytes_read = 0

    def iter_batches(self) -> Iterator[SourceBatch]:
        """Yield the rows in order. When the iterator is exhausted, `line_count` and `stop` must be final.

        Yield the rows that precede a malformed row before raising, so that the first error in row order is reported.
        A split is read only once, unless `correct_start` returns true, so it should release the rows that it holds.
        """
        raise NotImplementedError

    def list_columns(self) -> Sequence[str]:
        """Return the names of all the scalar columns of a file, whether or not they are projected."""
        return ()

    def get_unsampled_columns(self) -> Collection[str]:
        """Return the projected columns that the first rows lack, in a format that does not declare its columns."""
        return ()

    def correct_start(self, start: int) -> bool:
        """Return whether the split must be reread because it speculated a start offset other than `start`.

        `start` is the `stop` of the previous split. After returning true, the split must read from `start`; the result
        or error of its first read is discarded.
        """
        return False

    def update_statistics(self, statistics: Sequence[object] | None) -> Sequence[object] | None:
        """Return the `statistics` of the preceding splits, updated with this split, for checks of the whole source.

        `statistics` is None for the first split. Checkpoints save it as JSON, so tuples may come back as lists. A check
        that fails raises `ValueError` or `RescanRequired`.
        """
        return statistics


class RescanRequired(Exception):
    """Raised by `Split.update_statistics` if earlier rows were misparsed. `splits` replace all splits of the source."""

    def __init__(self, splits: Iterator[Split]) -> None:
        self.splits = splits


class Projection(NamedTuple):
    """The columns that a source must read, and hints on how to read them. A source sees no other part of a query.

    Names are spelled as the user gave them; resolve them with `match_columns`. A column may be both numeric and a key.
    """

    numeric_columns: tuple[str, ...]  # the scorer converts these to float64
    key_columns: tuple[str, ...] = ()  # read without conversion
    numeric_filter_columns: tuple[str, ...] = ()  # key columns that text readers also parse as numbers
    join_key_columns: tuple[str, ...] = ()  # key columns with one distinct value per row, such as ids
    scored_pairs: tuple[tuple[str, str], ...] = ()  # each true column with its prediction column
    skips_missing: bool = False  # if true, a JSON field that the first records omit is null instead of an error
    lists_columns: bool = False  # if true, a reader that infers the names samples all of its first records
    count_groups: Callable[[Split], float] | None = None  # estimates a sample's group count, to size the splits
    range_filters: tuple[tuple[str, RangeFilter], ...] = ()  # with their key columns; rows that fail may be omitted

    @property
    def columns(self) -> tuple[str, ...]:
        """The distinct names of the numeric and key columns."""
        return tuple(dict.fromkeys([*self.numeric_columns, *self.key_columns]))

    def check_distinct_columns(self, locations: Mapping[str, object]) -> None:
        """Raise `ValueError` if every scored pair is one column twice. `locations` maps names to source columns."""
        pairs = self.scored_pairs
        if pairs and all(true in locations and locations[true] == locations.get(pred) for true, pred in pairs):
            true, pred = pairs[0]
            raise ValueError(f"{true!r} and {pred!r} are one column, which would be scored against itself")


class Source:
    """An ordered sequence of rows with one line numbering: a file, a table or a partition.

    Subclasses implement `iter_splits`, `locate_split` and `add_error_location`.

    Attributes:
        prefers_single_task: True if one task should create and score all splits, as for one of many small files.
        max_groups: The group count above which scoring fails.
    """

    prefers_single_task = False
    max_groups = math.inf

    def iter_splits(self, projection: Projection, start: int) -> Generator[Split, None, None]:
        """Yield the splits in row order, leaving expensive work to `Split.iter_batches`, which runs in parallel.

        Split boundaries determine the order of floating-point additions, so they must not depend on the thread count
        or on `start`. An error raised here propagates at once and without a location. To report it after the errors of
        earlier splits, yield a `FailedSplit` instead. The caller may close the generator early.

        Args:
            projection: The columns that each batch must contain.
            start: 0, or the `stop` of an earlier split when a checkpoint is resumed. Only files are resumed.
        """
        raise NotImplementedError

    def locate_split(self, split: Split, line_offset: int) -> SplitLocation:
        """Return the location of the first line of `split`, which follows `line_offset` lines of earlier splits."""
        raise NotImplementedError

    def check_unchanged(self) -> None:
        """Raise if the source was modified while it was being read."""

    def add_error_location(self, error: Exception, split: Split, line_offset: int) -> Exception:
        """Return the exception to raise for `error`: one that names its location in the source, or `error` itself.

        Args:
            error: Any exception from reading or scoring `split`. The `row` of a `BadRow` is a line offset in `split`.
            split: The split that failed, or a plain `Split()` if the error arose while merging results.
            line_offset: The total `line_count` of the preceding splits.
        """
        raise NotImplementedError

"""The field layout of a text file, and the output types of the CSV tokenizer and the JSON scanner."""

import enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamscore._io.splits import MAX_LINE_BYTES, ParseError

Spans = NDArray[np.intc]  # the last axis has size 3; see `Records`


class TextLayout(NamedTuple):
    delimiter: str = ""  # empty if each line is one record, without fields
    field_count: int = 0  # fields per row, or 0 for any number
    field_indices: tuple[int, ...] = ()  # of the projected fields, ascending
    trailing_field_count: int = 0  # trailing fields that the header lacks; they must be empty
    has_row_names: bool = False  # the first field of each row has no column name
    is_aligned: bool = False  # spaces are padding, so consecutive spaces never delimit an empty field


class TokenizerStatus(enum.IntEnum):
    OK = 0
    INCOMPLETE = 1  # more input is required
    UNCLOSED_QUOTE = 2
    RAGGED = 3
    TOO_LONG = 4


class JsonTokenType(enum.IntEnum):
    """The type of a JSON value."""

    ABSENT = 0
    NULL = 1
    INTEGER = 2
    FLOAT = 3  # has a fraction or an exponent, or is not finite
    STRING = 4
    ESCAPED_STRING = 5  # a string that contains a backslash
    BOOLEAN = 6
    ARRAY = 7
    OBJECT = 8
    DUPLICATE = 9  # the record has several fields of the name
    OTHER_CASE = 10  # the record has the name only in another letter case than the file's


class Records(NamedTuple):
    """The tokenized rows of a buffer. Empty records and comments are excluded.

    `spans[row, 0]` is the row's (start offset, end offset, line offset). `spans[row, 1 + i]` is the (start offset, end
    offset, escape byte) of projected field i. The escape byte is 0 for an unquoted field.
    """

    data: bytes
    spans: Spans
    start: int
    stop: int  # offset of the next record, or of the record that `status` describes
    line_count: int  # lines that end before `stop`
    status: TokenizerStatus
    field_count: int  # of the last tokenized record
    position: int = 0  # of `data` in the text of the file

    @property
    def row_count(self) -> int:
        return len(self.spans)

    def get_line_offset(self, row: int) -> int:
        return int(self.spans[min(row, self.row_count - 1), 0, 2])

    def get_row_text(self, row: int) -> bytes:
        start, end, _ = self.spans[row, 0]
        return self.data[start:end]

    def find_rows(self, pattern: str) -> list[int]:
        """Return the rows that match the RE2 `pattern`, each taken with the comments and empty lines after it."""
        import pyarrow.compute as pc

        offsets = np.append(self.spans[:, 0, 0], np.intc(self.stop))
        rows = pa.Array.from_buffers(pa.binary(), self.row_count, [None, *map(pa.py_buffer, (offsets, self.data))])
        return list(pc.indices_nonzero(pc.match_substring_regex(rows, pattern)).to_pylist())

    def raise_for_status(self, layout: TextLayout) -> None:
        """Raise `ParseError` if `status` is an error."""
        if self.status == TokenizerStatus.UNCLOSED_QUOTE:
            raise ParseError("a quote is opened and never closed", self.line_count)
        if self.status == TokenizerStatus.TOO_LONG:
            raise ParseError(f"the line is longer than {MAX_LINE_BYTES >> 20} MiB", self.line_count)
        if self.status == TokenizerStatus.RAGGED:
            raise ParseError(self._describe_ragged_row(layout), self.line_count)

    def _describe_ragged_row(self, layout: TextLayout) -> str:
        named_field_count = layout.field_count - layout.trailing_field_count
        description = "the row has 1 field" if self.field_count == 1 else f"the row has {self.field_count} fields"
        if layout.has_row_names:
            return f"{description}, but the first row has a name and {named_field_count - 1} more"
        if self.field_count == named_field_count:
            return f"{description}, but the first row ends with a delimiter and so has {layout.field_count}"
        problem = f"{description}, but the header has {named_field_count}"
        if self.field_count > named_field_count:
            problem += f"; every column needs a name, and a field that contains {layout.delimiter!r} needs quotes"
        if self.field_count == named_field_count + 1:
            problem += "; if each row starts with a row name, pass the header to --names after a comma, as in ,y,p"
        return problem

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Tokenizes delimited text into records and field spans. A line terminator is LF, CR or CRLF."""

import cython
import numpy as np
from cython import Py_ssize_t, bint, char, p_char, p_int
from cython.cimports.libc.string import memchr
from cython.cimports.streamscore._io.structural_index import FieldSpan, StructuralIndex

from streamscore._conversion.arrays import allocate_pooled_array
from streamscore._io.splits import MAX_LINE_BYTES
from streamscore._io.text_layout import Records, TextLayout, TokenizerStatus

OK = cython.declare(cython.int, TokenizerStatus.OK)
INCOMPLETE = cython.declare(cython.int, TokenizerStatus.INCOMPLETE)
UNCLOSED_QUOTE = cython.declare(cython.int, TokenizerStatus.UNCLOSED_QUOTE)
RAGGED = cython.declare(cython.int, TokenizerStatus.RAGGED)
TOO_LONG = cython.declare(cython.int, TokenizerStatus.TOO_LONG)
MAX_RECORD_BYTES = cython.declare(Py_ssize_t, MAX_LINE_BYTES)
WINDOW_BYTES = cython.declare(Py_ssize_t, 1 << 14)  # a window and its structural index fit in the CPU cache
QUOTE = cython.declare(char, ord('"'))
BACKSLASH = cython.declare(char, ord("\\"))
# Sentinels for `FieldSpan.start`: only whitespace remains on the line; the field's quote is never closed.
NO_FIELD, UNCLOSED_FIELD = cython.declare(Py_ssize_t, -1), cython.declare(Py_ssize_t, -2)


def tokenize_records(
    data: bytes, start: Py_ssize_t, target: Py_ssize_t, is_final: bool, layout: TextLayout, should_extract: bool = True
) -> Records:
    """Tokenize the records that start in [start, target), stopping at the first malformed or incomplete one.

    `is_final` means that no input follows `data`. If `should_extract` is false, no spans are produced, and only the
    end of the records is located.
    """
    if not 0 <= start <= len(data) < 2**31:
        raise IndexError(f"expected 0 <= start <= len(data) < 2**31, got start={start} and len(data)={len(data)}")
    target = min(target, len(data))
    tokenizer: Tokenizer = Tokenizer(data, start, is_final, layout, should_extract)
    capacity = max(target - start, 0) // max(4 * layout.field_count, 16) + 1 if should_extract else 1
    spans: cython.int[:, :, ::1] = allocate_pooled_array((capacity, 1 + len(layout.field_indices), 3), np.intc)
    while True:
        with cython.nogil:
            status = tokenizer.tokenize(target, spans)
        if status != OK or tokenizer.stop >= target:
            break
        spans = np.concatenate([spans, spans])  # more rows than estimated: double the capacity
    row_spans = np.asarray(spans)[: tokenizer.row_count]
    stop, line_count = tokenizer.stop, tokenizer.line_count
    return Records(data, row_spans, start, stop, line_count, TokenizerStatus(status), tokenizer.record_field_count)


@cython.final
@cython.cclass
class Tokenizer:
    """The tokenizer state. In its methods, `boundary` points to an entry of the structural index."""

    text: p_char
    length: Py_ssize_t
    is_final_buffer: bint
    should_extract: bint
    delimiter: char
    field_count: Py_ssize_t
    named_field_count: Py_ssize_t
    is_aligned: bint
    may_have_plain_records: bint
    field_indices: cython.int[::1]  # of the projected fields, followed by an INT_MAX sentinel
    # The current window. It ends at a line terminator or at the end of the buffer.
    structural_index: StructuralIndex
    window_end: Py_ssize_t
    is_final_window: bint
    # Cumulative progress.
    stop: Py_ssize_t
    row_count: Py_ssize_t
    line_count: Py_ssize_t
    # Results for the most recently split record.
    record_end: p_int  # the record's last boundary
    record_field_count: Py_ssize_t
    quoted_line_count: Py_ssize_t
    has_stray_quote: bint
    has_backslash: bint

    def __init__(
        self, data: bytes, start: Py_ssize_t, is_final: bint, layout: TextLayout, should_extract: bint
    ) -> None:
        self.text, self.length, self.stop = data, len(data), start
        self.is_final_buffer, self.should_extract, self.is_aligned = is_final, should_extract, layout.is_aligned
        # Without quotes each line is one record, so record ends can be located without the delimiter.
        delimiter = layout.delimiter if should_extract or b'"' in data else ""
        self.delimiter, self.structural_index = ord(delimiter or "\0"), StructuralIndex(delimiter)
        self.field_count, self.named_field_count = layout.field_count, layout.field_count - layout.trailing_field_count
        self.field_indices = np.array([*(layout.field_indices if should_extract else ()), 2**31 - 1], np.intc)
        has_named_fields = max(layout.field_indices, default=0) < layout.field_count and not layout.trailing_field_count
        self.may_have_plain_records = should_extract and has_named_fields and delimiter not in ("", " ")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def tokenize(self, target: Py_ssize_t, spans: cython.int[:, :, ::1]) -> cython.int:
        """Tokenize one window at a time. Each window starts at the record that the previous one truncated."""
        self.window_end = self.stop
        while True:
            window_end: Py_ssize_t = min(self.window_end + max(WINDOW_BYTES, self.window_end - self.stop), self.length)
            while window_end < self.length and self.text[window_end] not in b"\r\n":
                window_end += 1
            self.window_end, self.is_final_window = window_end, self.is_final_buffer and window_end == self.length
            self.structural_index.build(self.text, self.stop, window_end)
            boundary: p_int = self.structural_index.offsets
            if self.may_have_plain_records:
                boundary = self.tokenize_plain_records(boundary, target, spans)
            status = self.tokenize_window(boundary, target, spans)
            if status != INCOMPLETE or window_end == self.length:
                return status

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def tokenize_plain_records(self, boundary: p_int, target: Py_ssize_t, spans: cython.int[:, :, ::1]) -> p_int:
        """Tokenize leading records with the expected field count and no quote or padding. Return the next boundary."""
        text, delimiter, last_field, start = self.text, self.delimiter, self.field_count - 1, self.stop
        field_indices: p_int = cython.address(self.field_indices[0])
        projected_count: Py_ssize_t = self.field_indices.shape[0] - 1
        max_end: Py_ssize_t = min(self.window_end - 2, start + MAX_RECORD_BYTES)
        row: p_int = cython.address(spans[0, 0, 0]) + self.row_count * 3 * (1 + projected_count)
        max_count, count = spans.shape[0] - self.row_count, cython.declare(Py_ssize_t, 0)
        while start < target and count < max_count and text[start] > QUOTE and text[start] != delimiter:
            field: Py_ssize_t = 0
            while text[boundary[field]] == delimiter and text[boundary[field] + 1] > QUOTE:
                field += 1
            end: Py_ssize_t = boundary[field]
            if field != last_field or end >= max_end or text[end] == delimiter:
                break
            row[0], row[1], row[2] = start, end, self.line_count + count
            for i in range(projected_count):
                row, field = row + 3, field_indices[i]
                row[0], row[1], row[2] = boundary[field - 1] + 1 if field else start, boundary[field], 0
            terminator_size: Py_ssize_t = 1 + (text[end] == b"\r" and text[end + 1] == b"\n")
            row, boundary, start, count = (
                row + 3,
                boundary + last_field + terminator_size,
                end + terminator_size,
                count + 1,
            )
        self.stop, self.row_count, self.line_count = start, self.row_count + count, self.line_count + count
        self.record_field_count = self.field_count if count else self.record_field_count
        return boundary

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def tokenize_window(self, boundary: p_int, target: Py_ssize_t, spans: cython.int[:, :, ::1]) -> cython.int:
        """Tokenize the window's records until `target`, an error or the end of `spans`. Return the status."""
        text, start = self.text, self.stop
        while start < target and self.row_count < spans.shape[0]:
            row: p_int = cython.address(spans[self.row_count, 0, 0])
            status: cython.int = OK
            is_row: bint = self.should_extract
            self.record_end, self.quoted_line_count = boundary, 0
            if self.delimiter:
                status = self.parse_record(start, boundary, row)
                if status != OK and status != INCOMPLETE and self.is_comment(start, self.find_line_end(boundary)[0]):
                    status, is_row, self.record_end, self.quoted_line_count = OK, False, self.find_line_end(boundary), 0
            end: Py_ssize_t = self.record_end[0]
            if end - start >= MAX_RECORD_BYTES:
                return UNCLOSED_QUOTE if self.quoted_line_count else TOO_LONG
            # A trailing CR may be the first byte of a CRLF.
            if not self.is_final_window and end + (text[end] == b"\r") >= self.window_end:
                return INCOMPLETE
            if status != UNCLOSED_QUOTE and self.is_empty(start, end):
                status, is_row = OK, False
            if status != OK:
                return status
            if is_row:
                row[0], row[1], row[2] = start, end, self.line_count
                if not self.delimiter:  # the record is the whole line; trim its whitespace
                    row[0] = self.skip_whitespace(start, end, True)
                    while text[row[1] - 1] in b" \t":
                        row[1] -= 1
                self.row_count += 1
            self.line_count += self.quoted_line_count + (end < self.window_end)
            boundary = self.record_end + 1
            if self.is_crlf(end):
                boundary, end = boundary + 1, end + 1
            self.stop = start = min(end + 1, self.window_end)
        return OK

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def parse_record(self, start: Py_ssize_t, boundary: p_int, row: p_int) -> cython.int:
        """Parse a record by the standard rules. If that fails, retry with single spaces or backslash escapes."""
        self.has_backslash = False
        status = self.split_record(start, boundary, row, QUOTE, self.delimiter == b" ")
        is_short: bint = status == RAGGED and self.record_field_count < self.field_count
        if is_short and self.delimiter == b" " and not self.is_aligned:
            # Retry with two consecutive spaces delimiting an empty field.
            status = self.split_record(start, boundary, row, QUOTE, False)
        if self.has_backslash and status != INCOMPLETE and (status != OK or self.has_stray_quote):
            backslash_status = self.split_record(start, boundary, row, BACKSLASH, self.delimiter == b" ")
            if backslash_status == INCOMPLETE or (backslash_status == OK and not self.has_stray_quote):
                return backslash_status
            status = self.split_record(start, boundary, row, QUOTE, self.delimiter == b" ")
        return status

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def split_record(
        self, offset: Py_ssize_t, boundary: p_int, row: p_int, escape: char, merge_whitespace: bint
    ) -> cython.int:
        """Split one record into fields, writing the projected spans after `row`.

        `escape` is the byte that escapes a quote in a quoted field. If `merge_whitespace` is true, consecutive spaces
        and tabs are one delimiter.
        """
        text, delimiter, named_field_count = self.text, self.delimiter, self.named_field_count
        next_projected: p_int = cython.address(self.field_indices[0])
        field_index: Py_ssize_t = 0
        has_extra_value: bint = False
        self.quoted_line_count, self.has_stray_quote = 0, False
        while True:
            field: FieldSpan = FieldSpan(offset, boundary[0], 0, boundary)
            if text[offset] <= QUOTE or delimiter == b" ":
                field = self.parse_complex_field(offset, boundary, escape, merge_whitespace)
                boundary = field.terminator
                if field.start < 0:
                    break
            if field_index == next_projected[0]:
                next_projected, row = next_projected + 1, row + 3
                row[0], row[1], row[2] = field.start, field.stop, field.escape
            if field_index >= named_field_count and field.start < field.stop:
                has_extra_value = True
            field_index += 1
            if text[boundary[0]] != delimiter and text[boundary[0]] != b"\t":
                break
            offset, boundary = boundary[0] + 1, boundary + 1
        self.record_end, self.record_field_count = boundary, field_index
        if boundary[0] == self.window_end and not self.is_final_window and self.window_end - offset < MAX_RECORD_BYTES:
            return INCOMPLETE
        if field.start == UNCLOSED_FIELD:
            return UNCLOSED_QUOTE
        return RAGGED if self.field_count and (field_index != self.field_count or has_extra_value) else OK

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def parse_complex_field(
        self, offset: Py_ssize_t, boundary: p_int, escape: char, merge_whitespace: bint
    ) -> FieldSpan:
        """Parse a field that may start with whitespace or a quote."""
        text = self.text
        if merge_whitespace or self.delimiter != b" ":
            offset = self.skip_whitespace(offset, self.window_end, merge_whitespace)
        if text[offset] != QUOTE:
            boundary = self.find_field_end(offset, boundary, merge_whitespace)
            start: Py_ssize_t = NO_FIELD if merge_whitespace and offset == boundary[0] else offset
            return FieldSpan(start, boundary[0], 0, boundary)
        closing_quote: Py_ssize_t = self.find_closing_quote(offset, escape)
        while boundary[0] < closing_quote:
            self.quoted_line_count += text[boundary[0]] in b"\r\n" and not self.is_crlf(boundary[0])
            boundary += 1
        boundary = self.find_field_end(closing_quote, boundary, merge_whitespace)
        is_closed: bint = closing_quote < self.window_end
        if is_closed and self.skip_whitespace(closing_quote + 1, boundary[0], False) == boundary[0]:
            return FieldSpan(offset + 1, closing_quote, escape, boundary)
        # A multi-line field with text after its closing quote indicates an unclosed quote that consumed later rows.
        if not is_closed or self.quoted_line_count:
            return FieldSpan(UNCLOSED_FIELD, 0, 0, self.find_line_end(boundary))
        self.has_stray_quote = True
        return FieldSpan(offset, boundary[0], 0, boundary)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find_closing_quote(self, opening_quote: Py_ssize_t, escape: char) -> Py_ssize_t:
        """Return the offset of the quote that matches `opening_quote`, or `window_end` if there is none."""
        offset: Py_ssize_t = opening_quote + 1
        if escape == BACKSLASH:
            while offset < self.window_end and self.text[offset] != QUOTE:
                offset += 2 if self.text[offset] == BACKSLASH else 1
            return min(offset, self.window_end)
        while True:
            offset = self.find_byte(QUOTE, offset, self.window_end)
            self.has_backslash |= self.text[offset - 1] == BACKSLASH
            if offset + 1 >= self.window_end or self.text[offset + 1] != QUOTE:
                return offset
            offset += 2

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find_line_end(self, boundary: p_int) -> p_int:
        while boundary[0] < self.window_end and self.text[boundary[0]] not in b"\r\n":
            boundary += 1
        return boundary

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find_field_end(self, offset: Py_ssize_t, boundary: p_int, merge_whitespace: bint) -> p_int:
        """Return the first boundary at or after `offset`. Space-delimited text splits at tabs only when merging."""
        ignores_tabs: bint = self.delimiter == b" " and not merge_whitespace
        while boundary[0] < offset or (ignores_tabs and self.text[boundary[0]] == b"\t"):
            boundary += 1
        return boundary

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def skip_whitespace(self, offset: Py_ssize_t, stop: Py_ssize_t, merge_whitespace: bint) -> Py_ssize_t:
        text = self.text
        while offset < stop and text[offset] in b" \t" and (merge_whitespace or text[offset] != self.delimiter):
            offset += 1
        return offset

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_empty(self, offset: Py_ssize_t, end: Py_ssize_t) -> bint:
        text, delimiter = self.text, self.delimiter
        while offset < end and (text[offset] in b" \t" or (delimiter and text[offset] in (delimiter, QUOTE))):
            offset += 1
        return offset == end

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_comment(self, offset: Py_ssize_t, line_end: Py_ssize_t) -> bint:
        """Return whether a malformed line is a comment. One starting with `#12,` or `#N/A,` is a truncated row."""
        offset = self.skip_whitespace(offset, line_end, True)
        if offset == line_end or self.text[offset] != b"#":
            return False
        space = self.find_byte(b" ", offset, line_end)
        return self.text[offset + 1] == b"#" or self.find_byte(self.delimiter, offset, space) == space

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_crlf(self, offset: Py_ssize_t) -> bint:
        return offset + 1 < self.window_end and self.text[offset] == b"\r" and self.text[offset + 1] == b"\n"

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find_byte(self, byte: char, start: Py_ssize_t, stop: Py_ssize_t) -> Py_ssize_t:
        """Return the offset of the first `byte` in [start, stop), or `stop` if there is none."""
        match = cython.cast(p_char, memchr(self.text + start, byte, stop - start) if start < stop else cython.NULL)
        return match - self.text if match else stop

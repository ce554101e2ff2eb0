# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
# cython: boundscheck=False, wraparound=False
"""Copies tokenized fields into the offset and data buffers of an Arrow array."""

import cython
import numpy as np
from cython import Py_ssize_t, bint, char, p_char, uchar
from cython.cimports.libc.string import memchr, memcpy

from streamscore._conversion.arrays import allocate_pooled_array


def copy_text_fields(data: bytes, spans: cython.int[:, :]) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and bytes of the fields at `spans`, with quote escapes removed."""
    text: p_char = data
    offsets: cython.int[::1] = np.zeros(len(spans) + 1, np.intc)
    output: uchar[::1] = allocate_pooled_array((len(data) + 1,), np.uint8)
    output_size: Py_ssize_t = 0
    with cython.nogil:
        for row in range(spans.shape[0]):
            offset: Py_ssize_t = spans[row, 0]
            end: Py_ssize_t = spans[row, 1]
            escape: char = spans[row, 2]
            while offset < end and text[end - 1] == 0:  # strip the NUL padding of fixed-width exports
                end -= 1
            if not escape:
                memcpy(cython.address(output[output_size]), text + offset, end - offset)
                output_size, offset = output_size + end - offset, end
            while offset < end:
                if text[offset] == escape and text[offset + 1] in (escape, b'"'):
                    offset += 1
                output[output_size] = text[offset]
                output_size += 1
                offset += 1
            offsets[row + 1] = output_size
    return np.asarray(offsets), np.asarray(output)[:output_size]


def copy_numeric_fields(
    data: bytes, spans: cython.int[:, :], decimal: char, skip_validation: bint
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Copy numeric literals with "." as the decimal separator, and write `nan` for all other fields.

    `decimal` is the input's decimal separator, or 0 to accept "." and ",". If `skip_validation` is true, any field that
    ends in a digit is copied verbatim.

    Returns the offsets, the bytes, a mask of the non-empty fields that were not parsed, and `first_rows`.
    `first_rows[is_ambiguous, is_comma]` is the first row with that separator, or the row count if there is none. A
    literal such as 1.234 is ambiguous, because its separator could be a thousands separator.
    """
    text: p_char = data
    length: Py_ssize_t = len(data)
    row_count: Py_ssize_t = len(spans)
    thousands_separator: char = b"." if decimal == b"," else b","
    offsets: cython.int[::1] = np.zeros(row_count + 1, np.intc)
    output: char[::1] = allocate_pooled_array((length + 3 * row_count + 32,), np.byte)
    is_unparsed: uchar[::1] = np.zeros(row_count, np.uint8)
    first_rows: cython.int[:, ::1] = np.full((2, 2), row_count, np.intc)
    output_size: Py_ssize_t = 0
    with cython.nogil:
        for row in range(row_count):
            offsets[row] = output_size
            start: Py_ssize_t = spans[row, 0]
            end: Py_ssize_t = spans[row, 1]
            while start < end and text[end - 1] in b" \t":
                end -= 1
            while start < end and text[start] == b" ":
                start += 1
            if skip_validation and start < end and b"0" <= text[end - 1] <= b"9":
                if end - start <= 32 and start + 32 <= length:  # a constant-size memcpy is inlined
                    memcpy(cython.address(output[output_size]), text + start, 32)
                else:
                    memcpy(cython.address(output[output_size]), text + start, end - start)
                output_size += end - start
                continue
            if start + 1 < end and text[start] == b"+" and text[start + 1] != b"-":
                start += 1
            digits_start: Py_ssize_t = start + ((start < end) & (text[start] == b"-"))
            integer_end: Py_ssize_t = skip_digits(text, digits_start, end)
            is_leading_group: bint = (
                (digits_start < integer_end) & (integer_end <= digits_start + 3) & (text[digits_start] != b"0")
            )
            while (
                decimal
                and is_leading_group
                and text[integer_end] == thousands_separator
                and skip_digits(text, integer_end + 1, end) == integer_end + 4
            ):
                integer_end += 4
            has_decimal_separator: bint = integer_end < end and (
                text[integer_end] == decimal if decimal else text[integer_end] in b".,"
            )
            digits_end: Py_ssize_t = skip_digits(text, integer_end + has_decimal_separator, end)
            if digits_end - digits_start == has_decimal_separator or skip_exponent(text, digits_end, end) < end:
                is_unparsed[row] = start < end
                memcpy(cython.address(output[output_size]), b"nan", 3)
                output_size += 3
                continue
            for offset in range(start, integer_end):
                output[output_size] = text[offset]
                output_size += text[offset] != thousands_separator
            memcpy(cython.address(output[output_size]), text + integer_end, end - integer_end)
            if has_decimal_separator:
                output[output_size] = b"."
                is_ambiguous: bint = is_leading_group & (end == digits_end) & (end == integer_end + 4)
                is_comma: bint = text[integer_end] == b","
                first_rows[is_ambiguous, is_comma] = min(row, first_rows[is_ambiguous, is_comma])
            output_size += end - integer_end
    offsets[row_count] = output_size
    literals = np.asarray(output)[:output_size]
    return np.asarray(offsets), literals, np.asarray(is_unparsed).view(bool), np.asarray(first_rows)


def normalize_decimal_separator(buffer: char[::1], separator: char) -> bool:
    """Replace `separator` with "." in place. Return false if `buffer` has a "." or "," other than `separator`."""
    text: p_char = cython.address(buffer[0])
    size: Py_ssize_t = len(buffer)
    with cython.nogil:
        has_other_separator: bint = (separator != b"." and memchr(text, b".", size)) or (
            separator != b"," and memchr(text, b",", size)
        )
        for offset in range(size if separator == b"," else 0):
            text[offset] = b"." if text[offset] == b"," else text[offset]
    return not has_other_separator


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_digits(text: p_char, offset: Py_ssize_t, end: Py_ssize_t) -> Py_ssize_t:
    while offset < end and b"0" <= text[offset] <= b"9":
        offset += 1
    return offset


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_exponent(text: p_char, offset: Py_ssize_t, end: Py_ssize_t) -> Py_ssize_t:
    if offset + 1 >= end or text[offset] not in b"eE":
        return offset
    digits: Py_ssize_t = offset + 1 + (text[offset + 1] in b"+-")
    return skip_digits(text, digits, end) if digits < end else offset

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""A dictionary of distinct strings, which stores its data in Arrow layout."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t, bint, longlong, p_char, p_int, p_longlong, pointer, ulonglong
from cython.cimports import numpy as cnp
from cython.cimports.cpython.unicode import PyUnicode_DecodeUTF8
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._conversion.structs import prefetch
from cython.cimports.streamscore._groupby.hash_table import GroupHashTable, allocate_array, get_data_pointer
from cython.cimports.streamscore._groupby.string_array import StringArray, is_trimmed_ascii, pack_key
from cython.cimports.streamscore._groupby.structs import (
    INITIAL_KEY_CAPACITY,
    INSERT,
    INSERT_THREAD_PRIVATE,
    LOOKUP_BATCH_SIZE,
    LOOKUP_ONLY,
    MAX_INLINE_BYTES,
    PACKED_KEY_BUFFER_SIZE,
    Span,
)

from streamscore._conversion.arrays import Integers
from streamscore._groupby.group_codes import LookupMode


@cython.final
@cython.cclass
class StringDictionary:
    """Maps byte strings to consecutive codes. Null has code 0."""

    def __init__(self) -> None:
        self.hash_table, self.count = GroupHashTable(2), 0
        self.lookup_string(Span(cython.NULL, -1), True)

    def encode_array(self, strings: StringArray, codes: Integers, mode: LookupMode) -> None:
        """Write the code of each of `strings` to `codes`. Releases the GIL; only `LookupMode.FIND` is thread-safe."""
        spans, keys = cython.declare(Span[LOOKUP_BATCH_SIZE]), cython.declare(longlong[PACKED_KEY_BUFFER_SIZE])
        row_count: Py_ssize_t = strings.row_count
        out = cython.cast(p_int, get_data_pointer(codes, cnp.NPY_INT32, row_count))
        rows, new_codes = cython.declare(Py_ssize_t[LOOKUP_BATCH_SIZE]), cython.declare(cython.int[LOOKUP_BATCH_SIZE])
        is_selective: bint = mode is LookupMode.INSERT_MISSING
        lookup_mode: cython.int = LOOKUP_ONLY if mode is LookupMode.FIND else INSERT_THREAD_PRIVATE
        self.hash_table.reserve(0 if lookup_mode == LOOKUP_ONLY else min(row_count, INITIAL_KEY_CAPACITY), True)
        with cython.nogil:
            row: Py_ssize_t = 0
            while row < row_count:
                first_row: Py_ssize_t = row
                count: Py_ssize_t = 0 if is_selective else min(row_count - row, LOOKUP_BATCH_SIZE)
                row += count
                while count < LOOKUP_BATCH_SIZE and row < row_count:
                    rows[count] = row
                    count, row = count + (out[row] < 0), row + 1
                row_indices: pointer[Py_ssize_t] = cython.address(rows[0]) if is_selective else cython.NULL
                strings.read_keys(first_row, row_indices, count, spans, keys)
                batch_codes: p_int = cython.address(new_codes[0]) if is_selective else out + first_row
                self.lookup_batch(spans, keys, count, batch_codes, lookup_mode)
                for i in range(count if is_selective else 0):
                    out[rows[i]] = new_codes[i]

    def reserve_strings(self, count: Py_ssize_t, byte_count: Py_ssize_t) -> None:
        """Ensure capacity in this thread-private dictionary for `count` more strings of `byte_count` bytes in all."""
        self.hash_table.reserve(self.count + count + LOOKUP_BATCH_SIZE, True)
        self.reserve(count, byte_count, True)

    def merge_dictionary(self, other: StringDictionary, thread_private: bint = False) -> Integers:
        """Insert the strings of `other`, and return the mapping from its codes to this dictionary's.

        Releases the GIL if `thread_private` is true.
        """
        if other is self:
            return np.arange(self.count, dtype=np.int32)
        codes = allocate_array(other.count, 0, cnp.NPY_INT32, thread_private)
        out = cython.cast(p_int, cnp.PyArray_DATA(codes))
        if thread_private:
            with cython.nogil:
                self.lookup_dictionary(other, out, INSERT_THREAD_PRIVATE)
        else:
            self.lookup_dictionary(other, out, INSERT)
        return codes

    def lookup_codes(self, other: StringDictionary) -> Integers:
        """Map each code of `other` to this dictionary's code, or to −1 if absent. Safe for concurrent readers."""
        codes = allocate_array(other.count, 0, cnp.NPY_INT32, True)
        out = cython.cast(p_int, cnp.PyArray_DATA(codes))
        with cython.nogil:
            self.lookup_dictionary(other, out, LOOKUP_ONLY)
        return codes

    def insert_integers(self, numbers: Integers) -> Integers:
        """Insert the decimal text of each element of the int64 array `numbers`, and return the codes."""
        spans, keys = cython.declare(Span[LOOKUP_BATCH_SIZE]), cython.declare(longlong[PACKED_KEY_BUFFER_SIZE])
        digits = cython.declare(cython.char[5120])  # per key: 20 bytes of digits and 20 of padding for `pack_key`
        codes = allocate_array(len(numbers), 0, cnp.NPY_INT32)
        number_data = cython.cast(p_longlong, get_data_pointer(numbers, cnp.NPY_INT64, 0))
        start: Py_ssize_t = 0
        while start < len(numbers):
            count: Py_ssize_t = min(len(numbers) - start, LOOKUP_BATCH_SIZE)
            for i in range(count):
                spans[i] = format_integer(number_data[start + i], digits + 40 * i + 20)
                pack_key(spans[i], digits + 40 * i + 40, keys + 2 * i)
            self.lookup_batch(spans, keys, count, cython.cast(p_int, cnp.PyArray_DATA(codes)) + start, INSERT)
            start += count
        return codes

    def find_code(self, text: bytes) -> int:
        """Return the code of `text`, or −1."""
        return self.lookup_string(Span(text, len(text)), False)

    def get_strings(self, codes: Integers, raw: bint = False) -> list[Any]:
        """Return the string of each of `codes`, as bytes if `raw` is true."""
        strings: list[Any] = [None] * len(codes)
        code_data = cython.cast(p_longlong, get_data_pointer(codes, cnp.NPY_INT64, 0))
        count: Py_ssize_t = len(strings)
        check_codes(self, code_data, count)
        for i in range(count):
            prefetch(self.offsets + code_data[min(i + 32, count - 1)])
            prefetch(self.bytes + self.offsets[code_data[min(i + 16, count - 1)]])
            if code_data[i]:
                text: Span = self.get_span(code_data[i])
                strings[i] = text.start[: text.size] if raw else decode_utf8(text)
        return strings

    def gather_strings(self, codes: Integers) -> tuple[Integers, Integers]:
        """Return the offset and data buffers of the strings `codes`, in Arrow's `large_string` layout."""
        count: Py_ssize_t = len(codes)
        code_data = cython.cast(p_longlong, get_data_pointer(codes, cnp.NPY_INT64, count))
        # These references keep the buffers alive while other threads insert strings.
        source_offset_array, source_byte_array = self.offset_array, self.byte_array
        source_offsets = cython.cast(p_longlong, cnp.PyArray_DATA(source_offset_array))
        source_bytes: p_char = cnp.PyArray_BYTES(source_byte_array)
        check_codes(self, code_data, count)
        offset_array = allocate_array(count + 1, 0, cnp.NPY_INT64, True)
        offsets = cython.cast(p_longlong, cnp.PyArray_DATA(offset_array))
        offsets[0] = 0
        with cython.nogil:
            for i in range(count):
                prefetch(source_offsets + code_data[min(i + 32, count - 1)])
                offsets[i + 1] = offsets[i] + source_offsets[code_data[i] + 1] - source_offsets[code_data[i]]
        byte_array = allocate_array(offsets[count], 0, cnp.NPY_UINT8, True)
        out: p_char = cnp.PyArray_BYTES(byte_array)
        with cython.nogil:
            for i in range(count):
                prefetch(source_offsets + code_data[min(i + 32, count - 1)])
                prefetch(source_bytes + source_offsets[code_data[min(i + 16, count - 1)]])
                memcpy(out + offsets[i], source_bytes + source_offsets[code_data[i]], offsets[i + 1] - offsets[i])
        return offset_array, byte_array

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def get_span(self, code: Py_ssize_t) -> Span:
        text = cython.declare(Span)
        text.start = self.bytes + self.offsets[code]
        text.size = self.offsets[code + 1] - self.offsets[code] if code else -1
        return text

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=False)
    def lookup_string(self, text: Span, insert: bint) -> Py_ssize_t:
        """Return the code of `text`. An unknown string gets the next code if `insert` is true, or else −1."""
        key = cython.declare(longlong[2])
        pack_key(text, text.start, key)
        code: cython.int = self.hash_table.find_id(key)
        while code >= 0 and text.size > MAX_INLINE_BYTES and not self.is_entry_equal(code, text):
            key[0] ^= code + 1  # hash collision with another string
            key[1] += 1
            code = self.hash_table.find_id(key)
        if code < 0 and insert:
            self.reserve(1, text.size + 1, False)
            self.hash_table.lookup_batch(key, 1, cython.address(code))
            self.append(text)
        return code

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def lookup_dictionary(self, other: StringDictionary, out: p_int, mode: cython.int) -> cython.int:
        spans, keys = cython.declare(Span[LOOKUP_BATCH_SIZE]), cython.declare(longlong[PACKED_KEY_BUFFER_SIZE])
        start: Py_ssize_t = 0
        while start < other.count:
            count: Py_ssize_t = min(other.count - start, LOOKUP_BATCH_SIZE)
            for i in range(count):
                spans[i] = other.get_span(start + i)
                pack_key(spans[i], other.bytes + other.byte_capacity, keys + 2 * i)
            self.lookup_batch(spans, keys, count, out + start, mode)
            start += count
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def lookup_batch(
        self, spans: pointer[Span], keys: p_longlong, count: Py_ssize_t, out: p_int, mode: cython.int
    ) -> cython.int:
        """Write the codes of `count` strings to `out`. `keys` holds the result of `pack_key` for each of `spans`."""
        total_bytes: Py_ssize_t = 0
        size_bits: Py_ssize_t = 0
        for i in range(count):
            total_bytes += spans[i].size + 1
            size_bits |= max(spans[i].size, 0)
        if mode != LOOKUP_ONLY:
            self.reserve(count, total_bytes, mode == INSERT_THREAD_PRIVATE)
        self.hash_table.lookup_batch(keys, count, out, mode)
        for i in range(count if self.count < self.hash_table.count else 0):
            if out[i] == self.count:
                self.append(spans[i])
        if size_bits <= MAX_INLINE_BYTES:
            return 0
        if self.count > INITIAL_KEY_CAPACITY:  # the stored strings are unlikely to be in cache
            for i in range(count):
                prefetch(self.offsets + out[i])
            for i in range(count):
                stored: Span = self.get_span(max(out[i], 0))
                prefetch(stored.start)
                prefetch(stored.start + stored.size - 1)
        for i in range(count):
            if spans[i].size > MAX_INLINE_BYTES and out[i] >= 0 and not self.is_entry_equal(out[i], spans[i]):
                out[i] = self.lookup_string(spans[i], mode != LOOKUP_ONLY)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_entry_equal(self, code: Py_ssize_t, text: Span) -> bint:
        """Return whether the entry `code` equals `text`, which must be longer than `MAX_INLINE_BYTES`."""
        stored: Span = self.get_span(code)
        if stored.size != text.size:
            return False
        difference: ulonglong = 0
        offset: Py_ssize_t = 0
        while offset < text.size - 32:
            difference |= compare_halves(stored.start + offset, text.start + offset, 16)
            offset += 32
        offset = max(text.size - 32, 0)
        return not difference | compare_halves(stored.start + offset, text.start + offset, text.size - 16 - offset)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve(self, count: Py_ssize_t, byte_count: Py_ssize_t, thread_private: bint) -> cython.int:
        """Ensure capacity for `count` more strings with a total of `byte_count` bytes."""
        used_bytes: Py_ssize_t = self.offsets[self.count] if self.count else 0
        if self.count + count >= self.offset_capacity or used_bytes + byte_count >= self.byte_capacity:
            with cython.gil:  # a function with Python variables would acquire the GIL on every return
                self.grow(self.count + count, used_bytes, used_bytes + byte_count, thread_private)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def grow(
        self, count: Py_ssize_t, used_bytes: Py_ssize_t, byte_count: Py_ssize_t, thread_private: bint
    ) -> cython.int:
        if count >= self.offset_capacity:
            array = allocate_array(2 * count + 32, 0, cnp.NPY_INT64, thread_private)
            offsets = cython.cast(p_longlong, cnp.PyArray_DATA(array))
            offsets[0] = 0
            memcpy(offsets, self.offsets, 8 * (self.count + 1) if self.count else 0)
            self.offset_array, self.offsets, self.offset_capacity = array, offsets, len(array)
        if byte_count >= self.byte_capacity:
            array = allocate_array(2 * byte_count + 256, 0, cnp.NPY_UINT8, thread_private)
            memcpy(cnp.PyArray_DATA(array), self.bytes, used_bytes)
            self.byte_array, self.bytes, self.byte_capacity = array, cnp.PyArray_BYTES(array), len(array)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def append(self, text: Span) -> cython.void:
        size: Py_ssize_t = max(text.size, 0)
        memcpy(self.bytes + self.offsets[self.count], text.start, size)
        self.offsets[self.count + 1] = self.offsets[self.count] + size
        self.count += 1


@cython.cfunc
@cython.exceptval(-1, check=False)
def check_codes(dictionary: StringDictionary, codes: p_longlong, count: Py_ssize_t) -> cython.int:
    for i in range(count):
        if not 0 <= codes[i] < dictionary.count:
            raise IndexError(f"code {codes[i]} is out of bounds for {dictionary.count} strings")
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compare_halves(a: p_char, b: p_char, gap: Py_ssize_t) -> ulonglong:
    """Return 0 if the 16 bytes at `a` and `b` are equal, and also those `gap` bytes later."""
    words = cython.declare(ulonglong[8])
    for half in range(2):
        memcpy(words + 2 * half, a + half * gap, 16)
        memcpy(words + 4 + 2 * half, b + half * gap, 16)
    return words[0] ^ words[4] | words[1] ^ words[5] | words[2] ^ words[6] | words[3] ^ words[7]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def format_integer(number: longlong, end: p_char) -> Span:
    """Write the decimal text of `number` backwards from `end`, and return its span."""
    magnitude: ulonglong = 0 - cython.cast(ulonglong, number) if number < 0 else number
    start: p_char = end
    while magnitude or start == end:
        start -= 1
        start[0], magnitude = magnitude % 10 | 0x30, magnitude // 10
    if number < 0:
        start -= 1
        start[0] = b"-"
    return Span(start, end - start)


@cython.cfunc
def decode_utf8(text: Span) -> str:
    try:
        return PyUnicode_DecodeUTF8(text.start, text.size, "surrogatepass")
    except UnicodeDecodeError:  # binary keys mixed with strings
        return PyUnicode_DecodeUTF8(text.start, text.size, "backslashreplace")


def find_unnormalized_codes(dictionary: StringDictionary, first_code: Py_ssize_t) -> list[int]:
    """Return the codes from `first_code` whose strings are empty, non-ASCII or have leading or trailing whitespace."""
    codes = []
    for code in range(first_code, dictionary.count):
        if not is_trimmed_ascii(dictionary.get_span(code)):
            codes.append(code)
    return codes

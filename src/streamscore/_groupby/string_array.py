# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Reads the values of an Arrow string or binary array from its buffers, and packs strings into hash table keys."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import cython
import numpy as np
from cython import Py_ssize_t, address, bint, p_char, p_int, p_longlong, p_uchar, p_ulonglong, pointer, ulonglong
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcmp, memcpy, memset
from cython.cimports.streamscore._conversion.structs import prefetch
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer
from cython.cimports.streamscore._groupby.structs import MAX_INLINE_BYTES, Span

from streamscore._conversion.arrays import Booleans
from streamscore._conversion.keys import KeyType

if TYPE_CHECKING:
    import pyarrow as pa

PREFIX_MASKS = cython.declare(ulonglong[32])  # for each inline size, two uint64 that mask that many bytes
_size = cython.declare(Py_ssize_t)
for _size in range(16):
    memset(PREFIX_MASKS + 2 * _size, 0xFF, _size)


@functools.cache
def get_string_types() -> dict[int, tuple[int, KeyType]]:
    """Map each Arrow string or binary type id to its offset size in bytes (0 for views) and its key type."""
    import pyarrow as pa

    return {
        pa.string().id: (4, KeyType.TEXT),
        pa.large_string().id: (8, KeyType.TEXT),
        pa.string_view().id: (0, KeyType.TEXT),
        pa.binary().id: (4, KeyType.BYTES),
        pa.large_binary().id: (8, KeyType.BYTES),
        pa.binary_view().id: (0, KeyType.BYTES),
    }


@cython.final
@cython.cclass
class StringArray:
    """A view of `chunk`, whose type must be among `get_string_types`."""

    def __init__(self, chunk: pa.Array) -> None:
        address_ranges = [(0, 0) if b is None else (b.address, b.address + b.size) for b in chunk.buffers()]
        self.chunk, self.address_array = chunk, np.array(address_ranges, np.uintp)
        self.addresses = cython.cast(pointer[p_char], cnp.PyArray_DATA(self.address_array))
        self.validity = self.addresses[0] if chunk.null_count else cython.NULL
        self.row_count, self.first_row, self.offset_size = (
            len(chunk),
            chunk.offset,
            get_string_types()[chunk.type.id][0],
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_span(self, row: Py_ssize_t) -> Span:
        end: p_char = cython.NULL
        return read_span(self, row, address(end))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def read_keys(
        self, start: Py_ssize_t, rows: pointer[Py_ssize_t], count: Py_ssize_t, spans: pointer[Span], keys: p_longlong
    ) -> cython.void:
        """Write the span and the packed key of each of `count` `rows`, or if that is NULL of those from `start`."""
        end: p_char = cython.NULL
        for i in range(count):
            text: Span = read_span(self, rows[i] if rows else start + i, address(end))
            write_key(text, end, keys + 2 * i)
            spans[i] = text

    def match_text(self, text: bytes, out: Booleans) -> None:
        """Write whether each value equals the non-empty `text` to `out`. Releases the GIL."""
        matches = cython.cast(p_uchar, get_data_pointer(out, cnp.NPY_BOOL, self.row_count))
        size: Py_ssize_t = len(text)
        text_data: p_char = text
        end: p_char = cython.NULL
        # The first pass is branchless, and compares the size with as many bytes as are at a fixed position.
        is_view: bint = not self.offset_size
        prefix_size: Py_ssize_t = min(size, (12 if size <= 12 else 4) if is_view else 8)
        header = np.int32(size).tobytes() if is_view else b""
        pattern = np.frombuffer((header + text[:prefix_size]).ljust(16, b"\0"), np.uint64)
        masks = np.frombuffer((b"\xff" * (len(header) + prefix_size)).ljust(16, b"\0"), np.uint64)
        first_word, second_word = cython.declare(ulonglong, pattern[0]), cython.declare(ulonglong, pattern[1])
        first_mask, second_mask = cython.declare(ulonglong, masks[0]), cython.declare(ulonglong, masks[1])
        views: p_ulonglong = cython.cast(p_ulonglong, self.addresses[2]) + 2 * self.first_row
        row_count: Py_ssize_t = self.row_count
        with cython.nogil:
            for i in range(row_count if is_view else 0):
                prefetch(views + 2 * i + 256)
                matches[i] = not (
                    (views[2 * i] ^ first_word) & first_mask | (views[2 * i + 1] ^ second_word) & second_mask
                )
            for i in range(0 if is_view else row_count):
                value: Span = read_span(self, i, address(end))
                word: ulonglong = 0
                if end - value.start >= 8:
                    memcpy(address(word), value.start, 8)
                elif value.size > 0:
                    memcpy(address(word), value.start, value.size)
                matches[i] = (value.size == size) & (not (word ^ first_word) & first_mask)
            for i in range(row_count if prefix_size < size or self.validity else 0):
                if matches[i]:
                    value = read_span(self, i, address(end))
                    matches[i] = value.size == size and not memcmp(value.start, text_data, size)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_span(strings: StringArray, row: Py_ssize_t, end: pointer[p_char]) -> Span:
    """Return the value of `row`, and write the end of its buffer to `end`."""
    position, addresses = strings.first_row + row, strings.addresses
    offsets32, offsets64 = cython.cast(p_int, addresses[2]), cython.cast(p_longlong, addresses[2])
    end[0] = addresses[5 if strings.offset_size else 3]
    if strings.validity and not strings.validity[position >> 3] >> (position & 7) & 1:
        return Span(end[0], -1)
    if strings.offset_size == 4:
        return Span(addresses[4] + offsets32[position], offsets32[position + 1] - offsets32[position])
    if strings.offset_size == 8:
        return Span(addresses[4] + offsets64[position], offsets64[position + 1] - offsets64[position])
    # A view is a size, then up to 12 inline bytes or else a prefix, a buffer index and an offset.
    view: p_int = offsets32 + 4 * position
    if view[0] <= 12:
        return Span(cython.cast(p_char, view + 1), view[0])
    end[0] = addresses[5 + 2 * view[2]]
    return Span(addresses[4 + 2 * view[2]] + view[3], view[0])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def pack_key(text: Span, end: p_char, key: p_longlong) -> cython.void:
    """Export `write_key`, which an exported function could not inline."""
    write_key(text, end, key)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def write_key(text: Span, end: p_char, key: p_longlong) -> cython.void:
    """Write the 128-bit key of `text`: its bytes if they fit inline, or else a hash. May read up to `end`."""
    lanes = cython.declare(ulonglong[2])
    size: Py_ssize_t = text.size
    if 0 <= size <= MAX_INLINE_BYTES < end - text.start:
        memcpy(lanes, text.start, 16)
        lanes[0], lanes[1] = lanes[0] & PREFIX_MASKS[2 * size], lanes[1] & PREFIX_MASKS[2 * size + 1]
    elif size > MAX_INLINE_BYTES:
        lanes[0] = lanes[1] = size
        offset: Py_ssize_t = 0
        while offset < size - 32:
            hash_halves(text.start + offset, 16, lanes)
            offset += 32
        offset = max(size - 32, 0)
        hash_halves(text.start + offset, size - 16 - offset, lanes)
        lanes[0], lanes[1] = lanes[0] + (lanes[1] >> 56), lanes[1] << 8 >> 8  # the last byte is for the size
    else:
        lanes[0] = lanes[1] = 0
        for i in range(size):
            lanes[i // 8] |= cython.cast(ulonglong, cython.cast(cython.uchar, text.start[i])) << 8 * (i % 8)
    key[0], key[1] = lanes[0], lanes[1] | cython.cast(ulonglong, min(size, MAX_INLINE_BYTES + 1) + 1) << 56


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def hash_halves(start: p_char, gap: Py_ssize_t, lanes: cython.p_ulonglong) -> cython.void:
    """Mix the 16 bytes at `start` and those `gap` bytes later into two `lanes`. They overlap if `gap` is under 16."""
    multiplier: ulonglong = 0x9E3779B97F4A7C15
    for lane in range(2):
        product: ulonglong = (lanes[lane] + load_uint64(start + 8 * lane)) * multiplier
        lanes[lane] = (product ^ product >> 32) * multiplier + load_uint64(start + gap + 8 * lane)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def load_uint64(start: p_char) -> ulonglong:
    value: ulonglong = 0
    memcpy(cython.address(value), start, 8)
    return value


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_trimmed_ascii(text: Span) -> bint:
    byte_union: ulonglong = 0
    for i in range(text.size if text.size < 8 else 0):
        byte_union |= cython.cast(cython.uchar, text.start[i])
    for i in range((text.size + 7) // 8 if text.size >= 8 else 0):
        byte_union |= load_uint64(text.start + min(8 * i, text.size - 8))
    high_bits: ulonglong = 0x8080808080808080
    return text.size > 0 and not byte_union & high_bits and text.start[0] > 32 and text.start[text.size - 1] > 32

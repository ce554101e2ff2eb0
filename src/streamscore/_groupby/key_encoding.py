# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Encodes group keys as int64.

An integer encodes as itself, whatever its input type or text form. The lowest 2³² values are reserved for null and for
all other keys, which are numbered by their canonical text.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t, bint, longlong, p_int, p_longlong, ulonglong
from cython.cimports import numpy as cnp
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow
from cython.cimports.cpython.unicode import PyUnicode_AsUTF8AndSize
from cython.cimports.libc.string import memchr, memcpy
from cython.cimports.streamscore._groupby.axis import Axis
from cython.cimports.streamscore._groupby.hash_table import allocate_array, get_data_pointer
from cython.cimports.streamscore._groupby.string_array import StringArray, is_trimmed_ascii
from cython.cimports.streamscore._groupby.string_dictionary import StringDictionary
from cython.cimports.streamscore._groupby.structs import Span

from streamscore._conversion.arrays import Integers
from streamscore._conversion.keys import KeyType, canonicalize_key, normalize_key_text
from streamscore._groupby.group_codes import NULL_KEY as NULL_KEY

MIN_INTEGER_KEY = NULL_KEY + 2**32
NO_KEY_ORDERS = cython.declare(frozenset, frozenset())
STRING_KEY_BASE, MIN_DIRECT_KEY = cython.declare(longlong, NULL_KEY), cython.declare(longlong, MIN_INTEGER_KEY)
INTEGER, TEXT = cython.declare(cython.int, KeyType.INTEGER), cython.declare(cython.int, KeyType.TEXT)


@cython.cclass
class KeyEncoder(Axis):
    """The compiled base of `KeyAxis`.

    `dictionary` holds every string seen. `has_aliases` is true if any of them does not encode as its own code.
    `key_orders` holds the sort orders that the inputs declare, each a tuple of key texts.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name, self.type_flags, self.dictionary, self.has_aliases = name, 0, StringDictionary(), False
        self.string_key_array, self.key_orders = allocate_array(0, 0, cnp.NPY_INT64), NO_KEY_ORDERS

    def get_string_keys(self) -> Integers:
        """Return the encoded key of each dictionary string, in code order."""
        self.resolve_string_keys()
        return self.string_key_array[: self.resolved_count]

    def hash_keys(self, encoded_keys: Integers) -> Integers:
        """Return a hash of each key's decoded value, which is identical in every process and release."""
        hashes = allocate_array(len(encoded_keys), 0, cnp.NPY_UINT64)
        key_data = cython.cast(p_longlong, get_data_pointer(encoded_keys, cnp.NPY_INT64, 0))
        for i in range(cnp.PyArray_SIZE(hashes)):
            cython.cast(cython.p_ulonglong, cnp.PyArray_DATA(hashes))[i] = self.hash_encoded_key(key_data[i])
        return hashes

    @cython.cfunc
    @cython.exceptval(check=False)
    def hash_encoded_key(self, encoded_key: longlong) -> ulonglong:
        multiplier: ulonglong = 0x9E3779B97F4A7C15
        hash_value: ulonglong = encoded_key
        if STRING_KEY_BASE < encoded_key < STRING_KEY_BASE + self.dictionary.count:
            text: Span = self.dictionary.get_span(encoded_key - STRING_KEY_BASE)
            hash_value = text.size
            for i in range(text.size):
                hash_value = (hash_value ^ hash_value >> 29 ^ cython.cast(cython.uchar, text.start[i])) * multiplier
        for _ in range(3):
            hash_value = (hash_value ^ hash_value >> 32) * multiplier + 1
        return hash_value >> 32

    def encode_objects(self, keys: list[Any]) -> Integers:
        """Return the encoded key of each Python object. Updates the type flags, so the axis must be thread-private."""
        array = allocate_array(len(keys), 0, cnp.NPY_INT64)
        encoded_keys = cython.cast(p_longlong, cnp.PyArray_DATA(array))
        type_flags: cython.int = 0
        cache: dict[object, int] = {}
        for i in range(cnp.PyArray_SIZE(array)):
            key = keys[i]
            # The cache key includes type and fold: True == 1, and datetimes that differ only in `fold` are equal.
            is_cacheable: bint = type(key) is not str and type(key) is not int and type(key).__hash__ is not None
            cache_key = (type(key), key, getattr(key, "fold", 0)) if is_cacheable and type(key) is not tuple else None
            if cache_key is not None and cache_key in cache:
                encoded_keys[i] = cache[cache_key]
                continue
            self.encode_value(key, encoded_keys + i, cython.address(type_flags))
            self.type_flags |= type_flags
            if cache_key is not None and encoded_keys[i] != STRING_KEY_BASE:
                cache[cache_key] = encoded_keys[i]
        return array

    def remap_keys(
        self, other: KeyEncoder, encoded_keys: Integers, owned: bool, thread_private: bool = False
    ) -> Integers:
        if other.key_orders:
            self.key_orders |= other.key_orders
        if other is self or other.dictionary.count == 1:
            return encoded_keys
        other.resolve_string_keys()
        if owned and self.dictionary.count == 1:
            self.dictionary, self.has_aliases = other.dictionary, other.has_aliases
            self.resolved_count = other.resolved_count
            self.string_key_array, self.string_keys = other.string_key_array, other.string_keys
            return encoded_keys
        codes = self.dictionary.merge_dictionary(other.dictionary, thread_private)
        is_string_key, encoded_keys = encoded_keys < MIN_INTEGER_KEY, encoded_keys.copy()
        encoded_keys[is_string_key] = self.get_string_keys().take(codes.take(encoded_keys[is_string_key] - NULL_KEY))
        return encoded_keys

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def encode_value(self, value: Any, encoded_key: p_longlong, type_flags: p_int) -> cython.int:
        text = cython.declare(Span)
        type_flags[0] = INTEGER if type(value) is int else TEXT
        if type(value) is not str and type(value) is not int:
            value, type_flags[0] = canonicalize_key(value)
        if type(value) is int:
            overflow: cython.int = 0
            encoded_key[0] = PyLong_AsLongLongAndOverflow(value, cython.address(overflow))
            if not overflow and encoded_key[0] >= MIN_DIRECT_KEY:
                return 0
            value = str(value)
        if value is None:
            encoded_key[0] = STRING_KEY_BASE
            return 0
        if type(value) is str:
            try:
                text.start = cython.cast(cython.p_char, PyUnicode_AsUTF8AndSize(value, cython.address(text.size)))
                return self.encode_string(text, encoded_key)
            except UnicodeEncodeError:
                value = value.encode("utf-8", "surrogatepass")
        return self.encode_string(Span(value, len(value)), encoded_key)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def encode_string(self, text: Span, encoded_key: p_longlong) -> cython.int:
        code: Py_ssize_t = self.dictionary.lookup_string(text, True)
        if code >= self.resolved_count:
            self.resolve_string_keys()
        encoded_key[0] = self.string_keys[code]
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def resolve_string_keys(self) -> cython.int:
        """Compute the encoded key of each new string. Only strings that may be non-canonical go through Python."""
        while self.resolved_count < self.dictionary.count:
            code: Py_ssize_t = self.resolved_count
            text: Span = self.dictionary.get_span(code)
            encoded_key: longlong = STRING_KEY_BASE + code
            is_integer: bint = parse_canonical_integer(strip_zero_fraction(text), cython.address(encoded_key))
            if not is_integer and needs_normalization(text):
                normalized = str(normalize_key_text(text.start[: text.size].decode("latin-1"))).encode("latin-1")
                text = Span(normalized, len(normalized))
                if not parse_canonical_integer(text, cython.address(encoded_key)):
                    encoded_key = STRING_KEY_BASE + self.dictionary.lookup_string(text, True)
                if code != self.resolved_count:  # another thread resolved this code concurrently
                    continue
            if code == cnp.PyArray_DIM(self.string_key_array, 0):
                resized = allocate_array(max(2 * code, self.dictionary.count + 16), 0, cnp.NPY_INT64)
                memcpy(cnp.PyArray_DATA(resized), self.string_keys, 8 * code)
                self.string_key_array, self.string_keys = resized, cython.cast(p_longlong, cnp.PyArray_DATA(resized))
            self.string_keys[code], self.resolved_count = encoded_key, code + 1
            self.has_aliases |= encoded_key != STRING_KEY_BASE + code
        return 0


CLUSTER_ENCODER = cython.declare(KeyEncoder, KeyEncoder())  # caches recent clusters to avoid normalizing them again


def hash_cluster(cluster: object) -> int:
    """Return the hash that `hash_keys` gives the key `cluster`."""
    global CLUSTER_ENCODER
    encoded_key: longlong = 0
    type_flags: cython.int = 0
    encoder: KeyEncoder = CLUSTER_ENCODER
    encoder.encode_value(cluster, cython.address(encoded_key), cython.address(type_flags))
    if encoder.dictionary.count > 4096:
        CLUSTER_ENCODER = KeyEncoder()
    return encoder.hash_encoded_key(encoded_key)


def parse_canonical_integers(strings: StringArray, out: Integers) -> bool:
    """Parse `strings` into `out`. Return false unless all are canonical integers."""
    encoded_keys = cython.cast(p_longlong, get_data_pointer(out, cnp.NPY_INT64, strings.row_count))
    row: Py_ssize_t = 0
    with cython.nogil:
        while row < strings.row_count:
            if not parse_canonical_integer(strings.get_span(row), encoded_keys + row):
                break
            row += 1
    return row == strings.row_count


def are_plain_texts(strings: StringArray) -> bool:
    """Return whether each of `strings` is its own key: non-empty ASCII, with no padding and no typed value."""
    number: longlong = 0
    row: Py_ssize_t = 0
    with cython.nogil:
        while row < strings.row_count:
            text: Span = strings.get_span(row)
            if (
                not is_trimmed_ascii(text)
                or needs_normalization(text)
                or parse_canonical_integer(text, cython.address(number))
            ):
                break
            row += 1
    return row == strings.row_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def parse_canonical_integer(text: Span, encoded_key: p_longlong) -> bint:
    """If `text` is a canonical integer in the directly encoded range, write `encoded_key` and return true."""
    sign_length: Py_ssize_t = text.size > 0 and text.start[0] == b"-"
    stop: Py_ssize_t = text.size
    if not 0 < stop - sign_length <= 19 or (stop > 1 and text.start[sign_length] == b"0"):
        return False
    magnitude: ulonglong = 0
    for i in range(sign_length, stop):
        if not b"0" <= text.start[i] <= b"9":
            return False
        magnitude = 10 * magnitude + (text.start[i] & 15)
    number = cython.cast(longlong, 0 - magnitude if sign_length else magnitude)
    if magnitude >> 63 or number < MIN_DIRECT_KEY:
        return False
    encoded_key[0] = number
    return True


@cython.cfunc
@cython.exceptval(check=False)
def strip_zero_fraction(text: Span) -> Span:
    if text.size > 2 and text.start[text.size - 2] == b"." and text.start[text.size - 1] == b"0":
        text.size -= 2
    return text


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def needs_normalization(text: Span) -> bint:
    """Return whether `text` may represent a typed value. False for nearly all text that is already normalized."""
    if text.size >= 8 and has_date_prefix(text):
        return True
    if text.size <= 0 or text.start[0] in b"tTfF":
        return 4 <= text.size <= 5 and text.start[text.size - 1] in b"eE"
    has_non_digit: bint = False
    for i in range(text.size):
        if text.start[i] in b"+-.:eETZ ":
            has_non_digit = True
        elif not b"0" <= text.start[i] <= b"9":
            return False
    return has_non_digit


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def has_date_prefix(text: Span) -> bint:
    """Return whether `text`, of at least 8 bytes, may start like 2026/4/3, 3 Apr 2026 or April 3, 2026."""
    digit_count: Py_ssize_t = 0
    while digit_count < 5 and b"0" <= text.start[digit_count] <= b"9":
        digit_count += 1
    if digit_count > 2:
        separator: cython.char = text.start[4]
        return digit_count == 4 and separator in b"-/." and (text.start[6] == separator or text.start[7] == separator)
    if not (digit_count or memchr(text.start, 32, min(text.size, 11))):  # a space follows a leading month name
        return False
    name: cython.p_char = text.start + (digit_count + 1 if digit_count else 0)
    months: cython.p_char = b"janfebmaraprmayjunjulaugsepoctnovdec"
    i: Py_ssize_t
    for i in range(0, 36, 3):
        if name[0] | 32 == months[i] and name[1] | 32 == months[i + 1] and name[2] | 32 == months[i + 2]:
            return True
    return False

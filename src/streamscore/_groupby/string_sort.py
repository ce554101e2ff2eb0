# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Sorts dictionary strings without creating Python objects."""

import cython
import numpy as np
from cython import Py_ssize_t, double, p_double, p_longlong, ulonglong
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import NAN
from cython.cimports.libc.string import memcmp
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer
from cython.cimports.streamscore._groupby.string_dictionary import StringDictionary
from cython.cimports.streamscore._groupby.structs import Span

from streamscore._conversion.arrays import Floats, Integers, allocate_pooled_array, take_rows

MAX_INSERTION_SORT_SIZE = cython.declare(Py_ssize_t, 32)  # insertion sort is faster up to this size


def compute_string_order(dictionary: StringDictionary, codes: Integers) -> Integers:
    """Return the indices that sort distinct `codes` by the code points of their strings, with null last.

    Each range with a common prefix is sorted by its next 7 bytes, as integers, until no ties remain.
    """
    order = np.arange(len(codes))
    code_data = cython.cast(p_longlong, get_data_pointer(codes, cnp.NPY_INT64, 0))
    order_data = cython.cast(p_longlong, get_data_pointer(order, cnp.NPY_INT64, 0))
    start: Py_ssize_t
    stop: Py_ssize_t
    depth: Py_ssize_t
    pending_ranges = [(0, len(codes), 0)]
    while pending_ranges:
        start, stop, depth = pending_ranges.pop()
        if stop - start <= MAX_INSERTION_SORT_SIZE:
            sort_by_insertion(dictionary, code_data, order_data + start, stop - start)
            continue
        depth = compute_common_prefix_length(dictionary, code_data, order_data + start, stop - start, depth)
        prefix_keys = allocate_pooled_array((stop - start,), np.uint64)
        key_data = cython.cast(cython.p_ulonglong, cnp.PyArray_DATA(prefix_keys))
        for i in range(start, stop):
            key_data[i - start] = compute_prefix_key(dictionary.get_span(code_data[order_data[i]]), depth)
        permutation = prefix_keys.argsort()
        order[start:stop], prefix_keys = take_rows(order[start:stop], permutation), take_rows(prefix_keys, permutation)
        key_data = cython.cast(cython.p_ulonglong, cnp.PyArray_DATA(prefix_keys))
        run_start: Py_ssize_t = start
        for i in range(start + 1, stop + 1):
            if i == stop or key_data[i - start] != key_data[run_start - start]:
                if i - run_start <= MAX_INSERTION_SORT_SIZE:
                    sort_by_insertion(dictionary, code_data, order_data + run_start, i - run_start)
                elif key_data[run_start - start] & 0xFF == 8:
                    pending_ranges.append((run_start, i, depth + 7))
                run_start = i
    return order


@cython.cfunc
@cython.exceptval(check=False)
def compute_prefix_key(text: Span, depth: Py_ssize_t) -> ulonglong:
    """Pack the 7 bytes from offset `depth`, followed by the remaining length capped at 8. Null sorts last."""
    if text.size < 0:
        return ~cython.cast(ulonglong, 0)
    prefix_key: ulonglong = 0
    for i in range(depth, depth + 7):
        prefix_key = prefix_key << 8 | (cython.cast(cython.uchar, text.start[i]) if i < text.size else 0)
    return prefix_key << 8 | min(text.size - depth, 8)


@cython.cfunc
@cython.exceptval(check=False)
def compute_common_prefix_length(
    dictionary: StringDictionary, code_data: p_longlong, order_data: p_longlong, count: Py_ssize_t, depth: Py_ssize_t
) -> Py_ssize_t:
    """Return the length of the common prefix of `count` strings, which is known to be at least `depth`."""
    first: Span = dictionary.get_span(code_data[order_data[0]] or code_data[order_data[1]])
    prefix_length: Py_ssize_t = first.size
    for i in range(count):
        text: Span = dictionary.get_span(code_data[order_data[i]])
        position: Py_ssize_t = depth
        while position < min(prefix_length, text.size) and text.start[position] == first.start[position]:
            position += 1
        prefix_length = position if text.size >= 0 else prefix_length
    return max(prefix_length, depth)


@cython.cfunc
@cython.exceptval(check=False)
def sort_by_insertion(
    dictionary: StringDictionary, code_data: p_longlong, order_data: p_longlong, count: Py_ssize_t
) -> cython.void:
    for i in range(1, count):
        position: Py_ssize_t = i
        text: Span = dictionary.get_span(code_data[order_data[i]])
        while position and is_less(text, dictionary.get_span(code_data[order_data[position - 1]])):
            order_data[position], order_data[position - 1] = order_data[position - 1], order_data[position]
            position -= 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_less(a: Span, b: Span) -> cython.bint:
    if a.size < 0 or b.size < 0:
        return a.size >= 0
    return (memcmp(a.start, b.start, min(a.size, b.size)) or a.size - b.size) < 0


def parse_sort_values(dictionary: StringDictionary, codes: Integers) -> Floats:
    """Return the approximate value of each string that is a plain decimal number, and NaN for the others."""
    numbers = np.empty(len(codes))
    code_data = cython.cast(p_longlong, get_data_pointer(codes, cnp.NPY_INT64, 0))
    out = cython.cast(p_double, cnp.PyArray_DATA(numbers))
    for i in range(cnp.PyArray_SIZE(numbers)):
        out[i] = parse_decimal(dictionary.get_span(code_data[i]))
    return numbers


@cython.cfunc
@cython.exceptval(check=False)
def parse_decimal(text: Span) -> double:
    sign_length: Py_ssize_t = text.size > 1 and text.start[0] == b"-"
    number: double = 0
    scale: double = 0  # 10 ** (fraction digits), or 0 before the decimal point
    for i in range(sign_length, text.size):
        if text.start[i] == b"." and i > sign_length and not scale:
            scale = 1
        elif b"0" <= text.start[i] <= b"9":
            number, scale = 10 * number + (text.start[i] & 15), 10 * scale
        else:
            return NAN
    return (-number if sign_length else number) / (scale or 1) if text.size > 0 else NAN

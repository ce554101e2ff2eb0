# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, untyped-decorator, valid-type"
"""Single-pass kernels on batch codes, for which NumPy would need several passes over int64 arrays."""

from collections.abc import Sequence

import cython
import numpy as np
from cython import Py_ssize_t, double, longlong, p_char, p_double, p_int, p_longlong, p_uint
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer

from streamscore._conversion.arrays import Array, Integers

MAX_COMPARED_EDGES = 250  # above which a binary search is faster
CodeArray = cython.struct(data=cython.p_void, is_int64=cython.bint)


def compute_quotients(values: Integers, offset: longlong, divisor: longlong, out: Integers) -> None:
    """Compute `out = (values − offset) // divisor`, from int64 to int32.

    Each difference must be non-negative, and below 2⁵² times the largest power of two that divides `divisor`.
    """
    row_count: Py_ssize_t = len(out)
    value_data = cython.cast(cython.p_ulonglong, get_data_pointer(values, cnp.NPY_INT64, row_count))
    out_data = cython.cast(p_int, get_data_pointer(out, cnp.NPY_INT32, row_count))
    shift: cython.int = int(divisor & -divisor).bit_length() - 1
    odd_divisor: double = divisor >> shift
    exponent_bits: cython.ulonglong = 0x4330000000000000  # of 2**52, whose mantissa counts units
    with cython.nogil:
        for i in range(row_count):
            # Unlike integer division and conversion, these operations vectorize.
            bits: cython.ulonglong = (value_data[i] - offset) >> shift | exponent_bits
            biased_difference: double = 0
            memcpy(cython.address(biased_difference), cython.address(bits), 8)
            out_data[i] = cython.cast(cython.int, (biased_difference - 2.0**52) / odd_divisor)


def gather_values(table: cnp.ndarray, codes: Integers, min_code: cython.uint, out: cnp.ndarray) -> None:
    """Compute `out = table[codes − min_code]` modulo 2³², without NumPy's int64 copy of the int32 or int64 `codes`."""
    row_count: Py_ssize_t = len(out)
    source = cython.cast(p_char, get_data_pointer(table, cnp.PyArray_TYPE(table), min(row_count, 1)))
    target = cython.cast(p_char, get_data_pointer(out, cnp.PyArray_TYPE(table), row_count))
    max_index, item_size = cython.declare(cython.uint, max(len(table) - 1, 0)), cnp.PyArray_ITEMSIZE(table)
    code_array, indices = get_code_array(codes, row_count), cython.declare(cython.uint[BLOCK_ROWS])
    start: Py_ssize_t = 0
    with cython.nogil:
        while start < row_count:
            count: Py_ssize_t = min(row_count - start, BLOCK_ROWS)
            load_codes(code_array, start, count, indices)
            for i in range(count):
                indices[i] = min(indices[i] - min_code, max_index)
            for i in range(count if item_size == 1 else 0):
                target[start + i] = source[indices[i]]
            for i in range(count if item_size == 8 else 0):
                memcpy(target + 8 * (start + i), source + 8 * cython.cast(Py_ssize_t, indices[i]), 8)
            for i in range(count if item_size not in (1, 8) else 0):
                memcpy(target + item_size * (start + i), source + item_size * indices[i], item_size)
            start += count


def compute_pair_codes(
    major: Integers, minor: Integers, width: cython.uint, offset: cython.uint, out: Integers
) -> None:
    """Compute `out = major · width + minor − offset` modulo 2³². `out` is int32; the inputs are int32 or int64."""
    row_count: Py_ssize_t = len(out)
    out_data = cython.cast(p_uint, get_data_pointer(out, cnp.NPY_INT32, row_count))
    major_array, minor_array = get_code_array(major, row_count), get_code_array(minor, row_count)
    major_codes, minor_codes = cython.declare(cython.uint[BLOCK_ROWS]), cython.declare(cython.uint[BLOCK_ROWS])
    start: Py_ssize_t = 0
    with cython.nogil:
        while start < row_count:
            count: Py_ssize_t = min(row_count - start, BLOCK_ROWS)
            load_codes(major_array, start, count, major_codes)
            load_codes(minor_array, start, count, minor_codes)
            for i in range(count):
                out_data[start + i] = major_codes[i] * width + minor_codes[i] - offset
            start += count


@cython.cfunc
def get_code_array(codes: Integers, min_size: Py_ssize_t) -> CodeArray:
    is_int64: cython.bint = codes.itemsize == 8
    return CodeArray(get_data_pointer(codes, cnp.NPY_INT64 if is_int64 else cnp.NPY_INT32, min_size), is_int64)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def load_codes(codes: CodeArray, start: Py_ssize_t, count: Py_ssize_t, out: p_uint) -> cython.void:
    if not codes.is_int64:
        memcpy(out, cython.cast(p_int, codes.data) + start, 4 * count)
    for i in range(count if codes.is_int64 else 0):
        out[i] = cython.cast(p_longlong, codes.data)[start + i]


def compute_ranks(values: Integers, bounds: Integers, out: Integers) -> None:
    """Count the 127 ascending `bounds` that are <= each int64 value, into int32 `out`, by branchless search."""
    row_count: Py_ssize_t = len(out)
    value_data = cython.cast(p_longlong, get_data_pointer(values, cnp.NPY_INT64, row_count))
    bound_data = cython.cast(p_longlong, get_data_pointer(bounds, cnp.NPY_INT64, 127))
    ranks = cython.cast(p_int, get_data_pointer(out, cnp.NPY_INT32, row_count))
    level: cython.int
    with cython.nogil:
        for i in range(row_count):
            rank: Py_ssize_t = 0
            for level in range(6, -1, -1):
                rank += cython.cast(Py_ssize_t, value_data[i] >= bound_data[rank + (1 << level) - 1]) << level
            ranks[i] = rank


def compute_bin_indices(values: Array, edges: Sequence[float], out: Integers) -> None:
    """Count the ascending `edges` that are less than each value, into uint8 or int32 `out`. NaN gets len(edges) + 2."""
    row_count: Py_ssize_t = len(out)
    edge_count: Py_ssize_t = len(edges)
    if edge_count > MAX_COMPARED_EDGES:
        out[:] = np.where(np.isnan(values), edge_count + 2, np.searchsorted(edges, values))
        return
    float_values, padded_edges = np.require(values, np.float64, ("C", "A")), np.append(edges, [np.inf] * 8)
    value_data = cython.cast(p_double, get_data_pointer(float_values, cnp.NPY_DOUBLE, row_count))
    edge_data = cython.cast(p_double, get_data_pointer(padded_edges, cnp.NPY_DOUBLE, 1))
    is_narrow: cython.bint = out.itemsize == 1
    out_data = get_data_pointer(out, cnp.NPY_UINT8 if is_narrow else cnp.NPY_INT32, row_count)
    counts, group = cython.declare(longlong[BLOCK_ROWS]), cython.declare(double[8])
    start: Py_ssize_t = 0
    with cython.nogil:
        while start < row_count:
            count: Py_ssize_t = min(row_count - start, BLOCK_ROWS)
            block: p_double = value_data + start
            for i in range(count):
                counts[i] = edge_count + 2 if block[i] != block[i] else 0
            for first_edge in range(0, edge_count, 8):  # unlike a binary search, this vectorizes
                memcpy(group, edge_data + first_edge, 64)
                for i in range(count):
                    for j in range(8):
                        counts[i] += block[i] > group[j]
            for i in range(count if is_narrow else 0):
                cython.cast(cython.p_uchar, out_data)[start + i] = counts[i]
            for i in range(0 if is_narrow else count):
                cython.cast(p_int, out_data)[start + i] = counts[i]
            start += count

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Converts a mask to a selection of row indices, several times faster than `np.flatnonzero`."""

import cython
import numpy as np
from cython import Py_ssize_t, p_longlong, p_uchar
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._groupby.hash_table import allocate_array

from streamscore._conversion.arrays import Booleans, Integers

# For each byte, the number of its set bits and their positions.
BIT_COUNTS, BIT_POSITIONS = cython.declare(cython.uchar[256]), cython.declare(cython.longlong[2048])
_byte, _bit = cython.declare(cython.int), cython.declare(cython.int)
for _byte in range(256):
    for _bit in range(8):
        BIT_POSITIONS[8 * _byte + BIT_COUNTS[_byte]] = _bit
        BIT_COUNTS[_byte] += _byte >> _bit & 1


def find_true_rows(mask: Booleans) -> Integers:
    """Return the indices of the true elements of `mask`."""
    bitmap = np.packbits(mask, bitorder="little")
    bitmap_data = cython.cast(p_uchar, cnp.PyArray_DATA(bitmap))
    byte_count: Py_ssize_t = len(bitmap)
    count: Py_ssize_t = np.count_nonzero(mask)
    indices = allocate_array(count + 8, 0, cnp.NPY_INT64, True)
    out = cython.cast(p_longlong, cnp.PyArray_DATA(indices))
    positions = cython.declare(cython.longlong[8])
    with cython.nogil:
        for i in range(byte_count):  # always writes 8 indices, to avoid a branch
            memcpy(positions, BIT_POSITIONS + 8 * bitmap_data[i], cython.sizeof(positions))
            for j in range(8):
                out[j] = 8 * i + positions[j]
            out += BIT_COUNTS[bitmap_data[i]]
    return indices[:count]

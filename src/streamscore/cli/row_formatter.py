# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
# cython: boundscheck=False, wraparound=False
"""Interleaves text columns into rows without creating a Python object per field."""

from collections.abc import Sequence

import cython
import numpy as np
from cython import Py_ssize_t, p_char
from cython.cimports.libc.string import memchr, memcpy


def interleave_columns(literals: Sequence[str], columns: Sequence[tuple[bytes, int]], row_count: Py_ssize_t) -> str:
    """Join `columns`, each a pair of UTF-8 fields and their separator byte, into `row_count` rows.

    `literals[i]` precedes the field of column i, and the last literal ends the row.
    """
    buffers = [
        text for literal, (fields, _) in zip(literals, columns, strict=False) for text in (literal.encode(), fields)
    ]
    buffers.append(literals[len(columns)].encode())
    offsets: Py_ssize_t[::1] = np.zeros(len(buffers), np.intp)
    separators: cython.int[::1] = np.array([byte for _, byte in columns], np.intc)
    out = bytearray(row_count * sum(map(len, buffers[::2])) + sum(map(len, buffers[1::2])))
    cursor: p_char = out
    for _ in range(row_count):
        for i in range(len(buffers)):
            buffer: bytes = buffers[i]
            start: p_char = cython.cast(p_char, buffer) + offsets[i]
            size: Py_ssize_t = len(buffer) - offsets[i]
            if i % 2:
                end = cython.cast(p_char, memchr(start, separators[i // 2], size))
                size = end - start if end else size
                offsets[i] = min(offsets[i] + size + 1, len(buffer))
            memcpy(cursor, start, size)
            cursor += size
    return out[: cursor - cython.cast(p_char, out)].decode()

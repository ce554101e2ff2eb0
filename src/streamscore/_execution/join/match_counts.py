# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Counts the matches of each label."""

from typing import Any

import cython
from cython import Py_ssize_t, p_int, p_uchar
from cython.cimports import numpy as cnp
from cython.cimports.streamscore._conversion.structs import prefetch
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer


def increment_match_counts(counts: Any, label_indices: Any) -> None:
    """Increment the uint8 `counts` at each of `label_indices`, saturating at 2."""
    label_count: Py_ssize_t = len(counts)
    row_count: Py_ssize_t = len(label_indices)
    counts_data = cython.cast(p_uchar, get_data_pointer(counts, cnp.NPY_UINT8, label_count))
    indices_data = cython.cast(p_int, get_data_pointer(label_indices, cnp.NPY_INT32, row_count))
    with cython.nogil:
        for i in range(row_count):
            if i + 32 < row_count:
                prefetch(counts_data + indices_data[i + 32])
            if 0 <= indices_data[i] < label_count:
                counts_data[indices_data[i]] += counts_data[indices_data[i]] < 2

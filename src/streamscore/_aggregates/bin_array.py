# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Sparse bin arrays sorted by key. A bin is `width` doubles, the first of which is its key."""

import cython
from cython import Py_ssize_t, double, p_double, pointer
from cython.cimports.libc.stdlib import realloc
from cython.cimports.libc.string import memmove, memset
from cython.cimports.streamscore._aggregates.structs import BinArray


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def reserve_bins(bins: pointer[BinArray], width: Py_ssize_t, size: Py_ssize_t) -> cython.int:
    """Ensure capacity for `size` bins. Insertions within the capacity cannot fail."""
    if size <= bins.capacity:
        return 0
    capacity: Py_ssize_t = max(size, bins.capacity + max(bins.capacity // 4, min(bins.capacity, 4)))
    data = cython.cast(p_double, realloc(bins.data, capacity * width * cython.sizeof(double)))
    if data == cython.NULL:
        with cython.gil:
            raise MemoryError
    bins.data, bins.capacity = data, capacity
    return 0


@cython.cfunc
@cython.nogil
def get_or_insert_bin(bins: pointer[BinArray], width: Py_ssize_t, key: double) -> p_double:
    """Return the bin for `key`, inserting a zero-filled bin if there is none."""
    index: Py_ssize_t = 0
    remaining_count: Py_ssize_t = bins.size
    if remaining_count and bins.data[(remaining_count - 1) * width] == key:
        return bins.data + (remaining_count - 1) * width
    while remaining_count:
        half: Py_ssize_t = remaining_count // 2
        index += remaining_count - half if bins.data[(index + half) * width] < key else 0
        remaining_count = half
    if index == bins.size or bins.data[index * width] != key:
        reserve_bins(bins, width, bins.size + 1)
        entry: p_double = bins.data + index * width
        memmove(entry + width, entry, (bins.size - index) * width * cython.sizeof(double))
        memset(entry, 0, width * cython.sizeof(double))
        entry[0] = key
        bins.size += 1
    return bins.data + index * width


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def count_union_keys(a: pointer[BinArray], b: pointer[BinArray], width: Py_ssize_t) -> Py_ssize_t:
    """Return the number of distinct keys in the union of `a` and `b`."""
    i: Py_ssize_t = 0
    j: Py_ssize_t = 0
    common_count: Py_ssize_t = 0
    while i < a.size and j < b.size:
        a_key, b_key = a.data[i * width], b.data[j * width]
        common_count += a_key == b_key
        i += a_key <= b_key
        j += b_key <= a_key
    return a.size + b.size - common_count


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def insert_missing_keys(target: pointer[BinArray], other: pointer[BinArray], width: Py_ssize_t) -> cython.int:
    """Insert a zero-filled bin into `target` for each key that is only in `other`."""
    size: Py_ssize_t = count_union_keys(target, other, width)
    reserve_bins(target, width, size)
    target_index: Py_ssize_t = target.size - 1
    other_index: Py_ssize_t = other.size - 1
    target.size, index = size, size - 1
    while index > target_index:
        entry: p_double = target.data + index * width
        key: double = other.data[other_index * width]
        if target_index >= 0 and target.data[target_index * width] >= key:
            other_index -= target.data[target_index * width] == key
            for j in range(width):
                entry[j] = target.data[target_index * width + j]
            target_index -= 1
        else:
            for j in range(width):
                entry[j] = 0 if j else key
            other_index -= 1
        index -= 1
    return 0

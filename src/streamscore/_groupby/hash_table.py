# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""An open-addressing hash table that assigns consecutive ids to keys in first-occurrence order.

Arrow's `dictionary_encode` is several times slower, and cannot keep its dictionary across batches.
"""

import cython
from cython import Py_ssize_t, p_int, p_longlong, p_uint, ulonglong
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._conversion.structs import prefetch
from cython.cimports.streamscore._groupby.structs import (
    INITIAL_KEY_CAPACITY,
    INSERT,
    INSERT_THREAD_PRIVATE,
    LOOKUP_BATCH_SIZE,
    LOOKUP_ONLY,
    MAX_CACHED_KEYS,
)

from streamscore._conversion.arrays import Array, Integers, allocate_pooled_array


@cython.final
@cython.cclass
class GroupHashTable:
    """Each key is `width` int64 values. `expected_count` presizes the table to avoid rehashing."""

    def __init__(self, width: Py_ssize_t, expected_count: Py_ssize_t = 0) -> None:
        self.width, self.count = width, 0
        self.reserve(max(expected_count, 16), True)

    def get_or_insert_ids(self, keys: Integers, out: Integers | None = None, insert: cython.bint = True) -> Integers:
        """Return the id of each row of the int64 array `keys`, inserting new keys. Releases the GIL.

        If `insert` is false, an unknown key gets −1. Only then may other threads use the table concurrently.
        """
        row_count: Py_ssize_t = len(keys)
        out = allocate_array(row_count, 0, cnp.NPY_INT32, True) if out is None else out
        key_data = cython.cast(p_longlong, get_data_pointer(keys, cnp.NPY_INT64, row_count * self.width))
        ids = cython.cast(p_int, get_data_pointer(out, cnp.NPY_INT32, row_count))
        self.reserve(min(row_count, INITIAL_KEY_CAPACITY) if insert else 0, True)
        with cython.nogil:
            self.lookup_batch(key_data, row_count, ids, INSERT_THREAD_PRIVATE if insert else LOOKUP_ONLY)
        return out

    def get_keys(self) -> Integers:
        """Return the keys in id order, with shape (count, width). Later insertions do not modify the result."""
        return self.key_array[: self.count]

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def reserve(self, count: Py_ssize_t, thread_private: cython.bint = False) -> cython.int:
        """Ensure capacity for `count` keys.

        Small tables have a low load factor, because each collision costs a branch misprediction.
        """
        if count <= self.capacity:
            return 0
        bits: cython.int = self.bits + (2 if self.bits < 19 else 1)
        while compute_capacity(bits) < count:
            bits += 1
        if bits > 31:
            raise MemoryError
        slots = allocate_array(cython.cast(Py_ssize_t, 1) << bits, 0, cnp.NPY_INT32, thread_private)
        keys = allocate_array(compute_capacity(bits), self.width, cnp.NPY_INT64, thread_private)
        memcpy(cnp.PyArray_DATA(keys), self.keys, self.count * self.width * 8)
        self.key_array, self.keys = keys, cython.cast(p_longlong, cnp.PyArray_DATA(keys))
        self.slot_array, self.slots = slots, cython.cast(p_uint, cnp.PyArray_DATA(slots))
        self.bits, self.capacity = bits, compute_capacity(bits)
        if thread_private and bits > 16:
            with cython.nogil:
                self.rehash()
        else:
            self.rehash()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rehash(self) -> cython.void:
        slots, keys, width, shift = self.slots, self.keys, self.width, 64 - self.bits
        slot_count: Py_ssize_t = cython.cast(Py_ssize_t, 1) << self.bits
        memset(slots, 0, slot_count * cython.sizeof(cython.int))
        for i in range(self.count):
            if i + 16 < self.count:
                prefetch(slots + (hash_key(keys + (i + 16) * width, width) >> shift))
            hash_value: ulonglong = hash_key(keys + i * width, width)
            slot: Py_ssize_t = hash_value >> shift
            while slots[slot]:
                slot = (slot + 1) & (slot_count - 1)
            slots[slot] = compute_tag(hash_value, self.bits) | (i + 1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def truncate(self, count: Py_ssize_t) -> cython.void:
        """Remove all keys except the first `count`."""
        if count < self.count:
            self.count = count
            self.rehash()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find_id(self, key: p_longlong) -> Py_ssize_t:
        """Return the id of `key`, or −1."""
        return get_slot_id(find_slot(self, key, self.width)[0], self.bits)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def lookup_batch(self, keys: p_longlong, count: Py_ssize_t, out: p_int, mode: cython.int = INSERT) -> cython.int:
        """Write the ids of `count` keys to `out`. `mode` determines whether unknown keys are inserted."""
        while count:
            batch_size: Py_ssize_t = min(count, LOOKUP_BATCH_SIZE)
            if mode != LOOKUP_ONLY and self.count + batch_size > self.capacity:
                with cython.gil:
                    self.reserve(self.count + batch_size, mode == INSERT_THREAD_PRIVATE)
            # Constant widths let the compiler unroll the common cases.
            if self.width == 1:
                probe_batch(self, keys, 1, batch_size, out, mode != LOOKUP_ONLY)
            elif self.width == 2:
                probe_batch(self, keys, 2, batch_size, out, mode != LOOKUP_ONLY)
            else:
                probe_batch(self, keys, self.width, batch_size, out, mode != LOOKUP_ONLY)
            keys, out, count = keys + batch_size * self.width, out + batch_size, count - batch_size
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def probe_batch(
    table: GroupHashTable, batch_keys: p_longlong, width: Py_ssize_t, count: Py_ssize_t, out: p_int, insert: cython.bint
) -> cython.void:
    """Compare each key with its first candidate, which nearly always matches, and then probe for the rest."""
    missed_rows, hash_values = (
        cython.declare(cython.int[LOOKUP_BATCH_SIZE]),
        cython.declare(ulonglong[LOOKUP_BATCH_SIZE]),
    )
    keys, slots, bits = table.keys, table.slots, table.bits
    missed_count: Py_ssize_t = 0
    for i in range(count * width // 8):
        prefetch(batch_keys + 4 * LOOKUP_BATCH_SIZE * width + 8 * i)  # the keys of a later batch
    if table.count <= MAX_CACHED_KEYS:
        for i in range(count):
            key: p_longlong = batch_keys + i * width
            key_id: Py_ssize_t = get_slot_id(slots[hash_key(key, width) >> (64 - bits)], bits)
            out[i] = key_id
            if key_id < 0 or not are_keys_equal(keys + key_id * width, key, width):
                missed_rows[missed_count] = i
                missed_count += 1
    else:  # separate passes let the cache misses overlap
        for i in range(count):
            hash_values[i] = hash_key(batch_keys + i * width, width)
            prefetch(slots + (hash_values[i] >> (64 - bits)))
        for i in range(count):
            out[i] = get_slot_id(slots[find_tag(slots, bits, hash_values[i], hash_values[i] >> (64 - bits))], bits)
            prefetch(keys + out[i] * width)
        for i in range(count):
            if out[i] < 0 or not are_keys_equal(keys + out[i] * width, batch_keys + i * width, width):
                missed_rows[missed_count] = i
                missed_count += 1
    for i in range(missed_count):
        key = batch_keys + missed_rows[i] * width
        slot: p_uint = find_slot(table, key, width)
        if insert and not slot[0]:
            for j in range(width):
                keys[table.count * width + j] = key[j]
            table.count += 1
            slot[0] = compute_tag(hash_key(key, width), bits) | table.count
        out[missed_rows[i]] = get_slot_id(slot[0], bits)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_slot(table: GroupHashTable, key: p_longlong, width: Py_ssize_t) -> p_uint:
    """Return the slot of `key`, or the empty slot that it would get."""
    slots, bits, hash_value = table.slots, table.bits, hash_key(key, width)
    index: Py_ssize_t = find_tag(slots, bits, hash_value, hash_value >> (64 - bits))
    while slots[index] and not are_keys_equal(table.keys + get_slot_id(slots[index], bits) * width, key, width):
        index = find_tag(slots, bits, hash_value, (index + 1) & get_slot_mask(bits))
    return slots + index


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find_tag(slots: p_uint, bits: cython.int, hash_value: ulonglong, index: Py_ssize_t) -> Py_ssize_t:
    """Return the first slot from `index` that is empty or has the tag of `hash_value`."""
    while slots[index] ^ compute_tag(hash_value, bits) > get_slot_mask(bits) and slots[index]:
        index = (index + 1) & get_slot_mask(bits)
    return index


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_tag(hash_value: ulonglong, bits: cython.int) -> cython.uint:
    """Return the hash bits after the slot index. They reject most unequal keys without loading them."""
    return cython.cast(cython.uint, hash_value >> 32) << bits


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_slot_mask(bits: cython.int) -> cython.uint:
    return (cython.cast(cython.uint, 1) << bits) - 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_slot_id(slot: cython.uint, bits: cython.int) -> Py_ssize_t:
    return cython.cast(Py_ssize_t, slot & get_slot_mask(bits)) - 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_capacity(bits: cython.int) -> Py_ssize_t:
    return (cython.cast(Py_ssize_t, 1) << bits) // (2 if bits > 20 else 4)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def are_keys_equal(a: p_longlong, b: p_longlong, width: Py_ssize_t) -> cython.bint:
    difference: cython.longlong = 0
    for j in range(width):
        difference |= a[j] ^ b[j]
    return not difference


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def hash_key(key: p_longlong, width: Py_ssize_t) -> ulonglong:
    """Return a multiplicative hash of `key`. Its high bits are the best distributed."""
    multiplier: ulonglong = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio
    hash_value: ulonglong = 0
    for j in range(width):
        hash_value = (hash_value + cython.cast(ulonglong, key[j])) * multiplier
        hash_value ^= hash_value >> 32
    return hash_value * multiplier


@cython.cfunc
def allocate_array(
    row_count: Py_ssize_t, column_count: Py_ssize_t, type_number: cython.int, thread_private: cython.bint = False
) -> Array:
    """Allocate an uninitialized array, 1-D if `column_count` is 0. Holds the GIL unless `thread_private`."""
    if thread_private and row_count >= 1 << 16:
        dimensions = [row_count, column_count] if column_count else [row_count]
        return allocate_pooled_array(dimensions, cnp.PyArray_DescrFromType(type_number))
    shape = cython.declare(cnp.npy_intp[2])
    shape[0], shape[1] = row_count, column_count
    return cnp.PyArray_EMPTY(2 if column_count else 1, shape, type_number, 0)


@cython.cfunc
def get_data_pointer(array: object, type_number: cython.int, min_size: Py_ssize_t) -> cython.p_void:
    """Return the data pointer of a C-contiguous `array` of `type_number` with at least `min_size` elements."""
    has_type: cython.bint = cnp.PyArray_Check(array) and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type_number)
    if not (has_type and cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_SIZE(array) >= min_size):
        raise ValueError(
            f"expected a contiguous {cnp.PyArray_DescrFromType(type_number)} array of size >= {min_size}, "
            f"got {getattr(array, 'dtype', type(array).__name__)} of size {getattr(array, 'size', 'unknown')}"
        )
    return cnp.PyArray_DATA(array)


def remap_codes(codes: Integers, table: Integers) -> None:
    """Compute `codes[:] = table[codes]` without the int64 copy of `codes` that NumPy would make."""
    values = cython.cast(p_int, get_data_pointer(codes, cnp.NPY_INT32, 0))
    mapping = cython.cast(p_int, get_data_pointer(table, cnp.NPY_INT32, 1))
    max_index: cython.uint = len(table) - 1
    count: Py_ssize_t = cnp.PyArray_SIZE(codes)
    with cython.nogil:
        for i in range(count):
            values[i] = mapping[min(cython.cast(cython.uint, values[i]), max_index)]

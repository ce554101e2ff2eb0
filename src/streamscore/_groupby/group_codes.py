"""Dictionary encoding of a batch: rows with equal encoded keys get the same small integer code."""

import enum
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Array, Booleans, Integers, allocate_pooled_array, build_array_in_parallel
from streamscore._conversion.min_max import compute_min_max
from streamscore._groupby.code_kernels import compute_pair_codes, compute_quotients, gather_values
from streamscore._groupby.hash_table import GroupHashTable
from streamscore._groupby.thresholds import MIN_LOOKUP_ROWS, MIN_RANGE_ROWS
from streamscore._threads import get_free_thread_count, map_row_ranges, parallel_map

NULL_KEY = -(2**63)  # the encoded key of a missing value, on every axis
_SAMPLE_ROWS = 1024


class LookupMode(enum.Enum):
    INSERT_ALL = enum.auto()
    FIND = enum.auto()  # an unknown key gets −1
    INSERT_MISSING = enum.auto()  # only the rows that have −1


class GroupCodes(NamedTuple):
    """Row i has the encoded keys `encoded_keys[values[i] − min_code]`, one for each axis.

    The dictionary may contain unused and duplicate entries.
    """

    values: Integers
    min_code: int
    encoded_keys: Integers

    def get_row_indices(self) -> Integers:
        """Return a new array with each row's zero-based dictionary index."""

        def fill_rows(rows: slice, out: Array) -> None:
            np.subtract(self.values[rows], self.min_code, out=out, dtype=np.int64, casting="unsafe")

        return build_array_in_parallel(self.values.shape, np.int64, fill_rows)

    def gather_rows(self, table: Array) -> Array:
        """Return each row's element of `table`, which has one element for each dictionary entry."""
        table = np.ascontiguousarray(table)

        def fill_rows(rows: slice, out: Array) -> None:
            gather_values(table, _to_native_integers(self.values[rows]), self.min_code % 2**32, out)

        return build_array_in_parallel(self.values.shape, table.dtype, fill_rows)

    def with_encoded_keys(self, encoded_keys: Integers) -> "GroupCodes":
        return GroupCodes(self.values, self.min_code, encoded_keys.reshape(-1, 1))

    def with_nulls(self, is_valid: Booleans) -> "GroupCodes":
        """Return the codes of a single axis with `NULL_KEY` in the rows where `is_valid` is false."""
        values = np.where(is_valid, self.get_row_indices(), len(self.encoded_keys))
        return GroupCodes(values, 0, np.vstack([self.encoded_keys, [[NULL_KEY]]]))

    def combine_codes(self, other: "GroupCodes") -> "GroupCodes":
        """Return the codes of the composite key made of these axes and those of `other`."""
        row_count, other_size = len(self.values), len(other.encoded_keys)
        pair_count = len(self.encoded_keys) * other_size
        if _is_dense(pair_count, row_count):
            offset = (self.min_code * other_size + other.min_code) % 2**32

            def fill_rows(rows: slice) -> None:
                major, minor = _to_native_integers(self.values[rows]), _to_native_integers(other.values[rows])
                compute_pair_codes(major, minor, other_size, offset, values[rows])

            values = allocate_pooled_array((row_count,), np.int32)
            map_row_ranges(row_count, fill_rows)
            pairs = GroupCodes(values, 0, np.arange(pair_count).reshape(-1, 1))
        else:
            pairs = encode_integers(self.get_row_indices() * other_size + other.get_row_indices())
        own_indices, other_indices = np.divmod(pairs.encoded_keys[:, 0], other_size)
        key_columns = [self.encoded_keys.take(own_indices, axis=0), other.encoded_keys.take(other_indices, axis=0)]
        return pairs._replace(encoded_keys=np.hstack(key_columns))


def encode_integers(column: Integers) -> GroupCodes:
    """Dictionary-encode an integer column. The encoded keys are its values, as int64."""
    if column.flags.aligned and (len(column) <= _SAMPLE_ROWS or is_sample_dense(column)):
        minimum, maximum = compute_min_max(column)
        # Integers in a dense range serve as their own codes.
        if _is_dense(maximum - minimum, len(column)) and max(-minimum, maximum) < 2**53:
            return GroupCodes(column, minimum, np.arange(minimum, maximum + 1).reshape(-1, 1))
    return encode_key_rows(column.view(np.int64) if column.itemsize == 8 else column.astype(np.int64))


def encode_quotients(column: Integers, divisor: int) -> GroupCodes:
    """Dictionary-encode `column // divisor`, where `column` is int64."""
    minimum, maximum = (end // divisor for end in compute_min_max(column))
    is_exact = (maximum - minimum + 1) * divisor < 2**52 * (divisor & -divisor) and minimum * divisor >= -(2**63)
    if not (is_exact and _is_dense(maximum - minimum, len(column))):
        return encode_key_rows(column // divisor)
    values, offset = allocate_pooled_array((len(column),), np.int32), minimum * divisor
    map_row_ranges(
        len(column), lambda rows: compute_quotients(_to_native_integers(column[rows]), offset, divisor, values[rows])
    )
    return GroupCodes(values, 0, minimum + np.arange(maximum - minimum + 1).reshape(-1, 1))


def _is_dense(value_range: int, row_count: int) -> bool:
    return value_range < row_count // 4 + 16


def _to_native_integers(values: Integers) -> Integers:
    return np.require(values, np.int64 if values.itemsize == 8 else np.int32, ("C", "A"))


def is_sample_dense(column: Integers) -> bool:
    minimum, maximum = compute_min_max(column[:_SAMPLE_ROWS])
    return _is_dense(maximum - minimum, len(column))


def encode_key_rows(encoded_keys: Integers) -> GroupCodes:
    """Dictionary-encode an int64 array of shape (rows,) or (rows, axes) with a hash table."""
    hash_table = GroupHashTable(encoded_keys.shape[1] if encoded_keys.ndim == 2 else 1)
    return GroupCodes(assign_key_ids(hash_table, encoded_keys), 0, hash_table.get_keys())


def assign_key_ids(hash_table: GroupHashTable, keys: Integers, max_threads: int | None = None) -> Integers:
    """Return the id of each row of the int64 array `keys` in the thread-private `hash_table`, inserting new keys."""

    def encode_rows(rows: slice, ids: Integers, mode: LookupMode) -> None:
        if mode is LookupMode.INSERT_MISSING:
            missing_rows = np.flatnonzero(ids < 0)
            ids[missing_rows] = hash_table.get_or_insert_ids(keys[rows].take(missing_rows, axis=0))
        else:
            hash_table.get_or_insert_ids(
                np.require(keys[rows], requirements=("C", "A")), ids, mode is not LookupMode.FIND
            )

    return encode_in_parallel(len(keys), encode_rows, max_threads)


def encode_fixed_width(column: Array) -> tuple[GroupCodes, Array]:
    """Dictionary-encode a column of any fixed-width dtype. Return the codes and the value of each entry."""
    if column.dtype.kind in "iub" or column.itemsize in (1, 2, 4, 8):
        integer_dtype = np.dtype(f"i{column.itemsize}")
        codes = encode_integers(column.view(integer_dtype))
        return codes, codes.encoded_keys[:, 0].astype(integer_dtype, copy=False).view(column.dtype)
    item_size = column.itemsize
    padded = np.zeros((len(column), -(-item_size // 8)), np.int64)
    padded.view(np.uint8)[:, :item_size] = np.ascontiguousarray(column).view(np.uint8).reshape(-1, item_size)
    codes = encode_key_rows(padded)
    return codes, np.ascontiguousarray(codes.encoded_keys.view(np.uint8)[:, :item_size]).view(column.dtype)[:, 0]


def encode_in_parallel(
    row_count: int, encode_rows: Callable[[slice, Integers, LookupMode], object], max_threads: int | None = None
) -> Integers:
    """Return each row's code in a dictionary, assigned in first-occurrence order for any thread count.

    `encode_rows` writes the codes of a row range. In each window of rows, all threads look up the known keys, and then
    one inserts the others.
    """
    codes = allocate_pooled_array((row_count,), np.int32)
    thread_count = min(max_threads or row_count // MIN_RANGE_ROWS, row_count // MIN_LOOKUP_ROWS)
    thread_count = min(thread_count, get_free_thread_count()) if thread_count > 1 else 1
    start = row_count if thread_count < 2 else MIN_LOOKUP_ROWS
    encode_rows(slice(start), codes[:start], LookupMode.INSERT_ALL)
    while start < row_count:
        stop = min(start + max(start // 2, thread_count * MIN_LOOKUP_ROWS), row_count)
        bounds = np.linspace(start, stop, thread_count + 1).astype(np.int64).tolist()
        row_ranges = list(itertools.starmap(slice, itertools.pairwise(bounds)))
        parallel_map(lambda rows: encode_rows(rows, codes[rows], LookupMode.FIND), row_ranges)
        encode_rows(slice(start, stop), codes[start:stop], LookupMode.INSERT_MISSING)
        start = stop
    return codes

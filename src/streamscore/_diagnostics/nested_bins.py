"""Sums in sparse bins that are merged in adjacent pairs whenever there are too many."""

from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Array, Floats, Integers
from streamscore._diagnostics.histogram_kernels import add_to_bins, allocate_cells, compute_float_keys
from streamscore._groupby.hash_table import GroupHashTable

MAX_VALUE_BINS = 2048
_SAMPLE_ROWS = 8192


class NestedBins(NamedTuple):
    """The bin `key` covers the integers from `key << level` to `(key + 1) << level`, and has one row of `sums`."""

    level: int
    keys: Integers  # distinct and ascending
    sums: Floats

    @classmethod
    def from_unsorted(cls, level: int, keys: Integers, sums: Floats, max_bins: int) -> "NestedBins":
        """Return the bins at the finest level, from `level` on, at which there are at most `max_bins`."""
        order = keys.argsort(kind="stable")
        shift = find_shift(keys[order], max_bins)
        keys = keys[order] >> shift
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        merged = np.add.reduceat(sums[order], starts) if len(starts) < len(keys) else sums[order]
        return cls(level + shift, keys[starts], merged)

    def merge(self, other: "NestedBins", max_bins: int) -> "NestedBins":
        if not (len(self.keys) and len(other.keys)):
            return self if len(self.keys) else other
        level = max(self.level, other.level)
        keys = np.concatenate([bins.keys >> min(level - bins.level, 63) for bins in (self, other)])
        return NestedBins.from_unsorted(level, keys, np.concatenate([self.sums, other.sums]), max_bins)


def find_shift(sorted_keys: Integers, max_bins: int) -> int:
    """Return the fewest low bits to drop from `sorted_keys` so that at most `max_bins` distinct keys remain."""
    if len(sorted_keys) <= max_bins:
        return 0
    differing_bits = (sorted_keys[1:] ^ sorted_keys[:-1]).view(np.uint64)
    return int(np.partition(differing_bits, -max_bins)[-max_bins]).bit_length()


def assign_bins(keys: Integers) -> tuple[Integers, Integers]:
    """Return the index of each of `keys` among the distinct keys, and those keys."""
    hash_table = GroupHashTable(1)
    return hash_table.get_or_insert_ids(keys), hash_table.get_keys()[:, 0]


def sample_values(values: Array) -> Array:
    return np.sort(values[:: len(values) // _SAMPLE_ROWS + 1])


def build_value_histogram(values: Floats, others: Floats, weights: Floats | None) -> NestedBins:
    """Return the row count, the weight, and the weighted sums of `values` and of `others`, in bins of `values`.

    The bins nest on the bits of a float, so they are linear within a power of two and logarithmic across powers. They
    depend only on the set of values, and not on how the rows were split.
    """
    level = find_shift(compute_float_keys(sample_values(values), 0), MAX_VALUE_BINS)
    bin_ids, keys = assign_bins(compute_float_keys(values, level))
    sums = allocate_cells(len(keys))
    add_to_bins(bin_ids, values, others, weights, sums)
    return NestedBins.from_unsorted(level, keys, sums, MAX_VALUE_BINS)


def get_value_bounds(histogram: NestedBins) -> tuple[Floats, Floats]:
    """Return the lower bound, which is inclusive, and the upper bound of each bin of `build_value_histogram`."""
    bounds = np.array([histogram.keys, histogram.keys + 1]) << histogram.level
    lower, upper = np.copysign(np.abs(bounds).view(np.float64), bounds)
    return lower, upper

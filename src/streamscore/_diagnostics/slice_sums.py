"""Reads the sums of a slice, which is a range of codes of one feature or of two, out of a diagnostic state."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Floats, Integers
from streamscore._diagnostics.layout import DiagnosticLayout
from streamscore._diagnostics.state import DiagnosticState

_MAX_RANGE_STEPS = 20  # a feature with more bins has ranges that end only at some of its edges
_MIN_RELATIVE_VARIANCE = 1e-12  # below which a variance from sums of squares may be rounding error


class Condition(NamedTuple):
    feature: int
    start: int
    stop: int

    @property
    def codes(self) -> slice:
        return slice(self.start, self.stop)


Slice = tuple[Condition, ...]  # in the order of the features


class CodeRanges(NamedTuple):
    starts: Integers
    stops: Integers
    membership: Floats  # (ranges, codes): 1 for each code of a range, and 0 for the others


@functools.cache
def list_ranges(code_count: int, ordered_count: int, is_coarse: bool) -> CodeRanges:
    """Return each single code, and the ranges of the first `ordered_count` codes.

    If `is_coarse`, keep only the ranges that reach an end, and the aligned ones of 2 or 4 steps.
    """
    step = -(-ordered_count // _MAX_RANGE_STEPS) or 1
    ranges = {(code, code + 1) for code in range(code_count)}
    for start, stop in itertools.combinations([*range(0, ordered_count, step), ordered_count], 2):
        is_aligned = stop - start in (2 * step, 4 * step) and not start % (stop - start)
        if not is_coarse or is_aligned or start == 0 or stop == ordered_count:
            ranges.add((start, stop))
    # Among ranges with equal rows, the first is reported, so list the narrowest first.
    starts, stops = np.array(sorted(ranges, key=lambda codes: (codes[1] - codes[0], codes))).T
    codes = np.arange(code_count)
    return CodeRanges(starts, stops, ((starts[:, None] <= codes) & (codes < stops[:, None])).astype(np.float64))


def format_slice(layout: DiagnosticLayout, conditions: Slice) -> str:
    return ", ".join(layout.features[feature].format_condition(start, stop) for feature, start, stop in conditions)


class LossMoments(NamedTuple):
    """The statistics of the losses of some rows. The variance of their mean is `variance` / `size`."""

    size: Floats  # Kish's effective row count
    weight: Floats
    mean: Floats
    variance: Floats

    @classmethod
    def from_sums(cls, sums: Floats) -> "LossMoments":
        """`sums` has the fields of a cell on its first axis."""
        count, total, squares = sums[:3]
        weight, squared_weights, cross = sums[3:] if len(sums) > 3 else (count, count, total)
        mean, size = total / weight, weight * (weight / squared_weights)
        variance = ((squares - 2 * mean * cross) / squared_weights + mean * mean) * size / (size - 1)
        return cls(size, weight, mean, np.maximum(variance, _MIN_RELATIVE_VARIANCE * mean * mean))


class SliceSums:
    """The sums of one series in some states with equal features. The shape of sums starts with (states, fields)."""

    def __init__(self, sources: Sequence[tuple[DiagnosticState, int]], sign: int = 1) -> None:
        """Read the series with the given index from each state of `sources`. A `sign` of −1 negates its losses."""
        self.layout = layout = sources[0][0].layout
        signs = np.array([1, sign, 1, 1, 1, sign])[: layout.field_count, None]
        self._pair_sums = np.array([state.pair_sums[series].T * signs for state, series in sources])
        code_sums = np.array([state.block_sums[0].sums[:, series].sum(axis=0).T * signs for state, series in sources])
        self._code_sums = np.split(code_sums, layout.code_offsets[1:-1], axis=2)
        self._pair_offsets = dict(zip(layout.feature_pairs, layout.pair_offsets.tolist(), strict=False))

    def get_table(self, features: Sequence[int]) -> Floats:
        """Return the sums for each code of one feature, or for each pair of codes of two ascending features."""
        if len(features) == 1:
            return self._code_sums[features[0]]
        first_count, second_count = (self.layout.features[feature].code_count for feature in features)
        start = self._pair_offsets[features[0], features[1]]
        cells = self._pair_sums[:, :, start : start + first_count * second_count]
        return cells.reshape(*cells.shape[:2], first_count, second_count)

    def split_rows(self, conditions: Slice) -> tuple[Floats, Floats]:
        """Return the sums of the rows in the slice and of the others. Neither is a difference, which could cancel."""
        table = self.get_table([condition.feature for condition in conditions])
        is_inside = np.zeros(table.shape[2:], bool)
        is_inside[tuple(condition.codes for condition in conditions)] = True
        return table[:, :, is_inside].sum(axis=2), table[:, :, ~is_inside].sum(axis=2)

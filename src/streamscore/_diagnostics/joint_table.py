"""Cross-tabulates the conditions of two slices, to find the sums of the rows that are in one and not in the other."""

import itertools
from collections.abc import Sequence

import numpy as np

from streamscore._conversion.arrays import Booleans, Floats
from streamscore._diagnostics.slice_sums import Condition, Slice, SliceSums

_FITTING_ROUNDS = 8
_OFFSET_FACTOR = 4  # times the largest magnitude of a signed mean


class JointTable:
    """The sums in each combination of `conditions`. They are exact for up to two features.

    For more, they are the sums that agree with the table of every pair and have no interaction of a higher order, by
    iterative proportional fitting (Deming and Stephan, 1940).
    """

    def __init__(self, sums: SliceSums, conditions: Sequence[Condition]) -> None:
        self.features = features = sorted({condition.feature for condition in conditions})
        self.is_exact = len(features) <= 2
        # The codes of a feature are pooled into segments, which no condition splits.
        self._starts = {feature: {0} for feature in features}
        for feature, start, stop in conditions:
            self._starts[feature] |= {start, stop} - {sums.layout.features[feature].code_count}
        margins = {pair: self._pool_codes(sums, pair) for pair in itertools.combinations(features, 2)}
        self._cells = self._pool_codes(sums, features) if self.is_exact else self._fit_signed_cells(margins)

    def select_cells(self, conditions: Slice) -> Booleans:
        """Return a mask of the cells that satisfy all of `conditions`."""
        grids = dict(zip(self.features, np.ix_(*map(sorted, self._starts.values())), strict=True))
        mask = np.ones(self._cells.shape[2:], bool)
        for feature, start, stop in conditions:
            mask &= (start <= grids[feature]) & (grids[feature] < stop)
        return mask

    def sum_cells(self, mask: Booleans) -> Floats:
        return np.asarray(self._cells[:, :, mask].sum(axis=2))

    def _pool_codes(self, sums: SliceSums, features: Sequence[int]) -> Floats:
        table = sums.get_table(features)
        for axis, feature in enumerate(features, 2):
            table = np.add.reduceat(table, sorted(self._starts[feature]), axis)
        return table

    def _fit_signed_cells(self, margins: dict[tuple[int, int], Floats]) -> Floats:
        """Fit the cells, after adding to each sum with negative entries a multiple of the row count."""
        means = np.concatenate([(m / m[:, :1]).reshape(*m.shape[:2], -1) for m in margins.values()], axis=2)
        offsets = np.where((means < 0).any(axis=2), _OFFSET_FACTOR * np.nan_to_num(np.abs(means)).max(axis=2), 0)
        cells = np.ones((*offsets.shape, *map(len, self._starts.values())))
        targets = {pair: margin + offsets[:, :, None, None] * margin[:, :1] for pair, margin in margins.items()}
        for _, (pair, target) in itertools.product(range(_FITTING_ROUNDS), targets.items()):
            axes = tuple(axis for axis, feature in enumerate(self.features, 2) if feature not in pair)
            fitted = cells.sum(axis=axes, keepdims=True)
            cells *= target.reshape(fitted.shape) / np.where(fitted > 0, fitted, 1)
        return np.asarray(cells - offsets.reshape(*offsets.shape, *[1] * len(self.features)) * cells[:, :1])

"""Estimates by how much dependent rows inflate the variance of a slice's mean loss less that of the other rows.

Each code's own mean is removed first, so a real difference between codes is not taken for dependence, even in a file
that is sorted by the feature. Dependence that is unrelated to the feature cancels between the slice and the rest.
"""

import numpy as np

from streamscore._conversion.arrays import Floats, Integers
from streamscore._diagnostics.nested_bins import NestedBins
from streamscore._diagnostics.slice_sums import LossMoments, list_ranges
from streamscore._diagnostics.state import DiagnosticState

_COARSE_BLOCK_COUNT = 20  # serial blocks are also merged to this many, for dependence that outlasts a block
_MIN_DEGREES_OF_FREEDOM = 6
_ESTIMATION_MARGIN = 1.4  # (t / z)² at the thresholds of the tests, for an estimate with 30 degrees of freedom


@np.errstate(all="ignore")
def estimate_design_effects(state: DiagnosticState, series: int) -> list[Floats]:
    """Return, for each feature, the design effect of each range of codes at `[start, stop]`. It is at least 1."""
    layout = state.layout
    effects: list[Floats] = [np.ones((feature.code_count, feature.code_count + 1)) for feature in layout.features]
    for partition, blocks in zip(layout.partitions, state.block_sums, strict=False):
        scales = [blocks.sums[:, series]]
        if partition != "cluster":
            scales.append(NestedBins.from_unsorted(0, blocks.keys, scales[0], _COARSE_BLOCK_COUNT).sums)
        for index, feature in enumerate(layout.features):
            starts, stops, membership = list_ranges(feature.code_count, feature.ordered_count, False)
            codes = slice(*layout.code_offsets[index : index + 2])
            tables = (_BlockTable(sums[:, codes].transpose(2, 0, 1)) for sums in scales)
            ratios = [table.compute_variance_ratios(membership, stops - starts) for table in tables]
            effects[index][starts, stops] += _ESTIMATION_MARGIN * np.fmax(np.fmax.reduce(ratios) - 1, 0)
    return effects


class _BlockTable:
    """The sums of one feature, of shape (fields, blocks, codes), and their residuals about the mean of each code."""

    def __init__(self, sums: Floats) -> None:
        self.sums, moments = sums, LossMoments.from_sums(sums.sum(axis=1))
        self.weights, self.squared_weights = sums[3:5] if len(sums) > 3 else (sums[0], sums[0])
        self.shares = _replace_undefined(self.weights / moments.weight)
        self.residuals = sums[1] - self.weights * _replace_undefined(moments.mean)
        self.variances = _replace_undefined(moments.variance)

    def compute_variance_ratios(self, membership: Floats, lengths: Integers) -> Floats:
        """Return the design effect of each range, as the larger of two estimates.

        The variance between blocks assumes no model, but is pooled over the ranges of each length. The variance under
        a random effect for each block is that of the range itself, which a few large blocks may dominate.
        """
        weights = self.weights.sum(axis=0)
        inside, outside = (membership @ weights)[:, None], ((1 - membership) @ weights)[:, None]
        contrasts = _replace_undefined(np.where(membership, outside, -inside) / np.maximum(inside, outside))
        contrasts *= inside * outside > 0
        squared_weights = self.squared_weights.sum(axis=0)
        concentrations = ((contrasts @ self.weights.T) ** 2).sum(axis=1) - contrasts**2 @ squared_weights
        relative_concentrations = concentrations / (contrasts**2 @ (self.variances * squared_weights))
        if _replace_undefined(1 / (self.shares**2).sum(axis=0) - 1).sum() < _MIN_DEGREES_OF_FREEDOM:
            # Each code lies within about one block, so its own mean cannot be told from the effect of that block.
            block_variance = _BlockTable(self.sums.sum(axis=2, keepdims=True)).estimate_block_variance()
            return np.asarray(1 + relative_concentrations * block_variance)
        expected = (self.squared_weights * (1 - 2 * self.shares) + self.shares**2 * squared_weights).sum(axis=0)
        observed = np.bincount(lengths, ((contrasts @ self.residuals.T) ** 2).sum(axis=1))
        pooled = observed / np.bincount(lengths, contrasts**2 @ (self.variances * expected))
        return np.asarray(np.fmax(pooled[lengths], 1 + relative_concentrations * self.estimate_block_variance()))

    def estimate_block_variance(self) -> float:
        """Return the variance of the blocks' effects, by an analysis of variance within each code."""
        weights = self.weights.sum(axis=0)
        degrees_of_freedom = _replace_undefined(self.squared_weights / self.weights).sum(axis=0)
        degrees_of_freedom -= _replace_undefined(self.squared_weights.sum(axis=0) / weights)
        excess = _replace_undefined(self.residuals**2 / self.weights).sum() - self.variances @ degrees_of_freedom
        return float(np.fmax(excess / (weights.sum() - (self.weights * self.shares).sum()), 0))


def _replace_undefined(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0)

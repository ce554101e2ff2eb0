"""The tests of a slice against other rows. A score above 1 is significant, and a larger one ranks higher.

Each takes the sums inside and outside of the slices, of shape (states, fields, ...), their design effects, and the
normal quantile that allows for the number of slices.
"""

from collections.abc import Callable

import numpy as np

from streamscore._conversion.arrays import Booleans, Floats
from streamscore._diagnostics.slice_sums import LossMoments

MIN_SLICE_ROWS = 5
_MIN_T = 3.5
SliceTest = Callable[[Floats, Floats, Floats, float], Floats]


def _pool_variances(inside: LossMoments, outside: LossMoments) -> Floats:
    return (inside.size * inside.variance + outside.size * outside.variance) / (inside.size + outside.size)


def _is_testable(*samples: LossMoments) -> Booleans:
    return np.asarray(np.all([sample.size > MIN_SLICE_ROWS - 1e-6 for sample in samples], axis=0))


def _score_difference(
    inside: LossMoments, outside: LossMoments, design_effect: Floats, quantile: float, scales: tuple[Floats, Floats]
) -> Floats:
    """Test the difference of the means, multiplied by the first of `scales` for z and by the second for t.

    z has the pooled variance, so that a few similar losses do not look significant. t has the slice's own, so that a
    few outliers do not.
    """
    pooled = _pool_variances(inside, outside)
    difference = (inside.mean - outside.mean) / np.sqrt(design_effect)
    z = difference / np.sqrt(pooled * (1 / inside.size + 1 / outside.size))
    t = difference / np.sqrt(inside.variance / inside.size + np.maximum(outside.variance, pooled) / outside.size)
    return np.where(_is_testable(inside, outside), np.minimum(z * scales[0] / quantile, t * scales[1] / _MIN_T), 0)


def score_excess_loss(inside_sums: Floats, outside_sums: Floats, design_effect: Floats, quantile: float) -> Floats:
    """Test for a larger mean loss.

    A mean of positive losses is skewed, so the cube roots of the means are compared (Wilson and Hilferty, 1931).
    """
    inside, outside = LossMoments.from_sums(inside_sums[0]), LossMoments.from_sums(outside_sums[0])
    root, rest_root = np.cbrt(inside.mean), np.cbrt(outside.mean)
    overall_root = np.cbrt((inside_sums[0, 1] + outside_sums[0, 1]) / (inside.weight + outside.weight))
    # The difference of the cube roots over that of the means, relative to the slope of the cube root at some mean.
    secant = 3 / (root * root + root * rest_root + rest_root * rest_root)
    z_scale, t_scale = (np.where(outside.mean >= 0, secant * base * base, 1) for base in (overall_root, root))
    return _score_difference(inside, outside, design_effect, quantile, (z_scale, t_scale))


def score_model_difference(inside_sums: Floats, outside_sums: Floats, design_effect: Floats, quantile: float) -> Floats:
    """Test whether the difference of two losses is larger than both 0 and that in the other rows. The latter ranks."""
    inside, outside = LossMoments.from_sums(inside_sums[0]), LossMoments.from_sums(outside_sums[0])
    contrast, margin = (
        _score_difference(inside, outside._replace(mean=mean), design_effect, quantile, (np.ones(()), np.ones(())))
        for mean in (outside.mean, np.maximum(outside.mean, 0))
    )
    return np.where(margin > 1, contrast, margin)


def score_change(
    sign: float, inside_sums: Floats, outside_sums: Floats, design_effect: Floats, quantile: float
) -> Floats:
    """Test whether a slice moved the overall mean in the direction `sign`, from the second state to the first.

    It does so if its loss changed by another factor than that of the other rows. It also does if its share of the rows
    changed and its loss differs from theirs; of a slice and its complement, that is credited to the smaller.
    """
    inside, inside_was = map(LossMoments.from_sums, inside_sums)
    outside, outside_was = map(LossMoments.from_sums, outside_sums)
    samples = inside, inside_was, outside, outside_was
    dispersions = [sample.variance / sample.mean**2 for sample in samples]
    sizes = [sample.size for sample in samples]
    pooled = np.average(dispersions, axis=0, weights=np.add(sizes, 1e-300))
    log_ratio = np.log(inside.mean / inside_was.mean * outside_was.mean / outside.mean)
    error_z = log_ratio / np.sqrt(design_effect * (np.maximum(dispersions, pooled) / sizes).sum(axis=0))
    error_z = np.where(_is_testable(*samples) & (sign * (inside.mean - inside_was.mean) > 0), sign * error_z, 0)

    whole, whole_was = map(LossMoments.from_sums, inside_sums + outside_sums)
    share, share_was = inside.weight / whole.weight, inside_was.weight / whole_was.weight
    angle_change = 2 * (np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(share_was)))
    share_z = angle_change / np.sqrt(design_effect * (1 / whole.size + 1 / whole_was.size))
    both, rest = inside_sums.sum(axis=0, keepdims=True), outside_sums.sum(axis=0, keepdims=True)
    is_raising = sign * share_z > 0
    level_score = score_excess_loss(
        np.where(is_raising, both, rest), np.where(is_raising, rest, both), design_effect, quantile
    )
    mix_score = np.where(share + share_was <= 1, np.minimum(np.abs(share_z) / quantile, level_score), 0)
    return np.asarray(np.fmax(error_z / quantile, mix_score))

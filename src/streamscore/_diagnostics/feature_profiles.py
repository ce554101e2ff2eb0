"""The ranking metric along each feature, for charts."""

from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Floats
from streamscore._diagnostics.layout import Feature
from streamscore._diagnostics.slice_sums import LossMoments, SliceSums
from streamscore._diagnostics.slice_tables import has_root
from streamscore._diagnostics.state import DiagnosticState


class FeatureProfile(NamedTuple):
    feature: Feature
    row_counts: Floats  # for each code, the largest among the models
    values: Floats  # (models, codes), with NaN where there are no rows


@np.errstate(all="ignore")
def list_feature_profiles(state: DiagnosticState) -> list[FeatureProfile]:
    """Return each feature's profile, starting with the one that explains the most variance of some model's loss."""
    sums, ranked = SliceSums([(state, index) for index in range(len(state.layout.models))]), []
    for index, feature in enumerate(state.layout.features):
        table = sums.get_table([index]).swapaxes(0, 1)
        moments, total = LossMoments.from_sums(table), LossMoments.from_sums(table.sum(axis=2, keepdims=True))
        # Each code with rows adds about 1 to this chi-square by chance.
        excess = np.nansum(moments.size * (moments.mean - total.mean) ** 2 / total.variance - 1, axis=1).max()
        values = np.sqrt(moments.mean) if has_root(state) else moments.mean
        profile = FeatureProfile(feature, table[0].max(axis=0), np.where(np.isfinite(values), values, np.nan))
        ranked.append((-excess, index, profile))
    return [profile for *_, profile in sorted(ranked)]

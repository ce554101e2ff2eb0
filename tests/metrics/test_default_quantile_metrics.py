"""The default metrics of quantile forecasts."""

import numpy as np
import pytest

import streamscore as ss


@pytest.mark.parametrize(
    ("levels", "has_crps"),
    [([0.025, 0.975], False), (np.arange(1, 10) / 10, False), (np.arange(1, 20) / 20, True),
     (np.arange(1, 100) / 100, True), (np.arange(70, 100) / 100, False)],
)  # fmt: skip
def test_crps_is_default_only_for_many_uniform_levels(levels, has_crps):
    assert ("crps" in ss.Accumulator(quantiles=levels).metrics) == has_crps


@pytest.mark.parametrize(("level_count", "has_crps"), [(2, False), (19, True)])
def test_score_has_same_default_as_accumulator(level_count, has_crps):
    quantiles = {(index + 1) / (level_count + 1): "q" for index in range(level_count)}
    assert ("crps" in ss.score({"y": [1], "q": [2]}, "y", quantiles=quantiles).metrics) == has_crps

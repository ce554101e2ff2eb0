"""Wilson intervals of `within` and `coverage`."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import streamscore as ss


def compute_wilson_interval(count, total, degrees_of_freedom):
    return proportion_confint(count, total, 2 * stats.norm.sf(stats.t.ppf(0.975, degrees_of_freedom)), "wilson")


@pytest.mark.parametrize("name", ["within:0.1", "coverage:0.8"])
@pytest.mark.parametrize("proportion", [0, 1])
def test_proportion_has_interval_at_either_end(name, proportion):
    y = np.ones(1024)
    rows = {"y": y, "p": y * proportion, "low": -y, "high": y * proportion}
    interval = ss.score(
        rows, "y", "p", quantiles={0.1: "low", 0.9: "high"}, metrics=[name, "pinball"], intervals=True
    ).get(name)
    assert interval[2:] == pytest.approx(compute_wilson_interval(1024 * proportion, 1024, 16))


@pytest.mark.parametrize(("count", "effective_total"), [(100, 100), (90, 99)])
def test_independent_proportion_matches_wilson_interval(count, effective_total):
    estimate = ss.Estimate("within:0.1", independent=True)
    estimate.update_many(np.ones(100), np.arange(100) < count)
    expected = compute_wilson_interval(count / 100 * effective_total, effective_total, 99)
    assert estimate.get()[2:] == pytest.approx(expected)


def test_proportion_of_one_counts_clusters_instead_of_rows():
    estimate = ss.Estimate("within:0.1")
    estimate.update_many(np.ones(2000), np.ones(2000), cluster=np.arange(2000) % 20)
    assert estimate.get().low < proportion_confint(20, 20, method="wilson")[0]

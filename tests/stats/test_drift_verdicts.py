"""Drift verdicts of metrics that are best at a target, and of constant errors."""

import numpy as np
import pytest
from scipy import stats
from support.cli import invoke_cli

import streamscore as ss

NOISE = np.random.default_rng(0).normal(size=(2, 625))
NOISE -= NOISE.mean(axis=1, keepdims=True)


def score_errors(errors, metric, y=10.0, **options):
    columns = {"y": y + 0 * errors, "p": y + errors}
    return ss.score(columns, "y", "p", metrics=metric, intervals=True, **options)


@pytest.mark.parametrize("metric", ["bias", "residual_mass", "volume_ratio"])
@pytest.mark.parametrize(
    ("reference_bias", "bias", "expected"),
    [(-3, 2.999, "could be noise"), (3, -3.001, "could be noise"), (-3, 1, "better"), (0, -3, "worse"),
     (-3, 0, "better"), (1, -3, "worse")],
)  # fmt: skip
def test_verdict_follows_distance_from_target(metric, reference_bias, bias, expected):
    table = score_errors(NOISE[0] + bias, metric).against(score_errors(NOISE[1] + reference_bias, metric))
    assert table[f"{metric}_verdict"] == [expected]


def test_bias_p_value_matches_welch_test_of_magnitudes():
    errors, reference_errors = NOISE[0, :100] + 2.7, NOISE[1, :100] - 3
    current, reference = (score_errors(values, "bias", independent=True) for values in (errors, reference_errors))
    expected = stats.ttest_ind(errors, -reference_errors, equal_var=False).pvalue
    assert current.against(reference)["bias_p"][0] == pytest.approx(expected, rel=1e-9)


def test_coverage_at_same_distance_from_level_is_not_significant():
    def score_coverage(percent):
        columns = {"y": np.random.default_rng(0).permutation(5000) % 100, "low": [0] * 5000, "high": [percent] * 5000}
        return ss.score(columns, "y", quantiles={0.1: "low", 0.9: "high"}, metrics="coverage:0.8", intervals=True)

    assert score_coverage(88.5).against(score_coverage(69.5))["coverage:0.8_verdict"] == ["could be noise"]


@pytest.mark.parametrize("slope", [-0.5, 1])
def test_covariance_changes_without_direction(slope):
    current, reference = (score_errors(factor * NOISE[0], "covariance", NOISE[0]) for factor in (slope, 0))
    assert current.against(reference)["covariance_verdict"] == ["changed"]


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("metric", ["mae", "mse", "rmse", "bias", "mape"])
@pytest.mark.parametrize(("error", "expected"), [(1, "could be noise"), (2, "worse"), (0, "better")])
def test_constant_errors_have_verdict(error, expected, metric, independent):
    current, reference = (score_errors(np.full(100, value), metric, independent=independent) for value in (error, 1))
    assert current.against(reference)[f"{metric}_verdict"] == [expected]


@pytest.mark.parametrize("error", [0, 1])
def test_identical_constant_errors_pass_drift_rule(error, tmp_path):
    state = tmp_path / "s.json"
    score_errors(np.full(100, error), "mae,r2", np.arange(100)).save(state)
    assert invoke_cli("merge", state, "--against", state, "--fail-if", "mae=worse", "--fail-if", "r2=worse")[0] == 0


def test_rounding_of_constant_errors_is_not_drift():
    current, reference = (score_errors(np.full(100, 0.1), "mae", y) for y in (1000.0, 3.0))
    assert current.against(reference)["mae_verdict"] == ["could be noise"]


def test_small_constant_sample_is_not_certain():
    reference = score_errors(5.0 * (np.random.default_rng(0).random(10_000) < 0.05), "within:0.1")
    assert score_errors(np.zeros(16), "within:0.1").against(reference)["within:0.1_verdict"] == ["could be noise"]


def test_too_few_constant_errors_have_no_verdict():
    scorer = score_errors(np.ones(3), "mae")
    assert scorer.against(scorer)["mae_verdict"] == ["too few rows"]


def test_empty_grouped_scorers_have_no_verdicts():
    scorer = ss.Grouped("mae", intervals=True)
    assert scorer.against(scorer)["mae_verdict"] == []

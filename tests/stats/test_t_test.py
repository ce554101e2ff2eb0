"""Intervals and comparisons with `independent=True`, which use the exact t-test."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests
from support.model_samples import make_model_predictions
from support.oracle import P, Y, row_partitions

import streamscore as ss


@given(st.integers(0, 2**32), st.integers(3, 2500), st.data())
def test_comparison_matches_scipy_for_any_split(seed, row_count, data):
    (y, p), partials = make_model_predictions(seed, row_count), []
    for row_slice in data.draw(row_partitions(row_count)):
        partials.append(ss.Comparison(["a", "b", "c"], "mse", independent=True))
        if row_slice.stop - row_slice.start > 20:
            partials[-1].update_many(y[row_slice], p[row_slice])
        else:
            for target, row in zip(y[row_slice], p[row_slice].to_dict("records"), strict=True):
                partials[-1].update(target, row)
    comparison = ss.from_dict(pickle.loads(pickle.dumps(sum(partials))).to_dict())
    losses = {model: ((y - p[model]) ** 2).to_numpy() for model in p}
    assert list(comparison.ranking()) == sorted(losses, key=lambda model: losses[model].mean())
    pairs = comparison.result(0.9)
    for actual in [*pairs, comparison.difference("c", "a", 0.9)]:
        expected = stats.ttest_rel(losses[actual.first], losses[actual.second])
        assert actual.p_value == pytest.approx(expected.pvalue, rel=1e-9)
        assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval(0.9), rel=1e-9)
    significant, adjusted, *_ = multipletests([pair.p_value for pair in pairs], 0.1, "holm")
    assert [pair.p_adjusted for pair in pairs] == pytest.approx(adjusted)
    assert [pair.significant for pair in pairs] == list(significant)


def test_estimate_matches_scipy():
    y, p = make_model_predictions(0, 700_000)
    estimate = ss.Estimate(["mse", "rmse", "bias", ss.custom("high", lambda y, p: p > y)], independent=True)
    estimate.update_many(y, p["a"])
    for name, losses in {"mse": (y - p["a"]) ** 2, "bias": p["a"] - y, "high": 1.0 * (p["a"] > y)}.items():
        interval = stats.ttest_1samp(losses, 0).confidence_interval()
        assert estimate.get(name) == pytest.approx((losses.mean(), stats.sem(losses), *interval), rel=1e-10)
    mse, rmse = estimate.get("mse"), estimate.get("rmse")
    assert (rmse.low**2, rmse.high**2, 2 * rmse.value * rmse.standard_error) == pytest.approx((*mse[2:], mse[1]))


@pytest.mark.parametrize(("weighted", "row_count"), [(False, 300), (True, 3000)])
def test_simulated_coverage_matches_confidence_level(weighted, row_count):
    # Unequal weights reduce the effective sample size; a t interval of a skewed loss needs several hundred rows.
    rng, is_covered = np.random.default_rng(1), []
    for _ in range(2000):
        errors, w = rng.normal(size=(row_count, 2)) * [2, 3], rng.lognormal(size=row_count) if weighted else None
        estimate, comparison = (
            ss.Estimate(["mae", "rmse"], independent=True),
            ss.Comparison(["a", "b"], "mae", independent=True),
        )
        estimate.update_many(np.zeros(row_count), errors[:, 0], w)
        comparison.update_many(np.zeros(row_count), errors, w)
        true_values = (2 * math.sqrt(2 / math.pi), 2, -math.sqrt(2 / math.pi))
        intervals = (*estimate.result().values(), comparison.difference("a", "b"))
        is_covered.append(
            [
                interval.low < true_value < interval.high
                for interval, true_value in zip(intervals, true_values, strict=True)
            ]
        )
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95] * 3, abs=0.02)


def test_estimate_is_invariant_to_weight_scale():
    unweighted, scaled = ss.Estimate(independent=True), ss.Estimate(independent=True)
    unweighted.update_many(Y, P)
    scaled.update_many(Y, P, [1e-6] * 4)
    assert scaled.get("mse") == pytest.approx(unweighted.get("mse"), rel=1e-14)


def test_comparison_skips_rows_missing_for_any_model():
    comparison = ss.Comparison(["a", "b"], "mae", missing="skip", independent=True)
    comparison.update_many([0, 0, 0, 0], {"a": [1, 2, 100, 7], "b": [2, 4, None, 7]}, [1, 1, 1, 0])
    assert (comparison.n, comparison.difference("a", "b").value) == (2, -1.5)
    assert comparison.accumulator.skipped.tolist() == [1, 1]


def test_single_row_gives_undefined_interval():
    estimate = ss.Estimate(["mape", "mae"], independent=True)
    estimate.update(0, 1)
    assert np.isnan([*estimate.get("mape"), *estimate.get("mae")[1:]]).all()


def test_identical_models_are_not_significantly_different():
    comparison = ss.Comparison(["a", "b"], "within:0.1", independent=True)
    comparison.update_many(Y, {"a": P, "b": P})
    assert (comparison.result()[0].value, comparison.result()[0].significant) == (0, False)


def test_rmse_comparison_uses_mse_test():
    y, p = make_model_predictions(3, 500)
    rmse_comparison, mse_comparison = (ss.Comparison(["a", "b"], name, independent=True) for name in ("rmse", "mse"))
    for comparison in (rmse_comparison, mse_comparison):
        comparison.update_many(y, p)
    losses = [((y - p[model]) ** 2).to_numpy() for model in "ab"]
    actual = rmse_comparison.difference("a", "b")
    assert actual.value == pytest.approx(np.sqrt(losses[0].mean()) - np.sqrt(losses[1].mean()), rel=1e-12)
    assert actual.p_value == pytest.approx(stats.ttest_rel(*losses).pvalue, rel=1e-9)
    assert actual.low / actual.value == pytest.approx(
        mse_comparison.result()[0].low / mse_comparison.result()[0].value, rel=1e-9
    )


def test_models_merge_by_name():
    y, p = make_model_predictions(4, 400)
    first, second = ss.Comparison(["a", "b", "c"], independent=True), ss.Comparison(["c", "a", "b"], independent=True)
    first.update_many(y[:150], p[:150])
    second.update_many(y[150:], p[150:])
    for actual in (first + second).result():
        expected = stats.ttest_rel((y - p[actual.first]) ** 2, (y - p[actual.second]) ** 2)
        assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval(), rel=1e-9)


@pytest.mark.parametrize(
    ("p", "w", "message"),
    [
        ({"a": P, "b": [1, 2, None, 4]}, None, "missing .* at row 2"),
        ({"a": P, "b": P}, [1, 1, -1, 1], "negative .* at row 2"),
        ({"a": P, "b": [1, 2, 1e100, 4]}, None, "overflow"),
        ({"a": P}, None, "must have"),
        ({"a": P, "b": P[1:]}, None, "differ in length"),
    ],
)
def test_rejected_batch_leaves_state_unchanged(p, w, message):
    comparison = ss.Comparison(["a", "b"], independent=True)
    comparison.update(1, [2, 3])
    before = comparison.to_dict()
    with pytest.raises(ValueError, match=message):
        comparison.update_many(Y, p, w)
    assert comparison.to_dict() == before

"""Jackknife intervals and significance tests for serially correlated or clustered rows."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from river import datasets
from scipy import fft, stats
from support.oracle import P, Y, row_partitions
from support.references import REFERENCES, make_positive_data
from support.simulation import (
    generate_clustered_errors,
    generate_independent_errors,
    generate_overlapping_errors,
    make_autoregressive_generator,
    simulate_coverage,
    simulate_rejection_rate,
)

import streamscore as ss

SMOOTH_METRICS = [name for name in REFERENCES if name not in ("max_error", "nrmse:range")]
DEPENDENT_ERROR_GENERATORS = [
    make_autoregressive_generator(0.9),
    generate_overlapping_errors,
    generate_clustered_errors,
]


def make_estimate(metrics, y, p, **options):
    estimate = ss.Estimate(metrics, n_features=2)
    estimate.update_many(y, p, **options)
    return estimate


def compute_cosine_standard_error(losses):
    """Return the standard error of the mean from the 16 lowest DCT frequencies of 128 block means."""
    means = losses.reshape(128, -1).mean(axis=1)
    return np.sqrt(np.mean(fft.dct(means, norm="ortho")[1:17] ** 2) / 128)


def test_standard_error_matches_cosine_estimator_across_rows_batches_and_merges():
    y, p = np.zeros(2048), make_autoregressive_generator(0.8)(np.random.default_rng(0), 2048)
    by_row = ss.Estimate("mae", n_features=2)
    for row in zip(y, p, strict=True):
        by_row.update(*row)
    merged = sum(pickle.loads(pickle.dumps(make_estimate("mae", y[:256], chunk))) for chunk in p.reshape(8, -1))
    value, standard_error = np.abs(p).mean(), compute_cosine_standard_error(np.abs(p))
    factor = np.exp(stats.t.ppf(0.95, 16) * standard_error / value)
    skewness = stats.skew(np.abs(p).reshape(128, -1).mean(axis=1)) / np.sqrt(128)
    for estimate in (by_row, make_estimate("mae", y, p), ss.from_dict(merged.to_dict())):
        assert estimate.get(level=0.9) == pytest.approx(
            (value, standard_error, value / factor, value * factor ** (1 + 2 * skewness)), rel=1e-10
        )


@pytest.mark.parametrize("name", SMOOTH_METRICS)
def test_standard_error_matches_reference_jackknife(name):
    y, p, _ = make_positive_data(0, 128 * 4)
    metric, block_ids = REFERENCES[name].numpy, np.arange(len(y)) // 4
    jackknife_deltas = np.array([metric(y, p) - metric(y[block_ids != i], p[block_ids != i]) for i in range(128)])
    actual = make_estimate(name, y, p).get()
    assert actual.standard_error == pytest.approx(127 * compute_cosine_standard_error(jackknife_deltas), rel=1e-8)
    assert actual.low < actual.value < actual.high


@given(st.integers(300, 5000), st.data())
def test_jackknife_blocks_stay_bounded_and_ordered_for_any_split(row_count, data):
    p = np.arange(row_count, dtype=float)
    total = ss.Estimate("mae", n_features=2)
    for row_slice in data.draw(row_partitions(row_count)):
        if data.draw(st.booleans()):
            total.update_many(0 * p[row_slice], p[row_slice])
        else:
            total.merge(make_estimate("mae", 0 * p[row_slice], p[row_slice]))
    blocks = np.array(total.to_dict()["parts"])
    assert (32 <= len(blocks) <= 128, blocks[:, 1].sum()) == (True, row_count)
    assert np.all(np.diff(blocks[:, 5] / blocks[:, 1]) > 0)


def test_standard_errors_are_close_to_statsmodels_on_real_data():
    days = list(datasets.TrumpApproval())
    y, p = np.array([y for _, y in days]), np.array([x["gallup"] for x, _ in days])
    fit, months = sm.OLS(np.abs(y - p), np.ones(len(y))).fit, np.arange(len(y)) // 30
    serial, clustered = (
        fit(cov_type="HAC", cov_kwds={"maxlags": 45}),
        fit(cov_type="cluster", cov_kwds={"groups": months}),
    )
    assert make_estimate("mae", y, p).get().standard_error == pytest.approx(serial.bse[0], rel=0.2)
    assert make_estimate("mae", y, p, cluster=months).get().standard_error == pytest.approx(clustered.bse[0], rel=0.2)
    assert serial.bse[0] > 2 * fit().bse[0]


def test_clustered_estimate_is_independent_of_key_type_and_row_order():
    rng = np.random.default_rng(1)
    p, users = generate_clustered_errors(rng, 2000), np.arange(2000) % 100
    by_row, order = ss.Estimate("mae", n_features=2), rng.permutation(2000)
    for row in order[:700]:
        by_row.update(0, p[row], cluster=f"{users[row]}.0")
    merged = ss.from_dict(by_row.to_dict()) + make_estimate(
        "mae", 0 * p[700:], p[order[700:]], cluster=users[order[700:]]
    )
    assert merged.get() == pytest.approx(make_estimate("mae", 0 * p, p, cluster=users).get(), rel=1e-11)
    with pytest.raises(ValueError, match="some rows have a cluster and others have none"):
        merged.update(0, 1)
    with pytest.raises(ValueError, match="some rows have a cluster and others have none"):
        make_estimate("mae", Y, P).merge(merged)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"p": np.arange(15)}, "at least 16 rows"),
        ({"p": np.arange(900), "cluster": np.arange(900) % 5}, "at least 8 clusters"),
        ({"p": np.arange(900), "w": 10.0 ** np.arange(-898, 2).clip(-9)}, "most of the weight"),
        ({"p": np.full(900, 0.1)}, "do not differ"),
    ],
)
def test_insufficient_data_gives_undefined_interval_with_reason(options, reason):
    estimate = make_estimate("mae", 0 * options["p"], **options)
    assert np.isnan(estimate.get()).tolist() == [False, True, True, True]
    assert reason in estimate.why()
    assert reason in estimate.table().why("mae_low")


@pytest.mark.parametrize("name", ["rmsle", "wmape", "r2", "within:0.1"])
def test_comparison_ranks_by_first_rankable_metric(name):
    y = np.tile([1.0, 1000.0], 200) + np.random.default_rng(0).random(400)
    p = {"relative": y * 1.05, "absolute": y + 5}
    comparison = ss.Comparison(list(p), ["bias", name, "mse"])
    comparison.update_many(y, p)
    best = "relative" if name in ("rmsle", "within:0.1") else "absolute"
    assert (comparison.loss, next(iter(comparison.ranking())), comparison.result()[0].first) == (name, best, best)
    assert comparison.table()["pred"][0] == best


@pytest.mark.parametrize("metrics", ["median_ae", ["max_error", "mse"], "bias"])
def test_comparison_rejects_unrankable_metric(metrics):
    with pytest.raises(ValueError, match=r"cannot be tested|cannot rank"):
        ss.Comparison(["a", "b"], metrics)


def test_comparison_table_uses_rows_complete_for_all_models():
    comparison = ss.Comparison(["a", "b"], "mae", missing="skip")
    comparison.update_many([0, 0, 0], {"a": [1, 2, 100], "b": [2, 4, None]})
    comparison.update(0, [100, np.nan])
    assert [(row["pred"], row["n"], row["skipped"], row["mae"]) for row in comparison.table()] == [
        ("a", 2, 2, 1.5),
        ("b", 2, 2, 3),
    ]


@pytest.mark.parametrize("looks", ["one", "many"])
def test_interval_bound_is_zero_at_level_of_p_value(looks):
    comparison = ss.Comparison(["a", "b"], "mae", looks=looks)
    comparison.update_many(np.zeros(3000), np.random.default_rng(2).normal(size=(3000, 2)) * [1, 1.1])
    (actual,) = comparison.result()
    assert comparison.result(1 - actual.p_value)[0].high == pytest.approx(0, abs=1e-9)
    assert ("however often" in comparison.assumption) == (looks == "many")


@pytest.mark.parametrize("row_count", [100, 2000])
def test_coverage_of_independent_rows(row_count):
    (coverage_rates, width), (_, t_test_width) = (
        simulate_coverage(generate_independent_errors, row_count, 600, independent=flag) for flag in (False, True)
    )
    assert min(coverage_rates.values()) >= 0.92
    assert row_count < 2000 or width["mae"] <= 1.1 * t_test_width["mae"]


@pytest.mark.parametrize("generate_errors", DEPENDENT_ERROR_GENERATORS)
def test_coverage_of_dependent_rows(generate_errors):
    assert min(simulate_coverage(generate_errors, 2000, 600)[0].values()) >= 0.9


@pytest.mark.parametrize("generate_errors", [generate_independent_errors, *DEPENDENT_ERROR_GENERATORS])
def test_false_positive_rate_is_bounded_for_equal_models(generate_errors):
    assert simulate_rejection_rate(generate_errors, 2000, 600, looks="one") <= 0.08
    assert simulate_rejection_rate(generate_errors, 2000, 150, look_count=100) <= 0.06


def test_comparison_detects_worse_model():
    assert simulate_rejection_rate(generate_independent_errors, 2000, 300, error_ratio=1.15) >= 0.9

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.oracle import P, Y, iter_rows, row_partitions, select_rows
from support.references import FEATURE_COUNT, REFERENCES, compute_reference_metrics, make_positive_data
from support.scoring import assert_metrics_close, make_accumulator

import streamscore as ss
from streamscore._metrics import forecasts, hydrology
from streamscore._metrics.registry import REGISTRY

METRIC_NAMES = list(REFERENCES)
EXTREMUM_METRICS = ["max_error", "nrmse:range"]
SMOOTH_METRICS = [name for name in METRIC_NAMES if name not in EXTREMUM_METRICS]


def test_every_metric_has_a_reference():
    # Quantile, forecast and hydrology metrics are checked against references in other test modules.
    covered = {*METRIC_NAMES, *(name.partition(":")[0] for name in METRIC_NAMES)}
    assert set(REGISTRY) - covered == {
        "median_ae",
        "quantile_ae",
        *(metric.name for metric in (*forecasts.METRICS, *hydrology.METRICS)),
    }


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_metric_matches_definition_numpy_and_sklearn(name):
    y, p, w = make_positive_data(0, 200)
    unweighted, weighted = (
        make_accumulator(name, y, p, weights, n_features=FEATURE_COUNT).result() for weights in (None, w)
    )
    assert_metrics_close(unweighted, compute_reference_metrics([name], y, p))
    assert_metrics_close(weighted, compute_reference_metrics([name], y, p, w))
    assert_metrics_close(unweighted, {name: REFERENCES[name].numpy(y, p)})
    if sklearn_metric := REFERENCES[name].sklearn:
        assert_metrics_close(
            weighted, {name: sklearn_metric(y, p) if name == "max_error" else sklearn_metric(y, p, sample_weight=w)}
        )


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(5, 120), st.data())
def test_any_split_matches_definition(seed, row_count, data):
    columns, shards = make_positive_data(seed, row_count), []
    for row_slice in data.draw(row_partitions(row_count)):
        shard = ss.Grouped(METRIC_NAMES, n_features=FEATURE_COUNT)
        if data.draw(st.booleans()):
            shard.update_many(np.arange(row_count)[row_slice] % 3, *select_rows(columns, row_slice))
        else:
            for row in iter_rows(*select_rows(columns, row_slice)):
                shard.update(0, *row)
        shards.append(ss.from_dict(shard.to_dict()))
    assert_metrics_close(sum(shards).total().result(), compute_reference_metrics(METRIC_NAMES, *columns))


@pytest.mark.parametrize("ratio_exponent", [1e-12, 1e-6, 1e-3, 30])
def test_metrics_are_accurate_for_tiny_and_huge_errors(ratio_exponent):
    y, p, w = make_positive_data(1, 100)
    y, p = y * 1e3, y * 1e3 * (p / y) ** ratio_exponent
    names = [name for name in METRIC_NAMES if name not in ("within:0.25", "bias")]
    assert_metrics_close(
        make_accumulator(names, y, p, w, n_features=FEATURE_COUNT).result(), compute_reference_metrics(names, y, p, w)
    )


def test_moments_are_accurate_at_large_offset():
    y, p, w = make_positive_data(2, 3000)
    names = ["pearson", "concordance", "kge", "kge2012", "explained_variance", "nrmse:range", "poisson", "msle"]
    halves = [
        make_accumulator(names, *select_rows((y + 1e11, p + 1e11, w), row_slice))
        for row_slice in (slice(7), slice(7, None))
    ]
    assert_metrics_close(sum(halves).result(), compute_reference_metrics(names, y + 1e11, p + 1e11, w), 1e-14)


@pytest.mark.parametrize("window", [6, 40])
def test_rolling_curve_matches_definition(window):
    y, p, w = make_positive_data(3, 400)
    curve = ss.Rolling(METRIC_NAMES, window, n_features=FEATURE_COUNT).curve(y, p, w=w)
    for row in (window, 300, 333):
        expected = compute_reference_metrics(METRIC_NAMES, *select_rows((y, p, w), slice(row + 1 - window, row + 1)))
        assert_metrics_close({name: values[row] for name, values in curve.items()}, expected)


@pytest.mark.parametrize("half_life", [6, 40])
def test_fading_matches_definition(half_life):
    y, p, w = make_positive_data(3, 400)
    names = [name for name in SMOOTH_METRICS if name not in ("rse", "adj_r2")]
    fading = ss.Fading(names, half_life=half_life)
    fading.update_many(y, p, w)
    assert_metrics_close(
        fading.result(), compute_reference_metrics(names, y, p, w * 0.5 ** (np.arange(400)[::-1] / half_life))
    )


def test_zero_target_makes_mape_undefined_and_suggests_wmape():
    accumulator = make_accumulator(["mape", "wmape"], [0, 0, 10], [5, 5, 5])
    assert (math.isnan(accumulator.get("mape")), accumulator.get("wmape")) == (True, 1.5)
    assert "wmape" in accumulator.why("mape")


def test_negative_values_make_only_msle_undefined():
    accumulator = ss.from_dict(make_accumulator(["mse", "r2", "msle"], [-3, 1], [-2, 1]).to_dict())
    assert accumulator.result() == pytest.approx({"mse": 0.5, "r2": 0.875, "msle": math.nan}, nan_ok=True)


def test_pearson_matches_known_value():
    assert make_accumulator("pearson", Y, P).get() ** 2 == pytest.approx(169 / 175, abs=1e-15)


@pytest.mark.parametrize("name", [name for name in METRIC_NAMES if "tweedie" in name] + ["poisson", "gamma", "msle"])
@pytest.mark.parametrize("row", [(0, 2), (-0.5, 2), (2, 0), (2, -0.5), (-1, 1), (-3, -3)])
def test_metric_domains_match_sklearn(name, row):
    y, p = [row[0], 5, 7], [row[1], 4, 9]
    try:
        expected = REFERENCES[name].sklearn(y, p)
    except ValueError:
        expected = math.nan
    actual = make_accumulator([name, "mae"], y, p)
    assert actual.get(name) == pytest.approx(expected, rel=1e-13, nan_ok=True)
    assert (actual.why(name) is None, actual.why("mae")) == (not math.isnan(expected), None)


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_non_finite_values_are_detected_for_every_metric(name):
    y, p, _ = make_positive_data(6, 50)
    for column in (0, 1):
        columns = [np.append(y, 1), np.append(p, 1)]
        columns[column][-1] = np.nan
        assert (
            make_accumulator(name, *columns, n_features=2, missing="skip").result()
            == make_accumulator(name, y, p, n_features=2).result()
        )
        columns[column][-1] = np.inf
        with pytest.raises(ss.BadRow, match="infinite at row 50"):
            make_accumulator(name, *columns, n_features=2)


def test_rolling_metric_recovers_after_out_of_domain_row():
    y = np.ones(600)
    y[300] = 0
    assert np.flatnonzero(np.isnan(ss.Rolling("mape", 50).curve(y, y + 1)["mape"])).tolist() == list(range(300, 350))


def test_accumulator_stores_only_required_sums():
    assert ss.Accumulator(["mse", "rmse", "sse"]).to_dict()["fields"][4:] == ["sum:squared_error", "sum:squared_error+"]

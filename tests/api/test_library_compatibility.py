"""Compatibility with scikit-learn and permetrics, and features that users of other metric libraries expect."""

import inspect
import math
import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from permetrics import RegressionMetric
from sklearn import metrics as sk
from sklearn.linear_model import PoissonRegressor
from support.references import HighPrecisionRows, make_positive_data, sqrt

import streamscore as ss
from streamscore import river
from streamscore._metrics import hydrology
from streamscore._metrics.registry import REGISTRY

Y, P, W = make_positive_data(0, 200)
SKLEARN_FUNCTION_NAMES = [
    metric.external_names.sklearn for metric in REGISTRY.values() if metric.external_names.sklearn
]


@pytest.mark.parametrize("name", SKLEARN_FUNCTION_NAMES)
def test_function_is_compatible_with_sklearn(name):
    function, sklearn_function = pickle.loads(pickle.dumps(getattr(ss, name))), getattr(sk, name)
    parameters = inspect.signature(sklearn_function).parameters
    assert parameters.keys() <= inspect.signature(function).parameters.keys()
    options = {
        key: value for key, value in {"sample_weight": W, "alpha": 0.9, "power": 1.5}.items() if key in parameters
    }
    tolerance = 1e-12
    assert function(Y, P) == pytest.approx(sklearn_function(Y, P), rel=tolerance)
    assert function(Y, P, **options) == pytest.approx(sklearn_function(Y, P, **options), rel=tolerance)
    features = np.log(P)[:, None]
    model = PoissonRegressor().fit(features, Y)
    expected = sk.make_scorer(sklearn_function)(model, features, Y)
    assert sk.make_scorer(function)(model, features, Y) == pytest.approx(expected, rel=tolerance)
    with pytest.raises(TypeError, match="squared"):
        function(Y, P, squared=False)


@pytest.mark.parametrize("weights", [None, [1, 1, 1, 1], [0.1, 0.2, 0, 0.3], [5, 1, 1, 1]])
@pytest.mark.parametrize("multioutput", ["raw_values", "uniform_average", [1, 3]])
def test_median_absolute_error_is_exact(weights, multioutput):
    y, p = np.array([[1, 9], [2, 0], [3, 7], [4, 1]], np.uint8), np.full((4, 2), 8, np.uint8)
    options = {"sample_weight": weights, "multioutput": multioutput}
    expected = sk.median_absolute_error(y.astype(float), p.astype(float), **options)
    assert ss.median_absolute_error(y, p, **options) == pytest.approx(expected, rel=1e-15)


def test_median_absolute_error_ignores_rows_of_weight_zero():
    assert ss.median_absolute_error([1, None, 5], [2, 0, 2], sample_weight=[1, 0, 1]) == 2


@pytest.mark.parametrize("name", ["r2_score", "explained_variance_score"])
@pytest.mark.parametrize("multioutput", ["raw_values", "uniform_average", "variance_weighted"])
def test_force_finite_matches_sklearn(name, multioutput):
    y, p = np.array([[1, 1, 1], [1, 1, 3]]), np.array([[1, 1, 1], [1, 2, 2]])
    for columns in (slice(2), slice(3)):
        actual = getattr(ss, name)(y[:, columns], p[:, columns], multioutput=multioutput, force_finite=True)
        assert actual == pytest.approx(getattr(sk, name)(y[:, columns], p[:, columns], multioutput=multioutput))


def test_hydrology_metrics_match_permetrics():
    scores = ss.Accumulator([metric.name for metric in hydrology.METRICS])
    scores.update_many(Y, P)
    for metric in hydrology.METRICS:
        expected = getattr(RegressionMetric(Y, P), metric.external_names.permetrics)()
        assert scores.get(metric.name) == pytest.approx(expected, rel=1e-11), metric.name


def test_weighted_hydrology_metrics_match_definitions_after_reset():
    scores = ss.Accumulator([metric.name for metric in hydrology.METRICS])
    scores.update_many(Y, P)
    scores.reset()
    scores.update_many(Y, P, W)
    rows = HighPrecisionRows(Y, P, W)
    nse, target_range = 1 - rows.mse / rows.var_y, rows.max(lambda y, p: y) + rows.max(lambda y, p: -y)
    expected = [
        1 / (2 - nse),
        (1 - sqrt(rows.mse) / target_range + nse) / 2,
        rows.p / rows.y,
        rows.p / rows.y - 1,
        rows.cov,
        rows.r**2,
    ]
    assert list(scores.result().values()) == pytest.approx(list(map(float, expected)), rel=1e-12)


@pytest.mark.parametrize(
    ("factory", "update"),
    [
        (ss.Accumulator, lambda scores, x: scores.curve([x, 2], [2, 3], 3)),
        (lambda: ss.Rolling(window=5), lambda scores, x: scores.update([x, 1], [2, 3])),
        (lambda: ss.Rolling(window="1h"), lambda scores, x: scores.update(x, 2, t=datetime(2000 + x, 1, 1))),
        (lambda: ss.Fading(half_life=5), lambda scores, x: scores.update(x, 2)),
        (lambda: ss.Fading(half_life="1h"), lambda scores, x: scores.update(x, 2, t=datetime(2000 + x, 1, 1))),
        (lambda: ss.Grouped(by="shop"), lambda scores, x: scores.update(str(x), x, 2)),
        (lambda: ss.Timeline(step="1d"), lambda scores, x: scores.update(x, 2, t=datetime(2000 + x, 1, 1))),
        (lambda: ss.Comparison(["a", "b"]), lambda scores, x: scores.update(x, [2, 3])),
    ],
)
def test_reset_restores_initial_state(factory, update):
    reset_scorer, new_scorer = factory(), factory()
    update(reset_scorer, 9)
    reset_scorer.reset()
    for scores in (reset_scorer, new_scorer):
        update(scores, 1)
    assert reset_scorer.to_dict() == new_scorer.to_dict()


def test_per_output_weights_match_sklearn():
    y, p, w = (pd.DataFrame({"u": x[:100], "v": x[100:]}) for x in (Y, P, W))
    expected = [sk.r2_score(y[name], p[name], sample_weight=w[name]) for name in y]
    accumulator, grouped, timeline = ss.Accumulator("r2"), ss.Grouped("r2"), ss.Timeline("r2", "1d")
    accumulator.update(y.iloc[0], p.iloc[0], w.iloc[0][::-1])
    accumulator.update_many(y[["v", "u"]][1:], p[1:][["v", "u"]], w[1:])
    grouped.update_many(np.arange(100) % 7, y, p, w.to_numpy())
    timeline.update_many(y, p, w, t=pd.date_range("2025", periods=100, freq="h"))
    for scores in (accumulator, grouped.total(), timeline.total()):
        assert scores.get() == pytest.approx(expected, rel=1e-12)
    assert ss.Rolling("r2", 100).curve(y, p, 100, w)["r2"][0] == pytest.approx(expected, rel=1e-12)


def test_zero_weight_for_some_outputs_raises_and_missing_weight_skips():
    scores = ss.Accumulator("mae", missing="skip")
    with pytest.raises(ss.BadRow, match="is 0 for only some outputs"):
        scores.update([0, 0], [1, 1], [0, 1])
    scores.update_many([[0, 0]] * 3, [[1, 1], [3, 3], [9, 9]], [[None, 1], [1, 1], [0, 0]])
    assert (scores.get().tolist(), scores.skipped.tolist()) == ([3, 2], [1, 0])


def test_comparison_rejects_per_output_weights():
    with pytest.raises(ValueError, match="one weight for each row"):
        ss.Comparison(["a", "b"]).update(0, [1, 2], [1, 2])


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        (river.MAE, {}),
        (lambda **missing: river.RSE(0, False, **missing), {}),
        (lambda **missing: river.Metric("max_error", **missing), {}),
        (lambda **missing: river.Rolling(river.MAE(**missing), 5), {}),
        (lambda **missing: river.Fading(river.Metric("mae", **missing), 5), {}),
        (lambda **missing: river.Rolling(river.MAE(**missing), "1h"), {"t": datetime(2025, 1, 1)}),
    ],
)
def test_river_adapters_skip_missing_values(factory, options):
    strict, skipping = factory(), pickle.loads(pickle.dumps(factory(missing="skip"))).clone()
    for metric in (strict, skipping):
        for y, p in [(1, 3), (None, 1), (1, math.nan)]:
            metric.update(y, p, **options)
    assert (skipping.get(), skipping.why(), strict.get()) == (2, None, 1e300)
    skipping.update(1, math.inf, **options)
    assert "not finite" in skipping.why()


def test_skipped_row_can_be_reverted():
    metric = river.MAE(missing="skip")
    metric.update_many([1, None], [3, 1])
    metric.revert(None, 1)
    assert metric.get() == 2

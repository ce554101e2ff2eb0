import copy
import datetime as dt
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import (
    datasets,
    linear_model,
    metrics,
    utils,
)
from support.oracle import P, Y, assert_close, compute_exact_metrics, ill_conditioned_data, iter_rows
from support.references import FEATURE_COUNT, REFERENCES, compute_reference_metrics, make_positive_data
from support.scoring import assert_metrics_close

import streamscore as ss
from streamscore import river as adapters

APPROVAL_ROWS = list(datasets.TrumpApproval())
EXTREMUM_METRICS = ["max_error", "nrmse:range"]


def make_adapters():
    return {
        "mse": adapters.MSE(),
        "rmse": adapters.RMSE(),
        "mae": adapters.MAE(),
        "r2": adapters.R2(),
        "rse": adapters.RSE(n_features=1),
        "adj_r2": adapters.AdjustedR2(n_features=1),
        "r2_uncentered": adapters.Metric("r2_uncentered"),
    }


def assert_matches_rows(metrics_by_name, rows):
    expected = compute_exact_metrics(*zip(*rows, strict=True)) if rows else compute_exact_metrics([], [])
    undefined_sentinels = {"r2": 0.0, "rse": 1e300, "adj_r2": -1e300, "r2_uncentered": -1e300}
    for name, value in expected.items():
        if math.isnan(value):
            expected[name] = undefined_sentinels[name] if any(w for _, _, w in rows) else 0.0
    assert_close({name: metric.get() for name, metric in metrics_by_name.items()}, expected)


@given(
    ill_conditioned_data(120),
    st.lists(st.sampled_from([1e80, -5e21, 1e-80]), max_size=3),
    st.randoms(use_true_random=True),
)
def test_revert_restores_exact_result(columns, outliers, rng):
    metrics_by_name, retained_rows = make_adapters(), list(iter_rows(*columns))
    reverted_rows = [(outlier, 0.0, 1.0) for outlier in outliers] + [(1.0, outlier, 0.3) for outlier in outliers]
    for row in rng.sample(retained_rows + reverted_rows, len(retained_rows + reverted_rows)):
        for metric in metrics_by_name.values():
            metric.update(*row)
    rng.shuffle(retained_rows)
    reverted_rows += [retained_rows.pop() for _ in range(rng.randint(0, len(retained_rows)))]
    for y, p, w in reverted_rows:
        for metric in metrics_by_name.values():
            metric.revert(y_true=y, y_pred=p, w=w)
    assert_matches_rows(metrics_by_name, retained_rows)


extreme_floats = st.floats(-1e75, 1e75).filter(lambda x: x == 0 or abs(x) > 1e-30)


@given(st.lists(st.tuples(extreme_floats, extreme_floats, st.just(1.0) | st.floats(1e-30, 1e30)), max_size=150))
def test_arbitrary_floats_match_exact_arithmetic(rows):
    metrics_by_name = make_adapters()
    for metric in metrics_by_name.values():
        for row in rows:
            metric.update(*row)
    assert_matches_rows(metrics_by_name, rows)


@pytest.mark.parametrize("row", [(5e-324, 0, 5e-324), (1.7e308, 1.7e308, 1.7e308), (-1.7e308, -1.7e308, 5e-324)])
def test_revert_is_exact_at_float_limits(row):
    metric = adapters.R2()
    metric.update_many(Y, P)
    for _ in range(200):
        metric.update(*row)
    metric = pickle.loads(pickle.dumps(metric))
    metric.get()
    for _ in range(200):
        metric.revert(*row)
    assert metric.get() == 0.8


@pytest.mark.parametrize("invalid_value", [math.nan, math.inf, None, 1e200])
@pytest.mark.parametrize(
    "factory", [lambda: utils.Rolling(adapters.MSE, window_size=2), lambda: adapters.Rolling("mse", 2)]
)
def test_non_finite_row_gives_sentinel_until_evicted(factory, invalid_value):
    window, values = factory(), []
    for p in (1, invalid_value, 2, 4, 4):
        window.update(0, p)
        values.append(window.get())
    assert values == [1, 1e300, 1e300, 10, 16]


@pytest.mark.parametrize("metric", [adapters.MSE(), adapters.Rolling("mse", 3), adapters.Fading("mse", 3)])
def test_strings_and_negative_weights_raise(metric):
    with pytest.raises(ValueError, match="negative"):
        metric.update(1, 2, -1)
    with pytest.raises(ValueError, match="text"):
        metric.update("1", 2)
    assert metric.get() == 0


def test_revert_without_update_raises():
    with pytest.raises(ValueError, match="never added"):
        adapters.MSE().revert(1, 2)


def test_river_windows_recover_from_diverged_predictions():
    learner, rows = linear_model.LinearRegression(), []
    for x, y in APPROVAL_ROWS[:5]:
        rows.append((y, learner.predict_one(x), 1.0))
        learner.learn_one(x, y)
    assert max(abs(p) for _, p, _ in rows) > 1e20
    rows += [(y, x["gallup"], 1.0) for x, y in APPROVAL_ROWS[5:]]
    by_count = utils.Rolling(adapters.R2, window_size=50)
    by_time = utils.TimeRolling(adapters.R2, period=dt.timedelta(days=50))
    for day, row in enumerate(rows):
        by_count.update(*row)
        by_time.update(*row, t=dt.datetime(2020, 1, 1) + dt.timedelta(days=day))
    assert_matches_rows({"r2": by_count}, rows[-50:])
    assert_matches_rows({"r2": by_time}, rows[-50:])


@pytest.mark.parametrize(
    "metric", [*make_adapters().values(), adapters.Rolling(adapters.RSE(1), 9), adapters.Fading("mse", 2)], ids=repr
)
def test_clone_is_empty_and_copies_are_independent(metric):
    for y, p in zip(Y, P, strict=True):
        metric.update(y, p)
    value = metric.get()
    assert metric.clone().get() == 0 != value
    assert isinstance(metric, metrics.base.RegressionMetric)
    assert metric.clone()
    for clone in (copy.deepcopy(metric), pickle.loads(pickle.dumps(metric)), metric.clone(include_attributes=True)):
        assert (type(clone), clone.get(), repr(clone.clone())) == (type(metric), value, repr(metric.clone()))
        clone.update(1, 50)
        assert metric.get() == value != clone.get()


@given(ill_conditioned_data(), st.integers(0, 300))
def test_batch_updates_merge_exactly(columns, split_index):
    first, second = adapters.R2(), adapters.R2()
    for metric, row_slice in ((first, slice(split_index)), (second, slice(split_index, None))):
        metric.update_many(*(None if column is None else column[row_slice] for column in columns))
    assert_close((first.accumulator + second.accumulator).result(), compute_exact_metrics(*columns))
    assert_matches_rows({"r2": first.merge(second)}, list(iter_rows(*columns)))


@pytest.mark.parametrize("name", REFERENCES)
def test_every_metric_matches_definition_as_adapter(name):
    rows = list(iter_rows(*make_positive_data(4, 30)))
    metric = adapters.Metric(name, n_features=FEATURE_COUNT)
    window = (
        adapters.Rolling(metric, 10)
        if name in EXTREMUM_METRICS
        else utils.Rolling(adapters.Metric, 10, name=name, n_features=FEATURE_COUNT)
    )
    metric.update_many(*zip(*rows, strict=True))
    for row in [(1e40, 1e-3, 1), *rows]:
        window.update(*row)
    assert_metrics_close(
        {name: pickle.loads(pickle.dumps(metric)).get()}, compute_reference_metrics([name], *zip(*rows, strict=True))
    )
    assert_metrics_close({name: window.get()}, compute_reference_metrics([name], *zip(*rows[-10:], strict=True)))


@pytest.mark.parametrize("name", ["MAPE", "SMAPE", "RMSLE"])
def test_adapter_matches_river_metric_of_same_name(name):
    adapter, river_metric = getattr(adapters, name)(), getattr(metrics, name)()
    for row in [(0, 0, 1), (0, 3, 2), *iter_rows(*make_positive_data(5, 50))]:
        adapter.update(*row)
        river_metric.update(*row)
    assert adapter.get() == pytest.approx(river_metric.get(), rel=1e-13)


@pytest.mark.parametrize("name", [*EXTREMUM_METRICS, "median_ae"])
def test_non_revertible_metric_rejects_revert(name):
    with pytest.raises(TypeError, match=r"streamscore.river.Rolling"):
        adapters.Metric(name).revert(1, 2)


@pytest.mark.parametrize("name", [*EXTREMUM_METRICS, "median_ae"])
def test_fading_rejects_non_decayable_metric(name):
    with pytest.raises(ValueError, match="cannot fade"):
        ss.Fading(name, half_life=5)

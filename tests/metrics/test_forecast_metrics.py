import pickle

import dask.dataframe as dd
import numpy as np
import pytest
from support.forecast_samples import (
    FORECAST_METRICS,
    FORECAST_OPTIONS,
    POINT_METRICS,
    QUANTILE_COLUMNS,
    assert_groups_exact,
    assert_row_exact,
    compute_exact_forecast_metrics,
    make_forecast_panel,
)

import streamscore as ss

FRAME = make_forecast_panel()
POINT_OPTIONS = FORECAST_OPTIONS | {"quantiles": None, "metrics": POINT_METRICS}


def make_forecast(rows):
    scale, quantiles = (
        {"mase": rows["s1"], "rmsse": rows["s2"]},
        {q: rows[name] for q, name in QUANTILE_COLUMNS.items()},
    )
    return ss.Forecast(baseline=rows["naive"], scale=scale, quantiles=quantiles)


@pytest.mark.parametrize("weight", [None, "w"])
def test_ungrouped_grouped_and_total_scores_are_exact(weight):
    assert_row_exact(ss.score(FRAME, "y", weight=weight, **FORECAST_OPTIONS).result(), FRAME, weight=weight)
    grouped = ss.score(FRAME, "y", by="id", weight=weight, **FORECAST_OPTIONS)
    assert_groups_exact(grouped.table(), FRAME, weight=weight)
    assert_row_exact(grouped.total().result(), FRAME, weight=weight)


def test_incremental_updates_are_exact_after_merge_and_reload(tmp_path):
    by_row, by_batch = (ss.Grouped(FORECAST_METRICS, by="id", quantiles=QUANTILE_COLUMNS) for _ in range(2))
    accumulator = ss.Accumulator(FORECAST_METRICS, quantiles=QUANTILE_COLUMNS)
    for row in FRAME[:20].to_dict("records"):
        by_row.update(row["id"], row["y"], make_forecast(row), row["w"])
        accumulator.update(row["y"], make_forecast(row), row["w"])
    by_row.save(tmp_path / "state")
    remaining = FRAME[20:]
    by_batch.update_many(remaining["id"], remaining["y"], make_forecast(remaining), remaining["w"])
    accumulator = pickle.loads(pickle.dumps(accumulator))
    accumulator.update_many(remaining["y"], make_forecast(remaining), remaining["w"])
    assert_groups_exact((ss.load(tmp_path / "state") + by_batch).table(), FRAME, weight="w")
    assert_row_exact(accumulator.result(), FRAME, weight="w")


def test_time_window_excludes_row_without_timestamp():
    frame = FRAME.assign(ds=FRAME["ds"].where(FRAME.index != 3))
    table = ss.score(frame, "y", time="ds", step="1d", missing="skip", **FORECAST_OPTIONS).table(window="2d")
    assert_row_exact(next(row for row in table if row["time"] and row["time"].day == 3), frame[frame["ds"].dt.day > 1])


def test_dask_scores_are_exact():
    assert_groups_exact(ss.score(dd.from_pandas(FRAME, 3), "y", by="id", **FORECAST_OPTIONS).table(), FRAME)


def test_forecast_metric_combines_with_sketch_over_many_groups():
    tiled = FRAME.loc[np.tile(FRAME.index, 5000)].assign(id=np.arange(10_000).repeat(60))
    table = ss.score(tiled, "y", "a", by="id", baseline="naive", metrics=["skill", "median_ae"]).table()
    assert table["skill"][1::2] == pytest.approx(compute_exact_forecast_metrics(FRAME[60:])["skill"], rel=1e-12)
    assert table["median_ae"][::2] == pytest.approx((FRAME["y"] - FRAME["a"])[:60].abs().median(), rel=0.005)


def test_missing_values_are_skipped_per_model_and_baseline():
    frame = FRAME.assign(naive=FRAME["naive"].where(FRAME.index % 7 > 0), b=FRAME["b"].where(FRAME.index % 5 > 0))
    for row in ss.score(frame, "y", ["a", "b"], missing="skip", **POINT_OPTIONS).table():
        is_complete = frame[["naive", row["pred"]]].notna().all(axis=1)
        assert (row["n"], row["skipped"]) == (is_complete.sum(), (~is_complete).sum())
        assert_row_exact(row, FRAME[is_complete], POINT_METRICS, pred=row["pred"])


def test_comparison_skips_rows_missing_for_any_model():
    frame = FRAME.assign(naive=FRAME["naive"].where(FRAME.index % 7 > 0), b=FRAME["b"].where(FRAME.index % 5 > 0))
    for row in ss.score(frame, "y", ["a", "b"], missing="skip", compare=True, **POINT_OPTIONS).table():
        assert_row_exact(row, frame.dropna(), POINT_METRICS, pred=row["pred"])


@pytest.mark.parametrize("options", [{}, {"cluster": "user"}, {"by": "id"}])
def test_mase_inference_matches_mae_of_scaled_rows(options):
    frame = make_forecast_panel(900).assign(user=np.arange(900) % 40)
    scaled = frame.assign(**{name: frame[name] / frame["s1"] for name in "yab"})
    actual = ss.score(frame, "y", ["a", "b"], scale="s1", metrics="mase", compare=True, **options)
    expected = ss.score(scaled, "y", ["a", "b"], metrics="mae", compare=True, **options)
    assert actual.table()["mase_low"] == pytest.approx(expected.table()["mae_low"], rel=1e-9)
    assert actual.pairs()["p_value"] == pytest.approx(expected.pairs()["p_value"], rel=1e-6)


def test_forecast_metric_does_not_change_t_test_of_other_metric():
    options = {"compare": True, "independent": True}
    actual = ss.score(FRAME, "y", ["a", "b"], baseline="naive", metrics=["mae", "skill"], **options)
    assert actual.result() == ss.score(FRAME, "y", ["a", "b"], metrics="mae", **options).result()


def test_comparison_matches_forecast_columns_by_name():
    comparison = ss.Comparison(["a", "b"], "skill")
    comparison.update_many(FRAME["y"][1:], ss.Forecast(FRAME[["b", "a"]][1:], baseline=FRAME["naive"][1:]))
    row = FRAME.iloc[0]
    comparison.update(row["y"], ss.Forecast({"b": row["b"], "a": row["a"]}, baseline=row["naive"]))
    for row in comparison.table():
        assert_row_exact(row, FRAME, ["skill"], pred=row["pred"])


def test_coverage_includes_bounds_and_excludes_crossed_intervals():
    rows = {"y": [1, 2, 1.5, 0], "lo": [1, 1, 2, 1], "hi": [2, 2, 1, 2]}
    scores = ss.score(rows, "y", quantiles={0.1: "lo", 0.9: "hi"}, metrics=["coverage:0.8", "width:0.8"])
    assert scores.result() == {"coverage:0.8": 0.5, "width:0.8": 0.75}


def test_perfect_baseline_makes_only_relative_metrics_undefined():
    scores = ss.score({"y": [1, 2], "p": [1, 3], "b": [1, 2]}, "y", "p", baseline="b")
    assert (scores.why("skill"), scores.why("relative_mae")) == ("the baseline has no error",) * 2
    assert scores.get("mae") == 0.5


@pytest.mark.parametrize(
    ("column", "value", "problem"),
    [
        ("naive", np.nan, "is missing"),
        ("hi", np.inf, "is infinite"),
        ("s2", -1, "is negative"),
        ("a", np.nan, "is missing"),
    ],
)
def test_invalid_value_reports_column_and_row(column, value, problem):
    frame = FRAME.assign(**{column: FRAME[column].where(FRAME.index != 17, value)})
    with pytest.raises(ss.BadRow, match=f"^{column} {problem}.* at row 17"):
        ss.score(frame, "y", by="id", **FORECAST_OPTIONS)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: ss.score(FRAME, "y", "a", metrics="skill"), "needs baseline="),
        (lambda: ss.score(FRAME, "y", "a", metrics="mae", baseline="naive"), "metrics includes none of them"),
        (lambda: ss.score(FRAME, "y", "a", metrics=["mase", "rmsse"], scale="s1"), "different scales"),
        (lambda: ss.score(FRAME, "y", quantiles=QUANTILE_COLUMNS, metrics="coverage:0.9"), r"quantiles \[0.05, 0.95\]"),
        (lambda: ss.score(FRAME, "y", quantiles={0.1: "lo"}, metrics=["mae", "wql"]), "needs a point forecast"),
        (lambda: ss.score(FRAME, "y", quantiles={90: "hi"}), "between 0 and 1"),
        (lambda: ss.score(FRAME, "y", ["a", "b"], quantiles=QUANTILE_COLUMNS), "a column for each"),
        (lambda: ss.Accumulator("skill").update(1, 2), "needs baseline="),
        (lambda: ss.Accumulator("mase").curve([1], [2]), "needs history="),
        (
            lambda: ss.Accumulator(quantiles=[0.5]).update(1, ss.Forecast(quantiles={0.4: 1})),
            "the scorer has quantiles=",
        ),
        (lambda: ss.Accumulator(quantiles=[0.5]) + ss.Accumulator(quantiles=[0.4]), "different settings"),
        (lambda: ss.Accumulator("skill").update_many([1, 2], ss.Forecast([1, 2], baseline=[1])), "has 2 rows"),
        (lambda: ss.Accumulator(["skill", ss.custom("own", np.hypot)]), "score it separately"),
        (lambda: ss.Rolling("skill", 5), "cannot be windowed"),
        (lambda: ss.Fading("mase", 5), "cannot fade"),
        (lambda: ss.river.Metric("skill"), "all that River gives"),
    ],
)
def test_invalid_forecast_raises(operation, message):
    with pytest.raises(ValueError, match=message):
        operation()


@pytest.mark.parametrize("scores", [ss.Rolling("mae", "1h"), ss.Fading("mae", "1h")])
def test_time_based_windows_reject_forecast(scores):
    with pytest.raises(TypeError, match="do not accept a Forecast"):
        scores.update(1, ss.Forecast(quantiles={0.9: 2}), t=FRAME["ds"][0])
    with pytest.raises(TypeError, match="do not accept a Forecast"):
        scores.update_many([1], ss.Forecast(quantiles={0.9: [2]}), t=FRAME["ds"][:1])


def test_custom_metric_may_use_forecast_metric_name():
    scores = ss.Accumulator(ss.custom("coverage", lambda y, p: p >= y))
    scores.update_many([1, 2], [1, 1])
    assert ss.from_dict(scores.to_dict()).get("coverage") == 0.5


SMALL_TABLE = {"id": [1, 2], "y": [1, 5], "p": [2, 3], "naive": [3, 1], "drift": [0, 0], "low": [0, 6], "high": [2, 9]}


def test_merge_requires_same_baseline():
    naive, drift = (ss.score(SMALL_TABLE, "y", "p", baseline=name).copy() for name in ("naive", "drift"))
    with pytest.raises(ValueError, match=r"with baseline naive, and .* with baseline drift"):
        naive.merge(drift)
    assert naive.merge(ss.score(SMALL_TABLE, "y", "p", baseline="Naive")).get("relative_mae") == 0.5


def test_merge_requires_same_season():
    history = {"y": [1, 2, 4, 8], "day": [1, 2, 3, 4]}
    daily, other = (ss.score(SMALL_TABLE, "y", "p", history=history, time="day", season=season) for season in (1, 2))
    with pytest.raises(ValueError, match=r"with season 1, and .* with season 2"):
        daily.merge(other)


@pytest.mark.parametrize("label_columns", [[], ["naive"]])
def test_forecasts_join_with_separate_labels(label_columns):
    labels = {name: SMALL_TABLE[name][::-1] for name in ("id", "y", *label_columns)}
    forecasts = {name: column for name, column in SMALL_TABLE.items() if name not in ("y", *label_columns)}
    options = {"baseline": "naive", "quantiles": {0.1: "low", 0.9: "high"}, "metrics": ["relative_mae", "coverage:0.8"]}
    scores = ss.score(forecasts, "y", "p", labels=labels, on="id", **options)
    assert scores.result() == {"relative_mae": 0.5, "coverage:0.8": 0.5}


def test_coverage_confidence_interval_stays_below_one():
    y = np.arange(40.0)
    rows = {"y": y, "low": y - 1, "high": y + np.where(y == 7, -0.5, 1)}
    interval = ss.score(rows, "y", quantiles={0.1: "low", 0.9: "high"}, metrics="coverage:0.8", intervals=True).get()
    assert interval.low < interval.value == 0.975 < interval.high < 1

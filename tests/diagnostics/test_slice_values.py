"""The metrics of each slice equal those that pandas computes on the same edges."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics
from support.diagnostic_samples import FEATURES, assert_slices_match, make_log, select_slice
from support.forecast_samples import FORECAST_OPTIONS, assert_row_exact, make_forecast_panel

import streamscore as ss
from streamscore._execution import diagnostic_plan

LOG = make_log()


@pytest.fixture(autouse=True, params=[700, 1 << 18], ids=["several chunks", "one chunk"])
def chunk_rows(request, monkeypatch):
    monkeypatch.setattr(diagnostic_plan, "_CHUNK_ROWS", request.param)


@pytest.mark.parametrize("weight", [None, "w"])
def test_slices_match_pandas(weight):
    diagnostics = ss.diagnose_errors(LOG, "y", ["old", "new"], features=FEATURES, weight=weight)
    assert_slices_match(diagnostics, LOG, weight)


def test_given_edges_match_pandas_cut():
    edges = [0, 2.5, 5, 20]
    frame = LOG.assign(distance=LOG["distance"].round(1))  # some values equal an edge
    table = ss.diagnose_errors(frame, "y", "new", features=ss.Bins("distance", edges=edges)).get_slices()
    bins = pd.cut(frame["distance"], [-np.inf, *edges, np.inf])
    expected = (frame["new"] - frame["y"]).abs().groupby(bins, dropna=False, observed=True).agg(["size", "mean"])
    assert table["n"].tolist() == expected["size"].tolist()
    assert table["mae"] == pytest.approx(expected["mean"].to_numpy(), rel=1e-13)


@pytest.mark.parametrize("weight", [None, "w"])
def test_missing_rows_are_skipped_for_each_model(weight):
    frame = LOG.copy()
    frame.loc[::9, "new"] = frame.loc[::31, "y"] = None
    diagnostics = ss.diagnose_errors(frame, "y", ["old", "new"], features=FEATURES, weight=weight, missing="skip")
    assert_slices_match(diagnostics, frame, weight)
    skipped = diagnostics.get_slices().to_pandas().groupby(["feature", "pred"])["skipped"].sum()
    assert skipped["rooms"].to_dict() == {name: frame[["y", name]].isna().any(axis=1).sum() for name in ("old", "new")}


def test_compared_models_are_sliced_on_the_same_rows():
    frame = LOG.copy()
    frame.loc[::9, "new"] = None
    diagnostics = ss.diagnose_errors(frame, "y", ["old", "new"], features=FEATURES, compare=True, missing="skip")
    assert_slices_match(diagnostics, frame.dropna(subset="new"))


def test_rows_of_zero_weight_are_not_counted():
    frame = LOG.assign(w=LOG["w"].where(LOG.index % 4 > 0, 0))
    diagnostics = ss.diagnose_errors(frame, "y", "new", features=FEATURES, weight="w")
    assert_slices_match(diagnostics, frame[frame["w"] > 0], "w")
    assert not (diagnostics.get_worst_rows(1000)["row"] % 4 == 0).any()


def test_metrics_that_are_not_sums_match_scikit_learn():
    squared = ss.custom("squared", lambda y, p: (y - p) ** 2)
    metrics = ["r2", "max_error", "median_ae", "mean_true", squared]
    table = ss.diagnose_errors(LOG, "y", "new", features=["region", "rooms"], metrics=metrics).get_slices()
    assert len(table) == 10
    for row in table:
        rows = select_slice(LOG, row["feature"], row["value"])
        y, p = rows["y"], rows["new"]
        expected = [sklearn_metrics.r2_score(y, p), sklearn_metrics.max_error(y, p), y.mean(), ((y - p) ** 2).mean()]
        assert [row[name] for name in ("r2", "max_error", "mean_true", "squared")] == pytest.approx(expected, rel=1e-12)
        low, high = (np.quantile((y - p).abs(), 0.5, method=method) for method in ("lower", "higher"))
        assert 0.995 * low <= row["median_ae"] <= 1.005 * high


def test_forecast_metrics_are_exact_in_each_slice():
    frame = make_forecast_panel()
    table = ss.diagnose_errors(frame, "y", "a", features="id", weight="w", **FORECAST_OPTIONS).get_slices()
    assert table["value"] == ["n", "s", "w"]
    for row in table:
        assert_row_exact(row, frame[frame["id"] == row["value"]], weight="w")


def test_quantile_forecast_is_ranked_by_its_pinball_loss():
    frame = LOG.assign(high=LOG["new"] + 1)
    table = ss.diagnose_errors(frame, "y", quantiles={0.9: "high"}, features="region").find_weak_slices()
    west = frame[frame["region"] == "west"]
    expected = sklearn_metrics.mean_pinball_loss(west["y"], west["high"], alpha=0.9)
    assert (table["slice"], table["value"][0]) == (["region=west"], pytest.approx(expected, rel=1e-12))


@pytest.mark.parametrize(("metric", "power"), [("mae", 1), ("rmse", 2)])
def test_weak_pair_has_the_values_of_its_rows(metric, power):
    is_planted = (LOG["rooms"] == 2) & (LOG["distance"] > 8)
    frame = LOG.assign(p=LOG["y"] + (LOG["old"] - LOG["y"]) * np.where(is_planted, 4, 1))
    (row,) = ss.diagnose_errors(frame, "y", "p", features=FEATURES, weight="w", metrics=metric).find_weak_slices()
    is_inside = (frame["rooms"] == 2) & (
        frame["distance"] > float(re.fullmatch(r"rooms=2, distance>(.*)", row["slice"])[1])
    )
    losses, weights = (frame["p"] - frame["y"]).abs() ** power, frame["w"]
    inside, outside = (np.average(losses[mask], weights=weights[mask]) for mask in (is_inside, ~is_inside))
    assert (row["n"], (is_inside != is_planted).mean() < 0.02) == (is_inside.sum(), True)
    assert [row["value"] ** power, row["rest_value"] ** power] == pytest.approx([inside, outside], rel=1e-12)
    assert row["excess_fraction"] == pytest.approx(1 - outside / np.average(losses, weights=weights), rel=1e-12)


def test_model_difference_has_the_values_of_its_rows():
    (row,) = ss.diagnose_errors(LOG, "y", ["old", "new"], features=FEATURES).find_model_differences()
    errors = LOG[["new", "old"]].sub(LOG["y"], axis=0).abs()
    (rest_new, rest_old), (new, old) = errors.groupby(LOG["region"] == "west").mean().to_numpy()
    assert list(row.values())[:4] == ["region=west", "new", "old", (LOG["region"] == "west").sum()]
    assert list(row.values())[4:] == pytest.approx([new, old, new - old, rest_new - rest_old], rel=1e-11)


@pytest.mark.parametrize("options", [{}, {"by": "region"}, {"cluster": "rooms"}, {"time": "ts", "step": "1mo"}])
def test_table_is_that_of_score_with_intervals(options):
    options = options | {"metrics": ["mae", "r2"]}
    expected = ss.score(LOG, "y", "new", intervals=True, **options).table().to_pandas()
    pd.testing.assert_frame_equal(ss.diagnose_errors(LOG, "y", "new", **options).table().to_pandas(), expected)

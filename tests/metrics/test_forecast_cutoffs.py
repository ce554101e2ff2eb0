"""Scaled errors use only the history that was known when each forecast was made."""

import datetime as dt
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.cli import get_cli_error, get_cli_records, write_file
from utilsforecast import losses

import streamscore as ss

HISTORY = pd.DataFrame({"id": "a", "t": range(1, 9), "y": [1, 2, 3, 4, 5, 6, 50, 100]})
FORECASTS = HISTORY[4:].assign(cutoff=[4, 4, 6, 6], horizon=[1, 2, 1, 2], p=[4, 4, 6, 6])
OPTIONS = {"true": "y", "pred": "p", "history": HISTORY, "time": "t", "metrics": "mase"}


def make_backtest():
    """Return a shuffled history of three series, and forecasts from overlapping windows."""
    rng, days = np.random.default_rng(0), pd.date_range("2026-01-01", periods=30)
    history = pd.MultiIndex.from_product([list("abc"), days], names=["unique_id", "ds"]).to_frame(index=False)
    history["y"] = rng.normal(size=len(history)).cumsum()
    windows = [history[history["ds"].isin(days[i + 1 : i + 6])].assign(cutoff=days[i]) for i in (10, 12, 20)]
    forecasts = pd.concat(windows, ignore_index=True)
    return history.sample(frac=1, random_state=0), forecasts.assign(p=rng.normal(size=len(forecasts)))


@pytest.mark.parametrize("metric", ["mase", "rmsse"])
@pytest.mark.parametrize("sort_columns", [[], ["ds"], ["unique_id", "ds"]])
@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.from_pandas, lambda frame: dd.from_pandas(frame, 2), lambda frame: frame.astype({"cutoff": str})],
)
def test_cutoff_scales_match_utilsforecast(metric, sort_columns, convert):
    history, forecasts = make_backtest()
    expected = getattr(losses, metric)(forecasts, ["p"], 3, history.sort_values(["unique_id", "ds"]))
    options = {"history": history.sort_values(sort_columns), "time": "ds", "season": 3, "cutoff": "cutoff"}
    table = ss.score(convert(forecasts), "y", "p", by=["unique_id", "cutoff"], metrics=metric, **options).table()
    assert table[metric] == pytest.approx(expected.sort_values(["unique_id", "cutoff"])["p"].to_numpy(), rel=1e-12)


@pytest.fixture
def score_command(tmp_path):
    FORECASTS.to_csv(tmp_path / "f.csv", index=False)
    HISTORY.to_csv(tmp_path / "h.csv", index=False)
    return ["score", tmp_path / "f.csv", "--true", "y", "--pred", "p", "--history", tmp_path / "h.csv", "--time", "t"]


@pytest.mark.parametrize(("by", "expected"), [("id,cutoff", [1.5, 69]), ("id,horizon", [22.5, 48]), ("id", [35.25])])
def test_cli_cutoff_option(score_command, by, expected):
    assert [row["mase"] for row in get_cli_records(*score_command, "--cutoff", "cutoff", "--by", by)] == expected


def test_scored_time_inside_history_raises(score_command):
    message = "f.csv, line 2, column 't': the value (5) is inside the history of its series, which ends at 8"
    assert message in get_cli_error(*score_command, "--by", "id")


def test_scored_time_in_labels_is_checked():
    forecasts = FORECASTS.assign(row=range(4))
    with pytest.raises(ValueError, match="inside the history"):
        ss.score(forecasts[["row", "p"]], labels=forecasts[["row", "t", "y"]], on="row", **OPTIONS)


def test_last_time_of_reused_history_is_inside():
    with pytest.raises(ss.BadRow, match="inside the history"):
        ss.score(FORECASTS, "y", "p", history=ss.History(HISTORY[:5], "y", time="t"))


def test_each_series_has_its_own_end_time():
    history = {"id": list("bbaa"), "t": [9, 8, 1, 2], "y": [0, 4, 0, 2]}
    forecasts = {"id": list("abc"), "t": [3, 10, 1], "y": [1, 1, 1], "p": [2, 2, 2]}
    assert ss.score(forecasts, by="id", **OPTIONS | {"history": history}).table()["mase"][:2] == pytest.approx(
        [0.5, 0.25]
    )


def test_skipped_rows_may_overlap_in_time():
    frame = HISTORY.assign(p=[None] * 6 + [6, 6])
    history = HISTORY.assign(y=HISTORY["y"].where(HISTORY["t"] <= 6))
    assert ss.score(frame, missing="skip", **OPTIONS | {"history": history}).get() == 69


@pytest.mark.parametrize(("by", "expected"), [(["id", "horizon"], [44, 94]), (["t", "id"], [44, 94])])
def test_history_needs_only_series_keys(by, expected):
    assert list(ss.score(FORECASTS[2:], by=by, **OPTIONS | {"history": HISTORY[:6]}).table()["mase"]) == expected


@pytest.mark.parametrize(("cutoff", "reason"), [(0, "no history"), (1.5, "no two values")])
def test_early_cutoff_leaves_scale_undefined(cutoff, reason):
    history = pd.concat([HISTORY.assign(id="b"), HISTORY])
    scores = ss.score(FORECASTS.assign(cutoff=cutoff), by="id", cutoff="cutoff", **OPTIONS | {"history": history})
    assert reason in scores.table().why("mase", 0)


def test_missing_cutoff_is_a_missing_value(tmp_path):
    path = write_file(tmp_path / "f.csv", "cutoff,y,p\n4,5,4\n,6,4\n")
    scores = ss.score(path, cutoff="cutoff", missing="skip", **OPTIONS)
    assert (scores.get(), scores.n, scores.skipped) == (1, 1, 1)
    with pytest.raises(ValueError, match="line 3, column 'cutoff': the value is missing"):
        ss.score(path, cutoff="cutoff", **OPTIONS)


def test_history_settles_date_order_of_cutoffs():
    history = HISTORY.assign(t=[f"{day + 6:02}/03/2026" for day in HISTORY["t"]])
    forecasts = FORECASTS.assign(cutoff=[f"{day + 6}/03/2026" for day in FORECASTS["cutoff"]])
    assert ss.score(forecasts, cutoff="cutoff", **OPTIONS | {"history": history}).get() == 35.25


def test_cutoff_of_another_type_raises():
    with pytest.raises(
        ValueError, match="'cutoff' holds timestamps with no zone, but 't' of the history holds numbers"
    ):
        ss.score(FORECASTS.assign(cutoff=dt.datetime(2026, 1, 1)), cutoff="cutoff", **OPTIONS)


def test_expanding_history_gives_scales_at_cutoffs():
    history = pickle.loads(pickle.dumps(ss.History(HISTORY, "y", by="id", time="t", expanding=True)))
    assert list(history.scales(["a", "a"], cutoff=[6, 7]).by_metric["mase"]) == [1, 49 / 6]


def test_cutoff_requires_expanding_history():
    with pytest.raises(ValueError, match="expanding=True"):
        ss.score(FORECASTS, "y", "p", history=ss.History(HISTORY, "y", time="t"), cutoff="cutoff")


def test_forecasts_with_different_cutoffs_share_labels():
    forecasts = {"t": [7, 7], "cutoff": [4, 6], "p": [4, 6]}
    assert ss.score(forecasts, labels=HISTORY[6:7], on="t", cutoff="cutoff", **OPTIONS).get() == 45


def test_float32_quantile_levels_equal_their_decimals():
    levels, columns = np.float32([0.1, 0.9]), {"y": [1, 5], "low": [0, 0], "high": [2, 2]}
    scores = ss.score(columns, "y", quantiles=dict(zip(levels, ["low", "high"], strict=True)), metrics="coverage:0.8")
    updated = ss.Accumulator("coverage:0.8", quantiles=levels)
    updated.update_many([1, 5], ss.Forecast(quantiles=dict(zip(levels, [[0, 0], [2, 2]], strict=True))))
    assert scores.get() == updated.get() == 0.5

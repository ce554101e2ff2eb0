import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from statsmodels.datasets import macrodata
from support.cli import get_cli_error, get_cli_records, write_file
from utilsforecast import losses

import streamscore as ss

SEASON = 4


def load_quarterly_series():
    """Return (train, test) of US macroeconomic series, with drift and naive forecasts of the last 8 quarters."""
    wide = macrodata.load_pandas().data.drop(columns=["year", "quarter"])
    wide["ds"] = pd.date_range("1959-01-01", periods=len(wide), freq="QS")
    long = wide.melt("ds", var_name="unique_id", value_name="y").sort_values(["unique_id", "ds"], ignore_index=True)
    is_test = long["ds"].isin(wide["ds"][-8:])
    train, test = long[~is_test], long[is_test].copy()
    train_series = train.groupby("unique_id")["y"]
    test["naive"] = test["unique_id"].map(train_series.last())
    steps = test.groupby("unique_id").cumcount() + 1
    test["drift"] = test["naive"] + steps * test["unique_id"].map(
        (train_series.last() - train_series.first()) / train_series.size()
    )
    half_width = test["unique_id"].map(train_series.std()) / 8
    return train, test.assign(**{"drift-lo-80": test["drift"] - half_width, "drift-hi-80": test["drift"] + half_width})


TRAIN, TEST = load_quarterly_series()
SHUFFLED = TRAIN.sample(frac=1, random_state=0)
EXPECTED = {
    name: getattr(losses, name)(TEST, ["drift"], SEASON, TRAIN)["drift"].to_numpy() for name in ("mase", "rmsse")
}


def score_with_history(history, test=TEST, **options):
    return ss.score(test, "y", "drift", by="unique_id", history=history, time="ds", season=SEASON, **options)


def assert_scaled_errors_match(table):
    for name, values in EXPECTED.items():
        assert list(table[name]) == pytest.approx(values, rel=1e-12)


@pytest.mark.parametrize(
    "history",
    [
        TRAIN,
        TRAIN.sort_values("ds"),
        pl.from_pandas(SHUFFLED).lazy(),
        [SHUFFLED[:700], pl.from_pandas(SHUFFLED[700:]).with_columns(pl.col("ds").cast(pl.Date))],
        dd.from_pandas(SHUFFLED.reset_index(drop=True), 3),
        SHUFFLED.assign(ds=SHUFFLED["ds"].dt.year + SHUFFLED["ds"].dt.month / 13),
        SHUFFLED.astype({"unique_id": "category", "ds": str}),
    ],
    ids=["by series", "by time", "lazy", "multiple frames", "dask", "fractional years", "categories and text"],
)
def test_scaled_errors_match_utilsforecast_for_any_source_and_order(history):
    assert_scaled_errors_match(score_with_history(history, TEST.drop(columns="ds")).table())


def test_baseline_and_quantile_metrics_match_utilsforecast():
    quantiles = {0.1: "drift-lo-80", 0.5: "drift", 0.9: "drift-hi-80"}
    quantile_arguments = TEST, {"drift": list(quantiles.values())}, np.array(list(quantiles))
    expected = {
        "relative_mae": losses.rmae(TEST, ["drift"], "naive"),
        "pinball": losses.mqloss(*quantile_arguments),
        "wql": losses.scaled_crps(*quantile_arguments),
        "coverage:0.8": losses.coverage(TEST, ["drift"], 80),
        "interval_score:0.8": losses.winkler_score(TEST, ["drift"], 80),
    }
    table = ss.score(TEST, "y", by="unique_id", baseline="naive", quantiles=quantiles, metrics=expected).table()
    for name, frame in expected.items():
        assert table[name] == pytest.approx(frame.sort_values("unique_id")["drift"].to_numpy(), rel=1e-12), name


def test_smape_is_twice_that_of_utilsforecast():
    expected = 2 * losses.smape(TEST, ["drift"])["drift"].to_numpy()
    assert ss.score(TEST, "y", "drift", by="unique_id", metrics="smape").table()["smape"] == pytest.approx(expected)


def test_crossed_interval_scores_more_than_in_utilsforecast():
    frame = pd.DataFrame({"unique_id": ["a"], "y": 10, "m-lo-80": 12, "m-hi-80": 8})
    scores = ss.score(frame, "y", quantiles={0.1: "m-lo-80", 0.9: "m-hi-80"}, metrics="interval_score:0.8")
    assert (scores.get(), losses.winkler_score(frame, ["m"], 80)["m"][0]) == pytest.approx((36, 16))


def test_pickled_history_is_reusable_on_dask():
    history = pickle.loads(pickle.dumps(ss.History(SHUFFLED, "y", by="unique_id", time="ds", season=SEASON)))
    assert_scaled_errors_match(score_with_history(history, dd.from_pandas(TEST, 3)).table())


def test_history_scales_apply_to_incremental_updates():
    history = pickle.loads(pickle.dumps(ss.History(SHUFFLED, "y", by="unique_id", time="ds", season=SEASON)))
    grouped, (first, *_), remaining = ss.Grouped(EXPECTED), TEST.itertuples(), TEST[1:]
    grouped.update(first.unique_id, first.y, ss.Forecast(first.drift, scale=history.scales([first.unique_id])))
    grouped.update_many(
        remaining["unique_id"], remaining["y"], ss.Forecast(remaining["drift"], scale=history.scales(remaining))
    )
    assert_scaled_errors_match(grouped.table())


def test_series_without_scale_reports_reason_and_is_counted_in_average():
    history = {"id": ["1", "1", "2", "2", "3"], "t": [10, 9, 1, 2, 1], "y": [5, 1, 7, 7, 1]}
    test = {"id": [1, 2, 3, 4], "y": [1, 1, 1, 1], "p": [3, 3, 3, 3]}
    scores = ss.score(test, "y", "p", by="id", history=history, time="t", metrics=["mase", "mae"])
    table = scores.table()
    for row, reason in enumerate(["scale is 0", "no two values", "no history"], 1):
        assert reason in table.why("mase", row)
    (average,) = scores.average()
    assert (average["groups"], average["mase"], average["mase_undefined"], average["mae_undefined"]) == (4, 0.5, 3, 0)
    assert np.isnan(scores.total().get("mase"))


def test_skipped_history_value_keeps_its_position():
    history = {"t": [1, 2, 3, 4], "y": [1, None, 50, 52]}
    options = {"history": history, "time": "t", "metrics": "mase"}
    assert ss.score({"y": [1], "p": [2]}, "y", "p", missing="skip", **options).get() == 0.5
    with pytest.raises(ss.BadRow, match=r"in the history, y is missing.* at row 1"):
        ss.score({"y": [1], "p": [2]}, "y", "p", **options)


def test_time_steps_in_files_are_sorted_numerically(tmp_path):
    write_file(tmp_path / "padded.csv", "t,y\r\n 10 ,5\r\n 9 ,1\r\n 8 ,1\r\n")
    for step, value in {10: 5, 9: 1, 8: 1}.items():
        write_file(tmp_path / "parts" / f"t={step}" / "rows.csv", f"y,z\n{value},0\n")
    for name in ("padded.csv", "parts"):
        assert ss.score({"y": [1], "p": [2]}, "y", "p", history=tmp_path / name, time="t").get("mase") == 0.5


def test_duplicate_history_timestamp_raises():
    with pytest.raises(ValueError, match=r"'cpi'.* two rows at 1959-04-01"):
        score_with_history(pd.concat([TRAIN, TRAIN[1:2]]))


def test_timeline_average_is_over_keys():
    timeline = score_with_history(TRAIN, step="12mo", metrics="mase")
    expected = timeline.table().to_pandas().groupby("time")["mase"].mean()
    assert timeline.average()["mase"] == pytest.approx(expected.to_numpy())


@pytest.fixture
def score_command(tmp_path):
    TEST.drop(columns="ds").to_csv(tmp_path / "test.csv", index=False)
    return ["score", tmp_path / "test.csv", "--true", "y", "--pred", "drift"]


@pytest.fixture
def history_command(score_command, tmp_path):
    train_path, checkpoint_path = tmp_path / "train.csv", tmp_path / "checkpoint"
    SHUFFLED.assign(ds=SHUFFLED["ds"].rank(method="dense").astype(int)).to_csv(train_path, index=False)
    return [
        *score_command,
        "--by",
        "unique_id",
        "--history",
        train_path,
        "--time",
        "ds",
        "--checkpoint",
        checkpoint_path,
    ]


def test_cli_history_option(history_command, tmp_path):
    get_cli_records(*history_command)  # Writes a checkpoint that a run with a different --season must not reuse.
    assert_scaled_errors_match(
        pd.DataFrame(get_cli_records(*history_command, "--season", SEASON, "--save", tmp_path / "state"))
    )
    for arguments in ([*history_command, "--season", SEASON], ["merge", tmp_path / "state"]):
        assert get_cli_records(*arguments, "--average")[0]["mase"] == pytest.approx(EXPECTED["mase"].mean())


def test_cli_quantile_option(score_command):
    quantiles = ["--quantile", "0.1=drift-lo-80", "--quantile", "0.9=drift-hi-80", "--metrics", "coverage:0.8"]
    expected_coverage = TEST["y"].between(TEST["drift-lo-80"], TEST["drift-hi-80"]).mean()
    assert get_cli_records(*score_command[:4], *quantiles)[0]["coverage:0.8"] == pytest.approx(expected_coverage)


def test_cli_rejects_baseline_with_row_window(score_command):
    assert "--time and --step" in get_cli_error(*score_command, "--baseline", "naive", "--window", 5)


def test_cli_average_requires_by(score_command):
    assert "needs --by" in get_cli_error(*score_command, "--average")


def test_cli_rejects_overwriting_history(history_command, tmp_path):
    assert "also an input" in get_cli_error(*history_command, "--save", tmp_path / "train.csv")

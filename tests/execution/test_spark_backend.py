"""Scoring Spark data frames, and files on Spark executors."""

import decimal
import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.diagnostic_samples import assert_diagnosis_matches, make_log
from support.forecast_samples import FORECAST_OPTIONS, assert_groups_exact, make_forecast_panel
from support.oracle import assert_close, compute_exact_metrics
from support.paths import PROJECT_ROOT
from support.time_samples import assert_tables_close, make_events
from support.verdict_simulation import make_panel

import streamscore as ss
from streamscore.spark import score, score_groups

pytestmark = pytest.mark.spark

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"y": rng.normal(size=3000) + 1e11, "w": rng.random(3000), "g": rng.choice(["a", "b", None], 3000)}
)
FRAME["p.hat"] = FRAME["y"] + rng.normal(size=3000)


@pytest.fixture(scope="module")
def frame(spark):
    return spark.createDataFrame(FRAME).repartition(5, "w").cache()


def test_dataframe_scores_with_weights(frame):
    assert_close(
        score(frame, true="Y", pred="p.hat", weight="w").result(),
        compute_exact_metrics(FRAME["y"], FRAME["p.hat"], FRAME["w"]),
    )


def test_dataframe_scores_by_group(frame):
    groups, nulls = score(frame, "y", "p.hat", by="g"), FRAME[FRAME["g"].isna()]
    assert groups.keys() == ["a", "b", None]
    assert_close(groups[None].result(), compute_exact_metrics(nulls["y"], nulls["p.hat"]))


def test_score_groups_returns_dataframe(frame):
    rows = score_groups(frame.withColumn("big", frame["w"] > 0.5), "y", ["p.hat", "y"], by=["g", "big"]).collect()
    actual = {(row["g"], row["big"], row["pred"]): row.asDict() for row in rows}
    group_rows = FRAME[FRAME["g"].isna() & (FRAME["w"] > 0.5)]
    assert (len(rows), actual[None, True, "p.hat"]["n"], actual["a", False, "y"]["mse"]) == (12, len(group_rows), 0)
    assert_close(
        {name: actual[None, True, "p.hat"][name] for name in ("mse", "r2")},
        compute_exact_metrics(group_rows["y"], group_rows["p.hat"]),
    )


@pytest.fixture
def mixed_type_frame(spark):
    rows = [(1, decimal.Decimal("1.10"), "x"), (2, None, "x"), (4, decimal.Decimal("5.25"), "x")]
    return spark.createDataFrame(rows, "y int, p decimal(9, 2), t string").repartition(7)


def test_decimals_integers_nulls_and_empty_partitions_are_scored(mixed_type_frame):
    actual = score(mixed_type_frame, "y", "p", missing="skip")
    assert_close(actual.result(), compute_exact_metrics([1, 4], [1.1, 5.25]))
    assert (actual.skipped, score(mixed_type_frame.limit(0), "y", "p").n) == (1, 0)


def test_invalid_row_error_names_partition(mixed_type_frame):
    with pytest.raises(ss.BadRow, match=r"p is missing .* at row \d of partition \d"):
        score(mixed_type_frame, "y", "p")


def test_string_column_raises(mixed_type_frame):
    with pytest.raises(ValueError, match="'t' must hold numbers, not string"):
        score(mixed_type_frame, "y", "t")


def test_retried_task_is_counted_once(frame, tmp_path):
    def fail_once(batches, marker_path=str(tmp_path / "failed")):
        for i, batch in enumerate(batches):
            if i == 2 and not os.path.exists(marker_path):
                Path(marker_path).touch()
                raise RuntimeError("a machine was lost")
            yield batch

    frame = frame.withColumnRenamed("p.hat", "p")
    actual = score(frame.mapInArrow(fail_once, frame.schema), "y", "p")
    assert (tmp_path / "failed").exists()
    assert actual.to_dict() == score(frame, "y", "p").to_dict()


def test_score_accepts_spark_dataframe(frame):
    assert ss.score(frame, "y", "p.hat", by="g").to_dict() == score(frame, "y", "p.hat", by="g").to_dict()


@pytest.mark.parametrize("zone", ["Asia/Kolkata", None])
def test_time_buckets_use_session_time_zone(spark, zone, tmp_path):
    frame, options = make_events(600, zone=zone), {"by": "shop", "time": "ts", "step": "1d", "metrics": "mae"}
    frame.to_parquet(tmp_path / "events.parquet", coerce_timestamps="us")
    expected = ss.score(frame, "y", "p", **options).table()
    spark.conf.set("spark.sql.session.timeZone", "Asia/Kolkata")
    try:
        spark_frame = spark.read.parquet(str(tmp_path / "events.parquet")).repartition(3)
        assert_tables_close(score(spark_frame, "y", "p", **options).table(), expected)
        actual = score_groups(spark_frame, "y", "p", **options).orderBy("shop", "time").toArrow()
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert (actual["time"].to_pylist(), actual["n"].to_pylist()) == (expected["time"], list(expected["n"]))


def test_streaming_dataframe_raises(spark, tmp_path):
    stream = spark.readStream.schema("shop string, ts timestamp, y double, p double").parquet(str(tmp_path))
    for entry_point in (score, score_groups):
        with pytest.raises(ValueError, match="foreachBatch"):
            entry_point(stream, "y", "p", by="shop")


def test_streaming_example_counts_replayed_batch_once(spark, tmp_path):
    score_stream = runpy.run_path(PROJECT_ROOT / "examples" / "structured_streaming.py")["score_stream"]
    frame, directory = make_events(200), tmp_path / "events"
    directory.mkdir()
    stream = spark.readStream.schema("shop string, ts timestamp, y double, p double").parquet(str(directory))
    frame[:100].to_parquet(directory / "0.parquet", coerce_timestamps="us")
    score_stream(stream, tmp_path)
    for commit in (tmp_path / "checkpoint" / "commits").iterdir():  # simulate a crash between save and commit
        commit.unlink()
    frame[100:].to_parquet(directory / "1.parquet", coerce_timestamps="us")
    score_stream(stream, tmp_path)
    expected = ss.score(frame, "y", "p", by="shop", time="ts", step="1h", tz="UTC", metrics="mae")
    assert_tables_close(ss.load(tmp_path / "timeline.json").table(), expected.table())


class DataFrameOnlySession:
    """Mocks a Spark Connect session, which has only the DataFrame API."""

    def __init__(self, session):
        self.range, self.createDataFrame = session.range, session.createDataFrame


@pytest.mark.parametrize("wrap_session", [lambda spark: spark, DataFrameOnlySession], ids=["classic", "frames only"])
def test_spark_executor_matches_local_run_after_task_retry(spark, wrap_session, tmp_path):
    def fail_once(y, p, marker_path=str(tmp_path / "_failed")):
        if not os.path.exists(marker_path):
            Path(marker_path).touch()
            os._exit(1)
        return p > y

    pd.concat([FRAME] * 40).to_csv(tmp_path / "a.csv")
    FRAME[::-1].to_parquet(tmp_path / "b.parquet")
    options = {"by": "g", "metrics": ["r2", ss.custom("high", fail_once)]}
    actual = ss.score(tmp_path, "y", "p.hat", executor=wrap_session(spark), **options)
    assert (tmp_path / "_failed").exists()
    assert actual.to_dict() == ss.score(tmp_path, "y", "p.hat", **options).to_dict()
    (tmp_path / "c.csv").write_text("y,p.hat\n1,1\n1,x\n")
    with pytest.raises(ss.BadFile, match=r"c.csv, line 3, column 'p.hat'"):
        ss.score(tmp_path, "y", "p.hat", executor=wrap_session(spark))


def test_score_groups_supports_quantiles_and_intervals(frame):
    rows = score_groups(frame, "y", "p.hat", by="g", metrics=["mae", "median_ae"], intervals=True).collect()
    errors = (FRAME["y"] - FRAME["p.hat"]).abs()[FRAME["g"] == "a"]
    (actual,) = (row for row in rows if row["g"] == "a")
    assert actual["mae_low"] < errors.mean() < actual["mae_high"]
    assert (actual["median_ae"], actual["median_ae_low"]) == (pytest.approx(errors.median(), rel=0.005), None)


def test_intervals_follow_time_and_groups_across_partitions(spark):
    errors, columns, _ = make_panel(np.random.default_rng(0), 0.5, 0.5, "date")
    rows = pd.DataFrame({"y": 0.0, "p": errors, **columns})
    options = {"by": "series", "time": "date", "metrics": "mae", "intervals": True}
    on_spark = score(spark.createDataFrame(rows).repartition(4, "p"), "y", "p", **options)
    expected = ss.score(rows, "y", "p", **options)
    assert on_spark.table()["mae_high"] == pytest.approx(expected.table()["mae_high"])
    assert on_spark.total().get() == pytest.approx(expected.total().get())


def test_forecast_metrics_match_exact_values(spark):
    rows = make_forecast_panel().drop(columns="ds")
    frame = spark.createDataFrame(rows).repartition(3)
    assert_groups_exact(score(frame, "y", by="id", **FORECAST_OPTIONS).table(), rows)
    history = spark.createDataFrame([(key, t, float(t * t)) for key in "nsw" for t in (2, 0)], ["id", "t", "y"])
    actual = score_groups(frame, "y", "a", by="id", history=history, time="t", metrics="mase").collect()
    assert_groups_exact(actual, rows.assign(s1=4.0), ["mase"])


def test_diagnosis_of_dataframe_matches_pandas(spark):
    log = make_log().drop(columns=["w", "old", "ts"])
    diagnostics = ss.diagnose_errors(spark.createDataFrame(log).repartition(4), "y", "new", id="order")
    assert_diagnosis_matches(diagnostics, log, ["region", "rooms", "distance"])


def test_score_groups_takes_quantile_bins(frame):
    rows = score_groups(frame, "y", "p.hat", by=ss.Bins("w", 4), metrics="mse").collect()
    assert [row["n"] for row in rows] == pytest.approx([750] * 4, rel=0.03)
    for row in rows:
        low, high = map(float, row["w"][1:-1].split(", "))
        group = FRAME[FRAME["w"].between(low, high, "right")]
        assert_close({"mse": row["mse"]}, compute_exact_metrics(group["y"], group["p.hat"]))

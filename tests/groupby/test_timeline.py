import datetime as dt
import pickle
import threading
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.time_samples import assert_tables_close, make_events

import streamscore as ss


def score_timeline(frame, step="1h", metrics=("mae", "r2"), **options):
    return ss.score(frame, "y", "p", time="ts", step=step, metrics=metrics, **options)


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin", "Asia/Kolkata", "America/St_Johns", "Asia/Kathmandu"])
@pytest.mark.parametrize(
    ("step", "rule"), [("5min", "5min"), ("1h", "1h"), ("1d", "1D"), ("1w", "W-MON"), ("1mo", "MS")]
)
def test_buckets_match_pandas(zone, step, rule):
    frame = make_events(zone=zone)
    buckets = pd.Grouper(key="ts", freq=rule, closed="left", label="left")
    expected = frame.assign(e=(frame.y - frame.p).abs()).groupby(["shop", buckets]).e.agg(["size", "mean"])
    expected = expected[expected["size"] > 0].reset_index()
    table = score_timeline(frame, step, by="shop").table()
    assert list(map(str, table["time"])) == list(map(str, expected.ts))
    assert (table["shop"], list(table["n"])) == (list(expected.shop), list(expected["size"]))
    np.testing.assert_allclose(table["mae"], expected["mean"], rtol=1e-13)
    assert list(table.to_pandas()["time"]) == list(expected.ts)


@pytest.mark.parametrize("start", ["2023-03-20", "2023-10-20"])
@pytest.mark.parametrize("step", ["30m", "6h"])
def test_sub_day_buckets_match_polars_across_dst(start, step):
    frame = pl.from_pandas(make_events(start=start))
    expected = frame.group_by(pl.col("ts").dt.truncate(step)).len().sort("ts")
    assert (
        score_timeline(frame, step.replace("m", "min")).table().to_polars().select("time", "n").rows()
        == expected.rows()
    )


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/Havana", "2023-11-03"),
        ("America/Santiago", "2023-09-01"),
        ("America/Santiago", "2023-03-31"),
        ("Australia/Lord_Howe", "2023-09-29"),
        ("Pacific/Apia", "2011-12-28"),
    ],
)
def test_daily_buckets_handle_ambiguous_and_nonexistent_midnight(zone, day):
    frame = make_events(start=day, days=5, zone=zone)
    expected = frame.groupby(frame.ts.dt.date).size()
    for timeline in (score_timeline(frame, "1d"), score_timeline(frame, "1h").resample("1d")):
        table = timeline.table()
        assert ([time.date() for time in table["time"]], list(table["n"])) == (list(expected.index), list(expected))


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Australia/Lord_Howe", "America/Havana"])
@pytest.mark.parametrize("step", ["7s", "1h", "2h", "1d", "1mo"])
def test_rows_batches_merges_and_saved_states_agree(zone, step, tmp_path):
    frame, metrics = make_events(1500, "2023-09-28", 40, zone), ["mae", "median_ae"]
    single_batch, by_row, by_batch = (ss.Timeline(metrics, step, by="shop") for _ in range(3))
    single_batch.update_many(frame.y, frame.p, t=frame.ts, keys=frame.shop)
    for row in frame[:1000].itertuples():
        by_row.update(row.y, row.p, t=row.ts.to_pydatetime(), key=row.shop)
    remaining = frame[1000:]
    by_batch.update_many(remaining.y, remaining.p, t=remaining.ts, keys=remaining.shop)
    by_row.save(tmp_path / "state.json")
    assert_tables_close(
        (ss.load(tmp_path / "state.json") + pickle.loads(pickle.dumps(by_batch))).table(), single_batch.table()
    )


@pytest.mark.parametrize(
    ("step", "window", "span"),
    [("1h", "24h", "24h"), ("1h", "1h", "1h"), ("1d", "3d", "60h"), ("6h", "1d", "21h"), ("1w", "2w", "10D")],
)
def test_window_aggregates_rows_of_its_buckets(step, window, span):
    frame, metrics = make_events(400), ["mse", "max_error", "quantile_ae:0.95"]
    frame.loc[0, "p"] = 1e15  # must not affect windows that exclude this row
    timeline = score_timeline(frame, step, metrics, by="shop")
    bucket_starts = pd.Series(pl.from_pandas(frame.ts).dt.truncate(step).to_pandas())
    table = timeline.table(window=window)
    assert len(table) == len(timeline)
    for row in table:
        end = pd.Timestamp(row["time"])
        window_rows = frame[
            (frame.shop == row["shop"]) & (bucket_starts <= end) & (bucket_starts > end - pd.Timedelta(span))
        ]
        errors = [Fraction(y) - Fraction(p) for y, p in zip(window_rows.y, window_rows.p, strict=True)]
        assert row["n"] == len(errors)
        assert row["mse"] == pytest.approx(float(sum(e * e for e in errors) / len(errors)), rel=1e-14)
        assert row["max_error"] == float(max(map(abs, errors)))
        assert row["quantile_ae:0.95"] == ss.score(window_rows, "y", "p", metrics=metrics).get("quantile_ae:0.95")


def test_between_selects_half_open_time_range():
    frame = make_events()
    timeline = score_timeline(frame, "1d", by="shop")
    local_times = frame.ts.dt.tz_localize(None)
    window_rows = frame[(local_times >= "2023-10-29") & (local_times < "2023-10-31")]
    expected = ss.score(window_rows, "y", "p", by="shop", metrics=["mae", "r2"])
    assert_tables_close(timeline.between("2023-10-29", dt.date(2023, 10, 31)).table(), expected.table())


def test_total_and_key_lookup_match_direct_scoring():
    frame = make_events()
    timeline = score_timeline(frame, "1d", by="shop")
    assert_tables_close(timeline.total(by="time").table(), score_timeline(frame, "1d").table())
    assert_tables_close(timeline["west"].table(), score_timeline(frame[frame.shop == "west"], "1d").table())
    assert (timeline.total().n, timeline.keys()) == (len(frame), ["north", "south", "west"])


def test_drop_removes_earlier_buckets_and_merge_restores_them():
    frame = make_events()
    timeline = score_timeline(frame, "1d", by="shop")
    local_times = frame.ts.dt.tz_localize(None)
    timeline.drop(before="2023-10-29 12:00")
    assert_tables_close(timeline.table(), score_timeline(frame[local_times >= "2023-10-29"], "1d", by="shop").table())
    timeline.merge(score_timeline(frame[local_times < "2023-10-29"], "1d", by="shop"))
    assert_tables_close(timeline.table(), score_timeline(frame, "1d", by="shop").table())


@pytest.mark.parametrize("step", ["1h", "1d", "1mo"])
def test_different_time_zones_merge_into_utc_buckets(step):
    berlin, delhi = make_events(), make_events(zone="Asia/Kolkata", seed=1)
    combined = pd.concat([frame.assign(ts=frame.ts.dt.tz_convert("UTC")) for frame in (berlin, delhi)])
    merged = score_timeline(berlin, step).copy() + score_timeline(delhi, step)
    assert_tables_close(merged.table(), score_timeline(combined, step).table())
    assert_tables_close(merged.copy().resample("1mo").table(), score_timeline(combined, "1mo").table())
    assert "follow UTC" in repr(merged.table())


def test_resample_to_other_time_zone_matches_direct_scoring():
    frame = make_events(200)
    hourly = score_timeline(frame)
    assert_tables_close(
        hourly.resample("1d", "America/New_York").table(), score_timeline(frame, "1d", tz="America/New_York").table()
    )
    assert_tables_close(hourly.table(), score_timeline(frame).table())


def test_invalid_operations_raise_and_leave_timeline_unchanged():
    frame = make_events(200)
    hourly = score_timeline(frame)
    for message, operation in {
        "would split": lambda: hourly.resample("1d", "Asia/Kolkata"),
        "multiple of the current step, 1w": lambda: score_timeline(frame, "1w").resample("1mo"),
        "multiple of the current step, 1h": lambda: hourly.resample("90min"),
        "window must be a multiple of step": lambda: hourly.table(window="90min"),
        "steps of 1h and 1d": lambda: hourly.merge(score_timeline(frame, "1d")),
        "to one zone": lambda: hourly.merge(score_timeline(frame, tz="UTC")),
        "with timestamps that have none": lambda: hourly.merge(score_timeline(make_events(9, zone=None))),
        "unlike the earlier": lambda: hourly.update(1, 1, t=dt.datetime(2023, 10, 22)),
        "no keys": lambda: hourly.update(1, 1, t=frame.ts[0], key="a"),
        "duration such as": lambda: ss.Timeline(step="5m"),
        "needs step": lambda: score_timeline(frame, None),
    }.items():
        with pytest.raises(ValueError, match=message):
            operation()
    assert_tables_close(hourly.table(), score_timeline(frame).table())


@pytest.mark.parametrize("step", ["1s", "5d", "1mo"])
@pytest.mark.parametrize("zone", [None, ZoneInfo("Europe/Berlin")])
def test_outlier_timestamp_adds_one_bucket(step, zone):
    times = [
        dt.datetime(year, month, day, 12, tzinfo=zone) for year, month, day in [(9999, 12, 31), (2024, 1, 1), (1, 1, 1)]
    ]
    timeline = ss.Timeline("mae", step)
    timeline.update_many([1, 2, 3], [0, 0, 0], t=times)
    for y, time in zip([1, 2, 3], times, strict=True):
        timeline.update(y, 0, t=time)
    assert list(timeline.copy().table(window=step)["mae"]) == [3, 2, 1]


def test_zero_weight_row_ignores_timestamp():
    timeline, times = ss.Timeline("mae", "1d"), ["soon", "2024-01-01T01:00+05:30", "2030-01-01T00:00Z", None]
    timeline.update_many([1, 2, 3, 4], [0, 0, 0, 0], [0, 1, 0, 0], t=times)
    for time in times:
        timeline.update(9, 0, 0, t=time)
    assert [(str(row["time"]), row["mae"]) for row in timeline.table()] == [("2024-01-01 00:00:00+05:30", 2)]


def test_concurrent_updates_and_drops_count_every_row():
    timeline, start = ss.Timeline("mae", "1min", by="worker"), dt.datetime(2024, 1, 1)

    def run_updates(worker):
        for i in range(3000):
            timeline.update(1, 0, t=start + dt.timedelta(seconds=i), key=worker)
            if i % 100 == 0:
                timeline.update_many([5], [0], t=[dt.datetime(2020, 1, 1)], keys=[worker])
                timeline.drop(before=start)

    threads = [threading.Thread(target=run_updates, args=(worker,)) for worker in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(timeline.table()["n"]) == [60] * 200


@pytest.mark.parametrize("by", [None, "shop"])
def test_empty_timeline_supports_all_operations(by):
    cleared = score_timeline(make_events(20), "1d", by=by)
    cleared.drop(before="2030-01-01")
    for timeline in (ss.Timeline(["mae", "r2"], "1d", by=by), cleared):
        timeline.drop(before="2030-01-01")
        assert len(timeline.copy().resample("1mo", "UTC").table(window="1y").to_arrow()) == 0
        assert sum(timeline.between("2020-01-01").table()["n"]) == timeline.total().n == 0
        assert timeline.merge(score_timeline(make_events(9, seed=1), "1d", by=by)).total().n == 9

"""Dates such as 03/04/2026 are read in the order that some row of the input settles."""

import concurrent.futures
import datetime as dt
import io

import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, run_cli, start_cli_process, write_file

import streamscore as ss

TIMES = pd.to_datetime(["2026-04-03 09:05", "2026-03-04 15:30", "2026-01-02 00:00", "2026-03-13 23:59"])
DAILY = {"time": "ts", "step": "1d"}
DAILY_OPTIONS = [*COLUMN_OPTIONS, "--time", "ts", "--step", "1d", "--metrics", "mae"]
EXPECTED = {time.normalize(): index for index, time in enumerate(TIMES)}


def make_frame(pattern="%d/%m/%Y"):
    """Return rows of which only the last settles the order."""
    return pd.DataFrame({"id": range(4), "ts": TIMES.strftime(pattern), "y": range(4), "p": 0})


def get_daily_errors(timeline):
    table = timeline.table()
    return dict(zip(table["time"], table["mae"], strict=True))


def parse_daily_errors(output):
    table = pd.read_csv(io.StringIO(output), parse_dates=["time"])
    return dict(zip(table["time"], table["mae"], strict=True))


@pytest.mark.parametrize(
    "pattern", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y %H:%M", "%m/%d/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p"]
)
def test_last_row_settles_the_order_in_any_split(score_text, pattern):
    timeline = score_text(make_frame(pattern).to_csv(index=False), time="ts", step="1min")
    expected_times = pd.to_datetime(make_frame(pattern)["ts"], format=pattern)
    assert get_daily_errors(timeline) == dict(zip(expected_times, range(4), strict=True))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pa.table,
        pl.from_pandas,
        duckdb.from_df,
        lambda frame: frame.astype({"ts": "category"}),
        lambda frame: frame.to_dict("list"),
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: dd.from_pandas(frame, npartitions=2),
        lambda frame: [frame[:2], frame[2:]],
        lambda frame: iter([frame[2:], frame[:2]]),
        lambda frame: pa.table(frame[::-1]).to_reader(2),
    ],
)
def test_table_settles_the_order(convert):
    assert get_daily_errors(ss.score(convert(make_frame()), "y", "p", **DAILY)) == EXPECTED


@pytest.mark.parametrize(
    "convert", [lambda frame: iter([frame[:2], frame[2:]]), lambda frame: pa.table(frame).to_reader(2)]
)
def test_stream_is_not_read_again(convert):
    with pytest.raises(ss.BadRow, match=r"needs the order of day and month.*dmy or mdy at row 0"):
        ss.score(convert(make_frame()), "y", "p", **DAILY)


def test_unfinished_duckdb_query_is_closed_before_the_scan():
    table = pa.table({"ts": pa.repeat("13/03/2026", 3_000_000), "y": pa.repeat(1, 3_000_000)})
    relation = duckdb.connect().from_arrow(table).project("ts, y, 0 as p")
    assert ss.score(relation, "y", "p", **DAILY).total().n == len(table)


def test_another_file_settles_the_order(tmp_path):
    make_frame("%Y-%m-%d")[:1].to_csv(tmp_path / "a.csv", index=False)
    make_frame()[1:2].to_json(tmp_path / "b.jsonl", orient="records", lines=True)
    make_frame()[2:].to_parquet(tmp_path / "c.parquet")
    assert parse_daily_errors(run_cli("score", tmp_path, *DAILY_OPTIONS, "--format", "csv")) == EXPECTED
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        timeline = ss.score(tmp_path, "y", "p", **DAILY, executor=executor, checkpoint=tmp_path.with_suffix(".db"))
    assert get_daily_errors(timeline) == EXPECTED


@pytest.mark.parametrize("options", [[], ["--every", "1"]])
def test_start_of_a_pipe_settles_the_order(options):
    process = start_cli_process("score", "-", *DAILY_OPTIONS, "--format", "csv", *options)
    output, _ = process.communicate(make_frame().to_csv(index=False).encode())
    assert parse_daily_errors(output.decode()) == EXPECTED


def test_unsettled_order_is_an_error(tmp_path):
    path = write_file(tmp_path / "a.csv", make_frame()[:3].to_csv(index=False))
    error = get_cli_error("score", path, *DAILY_OPTIONS)
    assert "line 2, column 'ts': the value ('03/04/2026') needs the order of day and month" in error


@pytest.mark.parametrize("where", [None, "region=EU"])
def test_conflicting_rows_are_an_error(score_text, where):
    content = "region,ts,y,p\nEU,03/04/2026,1,2\nUS,3/13/2026,5,7\nUK,14/03/2026,2,3\n"
    with pytest.raises(ValueError, match=r"line 4, column 'ts'.* order dmy, but an earlier date has mdy"):
        score_text(content, **DAILY, where=where)


def test_given_order_rejects_a_date_in_the_other_order():
    with pytest.raises(ss.BadRow, match=r"'13/03/2026'.* which is mdy at row 3"):
        ss.score(make_frame(), "y", "p", **DAILY, time_format="mdy")


def test_settled_order_combines_with_utc():
    timeline = ss.score(make_frame("%d/%m/%Y %H:%M"), "y", "p", **DAILY, time_format="utc", tz="Asia/Tokyo")
    assert list(timeline.table()["time"]) == sorted(TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo").normalize())


@pytest.mark.parametrize("options", [{}, {"time": "logged", "step": "1d"}])
def test_filter_column_settles_the_order(options):
    frame = make_frame().assign(logged="2026-05-01")
    result = ss.score(frame, "y", "p", metrics="mae", where="ts<2026-03-05", **options)
    assert result.table()["mae"].tolist() == [1.5]


def test_time_column_of_the_labels_settles_the_order():
    frame = make_frame()
    timeline = ss.score(frame[["id", "p"]], "y", "p", labels=frame[["id", "ts", "y"]], on="id", **DAILY)
    assert get_daily_errors(timeline) == EXPECTED


def test_history_settles_its_own_order():
    expected = pd.Series(EXPECTED).sort_index().diff().abs().mean()
    assert ss.History(make_frame(), "y", time="ts").scales(1).by_metric["mase"].tolist() == [expected]


def test_history_settles_the_order_of_the_forecasts():
    forecasts = {"ts": ["01/05/2026"], "y": [1], "p": [3]}
    timeline = ss.score(forecasts, "y", "p", metrics="mae,mase", history=make_frame(), **DAILY)
    assert get_daily_errors(timeline) == {dt.datetime(2026, 5, 1): 2}


def test_timeline_keeps_the_order_that_a_batch_settled(tmp_path):
    frame, timeline = make_frame(), ss.Timeline("mae", "1d")
    timeline.update_many(frame["y"][1:], frame["p"][1:], t=frame["ts"][1:])
    timeline.save(tmp_path / "state.json")
    restored = ss.load(tmp_path / "state.json")
    restored.update(0, 0, t=frame["ts"][0])
    assert get_daily_errors(restored) == EXPECTED


def test_rejected_batch_does_not_settle_the_order():
    timeline = ss.Timeline("mae", "1d")
    with pytest.raises(ss.BadRow, match=r"does not fit the order.* at row 1"):
        timeline.update_many([1, 1], [2, 2], t=["13/03/2026", "3/14/2026"])
    timeline.update(1, 2, t="3/14/2026")
    assert get_daily_errors(timeline) == {dt.datetime(2026, 3, 14): 1}

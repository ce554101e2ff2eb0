import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.time_samples import assert_tables_close, make_events

import streamscore as ss

NAIVE_TIMES = pd.Series(
    pd.to_datetime(["2024-03-01 10:59:59.999", "2024-03-01 11:00:00.000", "2023-12-31 23:30:00.000"])
)
UTC_TIMES = NAIVE_TIMES.dt.tz_localize("UTC")
NANOSECONDS = NAIVE_TIMES.to_numpy("M8[ns]").view(np.int64)
EXPECTED_HOURS = ["2023-12-31 23:00:00", "2024-03-01 10:00:00", "2024-03-01 11:00:00"]
ISO_STRINGS = [time.isoformat(timespec="milliseconds") for time in NAIVE_TIMES]


def get_bucket_starts(t, step="1h", **options):
    timeline = ss.Timeline("mae", step, **options)
    timeline.update_many(np.arange(len(t)), np.zeros(len(t)), t=t)
    by_row = timeline.copy()
    by_row.reset()
    for y, time in enumerate(t):
        by_row.update(y, 0, t=time)
    assert_tables_close(by_row.table(), timeline.table())
    return list(map(str, timeline.table()["time"]))


@pytest.mark.parametrize(
    "t",
    [
        NAIVE_TIMES,
        list(NAIVE_TIMES),
        NAIVE_TIMES.astype("category"),
        NAIVE_TIMES.to_numpy("M8[m]"),
        NAIVE_TIMES.to_numpy("M8[ns]"),
        pd.DatetimeIndex(NAIVE_TIMES),
        pl.from_pandas(NAIVE_TIMES),
        pa.chunked_array([pa.array(NAIVE_TIMES[:1]), pa.array(NAIVE_TIMES[1:])]),
        ISO_STRINGS,
        np.array(ISO_STRINGS),
        pd.Series(ISO_STRINGS),
        pl.Series(ISO_STRINGS),
        pl.Series(ISO_STRINGS, dtype=pl.Categorical),
        pa.array([f"{time}999999" for time in ISO_STRINGS]),
        pa.array([f" {time} " for time in ISO_STRINGS]),
    ],
)
def test_naive_timestamps_from_any_container(t):
    assert get_bucket_starts(t) == EXPECTED_HOURS
    assert get_bucket_starts(t, time_format="utc") == [f"{hour}+00:00" for hour in EXPECTED_HOURS]


@pytest.mark.parametrize(
    "t",
    [
        UTC_TIMES,
        pl.from_pandas(UTC_TIMES),
        UTC_TIMES.astype(pd.ArrowDtype(pa.timestamp("ms", "UTC"))),
        *(NANOSECONDS // divisor for divisor in (1, 10**3, 10**6, 10**9)),
        NANOSECONDS / 1e9,
        NANOSECONDS // np.array([1, 10**9, 10**6]),
        pa.array(NANOSECONDS // 10**6),
        pa.array(map(str, NANOSECONDS)),
        pa.array(map(str, NANOSECONDS / 1e9)),
        pa.array([ISO_STRINGS[0] + "Z", ISO_STRINGS[1] + "+00:00", ISO_STRINGS[2] + "+0000"]),
        pa.array([f"{time} UTC" for time in ISO_STRINGS]),
    ],
)
def test_utc_and_epoch_timestamps_from_any_container(t):
    assert get_bucket_starts(t) == [f"{hour}+00:00" for hour in EXPECTED_HOURS]


def test_date_before_epoch_is_bucketed_by_week():
    assert get_bucket_starts(pa.array([dt.date(1969, 12, 31)]), "1w") == ["1969-12-29 00:00:00"]


def test_uniform_offset_is_kept_and_mixed_offsets_use_utc():
    assert get_bucket_starts(pa.array(["2024-01-01T01:00+05:30"] * 2), "1d") == ["2024-01-01 00:00:00+05:30"]
    assert get_bucket_starts(pa.array(["2024-01-01T01:00+05:30", "2023-12-31T01:00-01"]), "1d") == [
        "2023-12-31 00:00:00+00:00"
    ]


def test_time_format_controls_parsing():
    assert get_bucket_starts(pa.array(["03/04/2026"]), time_format="%d/%m/%Y") == ["2026-04-03 00:00:00"]
    assert get_bucket_starts(np.array([20260403]), time_format="%Y%m%d") == ["2026-04-03 00:00:00"]
    assert get_bucket_starts(np.array([-1, 7200]), time_format="s") == [
        "1969-12-31 23:00:00+00:00",
        "1970-01-01 02:00:00+00:00",
    ]


@pytest.mark.parametrize("container", [list, pa.array])
@pytest.mark.parametrize(
    ("t", "message"),
    [
        ([ISO_STRINGS[0], "03/04/2026"], "order of day and month.*time_format"),
        ([ISO_STRINGS[0], "2024-02-30"], "not an ISO time"),
        ([ISO_STRINGS[0], ISO_STRINGS[0] + "Z"], "has a time zone"),
        ([ISO_STRINGS[0] + "Z", ISO_STRINGS[0]], "has no time zone"),
        ([1_700_000_000, 20240101], "unit is unclear.*time_format"),
        ([1.7e9, float("inf")], "outside the years"),
        ([NAIVE_TIMES[0], None], "is missing"),
    ],
)
def test_invalid_timestamp_reports_row_and_leaves_state_unchanged(container, t, message):
    timeline = ss.Timeline(step="1h")
    with pytest.raises(ss.BadRow, match=f"^t .*{message}.* at row 1"):
        timeline.update_many([1, 2], [1, 2], t=container(t))
    assert (len(timeline), timeline.tz) == (0, None)


@pytest.mark.parametrize(
    "t", [[None, ISO_STRINGS[0]], pa.array(["", ISO_STRINGS[0]]), pd.Series([pd.NaT, UTC_TIMES[0]]), [np.nan, 1.7e9]]
)
def test_missing_timestamps_are_skipped_and_counted(t):
    timeline = ss.Timeline("mae", "1d", missing="skip")
    timeline.update_many([1, 2], [0, 0], t=t)
    timeline.update(1, 0, t=None)
    table = timeline.copy().resample("1w").table(window="2w")
    assert (table["time"][1], list(table["n"]), list(table["skipped"])) == (None, [1, 0], [0, 2])


@pytest.mark.parametrize("batch_size", [1, 7, 150])
def test_inferred_time_zone_is_independent_of_batch_size(batch_size):
    frame = make_events(300).sort_values("ts")
    text_frame = pd.read_csv(io.StringIO(frame.to_csv()))  # the UTC offset changes at the end of DST
    options = {"time": "ts", "step": "1d"}
    partials = [
        ss.score(text_frame[start : start + batch_size], "y", "p", **options) for start in range(0, 300, batch_size)
    ]
    expected = ss.score(frame, "y", "p", tz="UTC", **options).table()
    assert_tables_close(sum(partials).table(), expected)
    assert_tables_close(ss.score(text_frame, "y", "p", **options).table(), expected)


def test_large_batch_is_bucketed_exactly_at_boundaries():
    rng = np.random.default_rng(0)
    hours, keys = rng.integers(0, 300, 4_300_000), rng.integers(-20, 20, 4_300_000)
    t = np.datetime64("2024-01-01", "ns") + hours * 3600 * 10**9 + rng.choice([0, 3600 * 10**9 - 1], len(hours))
    table = ss.score({"y": hours, "p": 0 * hours, "k": keys, "t": t}, "y", "p", by="k", time="t", step="1h").table()
    assert list(table["n"]) == list(np.bincount((keys + 20) * 300 + hours))
    assert list(table["mae"]) == list(range(300)) * 40


@pytest.mark.parametrize("times", [[2026040315], ["2026040315"], np.array([1_700_000_000, 2026040315, 2_200_000_000])])
def test_ambiguous_ten_digit_timestamp_raises(times):
    values = np.ones(len(times))
    with pytest.raises(ss.BadRow, match=r"2026040315.* could be seconds since 1970 or a date and an hour"):
        ss.Timeline("mae", step="1h").update_many(values, values, t=times)


@pytest.mark.parametrize(("time_format", "hour"), [("%Y%m%d%H", "2026-04-03T15"), ("s", "2034-03-15T12")])
def test_time_format_disambiguates_ten_digit_timestamp(time_format, hour):
    timeline = ss.Timeline("mae", step="1h", time_format=time_format)
    timeline.update_many([1], [2], t=np.array([2026040315]))
    assert timeline.table()["time"][0].isoformat().startswith(hour)


@pytest.mark.parametrize(
    "date", ["2026/04/03", "2026.4.3", "3 Apr 2026", "03-APR-2026", "April 3, 2026", "Apr. 3 2026"]
)
@pytest.mark.parametrize("container", [list, pa.array])
def test_unambiguous_date_needs_no_format(date, container):
    timeline = ss.Timeline("mae", step="1h")
    timeline.update_many([1, 1], [2, 2], t=container([f"{date} 15:30", date]))
    assert timeline.table()["time"] == [dt.datetime(2026, 4, 3), dt.datetime(2026, 4, 3, 15)]

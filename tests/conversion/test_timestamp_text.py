"""The text grammar of timestamps, as times and as keys."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, write_file

import streamscore as ss

CONTAINERS = [list, pa.array]


def read_times(column, **options):
    timeline = ss.Timeline("mae", "1us", **options)
    timeline.update_many([1] * len(column), [2] * len(column), t=column)
    return list(timeline.table()["time"])


def count_groups(keys):
    groups = ss.Grouped("mae")
    groups.update_many(keys, [1] * len(keys), [2] * len(keys))
    return len(groups)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2021-01", "2021-01-01"),
        ("2021/02", "2021-02-01"),
        ("Feb 2021", "2021-02-01"),
        ("2026/4/3 9:05", "2026-04-03T09:05"),
        ("2026-4-3 9:05:07", "2026-04-03T09:05:07"),
        ("2026-04-03t15:00:00z", "2026-04-03T15:00Z"),
        ("2026-04-03T24:00:00", "2026-04-04"),
        ("2026-12-31 24:00+01:00", "2027-01-01T00:00+01:00"),
        ("2026-04-03T15", "2026-04-03T15:00"),
        ("2026-04-03_15:30:00", "2026-04-03T15:30"),
        ("20260403T153007,25-0500", "2026-04-03T15:30:07.25-05:00"),
        ("2026-W14-5", "2026-04-03"),
        ("2026-04-03 15:30:00 +0200", "2026-04-03T15:30+02:00"),
        ("2026-04-03 15:30 GMT", "2026-04-03T15:30Z"),
        ("April 3, 2026, 12:05 AM", "2026-04-03T00:05"),
        ("3 Sept 2026 12:05pm", "2026-09-03T12:05"),
        ("2026-04-03 3 PM", "2026-04-03T15:00"),
        ("05/05/2026", "2026-05-05"),
    ],
)
def test_text_is_read_as_its_iso_equivalent(container, text, expected):
    assert read_times(container([text])) == [dt.datetime.fromisoformat(expected)]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "text",
    [
        "2026-04-03-05:00",
        "2026-04-03+05:00",
        "2026-04-03T15.5",
        "2026-04-03T15,5",
        "2026-04-03T15:30.5",
        "2026-04-03T15:30:00:25",
        "2026-04-03T24:00:01",
        "9999-12-31T24:00",
        "2026-04-03T15:30+05:99",
        "2026-04-03 13:00 PM",
        "2021-13",
        "3 Marketing 2026",
        "13/03/26",
    ],
)
def test_ambiguous_or_invalid_text_is_rejected(container, text):
    with pytest.raises(ss.BadRow, match=r"is not an ISO time.* at row 1"):
        read_times(container(["2026-04-03T15:00", text]))


@pytest.mark.parametrize(
    ("time_format", "message"),
    [("%d.%m.%Y %H:%M - %d.%m.%Y %H:%M", "repeats a directive"), ("%Y-%Q", "bad directive"), ("%Y %", "stray %")],
)
def test_invalid_pattern_error_names_the_option(tmp_path, time_format, message):
    path = write_file(tmp_path / "a.csv", "ts,y,p\n2026,1,2\n")
    error = get_cli_error("score", path, *COLUMN_OPTIONS, "--time", "ts", "--step", "1d", "--time-format", time_format)
    assert "--time-format" in error
    assert message in error


@pytest.mark.parametrize("frequency", ["Y", "Q-MAR", "M", "W", "D", "h"])
@pytest.mark.parametrize("container", [pd.Series, list, pa.array, lambda periods: pd.Series(periods, dtype="category")])
def test_period_is_read_as_its_start(frequency, container):
    periods = pd.period_range("2021-01-15", periods=3, freq=frequency)
    assert read_times(container(periods)) == list(periods.start_time)


def test_window_accepts_periods():
    rolling = ss.Rolling("mae", "40d")
    rolling.update_many([9, 1, 3], [0, 0, 0], t=pd.Series(pd.period_range("2021-01", periods=3, freq="M")))
    assert rolling.get() == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-01 01:00:00 UTC", "2024-03-01T01:00Z"),
        ("2024-03-01t01:00:00z", "2024-03-01T01:00Z"),
        ("2024-03-01 02:00:00 +01:00", "2024-03-01T01:00Z"),
        ("2024/3/1 1:00", "2024-03-01T01:00"),
        ("2024/03/01", "2024-03-01"),
        ("2024-3-1", "2024-03-01"),
        ("1 Mar 2024", "2024-03-01"),
        ("01-FEB-2024 1:00 pm", "2024-02-01T13:00"),
        ("February 1, 2024", "2024-02-01"),
    ],
)
def test_timestamp_text_is_the_same_key_as_its_value(text, expected):
    groups, value = ss.Grouped("mae"), dt.datetime.fromisoformat(expected)
    groups.update_many(pa.array([text]), [1], [2])
    groups.update(value, 1, 2)
    assert (groups.keys(), groups[text].n) == ([value], 2)


@pytest.mark.parametrize("text", ["2024-03", "Mar 2024", "2024.3.1", "20240301", "2024-03-01 00", "2024-W09-5"])
def test_identifier_is_not_the_same_key_as_a_date(text):
    assert count_groups([text, "2024-03-01"]) == 2

"""`Rolling`, `Fading` and `Timeline` read the same timestamps, by row and by batch."""

import datetime as dt
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamscore as ss
from streamscore import river

MIDNIGHT_NS = 1_775_174_400 * 10**9  # 2026-04-03T00:00Z
AFTERNOON_NS = MIDNIGHT_NS + (15 * 3600 + 30 * 60) * 10**9
# A timestamp, its nanoseconds since the Unix epoch, and whether it has a time zone.
TIMESTAMPS = [
    (dt.date(2026, 4, 3), MIDNIGHT_NS, False),
    (dt.datetime(2026, 4, 3, 15, 30), AFTERNOON_NS, False),
    (dt.datetime(2026, 4, 3, 17, 30, tzinfo=dt.timezone(dt.timedelta(hours=2))), AFTERNOON_NS, True),
    (pd.Timestamp(AFTERNOON_NS + 1000, tz="Europe/Berlin"), AFTERNOON_NS + 1000, True),
    (np.datetime64(AFTERNOON_NS + 789, "ns"), AFTERNOON_NS + 789, False),
    ("2026-04-03", MIDNIGHT_NS, False),
    ("2026/04/03", MIDNIGHT_NS, False),
    ("April 3, 2026", MIDNIGHT_NS, False),
    ("03-APR-2026 15:30", AFTERNOON_NS, False),
    (" 2026-04-03 15:30 ", AFTERNOON_NS, False),
    (b"2026-04-03T15:30:00", AFTERNOON_NS, False),
    ("2026-04-03T15:30Z", AFTERNOON_NS, True),
    ("2026-04-03 15:30:00 UTC", AFTERNOON_NS, True),
    ("2026-04-03T21:00+05:30", AFTERNOON_NS, True),
    ("2026-04-03T15:30:00.123456789", AFTERNOON_NS + 123_456_789, False),
    ("3 Apr 2026 15:30:00.1234567Z", AFTERNOON_NS + 123_456_700, True),
    ("1969-12-31T23:59:59.999999999", -1, False),
    (AFTERNOON_NS // 10**9, AFTERNOON_NS, True),
    (AFTERNOON_NS // 10**6 + 1, AFTERNOON_NS + 10**6, True),
    (AFTERNOON_NS // 10**3 + 1, AFTERNOON_NS + 10**3, True),
    (AFTERNOON_NS + 1, AFTERNOON_NS + 1, True),
    (str(AFTERNOON_NS + 1), AFTERNOON_NS + 1, True),
    (AFTERNOON_NS // 10**9 + 0.5, AFTERNOON_NS + 5 * 10**8, True),
    (decimal.Decimal(AFTERNOON_NS // 10**9), AFTERNOON_NS, True),
]
CONTAINERS = {
    "list": list,
    "numpy": np.array,
    "pandas": pd.Series,
    "categorical": lambda values: pd.Series(values).astype("category"),
    "arrow": lambda values: pa.array(np.array(values) if isinstance(values[0], np.datetime64) else values),
    "polars": lambda values: pl.Series(CONTAINERS["arrow"](values)),
}
WINDOW_CLASSES = [ss.Rolling, ss.Fading]


def add_two_rows(scorer, column, by_row):
    if by_row:
        for t in column:
            scorer.update(1, 2, t=t)
    else:
        scorer.update_many([1, 1], [2, 2], t=column)
    return scorer


@pytest.mark.parametrize(("t", "expected_ns", "is_zoned"), TIMESTAMPS, ids=repr)
def test_scorers_read_the_same_timestamp(t, expected_ns, is_zoned):
    expected_time = dt.datetime(1970, 1, 1, tzinfo=dt.UTC if is_zoned else None)
    expected_time += dt.timedelta(microseconds=expected_ns // 1000)
    inputs = [(name, container([t, t]), False) for name, container in CONTAINERS.items()]
    inputs += [("rows", [t, t], True), ("arrow rows", CONTAINERS["arrow"]([t, t]), True)]
    for name, column, by_row in inputs:
        rolling = add_two_rows(ss.Rolling("mae", "1h"), column, by_row).to_dict()
        fading = add_two_rows(ss.Fading("mae", "1h"), column, by_row).to_dict()
        timeline = add_two_rows(ss.Timeline("mae", "1us"), column, by_row)
        assert (rolling["clock"], rolling["zoned"]) == (expected_ns, is_zoned), name
        assert (fading["latest"], fading["zoned"]) == ([expected_ns], is_zoned), name
        assert timeline.table()["time"] == [expected_time], name


@pytest.mark.parametrize("scorer_class", WINDOW_CLASSES)
@pytest.mark.parametrize("container", [list, pa.array, lambda values: pa.array(values).dictionary_encode()])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["2026-04-03", "03/04/2026"], "order of day and month, which is never guessed; pass a datetime instead"),
        ([1_700_000_000, 12345], "unit is unclear.*2099; pass a datetime instead"),
        ([1_700_000_000, 2026040315], "a date and an hour; pass a datetime instead"),
        (["2026-04-03", "2262-01-01"], "outside the years 1678 to 2261"),
        (["2026-04-03", "31 Dec 1677"], "outside the years 1678 to 2261"),
        (["2026-04-03", "2026-04-03T15:30Z"], "has a time zone, unlike the earlier timestamps,"),
        (["2026-04-03", "NA"], "is missing"),
        (["2026-04-03", None], "is missing"),
        ([1.7e9, np.nan], "is missing"),
    ],
)
def test_window_reports_row_of_invalid_timestamp(scorer_class, container, column, message):
    scorer = scorer_class("mae", "1h", missing="skip")
    with pytest.raises(ss.BadRow, match=f"^t .*{message} at row 1$"):
        add_two_rows(scorer, container(column), by_row=False)
    assert scorer.n == 0
    with pytest.raises(ss.BadRow, match=f"^t .*{message} at row 1$"):
        add_two_rows(scorer, [pa.scalar(t) for t in column], by_row=True)


@pytest.mark.parametrize("by_row", [False, True])
def test_window_accepts_first_and_last_nanosecond_of_its_range(by_row):
    column = ["1 Jan 1678", "31 Dec 2261 23:59:59.999999999"]
    rolling = add_two_rows(ss.Rolling("mae", "1h"), column, by_row)
    assert rolling.to_dict()["clock"] == pd.Timestamp("2262-01-01").value - 1


@pytest.mark.parametrize("scorer_class", WINDOW_CLASSES)
@pytest.mark.parametrize("column", [[], np.array([]), pa.array([], pa.string())])
def test_window_accepts_empty_timestamp_column(scorer_class, column):
    scorer = scorer_class("mae", "1h")
    scorer.update_many([], [], t=column)
    assert scorer.n == 0


def test_river_window_accepts_text_timestamps():
    metric = river.Rolling("mae", "1h")
    metric.update_many([0, 0, 0], [9, 1, 3], t=["2026-04-03 14:00", "2026-04-03 15:00", "3 Apr 2026 15:30"])
    assert metric.get() == 2

"""Keys are grouped by normalized value, independent of their type and source."""

import datetime as dt
import decimal
import itertools
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamscore as ss

BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
AMBIGUOUS_TIME = dt.datetime(2023, 10, 29, 2, tzinfo=BERLIN)
EQUIVALENT_KEYS = [
    [7, 7.0, "7", "7.0", np.int8(7), np.float32(7), decimal.Decimal("7.00"), b"7"],
    [0, -0.0, "0", "-0.0", "0.0"],
    [1, "1"],
    [0.1, "0.1", np.float32(0.1), decimal.Decimal("0.10")],
    [1e-7, "1e-07", "1e-7", "1.0E-7", "0.0000001"],
    [10**7, "1.0E7"],
    [10**22, 1e22, "1e+22", str(10**22)],
    [2**63, np.uint64(2**63), str(2**63)],
    [True, "True", "true", "TRUE", np.True_],
    [dt.date(2024, 3, 1), dt.datetime(2024, 3, 1), "2024-03-01", "2024-03-01T00:00:00", "2024-03-01 00:00:00.000"],
    [dt.datetime(2024, 3, 1, 0, 0, 1, 500), np.datetime64("2024-03-01T00:00:01.000500"), "2024-03-01 00:00:01.0005"],
    [AMBIGUOUS_TIME, "2023-10-29T00:00:00Z", "2023-10-29 02:00:00+02", pd.Timestamp("2023-10-29", tz="UTC")],
    [AMBIGUOUS_TIME.replace(fold=1), "2023-10-29T02:00:00.000000+0100"],
    [None, float("nan"), pd.NaT],
    *([text] for text in ["007", "+7", " 7", "7.00", "1.10", "1.1", "1e5", "1E5", "100000", "tRUE", "", "2023-10-29"]),
]


def score_key_batches(*columns):
    scores = ss.Grouped("mae")
    for keys in columns:
        scores.update_many(keys, np.zeros(len(keys)), np.ones(len(keys)))
    return scores


@given(st.permutations(list(itertools.chain(*EQUIVALENT_KEYS))), st.integers(0, 70))
def test_equivalent_keys_form_one_group_across_rows_batches_and_merges(keys, split_index):
    by_row = ss.Grouped("mae")
    for key in keys[:split_index]:
        by_row.update(key, 0, 1)
    scores = ss.from_dict(by_row.to_dict()) + score_key_batches(keys[split_index:])
    assert len(scores) == len(EQUIVALENT_KEYS)
    assert [[scores[key].n for key in group] for group in EQUIVALENT_KEYS] == [
        [len(group)] * len(group) for group in EQUIVALENT_KEYS
    ]
    assert sum(scores[key].n for key in scores) == len(keys)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([["7.0", "10"]], ["10", "7.0"]),
        ([np.array([7.0, 10])], [7.0, 10.0]),
        ([["7.0", "10"], [7]], [7, 10]),
        ([[7], np.array([7, np.nan])], [7, None]),
        ([[7], ["7.5"]], [7.0, 7.5]),
        ([[7, 10], ["007"]], ["007", "10", "7"]),
        ([[2**53 + 1], [0.5]], ["0.5", str(2**53 + 1)]),
        ([[True], [1]], ["1", "True"]),
        ([["false"], [True]], [False, True]),
        ([[dt.date(2024, 1, 2)], ["2024-01-01 00:00:00"]], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]),
        ([[dt.date(2024, 1, 2)], ["2024-01-01 05:00"]], [dt.datetime(2024, 1, 1, 5), dt.datetime(2024, 1, 2)]),
    ],
)
def test_key_column_is_promoted_to_common_type(columns, expected):
    for scores in (score_key_batches(*columns), ss.from_dict(sum(map(score_key_batches, columns)).to_dict())):
        assert [(key, type(key)) for key in scores] == [(key, type(key)) for key in expected]
        assert set(scores.table().to_arrow()["key"].to_pylist()) == set(expected)


def test_lookup_does_not_insert_key():
    scores = score_key_batches(["a"])
    assert ("b" in scores, ("a", "a") in scores, 7 in scores, scores.keys()) == (False, False, False, ["a"])
    with pytest.raises(KeyError):
        scores["b"]


@pytest.mark.parametrize("by", ["integer", "nullable", "fraction", "flag", "day", "naive", "aware"])
def test_groups_are_identical_across_source_formats(by, tmp_path):
    days = pd.to_datetime(["2024-01-01", "2024-01-02"])
    frame = pd.DataFrame({"y": [1, 2], "p": [1, 4], "integer": [7, 8], "nullable": [7, None], "flag": [True, False]})
    frame = frame.assign(fraction=np.float32([0.1, 1e-7]), day=days.date, naive=days, aware=days.tz_localize(BERLIN))
    frame.to_csv(tmp_path / "pandas.csv")
    frame.to_parquet(tmp_path / "pandas.parquet")
    pl.from_pandas(frame).write_csv(tmp_path / "polars.csv")
    pl.from_pandas(frame).write_ndjson(tmp_path / "polars.jsonl")
    sources = [frame, pl.from_pandas(frame), pa.table(frame), *tmp_path.iterdir()]
    total = ss.score(sources[0], "y", "p", by=by)
    for source in sources[1:]:
        total.merge(ss.score(source, "y", "p", by=by), allow_overlap=True)
    total.update_many(frame[by], frame["y"], frame["p"])
    assert (total.result()["n"].tolist(), sorted(total.result()["mse"])) == ([8, 8], [0, 4])

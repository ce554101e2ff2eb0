"""Filters that compare text in place, and that skip Parquet row groups by their statistics."""

import datetime as dt
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import COLUMN_OPTIONS

import streamscore as ss
from streamscore._conversion.predicates import Predicate
from streamscore._execution.predicate_kernels import evaluate_predicate

TEXTS = st.builds(str.__add__, st.sampled_from(["", "nor", "northwes", "northwestern"]), st.text("té", max_size=3))
GROUP_ROWS, GROUP_COUNT = 100, 12


@given(
    st.lists(st.none() | TEXTS, min_size=2, max_size=40),
    st.lists(TEXTS.filter(len), min_size=1, max_size=5),
    st.sampled_from([pa.string(), pa.large_string(), pa.string_view()]),
)
def test_text_equality_matches_python(values, texts, data_type):
    column = pa.chunked_array([pa.array(values, data_type)[1:], pa.array(values, data_type)])
    mask = evaluate_predicate(Predicate.parse(f"k={','.join(texts)}"), column)
    assert mask.tolist() == [value in texts for value in values[1:] + values]


def make_table():
    rows = np.arange(GROUP_ROWS * GROUP_COUNT)
    times = np.datetime64("2026-04-01", "us") + rows * np.timedelta64(15, "m")
    columns = {"y": np.random.default_rng(0).normal(size=len(rows)), "p": np.zeros(len(rows)), "id": rows - 500}
    columns |= {"small": (rows // 10).astype(np.int8), "unsigned": rows.astype(np.uint32) << 21}
    columns |= {"x": np.where(rows % 7, rows / 10, np.nan).astype(np.float32), "day": times.astype("M8[D]")}
    columns |= {
        "at": times,
        "seconds": times.astype("M8[s]"),
        "zoned": pa.array(times, pa.timestamp("ns", "Asia/Tokyo")),
    }
    names = [None if row % 11 == 0 else ["Oslo", "Zug", "kiel", "Århus"][row // 300] for row in rows]
    columns |= {"name": names, "category": pa.array(names).dictionary_encode(), "code": [f"{row}.0" for row in rows]}
    return pa.table(columns)


def corrupt_row_group(path, group):
    column = pq.read_metadata(path).row_group(group).column(0)
    with open(path, "r+b") as file:
        file.seek(column.dictionary_page_offset)
        file.write(b"\xff" * 40)


@pytest.mark.parametrize(
    ("where", "is_pruned"),
    [
        *[(where, True) for where in ("id>=99", "id<-300", "id=-500,699", "id>98.5", "small<=10", "x>=109.9", "x=0.1")],
        *[(where, True) for where in ("day=2026-04-12", "at<2026-04-02T01:00", "at=2026-04-01,2026-04-13")],
        *[(where, True) for where in ("seconds>2026-04-10", "zoned=2026-04-08", "name=Århus", "category=Oslo,kiel")],
        *[(where, False) for where in ("id!=3", "name=", "name!=Oslo", "code=7", "code>1000", "unsigned>2200000000")],
    ],
)
def test_row_groups_that_cannot_match_are_not_read(where, is_pruned, tmp_path):
    pq.write_table(table := make_table(), path := tmp_path / "a.parquet", row_group_size=GROUP_ROWS)
    expected = ss.score(table, "y", "p", where=where, metrics="mse")
    if is_pruned:
        corrupt_row_group(path, 4)
    actual = ss.score(path, "y", "p", where=where, metrics="mse")
    assert actual.n == expected.n
    assert actual.get() == pytest.approx(expected.get(), rel=1e-14)
    if is_pruned:
        with pytest.raises(ss.BadFile):
            ss.score(path, "y", "p")


@pytest.mark.parametrize("sign", ["=", "<", "<=", ">", ">="])
@pytest.mark.parametrize(
    "operand",
    [
        "id:199",
        "id:200",
        "x:69.9",
        "x:70.1",
        "at:2026-04-08",
        "at:2026-04-08T07:00",
        "day:2026-04-08",
        "zoned:2026-W15",
    ],
)
def test_bounds_at_the_edge_of_a_row_group_lose_no_rows(sign, operand, tmp_path):
    pq.write_table(table := make_table(), path := tmp_path / "a.parquet", row_group_size=GROUP_ROWS)
    where = operand.replace(":", sign, 1)
    assert ss.score(path, "y", "p", where=where).n == ss.score(table, "y", "p", where=where).n


def test_error_after_skipped_row_groups_names_its_row(tmp_path):
    table = make_table()
    table = table.set_column(1, "p", pa.array(np.where(np.arange(len(table)) == 1050, np.inf, 0)))
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=GROUP_ROWS)
    with pytest.raises(ss.BadFile, match=r"row 1051, column 'p'"):
        ss.score(path, "y", "p", where="id>400")


@pytest.mark.parametrize("constant_rows", [0, 90, 700])
def test_skipping_row_groups_keeps_the_fingerprint(constant_rows, tmp_path):
    table = make_table()
    table = table.set_column(0, "y", pa.array(np.where(np.arange(len(table)) < constant_rows, 1, table["y"])))
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=GROUP_ROWS)
    pq.write_table(table, tmp_path / "b.parquet", write_statistics=False)
    where = f"day>={dt.date(2026, 4, 11)}"
    first, second = (ss.score(tmp_path / name, "y", "p", where=where) for name in ("a.parquet", "b.parquet"))
    with pytest.raises(ValueError, match="overlap"):
        first.merge(second)


def test_periods_are_not_pruned_by_their_stored_ordinals(tmp_path):
    frame = make_table().select(["y", "p"]).to_pandas()
    frame["year"] = pd.period_range("2020", periods=GROUP_COUNT, freq="Y").repeat(GROUP_ROWS)
    frame.to_parquet(path := tmp_path / "a.parquet", row_group_size=GROUP_ROWS)
    command = [
        sys.executable,
        "-m",
        "streamscore",
        "score",
        path,
        *COLUMN_OPTIONS,
        "--where=year=2024",
        "--format=json",
    ]
    assert json.loads(subprocess.check_output(command))[0]["n"] == GROUP_ROWS  # in a process without pandas


@pytest.mark.parametrize("where", ["id>=400", "small>=90"])
def test_join_counts_do_not_depend_on_statistics(where, tmp_path, caplog):
    table, messages = make_table(), []
    for has_statistics in (True, False):
        options = {"row_group_size": GROUP_ROWS, "write_statistics": has_statistics}
        pq.write_table(
            table.set_column(1, "p", table["id"]).select(["id", "p", "small"]), tmp_path / "a.parquet", **options
        )
        pq.write_table(table.select(["id", "y"])[:-7], tmp_path / "b.parquet", **options)
        scores = ss.score(
            tmp_path / "a.parquet", "y", "p", labels=tmp_path / "b.parquet", on="id", where=where, unmatched="skip"
        )
        assert scores.n == 293
        messages.append(caplog.messages[-1])
    assert messages[0] == messages[1]

"""The worst rows, the residual histogram and the calibration are exact for any split of the rows."""

import functools
import itertools
import operator

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.diagnostic_samples import list_worst_rows, make_log

import streamscore as ss
from streamscore import _threads
from streamscore._execution import diagnostic_plan
from streamscore._io import columnar, text_splits

LOG = make_log()
TIED_LOG = LOG.assign(y=LOG["y"].round(), new=LOG["new"].round())
DISTRIBUTIONS = {
    "normal": lambda rng: rng.normal(size=20_000),
    "1000 ± 1": lambda rng: rng.normal(1000, 1, 20_000),
    "log-normal": lambda rng: rng.lognormal(0, 2, 20_000),
    "tiny": lambda rng: rng.normal(0, 1e-200, 20_000),
    "integers": lambda rng: rng.poisson(3, 20_000) - 3.0,
    "outlier": lambda rng: np.append(rng.normal(size=19_999), 1e100),
    "constant": lambda rng: np.full(20_000, 2.5),
    "zero": lambda rng: np.zeros(20_000),
}


@given(st.lists(st.integers(0, len(LOG)), max_size=4), st.randoms())
def test_worst_rows_do_not_depend_on_split_or_merge_order(bounds, random):
    like = ss.diagnose_errors(TIED_LOG[:9], "y", "new", features="rooms")
    shuffled, bounds = TIED_LOG.sample(frac=1, random_state=random.randrange(99)), sorted([0, *bounds, len(LOG)])
    parts = [shuffled[start:stop] for start, stop in itertools.pairwise(bounds)]
    states = [ss.diagnose_errors(part, "y", "new", id="order", like=like) for part in parts]
    random.shuffle(states)
    assert functools.reduce(operator.add, states).get_worst_rows(1000)["id"] == list_worst_rows(TIED_LOG, top=1000)


@pytest.mark.parametrize("id_column", [None, "order"])
def test_worst_rows_do_not_depend_on_threads_or_split_size(id_column, tmp_path, monkeypatch):
    TIED_LOG.to_csv(tmp_path / "log.csv", index=False)
    tables = []
    for thread_count, split_bytes, chunk_rows in [(1, 1 << 22, 1 << 18), (2, 9000, 1 << 18), (5, 100_000, 170)]:
        monkeypatch.setenv("STREAMSCORE_THREADS", str(thread_count))
        monkeypatch.setattr(text_splits, "SPLIT_BYTES", split_bytes)
        monkeypatch.setattr(diagnostic_plan, "_CHUNK_ROWS", chunk_rows)
        assert _threads.get_thread_count() == thread_count
        tables.append(ss.diagnose_errors(tmp_path / "log.csv", "y", "new", id=id_column).get_worst_rows(1000))
    assert list(tables[0]) == list(tables[1]) == list(tables[2])
    assert abs(tables[0]["error"]).tolist() == sorted((TIED_LOG["new"] - TIED_LOG["y"]).abs())[::-1][:1000]


def test_worst_rows_are_ranked_by_weighted_squared_error():
    table = ss.diagnose_errors(LOG, "y", ["old", "new"], weight="w", id=["rooms", "order"]).get_worst_rows(5)
    for model, rows in table.to_pandas().groupby("pred"):
        losses = LOG["w"] * (LOG[model] - LOG["y"]) ** 2
        expected = LOG.loc[losses.nlargest(5).index]
        assert (
            rows[["rooms", "order", "y_true", "y_pred"]].values.tolist()
            == expected[["rooms", "order", "y", model]].values.tolist()
        )
        assert rows["error"].tolist() == (expected[model] - expected["y"]).tolist()
        assert rows["sse_fraction"].tolist() == pytest.approx((losses.nlargest(5) / losses.sum()).tolist(), rel=1e-12)


@pytest.mark.parametrize("where", [None, "rooms>2"])
def test_worst_rows_of_table_have_row_indices(where):
    frame = LOG.assign(new=LOG["new"].where(LOG.index % 3 > 0))
    expected = list_worst_rows(frame.query(where) if where else frame, column=None)
    for source in (frame, (frame[start : start + 400] for start in range(0, len(frame), 400))):
        table = ss.diagnose_errors(source, "y", "new", where=where, missing="skip").get_worst_rows()
        assert table["row"].tolist() == expected


@pytest.mark.parametrize("where", [None, "rooms>2"])
def test_worst_rows_of_files_have_file_and_line(where, tmp_path, monkeypatch):
    monkeypatch.setattr(text_splits, "SPLIT_BYTES", 9000)
    frame = LOG[["order", "y", "new", "rooms"]].assign(note=np.where(LOG.index % 7, "", "two\nlines"))
    (tmp_path / "a.csv").write_text("A title\n\n" + frame[:2000].to_csv(index=False).replace(",1,\n", ",1,\n\n"))
    frame[2000:].to_json(tmp_path / "b.jsonl", orient="records", lines=True, double_precision=15)
    table = ss.diagnose_errors(tmp_path, "y", "new", where=where).get_worst_rows()
    assert {name[-5:] for name in table["file"]} == {"a.csv", "jsonl"}
    for row, order in zip(table, list_worst_rows(frame.query(where) if where else frame), strict=True):
        assert order in (tmp_path / row["file"]).read_text().splitlines()[row["line"] - 1]


def test_worst_rows_of_parquet_count_rows_from_one_despite_pruning(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "_SPLIT_ROWS", 300)
    frame = LOG.assign(index=LOG.index)
    pl.from_pandas(frame).write_parquet(tmp_path / "log.parquet", row_group_size=100)
    table = ss.diagnose_errors(tmp_path / "log.parquet", "y", "new", where="index>=1250").get_worst_rows()
    assert (table["line"] - 1).tolist() == list_worst_rows(frame[1250:], column=None)


def test_top_above_the_rows_kept_raises():
    with pytest.raises(ValueError, match="at most 1,000"):
        ss.diagnose_errors(LOG, "y", "new").get_worst_rows(1001)


def diagnose_in_parts(y, p, part_count, **columns):
    frame = pd.DataFrame({"y": y, "p": p, **columns})
    parts = [frame[index::part_count] for index in range(part_count)]
    return ss.diagnose_errors(parts, "y", "p", features=[], weight=next(iter(columns), None))


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_residual_histogram_counts_are_exact(name):
    errors = DISTRIBUTIONS[name](np.random.default_rng(0))
    table, split_table = (diagnose_in_parts(0.0, errors, count).get_residual_histogram() for count in (1, 7))
    assert list(table) == list(split_table)
    expected = [((row["lower"] <= errors) & (errors < row["upper"])).sum() for row in table]
    assert (table["n"].tolist(), sum(expected)) == (expected, len(errors))
    assert np.count_nonzero(expected) >= min(len(set(errors)), 10)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_calibration_matches_pandas(name):
    rng = np.random.default_rng(0)
    p = DISTRIBUTIONS[name](rng)
    y, w = p * rng.normal(1, 0.1, len(p)), rng.uniform(1, 2, len(p))
    table = diagnose_in_parts(y, p, 7, w=w).get_calibration()
    for row in table:
        is_inside = (row["lower"] <= p) & (p < row["upper"])
        expected = [np.average(values[is_inside], weights=w[is_inside]) for values in (p, y)]
        assert row["n"] == is_inside.sum()
        assert [row["mean_pred"], row["mean_true"]] == pytest.approx(expected, rel=1e-12, abs=0)
    assert table["n"].sum() == len(p)
    if len(set(p)) == len(p):
        assert table["n"] == pytest.approx([2000] * 10, rel=0.05)

"""`score` gives the same result for every type of in-memory or lazy source."""

import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.file_samples import make_prediction_frame
from support.oracle import P, Y, assert_close, compute_exact_metrics
from support.table_sources import SOURCES

import streamscore as ss
from streamscore._io import dataframes

FRAME = make_prediction_frame(1000).with_columns(pl.col("g").cast(str) + "x").rename({"p": "p.hat"})


parametrize_sources = pytest.mark.parametrize("make_source", SOURCES.values(), ids=SOURCES)


@pytest.fixture(autouse=True)
def small_splits(monkeypatch):
    sizes = {"_STREAM_ROWS": 100, "_MEMORY_ROWS": 150, "_LARGE_CHUNK_ROWS": 50, "_MAX_BUFFERED_BATCHES": 20}
    sizes |= {"_MANY_GROUPS": 9, "_MANY_GROUPS_STREAM_ROWS": 120, "_MANY_GROUPS_MEMORY_ROWS": 400}
    for name, size in sizes.items():
        monkeypatch.setattr(dataframes, name, size)


@parametrize_sources
def test_source_scores_with_weights_groups_and_several_models(make_source, monkeypatch):
    assert_close(ss.score(make_source(FRAME), "Y", "p.hat").result(), compute_exact_metrics(FRAME["y"], FRAME["p.hat"]))
    actual = ss.score(make_source(FRAME), "y", ["p.hat", "y"], weight="w", by="g")
    assert actual.keys() == ["0x", "1x", "2x"]
    for (key,), rows in FRAME.partition_by("g", as_dict=True).items():
        values = actual[key].result()
        expected = compute_exact_metrics(rows["y"], rows["p.hat"], rows["w"])
        assert_close({name: value[0] for name, value in values.items()}, expected)
        assert values["mse"][1] == 0
    monkeypatch.setenv("STREAMSCORE_THREADS", "1")
    assert ss.score(make_source(FRAME), "y", ["p.hat", "y"], weight="w", by="g").to_dict() == actual.to_dict()


@parametrize_sources
def test_scored_column_may_be_high_cardinality_key(make_source):
    frame = pl.DataFrame({"y": np.arange(1000) % 250, "p": np.arange(1000)})
    actual = ss.score(make_source(frame), "y", "p", by="y", metrics="mae")
    assert actual.keys() == list(range(250))
    assert {actual[key].get() for key in actual} == {(0 + 250 + 500 + 750) / 4}


@parametrize_sources
def test_errors_name_column_and_row(make_source):
    with_nulls = FRAME.with_columns(FRAME["p.hat"].clone().scatter([777, 950], None))
    for by in (None, "g"):
        with pytest.raises(ss.BadRow, match=r"p.hat is missing \(NaN or null\) at row 777;"):
            ss.score(make_source(with_nulls), "y", "p.hat", by=by)
    assert ss.score(make_source(with_nulls), "y", "p.hat", missing="skip").skipped == 2
    with pytest.raises(ss.BadRow, match=r"g is text, not a number .* at row 0"):
        ss.score(make_source(FRAME), "y", "g")
    with pytest.raises(ValueError, match=r"no column 'q'; the columns are 'g', 'y', 'p.hat', 'w'"):
        ss.score(make_source(FRAME), "y", "q")


@pytest.mark.parametrize("source_type", ["pandas", "Polars", "LazyFrame", "dict of lists", "Arrow reader", "DuckDB"])
def test_empty_source_gives_empty_result(source_type):
    assert ss.score(SOURCES[source_type](FRAME.clear()), "y", "w").n == 0
    assert len(ss.score(SOURCES[source_type](FRAME.clear()), "y", "w", by="g")) == 0


def test_result_is_independent_of_stream_batch_size():
    states = [ss.score(FRAME.to_arrow().to_reader(batch_size), "y", "p.hat").to_dict() for batch_size in (1, 33, 1000)]
    assert states[0] == states[1] == states[2]


def test_unused_columns_are_not_read():
    def fail_if_called(_):
        raise AssertionError

    frame = pd.DataFrame({"y": Y, "p": P, "a": [object(), 1, "x", None], 0: 0, "b": 1}).rename(columns={"b": "a"})
    lazy = pl.LazyFrame({"y": Y, "p": P}).with_columns(a=pl.col("y").map_elements(fail_if_called, pl.Int64))
    relation = duckdb.sql("select *, error('read') as a from (values (1, 1), (2, 2), (3, 3), (4, 5)) t(y, p)")
    for source in (frame, lazy, relation, {"y": Y, "p": P, "a": None}):
        assert ss.score(source, "y", "p").get("mse") == 0.25


def test_pandas_index_levels_are_usable_as_columns():
    frame = pd.DataFrame({"shop": list("aabb"), "y": Y, "p": P}).set_index(["shop", "y"])
    assert ss.score(frame, "y", "p", by="shop")["b"].get("mse") == 0.5


def test_int128_decimal_and_object_columns_are_converted():
    p = [decimal.Decimal(text) for text in ("1.1", "2", "3", "5")]
    frame = pl.DataFrame({"y": pl.Series(Y).cast(pl.Int128), "p": p, "g": pl.Series(list("aaaa"), dtype=pl.Object)})
    assert_close(ss.score(frame, "y", "p", by="g")["a"].result(), compute_exact_metrics(Y, [1.1, 2, 3, 5]))


def test_generator_may_reuse_buffers():
    def iter_frames():
        y, p = np.zeros(1000), np.zeros(1000)
        for error in range(100):
            p[:] = error
            yield {"y": y, "p": p}

    assert ss.score(iter_frames(), "y", "p").get("mae") == 49.5


def test_score_accepts_paths_and_patterns(tmp_path):
    for name in "ab":
        FRAME.tail(500 if name == "a" else 3).write_csv(tmp_path / f"{name}.csv", separator="|")
    sources = [tmp_path / "a.csv", f"{tmp_path}/*.csv", [tmp_path / "b.csv"], tmp_path.glob("*.csv")]
    assert [ss.score(source, "y", "w", delimiter="|").n for source in sources] == [500, 503, 3, 503]


def test_file_option_on_dataframe_raises():
    with pytest.raises(TypeError, match="delimiter is an option for files"):
        ss.score(FRAME, "y", "w", delimiter="|")


def test_compare_option_ranks_models():
    assert list(ss.score(FRAME.lazy(), "y", ["w", "p.hat"], compare=True).ranking()) == ["p.hat", "w"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot score this NoneType"),
        ([], "nothing to score"),
        (np.ones((3, 2)), "cannot score this ndarray"),
        (pl.Series(Y), "expected a data frame.* not Series"),
        ([{"y": Y, "p": P}, Y], "expected a data frame.* not list"),
        ([{"y": 1, "p": 2}], "'y' must hold a value for each row"),
        ({"y": Y, "p": P[1:]}, "differ in length: {'y': 4, 'p': 3}"),
    ],
)
def test_unsupported_source_raises(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ss.score(source, "y", "p")

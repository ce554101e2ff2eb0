"""DuckDB relations with duplicate names, xarray dimensions, and Polars types that Arrow lacks."""

import duckdb
import numpy as np
import polars as pl
import pytest
import xarray as xr

import streamscore as ss

JOIN_QUERY = "select * from (select 1 id, 1 y, 2 p) a join (select 1 id, 5 p, 7 q) b on a.id = b.id"
OBSERVED = xr.DataArray([[1, 2], [3, 5]], coords={"station": ["a", "b"], "time": [1, 2]})


def test_duplicate_relation_column_raises_if_used():
    with pytest.raises(ValueError, match="2 columns are named 'p'"):
        ss.score(duckdb.sql(JOIN_QUERY), "y", "p")


def test_unused_duplicate_relation_columns_are_ignored():
    assert ss.score(duckdb.sql(JOIN_QUERY), "y", "q", by="y").total().get("mae") == 6
    assert ss.score({"q": [7], "p": [4]}, "y", "p", labels=duckdb.sql(JOIN_QUERY), on="q").get("mae") == 3


@pytest.mark.parametrize(
    "table",
    [
        xr.Dataset({"obs": OBSERVED, "fc": OBSERVED.T}),
        xr.Dataset({"obs": OBSERVED[:1], "fc": OBSERVED[:1].T}),
        {"obs": OBSERVED, "fc": OBSERVED[:, ::-1].T},
    ],
)
def test_xarray_columns_align_by_dimension_name(table):
    assert list(ss.score(table, "obs", "fc").table()["mae"]) == [0, 0]


def test_xarray_weight_over_output_dimension_raises():
    with pytest.raises(ValueError, match="broadcast_like"):
        ss.score(xr.Dataset({"obs": OBSERVED, "fc": OBSERVED, "w": ("time", [1, 2])}), "obs", "fc", weight="w")


def test_xarray_variable_is_a_group_key():
    dataset = xr.Dataset({"obs": ("t", [1, 2]), "fc": ("t", [2, 5]), "g": ("t", ["a", "b"])})
    assert list(ss.score(dataset, "obs", "fc", by="g").table()["mae"]) == [1, 3]


@pytest.mark.parametrize("observed", [OBSERVED, OBSERVED[:, 0]])
@pytest.mark.parametrize(
    "compute", [ss.mean_absolute_error, lambda y, p: ss.score({"y": y, "p": p}, "y", "p", metrics="mae").get()]
)
def test_advice_for_reordered_data_arrays_works(observed, compute):
    with pytest.raises(ValueError, match=r"b\.reindex_like\(a\)"):
        compute(observed, observed[::-1])
    assert not np.any(compute(observed, observed[::-1].reindex_like(observed)))


def test_advice_for_transposed_weights_works():
    with pytest.raises(ValueError, match=r"w\.reindex_like\(y_true\)\.transpose"):
        ss.Accumulator().update_many(OBSERVED, OBSERVED, OBSERVED.T)
    ss.Accumulator().update_many(OBSERVED, OBSERVED, OBSERVED.T.reindex_like(OBSERVED).transpose(*OBSERVED.dims))


def test_lazy_frame_with_int128_key():
    frame = pl.LazyFrame({"k": pl.Series([1, 2**127 - 1], dtype=pl.Int128), "y": [1, 2], "p": [1, 5]})
    scores = ss.score(frame, "y", "p", by="k")
    assert (scores.keys(), list(scores.table()["mae"])) == ([1, 2**127 - 1], [0, 3])


def test_lazy_frame_of_old_polars_is_collected(monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.35.2")
    monkeypatch.setattr(pl.LazyFrame, "collect_batches", lambda *arguments, **options: iter(()))
    assert ss.score(pl.LazyFrame({"y": [1, 2], "p": [1, 5]}), "y", "p").get("mae") == 1.5

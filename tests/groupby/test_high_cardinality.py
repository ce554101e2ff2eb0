"""High-cardinality grouping: the small-group kernels and the partial aggregation bypass."""

import csv
import gzip
import io
import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import run_cli, write_file
from support.oracle import CORE_METRICS, assert_close, compute_exact_metrics, ill_conditioned_data, select_rows

import streamscore as ss
from streamscore._groupby.partial_aggregation_bypass import UnaggregatedBatch

METRICS = ["mse", "r2", "max_error"]


def compute_polars_metrics(frame, by):
    error = pl.col("y") - pl.col("p")
    metrics = {"mse": (error**2).mean(), "max_error": error.abs().max()}
    metrics["r2"] = pl.when(pl.len() > 1).then(1 - (error**2).mean() / pl.col("y").var(0)).otherwise(np.nan)
    return frame.group_by(by).agg(n=pl.len(), **metrics).sort(by, nulls_last=True)


def assert_matches_polars(scores, frame, by):
    actual, expected = scores.result(), compute_polars_metrics(frame, by)
    for name in [*by, "n"]:
        assert list(actual[name]) == expected[name].to_list()
    for name in METRICS:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-7, atol=1e-9)  # limited by Polars' accuracy
    assert scores.total().n == len(frame)


def make_frame(row_count, group_count):
    rng = np.random.default_rng(0)
    ids = rng.integers(-(10**9), 10**12, group_count)[rng.integers(0, group_count, row_count)]
    return pl.DataFrame({"id": ids, "y": rng.normal(size=row_count), "p": rng.normal(size=row_count)})


@pytest.fixture
def bypass_batch_sizes(monkeypatch):
    """Record the row count of each batch that bypasses partial aggregation."""
    sizes, original_add = [], UnaggregatedBatch.add_to
    monkeypatch.setattr(
        UnaggregatedBatch,
        "add_to",
        lambda rows, *arguments: sizes.append(rows.batch.row_count) or original_add(rows, *arguments),
    )
    return sizes


@given(ill_conditioned_data(400), st.sampled_from([2, 8, 20]), st.booleans())
def test_small_groups_match_exact_arithmetic(columns, group_size, is_skewed):
    rng, row_count = np.random.default_rng(group_size), len(columns[0])
    keys = rng.integers(0, row_count // group_size + 1, row_count) * (rng.random(row_count) > is_skewed / 2)
    scores = ss.Grouped(CORE_METRICS, n_features=1)
    scores.update_many(keys, *columns)
    assert scores.keys() == sorted(set(keys.tolist() if columns[2] is None else keys[columns[2] > 0].tolist()))
    for key in scores:
        assert_close(scores[key].result(), compute_exact_metrics(*select_rows(columns, keys == key)))


def test_small_groups_match_accumulator_for_every_state_layout():
    metrics = ["pearson", "explained_variance", "nrmse:range", "max_error", "msle", "rmse"]
    rng = np.random.default_rng(0)
    y, p, w, keys = (
        rng.normal(-0.3, 0.4, (600, 3)),
        rng.random((600, 3)),
        rng.random(600),
        rng.integers(0, 100, 600),
    )
    y[rng.random(y.shape) < 0.03] = np.nan
    y[keys == 5], y[keys == 6], p[keys == 6] = 0.1, 1e-170, 0  # constant target; underflowing squares
    scores = ss.Grouped(metrics, missing="skip")
    scores.update_many(keys, y, p, w)
    for key in scores:
        expected = ss.Accumulator(metrics, missing="skip")
        expected.update_many(y[keys == key], p[keys == key], w[keys == key])
        assert scores[key].skipped.tolist() == expected.skipped.tolist()
        for name in metrics:
            np.testing.assert_allclose(scores[key].get(name), expected.get(name), rtol=1e-12, atol=1e-320)


@pytest.mark.parametrize("distribution", ["even", "skewed", "unsigned"])
def test_sparse_integer_keys_match_polars_for_any_thread_count(distribution, monkeypatch):
    frame = make_frame(1_100_000, 600_000)
    if distribution == "skewed":
        extreme_keys = pl.when(pl.col("y") > 2).then(2**63 - 1).when(pl.col("y") < -2).then(-(2**62))
        frame = frame.with_columns(id=extreme_keys.when(pl.col("y") > 0.5).then(7).otherwise("id"))
    if distribution == "unsigned":
        frame = frame.with_columns(pl.col("id").abs().cast(pl.UInt64) + (pl.col("y") > 3).cast(pl.UInt64) * 2**63)
    result_bytes = []
    for thread_count in "13":
        monkeypatch.setenv("STREAMSCORE_THREADS", thread_count)
        scores = ss.Grouped(METRICS, by="id")
        scores.update_many(frame["id"], frame["y"], frame["p"])
        result_bytes.append(scores.result()["r2"].tobytes() + repr(scores.total().result()).encode())
    assert_matches_polars(scores, frame, ["id"])
    assert result_bytes[0] == result_bytes[1]


@pytest.mark.parametrize("by", [["id"], ["name"], ["digits"], ["shop", "digits"]])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "ndjson"])
def test_near_unique_keys_in_files_bypass_aggregation(by, suffix, tmp_path, bypass_batch_sizes):
    frame = make_frame(100_000, 60_000).with_columns(
        name=pl.when(pl.col("y") < 3).then(pl.format("é {}", "id")),
        digits=pl.col("id").cast(str),
        shop=pl.format("s{}", pl.col("id") % 3),
    )
    getattr(frame, f"write_{suffix}")(path := tmp_path / f"rows.{suffix}")
    frame = frame.with_columns(pl.col("id").cast(str)) if suffix == "csv" else frame
    assert_matches_polars(ss.score_files(path, "y", "p", by=by, metrics=METRICS), frame, by)
    assert sum(bypass_batch_sizes) > 90_000


def test_aggregation_bypass_normalizes_keys_and_keeps_first_text(tmp_path, bypass_batch_sizes):
    lines = [f"{key},1,2\n" for key in range(400_000)] + ["7.0,1,2\n", " 8 ,1,2\n", "007,1,2\n", ",1,2\n", " ,1,2\n"]
    scores = ss.score_files(write_file(tmp_path / "a.csv", "id,y,p\n" + "".join(lines)), "y", "p", by="id")
    assert sum(bypass_batch_sizes) == len(lines)
    assert set(scores.keys()) == {*map(str, range(400_000)), "007", None}
    assert [scores[key].n for key in (7, 8, "007", None)] == [2, 2, 1, 2]


def test_aggregation_bypass_handles_missing_values_and_weights(tmp_path, bypass_batch_sizes):
    frame = make_frame(80_000, 50_000).with_columns(w=pl.col("p").abs(), q=pl.col("p") + 1)
    frame[20_000, "y"] = None
    frame.write_csv(path := tmp_path / "a.csv")
    with pytest.raises(ss.BadFile, match=r"a\.csv, line 20002, column 'y': the value is missing"):
        ss.score_files(path, "y", "p", by="id")
    frame[79_000, "w"], frame[79_000, "id"] = 0, 5
    frame.write_csv(path)
    bypass_batch_sizes.clear()
    scores = ss.score_files(path, "y", ["p", "q"], "w", by="id", metrics=METRICS, missing="skip")
    assert sum(bypass_batch_sizes) > 40_000
    assert 5 not in scores
    for key in frame["id"][[0, 20_000, 70_000]]:
        expected = ss.score(frame.filter(id=key), "y", ["p", "q"], weight="w", metrics=METRICS, missing="skip")
        assert scores[key].skipped.tolist() == expected.skipped.tolist()
        np.testing.assert_allclose(scores[key].get("mse"), expected.get("mse"), rtol=1e-14)


def test_aggregation_bypass_is_deterministic(tmp_path):
    make_frame(120_000, 70_000).write_csv(path := tmp_path / "a.csv")
    gzip_path = write_file(tmp_path / "b.gz", gzip.compress(path.read_bytes(), 1))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        configurations = [
            (path, {}),
            (gzip_path, {}),
            (path, {"executor": pool}),
            (path, {"checkpoint": tmp_path / "checkpoint"}),
        ]
        first, *others = (
            ss.score_files(file, "y", "p", by="id", **options).to_dict() for file, options in configurations
        )
    for other in others:
        assert (other["summaries"], other["axes"]) == (first["summaries"], first["axes"])


def test_aggregation_bypass_allows_generator_to_reuse_buffers(bypass_batch_sizes):
    frame, buffers = make_frame(30_000, 20_000), {"id": np.empty(5000, int), "y": np.empty(5000), "p": np.empty(5000)}

    def iter_batches():
        for rows in frame.iter_slices(5000):
            for name, column in buffers.items():
                column[:] = rows[name]
            yield buffers

    assert_matches_polars(ss.score(iter_batches(), "y", "p", by="id", metrics=METRICS), frame, ["id"])
    assert bypass_batch_sizes == [5000] * 6


@pytest.mark.parametrize("special_key", [None, "plain", 'a,"b"\n', "\0", "é"])
def test_large_csv_and_json_output_round_trips(special_key, tmp_path):
    frame = make_frame(20_000, 12_000)
    if special_key:
        frame = frame.with_columns(
            id=pl.when(pl.col("y") > 3).then(pl.lit(special_key)).otherwise(pl.format("k{}", "id"))
        )
    frame.write_parquet(path := tmp_path / "a.parquet")
    command = ["score", path, "--true", "y", "--pred", "p", "--by", "id", "--metrics", "mse,r2", "--format"]
    expected = compute_polars_metrics(frame, ["id"])
    csv_rows = list(csv.DictReader(io.StringIO(run_cli(*command, "csv"), newline="")))
    json_rows = json.loads(run_cli(*command, "json"))
    assert [row["id"] for row in csv_rows] == expected["id"].cast(str).to_list()
    assert [row["group"]["id"] for row in json_rows] == expected["id"].to_list()
    for name in ("n", "mse", "r2"):
        assert [float(row[name]) if row[name] else None for row in csv_rows] == [row[name] for row in json_rows]
        np.testing.assert_allclose(np.array([row[name] for row in json_rows], float), expected[name], rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [{"metrics": ["median_ae", "mse"]}, {"intervals": True}, {"compare": True, "independent": True, "missing": "skip"}],
    ids=lambda options: next(iter(options)),
)
def test_aggregation_bypass_updates_sketches_and_intervals(options, tmp_path, bypass_batch_sizes, monkeypatch):
    frame = make_frame(60_000, 40_000).with_columns(q=pl.col("p") / 2)
    frame = frame.with_columns(id=pl.when(pl.int_range(pl.len()) % 500 == 0).then(7).otherwise("id"))
    frame.write_parquet(path := tmp_path / "a.parquet")
    runs = []
    for thread_count in "13":
        monkeypatch.setenv("STREAMSCORE_THREADS", thread_count)
        runs.append(ss.score(path, "y", ["p", "q"], by="id", **options))
    assert bypass_batch_sizes == [60_000] * 2
    assert pickle.dumps(runs[0]) == pickle.dumps(runs[1])
    direct = ss.score(frame[:0], "y", ["p", "q"], by="id", **options)
    direct.update_many(frame["id"], np.c_[frame["y"], frame["y"]], frame.select("p", "q").to_numpy())  # no bypass
    one_group = ss.score(frame.filter(id=7), "y", ["p", "q"], **options)
    for actual, expected in (
        (runs[0][7].table(), one_group.table()),
        (runs[0].total().table(), direct.total().table()),
    ):
        for name in filter(expected.is_numeric_column, expected.columns):
            assert np.isfinite(expected[name]).all()
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-12)

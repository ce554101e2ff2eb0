"""Scoring Dask data frames, series and arrays on a local cluster."""

import os
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from support.cli import COLUMN_OPTIONS, get_cli_records
from support.diagnostic_samples import assert_diagnosis_matches, list_worst_rows, make_log
from support.oracle import P, Y, assert_close, compute_exact_metrics
from support.time_samples import assert_tables_close, make_events

import streamscore as ss
from streamscore.dask import score

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"y": rng.normal(size=3000) + 1e11, "w": rng.random(3000), "g": rng.choice(["a", "b", None], 3000)}
)
FRAME["p"] = FRAME["y"] + rng.normal(size=3000)


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_dataframe_scores_with_weights():
    frame = dd.from_pandas(FRAME, npartitions=40)
    assert_close(
        score(frame, true="y", pred="p", weight="w").result(), compute_exact_metrics(FRAME["y"], FRAME["p"], FRAME["w"])
    )


def test_dataframe_scores_by_group():
    frame = dd.from_pandas(FRAME, npartitions=40)
    groups = score(frame, "y", ["y", "p"], by="g", lazy=True).compute()
    nulls = FRAME[FRAME["g"].isna()]
    assert groups.keys() == ["a", "b", None]
    assert_close(
        {name: values[1] for name, values in groups[None].result().items()},
        compute_exact_metrics(nulls["y"], nulls["p"]),
    )
    assert groups.to_dict() == score(frame, "y", ["y", "p"], by="g").to_dict()


def make_series(*partitions):
    return dd.from_map(lambda partition: pd.Series(partition, dtype=float), partitions, meta=(None, float))


@pytest.mark.parametrize("p", [([1, 2], [], [3, 5]), ([1], [2, 3, 5], []), (P,)], ids=["equal", "unequal", "single"])
def test_series_align_by_position_across_empty_partition(p):
    assert score(make_series([1, 2], [], [3, 4]), make_series(*p), metrics=["mse", "r2"]).result() == {
        "mse": 0.25,
        "r2": 0.8,
    }


def make_chunked_arrays():
    return tuple(da.from_array(FRAME[name].to_numpy(), size) for name, size in {"y": 700, "p": 450, "w": 3000}.items())


def test_arrays_with_unequal_chunks_are_aligned():
    y, p, w = make_chunked_arrays()
    assert_close(
        score(true=y, pred=p, weight=w, lazy=True).compute().result(),
        compute_exact_metrics(FRAME["y"], FRAME["p"], FRAME["w"]),
    )


def test_arrays_with_unknown_chunk_sizes_are_aligned():
    y, p, w = make_chunked_arrays()
    selected_rows = FRAME[FRAME["w"] > 0.5]
    actual = score(y[w > 0.5], p[w > 0.5], by=(w > 0.9)[w > 0.5])
    assert actual.keys() == [False, True]
    assert_close(actual.total().result(), compute_exact_metrics(selected_rows["y"], selected_rows["p"]))


def test_two_dimensional_arrays_score_each_output():
    outputs = score(da.from_array(np.c_[Y, Y], 1), da.from_array(np.c_[P, Y], 3))
    assert outputs.get("mse").tolist() == [0.25, 0]


def test_arrays_of_different_lengths_raise():
    y, p, _ = make_chunked_arrays()
    with pytest.raises(ValueError, match="differ in length"):
        score(y, p[1:])


def test_invalid_row_error_names_partition():
    frame = FRAME.copy()
    frame.loc[1234, "p"] = np.nan
    with pytest.raises(ss.BadRow, match=r"p is missing .* at row 234 of partition 1"):
        score(dd.from_pandas(frame, npartitions=3), "y", "p")
    assert score(dd.from_pandas(frame, npartitions=3), "y", "p", missing="skip").skipped == 1


def test_killed_worker_does_not_change_result(tmp_path):
    def exit_once(partition, marker_path=str(tmp_path / "died")):
        if 2500 in partition.index and not os.path.exists(marker_path):
            Path(marker_path).touch()
            os._exit(1)
        return partition

    frame = dd.from_pandas(FRAME, npartitions=50)
    actual = score(frame.map_partitions(exit_once, meta=frame._meta), "y", "p")
    assert (tmp_path / "died").exists()
    assert actual.to_dict() == score(frame, "y", "p").to_dict()


def test_cli_scheduler_option_matches_local_run(client, tmp_path):
    pd.concat([FRAME] * 40).to_csv(tmp_path / "a.csv")
    FRAME[1:].to_parquet(tmp_path / "b.parquet")
    command = "score", tmp_path, *COLUMN_OPTIONS, "--by", "g"
    assert get_cli_records(*command, "--scheduler", client.scheduler.address) == get_cli_records(*command)


REORDERINGS = {
    "merge": lambda frame: frame,
    "shuffle": lambda frame: frame.shuffle("g"),
    "set_index": lambda frame: frame.set_index("g"),
    "sort_values": lambda frame: frame.sort_values("g"),
}


@pytest.mark.parametrize("reorder", REORDERINGS.values(), ids=REORDERINGS)
def test_series_of_reordered_frame_are_aligned_and_read_once(reorder):
    partitions_read = []

    def read_labels(partition_index):
        partitions_read.append(partition_index)
        ids = np.arange(500 * partition_index, 500 * partition_index + 500)
        return pd.DataFrame({"id": ids, "y": ids * 1.0, "g": ids % 7})

    ids = np.arange(4000)[::-1]
    predictions = dd.from_pandas(pd.DataFrame({"id": ids, "p": ids + 1.0}), npartitions=8)
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        merged = reorder(dd.from_map(read_labels, range(8), meta=read_labels(0)).merge(predictions, on="id"))
        for p in (merged.p, merged.rename(columns={"p": "q"}).q):
            total = score(merged.y, p, by=merged.id % 2, lazy=True)
            partitions_read.clear()
            assert total.compute().total().get("mae") == 1
            assert sorted(partitions_read) == list(range(8))
        assert ss.score({"y": merged.y, "p": merged.p}, "y", "p").get("mae") == 1
        with pytest.raises(ValueError, match="shuffle these Arrays independently"):
            score(merged.y.values, merged.p.values)
        stacked = merged[["y", "p"]].values
        assert score(stacked[:, 0], stacked[:, 1]).get("mae") == 1


def test_series_from_parquet_read_only_required_columns(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet", compression=None)
    frame = dd.read_parquet(tmp_path / "a.parquet")
    unused_column = pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(list(FRAME).index("w"))
    with open(tmp_path / "a.parquet", "r+b") as file:
        file.seek(unused_column.dictionary_page_offset)
        file.write(b"\xff" * unused_column.total_compressed_size)
    assert_close(score(frame.y, frame.p).result(), compute_exact_metrics(FRAME["y"], FRAME["p"]))


def test_score_accepts_dask_dataframe_grouped_by_index():
    frame = dd.from_pandas(FRAME.set_index(pd.Index(np.arange(3000) // 1000, name="day")), npartitions=2)
    days = ss.score(frame, "y", "p", by="day")
    assert days.keys() == [0, 1, 2]
    assert_close(days[2].result(), compute_exact_metrics(FRAME["y"][2000:], FRAME["p"][2000:]))


def test_time_buckets_match_local_run():
    frame = make_events()
    dask_frame = dd.from_pandas(frame, npartitions=5)
    expected = ss.score(frame, "y", "p", by="shop", time="ts", step="1d").table()
    assert_tables_close(ss.score(dask_frame, "y", "p", by="shop", time="ts", step="1d").table(), expected)
    by_series = ss.dask.score(dask_frame.y, dask_frame.p, by=dask_frame.shop, time=dask_frame.ts, step="1d").table()
    assert (by_series["time"], list(by_series["n"])) == (expected["time"], list(expected["n"]))


def test_diagnosis_of_dataframe_matches_pandas():
    log = make_log().drop(columns=["w", "old"])
    frame = dd.from_pandas(log, npartitions=6)
    assert_diagnosis_matches(ss.diagnose_errors(frame, "y", "new", id="order"), log)
    worst = ss.diagnose_errors(frame, "y", "new", where="rooms>2").get_worst_rows()
    assert (500 * worst["partition"] + worst["row"]).tolist() == list_worst_rows(log[log["rooms"] > 2], column=None)


def test_diagnosis_of_files_on_cluster_equals_local(client, tmp_path):
    for index in range(3):
        make_log(500, index).to_csv(tmp_path / f"{index}.csv", index=False)
    command = "diagnose", tmp_path, "--true", "y", "--pred", "new", "--show"
    for table in ("slices", "worst"):
        assert get_cli_records(*command, table, "--scheduler", client.scheduler.address) == get_cli_records(
            *command, table
        )


def test_quantile_bins_span_sorted_partitions():
    rows = {"y": da.zeros(100_000, chunks=7000), "p": da.ones(100_000, chunks=9000), "x": da.arange(100_000) ** 2}
    frame = dd.from_pandas(pd.DataFrame({name: column.compute() for name, column in rows.items()}), npartitions=9)
    for source in (rows, frame):
        assert ss.score(source, "y", "p", by=ss.Bins("x", 4)).result()["n"] == pytest.approx([25_000] * 4, rel=0.03)

"""Label joins over many splits: row order, checkpoints and worker processes."""

import itertools
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import polars as pl
import pytest
from support.cli import run_cli
from support.source_samples import (
    compute_duckdb_metrics,
    get_group_metrics,
    make_joined_frame,
    make_predictions_and_labels,
    write_frame,
)

import streamscore as ss
from streamscore._execution import checkpoint
from streamscore._io import text_splits

PREDICTIONS, LABELS = make_predictions_and_labels(3000)
JOIN_OPTIONS = {"true": "price", "pred": "price", "on": "id"}


@pytest.fixture
def input_paths(tmp_path, monkeypatch):
    """A directory of prediction files and a label file, with string ids."""
    monkeypatch.setattr(text_splits, "SPLIT_BYTES", 1 << 13)
    predictions, labels = (frame.with_columns(id=pl.format("order\n{}", "id")) for frame in (PREDICTIONS, LABELS))
    for index, chunk in enumerate(predictions.iter_slices(1000)):
        write_frame(chunk, tmp_path / "p" / f"{index}.csv")
    return tmp_path / "p", write_frame(labels, tmp_path / "l.csv")


def test_join_result_is_independent_of_thread_count(input_paths, monkeypatch):
    results = []
    for thread_count in "125":
        monkeypatch.setenv("STREAMSCORE_THREADS", thread_count)
        results.append(get_group_metrics(ss.score(input_paths[0], labels=input_paths[1], by="region", **JOIN_OPTIONS)))
    assert results[0] == results[1] == results[2] == compute_duckdb_metrics("t", by="region", t=make_joined_frame(3000))


def test_join_preserves_prediction_order(input_paths):
    options = ["--true", "price", "--pred", "price", "--on", "id", "--every", 1000, "--window", 10, "--format", "json"]
    actual = [
        json.loads(line)["mae"]
        for line in run_cli("score", input_paths[0], "--labels", input_paths[1], *options).splitlines()
    ]
    errors = make_joined_frame(3000).select((pl.col("y") - pl.col("p")).abs()).to_series()
    assert actual == pytest.approx([errors[stop - 10 : stop].mean() for stop in (1000, 2000, 3000)])


def test_checkpoint_skips_completed_files_and_retains_their_ids(input_paths, tmp_path, monkeypatch):
    def score_with_checkpoint():
        return ss.score(input_paths[0], labels=input_paths[1], checkpoint=tmp_path / "progress", **JOIN_OPTIONS)

    first, opened_files, original_function = score_with_checkpoint(), [], text_splits.iter_range_splits
    monkeypatch.setattr(
        text_splits,
        "iter_range_splits",
        lambda file, *arguments: opened_files.append(file.name) or original_function(file, *arguments),
    )
    assert score_with_checkpoint().to_dict() == first.to_dict()
    assert opened_files == [str(input_paths[1])]
    write_frame(pl.read_csv(input_paths[0] / "0.csv")[5:7], input_paths[0] / "again.csv")
    with pytest.raises(ValueError, match="2 ids are repeated in the predictions"):
        score_with_checkpoint()


def test_checkpoint_is_invalidated_by_new_labels_or_filter(input_paths, tmp_path):
    def score_with_checkpoint(**options):
        return ss.score(
            input_paths[0], labels=input_paths[1], checkpoint=tmp_path / "progress", **JOIN_OPTIONS, **options
        )

    score_with_checkpoint()
    write_frame(pl.read_csv(input_paths[1]).with_columns(pl.col("price") + 1), input_paths[1])
    assert get_group_metrics(score_with_checkpoint()) == compute_duckdb_metrics(
        "t", "y + 1 - p", t=make_joined_frame(3000)
    )
    assert get_group_metrics(score_with_checkpoint(where="shop=1")) == compute_duckdb_metrics(
        "t where shop = 1", "y + 1 - p", t=make_joined_frame(3000)
    )


def test_checkpoint_requires_label_files(input_paths, tmp_path):
    with pytest.raises(ValueError, match="the labels must be files"):
        ss.score(input_paths[0], labels=LABELS, checkpoint=tmp_path / "progress", **JOIN_OPTIONS)


def test_join_in_worker_process_matches_local_run(tmp_path):
    paths = [write_frame(chunk, tmp_path / f"{i}.parquet") for i, chunk in enumerate(PREDICTIONS.iter_slices(1000))]
    options = {"labels": write_frame(LABELS, tmp_path / "l.csv"), "by": "shop", "where": "region!=EU", **JOIN_OPTIONS}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert ss.score(paths, executor=executor, **options).to_dict() == ss.score(paths, **options).to_dict()
        with pytest.raises(ValueError, match="labels have no prediction"):
            ss.score(paths[:2], executor=executor, **options)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}, {"by": "region", "time": "ts", "step": "2d"}])
@pytest.mark.parametrize("mode", ["intervals", "compare"])
def test_intervals_and_comparisons_match_prejoined_rows(mode, options):
    joined = make_joined_frame(3000).filter(pl.col("w") > 1.5).rename({"p": "price"})
    options = {"pred": ["price", "old"], "metrics": "mae", mode: True, **options}
    actual = ss.score(PREDICTIONS, "price", labels=LABELS, on="id", where="w>1.5", **options).table()
    assert list(actual) == list(ss.score(joined, "y", **options).table())


def test_labels_rescanned_for_decimal_separator_are_counted_once(tmp_path):
    labels = tmp_path / "l.csv"
    labels.write_text("id;price\n" + "".join(f"{i};1.200\n" for i in range(20_000)) + "20000;1.200,0\n")
    scores = ss.score({"id": range(20_001), "price": [1200] * 20_001}, labels=labels, **JOIN_OPTIONS)
    assert (scores.n, scores.get("mae")) == (20_001, 0)


def test_join_resumes_from_checkpoint_within_file(input_paths, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_MIN_COMMIT_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "_COMMIT_INTERVAL_MULTIPLIER", 0)
    original_method, call_counter = checkpoint.Checkpoint.save_progress, itertools.count()

    def record_then_fail(self, progress):
        original_method(self, progress)
        if next(call_counter) == 3:
            raise RuntimeError

    monkeypatch.setattr(checkpoint.Checkpoint, "save_progress", record_then_fail)
    path, options = (
        input_paths[0] / "0.csv",
        {"labels": input_paths[1], "where": "region!=EU", "unmatched": "skip", **JOIN_OPTIONS},
    )
    with pytest.raises(RuntimeError):
        ss.score(path, checkpoint=tmp_path / "progress", **options)
    resumed = ss.score(path, checkpoint=tmp_path / "progress", **options)
    assert resumed.to_dict() == ss.score(path, **options).to_dict()
    assert resumed.origin.scopes[0].unmatched == (0, 2000)

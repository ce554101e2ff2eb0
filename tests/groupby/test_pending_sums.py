"""The one-pass group-by kernel: its accuracy, and its independence of the thread count."""

import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from support.oracle import CORE_METRICS, assert_close, compute_exact_metrics, make_ill_conditioned_data, select_rows

import streamscore as ss
from streamscore._execution.checkpoint import Checkpoint
from streamscore._execution.executor import Progress
from streamscore._groupby import thresholds


@pytest.mark.parametrize("weight_ratio", [None, 1, 1.2, 2, 8])
def test_level_shifts_between_constant_values_stay_within_the_error_bound(weight_ratio):
    """Equal addends round in the same direction, and a shift right after a flush is farthest from the center."""
    rng, group_count = np.random.default_rng(0), 3000
    row_counts = np.c_[rng.choice([1, 5, 15, 33, 59, 93, 241, 297], group_count), rng.integers(1, 70, group_count)]
    levels = rng.normal(size=(group_count, 1)) + np.c_[np.zeros(group_count), rng.random(group_count) * 100]
    weights = np.ones((group_count, 2)) if weight_ratio is None else rng.random((group_count, 1)) * [1, weight_ratio]
    totals = weights * row_counts
    errors = np.diff(levels) * np.sqrt(2 * totals[:, :1] / totals.sum(axis=1, keepdims=True))  # for an R² near −1
    predictions = levels + [0, 1] * errors
    y, p, w = (values.repeat(row_counts.ravel()) for values in (levels, predictions, weights))
    scores = ss.Grouped("r2")
    scores.update_many(np.arange(group_count).repeat(row_counts.sum(axis=1)), y, p, weight_ratio and w)
    for group, actual in enumerate(scores.result()["r2"].tolist()):
        (low, high), prediction = map(Fraction, levels[group]), Fraction(predictions[group, 1])
        before, after = (Fraction(weights[group, i]) * int(row_counts[group, i]) for i in range(2))
        expected = 1 - after * (prediction - high) ** 2 * (before + after) / ((high - low) ** 2 * before * after)
        assert_close({"r2": actual}, {"r2": float(expected)})


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", ["ranges", "key partitions", "group partitions"])
def test_each_parallel_method_matches_exact_arithmetic(method, seed, monkeypatch):
    monkeypatch.setenv("STREAMSCORE_THREADS", "3")
    monkeypatch.setattr(thresholds, "MIN_RANGE_ROWS", 1024)
    monkeypatch.setattr(thresholds, "MAX_RANGE_GROUPS", 1000 if method == "ranges" else 0)
    columns = make_ill_conditioned_data(seed, 9000)
    ids = np.random.default_rng(seed).zipf(1.3, 9000) % 150 * 10**9
    scores = ss.Grouped(CORE_METRICS, n_features=1)
    scores.update_many(ids.astype(str).tolist() if method == "group partitions" else ids, *columns)
    assert len(scores) == len(set(ids if columns[2] is None else ids[columns[2] > 0]))
    for key in scores:
        assert_close(scores[key].result(), compute_exact_metrics(*select_rows(columns, ids == int(key))))


def make_frame(row_count, key_count):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(row_count) < 0.01, np.nan, rng.normal(1e6, 1, row_count))
    ids = rng.integers(0, 10**12, key_count)[rng.integers(0, key_count, row_count)]
    frame = pl.DataFrame({"id": ids, "y": y, "p": y + rng.normal(size=row_count), "w": rng.random(row_count)})
    return frame.with_columns(name=pl.format("customer-{}", "id"))


@pytest.mark.parametrize("key_count", [40, 9000, 200_000])
@pytest.mark.parametrize("is_file", [False, True])
def test_text_keys_give_the_same_state_for_any_thread_count(key_count, is_file, tmp_path, monkeypatch):
    source = frame = make_frame(600_000, key_count)
    if is_file:
        frame.write_parquet(source := tmp_path / "a.parquet")
    runs = []
    for thread_count in "127":
        monkeypatch.setenv("STREAMSCORE_THREADS", thread_count)
        runs.append(ss.score(source, "y", "p", weight="w", by="name", metrics="mse,pearson", missing="skip"))
    assert len(set(map(pickle.dumps, runs))) == 1
    error, weight = (pl.col("y") - pl.col("p")).fill_nan(None), pl.col("w").filter(pl.col("y").is_not_nan())
    expected = frame.group_by("name").agg(skipped=error.null_count(), mse=(error**2 * pl.col("w")).sum() / weight.sum())
    for name in ("skipped", "mse"):
        np.testing.assert_allclose(runs[0].result()[name], expected.sort("name")[name], rtol=1e-12)


def test_run_resumed_from_each_checkpoint_is_bit_identical(tmp_path, monkeypatch):
    make_frame(1_500_000, 20_000).select("id", "y", "p").write_csv(path := tmp_path / "a.csv")
    options = {"by": "id", "missing": "skip", "metrics": "mse,r2"}
    expected = ss.score(path, "y", "p", **options).to_dict()
    save_progress, pending_flags, start_positions = Checkpoint.save_progress, [], []

    def save_and_interrupt(checkpoint, progress: Progress):
        checkpoint.next_commit_time = 0
        save_progress(checkpoint, progress)
        pending_flags.append(progress.has_pending_rows)
        if not progress.finished and len(pending_flags) > 1 and pending_flags[-2:] == [False, True]:
            raise KeyboardInterrupt

    def record_start(checkpoint, source, load_progress=Checkpoint.load_progress):
        start_positions.append((progress := load_progress(checkpoint, source)).position)
        pending_flags.clear()
        return progress

    monkeypatch.setattr(Checkpoint, "save_progress", save_and_interrupt)
    monkeypatch.setattr(Checkpoint, "load_progress", record_start)
    actual = None
    while actual is None and len(start_positions) < 20:
        try:
            actual = ss.score(path, "y", "p", checkpoint=tmp_path / "checkpoint", **options).to_dict()
        except KeyboardInterrupt:
            continue
    assert len(set(start_positions)) == len(start_positions) > 2
    assert (actual["summaries"], actual["axes"]) == (expected["summaries"], expected["axes"])

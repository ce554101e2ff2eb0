"""Intervals whose jackknife blocks follow time, whatever the order of the rows."""

import datetime as dt
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft
from support.cli import COLUMN_OPTIONS, get_cli_records, write_file
from support.paths import SAVED_STATES_DIRECTORY
from support.simulation import make_autoregressive_generator

import streamscore as ss

OPTIONS = {"metrics": "mae", "intervals": True}


@pytest.fixture
def frame():
    """Return 2,048 shuffled rows, in which each of 128 ranges of 16 values of `t` is one block."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": 0.0, "p": make_autoregressive_generator(0.8)(rng, 2048), "t": np.arange(2048)})
    rows["ts"] = pd.to_datetime(rows["t"] * 2**30 + 2**50, unit="us")
    return rows.sample(frac=1, random_state=0).reset_index(drop=True)


def compute_standard_error(frame, cosine_count=16, block_length=16):
    means = frame["p"].abs().groupby(frame["t"] // block_length).mean().to_numpy()
    return pytest.approx(np.sqrt(np.mean(fft.dct(means, norm="ortho")[1 : cosine_count + 1] ** 2) / len(means)))


@pytest.mark.parametrize("time", ["t", "ts"])
def test_time_needs_no_step(frame, time):
    estimate = ss.score(frame, "y", "p", time=time, **OPTIONS)
    assert estimate.get().standard_error == compute_standard_error(frame)
    assert "close in time" in estimate.assumption


def test_total_of_timeline_follows_time(frame):
    timeline = ss.score(frame.assign(shop=frame["t"] % 3), "y", "p", by="shop", time="ts", step="1d", **OPTIONS)
    assert timeline.total().get().standard_error == compute_standard_error(frame)
    assert timeline.resample("1y").total(by="time").total().get().standard_error == compute_standard_error(frame)


def test_saved_shards_merge_by_time(frame, tmp_path):
    for shard in range(3):
        path = write_file(tmp_path / f"{shard}.csv", frame[shard::3].to_csv(index=False))
        get_cli_records(
            "score", path, *COLUMN_OPTIONS, "--intervals", "--time", "ts", "--save", tmp_path / f"{shard}.json"
        )
    expected = ss.score(frame, "y", "p", time="ts", **OPTIONS).get()
    (record,) = get_cli_records("merge", *tmp_path.glob("*.json"))
    assert (record["mae_low"], record["mae_high"]) == pytest.approx(expected[2:])


def test_dask_partitions_follow_time(frame):
    partitions = dd.from_pandas(frame, 5)
    assert ss.score(partitions, "y", "p", time="ts", **OPTIONS).get().standard_error == compute_standard_error(frame)


@pytest.mark.parametrize("convert", [pd.Timestamp.to_pydatetime, str])
def test_single_rows_follow_time(frame, convert):
    estimate, timeline = ss.Estimate("mae"), ss.Timeline("mae", step="1d", intervals=True)
    grouped = ss.Grouped("mae", intervals=True)
    for p, timestamp in zip(frame["p"], map(convert, frame["ts"]), strict=True):
        estimate.update(0, p, t=timestamp)
        timeline.update(0, p, t=timestamp)
        grouped.update("a", 0, p, t=timestamp)
    for scorer in (estimate, timeline.total(), grouped["a"]):
        assert scorer.get().standard_error == compute_standard_error(frame)


@given(st.integers(0, 2**32), st.integers(1, 6), st.sampled_from([1e-3, 1, 1e12]), st.booleans())
def test_interval_is_independent_of_order_and_splits(seed, shard_count, scale, is_sorted):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(300, 3000)
    times = np.sort(np.round(rng.standard_t(1, row_count) * rng.choice([30, 3000]))) * scale
    keys, p, w = rng.integers(0, 3, row_count), rng.normal(size=row_count), rng.choice([0, 1, 1, 1, 1, 2], row_count)
    expected = ss.Grouped("mae", intervals=True)
    expected.update_many(keys, 0 * p, p, w if seed % 2 else None, t=times)
    actual = ss.Grouped("mae", intervals=True)
    for rows in np.array_split(np.arange(row_count) if is_sorted else rng.permutation(row_count), shard_count)[::-1]:
        shard = ss.Grouped("mae", intervals=True)
        shard.update_many(keys[rows], 0 * p[rows], p[rows], w[rows] if seed % 2 else None, t=times[rows])
        actual += pickle.loads(pickle.dumps(shard))
    assert actual.table()["mae_high"] == pytest.approx(expected.table()["mae_high"])
    assert actual.total().get() == pytest.approx(expected.total().get())


@pytest.mark.parametrize("group_count", [1, 3])
def test_large_batch_follows_time(group_count):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"y": 0.0, "p": rng.normal(size=group_count << 21), "t": np.arange(1 << 21).repeat(group_count)}
    )
    rows["key"] = np.arange(len(rows)) % group_count
    scores = ss.score(rows, "y", "p", by="key", time="t", **OPTIONS)
    assert scores[0].get().standard_error == compute_standard_error(rows[::group_count], block_length=1 << 14)
    assert scores.total().get().standard_error == compute_standard_error(rows, block_length=1 << 14)


def test_time_blocks_are_identical_for_any_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    rows = {name: rng.normal(size=1_200_000) for name in "ypt"} | {"key": rng.integers(0, 20, 1_200_000)}
    states = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("STREAMSCORE_THREADS", thread_count)
        states.append(ss.score(rows, "y", "p", by="key", time="t", **OPTIONS).to_dict())
    assert states[0] == states[1]


def test_few_distinct_times_are_one_block_each(frame):
    dates = frame.assign(t=frame["t"] // 64)
    assert ss.score(dates, "y", "p", time="t", **OPTIONS).get().standard_error == compute_standard_error(dates, 4, 1)


def test_rows_of_one_date_keep_their_own_order(frame):
    daily = ss.score(frame.assign(day=dt.date(2026, 4, 3)), "y", "p", time="day", step="1d", **OPTIONS)
    assert daily.total().get() == ss.score(frame, "y", "p", **OPTIONS).get()


def test_outlying_time_does_not_coarsen_other_blocks(frame):
    rows = frame[frame["t"] < 2032].assign(t=lambda rows: rows["t"] + 2**40)
    near, far = (pd.concat([rows, rows[:1].assign(t=time)]) for time in (2**40 - 1, 0))
    assert ss.score(far, "y", "p", time="t", **OPTIONS).get() == pytest.approx(
        ss.score(near, "y", "p", time="t", **OPTIONS).get()
    )


def test_rows_without_time_restore_row_order(frame):
    estimate = ss.score(frame[:1024], "y", "p", time="t", **OPTIONS) + ss.score(frame[1024:], "y", "p", **OPTIONS)
    assert estimate.get() == pytest.approx(ss.score(frame, "y", "p", **OPTIONS).get())
    assert "Neighbouring rows" in estimate.assumption


def test_missing_time_is_missing_value(frame):
    rows = pd.concat([frame, pd.DataFrame({"y": [0.0], "p": [99.0]})], ignore_index=True)
    with pytest.raises(ss.BadRow, match=r"ts is missing.*row 2048"):
        ss.score(rows, "y", "p", time="ts", **OPTIONS)
    estimate = ss.score(rows, "y", "p", time="ts", missing="skip", **OPTIONS)
    assert (estimate.skipped, estimate.get().standard_error) == (1, compute_standard_error(frame))


def test_time_orders_joined_filtered_forecasts(frame):
    rows = pd.concat([frame, frame[:5].assign(t=-1)], ignore_index=True).reset_index(names="id").assign(naive=1.0)
    scores = ss.score(
        rows[["id", "p", "naive"]],
        "y",
        "p",
        labels=rows[["id", "y", "t"]],
        on="id",
        where="t>=0",
        time="t",
        baseline="naive",
        metrics="relative_mae",
        intervals=True,
    )
    assert scores.get().standard_error == compute_standard_error(frame)


@pytest.mark.parametrize("options", [{}, {"intervals": True, "independent": True}])
def test_time_without_step_needs_dependent_intervals(frame, options):
    with pytest.raises(ValueError, match="needs step="):
        ss.score(frame, "y", "p", time="ts", **options)


def test_independent_scorer_rejects_times():
    with pytest.raises(ValueError, match="t requires intervals"):
        ss.Estimate("r2", independent=True).update(1, 2, t=5)


def test_format_2_timeline_merges_with_new_rows():
    old = ss.load(SAVED_STATES_DIRECTORY / "2" / "from_files.json")
    new = old.copy()
    new.reset()
    new.update(0, {"old": 2.5, "new": 1}, t=old.table()["time"][-1], key=old.keys()[0])
    table = (old + new).total().table()
    assert (table["n"].tolist(), table["mae"].tolist()) == ([81, 81], [1, 2.5])
    assert table["mae_low"][1] < 2.5 < table["mae_high"][1]


@pytest.mark.parametrize(("column", "value"), [(0, 0.5), (0, 1e9), (1, 3), (2, -1)])
def test_corrupt_time_block_is_rejected(frame, column, value):
    state = ss.score(frame, "y", "p", time="t", **OPTIONS).to_dict()
    state["keyed_parts"][1][column] = value
    with pytest.raises(ValueError, match="keyed_parts"):
        ss.from_dict(state)

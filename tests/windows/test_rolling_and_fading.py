"""`Rolling`, `Fading` and metric curves."""

import datetime as dt
import json
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracle import (
    CORE_METRICS,
    P,
    Y,
    assert_close,
    compute_exact_metrics,
    ill_conditioned_data,
    iter_rows,
    make_ill_conditioned_data,
    row_partitions,
    select_rows,
)

import streamscore as ss

START, HOUR = dt.datetime(2024, 1, 1), dt.timedelta(hours=1)


def get_nonzero_weight_indices(data, stop):
    return np.arange(stop) if data[2] is None else np.flatnonzero(data[2][:stop])


def compute_curve_in_batches(scorer, data, row_slices, every=1, times=None):
    curves = []
    for row_slice in row_slices:
        y, p, w = select_rows(data, row_slice)
        curves.append(scorer.curve(y, p, every, w, **({} if times is None else {"t": times[row_slice]})))
        scorer = ss.from_dict(json.loads(json.dumps(scorer.to_dict())))
    return {name: np.concatenate([curve[name] for curve in curves]) for name in curves[0]}


def get_curve_point(curve, i):
    return {name: values[i] for name, values in curve.items()}


def draw_point_indices(curve, source):
    point_count = len(curve["mse"])
    return source.draw(st.lists(st.integers(0, point_count - 1), min_size=3, max_size=6)) if point_count else []


@given(
    ill_conditioned_data(2000),
    st.sampled_from([1, 2, 3, 7, 24, 50, 129, 300]),
    st.sampled_from([1, 1, 3, 100]),
    st.data(),
)
def test_rolling_curve_matches_exact_windows(data, window, every, source):
    curve = compute_curve_in_batches(
        ss.Rolling(CORE_METRICS, window, n_features=1), data, source.draw(row_partitions(len(data[0]))), every
    )
    assert len(curve["mse"]) == len(data[0]) // every
    for i in draw_point_indices(curve, source):
        indices = get_nonzero_weight_indices(data, (i + 1) * every)[-window:]
        assert_close(get_curve_point(curve, i), compute_exact_metrics(*select_rows(data, indices)), 1e-13)


@given(st.integers(0, 2**32), st.integers(1, 39) | st.integers(40, 400))
def test_long_rolling_curve_matches_row_updates(seed, window):
    y, p, w = make_ill_conditioned_data(seed, 5 * window + 99)
    w = None if w is None else w + 0.1 * (w == 0)
    curve = ss.Rolling(CORE_METRICS, window, n_features=1).curve(y, p, w=w)
    by_row = ss.Rolling(CORE_METRICS, window, n_features=1)
    for i, row in enumerate(iter_rows(y, p, w)):
        by_row.update(*row)
        assert_close(get_curve_point(curve, i), by_row.result(), 5e-14)
    assert_close(
        get_curve_point(curve, -2), compute_exact_metrics(*select_rows((y, p, w), slice(-window - 1, -1))), 1e-13
    )


@given(ill_conditioned_data(), st.integers(1, 40), st.data())
def test_rolling_row_and_batch_updates_match_exact_window(data, window, source):
    rolling = ss.Rolling(CORE_METRICS, window, n_features=1)
    for row_slice in source.draw(row_partitions(len(data[0]))):
        if source.draw(st.booleans()):
            rolling.update_many(*select_rows(data, row_slice))
        else:
            for row in iter_rows(*select_rows(data, row_slice)):
                rolling.update(*row)
        expected = compute_exact_metrics(*select_rows(data, get_nonzero_weight_indices(data, row_slice.stop)[-window:]))
        assert_close(rolling.result(), expected, 1e-13)
        assert_close(rolling.accumulator.result(), expected, 1e-13)


@given(ill_conditioned_data(600), st.integers(1, 30), st.data())
def test_time_window_matches_exact_values(data, hours, source):
    row_count = len(data[0])
    gap_hours = np.random.default_rng(row_count).choice([0, 0, 1, 1, 5, 40], row_count)
    times = np.datetime64(START, "h") + gap_hours.cumsum().astype("m8[h]")

    def compute_expected(stop):
        indices = get_nonzero_weight_indices(data, stop)
        if len(indices):
            indices = indices[times[indices] > times[indices[-1]] - np.timedelta64(hours, "h")]
        return compute_exact_metrics(*select_rows(data, indices))

    by_row, by_batch, by_curve = (ss.Rolling(CORE_METRICS, hours * HOUR, n_features=1) for _ in range(3))
    curve = compute_curve_in_batches(by_curve, data, source.draw(row_partitions(row_count)), times=times)
    for i in draw_point_indices(curve, source):
        assert_close(get_curve_point(curve, i), compute_expected(i + 1), 1e-13)
    for row, t in zip(iter_rows(*data), times.tolist(), strict=True):
        by_row.update(*row, t=t)
    for row_slice in source.draw(row_partitions(row_count)):
        by_batch.update_many(*select_rows(data, row_slice), t=times[row_slice])
    assert_close(by_row.result(), compute_expected(row_count), 1e-13)
    assert_close(by_batch.result(), compute_expected(row_count), 1e-13)


@given(ill_conditioned_data(1500), st.sampled_from([1, 2, 31, 32, 500]), st.data())
def test_cumulative_curve_matches_exact_prefixes(data, every, source):
    curve = compute_curve_in_batches(
        ss.Accumulator(CORE_METRICS, n_features=1), data, source.draw(row_partitions(len(data[0]))), every
    )
    assert len(curve["mse"]) == len(data[0]) // every
    for i in draw_point_indices(curve, source):
        assert_close(get_curve_point(curve, i), compute_exact_metrics(*select_rows(data, slice((i + 1) * every))))


@pytest.mark.parametrize("seed", range(4))
def test_multithreaded_curves_match_reference_values(seed):
    data = make_ill_conditioned_data(seed, 600_000)
    rolling = ss.Rolling(CORE_METRICS, 200, n_features=1).curve(*data[:2], w=data[2])
    cumulative = ss.Accumulator(CORE_METRICS, n_features=1).curve(*data[:2], w=data[2])
    for row in (100, 149_503, 149_504, 149_600, 299_008, 300_001, 599_999):
        indices = get_nonzero_weight_indices(data, row + 1)[-200:]
        assert_close(get_curve_point(rolling, row), compute_exact_metrics(*select_rows(data, indices)), 1e-13)
        prefix = ss.Accumulator(CORE_METRICS, n_features=1)
        prefix.update_many(*select_rows(data, slice(row + 1)))
        assert_close(get_curve_point(cumulative, row), prefix.result())


def compute_exact_fading(data, stop, half_life):
    y, p, w = select_rows(data, get_nonzero_weight_indices(data, stop))
    with mpmath.workdps(40):
        factors = np.array([float(mpmath.mpf(2) ** (-age / mpmath.mpf(half_life))) for age in range(len(y))][::-1])
    return compute_exact_metrics(y, p, factors if w is None else w * factors, n=math.fsum(factors))


@given(ill_conditioned_data(1300), st.sampled_from([5, 33.3, 1e4, 1e12]), st.data())
def test_fading_rows_batches_and_curve_match_exact_values(data, half_life, source):
    row_count = len(data[0])
    by_row, by_batch, by_curve = (ss.Fading(CORE_METRICS[:5], half_life) for _ in range(3))
    for row in iter_rows(*data):
        by_row.update(*row)
    for row_slice in source.draw(row_partitions(row_count)):
        by_batch.update_many(*select_rows(data, row_slice))
    expected = compute_exact_fading(data, row_count, half_life)
    assert_close(by_row.result(), expected, 1e-13)
    assert_close(by_batch.result(), expected, 1e-13)
    point_index = source.draw(st.integers(0, row_count - 1))
    curve = compute_curve_in_batches(by_curve, data, source.draw(row_partitions(row_count)))
    assert_close(get_curve_point(curve, point_index), compute_exact_fading(data, point_index + 1, half_life), 1e-13)


def test_fading_degrees_of_freedom_use_decayed_row_count():
    data = *np.random.default_rng(0).normal(size=(2, 200)), None
    fading = ss.Fading(CORE_METRICS, half_life=10, n_features=1)
    fading.update_many(*data)
    assert_close(fading.result(), compute_exact_fading(data, 200, 10), 1e-13)


def test_evicted_outlier_does_not_affect_window():
    rolling = ss.Rolling(["mse", "r2"], window=3)
    for row in [(1e12, 0), (1, 1), (2, 2), (3, 4)]:
        rolling.update(*row)
    assert rolling.result() == {"mse": 1 / 3, "r2": 0.5}


@pytest.mark.parametrize("window", [3, 100])
def test_constant_window_has_undefined_r2(window):
    y = np.r_[np.random.default_rng(0).normal(size=500) * 1e6, np.full(500, 0.1)]
    values = ss.Rolling("r2", window).curve(y, y + 1)["r2"]
    assert np.flatnonzero(np.isnan(values)).tolist() == [0, *range(499 + window, 1000)]


def test_rolling_skips_missing_rows_per_output():
    y, p = [[0, 0], [0, 0], [0, None], [0, 0]], [[1, 1], [2, 2], [3, 3], [4, 4]]
    rolling = ss.Rolling("mae", 2, missing="skip")
    assert rolling.curve(y[:3], p[:3])["mae"].tolist() == [[1, 1], [1.5, 1.5], [2.5, 1.5]]
    rolling.update(y[3], p[3])
    assert (rolling.get().tolist(), rolling.n.tolist(), rolling.skipped.tolist()) == ([3.5, 3], [2, 2], [0, 1])


def test_fading_skips_missing_rows_per_output():
    y, p = [[0, 0], [0, 0], [0, None], [0, 0]], [[1, 1], [2, 2], [3, 3], [4, 4]]
    fading = ss.Fading("mae", 1, missing="skip")
    assert fading.curve(y, p)["mae"][-1] == pytest.approx([49 / 15, 21 / 7], rel=1e-15)


@pytest.mark.parametrize("zone", [None, dt.timezone(2 * HOUR)])
@pytest.mark.parametrize("container", [list, pd.Series, pd.DatetimeIndex, pl.Series, pa.array])
def test_time_window_excludes_left_edge_for_each_container(container, zone):
    times = [START.replace(tzinfo=zone) + i * HOUR for i in range(4)]
    rolling = ss.Rolling("mse", 2 * HOUR)
    rolling.update_many(Y[:3], P[:3], t=container(times[:3]))
    rolling.update(Y[3], P[3], t=pd.Timestamp(times[3]))
    assert (rolling.n, rolling.get()) == (2, 0.5)


@pytest.mark.parametrize(
    ("t", "message"),
    [
        (START - HOUR, "must not decrease, but goes from 2024-01-01 to 2023-12-31T23"),
        (START.replace(tzinfo=dt.UTC), "has a time zone"),
        (pd.NaT, "t is missing"),
        (np.datetime64("NaT", "s"), "t is missing"),
        (True, "must be a timestamp, not bool"),
        (1.7e9, "has a time zone"),
        (dt.datetime(2500, 1, 1), "outside the years"),
        (np.datetime64("2500-01-01"), "outside the years"),
    ],
)
def test_invalid_timestamp_leaves_state_unchanged(t, message):
    rolling = ss.Rolling("mse", HOUR)
    rolling.update(1, 2, t=START)
    before = rolling.to_dict()
    with pytest.raises(ss.BadRow, match=f"{message}.* at row 1"):
        rolling.update(1, 2, t=t)
    with pytest.raises(ss.BadRow, match=f"{message}.* at row 1"):
        rolling.update_many([1, 1], [2, 2], t=[START, t])
    assert rolling.to_dict() == before


@pytest.mark.parametrize("scorer", [ss.Accumulator(), ss.Rolling(window=2), ss.Fading(half_life=2)], ids=repr)
def test_invalid_input_leaves_state_unchanged(scorer):
    scorer.update_many(Y, P)
    before = scorer.to_dict()
    for method in (scorer.update_many, scorer.curve):
        with pytest.raises(ss.BadRow, match="at row 0"):
            method([math.inf, *Y], [0, *P])
        with pytest.raises(ValueError, match="outputs"):
            method([[1, 2]], [[1, 2]])
    with pytest.raises(ss.BadRow, match="overflow"):
        scorer.update(1e200, 1e200)
    with pytest.raises(ValueError, match="every must be"):
        scorer.curve(Y, P, every=0)
    assert scorer.to_dict() == before


@pytest.mark.parametrize("window", [0, -1, 2.5, None, "1mo", dt.timedelta(0), np.timedelta64(1, "M")])
def test_invalid_window_raises(window):
    with pytest.raises(ValueError, match="window"):
        ss.Rolling(window=window)


@pytest.mark.parametrize("half_life", [0, -1, None, math.inf, math.nan, "5"])
def test_invalid_half_life_raises(half_life):
    with pytest.raises(ValueError, match="half_life"):
        ss.Fading(half_life=half_life)


def test_rolling_and_fading_reject_merge():
    for scorer in (ss.Rolling(window=2), ss.Fading(half_life=2)):
        with pytest.raises(TypeError, match="cannot be merged"):
            scorer.merge(scorer)
        with pytest.raises(TypeError, match="cannot merge"):
            ss.Accumulator().merge(scorer)


@given(ill_conditioned_data(), st.integers(1, 20), st.integers(0, 300))
def test_unpickled_window_continues_identically(data, window, pickle_index):
    original, rows = ss.Rolling(window=window), list(iter_rows(*data))
    for row in rows[:pickle_index]:
        original.update(*row)
    loaded = pickle.loads(pickle.dumps(original))
    for row in rows[pickle_index:]:
        original.update(*row)
        loaded.update(*row)
        assert np.array_equal(loaded.get("r2"), original.get("r2"), equal_nan=True)
    assert loaded.to_dict() == original.to_dict()


def test_concurrent_updates_count_every_row():
    rolling, y = ss.Rolling("mse", 10**9), np.arange(5000.0)

    def update_repeatedly(_):
        for _ in range(10):
            rolling.curve(y, y + 1)
            rolling.update(0, 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(update_repeatedly, range(4)))
    assert (rolling.n, rolling.get()) == (40 * 5001, 1)

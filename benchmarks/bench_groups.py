"""Groups, windows and curves: MSE and R², per row"""

import collections
import datetime as dt

import numpy as np
import polars as pl
from bench_cardinality import SQUARED_ERROR, Y, make_group_candidates, make_sparse_ids
from river import metrics, stats, utils
from timing import make_normal_data, make_update_get_loop, print_benchmark_header, run_benchmark

import streamscore as ss

ROW_COUNT = 10_000_000


def run_group_benchmark(label, frame, **options):
    run_benchmark(label, *make_group_candidates(frame, **options), 2, len(frame), rounds=5)


def run_group_benchmarks(y, p):
    rng, rows = np.random.default_rng(1), pl.DataFrame({"y": y, "p": p})
    frame = rows[:1000].select(key=make_sparse_ids(rng, 10, 1000), y="y", p="p")
    run_group_benchmark("1,000 rows, 10 scattered integer keys", frame, read_result=ss.Grouped.result)
    run_group_benchmark(
        "the same as text", frame.with_columns(key=pl.format("shop-{}", "key")), read_result=ss.Grouped.result
    )
    row_count = 6_000_000
    frame = rows[:row_count].select(key=make_sparse_ids(rng, 10**6, row_count), y="y", p="p")
    run_group_benchmark("6,000,000 rows, a million keys as Python objects", frame, read_result=ss.Grouped.result)
    shops, items = (make_sparse_ids(rng, 1000, row_count) for _ in range(2))
    frame = frame.select(shop=pl.format("shop-{}", shops), item=items, y="y", p="p")
    run_group_benchmark("6,000,000 rows, a million pairs of a text and an integer", frame)
    for key_count in (100, 100_000):
        frame = rows.select(key=pl.Series(rng.integers(0, key_count, ROW_COUNT)), y="y", p="p")
        run_group_benchmark(f"{ROW_COUNT:,} rows, keys from 0 to {key_count:,}", frame)


def run_curve_benchmarks(y, p):
    frame = pl.DataFrame({"y": y, "p": p}).lazy()
    for window in (10, 1000, 100_000):
        query = frame.select(1 - SQUARED_ERROR.rolling_mean(window) / Y.rolling_var(window, ddof=0))
        run_benchmark(
            f"rolling R² curve, window {window:,}",
            lambda w=window: ss.Rolling("r2", w).curve(y, p),
            {"Polars": query.collect},
            2,
            ROW_COUNT,
            rounds=3,
        )
    query = frame.select(1 - SQUARED_ERROR.ewm_mean(half_life=500) / Y.ewm_var(half_life=500, bias=True))
    run_benchmark(
        "fading R² curve", lambda: ss.Fading("r2", 500).curve(y, p), {"Polars": query.collect}, 2, ROW_COUNT, rounds=3
    )

    def compute_cumulative_r2():
        centered = y - y[0]
        return 1 - np.cumsum((y - p) ** 2) / (
            np.cumsum(centered**2) - np.cumsum(centered) ** 2 / np.arange(1, ROW_COUNT + 1)
        )

    with np.errstate(all="ignore"):
        run_benchmark(
            "running R² curve",
            lambda: ss.Accumulator("r2").curve(y, p),
            {"NumPy": compute_cumulative_r2},
            2,
            ROW_COUNT,
            rounds=3,
        )


def run_row_benchmarks(rows):
    peer = {"River": make_update_get_loop(utils.Rolling(metrics.R2, 1000), rows)}
    run_benchmark("`Rolling.update` then `get`", make_update_get_loop(ss.Rolling("r2", 1000), rows), peer, 5, len(rows))

    def update_time_window(create_window):
        window = create_window()
        for (y, p), t in zip(rows, times, strict=True):
            window.update(y, p, t=t)
            window.get()

    times, span = [dt.datetime(2024, 1, 1) + dt.timedelta(seconds=i) for i in range(len(rows))], dt.timedelta(minutes=5)
    peer = {"River": lambda: update_time_window(lambda: utils.TimeRolling(metrics.R2, span))}
    run_benchmark("the same by time", lambda: update_time_window(lambda: ss.Rolling("r2", span)), peer, 2, len(rows))

    def update_river_fading(mean=stats.EWMean(0.01), variance=stats.EWVar(0.01)):  # noqa: B008
        for y, p in rows:
            mean.update((y - p) ** 2)
            variance.update(y)
            1 - mean.get() / (variance.get() or 1)

    run_benchmark(
        "`Fading.update` then `get`",
        make_update_get_loop(ss.Fading("r2", 70), rows),
        {"River": update_river_fading},
        2,
        len(rows),
    )
    keyed_rows, grouped, river_metrics = (
        [(f"shop {i % 50}", *row) for i, row in enumerate(rows)],
        ss.Grouped("r2"),
        collections.defaultdict(metrics.R2),
    )
    peer = {"a dict of River metrics": lambda: [river_metrics[key].update(y, p) for key, y, p in keyed_rows]}
    run_benchmark(
        "`Grouped.update`", lambda: [grouped.update(key, y, p) for key, y, p in keyed_rows], peer, 2, len(rows)
    )


def main():
    print_benchmark_header()
    y, p = make_normal_data(ROW_COUNT)
    run_group_benchmarks(y, p)
    run_curve_benchmarks(y, p)
    run_row_benchmarks(list(zip(y[:5000].tolist(), p[:5000].tolist(), strict=True)))

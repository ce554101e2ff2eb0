"""Intervals and verdicts: seeded simulations, at a nominal 95% or 5%"""

import csv
import runpy
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm
from bench_cardinality import make_sparse_ids
from river import metrics
from scipy import fft
from support.simulation import (
    TRUE_VALUES,
    generate_clustered_errors,
    generate_independent_errors,
    generate_overlapping_errors,
    make_autoregressive_generator,
    simulate_coverage,
    simulate_rejection_rate,
)
from timing import make_normal_data, print_benchmark_header, print_header, print_row, run_benchmark

import streamscore as ss

RUN_COUNT = 4000
STREAMS = {
    "independent errors": generate_independent_errors,
    "AR(1) errors at 0.9": make_autoregressive_generator(0.9),
    "overlapping 24-step forecasts": generate_overlapping_errors,
    "100 users of 20 rows, with `cluster`": generate_clustered_errors,
}


def print_interval_coverage():
    print_header(
        "Stream",
        "Rows",
        *(f"`{name}` covered" for name in TRUE_VALUES),
        "`mae`, if taken as independent",
        "Width beside that",
    )
    cases = [("independent errors", generate_independent_errors, row_count) for row_count in (30, 100, 300)]
    cases += [(name, generate_errors, 2000) for name, generate_errors in STREAMS.items()]
    cases += [
        ("AR(1) errors at 0.9", make_autoregressive_generator(0.9), 300),
        ("AR(1) errors at 0.99", make_autoregressive_generator(0.99), 10_000),
    ]
    for name, generate_errors, row_count in cases:
        (coverage_rates, width), (naive_rates, naive_width) = (
            simulate_coverage(generate_errors, row_count, RUN_COUNT, independent=is_independent)
            for is_independent in (False, True)
        )
        rates = (f"{rate:.1%}" for rate in (*coverage_rates.values(), naive_rates["mae"]))
        print_row(name, f"{row_count:,}", *rates, f"{width['mae'] / naive_width['mae']:.2f}x")


def print_verdict_rates():
    print_header(
        "Stream of 2,000 rows",
        "Equal, one look",
        "Equal, 100 looks",
        "The t-test, one look",
        "The t-test, 100 looks",
        "15% worse, found",
    )
    for name, generate_errors in STREAMS.items():
        rates = [
            simulate_rejection_rate(generate_errors, 2000, RUN_COUNT, looks="one"),
            simulate_rejection_rate(generate_errors, 2000, RUN_COUNT // 4, 100),
            simulate_rejection_rate(generate_errors, 2000, RUN_COUNT, independent=True),
            simulate_rejection_rate(generate_errors, 2000, RUN_COUNT // 4, 100, independent=True),
            simulate_rejection_rate(generate_errors, 2000, RUN_COUNT, error_ratio=1.15),
        ]
        print_row(name, *(f"{rate:.1%}" for rate in rates))


def print_standard_errors():
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        runpy.run_path(Path(__file__).parents[1] / "examples" / "make_predictions.py")
        with open("predictions.csv") as file:
            days = list(csv.DictReader(file))
    y, months = (
        np.array([float(day["approval"]) for day in days]),
        np.unique([day["date"][:7] for day in days], return_inverse=True)[1],
    )
    print_header(
        "Standard error of `mae`",
        "Ours",
        "statsmodels' HAC, 45 lags",
        "Ours, by month",
        "statsmodels' by month",
        "Taken as independent",
    )
    for model in ("linear", "last_value"):
        p = np.array([float(day[model]) for day in days])
        fit = sm.OLS(np.abs(y - p), np.ones(len(y))).fit
        estimates = [ss.Estimate("mae"), ss.Estimate("mae")]
        estimates[0].update_many(y, p)
        estimates[1].update_many(y, p, cluster=months)
        peers = fit(cov_type="HAC", cov_kwds={"maxlags": 45}), fit(cov_type="cluster", cov_kwds={"groups": months})
        standard_errors = [estimates[0].get()[1], peers[0].bse[0], estimates[1].get()[1], peers[1].bse[0], fit().bse[0]]
        print_row(model, *(f"{standard_error:.4f}" for standard_error in standard_errors))


def compare_with_numpy(y, p, other_p):
    """Return both mean losses and the variance estimate of their difference that `Comparison` uses."""
    first_loss, second_loss = (y - p) ** 2, (y - other_p) ** 2
    block_sums = np.add.reduceat(first_loss - second_loss, np.linspace(0, len(y), 128, endpoint=False).astype(int))
    return first_loss.mean(), second_loss.mean(), np.mean(fft.dct(block_sums)[1:17] ** 2)


def run_speed_benchmarks():
    print_benchmark_header()
    rows = [(y, p, p + 1) for y, p in zip(*(column.tolist() for column in make_normal_data(5000)), strict=True)]
    comparison, estimate, first_metric, second_metric = (
        ss.Comparison(["a", "b"]),
        ss.Estimate("mse"),
        metrics.MSE(),
        metrics.MSE(),
    )
    peer = {"two River metrics": lambda: [(first_metric.update(y, a), second_metric.update(y, b)) for y, a, b in rows]}
    run_benchmark(
        "`Comparison.update`", lambda: [comparison.update(y, {"a": a, "b": b}) for y, a, b in rows], peer, 1, len(rows)
    )
    run_benchmark("`Estimate.update`", lambda: [estimate.update(y, a) for y, a, _ in rows], peer, 1, len(rows))
    for batch_size in (1000, 10_000_000):
        y, p = make_normal_data(batch_size)
        other_p = p[::-1].copy()
        peer = {"NumPy": lambda y=y, p=p, other_p=other_p: compare_with_numpy(y, p, other_p)}
        batch = {"a": p, "b": other_p}
        run_benchmark(
            f"a batch of {batch_size:,}",
            lambda y=y, batch=batch: comparison.update_many(y, batch),
            peer,
            2,
            batch_size,
            rounds=5,
        )
    run_many_groups_benchmark(5_000_000, 200_000)


def run_many_groups_benchmark(row_count, key_count):
    y, p = make_normal_data(row_count)
    frame = pl.DataFrame({"key": make_sparse_ids(np.random.default_rng(1), key_count, row_count), "y": y, "p": p})
    error = (pl.col("y") - pl.col("p")).abs()
    query = frame.lazy().group_by("key").agg(mean=error.mean(), deviation=error.std())
    run_benchmark(
        f"`mae` with intervals, {row_count:,} rows in {key_count:,} groups",
        lambda: ss.score(frame, "y", "p", by="key", metrics="mae", intervals=True).table(),
        {"Polars' mean and deviation": lambda: query.collect(engine="streaming")},
        1,
        row_count,
        rounds=3,
    )


def main():
    for print_table in (print_interval_coverage, print_verdict_rates, print_standard_errors, run_speed_benchmarks):
        print_table()
        print()

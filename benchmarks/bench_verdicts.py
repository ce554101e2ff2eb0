"""Verdicts on skewed, seasonal, shuffled and panel data: seeded simulations, at a nominal 95% or 5%"""

import numpy as np
import polars as pl
from support.verdict_simulation import (
    COVERAGE_CASES,
    DETECTION_CASES,
    FALSE_VERDICT_CASES,
    WIDTH_CASES,
    make_hours,
    simulate_rate,
)
from timing import make_normal_data, print_benchmark_header, print_header, print_row, run_benchmark

import streamscore as ss

RUN_COUNT = 1000
SMALL_SAMPLE_RUN_COUNT = 20_000  # for the cases of 100 rows, which are quick


def print_rates(title, cases, target):
    print_header(title, "Runs", "Rate", "Target")
    for name, trial in cases.items():
        run_count = SMALL_SAMPLE_RUN_COUNT if "of 100 rows," in name else RUN_COUNT
        print_row(name, f"{run_count:,}", f"{simulate_rate(trial, run_count):.1%}", target)
    print()


def print_widths():
    print_header("2,000 independent Gaussian rows", "Width beside the t interval", "Target")
    for name, trial in WIDTH_CASES.items():
        print_row(name, f"{simulate_rate(trial, RUN_COUNT):.2f}x", "at most 1.15x")
    print()


def sum_time_blocks(frame, keys, block_length):
    """Return the sums from which the same intervals follow, for a block length that is known in advance."""
    blocks = frame.lazy().group_by(*keys, pl.col("t").dt.truncate(block_length))
    return blocks.agg((pl.col("y") - pl.col("p")).abs().sum(), pl.len()).collect()


def run_speed_benchmarks():
    print_benchmark_header()
    row_count, rng = 5_000_000, np.random.default_rng(0)
    y, p = make_normal_data(row_count)
    times = make_hours(1) + np.arange(row_count) * np.timedelta64(6, "s")
    in_order = pl.DataFrame({"y": y, "p": p, "t": times, "shop": rng.integers(0, 50, row_count) * 7919})
    shuffled = in_order.sample(fraction=1, shuffle=True, seed=0)
    for label, frame, options, block_length in (
        ("`time`, in order", in_order, {}, "3d"),
        ("`time`, shuffled", shuffled, {}, "3d"),
        ("`time` and 50 keys, in order", in_order, {"by": ["shop"]}, "3d"),
        ("347 daily buckets, in order", in_order, {"step": "1d"}, "15m"),
        ("347 daily buckets, shuffled", shuffled, {"step": "1d"}, "15m"),
    ):
        arguments = frame, options.get("by", ()), block_length
        run_benchmark(
            label,
            lambda frame=frame, options=options: ss.score(
                frame, "y", "p", metrics="mae", intervals=True, time="t", **options
            ),
            {"Polars": lambda arguments=arguments: sum_time_blocks(*arguments)},
            2,
            row_count,
            rounds=5,
        )


def main():
    print_rates("The interval covers the true value", COVERAGE_CASES, "at least 88%")
    print_rates("Without any true difference", FALSE_VERDICT_CASES, "at most 7%")
    print_rates("With a true difference", DETECTION_CASES, "at least 90%")
    print_widths()
    run_speed_benchmarks()

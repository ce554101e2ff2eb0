"""Stress: long streams of one repeated block of ill-conditioned rows, whose exact score is that of the block"""

import resource
import time

import numpy as np
from support.oracle import compute_exact_metrics
from timing import make_normal_data, print_header, print_row

import streamscore as ss

BLOCK_ROWS = 10_000


def get_resident_megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 1e6


def run_stress_case(label, update, call_count, get_metric, expected):
    start = time.perf_counter()
    for call_index in range(call_count):
        update()
        baseline_mb = get_resident_megabytes() if call_index == call_count // 10 else baseline_mb if call_index else 0  # noqa: F821
    errors = (f"{abs(get_metric(name) / expected[name] - 1):.0e}" for name in ("mse", "r2"))
    print_row(
        label, f"{time.perf_counter() - start:.1f} s", *errors, f"{get_resident_megabytes() - baseline_mb:+.1f} MB"
    )


def main():
    y, p = (column + 1e11 for column in make_normal_data(BLOCK_ROWS))
    w, metrics = 10 ** np.random.default_rng(1).uniform(-3, 3, BLOCK_ROWS), ["mse", "r2"]
    expected, tiled_columns, rows = (
        compute_exact_metrics(y, p, w),
        [np.tile(column, 100) for column in (y, p, w)],
        np.c_[y, p, w].tolist(),
    )
    print_header("Work", "Time", "Error of MSE", "Error of R²", "Memory after the first tenth")

    total = ss.Accumulator(metrics)
    run_stress_case("a billion rows in batches", lambda: total.update_many(*tiled_columns), 1000, total.get, expected)
    total = ss.Accumulator(metrics)
    run_stress_case(
        "a billion rows one by one", lambda: [total.update(*row) for row in rows], 100_000, total.get, expected
    )
    window = ss.Rolling(metrics, BLOCK_ROWS)
    run_stress_case(
        "100 million rows through a window, one by one",
        lambda: [window.update(*row) for row in rows],
        10_000,
        window.get,
        expected,
    )
    run_stress_case(
        "the same as a curve", lambda: window.curve(*tiled_columns[:2], w=tiled_columns[2]), 100, window.get, expected
    )
    # The weights of each earlier block are a constant multiple of those of the last, so one block gives the score.
    fading, expected_fading = (
        ss.Fading(metrics, 1e5),
        compute_exact_metrics(y, p, w * 0.5 ** (np.arange(BLOCK_ROWS)[::-1] / 1e5)),
    )
    run_stress_case(
        "a billion fading rows", lambda: fading.update_many(*tiled_columns), 1000, fading.get, expected_fading
    )

    baseline_mb, groups = get_resident_megabytes(), ss.Grouped(metrics)
    for start in range(0, 1_000_000, BLOCK_ROWS):
        groups.update_many([f"customer-{i}" for i in range(start, start + BLOCK_ROWS)], y, p)
    print(f"\n{len(groups):,} groups with string keys take {get_resident_megabytes() - baseline_mb:.0f} MB.")

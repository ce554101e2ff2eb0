"""Timing helpers. Candidates run round-robin and each keeps its minimum time, so transient load biases none."""

import time

import numpy as np


def measure_best_times(candidates, rounds=7, min_round_seconds=0.02):
    """Return the minimum seconds per call of each function in `candidates`."""
    call_counts = {}
    for name, function in candidates.items():
        function()
        call_counts[name] = max(1, int(min_round_seconds / _measure_call_time(function, 1)))
    # Idle BLAS and OpenMP threads busy-wait briefly and would compete with the next candidate for a core.
    pause_seconds = 0.15 * (min(call_counts.values()) < 10)
    times = [
        {name: _measure_call_time(function, call_counts[name], pause_seconds) for name, function in candidates.items()}
        for _ in range(rounds)
    ]
    return {name: min(round_times[name] for round_times in times) for name in candidates}


def _measure_call_time(function, call_count, pause_seconds=0):
    time.sleep(pause_seconds)
    start = time.perf_counter()
    for _ in range(call_count):
        function()
    return (time.perf_counter() - start) / call_count


def format_duration(seconds):
    unit, scale = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1])
    return f"{float(f'{seconds / (scale or 1e-9):.3g}'):g} {unit}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))


def print_benchmark_header():
    print_header("Work", "Ours", "Peers, fastest first", "Ratio", "Target")


def run_benchmark(label, subject, peers, target=2, item_count=1, **options):
    """Print a table row with the times of `subject` and `peers`, each divided by `item_count`."""
    times = measure_best_times({"ours": subject, **peers}, **options)
    subject_time = times.pop("ours")
    ratio = min(times.values()) / subject_time
    peer_summary = ", ".join(
        f"{name} {format_duration(times[name] / item_count)}" for name in sorted(times, key=times.get)
    )
    print_row(
        label,
        format_duration(subject_time / item_count),
        peer_summary,
        f"{ratio:.1f}x",
        f"{target}x" + ", **missed**" * (ratio < target),
    )


def make_normal_data(*shape):
    rng = np.random.default_rng(0)
    y = rng.normal(20, 3, shape)
    return y, y + rng.normal(size=shape)


def compute_with_numpy(y, p):
    """Return the MSE, R² and RSE, computed with NumPy."""
    e = y - p
    sse = e @ e
    return sse / len(y), 1 - sse / len(y) / y.var(), (sse / (len(y) - 4)) ** 0.5


def make_update_loop(metric, rows):
    def run_loop():
        for y, p in rows:
            metric.update(y, p)

    return run_loop


def make_update_get_loop(metric, rows):
    def run_loop():
        for y, p in rows:
            metric.update(y, p)
            metric.get()

    return run_loop

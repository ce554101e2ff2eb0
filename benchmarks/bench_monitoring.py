"""Monitoring: false alerts and delays in seeded simulations, then speed, memory and restarts"""

import datetime as dt
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from bench_files import make_command_runner, make_script_runner
from river import datasets, drift, evaluate, linear_model, metrics, preprocessing, utils
from support import change_simulation
from support.change_simulation import LOSS_GENERATORS, OTHER_LOSS_GENERATORS, measure_delays, measure_false_alert_rate
from support.cli import CLI_COMMAND
from support.event_samples import MONITOR_OPTIONS, START, format_lines, get_counts, make_events
from timing import print_benchmark_header, print_header, print_row, run_benchmark

import streamscore as ss
from streamscore.river import ChangeDetector, compare_models

DETECTORS = {
    "Ours": ChangeDetector,
    "ADWIN": drift.ADWIN,
    "PageHinkley": functools.partial(drift.PageHinkley, mode="up"),
}
RUN_COUNTS = {"Ours": 200, "ADWIN": 20, "PageHinkley": 20}
ROW_COUNT, LABEL_DELAY = 500_000, 1000
MONITOR_SETTINGS = {"metrics": "mae", "step": "1h", "label_timeout": "1d", "retention": "7d"}
PEER_SCRIPT = """
import datetime as dt, sys, orjson
from river import metrics, utils
window, predictions, labels = utils.TimeRolling(metrics.MAE, period=dt.timedelta(days=7)), {}, {}
for event in map(orjson.loads, open(sys.argv[1], "rb")):
    row_id = event["id"]
    if "p" in event:
        predictions[row_id] = event["p"], dt.datetime.fromisoformat(event["ts"])
    else:
        labels[row_id] = event["y"]
    if row_id in predictions and row_id in labels:
        p, time = predictions.pop(row_id)
        window.update(labels.pop(row_id), p, t=time)
"""
MEMORY_SCRIPT = """
import streamscore as ss
monitor = ss.Monitor("mae", step="1h", by="user", label_timeout="1d", retention="2d")
for row in range(1, 25_000_001):
    monitor.add_prediction(f"order {row}", 1.0, t=1_000_000_000 + row, key=f"user {row // 2}")
    monitor.add_label(f"order {row - 1000 if row % 10 else -row}", 0.0)
    if row in (2_500_000, 25_000_000):
        print(monitor.event_count, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1000)
"""


def format_detector_cell(name, generate_losses, scale):
    arguments = DETECTORS[name], generate_losses, RUN_COUNTS[name]
    delay = np.median(measure_delays(*arguments, scale=scale))
    return (
        f"{measure_false_alert_rate(*arguments, scale=scale):.3g}; {f'{delay:,.0f}' if np.isfinite(delay) else 'none'}"
    )


def print_detector_table():
    print_header("False alerts in 100,000 rows; median delay of a 30% rise", *DETECTORS)
    cases = [(name, generator, 1) for name, generator in (LOSS_GENERATORS | OTHER_LOSS_GENERATORS).items()]
    cases[1:1] = [(f"the same, times {scale:g}", LOSS_GENERATORS["independent"], scale) for scale in (0.001, 1000)]
    for label, generator, scale in cases:
        print_row(label, *(format_detector_cell(name, generator, scale) for name in DETECTORS))
    print()


def print_slow_cycle_table():
    print_header(
        "Rows in a daily cycle",
        "False alerts in 90 days",
        "Last day with one",
        "In 100,000 rows",
        "Days until a 30% rise is found",
    )
    for period in (5000, 20_000, 86_400):
        generator, rng = functools.partial(change_simulation.generate_cyclic_losses, period), np.random.default_rng(0)
        runs = [change_simulation.list_alert_rows(ChangeDetector(), generator(rng, 90 * period)) for _ in range(5)]
        count, delays = np.mean(list(map(len, runs))), measure_delays(ChangeDetector, generator, 5, 60 * period)
        last_day = max(max(rows, default=0) for rows in runs) // period + 1
        print_row(
            f"{period:,}",
            f"{count:.1f}",
            last_day,
            f"{count * 1e5 / (90 * period):.2f}",
            f"{np.median(delays) / period:.1f}",
        )
    print()


def run_detector_benchmark():
    losses = change_simulation.generate_independent_losses(np.random.default_rng(0), 200_000).tolist()

    def count_alerts(create_detector):
        detector, count = create_detector(), 0
        for loss in losses:
            detector.update(loss)
            count += detector.drift_detected
        return count

    runners = {name: functools.partial(count_alerts, detector) for name, detector in DETECTORS.items()}
    run_benchmark("a detector's update and `drift_detected`", runners.pop("Ours"), runners, 2, len(losses))


def run_monitor(rows):
    monitor = ss.Monitor(**MONITOR_SETTINGS)
    for row_id, p, t, _, label_id, y in rows:
        monitor.add_prediction(row_id, p, t=t)
        monitor.add_label(label_id, y)


def run_peer(rows):
    pending, window = {}, utils.TimeRolling(metrics.MAE, period=dt.timedelta(days=7))
    for row_id, p, t, _, label_id, y in rows:
        pending[row_id] = p, t
        if held := pending.pop(label_id, None):
            window.update(y, held[0], t=held[1])


def run_grouped_monitor(rows):
    monitor = ss.Monitor(by="shop", **MONITOR_SETTINGS)
    for row_id, p, t, key, label_id, y in rows:
        monitor.add_prediction(row_id, p, t=t, key=key)
        monitor.add_label(label_id, y)


def run_grouped_peer(rows):
    pending, windows = (
        {},
        {f"shop {index}": utils.TimeRolling(metrics.MAE, period=dt.timedelta(days=7)) for index in range(50)},
    )
    for row_id, p, t, key, label_id, y in rows:
        pending[row_id] = p, t, key
        if held := pending.pop(label_id, None):
            windows[held[2]].update(y, held[0], t=held[1])


def run_monitor_in_batches(frame):
    monitor = ss.Monitor(**MONITOR_SETTINGS)
    for batch in frame.iter_slices(1000):
        monitor.add_predictions(batch["id"], batch["p"], t=batch["t"])
        monitor.add_labels(batch["label_id"], batch["y"])


def run_join_benchmarks():
    rng = np.random.default_rng(0)
    numbers = rng.integers(0, 2**62, ROW_COUNT + LABEL_DELAY).tolist()
    times = [START + dt.timedelta(seconds=5 * row) for row in range(ROW_COUNT)]
    keys, (y, p) = (
        [f"shop {index}" for index in rng.integers(0, 50, ROW_COUNT)],
        rng.normal(size=(2, ROW_COUNT)).tolist(),
    )
    for kind, ids in [("integer", numbers), ("text", [f"order-{number:016x}" for number in numbers])]:
        rows = list(zip(ids[LABEL_DELAY:], p, times, keys, ids, y, strict=False))
        frame = pl.DataFrame(rows, ["id", "p", "t", "shop", "label_id", "y"], orient="row")
        for label, subject, peer in [
            (f"a prediction and its label, {kind} ids", functools.partial(run_monitor, rows), run_peer),
            ("the same, in 50 groups", functools.partial(run_grouped_monitor, rows), run_grouped_peer),
            (
                "the same, without groups, in batches of 1,000",
                functools.partial(run_monitor_in_batches, frame),
                run_peer,
            ),
        ]:
            run_benchmark(
                label, subject, {"dict and TimeRolling": functools.partial(peer, rows)}, 2, ROW_COUNT, rounds=5
            )


def run_comparison_benchmark():
    rows = list(datasets.synth.Friedman(seed=0).take(20_000))

    def create_models():
        return {
            str(rate): preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=rate)
            for rate in (0.01, 0.1, 0.3)
        }

    peer = {
        "River": lambda: [
            evaluate.progressive_val_score(rows, model, metrics.MAE()) for model in create_models().values()
        ]
    }
    run_benchmark(
        "`compare_models`, a row of 3 linear models",
        lambda: compare_models(rows, create_models()),
        peer,
        2,
        len(rows),
        rounds=3,
    )


def build_command(path, *options):
    return [*CLI_COMMAND, "monitor", path, *MONITOR_OPTIONS, "--label-timeout", "1d", "--retention", "7d", *options]


def print_restart_result(path):
    """Kill a run at random moments, until it has read the whole log."""
    unbroken, killed, rng = path.with_name("unbroken.json"), path.with_name("killed.json"), np.random.default_rng(0)
    make_command_runner(build_command(path, "--by", "shop", "--state", unbroken))()
    expected, kill_count = ss.load(unbroken), 0
    while not killed.exists() or ss.load(killed).event_count < expected.event_count:
        command = build_command(path, "--by", "shop", "--state", killed, "--follow", "--save-interval", "20ms")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            time.sleep(rng.uniform(0.3, 0.9))
            process.kill()
        kill_count += 1
    states = [(get_counts(state), list(state.table()), state.get_alerts()) for state in (ss.load(killed), expected)]
    verdict = "are equal to" if states[0] == states[1] else "**differ from**"
    print(f"\nAfter {kill_count} kills in {expected.event_count:,} events, the results {verdict} an unbroken run's.\n")


def run_command_benchmarks():
    with tempfile.TemporaryDirectory() as directory:
        path, events = Path(directory, "events.jsonl"), make_events(ROW_COUNT, change_row=300_000)
        path.write_text(format_lines(events))
        peer = {"orjson, dict and TimeRolling": make_script_runner(PEER_SCRIPT, path)}
        run_benchmark(
            "the command, for each line", make_command_runner(build_command(path)), peer, 2, len(events), rounds=3
        )
        print_restart_result(path)


def print_peak_memory():
    print_header("Events with ever-new ids and keys", "Peak memory")
    for line in subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT], text=True).splitlines():
        event_count, megabytes = map(int, line.split())
        print_row(f"{event_count:,}", f"{megabytes} MB")


def main():
    print_detector_table()
    print_slow_cycle_table()
    print_benchmark_header()
    run_detector_benchmark()
    run_join_benchmarks()
    run_comparison_benchmark()
    run_command_benchmarks()
    print_peak_memory()

"""Three workers score out-of-order events by hour. One crashes and restarts; each row is counted exactly once."""

import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np

import streamscore as ss

WORKER_COUNT, EVENT_COUNT, BATCH_SIZE = 3, 30_000, 1000


def generate_events(partition: int) -> dict[str, np.ndarray]:
    """Simulate one partition of a message queue. The mean arrival delay is ten minutes."""
    rng = np.random.default_rng(partition)
    seconds = rng.integers(0, 6 * 3600, EVENT_COUNT)
    seconds = seconds[np.argsort(seconds + rng.exponential(600, EVENT_COUNT))]
    shop, y_true = rng.choice(["north", "south"], EVENT_COUNT), rng.normal(100, 10, EVENT_COUNT)
    drift = np.where((shop == "south") & (seconds >= 4 * 3600), 5, 0)
    y_pred = y_true + rng.normal(size=EVENT_COUNT) + drift
    return {
        "t": np.datetime64("2026-03-01T08:00") + seconds * np.timedelta64(1, "s"),
        "keys": shop,
        "y_true": y_true,
        "y_pred": y_pred,
    }


def run_worker(partition: int, path: Path, crash_at: int | None) -> None:
    timeline = ss.load(path) if path.exists() else ss.Timeline(["mae", "quantile_ae:0.95"], step="1h", by="shop")
    events, offset_key = generate_events(partition), f"offset of partition {partition}"
    for offset in range(timeline.metadata.get(offset_key, 0), EVENT_COUNT, BATCH_SIZE):
        timeline.update_many(**{name: column[offset : offset + BATCH_SIZE] for name, column in events.items()})
        if offset == crash_at:
            os._exit(1)
        timeline.metadata[offset_key] = offset + BATCH_SIZE
        timeline.save(path)  # saves the state and the offset atomically


def start_worker(partition: int, path: Path, crash_at: int | None = None) -> multiprocessing.Process:
    process = multiprocessing.Process(target=run_worker, args=(partition, path, crash_at))
    process.start()
    return process


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"worker{partition}.json") for partition in range(WORKER_COUNT)]
        workers = [
            start_worker(partition, path, 12_000 if partition == 1 else None) for partition, path in enumerate(paths)
        ]
        for partition, worker in enumerate(workers):
            worker.join()
            if worker.exitcode:
                print(f"worker {partition} crashed, and restarts from {ss.load(paths[partition]).metadata}")
                start_worker(partition, paths[partition]).join()
        merged = sum(ss.load(path) for path in paths)
    print(merged.table())
    print(f"{merged.total().n:,} of {WORKER_COUNT * EVENT_COUNT:,} events counted")

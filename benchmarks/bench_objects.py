"""Accumulator operations: MSE and R², per call"""

import copy
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from river import metrics, stats
from sklearn import metrics as sk
from timing import compute_with_numpy, make_normal_data, make_update_loop, print_benchmark_header, run_benchmark

import streamscore as ss


def pickle_atomically(value, path):
    with open(f"{path}.new", "wb") as file:
        pickle.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(f"{path}.new", path)


def pickle_with_directory_sync(value, path):
    """Match the durability of `save`: a rename is durable only after an fsync of its directory."""
    pickle_atomically(value, path)
    directory_fd = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory_fd)
    os.close(directory_fd)


def make_import_runner(module, name):
    return lambda: subprocess.run([sys.executable, "-c", f"from {module} import {name}"], check=True)


def main():
    y, p = make_normal_data(100)
    accumulator, river_metrics, mean, variance = (
        ss.Accumulator(["mse", "r2"]),
        metrics.MSE() + metrics.R2(),
        stats.Mean(),
        stats.Var(),
    )
    for scorer in (accumulator, river_metrics):
        make_update_loop(scorer, zip(y.tolist(), p.tolist(), strict=True))()
    mean.update_many(y)
    variance.update_many(y)
    totals = copy.deepcopy([accumulator, mean, variance])

    def merge_river_stats():
        totals[1] += mean
        totals[2] += variance

    print_benchmark_header()
    run_benchmark("make", lambda: ss.Accumulator(["mse", "r2"]), {"River": lambda: (metrics.MSE(), metrics.R2())})
    run_benchmark("`merge`", lambda: totals[0].merge(accumulator), {"River's Mean and Var": merge_river_stats})
    run_benchmark("`result`", accumulator.result, {"River": river_metrics.get})
    run_benchmark("deep copy", lambda: copy.deepcopy(accumulator), {"River": lambda: copy.deepcopy(river_metrics)})
    run_benchmark(
        "pickle and unpickle",
        lambda: pickle.loads(pickle.dumps(accumulator)),
        {"River": lambda: pickle.loads(pickle.dumps(river_metrics))},
    )
    with tempfile.TemporaryDirectory() as directory:
        state_path, pickle_path = Path(directory, "ours.json"), Path(directory, "theirs.pickle")
        run_benchmark(
            "`save`",
            lambda: accumulator.save(state_path),
            {"an atomic pickle of River's": lambda: pickle_atomically(river_metrics, pickle_path)},
        )
        run_benchmark(
            "`save`",
            lambda: accumulator.save(state_path),
            {"with its folder synced too": lambda: pickle_with_directory_sync(river_metrics, pickle_path)},
        )
        run_benchmark(
            "`load`",
            lambda: ss.load(state_path),
            {"a pickle of River's": lambda: pickle.loads(pickle_path.read_bytes())},
        )
    run_benchmark(
        "`r2_score` of 100 rows",
        lambda: ss.r2_score(y, p),
        {"NumPy": lambda: compute_with_numpy(y, p), "scikit-learn": lambda: sk.r2_score(y, p)},
    )
    peers = {
        module: make_import_runner(module, name)
        for module, name in [
            ("river.metrics", "R2"),
            ("sklearn.metrics", "r2_score"),
            ("permetrics", "RegressionMetric"),
        ]
    }
    run_benchmark("start Python and import", make_import_runner("streamscore", "Accumulator"), peers, rounds=5)

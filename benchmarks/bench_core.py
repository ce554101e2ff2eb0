"""Rows and batches: MSE, R² and RSE together unless named, per row"""

import duckdb
import polars as pl
from permetrics import RegressionMetric
from river import metrics
from sklearn import metrics as sk
from timing import (
    compute_with_numpy,
    format_duration,
    make_normal_data,
    make_update_get_loop,
    make_update_loop,
    measure_best_times,
    print_benchmark_header,
    run_benchmark,
)

import streamscore as ss
from streamscore import river


def create_accumulator():
    return ss.Accumulator(["mse", "r2", "rse"], n_features=3)


def make_library_peers(y, p):
    def score_with_permetrics():
        metric = RegressionMetric(y, p)
        return metric.MSE(), metric.R2(), metric.RSE(X_shape=(len(y), 3))

    return {
        "scikit-learn": lambda: (sk.mean_squared_error(y, p), sk.r2_score(y, p)),
        "permetrics": score_with_permetrics,
    }


def make_engine_peers(y, p):
    frame = pl.DataFrame({"y": y, "p": p})
    query = frame.lazy().select(((pl.col("y") - pl.col("p")) ** 2).mean().alias("mse"), pl.col("y").var(0))
    database = duckdb.connect()
    database.register("rows", frame.to_arrow())
    return {
        "Polars": lambda: query.collect(engine="streaming"),
        "DuckDB": lambda: database.sql("SELECT avg((y - p) * (y - p)), var_pop(y) FROM rows").fetchall(),
    }


def main():
    print_benchmark_header()
    rows = list(zip(*(column.tolist() for column in make_normal_data(5000)), strict=True))
    peers = {f"River {name}": make_update_loop(getattr(metrics, name)(), rows) for name in ("MSE", "R2")}
    run_benchmark("`Accumulator.update`", make_update_loop(create_accumulator(), rows), peers, 3, len(rows), rounds=21)
    for name in ("MSE", "RMSE", "MAE", "R2", "MAPE", "SMAPE", "RMSLE"):
        subject, peer = (make_update_loop(getattr(module, name)(), rows) for module in (river, metrics))
        run_benchmark(f"adapter `{name}.update`", subject, {"River": peer}, 2, len(rows))
    for name, target in (("MSE", 2), ("R2", 4)):
        subject, peer = (make_update_get_loop(getattr(module, name)(), rows) for module in (river, metrics))
        run_benchmark(f"adapter `{name}`, `update` then `get`", subject, {"River": peer}, target, len(rows), rounds=21)
    for batch_size, target in ((32, 8), (1000, 5), (100_000, 3), (20_000_000, 2)):
        (y, p), accumulator = make_normal_data(batch_size), create_accumulator()
        peers = {
            "NumPy": lambda y=y, p=p: compute_with_numpy(y, p),
            **make_library_peers(y, p),
            **(make_engine_peers(y, p) if batch_size > 1e6 else {}),
        }
        run_benchmark(
            f"batch of {batch_size:,}",
            lambda y=y, p=p, a=accumulator: a.update_many(y, p),
            peers,
            target,
            batch_size,
            rounds=5,
        )
    seconds = measure_best_times({"dot": lambda: y @ p})["dot"]
    print(
        f"\nThe limit that memory sets, a bare `y @ p` on the last batch, is {format_duration(seconds / len(y))} a row."
    )

"""Tables: `score` of MSE, RMSE, MAE and R², against each library's native aggregates"""

import functools
import tempfile

import duckdb
import numpy as np
import polars as pl
from timing import make_normal_data, print_benchmark_header, run_benchmark

import streamscore as ss

ROW_COUNT = 20_000_000
ERROR = pl.col("y") - pl.col("p")
AGGREGATES = {"mse": (ERROR * ERROR).mean(), "mae": ERROR.abs().mean(), "variance": pl.col("y").var(ddof=0)}


def aggregate_with_polars(frame, by=None):
    lazy = frame.lazy()
    return (lazy.group_by(by).agg(**AGGREGATES) if by else lazy.select(**AGGREGATES)).collect(engine="streaming")


def aggregate_with_pandas(frame, by=None):
    error = frame["y"] - frame["p"]
    return (error * error).mean(), error.abs().mean(), frame["y"].var(ddof=0)


def aggregate_with_duckdb(relation, by=None):
    return relation.aggregate("avg((y - p) * (y - p)), avg(abs(y - p)), var_pop(y)").fetchall()


def score_source(source, by):
    return ss.score(source, "y", "p", by=by).result()


def run_table_benchmark(label, source, peer_name, peer, by=None, target=2):
    run_benchmark(
        label,
        functools.partial(score_source, source, by),
        {peer_name: functools.partial(peer, source, by)},
        target,
        rounds=5,
    )


def main():
    y, p = make_normal_data(ROW_COUNT)
    rng = np.random.default_rng(1)
    frame = pl.DataFrame(
        {"y": y, "p": p, "few": rng.integers(0, 70, ROW_COUNT), "many": rng.integers(0, 130_000, ROW_COUNT)}
    )
    print_benchmark_header()
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/rows.parquet"
        frame.write_parquet(path)
        chunked = pl.read_parquet(path)
        for label, source in {"one chunk": frame, f"{chunked.n_chunks()} chunks": chunked}.items():
            run_table_benchmark(f"Polars, 20 million rows in {label}", source, "Polars", aggregate_with_polars)
            run_table_benchmark("the same in 70 groups", source, "Polars", aggregate_with_polars, "few")
            run_table_benchmark("the same in 130,000 groups", source, "Polars", aggregate_with_polars, "many")
        run_table_benchmark("Polars, 1,000 rows", frame.head(1000), "Polars", aggregate_with_polars)
        run_table_benchmark("pandas, 20 million rows", frame.to_pandas(), "pandas", aggregate_with_pandas)
        run_table_benchmark("pandas, 1,000 rows", frame.head(1000).to_pandas(), "pandas", aggregate_with_pandas)
        # Both candidates use the peer's Parquet reader, which dominates the run time.
        run_table_benchmark(
            "a `LazyFrame` of Parquet", pl.scan_parquet(path), "Polars", aggregate_with_polars, target=1
        )
        run_table_benchmark(
            "a DuckDB relation of Parquet", duckdb.read_parquet(path), "DuckDB", aggregate_with_duckdb, target=1
        )

"""Event time: MSE and R² for each key and hour"""

import datetime as dt

import duckdb
import numpy as np
import polars as pl
from river import metrics, utils
from timing import make_normal_data, print_benchmark_header, run_benchmark

import streamscore as ss

ROW_COUNT, KEY_COUNT, HOUR_COUNT = 10_000_000, 100, 720
SQUARED_ERROR, Y = (pl.col("y") - pl.col("p")) ** 2, pl.col("y")


def run_bucket_benchmark(label, frame):
    def score_buckets():
        return ss.score(frame, "y", "p", by="key", time="t", step="1h", metrics=["mse", "r2"]).table()

    query = frame.lazy().group_by("key", pl.col("t").dt.truncate("1h"))
    query = query.agg(mse=SQUARED_ERROR.mean(), r2=1 - SQUARED_ERROR.mean() / Y.var(0))
    database = duckdb.connect().register("rows", frame.to_arrow())
    sql = (
        "SELECT key, date_trunc('hour', t), avg((y - p) * (y - p)) AS mse, 1 - mse / var_pop(y) FROM rows GROUP BY ALL"
    )
    peers = {
        "Polars": lambda: query.collect(engine="streaming"),
        "Polars in memory": lambda: query.collect(engine="in-memory"),
        "DuckDB": lambda: database.sql(sql).to_arrow_table(),
    }
    run_benchmark(label, score_buckets, peers, 2, len(frame), rounds=3)


def run_row_benchmark(y, p):
    start = dt.datetime(2024, 1, 1)
    rows = [(y[i], p[i], start + dt.timedelta(seconds=i)) for i in range(len(y))]

    def update_rows(scorer):
        for y_true, y_pred, t in rows:
            scorer.update(y_true, y_pred, t=t)

    peers = {"River's `TimeRolling`": lambda: update_rows(utils.TimeRolling(metrics.R2, dt.timedelta(hours=1)))}
    run_benchmark("`Timeline.update`", lambda: update_rows(ss.Timeline(["mse", "r2"], "1h")), peers, 2, len(rows))


def main():
    print_benchmark_header()
    y, p = make_normal_data(ROW_COUNT)
    rng = np.random.default_rng(1)
    times = np.datetime64("2024-01-01", "us") + rng.integers(0, HOUR_COUNT * 3600 * 10**6, ROW_COUNT)
    frame = pl.DataFrame({"key": rng.integers(0, KEY_COUNT, ROW_COUNT), "t": times, "y": y, "p": p})
    for order, rows in (("sorted", frame.with_columns(t=np.sort(times))), ("shuffled", frame)):
        run_bucket_benchmark(f"{ROW_COUNT:,} {order} rows, {KEY_COUNT} keys by {HOUR_COUNT} hours", rows)
    run_row_benchmark(y[:20_000].tolist(), p[:20_000].tolist())

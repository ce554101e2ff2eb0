"""Key counts: MSE and R² of 6 million rows as an Arrow table, for each row"""

import sys

import duckdb
import numpy as np
import polars as pl
from timing import format_duration, make_normal_data, measure_best_times, print_header, print_row

import streamscore as ss

ROW_COUNT = 6_000_000
KEY_COUNTS = (8, 70, 500, 2000, 5000, 12_000, 25_000, 60_000, 130_000, 300_000, 1_000_000)
SQUARED_ERROR, Y = (pl.col("y") - pl.col("p")) ** 2, pl.col("y")


def make_sparse_ids(rng, key_count, row_count):
    """Return random ids that are too sparse to use as array indices."""
    return pl.Series(rng.integers(0, 10**12, key_count)[rng.integers(0, key_count, row_count)])


def make_group_candidates(frame, read_result=lambda scores: scores.table().to_arrow()):
    """Return our function and the peers, which group by all but the last two columns. Only ours sorts its result."""
    keys = frame.columns[:-2]

    def score_groups():
        scores = ss.Grouped(["mse", "r2"])
        scores.update_many(frame[keys[0]] if len(keys) == 1 else frame[keys], frame["y"], frame["p"])
        return read_result(scores)

    query = frame.lazy().group_by(keys).agg(mse=SQUARED_ERROR.mean(), r2=1 - SQUARED_ERROR.mean() / Y.var(0))
    database = duckdb.connect().register("rows", frame.to_arrow())
    sql = f"SELECT {', '.join(keys)}, avg((y - p) * (y - p)) AS mse, 1 - mse / var_pop(y) FROM rows GROUP BY ALL"
    peers = {"Polars": lambda: query.collect(engine="streaming"), "DuckDB": lambda: database.sql(sql).to_arrow_table()}
    return score_groups, peers


def measure_cells(frame):
    subject, peers = make_group_candidates(frame)
    times = measure_best_times({"ours": subject, **peers}, rounds=5)
    subject_time = times.pop("ours")
    peer = min(times, key=times.get)
    durations = [format_duration(seconds / len(frame)) for seconds in (subject_time, times[peer])]
    return durations[0], f"{peer} {durations[1]}", f"{times[peer] / subject_time:.1f}x"


def main(key_counts=KEY_COUNTS):
    print_header("Keys", "Integers", "Faster peer", "Ratio", "Texts", "Faster peer", "Ratio")
    rng, (y, p) = np.random.default_rng(1), make_normal_data(ROW_COUNT)
    for key_count in key_counts:
        frame = pl.DataFrame({"key": make_sparse_ids(rng, key_count, ROW_COUNT), "y": y, "p": p})
        text_frame = frame.with_columns(key=pl.format("shop-{}", "key"))
        print_row(f"{key_count:,}", *measure_cells(frame), *measure_cells(text_frame))


if __name__ == "__main__":  # python benchmarks/bench_cardinality.py 700 9000 times those key counts
    main(list(map(int, sys.argv[1:])) or KEY_COUNTS)

"""Diagnostics: seeded simulations of the slice search, then its time and memory on 10 features"""

import itertools
import tempfile
from pathlib import Path

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
from bench_engines import start_local_dask, start_local_spark
from bench_files import make_command_runner, make_script_runner, measure_peak_memory
from distributed import wait
from sliceline.slicefinder import Slicefinder
from support.cli import CLI_COMMAND
from support.slice_simulation import DETECTION_CASES, HEAVY_TAIL_CASES, SILENCE_CASES, make_features
from support.verdict_simulation import simulate_rate
from timing import format_duration, measure_best_times, print_benchmark_header, print_header, print_row, run_benchmark

import streamscore as ss

RUN_COUNT = 400
FEATURES = list(make_features(np.random.default_rng(0), 1))
FEATURE_SETS = [*itertools.combinations(FEATURES, 1), *itertools.combinations(FEATURES, 2)]
PAIR_QUERY = f"""
select {", ".join(FEATURES)}, count(*), sum(loss), sum(loss * loss) from (select *, abs(y - p) as loss from %s)
group by grouping sets ({", ".join(f"({', '.join(names)})" for names in FEATURE_SETS)})
"""
DUCKDB_SCRIPT = "import duckdb, sys; duckdb.sql(sys.argv[1]).to_arrow_table()"


def print_rates(title, cases, target):
    print_header(title, "Rate", "Target")
    for name, trial in cases.items():
        print_row(name, f"{simulate_rate(trial, RUN_COUNT):.1%}", target)
    print()


def make_frames(row_count):
    """Return a frame with a weak pair, and the same with each feature as a code of one byte, for the peers."""
    rng = np.random.default_rng(0)
    features = make_features(rng, row_count)
    y, is_planted = rng.normal(20, 3, row_count), (features["region"] == "r3") & (features["distance"] > 12)
    frame = pl.DataFrame(features | {"y": y, "p": y + rng.normal(size=row_count) * np.where(is_planted, 2, 1)})
    codes = [pl.col(FEATURES[:3]).rank("dense"), pl.col(FEATURES[3:]).rank("ordinal") * 16 // (row_count + 1)]
    return frame, frame.with_columns(code.cast(pl.Int8) for code in codes)


def sum_pairs_in_polars(binned):
    rows = binned.with_columns(loss=(pl.col("y") - pl.col("p")).abs()).with_columns(square=pl.col("loss") ** 2).lazy()
    return pl.collect_all(rows.group_by(names).agg(pl.len(), pl.sum("loss", "square")) for names in FEATURE_SETS)


def find_weak_slices(source):
    return ss.diagnose_errors(source, "y", "p").find_weak_slices()


def run_frame_benchmarks(row_count):
    frames = make_frames(min(row_count, 2_000_000))
    frame, binned = (pl.concat([part] * (row_count // len(part)), rechunk=True) for part in frames)
    database = duckdb.connect()
    database.from_arrow(binned.to_arrow()).create("binned")
    peers = {
        "Polars": lambda: sum_pairs_in_polars(binned),
        "DuckDB": lambda: database.sql(PAIR_QUERY % "binned").to_arrow_table(),
    }
    label, target = f"{row_count:,} rows", 3 if row_count >= 2_000_000 else 2
    run_benchmark(f"{label}, the sums", lambda: ss.diagnose_errors(frame, "y", "p"), peers, target)
    run_benchmark(f"{label}, the sums and the search", lambda: find_weak_slices(frame), peers)


def run_sliceline_benchmark():
    frame, binned = make_frames(200_000)
    codes, losses = binned[FEATURES].to_numpy(), (frame["y"] - frame["p"]).abs().to_numpy()
    peer = {"sliceline": lambda: Slicefinder(alpha=0.95, k=10, max_l=2, min_sup=5, verbose=False).fit(codes, losses)}
    run_benchmark("200,000 rows, the sums and the search", lambda: find_weak_slices(frame), peer, 100, rounds=3)


def print_wide_table_time():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({name: rng.normal(size=200_000) for name in ["y", "p", *map("x{}".format, range(500))]})
    (seconds,) = measure_best_times({"ours": lambda: find_weak_slices(frame)}, rounds=3).values()
    print(f"\n200,000 rows of 500 columns take {format_duration(seconds)}.")


def run_bin_benchmarks():
    frame, _ = make_frames(2_000_000)
    edges, mae = [1, 2, 4, 6, 8, 10, 15, 20, 30], (pl.col("y") - pl.col("p")).abs().mean()
    for label, bins, key in [
        ("`Bins` with 9 edges", ss.Bins("distance", edges=edges), pl.col("distance").cut(edges)),
        ("`Bins` with 10 quantiles", ss.Bins("distance", 10), pl.col("distance").qcut(10)),
    ]:
        run_benchmark(
            f"{label}, 2,000,000 rows",
            lambda bins=bins: ss.score(frame, "y", "p", by=bins, metrics="mae"),
            {"Polars": lambda key=key: frame.lazy().group_by(key).agg(mae).collect()},
        )


def build_command(path):
    return [*CLI_COMMAND, "diagnose", path, "--true", "y", "--pred", "p"]


def run_command_benchmarks(directory):
    for name, frame in zip(("raw", "binned"), make_frames(2_000_000), strict=True):
        frame.write_parquet(directory / f"{name}.parquet", row_group_size=250_000)
        frame.write_csv(directory / f"{name}.csv", float_precision=4)
    for suffix in ("parquet", "csv"):
        subject = make_command_runner(build_command(directory / f"raw.{suffix}"))
        peer = make_script_runner(DUCKDB_SCRIPT, PAIR_QUERY % f"'{directory / f'binned.{suffix}'}'")
        run_benchmark(f"the command, 2,000,000 rows of {suffix}", subject, {"DuckDB": peer}, rounds=3)


def sum_pairs_in_pandas(rows):
    losses = (rows["y"] - rows["p"]).abs().to_numpy()
    codes, weights = {name: rows[name].to_numpy(np.int16) for name in FEATURES}, (None, losses, losses**2)
    cells = (codes[names[0]] * 32 + codes[names[-1]] for names in FEATURE_SETS)
    return np.array([[np.bincount(indices, values, 1024) for values in weights] for indices in cells])


def run_cluster_benchmarks(directory):
    paths = [str(directory / f"{name}.parquet") for name in ("raw", "binned")]
    with start_local_dask():
        frame, binned = (dd.read_parquet(path, split_row_groups=True).persist() for path in paths)
        wait([frame, binned])
        peer = {
            "NumPy on Dask": lambda: sum(dask.compute(*map(dask.delayed(sum_pairs_in_pandas), binned.to_delayed())))
        }
        run_benchmark("Dask, 2,000,000 rows", lambda: find_weak_slices(frame), peer, rounds=3)
    with start_local_spark() as spark:
        frame, binned = (spark.read.parquet(path).repartition(4).cache() for path in paths)
        binned.createOrReplaceTempView("binned")
        peer = {"Spark SQL": lambda: spark.sql(PAIR_QUERY % "binned").collect()}
        run_benchmark("Spark, 2,000,000 rows", lambda: find_weak_slices(frame), peer, rounds=2)


def print_peak_memory(directory):
    print_header("Rows of Parquet", "Peak memory of the command")
    for copy_count in (1, 10):
        pl.scan_parquet([directory / "raw.parquet"] * copy_count).sink_parquet(
            directory / "large.parquet", row_group_size=250_000
        )
        print_row(f"{2_000_000 * copy_count:,}", measure_peak_memory(build_command(directory / "large.parquet")))


def main():
    print_rates("Nothing is reported, on 20,000 rows of noise", SILENCE_CASES, "at least 90%")
    print_rates("The planted slice is found, in 20,000 rows", DETECTION_CASES | HEAVY_TAIL_CASES, "at least 90%")
    run_speed_benchmarks()


def run_speed_benchmarks():
    print_benchmark_header()
    for row_count in (20_000, 2_000_000, 20_000_000):
        run_frame_benchmarks(row_count)
    run_sliceline_benchmark()
    run_bin_benchmarks()
    with tempfile.TemporaryDirectory() as directory:
        run_command_benchmarks(Path(directory))
        run_cluster_benchmarks(Path(directory))
        print()
        print_peak_memory(Path(directory))
    print_wide_table_time()

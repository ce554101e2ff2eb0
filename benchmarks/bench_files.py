"""Files: end-to-end commands, including start-up, for MSE and R²"""

import compileall
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from timing import make_normal_data, print_benchmark_header, print_header, print_row, run_benchmark

import streamscore

POLARS_SCRIPT = """
import sys, polars as pl
path, *by = sys.argv[1:]
frame = {"csv": pl.scan_csv, "jsonl": pl.scan_ndjson, "parquet": pl.scan_parquet}[path.rpartition(".")[2]](path)
squared = (pl.col("y") - pl.col("p")) ** 2
metrics = {"mse": squared.mean(), "r2": 1 - squared.mean() / pl.col("y").var(0)}
query = frame.group_by(by).agg(n=pl.len(), **metrics).sort(by) if by else frame.select(**metrics)
query.collect(engine="streaming").write_csv(sys.stdout.buffer)
"""
DUCKDB_SCRIPT = """
import sys, duckdb
path, *by = sys.argv[1:]
metrics = f"avg((y - p) * (y - p)) AS mse, 1 - mse / var_pop(y) FROM '{path}'"
if by:
    query = f"SELECT {by[0]}, count(*), {metrics} GROUP BY ALL ORDER BY 1"
    duckdb.sql(f"COPY ({query}) TO '/dev/stdout' (USE_TMP_FILE false)")
else:
    print(duckdb.sql(f"SELECT {metrics}").fetchall())
"""
PANDAS_SCRIPT = """
import sys, pandas as pd
n = sse = total = squares = 0
for chunk in pd.read_csv(sys.argv[1], usecols=["y", "p"], chunksize=500_000):
    y, e = chunk["y"].to_numpy(), (chunk["y"] - chunk["p"]).to_numpy()
    n, sse, total, squares = n + len(y), sse + e @ e, total + y.sum(), squares + y @ y
print(sse / n, 1 - sse / (squares - total * total / n))
"""
# Measure from a new parent process, because Linux includes the parent's memory at fork in the child's peak RSS.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def build_score_command(path, *options):
    return [
        sys.executable,
        "-m",
        "streamscore",
        "score",
        path,
        "--true",
        "y",
        "--pred",
        "p",
        "--metrics",
        "mse,r2",
        *options,
    ]


def make_command_runner(command):
    return lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def make_script_runner(code, *arguments):
    return make_command_runner([sys.executable, "-c", code, *arguments])


def measure_peak_memory(command):
    return f"{int(subprocess.check_output([sys.executable, '-c', PEAK_MEMORY_SCRIPT, *command])) / 1e6:.0f} MB"


def write_data_files(directory, row_count, column_count, suffixes=(".csv", ".parquet")):
    """Write 200,000 sparse customer ids, y and p. If `column_count` > 3, add numeric and quoted text columns."""
    rng, (y, p) = np.random.default_rng(1), make_normal_data(row_count)
    frame = pl.DataFrame({"id": rng.choice(rng.integers(0, 10**9, 200_000), row_count), "y": y.round(2), "p": p})
    if column_count > 3:
        notes = pl.Series(["plain", "with, comma", 'the "best" one'])[rng.integers(0, 3, row_count)]
        frame = frame.with_columns(
            note=notes, **{f"x{i}": rng.random(row_count).round(4) for i in range(column_count - 4)}
        )
    stem = Path(directory, f"{column_count}-{row_count}")
    writers = {".csv": frame.write_csv, ".parquet": frame.write_parquet, ".jsonl": frame.write_ndjson}
    for suffix in suffixes:
        writers[suffix](stem.with_suffix(suffix))
    return stem


def run_command_benchmark(label, path, *by):
    peers = {
        "Polars": make_script_runner(POLARS_SCRIPT, path, *by),
        "DuckDB": make_script_runner(DUCKDB_SCRIPT, path, *by),
    }
    if path.suffix == ".csv" and not by:
        peers["pandas"] = make_script_runner(PANDAS_SCRIPT, path)
    run_benchmark(
        f"{path.suffix[1:]}, {label}",
        make_command_runner(build_score_command(path, *build_group_options(*by))),
        peers,
        rounds=3,
    )


def build_group_options(by=None):
    return ["--by", by, "--format", "csv"] if by else []


def run_checkpoint_benchmark(directory, stem):
    input_directory = Path(directory, "many")
    input_directory.mkdir()
    for i in range(200):
        shutil.copy(stem.with_suffix(".csv"), input_directory / f"{i}.csv")
    command = build_score_command(input_directory, "--allow-overlap", "--checkpoint", Path(directory, "checkpoint"))
    make_command_runner(command)()

    def run_after_touching_files():
        for name in ("50.csv", "150.csv"):
            os.utime(input_directory / name)
        make_command_runner(command)()

    run_benchmark(
        "200 CSV files of 500,000 rows, again after 2 changed",
        run_after_touching_files,
        {"Polars": make_script_runner(POLARS_SCRIPT, input_directory / "*.csv")},
        10,
        rounds=2,
    )


def main():
    compileall.compile_dir(Path(streamscore.__file__).parent, quiet=1)  # precompile bytecode, as installation does
    with tempfile.TemporaryDirectory() as directory:
        shapes = [(1000, 3), (2_000_000, 3), (20_000_000, 3), (3_000_000, 14)]
        stems = [write_data_files(directory, *shape) for shape in shapes]
        print_benchmark_header()
        for suffix in (".csv", ".parquet"):
            for (row_count, column_count), stem in zip(shapes, stems, strict=True):
                run_command_benchmark(f"{row_count:,} rows of {column_count} columns", stem.with_suffix(suffix))
        customer_stem = write_data_files(directory, 5_000_000, 3, (".csv", ".parquet", ".jsonl"))
        run_command_benchmark("5,000,000 rows of 3 fields", customer_stem.with_suffix(".jsonl"))
        for suffix in (".csv", ".parquet"):
            run_command_benchmark("5,000,000 rows, `--by` 200,000 ids", customer_stem.with_suffix(suffix), "id")
        run_checkpoint_benchmark(directory, write_data_files(directory, 500_000, 3))
        print()
        print_header("Peak memory", "2,000,000 rows", "20,000,000 rows")
        for suffix, by in itertools.product((".csv", ".parquet"), (None, "id")):
            peaks = (
                measure_peak_memory(build_score_command(stem.with_suffix(suffix), *build_group_options(by)))
                for stem in stems[1:3]
            )
            print_row(suffix[1:] + ", `--by` 200,000 ids" * bool(by), *peaks)

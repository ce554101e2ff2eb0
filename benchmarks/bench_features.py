"""Each feature at each entry point: speedup over that engine's native query, on 2,000 and on 4 million rows"""

import compileall
import contextlib
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.dataframe as dd
import narwhals as nw
import numpy as np
import polars as pl
from bench_engines import start_local_dask, start_local_spark
from pyspark.sql import SparkSession
from timing import measure_best_times, print_header, print_row

import streamscore as ss

SQUARED_ERROR = {"se": (nw.col("y") - nw.col("p")) ** 2}
FIT_AGGREGATES = nw.col("se").mean(), nw.col("y").var()
ABSOLUTE_ERRORS = {"ae": (nw.col("y") - nw.col("p")).abs(), "other": (nw.col("y") - nw.col("q")).abs()}


def aggregate_fit_by(rows, *keys):
    return rows.with_columns(**SQUARED_ERROR).group_by(*keys).agg(*FIT_AGGREGATES)


def aggregate_median_by(rows, key):
    return rows.with_columns(ae=ABSOLUTE_ERRORS["ae"]).group_by(key).agg(nw.col("ae").median())


def aggregate_weighted(rows):
    rows = rows.with_columns(se=SQUARED_ERROR["se"] * nw.col("w"), wy=nw.col("y") * nw.col("w"))
    return rows.with_columns(wyy=nw.col("wy") * nw.col("y")).select(nw.col("se", "w", "wy", "wyy").sum())


def aggregate_comparison(rows):
    rows = rows.with_columns(**ABSOLUTE_ERRORS).with_columns(gap=nw.col("ae") - nw.col("other"))
    return rows.select(nw.col("ae", "other").mean(), nw.col("gap").std())


# Each value is the `score` options and a peer query, which Narwhals translates for each engine before timing starts.
# For features with confidence intervals, the peer query computes only the sums that the simplest interval requires.
FEATURES = {
    "weights": ({"weight": "w", "metrics": "mse,r2"}, aggregate_weighted),
    "a filter": (
        {"where": "region=north", "metrics": "mse,r2"},
        lambda rows: rows.filter(nw.col("region") == "north").with_columns(**SQUARED_ERROR).select(*FIT_AGGREGATES),
    ),
    "8 regions": ({"by": "region", "metrics": "mse,r2"}, lambda rows: aggregate_fit_by(rows, "region")),
    "skewed user ids": ({"by": "user", "metrics": "mse,r2"}, lambda rows: aggregate_fit_by(rows, "user")),
    "regions by hour": (
        {"by": "region", "time": "at", "step": "1h", "metrics": "mse,r2"},
        lambda rows: aggregate_fit_by(rows.with_columns(nw.col("at").dt.truncate("1h")), "region", "at"),
    ),
    "medians by region": ({"by": "region", "metrics": "median_ae"}, lambda rows: aggregate_median_by(rows, "region")),
    "medians by user": ({"by": "user", "metrics": "median_ae"}, lambda rows: aggregate_median_by(rows, "user")),
    "a comparison": ({"pred": "p,q", "compare": True, "metrics": "mae"}, aggregate_comparison),
    "intervals, clustered by user": (
        {"intervals": True, "cluster": "user", "metrics": "mae"},
        lambda rows: (
            rows.with_columns(ae=ABSOLUTE_ERRORS["ae"])
            .group_by("user")
            .agg(nw.col("ae").sum(), nw.len())
            .select(nw.col("ae", "len").sum(), spread=nw.col("ae").std())
        ),
    ),
    "a baseline": (
        {"baseline": "q", "metrics": "relative_mae"},
        lambda rows: rows.with_columns(**ABSOLUTE_ERRORS).select(nw.col("ae", "other").sum()),
    ),
}
POLARS_SCRIPT = """
import sys, polars as pl
pl.LazyFrame.deserialize(sys.argv[1]).collect(engine="streaming").write_csv(sys.stdout.buffer)
"""


def make_prediction_log(row_count):
    """Return 90 days of predictions, approximately sorted by time, with Zipf-distributed user ids."""
    rng = np.random.default_rng(7)
    y = rng.lognormal(3, 0.7, row_count).round(2)
    users = pl.Series([rng.bytes(16).hex() for _ in range(row_count // 40)])
    regions = pl.Series(["north", "south", "east", "west", "centre", "islands", "abroad", "unknown"])
    epoch_seconds = np.linspace(0, 90 * 86400, row_count) + rng.exponential(30, row_count) + 1.7e9
    columns = {
        "at": (epoch_seconds * 1000).astype("M8[ms]").astype("M8[us]"),
        "region": regions[rng.integers(0, 8, row_count)],
    }
    columns["user"] = users[(len(users) ** rng.random(row_count)).astype(int) - 1]
    columns |= {"y": y, "p": y * rng.lognormal(0, 0.2, row_count), "q": y * rng.lognormal(0, 0.21, row_count)}
    return pl.DataFrame(columns | {"w": rng.integers(1, 9, row_count) / 4})


def score_to_arrow(source, options, **extra_options):
    list_options = {name: options.get(name, "p").split(",") for name in ("pred", "metrics")}
    return ss.score(source, "y", **options | list_options, **extra_options).table().to_arrow()


def build_native_query(query, rows):
    return query(nw.from_native(rows)).to_native()


def make_polars_candidates(stem, options, query):
    frame = pl.read_parquet(stem.with_suffix(".parquet")).rechunk()
    lazy = build_native_query(query, frame.lazy())
    return lambda: score_to_arrow(frame, options), lambda: lazy.collect(engine="streaming")


def make_cli_candidates(stem, options, query):
    path, plan_path = stem.with_suffix(".csv"), stem.with_suffix(".plan")
    build_native_query(query, pl.scan_csv(path, schema_overrides={"at": pl.Datetime})).serialize(plan_path)
    command = [sys.executable, "-m", "streamscore", "score", path, "--true", "y", "--format", "csv"]
    command += [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in ({"pred": "p"} | options).items()
    ]
    run_command = functools.partial(subprocess.run, stdout=subprocess.DEVNULL, check=True)
    return lambda: run_command(command), lambda: run_command([sys.executable, "-c", POLARS_SCRIPT, plan_path])


def make_dask_candidates(stem, options, query):
    frame = dd.read_parquet(stem.with_suffix(".parquet"), split_row_groups=True)
    return lambda: score_to_arrow(frame, options), build_native_query(query, frame).compute


def make_spark_candidates(stem, options, query):
    spark, path = SparkSession.active(), str(stem.with_suffix(".parquet"))
    frame = build_native_query(query, spark.read.parquet(path))
    # Create a new data frame for each call; otherwise Spark reuses the previous shuffle output.
    return lambda: score_to_arrow(path, options, executor=spark), lambda: frame.select("*").toArrow()


def main():
    compileall.compile_dir(Path(ss.__file__).parent, quiet=1)  # precompile bytecode, as installation does
    entry_points = {
        "A Polars frame": (make_polars_candidates, contextlib.nullcontext),
        "The command on CSV": (make_cli_candidates, contextlib.nullcontext),
        "A Dask frame of Parquet": (make_dask_candidates, start_local_dask),
        "Parquet on Spark": (make_spark_candidates, start_local_spark),
    }
    speedups = {name: {entry_point: [] for entry_point in entry_points} for name in FEATURES}
    with tempfile.TemporaryDirectory() as directory:
        stems = {row_count: Path(directory, str(row_count)) for row_count in (2000, 4_000_000)}
        for row_count, stem in stems.items():
            frame = make_prediction_log(row_count)
            frame.write_csv(stem.with_suffix(".csv"))
            frame.write_parquet(stem.with_suffix(".parquet"), row_group_size=500_000)
        for entry_point, (make_candidates, start_engine) in entry_points.items():
            with start_engine():
                for name, feature in FEATURES.items():
                    for stem in stems.values():
                        times = measure_best_times(dict(enumerate(make_candidates(stem, *feature))), rounds=2)
                        speedups[name][entry_point].append(f"{times[1] / times[0]:.1f}x")
    print_header("Feature", *entry_points)
    for name, ratios in speedups.items():
        print_row(name, *(", ".join(pair) for pair in ratios.values()))

"""Dask and Spark: MSE and R² of 20 million rows held in memory, offset by 1e11, per row"""

import contextlib
import os
import pickle
import sys
import tempfile

import dask
import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster, wait
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.sql import SparkSession
from timing import make_normal_data, print_benchmark_header, run_benchmark

import streamscore as ss
import streamscore.dask
import streamscore.spark

ROW_COUNT = 20_000_000
METRICS = ["mse", "r2"]


def compute_with_dask(frame):
    mse, variance = dask.compute(((frame["y"] - frame["p"]) ** 2).mean(), frame["y"].var(ddof=0))
    return 1 - mse / variance


@contextlib.contextmanager
def start_local_dask():
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(2, threads_per_worker=1, **cluster_options) as cluster, Client(cluster):
        yield


def start_local_spark():
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.driver.memory": "4g"}
    return SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()


def run_dask_benchmarks(rows):
    with tempfile.TemporaryDirectory() as directory, start_local_dask():
        rows.to_parquet(f"{directory}/rows.parquet")
        for partition_count in (8, 200):
            frame = dd.read_parquet(f"{directory}/rows.parquet").repartition(npartitions=partition_count).persist()
            wait(frame)
            subject, peer = (
                (lambda f=frame: streamscore.dask.score(f, "y", "p", metrics=METRICS).get("r2")),
                lambda f=frame: compute_with_dask(f),
            )
            run_benchmark(
                f"Dask, {partition_count} partitions", subject, {"Dask by hand": peer}, 2, ROW_COUNT, rounds=5
            )
        return {"ours on Dask": subject(), "Dask by hand": peer()}


def run_spark_benchmarks(rows):
    with tempfile.TemporaryDirectory() as directory, start_local_spark() as spark:
        rows.to_parquet(f"{directory}/rows.parquet")
        frame = spark.read.parquet(f"{directory}/rows.parquet").cache()
        evaluator = RegressionEvaluator(labelCol="y", predictionCol="p")

        def score_with_streamscore():
            return streamscore.spark.score(frame, "y", "p", metrics=METRICS).get("r2")

        def score_with_evaluator():
            return [evaluator.evaluate(frame, {evaluator.metricName: name}) for name in METRICS][1]

        def send_rows_to_python():
            frame.mapInArrow(lambda batches: (batch for batch in batches if not len(batch)), frame.schema).collect()

        run_benchmark(
            "Spark",
            score_with_streamscore,
            {"`RegressionEvaluator`, a call for each metric": score_with_evaluator},
            1,
            ROW_COUNT,
            rounds=3,
        )
        r2_only_peer = {
            "`RegressionEvaluator`, R² alone": lambda: evaluator.evaluate(frame, {evaluator.metricName: "r2"})
        }
        run_benchmark(
            "Spark",
            score_with_streamscore,
            r2_only_peer | {"only moving the rows into Python": send_rows_to_python},
            1,
            ROW_COUNT,
            rounds=3,
        )

        def score_on_executors():
            return ss.score(f"{directory}/rows.parquet", "y", "p", metrics=METRICS, executor=spark)

        def score_with_sql():
            return (
                spark.read.parquet(f"{directory}/rows.parquet")
                .selectExpr("avg((y - p) * (y - p))", "var_pop(y)")
                .collect()
            )

        spark.catalog.clearCache()  # otherwise the SQL query reads the cache instead of the file
        run_benchmark(
            "Parquet on Spark, with `executor`",
            score_on_executors,
            {"SQL aggregates": score_with_sql},
            2,
            ROW_COUNT,
            rounds=5,
        )
        return {"ours on Spark": score_with_streamscore(), "`RegressionEvaluator`": score_with_evaluator()}


def main():
    y, p = (column + 1e11 for column in make_normal_data(ROW_COUNT))
    rows = pd.DataFrame({"y": y, "p": p})
    print_benchmark_header()
    values = run_dask_benchmarks(rows) | run_spark_benchmarks(rows)
    exact_r2 = ss.river.R2()  # uses exact sums, which the tests verify against rational arithmetic
    exact_r2.update_many(y, p)
    print(
        "\nError of R²: "
        + ", ".join(f"{name} {abs(value - exact_r2.get()):.0e}" for name, value in values.items())
        + "."
    )
    print(f"A partition's summary is {len(pickle.dumps(ss.Accumulator(METRICS)))} bytes when pickled.")

"""Accuracy: the error of R² against exact arithmetic, on 100,000 rows"""

import duckdb
import numpy as np
import polars as pl
from permetrics import RegressionMetric
from river import metrics, utils
from sklearn import metrics as sk
from support.oracle import compute_exact_metrics
from timing import compute_with_numpy, make_normal_data, make_update_loop, print_header, print_row

import streamscore as ss
from streamscore import river


def score_by_row(metric, y, p):
    make_update_loop(metric, zip(y.tolist(), p.tolist(), strict=True))()
    return metric.get()


def score_by_merging(y, p):
    partials = [ss.Accumulator("r2") for _ in range(100)]
    for partial, *rows in zip(partials, np.array_split(y, 100), np.array_split(p, 100), strict=True):
        partial.update_many(*rows)
    return sum(partials).get()


def score_with_polars(y, p):
    return pl.select(1 - ((pl.lit(y) - pl.lit(p)) ** 2).mean() / pl.lit(y).var(0)).item()


def score_with_duckdb(y, p):
    database = duckdb.connect().register("rows", pl.DataFrame({"y": y, "p": p}).to_arrow())
    return database.sql("SELECT 1 - avg((y - p) * (y - p)) / var_pop(y) FROM rows").fetchall()[0][0]


IMPLEMENTATIONS = {
    "ours, one batch": ss.r2_score,
    "ours, by row": lambda y, p: score_by_row(ss.Accumulator("r2"), y, p),
    "ours, 100 merged parts": score_by_merging,
    "River": lambda y, p: score_by_row(metrics.R2(), y, p),
    "NumPy": lambda y, p: compute_with_numpy(y, p)[1],
    "scikit-learn": sk.r2_score,
    "permetrics": lambda y, p: float(RegressionMetric(y, p).R2()),
    "Polars": score_with_polars,
    "DuckDB": score_with_duckdb,
}


def main():
    y, p = make_normal_data(100_000)
    cases = {
        "ordinary": (y, p),
        "offset 1e9": (y + 1e9, p + 1e9),
        "offset 1e13": (y + 1e13, p + 1e13),
        "units of 1e-20": (y * 1e-20, p * 1e-20),
    }
    expected_values = [compute_exact_metrics(*data)["r2"] for data in cases.values()]
    print_header("Way", *cases)
    for name, implementation in IMPLEMENTATIONS.items():
        print_row(
            name,
            *(
                f"{abs(implementation(*data) - expected):.0e}".replace("0e+00", "0")
                for data, expected in zip(cases.values(), expected_values, strict=True)
            ),
        )

    p[10] = 1e12
    windows = {
        "our `Rolling`": ss.Rolling("mse", 100),
        "our adapter": utils.Rolling(river.MSE, 100),
        "River": utils.Rolling(metrics.MSE, 100),
    }
    summary = ", ".join(f"{name} {score_by_row(window, y[:1000], p[:1000]):.15g}" for name, window in windows.items())
    expected = compute_exact_metrics(y[900:1000], p[900:1000])["mse"]
    print(f"\nA window's MSE, long after a prediction of 1e12 left it: exact {expected:.15g}, {summary}.")

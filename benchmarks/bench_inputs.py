"""Input types: speedup over the fastest handwritten code, for MSE and R² (target 2x)"""

import importlib.util

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from bench_metrics import measure_speedup
from river import metrics
from timing import (
    compute_with_numpy,
    make_normal_data,
    make_update_loop,
    print_benchmark_header,
    print_header,
    print_row,
    run_benchmark,
)

import streamscore as ss

SIZES = (1000, 5_000_000)


def convert_and_compute(y, p):
    return compute_with_numpy(np.asarray(y), np.asarray(p))


def compute_with_polars(y, p):
    squared = (pl.col("y") - pl.col("p")) ** 2
    return (
        pl.LazyFrame({"y": y, "p": p})
        .select(squared.mean().alias("mse"), pl.col("y").var(0))
        .collect(engine="streaming")
    )


def compute_with_native_methods(y, p):
    return ((y - p) ** 2).mean(), y.var()


def compute_by_column(y, p):
    e = y - p
    return np.einsum("ij,ij->j", e, e), y.var(axis=0)


def compute_without_missing(y, p):
    is_present = ~np.isnan(y)
    return compute_with_numpy(y[is_present], p[is_present])


def compute_weighted(y, p, w):
    e, total_weight = y - p, w.sum()
    centered = y - w @ y / total_weight
    return (e * w) @ e / total_weight, (centered * w) @ centered


def make_converted_factory(convert, *peers):
    return lambda row_count: (tuple(map(convert, make_normal_data(row_count))), peers)


def make_input_with_missing(row_count):
    y, p = make_normal_data(row_count)
    y[np.random.default_rng(1).random(row_count) < 0.05] = np.nan
    return (y, p), [compute_without_missing]


def make_multioutput_factory(output_count, order):
    return lambda row_count: (
        [np.asarray(x, order=order) for x in make_normal_data(max(row_count // output_count, 32), output_count)],
        [compute_by_column],
    )


INPUT_FACTORIES = {
    "float32, with the peer in float32": make_converted_factory(np.float32, compute_with_numpy),
    "int32": make_converted_factory(np.int32, compute_with_numpy),
    "int64": make_converted_factory(np.int64, compute_with_numpy),
    "every other value of an array": make_converted_factory(lambda x: np.repeat(x, 2)[::2], compute_with_numpy),
    "lists": make_converted_factory(np.ndarray.tolist, convert_and_compute),
    "pandas": make_converted_factory(pd.Series, convert_and_compute, compute_with_native_methods),
    "pandas, nullable": make_converted_factory(
        lambda x: pd.Series(x, dtype="Float64"), convert_and_compute, compute_with_native_methods
    ),
    "Polars": make_converted_factory(pl.Series, convert_and_compute, compute_with_polars),
    "Arrow in 50 chunks": make_converted_factory(
        lambda x: pa.chunked_array(np.array_split(x, 50)), convert_and_compute
    ),
    "weights": lambda row_count: (
        (*make_normal_data(row_count), np.random.default_rng(1).random(row_count)),
        [compute_weighted],
    ),
    "5% missing": make_input_with_missing,
    "3 outputs": make_multioutput_factory(3, "C"),
    "3 outputs, Fortran order": make_multioutput_factory(3, "F"),
    "2,000 outputs": make_multioutput_factory(2000, "C"),
    "2,000 outputs, Fortran order": make_multioutput_factory(2000, "F"),
}
if importlib.util.find_spec("torch"):
    import torch

    INPUT_FACTORIES["float32 tensors"] = make_converted_factory(
        lambda x: torch.tensor(x, dtype=torch.float32), convert_and_compute, compute_with_native_methods
    )


def measure_input_speedup(make_input, row_count):
    (data, peers), accumulator = make_input(row_count), ss.Accumulator(["mse", "r2"], missing="skip")
    return measure_speedup(
        lambda: accumulator.update_many(*data), [lambda peer=peer: peer(*data) for peer in peers], row_count
    )


def main():
    print_header("Input", *(f"{row_count:,} values" for row_count in SIZES))
    for name, make_input in INPUT_FACTORIES.items():
        print_row(name, *(measure_input_speedup(make_input, row_count) for row_count in SIZES))
    print()
    print_benchmark_header()
    for scalar_type in (int, np.float64, np.float32, np.int64, np.int32):
        rows = [(scalar_type(y), scalar_type(p)) for y, p in zip(*make_normal_data(5000), strict=True)]
        peers = {f"River {name}": make_update_loop(getattr(metrics, name)(), rows) for name in ("MSE", "R2")}
        run_benchmark(
            f"one row of `{scalar_type.__name__}`",
            make_update_loop(ss.Accumulator(["mse", "r2"]), rows),
            peers,
            2,
            len(rows),
        )
    rows = [(y.tolist(), p.tolist()) for y, p in zip(*make_normal_data(2000, 3), strict=True)]
    dict_rows = [tuple(dict(enumerate(values)) for values in pair) for pair in rows]
    peer = {"River MacroAverage": make_update_loop(metrics.multioutput.MacroAverage(metrics.R2()), dict_rows)}
    run_benchmark("one row of 3 outputs", make_update_loop(ss.Accumulator(["mse", "r2"]), rows), peer, 2, len(rows))

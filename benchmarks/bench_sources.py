"""Sources: joined labels, subsets, Delta, ORC, zip, nested fields and files with no header, for MSE and R²"""

import sys
import tempfile
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from deltalake import DeltaTable, write_deltalake
from pyarrow import orc
from timing import make_normal_data, print_benchmark_header, run_benchmark

import streamscore as ss

ROW_COUNT = 4_000_000
TEXT_ROW_COUNT = 1_000_000


def make_subject(source, pred="p", **options):
    return lambda: list(ss.score(source, "y", pred, metrics=["mse", "r2"], **options).result().values())


def make_polars_peer(make_lazy_frame):
    """Return a function that scores the LazyFrame returned by `make_lazy_frame`."""
    squared = (pl.col("y") - pl.col("p")) ** 2
    values = {"mse": squared.mean(), "r2": 1 - squared.mean() / pl.col("y").var(0)}
    return lambda: make_lazy_frame().select(**values).collect(engine="streaming").row(0)


def make_duckdb_peer(source, pred="p"):
    query = f"SELECT avg((y - {pred}) * (y - {pred})) AS mse, 1 - mse / var_pop(y) FROM {source}"
    return lambda: duckdb.sql(query).fetchall()[0]


def verify_and_benchmark(label, subject, peers, **options):
    for peer in peers.values():
        np.testing.assert_allclose(subject(), peer(), rtol=1e-9)
    run_benchmark(label, subject, peers, rounds=3, **options)


def make_frame(row_count):
    y, p = make_normal_data(row_count)
    rng = np.random.default_rng(1)
    region = pl.Series(["EU", "US", "Asia", "Africa"]).gather(rng.integers(0, 4, row_count))
    return pl.DataFrame({"id": rng.permutation(row_count) * 7919, "y": y, "p": p, "region": region})


def run_join_benchmark(directory, frame, file_format, id_description):
    """Time a label join. Unlike streamscore, the peers do not check for duplicate or unmatched ids."""
    predictions, labels = directory / f"predictions.{file_format}", directory / f"labels.{file_format}"
    getattr(frame.select("id", "p"), f"write_{file_format}")(predictions)
    getattr(frame.select("id", "y").sample(fraction=1, shuffle=True, seed=0), f"write_{file_format}")(labels)
    scan = getattr(pl, f"scan_{file_format}")
    peers = {
        "Polars": make_polars_peer(lambda: scan(predictions).join(scan(labels), on="id")),
        "DuckDB": make_duckdb_peer(f"'{predictions}' JOIN '{labels}' USING (id)"),
    }
    label = f"labels joined by {len(frame):,} {id_description}, {'CSV' if file_format == 'csv' else 'Parquet'}"
    verify_and_benchmark(label, make_subject(predictions, labels=labels, on="id"), peers, target=1)


def run_filter_benchmarks(directory, frame):
    path = directory / "all.parquet"
    for rows, where, condition, clause, order in (
        (frame, "region=EU", pl.col("region") == "EU", "region = 'EU'", ""),
        (frame, "y>20", pl.col("y") > 20, "y > 20", ""),
        (frame.sort("region"), "region=EU", pl.col("region") == "EU", "region = 'EU'", ", sorted by region"),
    ):
        rows.write_parquet(path)
        peers = {
            "Polars": make_polars_peer(lambda condition=condition: pl.scan_parquet(path).filter(condition)),
            "DuckDB": make_duckdb_peer(f"'{path}' WHERE {clause}"),
        }
        label = f"`{where}` in {len(frame):,} rows of Parquet{order}"
        verify_and_benchmark(label, make_subject(path, where=where), peers)


def run_columnar_benchmarks(directory, frame):
    size_label, delta_path = f"{len(frame):,} rows", directory / "delta"
    write_deltalake(delta_path, frame, partition_by="region")
    DeltaTable(delta_path).delete("region = 'Africa'")
    verify_and_benchmark(
        f"a Delta table of {size_label}",
        make_subject(delta_path),
        {"Polars": make_polars_peer(lambda: pl.scan_delta(delta_path))},
    )

    orc_path = directory / "all.orc"
    orc.write_table(frame.select("id", "y", "p").to_arrow(), orc_path, stripe_size=8 << 20, compression="zstd")
    peer = make_polars_peer(lambda: pl.from_arrow(orc.read_table(orc_path, ["y", "p"])).lazy())
    verify_and_benchmark(f"{size_label} of ORC", make_subject(orc_path), {"pyarrow and Polars": peer})

    nested_path = directory / "nested.parquet"
    frame.select("y", out=pl.struct("p", "id")).write_parquet(nested_path)
    peers = {
        "Polars": make_polars_peer(lambda: pl.scan_parquet(nested_path).unnest("out")),
        "DuckDB": make_duckdb_peer(f"'{nested_path}'", "out.p"),
    }
    verify_and_benchmark(f"a nested field in {size_label} of Parquet", make_subject(nested_path, "out.p"), peers)


def run_text_benchmarks(directory, frame):
    size_label, headerless_path, zip_path = f"{len(frame):,} rows", directory / "bare.csv", directory / "all.zip"
    frame.write_csv(headerless_path, include_header=False)
    peers = {
        "Polars": make_polars_peer(lambda: pl.scan_csv(headerless_path, has_header=False, new_columns=frame.columns)),
        "DuckDB": make_duckdb_peer(f"read_csv('{headerless_path}', header = false, names = {frame.columns})"),
    }
    verify_and_benchmark(
        f"{size_label} of CSV with no header", make_subject(headerless_path, names=frame.columns), peers
    )

    with zipfile.ZipFile(zip_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("all.csv", frame.write_csv())

    def scan_zip_member():
        with zipfile.ZipFile(zip_path) as archive:
            return pl.scan_csv(archive.read("all.csv"))

    peers = {
        "zipfile and Polars": make_polars_peer(scan_zip_member),
        "pandas": make_polars_peer(lambda: pl.from_pandas(pd.read_csv(zip_path, usecols=["y", "p"])).lazy()),
    }
    verify_and_benchmark(f"{size_label} of CSV in a zip", make_subject(zip_path), peers)


def main():
    print_benchmark_header()
    with tempfile.TemporaryDirectory() as name:
        directory, frame, text_frame = Path(name), make_frame(ROW_COUNT), make_frame(TEXT_ROW_COUNT)
        run_join_benchmark(directory, frame, "parquet", "integers")
        run_join_benchmark(
            directory, text_frame.with_columns(id=pl.format("order-{}-of-the-shop", "id")), "parquet", "texts"
        )
        run_join_benchmark(directory, text_frame, "csv", "integers")
        run_filter_benchmarks(directory, frame)
        run_columnar_benchmarks(directory, frame)
        run_text_benchmarks(directory, text_frame)


if __name__ == "__main__":  # python benchmarks/bench_sources.py 50000000 times one join of that size
    with tempfile.TemporaryDirectory() as name:
        run_join_benchmark(Path(name), make_frame(int(sys.argv[1])), "parquet", "integers")

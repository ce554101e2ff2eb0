"""Prediction and label frames, and reference metrics computed by DuckDB."""

import duckdb
import numpy as np
import polars as pl
import pytest

METRICS = ["mse", "mae"]


def make_predictions_and_labels(row_count=600, seed=0):
    """Return (predictions, labels), with the same ids in different row orders."""
    rng = np.random.default_rng(seed)
    ids, y = rng.permutation(10 * row_count)[:row_count] * 7919, rng.normal(50, 9, row_count)
    predictions = pl.DataFrame(
        {
            "id": ids,
            "price": y + rng.normal(size=row_count),
            "old": y + 2 * rng.normal(size=row_count),
            "region": rng.choice(["EU", "US", "Asia"], row_count),
            "ts": np.datetime64("2026-03-01", "us") + rng.integers(0, 96 * 60, row_count).astype("m8[m]"),
        }
    )
    labels = pl.DataFrame(
        {"id": ids, "price": y, "w": rng.uniform(1, 3, row_count), "shop": rng.integers(0, 4, row_count)}
    )
    return predictions, labels[rng.permutation(row_count)]


def make_joined_frame(row_count=600):
    predictions, labels = make_predictions_and_labels(row_count)
    return predictions.rename({"price": "p"}).join(labels.rename({"price": "y"}), on="id", maintain_order="left")


def compute_duckdb_metrics(source, error="y - p", by="0", weight="1", **tables):
    """Return {group key: approximate [row count, MSE, MAE]} from DuckDB."""
    with duckdb.connect() as database:
        for name, table in tables.items():
            database.register(name, table)
        aggregates = (
            f"count(*), sum({weight} * ({error}) ** 2) / sum({weight}), sum({weight} * abs({error})) / sum({weight})"
        )
        rows = database.sql(f"select {by} as grouped, {aggregates} from {source} group by grouped").fetchall()
    assert rows
    return {key: pytest.approx(values, rel=1e-12) for key, *values in rows}


def get_group_metrics(scorer):
    """Return {group key: [row count, MSE, MAE]} from `scorer`."""
    table = scorer.table()
    key_columns = [name for name in table.columns if name not in ("pred", "n", "skipped", "mse", "mae", "rmse", "r2")]
    return {row[key_columns[0]] if key_columns else 0: [row["n"], row["mse"], row["mae"]] for row in table}


def write_frame(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    getattr(frame, f"write_{path.suffix[1:]}")(path)
    return path

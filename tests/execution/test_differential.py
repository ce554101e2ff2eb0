"""Random combinations of source, keys, time, filter, join and weights, compared with pandas.

`STREAMSCORE_DIFFERENTIAL_SEEDS=2000` runs more seeds.
"""

import datetime as dt
import functools
import gzip
import os
import random
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pytest

import streamscore as ss

SEED_COUNT = int(os.environ.get("STREAMSCORE_DIFFERENTIAL_SEEDS", "100"))
LARGE_INTEGER = 1700000000000000000
KEY_COLUMNS = ["region", "shop", "account", "rate", "price", "is_new", "day"]
METRICS = ["mae", "mse", "bias"]
# Each filter with its pandas mask. The column `local` is the clock time of `ts` in the query's zone.
FILTERS = {
    "region=EU": lambda frame: frame.region == "EU",
    "region!=EU,São Paulo": lambda frame: ~frame.region.isin(["EU", "São Paulo"]),
    "region='a,b',": lambda frame: (frame.region == "a,b") | frame.region.isna(),
    "region>='EU'": lambda frame: frame.region >= "EU",
    "shop=01,2.0": lambda frame: frame.shop.isin([1, 2]),
    "shop!=3": lambda frame: ~frame.shop.isin([3]),
    "shop<2.5": lambda frame: frame.shop < 2.5,
    "shop!=": lambda frame: frame.shop.notna(),
    f"account={LARGE_INTEGER + 1}": lambda frame: frame.account == LARGE_INTEGER + 1,
    "account>1.7e18": lambda frame: frame.account > LARGE_INTEGER,
    "rate>0.1": lambda frame: frame.rate > 0.15,
    "rate=0.10,0.7": lambda frame: (frame.rate < 0.15) | (frame.rate > 0.6),
    "price!=0.550": lambda frame: ~frame.price.isin([Decimal("0.55")]),
    "price>=19.99": lambda frame: frame.price >= Decimal("19.99"),
    "is_new=true": lambda frame: frame.is_new,
    "day=2026-03-28,2026-03-30": lambda frame: frame.day.isin([dt.date(2026, 3, 28), dt.date(2026, 3, 30)]),
    "day>2026-03-28": lambda frame: frame.day > dt.date(2026, 3, 28),
    "ts=2026-03-29": lambda frame: frame.local.dt.day == 29,
    "ts!=2026-03-30": lambda frame: frame.local.dt.day != 30,
    "ts<=2026-03-29T12:00": lambda frame: frame.local <= "2026-03-29 12:00",
    "y>=50": lambda frame: frame.y >= 50,
    "p!=": lambda frame: frame.p.notna(),
    "w<2": lambda frame: frame.w < 2,
}


def draw_table(generator, has_missing, is_zoned):
    """Return an Arrow table with a key column of each type. Its times span a change to daylight saving time."""
    row_count = generator.choice([12, 60, 300])
    has_null_keys = generator.random() < 0.6

    def draw_keys(values, data_type=None):
        return pa.array(generator.choices(values + [None] * has_null_keys, k=row_count), data_type)

    def draw_numbers(low, high, missing_share):
        numbers = (round(generator.uniform(low, high), 8) for _ in range(row_count))
        return pa.array([None if generator.random() < missing_share else number for number in numbers], pa.float64())

    format_id = generator.choice([int, "u{}".format, LARGE_INTEGER.__add__])
    times = [dt.datetime(2026, 3, 28) + dt.timedelta(minutes=30 * generator.randrange(144)) for _ in range(row_count)]
    columns = {
        "id": list(map(format_id, generator.sample(range(10 * row_count), row_count))),
        "y": draw_numbers(0, 100, 0.1 * has_missing),
        "p": draw_numbers(0, 100, 0.1 * has_missing),
        "w": draw_numbers(0.5, 3, 0),
        "ts": pa.array(times, pa.timestamp("us", "UTC" if is_zoned else None)),
        "region": draw_keys(["EU", "Asia", "São Paulo", "a,b"]),
        "shop": draw_keys([1, 2, 3, 10], pa.int32()),
        "account": draw_keys([LARGE_INTEGER + offset for offset in range(3)]),
        "rate": draw_keys([0.1, 0.25, 0.7], pa.float32()),
        "price": draw_keys([Decimal("0.55"), Decimal("19.99"), Decimal("20.01")], pa.decimal128(6, 2)),
        "is_new": draw_keys([True, False]),
        "day": draw_keys([dt.date(2026, 3, day) for day in (28, 29, 30)]),
    }
    return pa.table(columns)


FILE_WRITERS = {
    "csv": lambda frame, path: frame.write_csv(path),
    "comma.csv": lambda frame, path: frame.write_csv(path, separator=";", decimal_comma=True),
    "tsv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv(separator="\t").encode())),
    "jsonl": lambda frame, path: frame.write_ndjson(path),
    "parquet": lambda frame, path: frame.write_parquet(path, row_group_size=50),
    "arrow": lambda frame, path: frame.write_ipc(path),
    "orc": lambda frame, path: pyarrow.orc.write_table(frame.to_arrow(), path),
}


def write_single_file(generator, table, directory):
    extension = generator.choice(list(FILE_WRITERS))
    FILE_WRITERS[extension](pl.from_arrow(table), directory / f"t.{extension}")
    return directory / f"t.{extension}"


def write_part_files(generator, table, directory):
    for index, frame in enumerate(pl.from_arrow(table).iter_slices(len(table) // 3 + 1)):
        extension = generator.choice([name for name in FILE_WRITERS if name != "comma.csv"])  # 0,1 is a text key
        FILE_WRITERS[extension](frame, directory / f"part-{index}.{extension}")
    return directory


def write_partitions(generator, table, directory):
    name = generator.choice([name for name in KEY_COLUMNS if name in table.column_names])
    extension, has_column = generator.choice(list(FILE_WRITERS)), generator.random() < 0.3
    for frame in pl.from_arrow(table).partition_by(name):
        partition = directory / f"{name}={frame[name].cast(str)[0] or '__HIVE_DEFAULT_PARTITION__'}"
        partition.mkdir()
        FILE_WRITERS[extension](frame if has_column else frame.drop(name), partition / f"part.{extension}")
    return directory


def convert_to_pandas(table):
    """Convert with pandas' own types, in which a null does not turn integers into floats."""
    nullable_types = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return table.to_pandas(types_mapper=nullable_types.get)


FRAME_CONVERTERS = {
    "arrow": lambda table: table,
    "reader": lambda table: table.to_reader(25),
    "pandas": convert_to_pandas,
    "pandas categories": lambda table: convert_to_pandas(table).apply(
        lambda column: column.astype("category") if column.name in ("region", "shop", "day") else column
    ),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "lazy": lambda table: pl.from_arrow(table).lazy(),
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "dict": lambda table: {
        name: column.to_numpy() if name == "rate" else column.to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
    },
    "dask": lambda table: dd.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype), 3),
}


def draw_source(generator, table, directory):
    if generator.random() < 0.4:
        return generator.choice(list(FRAME_CONVERTERS.values()))(table)
    directory.mkdir()
    return generator.choice([write_single_file, write_part_files, write_partitions])(generator, table, directory)


def draw_options(generator, has_missing, is_zoned):
    options = {
        "by": generator.sample(KEY_COLUMNS, generator.randrange(3)) or None,
        "where": generator.sample(list(FILTERS), generator.randrange(3)),
        "weight": generator.choice([None, "w"]),
    }
    if has_missing:
        options["missing"] = "skip"
    if generator.random() < 0.4:
        options |= {"time": "ts", "step": generator.choice(["1h", "1d"])}
    if is_zoned and ("time" in options or any(where.startswith("ts") for where in options["where"])):
        options["tz"] = generator.choice([None, "Europe/Berlin", "Asia/Tokyo"])
    return options


def split_labels(generator, table):
    """Return predictions, shuffled labels, and the rows that both have."""
    label_columns = ["y", "is_new", *generator.sample(["w", "ts", "region", "shop", "rate", "price"], 3)]
    unmatched_count = generator.choice([0, 2])
    predictions = table.drop_columns(label_columns).slice(unmatched_count)
    labels = table.select(["id", *label_columns]).slice(0, len(table) - unmatched_count)
    matched = table.slice(unmatched_count, len(table) - 2 * unmatched_count)
    return predictions, labels.take(generator.sample(range(len(labels)), len(labels))), matched


def format_key(key):
    """Return one text for a key, whether the source gave it as text or typed."""
    if pd.isna(key):
        return None
    try:
        return f"{Decimal(str(np.float32(key) if isinstance(key, float) else key).replace(',', '.')).normalize():f}"
    except ArithmeticError:
        return str(key).lower().removesuffix(" 00:00:00")


def compute_expected(table, options):
    """Return {key texts and bucket: [row count, *METRICS]}, or None if no row passes the filter."""
    frame = convert_to_pandas(table)
    frame["ts"] = frame.ts.dt.tz_convert(options["tz"]) if options.get("tz") else frame.ts
    frame["local"] = frame.ts.dt.tz_localize(None)
    masks = (FILTERS[where](frame).fillna(False).astype(bool) for where in options["where"])
    frame = frame[functools.reduce(np.logical_and, masks, np.ones(len(frame), bool))]
    if frame.empty:
        return None
    frame = frame.dropna(subset=["y", "p"])
    keys = [frame[name].astype(object).map(format_key) for name in options["by"] or ()]
    keys += [frame.ts.dt.floor(options["step"].replace("d", "D"))] if "time" in options else []
    expected = {}
    for key, group in frame.groupby([np.zeros(len(frame)), *keys], dropna=False):
        errors, weights = group.p - group.y, group.w if options["weight"] else None
        means = [np.average(losses, weights=weights) for losses in (errors.abs(), errors**2, errors)]
        expected[tuple(None if pd.isna(part) else part for part in key[1:])] = pytest.approx(
            [len(group), *means], rel=1e-11, abs=1e-11
        )
    return expected


def get_actual(scorer, options):
    actual = {}
    for row in scorer.table():
        key = tuple(format_key(row[name]) for name in options["by"] or ())
        key += (pd.Timestamp(row["time"]),) if "time" in options else ()
        if row["n"]:
            assert key not in actual
            actual[key] = [row[name] for name in ("n", *METRICS)]
    return actual


def check_random_query(seed, directory, create_source):
    generator = random.Random(seed)
    has_missing, is_zoned = generator.random() < 0.3, generator.random() < 0.5
    table = predictions = draw_table(generator, has_missing, is_zoned)
    options = draw_options(generator, has_missing, is_zoned)
    if generator.random() < 0.4:
        predictions, labels, table = split_labels(generator, table)
        options |= {"labels": draw_source(generator, labels, directory / "labels"), "on": "id"}
        options |= {"unmatched": "skip"} if len(table) < len(labels) else {}
    source, expected = create_source(generator, predictions, directory / "rows"), compute_expected(table, options)
    if expected is None:
        with pytest.raises(ValueError, match=r"no row matches|no id that passes"):
            ss.score(source, "y", "p", **options)
    else:
        assert get_actual(ss.score(source, "y", "p", metrics=METRICS, **options), options) == expected


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_query_matches_pandas(tmp_path, seed):
    check_random_query(seed, tmp_path, draw_source)


@pytest.mark.spark
@pytest.mark.parametrize("seed", range(SEED_COUNT // 20))
def test_random_query_on_spark_matches_pandas(spark, tmp_path, seed):
    def create_spark_frame(generator, table, directory):
        pl.from_arrow(table).write_parquet(directory)
        return spark.read.parquet(str(directory)).repartition(2)

    check_random_query(seed, tmp_path, create_spark_frame)

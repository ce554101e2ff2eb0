"""Keys of ordered categoricals sort in the order of their categories."""

import itertools
import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.cli import COLUMN_OPTIONS, run_cli

import streamscore as ss

LEVELS = ["low", "medium", "high"]
KEYS = ["high", None, "low", "medium", "high"]
EXPECTED = [*LEVELS, None]


def make_frame(keys=KEYS, categories=LEVELS):
    frame = pd.DataFrame({"level": pd.Categorical(keys, categories, ordered=True)})
    return frame.assign(id=frame.index, shop="a", ts="2026-04-03", y=frame.index, p=1.0)


def score_levels(source, **options):
    return ss.score(source, "y", "p", by="level", **options)


def convert_to_polars(frame):
    return pl.from_pandas(frame).with_columns(pl.col("level").cast(pl.String).cast(pl.Enum(LEVELS)))


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pa.table, convert_to_polars, lambda frame: convert_to_polars(frame).lazy()]
)
@pytest.mark.parametrize("where", [None, "id>0"])
def test_table_keys_follow_category_order(convert, where):
    groups = score_levels(convert(make_frame()), where=where)
    assert groups.keys() == list(groups.table()["level"]) == list(groups.result()["level"]) == EXPECTED
    assert groups.table()["n"].tolist() == [1, 1, 1 if where else 2, 1]


@pytest.mark.parametrize(
    "write",
    [
        lambda frame, path: frame.to_parquet(path, row_group_size=700),
        lambda frame, path: frame.to_feather(path),
        lambda frame, path: convert_to_polars(frame).write_parquet(path, row_group_size=700),
    ],
)
def test_file_keys_follow_category_order(tmp_path, write):
    write(make_frame([key for key in KEYS for _ in range(1000)]), tmp_path / "data")
    output = run_cli("score", tmp_path / "data", *COLUMN_OPTIONS, "--by", "level", "--format", "csv")
    assert [line.split(",")[0] for line in output.splitlines()] == ["level", *LEVELS, ""]


@pytest.mark.parametrize("categories", [[3, 1, 2], pd.interval_range(0, 15, 3), pd.interval_range(0, 15, 3)[::-1]])
def test_typed_categories_keep_their_order(categories):
    frame = make_frame(list(categories)[::-1], categories)
    assert list(map(str, score_levels(frame).table()["level"])) == list(map(str, categories))


def test_cut_bins_are_in_ascending_order():
    values = pd.Series([150, -7, 30, 7, -1])
    bins = pd.cut(values, [-10, -5, 5, 20, 100, 200])
    groups = ss.Grouped("mae")
    groups.update_many(bins, values, values)
    assert groups.keys() == [str(interval) for interval in bins.sort_values()]


def test_unordered_categorical_is_sorted_as_text():
    frame = make_frame()
    assert score_levels(frame.assign(level=frame["level"].cat.as_unordered())).keys() == ["high", "low", "medium", None]


def test_order_survives_saving_and_pickling(tmp_path):
    groups = score_levels(make_frame(["high"]))
    groups.save(tmp_path / "state.json")
    for restored in (ss.load(tmp_path / "state.json"), pickle.loads(pickle.dumps(groups)), groups.copy()):
        restored.update_many(["medium", "low"], [1, 1], [1, 1])
        assert restored.keys() == LEVELS


def test_order_survives_roll_ups():
    timeline = ss.score(make_frame(), "y", "p", by=["shop", "level"], time="ts", step="1d")
    assert list(timeline.resample("1mo").table()["level"]) == EXPECTED
    assert timeline.total(by="level").keys() == timeline.between().total(by="level").keys() == EXPECTED
    assert list(timeline.average(by="level")["level"]) == EXPECTED


def test_merge_combines_compatible_orders_in_any_sequence():
    parts = [score_levels(make_frame(keys, keys)) for keys in (["low", "medium"], ["medium", "high"], ["low", "high"])]
    parts.append(score_levels({"level": ["extra"], "y": [1], "p": [1]}))
    for permutation in itertools.permutations(parts):
        assert sum(permutation).keys() == [*LEVELS, "extra"]


def test_contradictory_orders_give_the_default_order():
    total = score_levels(make_frame()) + score_levels(make_frame(categories=LEVELS[::-1]))
    assert total.keys() == ["high", "low", "medium", None]


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, convert_to_polars])
def test_label_keys_follow_category_order(convert):
    frame = make_frame()
    groups = score_levels(frame[["id", "p"]], labels=convert(frame[["id", "y", "level"]]), on="id")
    assert (groups.keys(), groups.result()["n"].tolist()) == (EXPECTED, [1, 1, 2, 1])


def test_mostly_distinct_keys_follow_category_order():
    categories = [f"k{index}" for index in range(5000, 0, -1)]
    assert score_levels(make_frame(sorted(categories), categories)).keys() == categories

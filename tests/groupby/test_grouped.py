import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracle import (
    CORE_METRICS,
    P,
    Y,
    assert_close,
    compute_exact_metrics,
    ill_conditioned_data,
    iter_rows,
    row_partitions,
    select_rows,
)
from support.scoring import make_grouped
from support.text_samples import get_result_lists

import streamscore as ss


@given(ill_conditioned_data(1500), st.sampled_from([1, 3, 40]), st.data())
def test_each_group_matches_exact_arithmetic(columns, group_count, data):
    keys = np.random.default_rng(group_count).integers(-1, group_count - 1, len(columns[0]))
    shards = []
    for row_slice in data.draw(row_partitions(len(keys))):
        shards.append(ss.Grouped(CORE_METRICS, n_features=1))
        if data.draw(st.integers(0, 3)):
            shards[-1].update_many(keys[row_slice], *select_rows(columns, row_slice))
        else:
            for key, row in zip(keys[row_slice], iter_rows(*select_rows(columns, row_slice)), strict=True):
                shards[-1].update(key, *row)
    scores = sum(data.draw(st.permutations(shards)))
    result = scores.result()
    assert result["key"] == sorted(set(keys.tolist() if columns[2] is None else keys[columns[2] > 0].tolist()))
    for i, key in enumerate(result["key"]):
        assert_close(
            {name: result[name][i] for name in CORE_METRICS}, compute_exact_metrics(*select_rows(columns, keys == key))
        )
    assert_close(scores.total().result(), compute_exact_metrics(*columns))


@given(st.floats(0.01, 100), st.floats(0.01, 100), st.integers(1, 90), st.integers(1, 200))
def test_level_shift_after_centering_stays_accurate(low, high, rows_before, rows_after):
    y = np.repeat([low, high], [rows_before, rows_after])
    p = np.full(len(y), y.mean() + y.std())
    scores = ss.Grouped(["mse", "r2"])
    scores.update_many(np.zeros(len(y), int), y, p)
    assert_close(scores[0].result(), compute_exact_metrics(y, p))


TWO_KEY_COLUMNS = {"shop": ["a", "a", "b", "b"], "year": [1, 2, None, None]}


@pytest.mark.parametrize(
    "keys",
    [
        TWO_KEY_COLUMNS,
        pd.DataFrame(TWO_KEY_COLUMNS),
        pl.DataFrame(TWO_KEY_COLUMNS)[::, ::-1],
        pa.table(TWO_KEY_COLUMNS),
        tuple(TWO_KEY_COLUMNS.values()),
        [*zip(*TWO_KEY_COLUMNS.values(), strict=True)],
    ],
)
def test_composite_keys_from_any_container(keys):
    scores = make_grouped(keys, by=["shop", "year"])
    assert get_result_lists(scores) == {
        "shop": ["a", "a", "b"],
        "year": [1, 2, None],
        "n": [1, 1, 2],
        "skipped": [0] * 3,
        "mse": [0, 0, 0.5],
    }
    assert scores["b", None].get() == 0.5
    assert pl.DataFrame(scores.result()).shape == pd.DataFrame(scores.result()).shape == (3, 5)


def test_key_column_is_prefixed_on_name_collision():
    assert list(make_grouped({"n": Y}).result()) == ["key_n", "n", "skipped", "mse"]


def test_skipped_rows_are_counted_per_group_and_output():
    scores = make_grouped(
        ["a", "b", "c"], [[1, None], [2, 2], [0, 0]], [[2, 0], [2, 5], [0, 0]], [1, 1, 0], missing="skip"
    )
    scores.update("a", [0, 0], [3, 2])
    expected = {
        "key": list("aabb"),
        "output": [0, 1, 0, 1],
        "n": [2, 1, 1, 1],
        "skipped": [0, 1, 0, 0],
        "mse": [5, 4, 0, 9],
    }
    assert get_result_lists(scores) == get_result_lists(pickle.loads(pickle.dumps(scores))) == expected


@pytest.mark.parametrize(
    ("keys", "y", "message"),
    [
        (list("xyz"), Y, "4 rows but keys has 3"),
        ("x", Y, "a key for each row"),
        (list("wxyz"), [1, 2, None, 4], "missing .* at row 2"),
        (list("wxyz"), [1, 2, 3, 1e200], "overflow float64 at row 3"),
        (["w", "x", "y", object()], Y, "a key must be a number, a string or a date"),
        ([("w", 1)] * 4, Y, "each key must have 1 column"),
    ],
)
def test_rejected_batch_leaves_state_unchanged(keys, y, message):
    scores = make_grouped(list("aabb"))
    before = scores.to_dict()
    with pytest.raises(ValueError, match=message):
        scores.update_many(keys, y, P)
    assert scores.to_dict() == before


def test_merge_requires_same_key_columns():
    with pytest.raises(ValueError, match="cannot merge groups by"):
        make_grouped(Y, by="shop").merge(make_grouped(Y, by="year"))


@pytest.mark.parametrize("group_count", [7, 300_000])
def test_large_batch_matches_polars(group_count):
    rng = np.random.default_rng(3)
    frame = pl.DataFrame({"key": rng.integers(0, group_count, 1_200_000) * 1009, "y": rng.random(1_200_000)})
    frame = frame.with_columns(pl.col("key").cast(str), p=pl.col("y") ** 2)
    expected = frame.group_by("key").agg(((pl.col("y") - pl.col("p")) ** 2).mean()).sort("key")
    result = make_grouped(frame["key"], frame["y"], frame["p"]).result()
    assert result["key"] == expected["key"].to_list()
    np.testing.assert_allclose(result["mse"], expected["y"], rtol=1e-12)


def test_concurrent_updates_count_every_row():
    scores, keys = ss.Grouped(), np.arange(5000)

    def run_updates(thread_index):
        for i in range(20):
            scores.update_many(keys + 1000 * i, keys, keys)
            scores.update(-thread_index - 1, 1, 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_updates, range(4)))
    assert (scores.total().n, len(scores)) == (4 * 20 * 5001, 24_004)


def test_total_by_key_subset():
    scores = make_grouped({"shop": ["a", "b", "a", "b"], "year": [1, 1, 2, 2], "kind": [0, 0, 0, 1]})
    assert get_result_lists(scores.total(by="year")) == {
        "year": [1, 2],
        "n": [2, 2],
        "skipped": [0, 0],
        "mse": [0, 0.5],
    }
    assert scores.total(by=["kind", "shop"]).keys() == [(0, "a"), (0, "b"), (1, "b")]
    assert len(scores) == 4
    with pytest.raises(ValueError, match="no column 'day'; the columns are 'shop', 'year', 'kind'"):
        scores.total(by="day")


def test_key_columns_merge_by_name():
    merged = make_grouped(TWO_KEY_COLUMNS) + make_grouped(dict(reversed(TWO_KEY_COLUMNS.items())))
    assert (merged.keys(), merged["b", None].n) == ([("a", 1), ("a", 2), ("b", None)], 4)


def test_tables_and_merge_operands_are_isolated_from_later_updates():
    first, second = make_grouped(list("aabb")), ss.Grouped(["mse"])
    table = second.merge(first).table()
    second.update("b", 0, 9)
    first.update_many(["c"], [0], [1])
    assert (table["n"].tolist(), first["b"].n, "c" in second) == ([2, 2], 2, False)

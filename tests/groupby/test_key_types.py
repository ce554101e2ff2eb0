"""Group keys of every supported type and container."""

import datetime as dt
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracle import Y
from support.scoring import make_grouped
from support.text_samples import get_result_lists

import streamscore as ss

DAY, TIMESTAMP = dt.date(2024, 2, 29), dt.datetime(2024, 2, 29, 1, 2, 3, 4)
KEYS = [
    "007",
    "",
    "é" * 30,
    7,
    2**62,
    0.5,
    True,
    DAY,
    TIMESTAMP,
    TIMESTAMP.replace(tzinfo=dt.UTC),
    decimal.Decimal("1.5"),
]
COLUMN_FACTORIES = {
    "list": list,
    "objects": lambda keys: np.array(keys, object),
    "pandas": lambda keys: pd.Series(pd.array(keys)),
    "categorical": lambda keys: pd.Series(pd.Categorical(pd.array(keys))),
    "polars": pl.Series,
    "arrow": lambda keys: pa.array([keys[0], *keys])[1:],
    "chunked": lambda keys: pa.chunked_array([keys[:1], [], keys[1:]], pa.array(keys).type),
    "dictionary": lambda keys: pa.array(keys).dictionary_encode(),
}


@pytest.mark.parametrize("make_column", COLUMN_FACTORIES.values(), ids=COLUMN_FACTORIES)
@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_key_type_and_null_group_survive_reload(key, make_column, tmp_path):
    scores = make_grouped(make_column([key, key, None, None]))
    assert get_result_lists(scores) == {"key": [key, None], "n": [2, 2], "skipped": [0, 0], "mse": [0, 0.5]}
    scores.save(tmp_path / "state.json")
    loaded = ss.load(tmp_path / "state.json")
    loaded.update(key, 1, 1)
    assert (len(loaded), loaded[key].n, type(loaded.keys()[0])) == (2, 3, type(key))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (np.array([1.0, 1.0, np.nan, -np.nan]), [1.0, None]),
        (np.array([0.0, -0.0, 2, 2]), [0, 2]),
        (np.array(["007", "007", "7", "7"]), ["007", "7"]),
        (np.array([2**63, 2**63, 2**63 + 1, 2**63 + 1], np.uint64), [2**63, 2**63 + 1]),
        (np.array([-128, -128, 127, 127], np.int8), [-128, 127]),
        (np.array([DAY, DAY, None, None], "M8[D]"), [DAY, None]),
        (np.array([TIMESTAMP, TIMESTAMP, None, None], "M8[ns]"), [TIMESTAMP, None]),
        (np.ma.array([1, 1, 1, 1], mask=[0, 0, 1, 1]), [1, None]),
        (["a", "a", float("nan"), pd.NA], ["a", None]),
        (pl.Series(["b", "b", None, None], dtype=pl.Categorical), ["b", None]),
        (pd.cut(Y, [0, 2, 4]), ["(0, 2]", "(2, 4]"]),
    ],
)
def test_numpy_and_categorical_keys_form_expected_groups(keys, expected):
    assert get_result_lists(make_grouped(keys)) == {"key": expected, "n": [2, 2], "skipped": [0, 0], "mse": [0, 0.5]}


@given(
    st.lists(st.none() | st.text(max_size=20) | st.sampled_from(["a" * 16, "a" * 17, "a\0"]), min_size=1, max_size=900)
)
def test_distinct_strings_form_distinct_groups(keys):
    expected = {key: keys.count(key) for key in keys}
    for arrow_type in (pa.string(), pa.large_string(), pa.string_view()):
        result = make_grouped(pa.array(keys, arrow_type), [0] * len(keys), [0] * len(keys)).result()
        assert dict(zip(result["key"], result["n"], strict=True)) == expected


@given(
    st.lists(st.text("ab\0é", max_size=3) | st.text("01", min_size=7, max_size=24), max_size=300), st.text(max_size=9)
)
def test_string_keys_are_sorted(suffixes, prefix):
    keys = [f"key {prefix}{suffix}" for suffix in suffixes]
    assert make_grouped([None, *keys], *[[0] * (len(keys) + 1)] * 2).keys() == [*sorted(set(keys)), None]


def test_long_keys_with_colliding_hashes_stay_distinct():
    def compute_hash_step(value):
        product = (32 + value) * 0x9E3779B97F4A7C15 % 2**64
        return (product ^ product >> 32) * 0x9E3779B97F4A7C15

    colliding_keys = [np.array([value, 0, -compute_hash_step(value) % 2**64, 0], "<u8").tobytes() for value in range(3)]
    scores = make_grouped(pa.array([*colliding_keys, colliding_keys[1]]))
    scores.update(colliding_keys[2], 1, 1)
    assert [scores[key].n for key in colliding_keys] == [1, 2, 2]


def test_dictionary_chunks_exceeding_index_type_are_combined():
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), [f"{prefix}{i}" for i in range(100)])
        for prefix in "aba"
    ]
    scores = make_grouped(pa.chunked_array(chunks), range(300), range(300))
    assert (len(scores), scores["a7"].n, scores["b99"].n) == (200, 2, 1)


@pytest.mark.parametrize(
    ("column", "key"),
    [
        (pa.array([decimal.Decimal("1.50")] * 4, pa.decimal32(5, 2)), decimal.Decimal("1.5")),
        (pa.array([0] * 4, pa.timestamp("us", "GMT+08:00")), dt.datetime.fromisoformat("1970-01-01T08:00+08:00")),
        (pa.array([1] * 4, pa.timestamp("ns")), "1970-01-01T00:00:00.000000001"),
        (pa.array([dt.time(1, 2)] * 4), dt.time(1, 2)),
        (pa.array([dt.timedelta(-1, 5)] * 4), dt.timedelta(-1, 5)),
        (pa.array([DAY] * 4, pa.date64()), DAY),
        (pa.array([b"\xff"] * 4), b"\xff"),
        (pa.array([0.1] * 4, pa.float32()), 0.1),
        (np.array([-(2**63)] * 4), -(2**63)),
        (["\ud800"] * 4, "\ud800"),
    ],
)
def test_uncommon_key_types_round_trip(column, key):
    scores = ss.from_dict(make_grouped(column).to_dict())
    assert (scores.keys(), type(scores.keys()[0]), scores[key].n) == ([key], type(key), 4)


@pytest.mark.parametrize("column", [pa.array([{"a": 1}] * 4), pa.array([[1]] * 4), [{"a": 1}, 1, 1, 1]])
def test_nested_keys_are_rejected(column):
    with pytest.raises(ValueError, match="a key must be a number, a string or a date"):
        make_grouped({"key": column})

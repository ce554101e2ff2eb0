"""Named outputs are aligned by name, and rows whose index labels conflict are rejected."""

import collections
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from support.cli import get_cli_error, get_cli_records, write_file

import streamscore as ss

TARGETS, PREDICTIONS = {"a": [0, 5], "b": [0, 7]}, {"a": [1, 6], "b": [100, 107]}  # errors of 1 in a and 100 in b
Pair = collections.namedtuple("Pair", ["b", "a"])
SCORER_FACTORIES = [lambda: ss.Accumulator("mae"), lambda: ss.Rolling("mae", 9), lambda: ss.Fading("mae", 9)]


def reverse_columns(columns):
    return dict(reversed(columns.items()))


@pytest.mark.parametrize("factory", SCORER_FACTORIES)
@pytest.mark.parametrize("make_frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_outputs_align_by_name_across_inputs_and_batches(factory, make_frame):
    scores = factory()
    scores.update_many(make_frame(reverse_columns(TARGETS)), make_frame(PREDICTIONS))
    scores = pickle.loads(pickle.dumps(scores))
    scores.update_many(make_frame(TARGETS), make_frame(reverse_columns(PREDICTIONS)))
    curve = scores.curve(make_frame(reverse_columns(TARGETS)), make_frame(reverse_columns(PREDICTIONS)))
    assert curve["mae"][-1] == pytest.approx([1, 100], rel=1e-15)
    scores.update({"b": 0, "a": 0}, {"b": 100, "a": 1})
    scores.update(pd.Series({"a": 3, "b": 0}), Pair(100, 4))
    scores.update([0, 0], [1, 100])
    assert (scores.table()["pred"], scores.get()) == (["a", "b"], pytest.approx([1, 100], rel=1e-15))


def test_outputs_align_by_name_in_grouped_sketch_merge():
    first, second = ss.Grouped(["mae", "median_ae"]), ss.Grouped(["median_ae", "mae"])
    first.update_many([1, 2], TARGETS, PREDICTIONS)
    second.update_many([2, 3], reverse_columns(TARGETS), reverse_columns(PREDICTIONS))
    first.update_many([1, 1], reverse_columns(TARGETS), reverse_columns(PREDICTIONS))
    table = (first + second).table()
    assert (table["pred"], table["mae"].tolist()) == (["a", "b"] * 3, [1, 100] * 3)
    assert table["median_ae"] == pytest.approx([1, 100] * 3, rel=0.005)


def test_unnamed_outputs_align_by_position_and_conflicting_names_raise():
    scores = ss.Accumulator("mae")
    scores.update_many(pd.DataFrame(np.zeros((1, 2))), pd.DataFrame([[1, 100]]))
    scores.update_many({"y1": [0], "y2": [0]}, {"a": [1], "b": [100]})
    with pytest.raises(ValueError, match=r"different columns: \['a', 'b'\] and \['a', 'c'\]"):
        scores.update_many({"a": [0], "c": [0]}, {"a": [0], "c": [0]})
    with pytest.raises(ValueError, match="'b' could pair by name or by position"):
        scores.update_many({"b": [0], "c": [0]}, {"a": [0], "b": [0]})
    assert (scores.get().tolist(), scores.n.tolist()) == ([1, 100], [2, 2])


def test_comparison_aligns_named_tuple_fields():
    comparison = ss.Comparison(["a", "b"], "mae")
    comparison.update(0, Pair(100, 1))
    comparison.update_many([0, 0], [Pair(100, 1), Pair(100, 1)])
    assert comparison.accumulator.get().tolist() == [1, 100]


@pytest.mark.parametrize("row_count", [3, 600_000])
def test_reordered_index_labels_raise(row_count):
    y = pd.Series(np.arange(row_count, dtype=float))
    calls = [
        lambda other: ss.mean_squared_error(y, other),
        lambda other: ss.mean_squared_error(y.to_frame(), other.to_frame()),
        lambda other: ss.mean_squared_error(y, y.to_numpy(), sample_weight=other),
        lambda other: ss.Grouped().update_many(other, y, y),
        lambda other: ss.Comparison(["a", "b"]).update_many(y, {"a": y, "b": other}),
        lambda other: ss.score({"y": y, "p": other}, "y", "p"),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"same index labels in different orders.*reindex.*to_numpy"):
            call(y[::-1])


@pytest.mark.parametrize("row_count", [3, 600_000])
def test_different_index_labels_align_by_position(row_count):
    y = pd.Series(np.arange(row_count, dtype=float))
    assert ss.mean_squared_error(y, y.set_axis(y.index + 1)) == 0


def test_xarray_dimensions_align_by_name():
    square = xarray.DataArray([[1, 2], [3, 4]], dims=["row", "output"])
    assert ss.mean_squared_error(square, square.T) == 0


@pytest.mark.parametrize(
    "y_true",
    [
        pa.chunked_array([pa.array([1, None, 5]).dictionary_encode()]),
        [np.ma.array([1]), np.ma.array([9], mask=True), [5]],
    ],
)
def test_nulls_in_dictionary_and_nested_masked_arrays_are_missing(y_true):
    scores = ss.Accumulator("mae", missing="skip")
    scores.update_many(y_true, [0, 0, 0])
    assert (scores.get(), scores.skipped) == (3, 1)


def test_cli_pairs_true_and_pred_options(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p,y2,p2\n0,1,10,13\n")
    column_options = ["--true", "y", "--pred", "p", "--true", "y2", "--pred", "p2"]
    assert [record["mae"] for record in get_cli_records("score", path, *column_options)] == [1, 3]
    assert "one for each of the 3 predictions" in get_cli_error("score", path, *column_options, "--pred", "y")


def test_cli_rejects_same_column_as_true_and_pred(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p,y2,p2\n0,1,10,13\n")
    assert "scored against itself" in get_cli_error("score", path, "--true", "y", "--pred", "y")

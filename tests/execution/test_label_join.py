"""Joining predictions with labels from a separate source."""

import datetime as dt
import json

import dask.dataframe as dd
import duckdb
import polars as pl
import pytest
from support.cli import get_cli_error, get_cli_records, start_cli_process, write_file
from support.source_samples import compute_duckdb_metrics, get_group_metrics, make_predictions_and_labels, write_frame

import streamscore as ss

PREDICTIONS, LABELS = make_predictions_and_labels()
JOIN_OPTIONS = {"true": "price", "pred": "price", "on": "id"}
JOIN_ARGUMENTS = ["--true", "price", "--pred", "price", "--on", "id"]
SOURCE_FACTORIES = {
    "csv": lambda frame, path: write_frame(frame, path.with_suffix(".csv")),
    "parquet": lambda frame, path: write_frame(frame, path.with_suffix(".parquet")),
    "ndjson": lambda frame, path: write_frame(frame, path.with_suffix(".ndjson")),
    "mixed files": lambda frame, path: [
        write_frame(frame[:99], path.with_suffix(".csv")),
        write_frame(frame[99:], path.with_suffix(".ipc")),
    ],
    "polars": lambda frame, path: frame,
    "pandas": lambda frame, path: frame.to_pandas().set_index("id"),
    "lists": lambda frame, path: frame.to_dict(as_series=False),
    "reader": lambda frame, path: frame.to_arrow().to_reader(50),
    "frames": lambda frame, path: frame.iter_slices(70),
    "duckdb": lambda frame, path: duckdb.connect().from_arrow(frame.to_arrow()),
    "dask": lambda frame, path: dd.from_pandas(frame.to_pandas(), 3),
}


def compute_expected(where="true", labels=LABELS, **options):
    return compute_duckdb_metrics(
        f"p join l using (id) where {where}", "p.price - l.price", p=PREDICTIONS, l=labels, **options
    )


@pytest.mark.parametrize("source_type", SOURCE_FACTORIES)
@pytest.mark.parametrize("by", ["region", "shop"])
def test_join_accepts_any_source_for_either_input(tmp_path, source_type, by):
    predictions, labels = (
        SOURCE_FACTORIES[source_type](PREDICTIONS, tmp_path / "p"),
        SOURCE_FACTORIES[source_type](LABELS, tmp_path / "l"),
    )
    expected = compute_expected(by=by if by == "region" else "shop::text", weight="w")
    for prediction_source, label_source in (
        (predictions, LABELS),
        (write_frame(PREDICTIONS, tmp_path / "other.csv"), labels),
    ):
        scores = get_group_metrics(ss.score(prediction_source, labels=label_source, by=by, weight="w", **JOIN_OPTIONS))
        assert {str(key): values for key, values in scores.items()} == expected


def test_time_column_may_come_from_either_input(tmp_path):
    labels = write_frame(LABELS.join(PREDICTIONS.select("id", sold="ts"), on="id"), tmp_path / "l.csv")
    for time_column in ("ts", "sold"):
        days = ss.score(PREDICTIONS, labels=labels, time=time_column, step="1d", **JOIN_OPTIONS)
        assert get_group_metrics(days) == compute_expected(by="date_trunc('day', ts)")


def test_shared_column_resolves_to_predictions():
    labels = LABELS.with_columns(region=pl.lit("elsewhere"))
    assert get_group_metrics(ss.score(PREDICTIONS, labels=labels, by="region", **JOIN_OPTIONS)) == compute_expected(
        by="region"
    )


def test_column_absent_from_both_inputs_raises():
    labels = LABELS.with_columns(region=pl.lit("elsewhere"))
    with pytest.raises(ValueError, match="neither the predictions nor the labels have a column 'town'"):
        ss.score(PREDICTIONS, labels=labels, by="town", **JOIN_OPTIONS)


def test_ids_are_normalized_like_group_keys(tmp_path):
    labels = {"id": [7.0, "007", True, dt.date(2026, 1, 2), "é", 2**70, 1.5], "y": [1, 2, 3, 4, 5, 6, 7]}
    text = f"id,p\n1.5,7\n{2**70},6\n é ,5\n2026-01-02T00:00:00,4\ntrue,3\n007,2\n7,1\n"
    scores = ss.score(write_file(tmp_path / "p.csv", text), "y", "p", labels=labels, on="id")
    assert (scores.n, scores.get("mae")) == (7, 0)


def test_join_on_composite_id():
    labels = {"shop": ["a", "a", "b"], "day": [1, 2, 1], "y": [1, 2, 4]}
    predictions = {"shop": ["b", "a", "a"], "day": ["1", "1", "2"], "p": [4, 1, 5]}
    for on in ("shop,day", ["day", "shop"]):
        assert ss.score(predictions, "y", "p", labels=labels, on=on).get("mae") == 1
    with pytest.raises(ValueError, match=r"1 prediction has no label \(id \('b', 2\)\), and 1 label has no"):
        ss.score(predictions | {"day": [2, 1, 2]}, "y", "p", labels=labels, on="shop,day")


@pytest.mark.parametrize("unmatched", ["raise", "skip"])
@pytest.mark.parametrize(
    ("prediction_ids", "label_ids", "message"),
    [
        ("abcab", "abc", r"2 ids are repeated in the predictions \(ids 'a', 'b'\)"),
        ("abc", "abcccd", r"1 id is repeated in the labels \(id 'c'\)"),
        ("abcde", "xy", r"no id is among both.*5 predictions have no label \(ids such as 'a', 'b', 'c'\), and 2"),
    ],
)
def test_duplicate_or_disjoint_ids_raise(prediction_ids, label_ids, message, unmatched):
    predictions, labels = ({"id": list(ids), "price": [1] * len(ids)} for ids in (prediction_ids, label_ids))
    with pytest.raises(ValueError, match=message):
        ss.score(predictions, labels=labels, unmatched=unmatched, **JOIN_OPTIONS)


def test_unmatched_ids_are_counted_and_reported(tmp_path, caplog):
    labels = pl.concat([LABELS[40:], LABELS[:2].with_columns(id=pl.Series([-1, -2]))])
    arguments = (
        write_frame(PREDICTIONS, tmp_path / "p.csv"),
        "--labels",
        write_frame(labels, tmp_path / "l.parquet"),
        *JOIN_ARGUMENTS,
    )
    message = r"and 2 labels have no prediction (ids -1, -2)"
    assert f"{message}; pass --unmatched skip" in get_cli_error("score", *arguments)
    (row,) = get_cli_records("score", *arguments, "--unmatched", "skip", "--save", tmp_path / "state")
    assert {0: [row["n"], row["mse"], row["mae"]]} == compute_expected(labels=labels)
    assert "40 predictions have no label" in caplog.text
    assert message in caplog.text
    (scope,) = ss.load(tmp_path / "state").origin.scopes
    assert (scope.labels, scope.on, scope.unmatched) == ((str(arguments[2].resolve()),), ("id",), (40, 2))


def test_null_id_is_unmatched():
    columns = {"id": [None, 1, None, "a"], "price": [1, 2, 3, 4]}
    with pytest.raises(ValueError, match=r"2 predictions have no label \(ids null, null\), and 2 labels .*null, null"):
        ss.score(columns, labels=columns, **JOIN_OPTIONS)
    assert ss.score(columns, labels=columns, unmatched="skip", **JOIN_OPTIONS).n == 2


@pytest.mark.parametrize(
    ("where", "sql"),
    [("region=EU", "region = 'EU'"), ("shop>=2", "shop >= 2"), (["shop!=1", "old<50"], "shop != 1 and old < 50")],
)
def test_filter_on_one_input_creates_no_unmatched_ids(tmp_path, where, sql):
    PREDICTIONS.write_parquet(tmp_path / "p", partition_by="region")
    LABELS.write_parquet(tmp_path / "l", partition_by="shop")
    assert get_group_metrics(
        ss.score(tmp_path / "p", labels=tmp_path / "l", where=where, **JOIN_OPTIONS)
    ) == compute_expected(sql)


def test_filter_applies_before_duplicate_check():
    versioned = {"id": [1, 2, 1, 2], "v": ["a", "a", "b", "b"], "price": [1, 2, 4, 5]}
    unversioned = {"id": [2, 1], "price": [2, 1]}
    assert ss.score(versioned, labels=unversioned, where="v=b", **JOIN_OPTIONS).get("mae") == 3
    assert ss.score(unversioned, labels=versioned, where="v=b", **JOIN_OPTIONS).get("mae") == 3


@pytest.mark.parametrize(
    ("predictions", "labels", "message"),
    [
        ("9,1,x\n1,1,a\n\n2,,a\n", "2,1,1\n1,1,1\n", "p.csv, line 5, column 'price': the value is missing"),
        ("1,1,a\n2,1,a\n", "3,,1\n\n2,,1\n1,1,1\n", "l.csv, line 4, column 'price': the value is missing"),
        ("1,1,a\n2,1,a\n", "2,1,1\n1,1,-1\n", "l.csv, line 3, column 'w': the value is negative"),
        ("1,1,a\n", "1,oops,1\n", "l.csv, line 2, column 'price': the value is text"),
    ],
)
def test_join_error_names_file_and_line(tmp_path, predictions, labels, message):
    files = (
        write_file(tmp_path / "p.csv", "id,price,g\n" + predictions),
        write_file(tmp_path / "l.csv", "id,price,w\n" + labels),
    )
    options = ["--where", "g=a", "--weight", "w", "--unmatched", "skip"]
    assert get_cli_error("score", files[0], "--labels", files[1], *JOIN_ARGUMENTS, *options).startswith(
        f"Error: {tmp_path}/{message}"
    )


def test_error_in_label_dataframe_names_labels():
    with pytest.raises(ss.BadRow, match=r"price of the labels is missing .* at row 0"):
        ss.score({"id": [1, 2], "price": [1, 2]}, labels={"id": [2, 1], "price": [None, 1]}, **JOIN_OPTIONS)


@pytest.mark.parametrize("stdin_index", [0, 1])
def test_either_input_may_be_stdin(tmp_path, stdin_index):
    paths = [write_frame(PREDICTIONS, tmp_path / "p.csv"), write_frame(LABELS, tmp_path / "l.csv")]
    content, paths[stdin_index] = paths[stdin_index].read_bytes(), "-"
    options = ["--by", "region", "--weight", "w", "--format", "json"]
    rows = json.loads(
        start_cli_process("score", paths[0], "--labels", paths[1], *JOIN_ARGUMENTS, *options).communicate(content)[0]
    )
    assert {row["group"]["region"]: [row["n"], row["mse"], row["mae"]] for row in rows} == compute_expected(
        by="region", weight="w"
    )


def test_invalid_label_options_raise(tmp_path):
    predictions, labels = write_frame(PREDICTIONS, tmp_path / "p.csv"), write_frame(LABELS, tmp_path / "l.csv")
    assert "must be passed together" in get_cli_error("score", predictions, *JOIN_ARGUMENTS)
    assert "against itself" in get_cli_error("score", predictions, "--labels", predictions, *JOIN_ARGUMENTS)
    assert "also an input" in get_cli_error(
        "score", predictions, "--labels", labels, *JOIN_ARGUMENTS, "--checkpoint", labels
    )


def test_empty_join_input_raises():
    with pytest.raises(ValueError, match="the labels have no rows"):
        ss.score(PREDICTIONS, labels=LABELS[:0], **JOIN_OPTIONS)
    with pytest.raises(ValueError, match="no row matches the filter 'region=Mars'"):
        ss.score(PREDICTIONS, labels=LABELS, where="region=Mars", unmatched="skip", **JOIN_OPTIONS)

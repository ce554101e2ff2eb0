"""Which input of a label join supplies a column, and which predictions may share a label."""

import datetime as dt
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
import polars as pl
import pytest
from support.cli import write_file
from support.source_samples import write_frame

import streamscore as ss

OPTIONS = {"true": "y", "pred": "p", "on": "id", "metrics": "mae"}
LABELS = {"id": [1, 2], "y": [10, 20], "region": ["US", "US"]}
WITHOUT_REGION, WITH_REGION = pl.DataFrame({"id": [1], "p": [10]}), pl.DataFrame({"id": [2], "p": [20], "region": "EU"})


@pytest.mark.parametrize("extension", ["csv", "parquet"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("options", [{"by": "region"}, {"where": "region=US"}])
def test_column_in_only_some_prediction_files_raises(tmp_path, extension, step, options):
    paths = [write_frame(WITHOUT_REGION, tmp_path / f"old.{extension}"), write_frame(WITH_REGION, tmp_path / "new.csv")]
    with pytest.raises(ValueError, match=rf"old\.{extension}.*'region'"):
        ss.score(paths[::step], labels=LABELS, **OPTIONS, **options)


def test_field_that_one_json_file_omits_is_null(tmp_path):
    paths = [write_frame(WITHOUT_REGION, tmp_path / "1.ndjson"), write_frame(WITH_REGION, tmp_path / "2.ndjson")]
    assert ss.score(paths, labels=LABELS, by="region", **OPTIONS).keys() == ["EU", None]


@pytest.mark.parametrize("text", ["2024-03-01 01:00:00 UTC", "2024-03-01t01:00:00z", "2024-03-01 02:00:00 +01:00"])
def test_timestamp_text_matches_typed_id(tmp_path, text):
    labels = pl.DataFrame({"id": [dt.datetime(2024, 3, 1, 1, tzinfo=dt.UTC)], "y": [10]})
    for predictions in ({"id": [text], "p": [12]}, write_file(tmp_path / "p.csv", f"id,p\n{text},12\n")):
        assert ss.score(predictions, labels=labels, **OPTIONS).get() == 2


@pytest.mark.parametrize("step", [1, -1])
def test_column_in_only_some_prediction_frames_raises(step):
    with pytest.raises(ValueError, match="no column 'region'"):
        ss.score(iter([WITHOUT_REGION, WITH_REGION][::step]), labels=LABELS, by="region", **OPTIONS)


@pytest.mark.parametrize(("day", "expected"), [(1, "US"), (2, "EU")])
def test_pruned_files_do_not_decide_column_source(tmp_path, day, expected):
    write_frame(WITHOUT_REGION, tmp_path / "day=1" / "a.csv")
    write_frame(WITH_REGION, tmp_path / "day=2" / "a.csv")
    scores = ss.score(tmp_path, labels=LABELS, by="region", where=f"day={day}", unmatched="skip", **OPTIONS)
    assert scores.keys() == [expected]


@pytest.mark.parametrize(
    "convert", [dict, pl.DataFrame, pd.DataFrame, lambda columns: pd.DataFrame(columns).astype({"id": "category"})]
)
def test_empty_id_matches_nothing(convert):
    table = convert({"id": ["a", "", ""], "y": [1, 2, 3], "p": [1, 2, 3]})
    assert ss.score(table, labels=table, unmatched="skip", **OPTIONS).n == 1


def test_predictions_in_different_groups_share_a_label():
    predictions = {"id": [1, 1], "horizon": [1, 2], "p": [11, 14]}
    scores = ss.score(predictions, labels={"id": [1], "y": [10]}, by="horizon", **OPTIONS)
    assert list(scores.table()["mae"]) == [1, 4]


@pytest.fixture(params=["local", "checkpoint", "processes"])
def run_options(request, tmp_path):
    if request.param == "processes":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            yield {"executor": executor}
    else:
        yield {"checkpoint": tmp_path / "progress"} if request.param == "checkpoint" else {}


def test_id_repeated_within_a_group_raises_across_files(tmp_path, run_options):
    options = {
        "labels": write_file(tmp_path / "l.csv", "id,y\n1,10\n2,20\n"),
        "by": "model,h",
        **OPTIONS,
        **run_options,
    }
    write_file(tmp_path / "p" / "1.csv", "id,model,h,p\n2,b,1,21\n1,a,1,11\n1,b,1,13\n")
    write_file(tmp_path / "p" / "2.csv", "id,model,h,p\n2,a,1,23\n2,a,,27\n")
    assert list(ss.score(tmp_path / "p", **options).table()["mae"]) == [2, 7, 2]
    write_file(tmp_path / "p" / "3.csv", "id,model,h,p\n1,c,1,0\n2,b,1.0,0\n")
    with pytest.raises(ValueError, match=r"1 id is repeated in the predictions \(id 2\)"):
        ss.score(tmp_path / "p", **options)


@pytest.mark.parametrize("label_extra", ["zeta", "7.0", "é"])
@pytest.mark.parametrize("prediction_extra", ["omega", "7", " a", None])
def test_plain_text_ids_match_only_equal_ids_among_others(label_extra, prediction_extra):
    label_ids, prediction_ids = (
        ["a", "order-with-a-long-name", "b", label_extra],
        ["b", prediction_extra, "order-with-a-long-name", "a"],
    )
    labels = pl.DataFrame({"id": label_ids, "y": [1.0, 2, 3, 4]})
    predictions = pl.DataFrame({"id": prediction_ids, "p": [3.0, 6, 2, 1]})
    scores = ss.score(predictions, "y", "p", labels=labels, on="id", unmatched="skip", metrics="sse")
    assert (scores.n, scores.get()) == ((4, 4) if (label_extra, prediction_extra) == ("7.0", "7") else (3, 0))


def test_repeated_plain_text_ids_are_named():
    distinct = pl.DataFrame({"id": ["a", "b", "c"], "y": 1.0, "p": 2.0})
    repeated = distinct[[0, 1, 2, 1]]
    with pytest.raises(ValueError, match=r"1 id is repeated in the labels \(id 'b'\)"):
        ss.score(distinct.drop("y"), "y", "p", labels=repeated.drop("p"), on="id")
    with pytest.raises(ValueError, match=r"1 id is repeated in the predictions \(id 'b'\)"):
        ss.score(repeated.drop("y"), "y", "p", labels=distinct.drop("p"), on="id")

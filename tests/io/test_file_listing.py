"""Expansion of paths, directories and object store URIs, ignore rules and duplicate detection."""

import gzip
import json
import os
import re

import polars as pl
import pyarrow.parquet as pq
import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, start_cli_process, write_file
from support.file_samples import BASE_CSV, make_prediction_frame

import streamscore as ss


@pytest.fixture
def partitioned_frame(tmp_path):
    frame = make_prediction_frame(300).with_columns(pl.col("g").replace_strict({0: "007", 1: "a/b", 2: None}))
    pq.write_to_dataset(frame.to_arrow(), tmp_path, partition_cols=["g"])
    for ignored_name in ("_SUCCESS", "README.md", ".part.crc", "_temporary/0/part.csv"):
        write_file(tmp_path / ignored_name, "not data")
    write_file(tmp_path / "g=007" / "more.csv", BASE_CSV)
    return frame


def test_partition_directories_supply_keys(tmp_path, partitioned_frame):
    actual = ss.score_files(tmp_path, "y", "p", by="g")
    row_counts = dict(partitioned_frame["g"].value_counts().iter_rows())
    assert {key: actual[key].n for key in actual} == row_counts | {"007": row_counts["007"] + 4}
    assert ss.score_files(tmp_path / "**", "y", "p").n == 304


def test_invalid_delta_log_raises(tmp_path, partitioned_frame):
    write_file(tmp_path / "_delta_log" / "0.json", "{}")
    with pytest.raises(ss.BadFile, match="Delta"):
        ss.score_files(tmp_path, "y", "p")


def test_literal_paths_and_glob_patterns_are_resolved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "run[1].csv", BASE_CSV)
    write_file(tmp_path / "run1.csv", "p,y\n0,9\n")
    assert ss.score_files("run[1].csv", "y", "p").n == 4
    assert [ss.score_files(name, "y", "p").n for name in ("run*.csv", ".", "./*", tmp_path.as_uri())] == [5] * 4
    with pytest.raises(FileNotFoundError):
        ss.score_files("none*.csv", "y", "p")


def test_data_files_resembling_ignored_names_are_read(tmp_path):
    for i, name in enumerate(("license_sales.csv", "_first.csv", "today.bak", "LICENSE.txt")):
        write_file(tmp_path / name, BASE_CSV.replace("5", str(i)))
    assert [ss.score_files(tmp_path / pattern, "y", "p").n for pattern in ("", "*.csv", "*.bak")] == [8, 8, 4]
    assert ss.score_files(sorted(tmp_path.glob("*.csv")), "y", "p").n == 8
    assert ss.score_files(tmp_path / "today.bak", "y", "p").n == 4


@pytest.fixture(params=["disk", "store"])
def count_rows(request, bucket):
    """A function that returns the number of rows scored for paths relative to the bucket."""
    root = bucket if request.param == "disk" else "s3://bucket"
    return lambda *names: ss.score_files([f"{root}/{name}" for name in names], "y", "p").n


def test_object_store_uris_are_read_without_exposing_password(bucket):
    write_file(bucket / "day=1" / "a.csv", BASE_CSV)
    make_prediction_frame(10).write_parquet(bucket / "b.parquet")
    actual = [ss.score_files(f"s3://key:secret@bucket{path}", "y", "p") for path in ("", "/*/*.csv", "/b.parquet")]
    assert [scores.n for scores in actual] == [14, 4, 10]
    assert "secret" not in str(actual[0].to_dict())
    assert "secret" not in get_cli_error("score", "s3://key:secret@bucket/none", *COLUMN_OPTIONS)


def test_invalid_uri_error_omits_password():
    assert "cret" not in get_cli_error("score", "nosuch://key:se/cret@bucket/a.csv", *COLUMN_OPTIONS)


def test_same_file_listed_twice_raises(tmp_path):
    data_path = write_file(tmp_path / "a.csv", BASE_CSV)
    os.link(data_path, tmp_path / "b.csv")
    for paths in ([data_path, data_path], [data_path, tmp_path / "b.csv"], [tmp_path]):
        with pytest.raises(ss.BadFile, match="counted twice"):
            ss.score_files(paths, "y", "p")


def test_merge_detects_hard_link(tmp_path):
    data_path = write_file(tmp_path / "a.csv", BASE_CSV)
    os.link(data_path, tmp_path / "b.csv")
    first = ss.score_files(data_path, "y", "p")
    with pytest.raises(ValueError, match="counted twice"):
        first.merge(ss.score_files(tmp_path / "b.csv", "y", "p"))


@pytest.mark.parametrize("metadata_path", [".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("names", ["", "t", "t/day=1", "t/**/*.parquet", "t/day=1/0.parquet t/day=1/1.parquet"])
def test_hudi_and_iceberg_tables_raise_for_each_path_form(bucket, count_rows, metadata_path, names):
    write_file(bucket / "t" / "day=1" / "_SUCCESS", "")
    for part_index in range(2):
        make_prediction_frame(10, part_index).write_parquet(bucket / "t" / "day=1" / f"{part_index}.parquet")
    write_file(bucket / "t" / "metadata" / "README.md", "no table yet")
    assert count_rows(*names.split(" ")) == 20
    write_file(bucket / "t" / metadata_path, "{}")
    with pytest.raises(ss.BadFile, match="bucket/t keeps deleted rows"):
        count_rows(*names.split(" "))


def test_spark_sink_reads_only_committed_files(bucket, count_rows, caplog):
    for part_index in range(4):
        write_file(bucket / "g=a" / f"part {part_index}.csv", "y,p\n" + f"1,{part_index}\n" * 10**part_index)
    for batch, part_index in {"0": 0, "9.compact": 1, "10": 2, ".11.tmp": 3}.items():  # part 0 has expired
        entry = {"path": f"hdfs://before/a/move/g=a/part%20{part_index}.csv", "action": "add"}
        write_file(bucket / "_spark_metadata" / batch, f"v1\n{json.dumps(entry)}")
    assert [count_rows(name) for name in ("", "g=a", "*/*.csv")] == [110] * 3
    assert count_rows("g=a/part 2.csv", "g=a/part 3.csv") == 100
    assert "part 3.csv' (not committed by Spark)" in caplog.messages[0]
    write_file(bucket / "_spark_metadata" / "10", "v1\n{")
    with pytest.raises(ss.BadFile, match="10 is corrupt"):
        count_rows("")


@pytest.mark.parametrize("name", ["a.parquet.bak", "a.csv.gz.tmp", "a.csv~", "a.csv._COPYING_", "_temporary/0/a.csv"])
def test_backup_and_temporary_files_are_ignored_and_logged(bucket, count_rows, caplog, name):
    write_file(bucket / "a.csv", BASE_CSV)
    write_file(bucket / name, "y,p\n1,9\n")
    for marker in ("_SUCCESS", ".a.csv.crc", "README.md"):
        write_file(bucket / marker, "no rows")
    shell_expansion = [path.name for path in bucket.glob("[!.]*")]
    assert [count_rows(""), count_rows("*"), count_rows(*shell_expansion), count_rows("a.csv", name)] == [4] * 4
    assert len(caplog.messages) == 4
    for message in caplog.messages:
        assert re.fullmatch(rf"Left out: '[^']*{re.escape(name.partition('/')[0])}' \([a-z ]+\)", message)


def test_rotated_logs_are_read_unless_they_contain_messages(bucket, count_rows, caplog):
    def encode_rows(p):
        return b'{"y": 1, "p": %d}\n' % p * 2

    write_file(bucket / "preds.log", encode_rows(0))
    write_file(bucket / "preds.log.1", encode_rows(1))
    write_file(bucket / "preds.log.2.gz", gzip.compress(encode_rows(2)))
    assert (count_rows(""), caplog.messages) == (6, [])
    write_file(bucket / "table.log", BASE_CSV)
    write_file(bucket / "train.log", "2024-01-01 12:00:00,123 INFO started\n")
    assert count_rows("") == 10
    assert "train.log' (a log of messages)" in caplog.text


def test_cli_reports_ignored_files_in_one_line(tmp_path):
    write_file(tmp_path / "a.csv", BASE_CSV)
    for i in range(7):
        write_file(tmp_path / f"{i}.bak", BASE_CSV)
    (line,) = start_cli_process("score", tmp_path, *COLUMN_OPTIONS, text=True).communicate()[1].splitlines()
    assert re.fullmatch(r"Left out: .*0\.bak.*, and 2 more", line)


def test_duplicate_files_are_detected_on_any_filesystem(bucket, count_rows):
    write_file(bucket / "a.csv", BASE_CSV)
    write_file(bucket / "a.csv.gz", gzip.compress(BASE_CSV.encode()))
    with pytest.raises(ss.BadFile, match=r"a\.csv and .*a\.csv\.gz start with the same rows.*--allow-overlap"):
        count_rows("")

"""Parquet and Arrow IPC files with the encodings and types that other writers produce."""

import datetime as dt
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cli import COLUMN_OPTIONS, start_cli_process, write_file
from support.text_samples import get_group_counts

import streamscore as ss


def make_keyed_table(keys):
    return pa.table({"y": [1, 2, 3, 4], "p": [1, 2, 3, 5], "g": keys})


def encode_ipc_stream(arrow_table):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, arrow_table.schema) as writer:
        writer.write_table(arrow_table)
    return sink.getvalue()


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_string_keys_are_read_in_each_parquet_encoding(tmp_path, encoding):
    table = make_keyed_table(list("aabc"))
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=False, column_encoding={"g": encoding})
    assert get_group_counts(ss.score_files(tmp_path, "y", "p", by="g")) == {"a": 2, "b": 1, "c": 1}


def test_int96_keys_outside_nanosecond_range_are_read(tmp_path):
    timestamps = [dt.datetime(9999, 12, 31, 1), dt.datetime(1, 1, 2), *[dt.datetime(2024, 1, 1, 0, 0, 0, 1)] * 2]
    table = make_keyed_table(timestamps)
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    expected = {f"{timestamp}+00:00": timestamps.count(timestamp) for timestamp in timestamps}
    assert get_group_counts(ss.score_files(tmp_path, "y", "p", by="g")) == expected


@pytest.mark.parametrize("key", [[1], {"a": 1}])
def test_nested_key_column_raises(tmp_path, key):
    table = make_keyed_table([key] * 4)
    pq.write_table(table, tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", write_file(tmp_path / "a.arrows", encode_ipc_stream(table))):
        with pytest.raises(ss.BadFile, match=r"column 'g': it has type (list|struct).* a scalar"):
            ss.score_files(path, "y", "p", by="g")


def encode_concatenated_streams():
    first = make_keyed_table(list("aabc"))
    tables = [first, first.select(["p", "y"]), first.rename_columns(["Y", "P", "G"])]
    return b"".join(map(encode_ipc_stream, tables))


def test_concatenated_ipc_streams_are_all_read(tmp_path):
    content = encode_concatenated_streams()
    output, _ = start_cli_process("score", "-", *COLUMN_OPTIONS, "--format", "json").communicate(content)
    assert [(row["n"], row["mse"]) for row in json.loads(output)] == [(12, 0.25)]
    assert ss.score_files(write_file(tmp_path / "a", gzip.compress(content)), "y", "p").n == 12


def test_text_after_ipc_stream_raises(tmp_path):
    content = encode_concatenated_streams()
    with pytest.raises(ss.BadFile, match="it is corrupt"):
        ss.score_files(write_file(tmp_path / "b", content + b"y,p\n1,1\n"), "y", "p")

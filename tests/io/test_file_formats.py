"""Every file format gives the same scores, with any thread count and executor."""

import decimal
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cli import CLI_COMMAND, COLUMN_OPTIONS, get_cli_error, get_cli_records, start_cli_process, write_file
from support.file_samples import BASE_CSV, FORMAT_WRITERS, make_prediction_frame
from support.oracle import assert_close, compute_exact_metrics

import streamscore as ss
from streamscore._execution.query_plan import QueryPlan
from streamscore._io import columnar, file_source, text_splits


@pytest.fixture
def small_splits(monkeypatch):
    monkeypatch.setattr(text_splits, "SPLIT_BYTES", 4000)
    monkeypatch.setattr(columnar, "_SPLIT_ROWS", 150)


@pytest.mark.parametrize("format_writer", FORMAT_WRITERS.values(), ids=FORMAT_WRITERS)
def test_format_is_detected_from_content(format_writer, tmp_path, small_splits, monkeypatch):
    frame = make_prediction_frame(900)
    format_writer(frame, tmp_path / "data")
    actual = ss.score_files(tmp_path / "data", "Y", ["p", "y"], weight="w", by="g")
    for key, rows in frame.partition_by("g", as_dict=True).items():
        values = actual[str(key[0])].result()
        expected = compute_exact_metrics(*rows["y", "p", "w"].to_numpy().T)
        assert_close({name: value[0] for name, value in values.items()}, expected)
        assert values["mse"][1] == 0
    monkeypatch.setenv("STREAMSCORE_THREADS", "1")
    assert ss.score_files(tmp_path / "data", "Y", ["p", "y"], weight="w", by="g").to_dict() == actual.to_dict()


@pytest.mark.parametrize("format_writer", FORMAT_WRITERS.values(), ids=FORMAT_WRITERS)
def test_unknown_column_error_lists_columns(format_writer, tmp_path, small_splits, monkeypatch):
    format_writer(make_prediction_frame(900), tmp_path / "data")
    monkeypatch.setenv("STREAMSCORE_THREADS", "1")
    with pytest.raises(ss.BadFile, match="no column 'q'; the columns are 'g', 'y', 'p', 'w'"):
        ss.score_files(tmp_path / "data", "y", "q")


@pytest.mark.parametrize("file_format", ["csv", "zstd", "jsonl", "ipc stream"])
def test_stdin_gives_same_output_as_file(file_format, tmp_path):
    FORMAT_WRITERS[file_format](make_prediction_frame(50), tmp_path / "data")
    output, _ = start_cli_process("score", "-", *COLUMN_OPTIONS).communicate((tmp_path / "data").read_bytes())
    assert output == start_cli_process("score", tmp_path / "data", *COLUMN_OPTIONS).communicate()[0] != b""


@pytest.mark.parametrize("file_format", ["parquet", "ipc", "ipc stream", "zstd"])
def test_truncated_file_raises(file_format, tmp_path):
    FORMAT_WRITERS[file_format](make_prediction_frame(5000), tmp_path / "data")
    os.truncate(tmp_path / "data", 30_001)
    assert "data: it " in get_cli_error("score", tmp_path / "data", *COLUMN_OPTIONS)


def write_mixed_type_parquet(directory):
    p = pa.array([decimal.Decimal("0.1")] * 400 + [None], pa.decimal128(20, 1))
    table = pa.table({"y": pa.array([3] * 401, pa.uint8()), "p": p, "t": ["1"] * 401})
    pq.write_table(table, directory / "a.parquet", row_group_size=100)


def test_parquet_decimal_and_unsigned_columns_are_read(tmp_path, small_splits):
    write_mixed_type_parquet(tmp_path)
    actual = ss.score_files(tmp_path, "y", "p", missing="skip")
    assert_close(actual.result(), compute_exact_metrics([3], [0.1]) | {"r2": np.nan})


def test_parquet_error_names_row_and_column(tmp_path, small_splits):
    write_mixed_type_parquet(tmp_path)
    with pytest.raises(ss.BadFile, match=r"a.parquet, row 401, column 'p': the value is missing"):
        ss.score_files(tmp_path, "y", "p")
    with pytest.raises(ss.BadFile, match="row 1, column 't': the value is text"):
        ss.score_files(tmp_path, "y", "t")


def test_exceeding_group_limit_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source.FileSource, "max_groups", 3)
    path = write_file(tmp_path / "a.csv", BASE_CSV)
    assert "over 3 groups" in get_cli_error("score", path, *COLUMN_OPTIONS, "--by", "y")


def test_process_pool_matches_local_run(tmp_path):
    for i, format_writer in enumerate(FORMAT_WRITERS.values()):
        format_writer(make_prediction_frame(150_000 if i in (0, 2) else 500, i), tmp_path / str(i))
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for paths in (tmp_path, tmp_path / "2", tmp_path / "5"):
            actual = ss.score_files(paths, "y", "p", by="g", executor=pool)
            assert actual.to_dict() == ss.score_files(paths, "y", "p", by="g").to_dict()
        with pytest.raises(ss.BadFile, match="line 3, column 'p'"):
            ss.score_files(write_file(tmp_path / "bad.csv", "y,p\n1,1\n1,x\n"), "y", "p", executor=pool)


@pytest.mark.parametrize(
    ("name", "true", "pred", "n", "mse", "r2"),
    [
        (
            "delaney",
            "measured log(solubility:mol/L)",
            "ESOL predicted log(solubility:mol/L)",
            1144,
            0.821752053321678,
            0.81287575577098,
        ),
        ("solubility_comparison", "LogS exp (mol/L)", "Weave", 56, 2.04101785714286, 0.258649558729241),
    ],
)
def test_solubility_scores_match_reference_values(reference_data, name, true, pred, n, mse, r2):
    path = reference_data / "solubility" / f"{name}.csv"
    (actual,) = get_cli_records("score", path, "--true", true, "--pred", pred, "--metrics", "mse,r2")
    expected_metrics = {"mse": pytest.approx(mse, abs=1e-14), "r2": pytest.approx(r2, abs=1e-14)}
    assert actual == {"pred": pred, "n": n, "skipped": 0, **expected_metrics}


def test_file_scoring_does_not_import_pandas(tmp_path):
    frame = make_prediction_frame(10).with_columns(pl.col("g").cast(str))
    frame = frame.with_columns(ts=pl.datetime(2026, 4, 1, time_unit="ns", time_zone="UTC"))
    for offset, file_format in enumerate(("csv", "parquet")):
        FORMAT_WRITERS[file_format](frame[offset:], tmp_path / file_format)
    command = [CLI_COMMAND[0], "-X", "importtime", *CLI_COMMAND[1:], "score", tmp_path, *COLUMN_OPTIONS, "--by", "g"]
    assert " pandas\n" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("options", [[], ["--by", "g"], ["--window", "5"], ["--pred", "y", "--compare"]], ids=str)
def test_skipping_every_row_raises(options, tmp_path):
    data_path = write_file(tmp_path / "a.csv", "g,y,p\na,1,\nb,,2\n")
    error = get_cli_error("score", data_path, *COLUMN_OPTIONS, "--skip-missing", *options)
    assert "a.csv has no rows to score" in error


@pytest.mark.parametrize("memory_error", [MemoryError(), pa.ArrowMemoryError("malloc of size 64 failed")], ids=repr)
def test_memory_error_is_reported_as_out_of_memory(memory_error, tmp_path, monkeypatch):
    def raise_memory_error(*arguments, **options):
        raise memory_error

    make_prediction_frame(10).write_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(QueryPlan, "add_batch", raise_memory_error)
    with pytest.raises(ss.BadFile, match=r"a.parquet: out of memory"):
        ss.score_files(tmp_path, "y", "p")

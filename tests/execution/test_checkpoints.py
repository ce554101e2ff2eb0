"""A run with a checkpoint skips completed input and never returns a stale result."""

import os
import sqlite3
import subprocess
import sys

import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, write_file
from support.file_samples import BASE_CSV, FORMAT_WRITERS, make_prediction_frame

import streamscore as ss
from streamscore._io import formats


@pytest.fixture
def opened_files(monkeypatch):
    names, original_function = [], formats.iter_splits
    monkeypatch.setattr(
        formats,
        "iter_splits",
        lambda source, *arguments: names.append(source.name[-5:]) or original_function(source, *arguments),
    )
    return names


def test_checkpoint_rereads_only_new_or_invalidated_files(tmp_path, opened_files):
    def assert_files_read(expected_files, pred="p", **options):
        opened_files.clear()
        resumed = ss.score_files(tmp_path, "y", pred, checkpoint=tmp_path / "progress", **options)
        assert sorted(opened_files) == expected_files
        assert resumed.to_dict() == ss.score_files(tmp_path, "y", pred, **options).to_dict()

    for name in "ac":
        make_prediction_frame(50, ord(name)).write_csv(tmp_path / f"{name}.csv")
    assert_files_read(["a.csv", "c.csv"])
    assert_files_read([])
    write_file(tmp_path / "b.csv", BASE_CSV)
    assert_files_read(["b.csv"])
    original_stat = (tmp_path / "b.csv").stat()
    write_file(tmp_path / "b.csv", BASE_CSV.replace("5", "6"))
    os.utime(tmp_path / "b.csv", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert_files_read(["b.csv"])
    (tmp_path / "a.csv").unlink()
    assert_files_read([])
    for options in ({"pred": ["p", "y"]}, {"missing": "skip"}, {"by": "y"}, {"decimal": "."}, {"weight": "y"}):
        assert_files_read(["b.csv", "c.csv"], **options)
    with sqlite3.connect(tmp_path / "progress") as database:
        database.execute("UPDATE files SET progress = CAST(replace(progress, '4', '5') AS BLOB)")
    database.close()
    assert_files_read(["b.csv", "c.csv"])


def test_checkpoint_does_not_overwrite_unrelated_file(tmp_path):
    data_path, notes_path = (
        write_file(tmp_path / "a.csv", BASE_CSV),
        write_file(tmp_path / "notes.txt", "precious " * 50),
    )
    assert "as a checkpoint" in get_cli_error("score", data_path, *COLUMN_OPTIONS, "--checkpoint", notes_path)
    assert notes_path.read_text() == "precious " * 50


SIGKILL_SCRIPT = """
import os, signal, sys
from streamscore.cli import main
from streamscore._execution import checkpoint, executor
from streamscore._io import columnar, text_splits
text_splits.SPLIT_BYTES, columnar._SPLIT_ROWS = 4000, 150
checkpoint._MIN_COMMIT_INTERVAL = checkpoint._COMMIT_INTERVAL_MULTIPLIER = 0
add, calls = executor.Progress.add_split_result, []
def add_until_killed(*arguments):
    calls.append(add(*arguments))
    if len(calls) == int(os.environ["SPLIT_LIMIT"]):
        os.kill(os.getpid(), signal.SIGKILL)
executor.Progress.add_split_result = add_until_killed
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("file_format", "extra_options"),
    [("csv", []), ("gzip", ["--intervals"]), ("parquet", ["--metrics", "r2,median_ae"])],
)
def test_killed_run_resumes_to_identical_output(file_format, extra_options, tmp_path):
    FORMAT_WRITERS[file_format](make_prediction_frame(1500), tmp_path / "data")

    def run_until_killed(split_limit, *options):
        command = [
            sys.executable,
            "-c",
            SIGKILL_SCRIPT,
            "score",
            tmp_path / "data",
            *COLUMN_OPTIONS,
            "--by",
            "g",
            "--format",
            "json",
        ]
        return subprocess.run(
            [*command, *extra_options, *options],
            env=os.environ | {"SPLIT_LIMIT": str(split_limit)},
            capture_output=True,
        )

    runs = [run_until_killed(7, "--checkpoint", tmp_path / "progress")]
    while runs[-1].returncode == -9 and len(runs) < 8:
        runs.append(run_until_killed(7, "--checkpoint", tmp_path / "progress"))
    assert len(runs) > 1
    assert runs[-1].stdout == run_until_killed(0).stdout != b""

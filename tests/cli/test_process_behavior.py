"""The CLI as a process: closed streams, write failures, SIGINT and concurrent saves."""

import json
import os
import stat
import subprocess
import sys

import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, run_cli, start_cli_process, write_file
from support.file_samples import BASE_CSV

import streamscore as ss

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and file descriptors")


def run_process(*arguments, **options):
    process = start_cli_process(*arguments, text=True, **options)
    stdout, stderr = process.communicate()
    return process.returncode, stdout, stderr


def test_concurrent_merges_into_one_file_are_serialized(tmp_path):
    total_path, *day_paths = state_paths = [tmp_path / f"{day}.json" for day in range(7)]
    for day, state_path in enumerate(state_paths):
        ss.score_files(write_file(tmp_path / f"{day}.csv", f"y,p\n{day},1\n"), "y", "p").save(state_path)
    for process in [start_cli_process("merge", total_path, path, "--save", total_path) for path in day_paths]:
        assert (process.communicate()[1], process.returncode) == (b"", 0)
    assert ss.load(total_path).n == ss.score_files(tmp_path, "y", "p").n == 7


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", [["metrics", "--format", "json"], ["metrics", "--format", "csv"], ["--help"]])
def test_output_write_failure_is_reported(tmp_path, unbuffered, arguments):
    import resource

    with open(tmp_path / "output", "wb") as output:
        assert run_process(
            *arguments,
            stdout=output,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        ) == (1, None, "Error: File too large\n")


def test_closed_standard_streams_are_handled(tmp_path):
    def run_with_closed_descriptor(descriptor, name, *options):
        return run_process("score", name, *COLUMN_OPTIONS, *options, preexec_fn=lambda: os.close(descriptor))

    data_path, state_path = write_file(tmp_path / "a.csv", BASE_CSV), tmp_path / "state.json"
    assert run_with_closed_descriptor(0, "-") == (1, "", "Error: standard input is closed\n")
    assert run_with_closed_descriptor(1, data_path, "--save", state_path) == (
        1,
        "",
        "Error: standard output is closed\n",
    )
    assert ss.load(state_path).n == 4
    assert (
        run_with_closed_descriptor(0, data_path)
        == run_with_closed_descriptor(2, data_path)
        == (0, run_cli("score", data_path, *COLUMN_OPTIONS), "")
    )
    assert run_with_closed_descriptor(2, tmp_path / "none.csv") == (1, "", "")


SIGINT_SCRIPT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module = sys.argv.pop(1)
sys.addaudithook(lambda event, details: event == "import" and details[0] == module and signal.raise_signal(2))
from streamscore.__main__ import run_cli
run_cli()
"""


@pytest.mark.parametrize("module", ["click", "numpy", "pyarrow"])
def test_sigint_during_startup_exits_cleanly(tmp_path, module):
    command = [
        sys.executable,
        "-c",
        SIGINT_SCRIPT,
        module,
        "score",
        write_file(tmp_path / "a.csv", BASE_CSV),
        *COLUMN_OPTIONS,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (130, "", "Interrupted.\n")


@pytest.mark.parametrize("value", [10**400, 1e300])
@pytest.mark.parametrize("field", ["n_features", "count"])
def test_out_of_range_number_in_state_is_rejected(tmp_path, field, value):
    scores = ss.Accumulator(n_features=1)
    scores.update_many([1, 2, 3], [1, 2, 4])
    state = scores.to_dict()
    if field == "count":
        state["summaries"][0][0] = value
    else:
        state["settings"][field] = value
    assert "a.json is damaged" in get_cli_error("merge", write_file(tmp_path / "a.json", json.dumps(state)))


def test_save_syncs_directory_after_rename(tmp_path, monkeypatch):
    fsync_calls, state_path = [], tmp_path / "a.json"
    monkeypatch.setattr(
        os,
        "fsync",
        lambda descriptor: fsync_calls.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), state_path.exists())),
    )
    ss.Accumulator().save(state_path)
    assert fsync_calls == [(False, False), (True, True)]

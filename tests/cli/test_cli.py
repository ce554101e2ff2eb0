"""The `score`, `merge` and `metrics` commands."""

import csv
import io
import json
import os
import select
import signal
import sys
import time

import pytest
from matplotlib import image
from support.cli import COLUMN_OPTIONS, get_cli_error, get_cli_records, run_cli, start_cli_process, write_file

import streamscore as ss

CSV_TEXT = "y,p,q,g\n1,1,1,10\n2,2,2,10\n3,3,3,9\n4,5,4,9\n"
SPECIAL_KEYS_CSV = "y,p,g\n1,1,=1+1\n1,1,@x\n1,1,-5\n1,1,007\n1,1,\x1b[2J\n"


@pytest.fixture
def data_path(tmp_path):
    return write_file(tmp_path / "data.csv", CSV_TEXT)


def test_json_output_has_one_record_per_group_and_prediction(data_path):
    assert get_cli_records("score", data_path, *COLUMN_OPTIONS, "--metrics", "mse,r2") == [
        {"pred": "p", "n": 4, "skipped": 0, "mse": 0.25, "r2": 0.8}
    ]
    actual = get_cli_records(
        "score", data_path, *COLUMN_OPTIONS, "--pred", "q", "--by", "g", "--metrics", "mse,rse", "--n-features", 1
    )
    assert [(record["group"], record["pred"], record["mse"], record["rse"]) for record in actual] == [
        ({"g": "9"}, "p", 0.5, None),
        ({"g": "9"}, "q", 0, None),
        ({"g": "10"}, "p", 0, None),
        ({"g": "10"}, "q", 0, None),
    ]


def test_table_output_shows_skipped_count_and_undefined_reason(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p\n1,2\n1,\n1,4\n")
    assert run_cli("score", path, *COLUMN_OPTIONS, "--metrics", "mse,r2", "--skip-missing").splitlines() == [
        "pred  n  skipped  mse         r2  why undefined",
        "p     2        1    5  undefined  r2: the target is constant",
    ]


def test_csv_output_escapes_formula_keys(tmp_path):
    path = write_file(tmp_path / "a.csv", SPECIAL_KEYS_CSV)
    rows = csv.DictReader(io.StringIO(run_cli("score", path, *COLUMN_OPTIONS, "--by", "g", "--format", "csv")))
    assert {row["g"] for row in rows} == {"'=1+1", "'@x", "-5", "007", "\x1b[2J"}


def test_terminal_output_escapes_control_characters(tmp_path):
    path = write_file(tmp_path / "a.csv", SPECIAL_KEYS_CSV)
    assert "\\x1b[2J" in run_cli("score", path, *COLUMN_OPTIONS, "--by", "g")
    assert "\x1b" not in get_cli_error("score", path, "--true", "y", "--pred", "g") + get_cli_error(
        "score", "\x1b[2J", *COLUMN_OPTIONS
    )


@pytest.mark.parametrize("options", [[], ["--by", "g"], ["--pred", "q"]])
def test_merge_covers_each_saved_partition_exactly_once(data_path, tmp_path, options):
    header, *rows = CSV_TEXT.splitlines(keepends=True)
    for i in (0, 1):
        run_cli(
            "score",
            write_file(tmp_path / f"{i}.csv", header + "".join(rows[i::2])),
            *COLUMN_OPTIONS,
            *options,
            "--save",
            tmp_path / f"{i}.json",
        )
    merged = get_cli_records("merge", tmp_path / "0.json", tmp_path / "1.json", "--save", tmp_path / "all.json")
    assert merged == get_cli_records("score", data_path, *COLUMN_OPTIONS, *options)
    assert "both cover" in get_cli_error("merge", tmp_path / "all.json", tmp_path / "1.json")
    assert "named twice" in get_cli_error("merge", tmp_path / "1.json", tmp_path / "1.json")


def test_merge_rejects_states_of_different_columns(data_path, tmp_path):
    run_cli("score", data_path, *COLUMN_OPTIONS, "--save", tmp_path / "p.json")
    run_cli(
        "score", write_file(tmp_path / "b.csv", CSV_TEXT), "--true", "y", "--pred", "q", "--save", tmp_path / "q.json"
    )
    assert "different columns" in get_cli_error("merge", tmp_path / "p.json", tmp_path / "q.json")


@pytest.mark.parametrize("option", ["--save", "--plot", "--checkpoint"])
def test_output_option_does_not_overwrite_input(data_path, tmp_path, option):
    assert "also an input" in get_cli_error("score", tmp_path, *COLUMN_OPTIONS, option, data_path)
    (tmp_path / "link.png").symlink_to(data_path)
    assert "also an input" in get_cli_error("score", data_path, *COLUMN_OPTIONS, option, tmp_path / "link.png")
    assert data_path.read_text() == CSV_TEXT


def test_merge_does_not_overwrite_data_file(data_path, tmp_path):
    ss.Accumulator().save(tmp_path / "a.json")
    assert "is not a saved streamscore state" in get_cli_error("merge", tmp_path / "a.json", "--save", data_path)
    assert data_path.read_text() == CSV_TEXT


def test_outputs_in_input_directory_are_not_read_as_data(data_path, tmp_path):
    command = (
        "score",
        tmp_path,
        *COLUMN_OPTIONS,
        "--save",
        tmp_path / "state.json",
        "--checkpoint",
        tmp_path / "progress",
    )
    assert run_cli(*command) == run_cli(*command)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metrics", "rmes"], "did you mean 'rmse'"),
        (["--metrics", "rse"], "--n-features"),
        (["--window", "5", "--half-life", "5"], "cannot be used together"),
        (["--window", "5", "--by", "g"], "cannot be used together"),
        (["--half-life", "0"], "half_life must be"),
        (["--plot", "picture.bmp"], "must end in .png"),
        (["--save", "no/such/directory.json"], "an existing directory"),
        (["--encoding", "klingon"], "unknown encoding"),
        (["missing.csv"], "missing.csv: No such file"),
    ],
)
def test_invalid_option_reports_error(data_path, options, message):
    assert message in get_cli_error("score", data_path, *COLUMN_OPTIONS, *options)


def test_metrics_command_lists_metrics():
    assert {"mse", "r2", "rse"} <= {record["name"] for record in get_cli_records("metrics")}
    assert "residual standard error" in run_cli("metrics")


def test_every_option_prints_windowed_values(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p\n0,1\n0,\n0,2\n0,4\n0,6\n")
    options = "score", path, *COLUMN_OPTIONS, "--metrics", "mae", "--skip-missing"
    assert (
        run_cli(*options, "--every", 2, "--window", 2, "--format", "csv")
        == "row,pred,skipped,mae\n2,p,1,1.0\n4,p,1,3.0\n5,p,1,5.0\n"
    )


def test_window_and_half_life_options_apply_to_final_value(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p\n0,1\n0,\n0,2\n0,4\n0,6\n")
    options = "score", path, *COLUMN_OPTIONS, "--metrics", "mae", "--skip-missing"
    assert get_cli_records(*options, "--window", 2)[0]["mae"] == 5
    assert get_cli_records(*options, "--half-life", 1)[0]["mae"] == pytest.approx((1 + 4 + 16 + 48) / 15, rel=1e-15)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("lines", [["y;p\n0;0,5\n", "0;1,125\n"], ['{"y":0,"p":0.5}\n', '{"y":0,"p":1.125}\n']])
def test_live_mode_prints_each_row_until_sigint(lines):
    options = "--metrics", "mae", "--every", 1, "--window", 1, "--format", "json"
    with start_cli_process(
        "score",
        "-",
        *COLUMN_OPTIONS,
        *options,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        for row, (line, mae) in enumerate(zip(lines, [0.5, 1.125], strict=True), 1):
            process.stdin.write(line)
            process.stdin.flush()
            assert json.loads(process.stdout.readline()) == {"row": row, "pred": "p", "mae": mae}
        time.sleep(0.5)  # Python misses a signal delivered just before a blocking read starts
        process.send_signal(signal.SIGINT)
        assert (process.wait(timeout=60), process.stderr.read()) == (130, "Interrupted.\n")


def test_broken_pipe_prints_no_error(tmp_path):
    with start_cli_process(
        "score", write_file(tmp_path / "a.csv", "y,p\n" + "1,2\n" * 100_000), *COLUMN_OPTIONS, "--every", 1
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_bar_is_shown_on_terminal(tmp_path):
    import termios

    controller_fd, terminal_fd = os.openpty()
    termios.tcsetwinsize(terminal_fd, (24, 100))
    with start_cli_process("score", "-", *COLUMN_OPTIONS, stderr=terminal_fd) as process:
        process.stdin.write(b"y,p\n")
        terminal_output = b""
        for _ in range(200):
            process.stdin.write(b"1,2\n" * 1_000_000)
            terminal_output += os.read(controller_fd, 1000) if select.select([controller_fd], [], [], 0)[0] else b""
            if b"B/s" in terminal_output:
                break
        process.communicate()
    assert b"B/s" in terminal_output


@pytest.mark.parametrize("options", [["--by", "g"], ["--window", 2], []])
def test_plot_draws_each_prediction(tmp_path, options):
    path = write_file(tmp_path / "a.csv", CSV_TEXT + "1,1,1,$\\bad{$\n")
    run_cli("score", path, *COLUMN_OPTIONS, "--pred", "q", *options, "--plot", tmp_path / "a.png")
    pixels = (image.imread(tmp_path / "a.png")[..., :3] * 255).round().reshape(-1, 3)
    for color in ([31, 119, 180], [255, 127, 14]):  # one for each prediction
        assert (pixels == color).all(axis=1).sum() > 50


@pytest.mark.parametrize("command", ["score", "merge"])
def test_help_lists_examples_option_groups_and_exit_codes(command):
    help_text = run_cli(command, "--help")
    assert help_text.partition("--fail-if RULE")[0].count(f"  streamscore {command} ") == 3
    ungrouped_options, exit_codes = help_text.partition("Other:\n")[2].split("Exit codes:\n")
    assert ungrouped_options.split() == ["-h,", "--help", "Show", "this", "message", "and", "exit."]
    assert [line.split()[0] for line in exit_codes.splitlines()] == ["0", "1", "2", "3", "130"]


def test_score_command_does_not_import_unused_libraries(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p,g\n" + "".join(f"0,{i},{i}\n" for i in range(5000)))
    options = "--by", "g", "--format", "csv"
    with start_cli_process(
        "score", path, *COLUMN_OPTIONS, *options, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, text=True
    ) as process:
        imported_modules = {line.split()[-1] for line in process.communicate()[1].splitlines()}
    assert (process.returncode, imported_modules & {"numpy", "pandas", "scipy", "jinja2", "matplotlib"}) == (
        0,
        {"numpy"},
    )

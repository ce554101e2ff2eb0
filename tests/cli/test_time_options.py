"""The --time, --step and --tz options."""

import json
import re

import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, get_cli_records, run_cli, start_cli_process, write_file
from support.time_samples import make_events

import streamscore as ss

HOURLY_OPTIONS = [*COLUMN_OPTIONS, "--time", "ts", "--step", "1h", "--metrics", "mae"]
OUT_OF_ORDER_CSV = """ts,y,p
2024-01-01 10:10,1,0
2024-01-01 11:10,3,0
2024-01-01 10:20,5,0
2024-01-01 10:30,6,0
2024-01-01 13:00,7,0
"""


def extract_hourly_values(output_records):
    return [(record["group"]["time"][11:13], record["n"], record["mae"]) for record in output_records]


def test_step_and_window_options_aggregate_time_buckets(tmp_path):
    path = write_file(tmp_path / "a.csv", OUT_OF_ORDER_CSV)
    assert extract_hourly_values(get_cli_records("score", path, *HOURLY_OPTIONS)) == [
        ("10", 3, 4),
        ("11", 1, 3),
        ("13", 1, 7),
    ]
    assert extract_hourly_values(get_cli_records("score", path, *HOURLY_OPTIONS, "--window", "3h")) == [
        ("10", 3, 4),
        ("11", 4, 3.75),
        ("13", 2, 5),
    ]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ([], [("10", 1, 1), ("11", 1, 3), ("10", 3, 4), ("13", 1, 7)]),
        (["--window", "2h"], [("10", 1, 1), ("11", 2, 2), ("10", 3, 4), ("11", 4, 3.75), ("13", 1, 7)]),
    ],
)
def test_every_option_prints_changed_buckets(tmp_path, window, expected):
    arguments = ["score", write_file(tmp_path / "a.csv", OUT_OF_ORDER_CSV), *HOURLY_OPTIONS, "--every", 2, *window]
    assert extract_hourly_values(map(json.loads, run_cli(*arguments, "--format", "json").splitlines())) == expected
    assert (
        len(run_cli(*arguments).splitlines())
        == len(run_cli(*arguments, "--format", "csv").splitlines())
        == len(expected) + 1
    )


def test_open_stdin_yields_buckets_without_importing_pandas(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    with start_cli_process(
        "score", "-", *HOURLY_OPTIONS, "--every", 1, "--format", "json", "--tz", "Asia/Kolkata"
    ) as process:
        process.stdin.write(b"ts,y,p\n2024-01-01T10:10Z,1,0\n")
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["group"] == {"time": "2024-01-01 15:00:00+05:30"}
        _, import_log = process.communicate(b"2024-01-01 10:20:00 UTC,1,0\n1704103800,1,0\n")
    assert (process.returncode, b"pyarrow" in import_log, b" pandas" in import_log) == (0, True, False)


def test_merge_coarsens_step_and_plots_timeline(tmp_path):
    frame = make_events()
    frame[:1000].to_csv(tmp_path / "a.csv")
    frame[1000:].to_parquet(tmp_path / "b.parquet")
    options = [*COLUMN_OPTIONS, "--time", "ts", "--by", "shop"]
    run_cli(
        "score",
        tmp_path / "a.csv",
        *options,
        "--step",
        "1h",
        "--save",
        tmp_path / "a.json",
        "--plot",
        tmp_path / "a.png",
    )
    run_cli("score", tmp_path / "b.parquet", *options, "--step", "5min", "--save", tmp_path / "b.json")
    state_paths = tmp_path / "a.json", tmp_path / "b.json"
    assert "merge --step" in get_cli_error("merge", *state_paths)
    actual = get_cli_records(
        "merge", *state_paths, "--step", "1d", "--tz", "Europe/Berlin", "--plot", tmp_path / "all.svg"
    )
    assert [record["n"] for record in actual] == list(frame.groupby(["shop", frame.ts.dt.date]).size())
    assert "north, p" in (tmp_path / "all.svg").read_text()


def test_partition_key_supplies_timestamp_with_checkpoint(tmp_path):
    for day in (1, 2):
        write_file(tmp_path / "log" / f"ts=2024-01-0{day}" / "part.csv", f"y,p\n{day},0\n")
    for _ in range(2):
        monthly = ss.score(tmp_path / "log", "y", "p", time="ts", step="1mo", checkpoint=tmp_path / "saved.db")
        assert list(monthly.table()["mae"]) == [1.5]


@pytest.mark.parametrize(
    ("field", "options", "message"),
    [
        ("03/04/2026", [], r"line 7, column 'ts'.*--time-format"),
        ("12345", [], r"line 7, column 'ts'.*unit is unclear.*--time-format"),
        ("2024-01-01T10:00Z", [], r"line 7, column 'ts'.*has a time zone"),
        ("", [], r"line 7, column 'ts'.*--skip-missing"),
        ("2024-01-01", ["--tz", "Europe/Berlin"], r"line 2, column 'ts'.*no time zone to convert from"),
        ("2024-01-01", ["--window", "100"], "window must be a duration"),
        ("2024-01-01", ["--half-life", "100"], "cannot be used together"),
    ],
)
def test_time_errors_name_location_and_option(tmp_path, field, options, message):
    assert re.search(
        message,
        get_cli_error(
            "score", write_file(tmp_path / "a.csv", f"{OUT_OF_ORDER_CSV}{field},1,0\n"), *HOURLY_OPTIONS, *options
        ),
    )

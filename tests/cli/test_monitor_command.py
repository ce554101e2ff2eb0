"""The `monitor` command, `merge --last`, and what `score --every` shares with them."""

import json
import signal
import sys
import time

import pandas as pd
import pytest
from support.cli import (
    COLUMN_OPTIONS,
    get_cli_error,
    get_cli_records,
    invoke_cli,
    run_cli,
    start_cli_process,
    wait_until,
    write_file,
)
from support.event_samples import MONITOR_OPTIONS, add_events, format_lines, get_counts, make_events

import streamscore as ss

EVENTS = make_events(6000, change_row=4000)
OPTIONS = *MONITOR_OPTIONS, "--by", "shop", "--label-timeout", "4h", "--retention", "2d"
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def assert_state_matches(path, events=EVENTS):
    expected = ss.Monitor(["mae", "rmse", "bias"], "1h", "shop", label_timeout="4h", retention="2d", models="p")
    actual, expected = ss.load(path), add_events(expected, events)
    assert (get_counts(actual), list(actual.table())) == (get_counts(expected), list(expected.table()))
    assert actual.get_alerts() == expected.get_alerts()


def format_nested_lines(events):
    return format_lines(
        {"ID": e["id"], "Shop": e.get("shop"), "p": e.get("p"), "y": str(e.get("y", "NA")), "out": e} for e in events
    )


LOG_FORMATS = {
    "JSON Lines": (format_lines, ()),
    "BOM, CRLF and blank lines": (lambda events: "\ufeff" + format_lines(events).replace("\n", "\r\n\r\n"), ()),
    "CSV": (lambda events: pd.DataFrame(events, columns=["id", "ts", "shop", "p", "y"]).to_csv(index=False), ()),
    "semicolons": (
        lambda events: pd.DataFrame(events).rename(columns=str.upper).to_csv(index=False, sep=";") + ";;;;\n",
        (),
    ),
    "nested fields": (format_nested_lines, ("--time", "out.ts")),
}


@pytest.mark.parametrize("name", LOG_FORMATS)
def test_growing_log_is_read_once_over_several_runs(name, tmp_path):
    format_events, extra_options = LOG_FORMATS[name]
    text, outputs = format_events(EVENTS), []
    for stop in (len(text) // 3, len(text) // 3, len(text) * 3 // 4, len(text)):
        path = write_file(tmp_path / "events.log", text[:stop])
        outputs += run_cli("monitor", path, *OPTIONS, *extra_options, "--state", tmp_path / "state.json").splitlines()
    assert_state_matches(tmp_path / "state.json")
    assert list(map(json.loads, outputs)) == [
        alert.to_dict() for alert in ss.load(tmp_path / "state.json").get_alerts()
    ]
    assert len(outputs) == 4


def test_malformed_lines_are_named_and_lose_no_state(tmp_path):
    bad_lines = {
        '{"id": "a", "p": ': "not valid JSON",
        "[1]": "neither a JSON object nor a CSV header",
        '{"id": "a", "p": "high", "ts": "2026-01-01"}': "'p' is text",
        '{"id": "a", "p": 1, "ts": "noon"}': "'ts' ('noon') is not an ISO time",
        '{"id": "a", "p": 1}': "'ts'",
        '{"y": 1}': "'id' is missing",
        '{"id": [1], "y": 1}': "not a list",
        '{"id": "a", "y": {}}': "'y' is of type dict",
        '{"id": "a", "y": Infinity}': "'y' is infinite",
        '{"id": "a"}': "neither 'p' nor 'y'",
        '{"id": "a", "y": "\\u001b[2J"}': r"\x1b[2J",
        '{"a":' * 100_000: "nested too deeply",
    }
    lines = format_lines(EVENTS).splitlines()
    path = write_file(tmp_path / "events.log", "\n".join([*lines[:3000], *bad_lines, *lines[3000:]]))
    exit_code, _, errors = invoke_cli("monitor", path, *OPTIONS, "--state", tmp_path / "state.json")
    for number, (message, error) in enumerate(zip(bad_lines.values(), errors, strict=False), 3001):
        assert (f"events.log, line {number}: " in error, message in error) == (True, True), error
    assert (exit_code, errors[-1]) == (1, "Error: 12 malformed line(s) were left out")
    assert_state_matches(tmp_path / "state.json")


def test_complete_rows_long_ids_and_several_models(tmp_path):
    events = [{"id": 10**30 + row, "ts": 1.77e9, "p": 1, "q": 4, "y": 2, "w": 1 + row} for row in range(3)]
    path = write_file(tmp_path / "events.log", format_lines([*events, {"note": "started"}]))
    run_cli(
        "monitor",
        path,
        *MONITOR_OPTIONS,
        "--pred",
        "q",
        "--weight",
        "w",
        "--skip-missing",
        "--state",
        tmp_path / "s.json",
    )
    assert [(row["pred"], row["n"], row["mae"]) for row in get_cli_records("merge", tmp_path / "s.json")] == [
        ("p", 3, 1),
        ("q", 3, 2),
    ]


def test_state_is_never_replaced_by_another_kind(tmp_path):
    path, state = write_file(tmp_path / "events.log", format_lines(EVENTS[:50])), tmp_path / "state.json"
    run_cli("monitor", path, *OPTIONS, "--state", state)
    saved = state.read_bytes()
    assert "has --step '1h', not '1d'" in get_cli_error("monitor", path, *OPTIONS, "--step", "1d", "--state", state)
    assert "has --time 'ts', not 'tz'" in get_cli_error("monitor", path, *OPTIONS, "--time", "tz", "--state", state)
    assert "would be replaced" in get_cli_error("merge", state, "--save", state)
    assert "not a saved streamscore state" in get_cli_error("monitor", path, *OPTIONS, "--state", path)
    assert "must end in .prom" in get_cli_error("monitor", path, *OPTIONS, "--textfile", state)
    assert state.read_bytes() == saved
    ss.Accumulator().save(state)
    assert "not of a monitor" in get_cli_error("monitor", path, *OPTIONS, "--state", state)


def get_event_count(path):
    return ss.load(path).event_count if path.exists() else 0


@needs_signals
def test_kills_and_rotations_lose_and_repeat_nothing(tmp_path):
    path, state, lines = tmp_path / "events.log", tmp_path / "state.json", format_lines(EVENTS).splitlines(True)
    path.touch()
    alerts, parts = set(), [lines[start : start + 1500] for start in range(0, len(lines), 1500)]
    for index, part in enumerate(parts):
        with start_cli_process(
            "monitor", path, "--follow", *OPTIONS, "--state", state, "--save-interval", "20ms"
        ) as process:
            with open(path, "a") as file:
                file.writelines(part[:700])
                file.flush()
                wait_until(lambda index=index: get_event_count(state) >= 1500 * index + min(700, len(parts[index])))
                file.writelines(part[700:])
            path.rename(tmp_path / f"events.log-2026010{index + 1}")
            path.touch()
            time.sleep(0.04 * index)
            process.kill()
            alerts |= set(process.stdout.read().decode().splitlines())
    alerts |= set(run_cli("monitor", path, *OPTIONS, "--state", state).splitlines())
    assert_state_matches(state)
    assert sorted(json.loads(alert)["number"] for alert in alerts) == [1, 2, 3, 4]


@needs_signals
def test_sigterm_saves_the_events_of_a_pipe_and_the_state_is_locked(tmp_path):
    state = tmp_path / "state.json"
    with start_cli_process("monitor", "-", *OPTIONS, "--state", state, "--save-interval", "1h") as process:
        process.stdin.write((format_lines(EVENTS[:500]) + "malformed\n").encode())
        process.stdin.flush()
        assert b"<stdin>, line 501" in process.stderr.readline()
        assert "in use by another command" in get_cli_error("monitor", "-", *OPTIONS, "--state", state)
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    assert_state_matches(state, EVENTS[:500])


@needs_signals
@pytest.mark.parametrize("options", [(), ("--window", 5), ("--by", "y")])
def test_score_every_saves_an_idle_pipe_on_the_timer(options, tmp_path):
    state = tmp_path / "state.json"
    with start_cli_process(
        "score", "-", *COLUMN_OPTIONS, *options, "--every", 2, "--save", state, "--save-interval", "20ms"
    ) as process:
        process.stdin.write(b"y,p\n1,2\n1,4\n1,6\n")
        process.stdin.flush()
        wait_until(state.exists)
        process.kill()
    assert [(row["pred"], row["n"], row["mae"]) for row in ss.load(state).table()] == [("p", 3, 3)]


@pytest.mark.parametrize("options", [(), ("--by", "y"), ("--time", "t", "--step", "1d"), ("--intervals",)])
def test_score_every_compares_with_a_reference(options, tmp_path):
    ss.score({"y": [1, 1], "p": [3, 3]}, "y", "p", by="y", metrics="mae").save(tmp_path / "was.json")
    path = write_file(tmp_path / "a.csv", "y,p,t\n" + "".join(f"1,{p},2026-01-01\n" for p in (2, 2, 8, 8)))
    command = (
        "score",
        path,
        *COLUMN_OPTIONS,
        *options,
        "--metrics",
        "mae",
        "--every",
        2,
        "--against",
        tmp_path / "was.json",
    )
    exit_code, output, errors = invoke_cli(*command, "--format", "json", "--fail-if", "mae>+50%")
    assert [(record["mae"], record["mae_was"]) for record in map(json.loads, output.splitlines())] == [(1, 2), (4, 2)]
    assert (exit_code, len(errors)) == (3, 1)


def test_merge_last_gates_on_the_recent_buckets_alone(tmp_path):
    for name, days, error in [("old", [1, 2], 9), ("new", [3, 4], 1)]:
        timeline = ss.Timeline("mae", step="1h", by="shop")
        timeline.update_many([0] * 2, [error] * 2, t=[f"2026-01-0{day} 12:00" for day in days], keys=["a", name])
        timeline.update(0, 99, t="2099-01-01", key="wrong clock")
        timeline.save(tmp_path / f"{name}.json")
    assert invoke_cli("merge", tmp_path, "--last", "2d", "--fail-if", "mae>2")[0] == 0
    assert invoke_cli("merge", tmp_path, "--last", "49h", "--fail-if", "mae>2")[0] == 3
    assert [(row["n"], row["mae"]) for row in get_cli_records("merge", tmp_path, "--last", "3d", "--total")] == [
        (3, 11 / 3)
    ]
    assert [row["group"] for row in get_cli_records("merge", tmp_path, "--last", "1d", "--by", "shop")] == [
        {"shop": "new"}
    ]
    assert "would be replaced" in get_cli_error(
        "merge", tmp_path / "old.json", "--last", "1d", "--save", tmp_path / "old.json"
    )
    assert "multiple of" in get_cli_error("merge", tmp_path, "--last", "90min")

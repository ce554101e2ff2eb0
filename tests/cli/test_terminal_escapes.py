"""Control characters in keys, column names and paths never reach a terminal."""

import contextlib
import io

import pandas as pd
import pytest

import streamscore as ss
from streamscore.cli import main

ESCAPES = "\x1b[2J\x9b\u202e"
KEY, MODEL = f"g{ESCAPES}", f"p{ESCAPES}"
COLUMNS = {"y": [1, 2], MODEL: [1, 4], "q": [2, 2], KEY: [f"a{ESCAPES}", "b\x7f"], "t": ["2026-01-01", "2026-01-03"]}


class MockTerminal(io.StringIO):
    def isatty(self):
        return True


def assert_escaped(text):
    assert (text.replace("\n", "").isprintable(), "[2J" in text) == (True, True)


def capture_terminal_output(*arguments):
    terminal, messages = MockTerminal(), io.StringIO()  # a terminal on stderr would add a progress bar
    with contextlib.redirect_stdout(terminal), contextlib.redirect_stderr(messages), pytest.raises(SystemExit):
        main(list(map(str, arguments)))
    return terminal.getvalue() + messages.getvalue()


@pytest.fixture
def score_command(tmp_path):
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "a.csv", index=False)
    return "score", tmp_path / "a.csv", "--true", "y", "--pred", MODEL


@pytest.mark.parametrize("output_format", ["table", "csv", "json", "markdown"])
@pytest.mark.parametrize(
    "options",
    [[], ["--every", 1], ["--pred", "q", "--compare"], ["--time", "t", "--step", "1d", "--fail-if", "n\x85<1"]],
)
def test_results_are_escaped(score_command, options, output_format):
    assert_escaped(capture_terminal_output(*score_command, "--by", KEY, *options, "--format", output_format))


@pytest.mark.parametrize("options", [["--by", "absent"], ["--weight", KEY], ["--sort", KEY], [f"{ESCAPES}.csv"]])
def test_errors_are_escaped(score_command, options):
    assert_escaped(capture_terminal_output(*score_command, *options))


def test_usage_error_is_escaped():
    assert_escaped(capture_terminal_output("metrics", f"{ESCAPES}.csv"))


def test_help_without_arguments_keeps_line_breaks():
    assert "\nCommands:\n" in capture_terminal_output()


@pytest.mark.parametrize("options", [{"compare": True}, {"by": KEY}, {"by": KEY, "time": "t", "step": "1d"}])
def test_scorer_repr_is_escaped(options):
    assert_escaped(repr(ss.score(COLUMNS, "y", [MODEL, "q"], **options)))

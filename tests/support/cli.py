"""Helpers that run the CLI, in process or as a subprocess."""

import json
import subprocess
import sys
import time

from click.testing import CliRunner

from streamscore.cli import main

CLI_COMMAND = [sys.executable, "-m", "streamscore"]
COLUMN_OPTIONS = ["--true", "y", "--pred", "p"]


def run_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def get_cli_records(*arguments):
    return json.loads(run_cli(*arguments, "--format", "json"))


def get_cli_error(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code != 0, result.stdout) == (True, "")
    return result.stderr


def start_cli_process(*arguments, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*CLI_COMMAND, *map(str, arguments)], **pipes | options)


def wait_until(get_result, timeout_seconds=60):
    """Return the first true result of `get_result`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := get_result()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def invoke_cli(*arguments):
    """Return (exit code, stdout, stderr lines)."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr.splitlines()

"""A live run on a pipe saves the rows read so far when a signal terminates it."""

import os
import signal
import sys

import pyarrow as pa
import pytest
from support.cli import COLUMN_OPTIONS, start_cli_process, write_file

import streamscore as ss
from streamscore._execution.live_runner import LiveRunner

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")

# The absolute errors are 1 to 5. The last record is incomplete.
ROWS = "id,g,ts,y,p\n" + "".join(f"{i},{'ab'[i % 2]},2026-04-0{i},{i},{2 * i}\n" for i in range(1, 6))
CONTENT = (ROWS + "6,a,2026-04-06,6,1").encode()


def terminate_live_run(state_path, *options, content=CONTENT, signal_number=signal.SIGTERM, close_stdout=False):
    """Send `signal_number` after the first output, with stdin still open. Return the exit status and stderr."""
    arguments = ["score", "-", *COLUMN_OPTIONS, "--metrics", "mae", "--every", 2, "--save", state_path, *options]
    with start_cli_process(*arguments, preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL)) as process:
        try:
            process.stdin.write(content)
            process.stdin.flush()
            assert process.stdout.readline()
            process.send_signal(signal_number)
            if close_stdout:
                process.stdout.close()
            return process.wait(timeout=60), process.stderr.read().decode()
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("signal_name", "expected"), [("SIGINT", (130, "Interrupted.\n")), ("SIGTERM", (-15, "")), ("SIGHUP", (-1, ""))]
)
def test_signal_saves_complete_rows_and_keeps_exit_status(tmp_path, signal_name, expected):
    assert terminate_live_run(tmp_path / "live.json", signal_number=getattr(signal, signal_name)) == expected
    saved = ss.load(tmp_path / "live.json")
    assert (saved.n, saved.get()) == (5, 3)


@pytest.mark.parametrize(
    "options", ["--by g", "--time ts --step 1d", "--time ts --step 1d --window 2d", "--where g=b --by g"]
)
def test_signal_saves_groups_and_buckets(tmp_path, options):
    assert terminate_live_run(tmp_path / "live.json", *options.split(), close_stdout=True) == (-15, "")
    total = ss.load(tmp_path / "live.json").total()
    assert (total.n, total.get()) == (3 if "--where" in options else 5, 3)


@pytest.mark.parametrize(("options", "expected"), [("--window 2", 4.5), ("--half-life 1", 129 / 31)])
def test_signal_saves_row_windows(tmp_path, options, expected):
    assert terminate_live_run(tmp_path / "live.json", *options.split()) == (-15, "")
    assert ss.load(tmp_path / "live.json").get() == pytest.approx(expected, rel=1e-14)


def test_signal_saves_arrow_stream(tmp_path):
    batch, sink = pa.record_batch({"y": [1, 2, 3], "p": [2, 4, 6]}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    without_end_marker = sink.getvalue().to_pybytes()[:-8]
    assert terminate_live_run(tmp_path / "live.json", content=without_end_marker) == (-15, "")
    assert ss.load(tmp_path / "live.json").n == 3


def test_signal_saves_while_stdout_is_blocked(tmp_path):
    content = ("g,y,p\n" + "".join(f"{'key' * 30}{i},1,2\n" for i in range(500))).encode()
    assert terminate_live_run(tmp_path / "live.json", "--by", "g", content=content) == (-15, "")
    assert ss.load(tmp_path / "live.json").total().n == 500


def test_signal_saves_join_with_pending_labels(tmp_path):
    labels_path = write_file(tmp_path / "labels.csv", "id,y\n" + "".join(f"{i},{i}\n" for i in range(1, 8)))
    options = ["--labels", labels_path, "--on", "id"]
    status, stderr = terminate_live_run(tmp_path / "live.json", *options, content=b"id,p\n1,2\n2,4\n3,6\n")
    assert (status, ss.load(tmp_path / "live.json").n) == (-15, 3)
    assert "4 labels have no prediction" in stderr


def test_signal_before_first_row_keeps_previous_state(tmp_path):
    state_path = tmp_path / "live.json"
    ss.score({"y": [1], "p": [2]}, "y", "p").save(state_path)
    os.mkfifo(tmp_path / "pipe")
    process = start_cli_process("score", tmp_path / "pipe", *COLUMN_OPTIONS, "--every", 2, "--save", state_path)
    with open(tmp_path / "pipe", "wb"):  # blocks until the command opens the pipe
        process.terminate()
        assert (process.communicate(timeout=60), process.returncode) == ((b"", b""), -15)
    assert ss.load(state_path).n == 1


def test_state_saved_on_signal_overlaps_complete_input(tmp_path):
    terminate_live_run(tmp_path / "live.json")
    complete = ss.score(write_file(tmp_path / "all.csv", CONTENT + b"2\n"), "y", "p", metrics="mae")
    with pytest.raises(ValueError, match="counted twice"):
        complete.merge(ss.load(tmp_path / "live.json"))


def test_signal_does_not_interrupt_consumer():
    runner, consumed = LiveRunner(), []

    def consume_items():
        with runner.defer_signals(lambda: None):
            for item in runner.iter_items(iter("abc")):
                signal.raise_signal(signal.SIGTERM)
                consumed.append(item)
            consumed.append("saved")

    previous_handler = signal.signal(signal.SIGTERM, lambda *_: consumed.append("delivered"))
    try:
        with pytest.raises(SystemExit, match="143"):
            consume_items()
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert consumed == ["a", "saved", "delivered"]

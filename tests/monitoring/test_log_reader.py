"""A followed log yields each line once, through any rotation, whether or not the reader is running."""

import gzip
import itertools
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamscore._monitoring import log_reader
from streamscore._monitoring.log_reader import iter_log_chunks


class RotatingLog:
    """Writes numbered lines, and rotates as logrotate and logging libraries do."""

    def __init__(self, directory, style):
        self.path, self.style, self.line_count, self.generation = directory / "app.log", style, 0, 0
        self.path.touch()

    def write_lines(self, count):
        with open(self.path, "a") as file:
            file.writelines(f"line {self.line_count + index}\n" for index in range(count))
        self.line_count += count

    def rotate_file(self):
        self.generation += 1
        if self.style == "dated":
            self.path.rename(self.path.with_name(f"app.2026-01-{self.generation:02}.log"))
        else:
            suffix = ".gz" * (self.style == "compressed")
            for index in range(self.generation - 1, 0, -1):
                os.rename(f"{self.path}.{index}{suffix}", f"{self.path}.{index + 1}{suffix}")
            if suffix:
                self.path.with_name("app.log.1.gz").write_bytes(gzip.compress(self.path.read_bytes()))
                self.path.unlink()
            else:
                (shutil.copy if self.style == "copytruncate" else os.rename)(self.path, f"{self.path}.1")
        self.path.write_bytes(b"")


def read_lines(path, position):
    chunks = list(iter_log_chunks(str(path), position, False))
    return [line.decode() for chunk in chunks for line in chunk.lines if line], chunks[
        -1
    ].position if chunks else position


@pytest.mark.parametrize("style", ["numbered", "dated", "copytruncate", "compressed"])
@pytest.mark.parametrize("is_running", [False, True], ids=["restarted", "running"])
@given(steps=st.lists(st.lists(st.sampled_from([0, 1, 300]), max_size=4), max_size=5))
def test_each_line_is_read_once(style, is_running, steps, tmp_path_factory):
    """A step is what happens between two reads: a rotation for 0, or else that many lines."""
    log, lines, position, pending_steps = RotatingLog(tmp_path_factory.mktemp("log"), style), [], None, [*steps, []]
    log.write_lines(1)

    def apply_next_step(*_):
        if not pending_steps:
            raise InterruptedError
        for count in pending_steps.pop(0):
            log.write_lines(count) if count else log.rotate_file()

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
        patch.setattr(log_reader.time, "sleep", apply_next_step)
        for chunk in iter_log_chunks(str(log.path), None, True) if is_running else ():
            lines += [line.decode() for line in chunk.lines if line]
        for _ in itertools.count():
            new_lines, position = read_lines(log.path, position)
            lines += new_lines
            apply_next_step()
    assert lines == [f"line {index}" for index in range(log.line_count)]


def test_incomplete_last_line_waits_unless_it_is_a_json_object(tmp_path, caplog):
    path, position = tmp_path / "log", None
    for text, expected in [('a\n{"x":', ["a"]), (" 1}", ['{"x": 1}']), ("\nb,1", []), ("2\n", ["b,12"])]:
        with open(path, "a") as file:
            file.write(text)
        lines, position = read_lines(path, position)
        assert lines == expected
    assert (position.line_count, caplog.text.count("left for the next run")) == (3, 2)


def test_replaced_file_is_read_from_its_start_with_a_warning(tmp_path, caplog):
    path = tmp_path / "app.log"
    path.write_text("a\nb\n")
    _, position = read_lines(path, None)
    path.write_text("c\nd\ne\n")
    assert (read_lines(path, position)[0], "no longer has the last line" in caplog.text) == (["c", "d", "e"], True)


def test_unrelated_files_are_not_read(tmp_path):
    log = RotatingLog(tmp_path, "numbered")
    log.write_lines(1)
    _, position = read_lines(log.path, None)
    log.write_lines(1)
    log.rotate_file()
    for name in ("app.log.bak", "app-2.log", "app.json", "other.log.1"):
        (tmp_path / name).write_text("unrelated\n")
    log.write_lines(1)
    assert read_lines(log.path, position)[0] == ["line 1", "line 2"]

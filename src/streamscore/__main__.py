"""CLI entry point. For small files, interpreter startup and shutdown dominate the run time."""

import atexit
import gc
import io
import os
import signal
import sys


def run_cli() -> None:
    has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if has_default_handler:
        signal.signal(signal.SIGINT, _exit_on_interrupt)
    _prepare_streams()
    exit_codes: list[object] = []
    atexit.register(_exit_without_teardown, exit_codes)  # registered first, so it runs after all library handlers
    # BLAS is unused, and its idle threads busy-wait on cores needed for parsing.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # imports allocate many objects and no garbage
    from streamscore.cli import main

    if has_default_handler:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        main(prog_name="streamscore")
    except SystemExit as exit_error:
        exit_codes.append(exit_error.code)
        raise
    finally:
        _discard_unflushed_output()


def _exit_on_interrupt(*_: object) -> None:
    """Handle SIGINT during imports, which could suppress or replace KeyboardInterrupt. No cleanup is needed yet."""
    try:
        os.write(2, b"Interrupted.\n")
    finally:
        os._exit(130)


def _exit_without_teardown(exit_codes: list[object]) -> None:
    """Skip interpreter teardown if `exit_codes` holds an integer; the OS frees the memory faster."""
    if exit_codes and isinstance(exit_codes[0], int):
        _discard_unflushed_output()
        os._exit(exit_codes[0])


def _prepare_streams() -> None:
    if sys.stdout is None:  # closed: make every write fail, so the CLI reports the error
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    elif isinstance(sys.stdout.buffer, io.RawIOBase):  # unbuffered: Python would ignore a partial write
        sys.stdout = os.fdopen(sys.stdout.fileno(), "w", encoding=sys.stdout.encoding, closefd=False)
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", errors="backslashreplace")


def _discard_unflushed_output() -> None:
    """Discard buffered output after a handled write error. Python would retry the flush and exit with status 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


if __name__ == "__main__":
    run_cli()

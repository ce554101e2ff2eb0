"""Runs a live command so that its state is saved on a timer and on termination, always between two items."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_MIN_INTERVAL_FACTOR = 5  # times the duration of a save, so that a large state leaves time for the input
_Item = TypeVar("_Item")


class TerminationRequested(BaseException):
    """Unwinds a blocked read, or a run with no rows to save. It is not an `Exception`, which readers would report."""


class LiveRunner:
    """Supplies items through `iter_items`. Signals and the timer act only while it waits for the next item."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._is_interruptible = self._has_unsaved_items = False
        self._state_lock = threading.Lock()  # the consumer holds it, except while it waits
        self._state_lock.acquire()

    @contextlib.contextmanager
    def defer_signals(self, on_signal: Callable[[], None]) -> Iterator[None]:
        """Call `on_signal` when a signal arrives, and deliver the signal to its original handler on exit."""

        def handle_signal(signal_number: int, _: object) -> None:
            if self.signal_number is None:  # `timeout` sends its signal twice
                self.signal_number = signal_number
                on_signal()
                if self._is_interruptible:
                    raise TerminationRequested

        with contextlib.suppress(TerminationRequested), contextlib.ExitStack() as stack:
            for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, handle_signal))
            yield
        if self.signal_number is not None:
            signal.raise_signal(self.signal_number)
            sys.exit(128 + self.signal_number)  # the default action does not apply to process 1 of a container

    @contextlib.contextmanager
    def save_periodically(self, save: Callable[[], None], interval_seconds: float) -> Iterator[None]:
        """Call `save` from another thread whenever there are new items. A failure is printed and later retried."""
        is_stopped = threading.Event()

        def run_timer() -> None:
            delay = interval_seconds
            while not is_stopped.wait(delay):
                with self._state_lock:
                    start = time.monotonic()
                    try:
                        if self._has_unsaved_items and not is_stopped.is_set():
                            save()
                            self._has_unsaved_items = False
                    except OSError as error:
                        print(f"Error: cannot save {error.filename}: {error.strerror}", file=sys.stderr)
                    delay = max(interval_seconds, _MIN_INTERVAL_FACTOR * (time.monotonic() - start))

        timer = threading.Thread(target=run_timer, daemon=True)
        timer.start()
        try:
            yield
        finally:
            is_stopped.set()
            with self._release_state():
                timer.join()

    def iter_items(self, items: Iterator[_Item]) -> Generator[_Item, None, None]:
        """Yield `items` until a signal arrives. The signal interrupts `next(items)`, but never the consumer."""
        with contextlib.suppress(TerminationRequested, StopIteration):
            while True:
                with self._release_state():
                    try:
                        self._is_interruptible = True
                        if self.signal_number is not None:
                            return
                        item = next(items)
                    finally:
                        self._is_interruptible = False
                self._has_unsaved_items = True
                yield item

    @contextlib.contextmanager
    def _release_state(self) -> Iterator[None]:
        self._state_lock.release()
        try:
            yield
        finally:
            self._state_lock.acquire()

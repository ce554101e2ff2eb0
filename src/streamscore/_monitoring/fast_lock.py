# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, untyped-decorator"
"""A reentrant lock whose state the GIL protects. `threading.RLock` would take a tenth of an event's time."""

import time

import cython
from cython.cimports.cpython.pythread import PyThread_get_thread_ident


@cython.final
@cython.cclass
class FastLock:
    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def acquire(self) -> cython.int:
        thread: cython.long = PyThread_get_thread_ident()
        while self.depth and self.owner != thread:
            time.sleep(1e-4)
        self.owner = thread
        self.depth += 1
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def release(self) -> cython.void:
        self.depth -= 1

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self.release()

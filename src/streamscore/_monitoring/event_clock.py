# mypy: disable-error-code="attr-defined, assignment, has-type, misc, no-any-return, type-var, untyped-decorator"
"""The current event time, from medians of the predictions' times, so that a wrong clock cannot advance it."""

import time
from typing import Any

import cython
import numpy as np

from streamscore._conversion.time_intervals import DAY
from streamscore._serialization.compressed_arrays import compress_array, decompress_array

_MIN_WINDOW_SIZE, _WINDOWS_PER_TIMEOUT = 5, 16
_MAX_LEAD = 30 * DAY  # a time that is further ahead of both the system's clock and this one is ignored


@cython.final
@cython.cclass
class EventClock:
    """Collects the times in consecutive windows. Times are microseconds since 1970."""

    def __init__(self) -> None:
        self.times = np.zeros(_MIN_WINDOW_SIZE, np.int64)

    @property
    def now(self) -> int | None:
        """The time that two consecutive windows have reached, or None."""
        return None if self.previous_median is None else min(self.median, self.previous_median)

    @cython.cfunc
    @cython.exceptval(check=False)
    def add_time(self, time: cython.longlong) -> cython.bint:
        """Return whether the window is full. Then `close_window` must follow."""
        if self.size < self.times.shape[0]:
            self.times[self.size] = time
            self.size += 1
        return self.size == self.times.shape[0]

    def close_window(self, id_count: int) -> bool:
        """Return whether the window had plausible times. The next has a size in proportion to the `id_count` held."""
        times = np.asarray(self.times)
        if self.median is not None:
            times = times[times <= max(time.time_ns() // 1000, self.median) + _MAX_LEAD]
        middle = (len(times) - 1) // 2
        if len(times):
            self.previous_median, self.median = self.median, int(np.partition(times, middle)[middle])
            self.window_index += 1
            self.peak_time = self.now if self.peak_time is None else max(self.peak_time, self.now)
        self.size, self.times = 0, np.zeros(max(id_count // _WINDOWS_PER_TIMEOUT, _MIN_WINDOW_SIZE), np.int64)
        return len(times) > 0

    def serialize_state(self) -> dict[str, Any]:
        window = {"capacity": len(self.times), "size": self.size, "times": compress_array(np.asarray(self.times))}
        readings = [self.previous_median, self.median, self.peak_time]
        return {"readings": readings, "window_index": self.window_index, **window}

    def restore_state(self, saved: dict[str, Any]) -> None:
        readings = [None if reading is None else int(reading) for reading in saved["readings"]]
        self.previous_median, self.median, self.peak_time = readings
        if (self.previous_median is None) != (self.peak_time is None) or (self.median is None and any(readings)):
            raise ValueError(f"its clock has the inconsistent readings {readings}")
        self.times = decompress_array(saved["times"], "i8", saved["capacity"])
        if not 0 <= saved["size"] <= len(self.times) >= _MIN_WINDOW_SIZE:
            raise ValueError(f"its clock has {saved['size']} of {len(self.times)} times")
        self.size, self.window_index = saved["size"], saved["window_index"]

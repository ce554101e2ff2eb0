# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, name-defined, no-any-return, untyped-decorator"
"""Holds each id until its timeout: first a prediction or a label, and once scored only the id, to find duplicates."""

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t, longlong, p_double, pointer
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import INT64_MAX
from cython.cimports.streamscore._monitoring.event_clock import EventClock
from cython.cimports.streamscore._monitoring.join_table import ABSENT, LABELED, PREDICTED, SCORED, Entry
from cython.cimports.streamscore._monitoring.key_index import KeyIndex

from streamscore._aggregates.settings import validate_integer
from streamscore._conversion.arrays import Floats, Integers
from streamscore._serialization.compressed_arrays import compress_array, decompress_array

_ENTRY_WIDTH = cython.sizeof(Entry) // 8
_STATUS, _GROUP = 0, _ENTRY_WIDTH - 1  # columns of `entry_array`
_MIN_COMPACTED_IDS = 1024
_COUNTS = ("event_count", "scored_count", "expired_count", "duplicate_count")


@cython.final
@cython.cclass
class JoinTable:
    """`held_count` counts the ids that are not absent, and `pending_count` those that await their other event."""

    def __init__(self, output_count: Py_ssize_t) -> None:
        self.output_count, self.clock = output_count, EventClock()
        self._set_arrays(np.zeros((0, _ENTRY_WIDTH), np.int64), np.zeros((0, 2 + output_count)))

    def _set_arrays(self, entries: Integers, values: Floats) -> None:
        self.entry_array, self.value_array, self.capacity = entries, values, len(entries)
        self.entries = cython.cast(pointer[Entry], cnp.PyArray_DATA(entries))
        self.values = cython.cast(p_double, cnp.PyArray_DATA(values))

    @cython.cfunc
    def get_entry(self, index: Py_ssize_t) -> pointer[Entry]:
        """Return the entry of the id at `index`. The pointer is valid until the next call."""
        if index >= self.capacity:
            capacity = index + index // 2 + 64
            entries, values = np.zeros((capacity, _ENTRY_WIDTH), np.int64), np.zeros((capacity, 2 + self.output_count))
            entries[: self.capacity], values[: self.capacity] = self.entry_array, self.value_array
            self._set_arrays(entries, values)
        return self.entries + index

    @cython.cfunc
    @cython.exceptval(check=False)
    def get_values(self, index: Py_ssize_t) -> p_double:
        return self.values + index * (2 + self.output_count)

    @cython.cfunc
    def record_event(self, entry: pointer[Entry], status: cython.int) -> str:
        """Count a prediction or a label, as `status` says, whose values are stored and scored. Return its outcome."""
        self.event_count += 1
        if entry.status == ABSENT:
            entry.status, entry.window_index = status, self.clock.window_index
            entry.start_time = entry.time if status == PREDICTED else INT64_MAX
            self.held_count += 1
            self.pending_count += 1
            return "pending"
        if entry.status == SCORED or entry.status == status:
            self.duplicate_count += 1
            return "duplicate"
        entry.status = SCORED
        self.pending_count -= 1
        self.scored_count += 1
        return "scored"

    def expire_ids(self, timeout: longlong) -> None:
        """Release the ids whose `timeout` has passed. Call this after each window, once the clock has a time.

        A label has no time, so its timeout starts with the window after its own. That of a prediction from the future
        starts one timeout later.
        """
        horizon: longlong = self.clock.now - timeout
        latest_start: longlong = max(self.clock.median, self.clock.previous_median, self.clock.peak_time)
        for index in range(min(self.capacity, len(self.ids))):
            entry: pointer[Entry] = self.entries + index
            if entry.window_index == self.clock.window_index - 2:
                is_label: cython.bint = entry.start_time == INT64_MAX
                entry.start_time = latest_start if is_label else min(entry.start_time, latest_start + timeout)
            if (
                entry.status != ABSENT
                and entry.start_time < horizon
                and entry.window_index < self.clock.window_index - 1
            ):
                self.expired_count += entry.status != SCORED
                self.pending_count -= entry.status != SCORED
                self.held_count -= 1
                entry.status = ABSENT

    def compact_ids(self) -> None:
        """Free the memory of the absent ids, once they are the majority. This renumbers the others."""
        if len(self.ids) > 2 * self.held_count + _MIN_COMPACTED_IDS:
            indices = np.flatnonzero(self.entry_array[:, _STATUS])
            arrays = self.entry_array.take(indices, 0), self.value_array.take(indices, 0)
            self.ids = self.ids.select_keys(indices)
            self._set_arrays(*arrays)

    def list_pending_groups(self) -> Integers:
        return self.entry_array[self.entry_array[:, _STATUS] == PREDICTED, _GROUP]

    def renumber_groups(self, new_indices: Integers) -> None:
        self.entry_array[self.entry_array[:, _STATUS] == PREDICTED, _GROUP] = new_indices[self.list_pending_groups()]

    def serialize_state(self) -> dict[str, Any]:
        indices = np.flatnonzero(self.entry_array[:, _STATUS])
        entries, values = self.entry_array[indices], self.value_array[indices]
        entries[entries[:, _STATUS] != PREDICTED, 3:] = values[entries[:, _STATUS] != PREDICTED, 1:] = 0
        values[entries[:, _STATUS] != LABELED, 0] = 0
        return {name: getattr(self, name) for name in _COUNTS} | {
            "clock": self.clock.serialize_state(),
            "size": len(indices),
            "ids": None if self.ids is None else self.ids.serialize_keys(indices),
            "entries": compress_array(entries.T),
            "values": compress_array(values.T),
        }

    def restore_state(self, saved: dict[str, Any]) -> None:
        size, counts = saved["size"], [validate_integer(saved[name], name, 0) for name in _COUNTS]
        self.event_count, self.scored_count, self.expired_count, self.duplicate_count = counts
        self.clock.restore_state(saved["clock"])
        self.ids = KeyIndex.from_saved(saved["ids"], size) if size or saved["ids"] else None
        entries = decompress_array(saved["entries"], "i8", _ENTRY_WIDTH, size).T.copy()
        self._set_arrays(entries, decompress_array(saved["values"], "f8", 2 + self.output_count, size).T.copy())
        self.held_count, self.pending_count = size, np.isin(entries[:, _STATUS], (PREDICTED, LABELED)).sum()
        if self.event_count != 2 * self.scored_count + self.pending_count + self.expired_count + self.duplicate_count:
            raise ValueError("its counts of events do not add up")

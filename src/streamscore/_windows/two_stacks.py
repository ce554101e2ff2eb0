# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Sliding-window aggregation with the two-stacks algorithm, which never subtracts.

Both stacks share one ring buffer, oldest entry first. A back entry is the state of its own row, and `back_total` is the
merge of all back entries. A front entry is the state of its row and all later front rows. The window total is therefore
the oldest entry merged with `back_total`, and evicting that entry leaves no rounding residue. When the front stack is
empty, one pass converts the back stack into the front stack, for an amortized two merges per row.
"""

from __future__ import annotations

import cython
import numpy as np
from cython import Py_ssize_t, double, longlong, p_double, p_longlong, ulonglong
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.moments import merge_moments
from cython.cimports.streamscore._aggregates.plan import AggregationPlan, get_double_pointer
from cython.cimports.streamscore._aggregates.structs import COUNT

from streamscore._conversion.arrays import Floats, Integers


@cython.final
@cython.cclass
class TwoStacksQueue:
    """Holds the last `max_size` entries or, if `max_size` is 0, the entries of the last `span_ns` nanoseconds."""

    def __cinit__(self, plan: AggregationPlan, max_size: Py_ssize_t, span_ns: longlong) -> None:
        self.plan, self.layout, self.max_size, self.span_ns = plan, cython.address(plan.layout), max_size, span_ns

    def __dealloc__(self) -> None:
        free(self.ring)
        free(self.times)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_ring_index(self, offset: Py_ssize_t) -> Py_ssize_t:
        """Return the ring buffer index of the entry at `offset` from the oldest entry."""
        return self.head + offset - (self.capacity if self.head + offset >= self.capacity else 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def clear(self) -> cython.void:
        self.head = self.size = self.front_size = 0
        memset(self.back_total, 0, self.layout.width * cython.sizeof(double))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def push(self, state: p_double, time: longlong) -> cython.int:
        """Evict the entries that have expired at `time`, and append `state` unless it has no rows."""
        if self.span_ns:
            # Timestamps are non-decreasing, and their difference can need all 64 bits.
            span_ns: ulonglong = self.span_ns
            while self.size and cython.cast(ulonglong, time) - self.times[self.head] >= span_ns:
                self.pop()
        if not state[COUNT]:
            return 0
        if self.size == self.max_size > 0:
            self.pop()
        if self.size == self.capacity:
            self.grow()
        index: Py_ssize_t = self.get_ring_index(self.size)
        memcpy(self.ring + index * self.layout.width, state, self.layout.width * cython.sizeof(double))
        if self.span_ns:
            self.times[index] = time
        self.size += 1
        merge_moments(self.layout, self.back_total, state, self.back_total)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def pop(self) -> cython.void:
        width: Py_ssize_t = self.layout.width
        if not self.front_size:
            for offset in range(self.size - 2, 0, -1):
                entry: p_double = self.ring + self.get_ring_index(offset) * width
                merge_moments(self.layout, entry, self.ring + self.get_ring_index(offset + 1) * width, entry)
            self.front_size = self.size
            memset(self.back_total, 0, width * cython.sizeof(double))
        self.head, self.size, self.front_size = self.get_ring_index(1), self.size - 1, self.front_size - 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def grow(self) -> cython.int:
        capacity: Py_ssize_t = 2 * self.capacity + 8
        capacity = min(capacity, self.max_size) if self.max_size else capacity
        ring = cython.cast(p_double, malloc(capacity * self.layout.width * cython.sizeof(double)))
        times = cython.cast(p_longlong, malloc((capacity if self.span_ns else 1) * cython.sizeof(longlong)))
        if ring == cython.NULL or times == cython.NULL:
            free(ring)
            free(times)
            with cython.gil:
                raise MemoryError
        self.copy_entries(ring, times)
        free(self.ring)
        free(self.times)
        self.ring, self.times, self.capacity, self.head = ring, times, capacity, 0
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_total(self, out: p_double) -> cython.void:
        if self.front_size:
            merge_moments(self.layout, self.ring + self.head * self.layout.width, self.back_total, out)
        else:
            memcpy(out, self.back_total, self.layout.width * cython.sizeof(double))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def reserve(self, count: Py_ssize_t) -> cython.int:
        """Allocate capacity so that pushing `count` entries cannot fail."""
        while self.capacity < (min(self.size + count, self.max_size) if self.max_size else self.size + count):
            self.grow()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def copy_entries(self, entries: p_double, times: p_longlong) -> cython.void:
        """Copy the entries to `entries`, oldest first. A time-based queue also copies their timestamps to `times`."""
        width: Py_ssize_t = self.layout.width
        for offset in range(self.size):
            index: Py_ssize_t = self.get_ring_index(offset)
            memcpy(entries + offset * width, self.ring + index * width, width * cython.sizeof(double))
            if self.span_ns:
                times[offset] = self.times[index]

    @cython.cfunc
    def create_empty(self) -> TwoStacksQueue:
        return TwoStacksQueue(self.plan, self.max_size, self.span_ns)

    @cython.cfunc
    def copy(self) -> TwoStacksQueue:
        queue: TwoStacksQueue = self.create_empty()
        queue.reserve(self.size)
        self.copy_entries(queue.ring, queue.times)
        memcpy(queue.back_total, self.back_total, self.layout.width * cython.sizeof(double))
        queue.size, queue.front_size = self.size, self.front_size
        return queue

    def export(self) -> tuple[Floats, Integers, int]:
        """Return the entries, their timestamps and `front_size`. The queue must not be shared with another thread."""
        entries, times = self.plan.create_empty(self.size), np.zeros(self.size if self.span_ns else 0, np.int64)
        self.copy_entries(get_double_pointer(entries), cython.cast(p_longlong, cnp.PyArray_DATA(times)))
        return entries, times, self.front_size

    def restore(self, entries: Floats, times: Integers, front_size: Py_ssize_t) -> TwoStacksQueue:
        """Fill an empty queue from the result of `export`."""
        size: Py_ssize_t = len(entries)
        counts = np.maximum(front_size - np.arange(size), 1)
        if not (0 <= front_size <= size and np.array_equal(entries[:, COUNT], counts)):
            raise ValueError(f"the window's entry counts are inconsistent with front_size {front_size} and size {size}")
        for offset in range(size):
            self.push(get_double_pointer(entries) + offset * self.layout.width, times[offset] if self.span_ns else 0)
            if offset < front_size:
                self.front_size += 1
                memset(self.back_total, 0, self.layout.width * cython.sizeof(double))
        if self.size != size:
            raise ValueError(f"{size - self.size} of {size} saved entries are outside its window")
        return self

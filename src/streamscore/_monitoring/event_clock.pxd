cdef class EventClock:
    cdef readonly object median, previous_median  # of the last two windows, or None
    cdef readonly object peak_time  # the highest value of `now`, which falls if many clocks are behind
    cdef readonly Py_ssize_t window_index
    cdef Py_ssize_t size
    cdef long long[::1] times
    cdef bint add_time(self, long long time) noexcept

from streamscore._monitoring.event_clock cimport EventClock
from streamscore._monitoring.key_index cimport KeyIndex

cdef enum:  # the status of an id
    ABSENT, PREDICTED, LABELED, SCORED

cdef struct Entry:
    long long status
    long long window_index  # that of the clock when the id arrived
    long long start_time  # from which its timeout runs
    long long time, bucket, group  # of its prediction

cdef class JoinTable:
    cdef public KeyIndex ids
    cdef readonly EventClock clock
    cdef readonly Py_ssize_t output_count, held_count, pending_count
    cdef readonly long long event_count, scored_count, expired_count, duplicate_count
    cdef object entry_array, value_array
    cdef Entry* entries
    cdef double* values  # for each entry: the true value, the weight, and each output's prediction
    cdef Py_ssize_t capacity
    cdef Entry* get_entry(self, Py_ssize_t index)
    cdef double* get_values(self, Py_ssize_t index) noexcept
    cdef str record_event(self, Entry* entry, int status)

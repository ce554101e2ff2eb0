from streamscore._monitoring.change_detector cimport CusumDetector
from streamscore._monitoring.key_index cimport KeyIndex

cdef class Group:
    cdef readonly tuple key
    cdef readonly object last_time  # the clock's time at its latest row, or None
    cdef readonly list detectors  # one for each output, or None before its first row

cdef class GroupTable:
    cdef readonly KeyIndex keys
    cdef readonly list groups
    cdef Py_ssize_t compacted_count
    cdef Py_ssize_t get_or_insert(self, object key) except -1

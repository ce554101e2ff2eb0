from streamscore._conversion.batches cimport Batch
from streamscore._windows.curves cimport Curve
from streamscore._windows.two_stacks cimport TwoStacksQueue

cdef class QueueScan:
    cdef TwoStacksQueue queue
    cdef Batch batch
    cdef Py_ssize_t output
    cdef object watermarks
    cdef bint all_rows_kept
    cdef Py_ssize_t first_entry_row  # batch row of the first element of `entries`
    cdef object entries
    cdef Curve curve  # set if points are recorded while the entries are pushed
    cdef int commit(self, TwoStacksQueue queue) except -1
    cdef int record_with_queue(self, Curve curve, Py_ssize_t start, Py_ssize_t stop) except -1
    cdef Py_ssize_t find_window_start(self, Py_ssize_t stop) except -1
    cdef int push_rows(self, TwoStacksQueue queue, Py_ssize_t start, Py_ssize_t stop, Curve curve) except -1

from streamscore._conversion.batches cimport Batch
from streamscore._windows.curves cimport Curve

cdef Py_ssize_t record_short_window_curve(Curve curve, Batch batch, Py_ssize_t output, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t window) except -1

from streamscore._conversion.batches cimport Batch
from streamscore._windows.curves cimport Curve
from streamscore._conversion.structs cimport RowBlock
from streamscore._aggregates.structs cimport StateLayout

cdef Py_ssize_t record_tiled_curve(Curve curve, Batch batch, Py_ssize_t output, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t window) except -1
cdef bint compute_window_sums(StateLayout* layout, double* core, RowBlock* edge, Py_ssize_t lead_count, double max_weight_ratio, double* shifted_sums) except -1 nogil
cdef Py_ssize_t get_term_offset(StateLayout* layout, Py_ssize_t index) noexcept nogil

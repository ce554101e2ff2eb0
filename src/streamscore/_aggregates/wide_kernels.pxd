from streamscore._aggregates.structs cimport StateLayout
from streamscore._conversion.batches cimport Batch

cdef bint is_wide_batch(StateLayout* layout, Batch batch, Py_ssize_t row_count) noexcept nogil
cdef int add_wide_rows(StateLayout* layout, Batch batch, Py_ssize_t start, Py_ssize_t stop, double* states) except -1 nogil

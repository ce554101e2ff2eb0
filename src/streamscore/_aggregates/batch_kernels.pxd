from streamscore._conversion.batches cimport Batch
from streamscore._conversion.structs cimport RowBlock
from streamscore._aggregates.structs cimport StateLayout

cdef int add_block(StateLayout* layout, RowBlock* block, double* state) except -1 nogil
cdef int add_rows(StateLayout* layout, Batch batch, Py_ssize_t start, Py_ssize_t stop, double* states) except -1 nogil
cdef bint are_all_rows_valid(RowBlock* block) noexcept nogil
cdef bint aggregate_block(StateLayout* layout, RowBlock* source, double* out) except -1 nogil
cdef bint try_compute_terms(StateLayout* layout, RowBlock* block, double* out) except -1 nogil
cdef bint are_all_positive(double* x, Py_ssize_t count) noexcept nogil

from streamscore._conversion.structs cimport RowBlock, BlockBuffers
from streamscore._aggregates.structs cimport StateLayout, RowTerm

cdef int evaluate_term(RowTerm* term, double* y, double* p, double* out, Py_ssize_t count) except -1 nogil
cdef double get_underflow_sentinel(RowTerm* term, double* y, double* p, Py_ssize_t count) noexcept nogil
cdef double* get_variable_values(int variable_id, RowBlock* block, double* buffer) noexcept nogil
cdef int classify_row(StateLayout* layout, RowBlock* block, Py_ssize_t i) except -1 nogil
cdef Py_ssize_t filter_valid_rows(StateLayout* layout, RowBlock* block, BlockBuffers* valid_rows) except -1 nogil
cdef int compute_row_states(StateLayout* layout, RowBlock* block, double* out) except -1 nogil
cdef int raise_row_error(RowBlock* block, Py_ssize_t i) except -1 nogil
cdef Py_ssize_t get_row_buffer_capacity(StateLayout* layout) noexcept nogil

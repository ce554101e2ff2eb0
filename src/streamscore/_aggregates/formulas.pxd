from streamscore._aggregates.structs cimport Formula, FieldOffsets, RowFunction

cdef object get_kernel_address(RowFunction function)
cdef object get_formula_address(Formula function)
cdef double compute_term_mean(double* state, FieldOffsets* offsets) noexcept nogil
cdef double compute_term_ratio(double* state, FieldOffsets* offsets) noexcept nogil
cdef double compute_term_root_mean(double* state, FieldOffsets* offsets) noexcept nogil
cdef double get_squared_error_sum(double* state, FieldOffsets* offsets) noexcept nogil
cdef double get_nonzero_mean(double* state, Py_ssize_t offset) noexcept nogil
cdef double get_nonzero_square_sum(double* state, Py_ssize_t offset) noexcept nogil
cdef double compute_correlation(double* state, FieldOffsets* offsets) noexcept nogil
cdef double compute_degrees_of_freedom(double* state, FieldOffsets* offsets, double used_count) noexcept nogil

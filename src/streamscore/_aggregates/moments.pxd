from streamscore._aggregates.structs cimport StateLayout

cdef void merge_moments(StateLayout* layout, double* a, double* b, double* out) noexcept nogil
cdef void merge_with_decay(StateLayout* layout, double* earlier, double* later, double* out) noexcept nogil
cdef void merge_after_decay(StateLayout* layout, double* earlier, double* later, double decay_exponent, double* out) noexcept nogil
cdef bint has_overflowed(StateLayout* layout, double* state) noexcept nogil
cdef bint has_domain_marker(double* pair) noexcept nogil
cdef bint has_out_of_domain_rows(StateLayout* layout, double* state) noexcept nogil
cdef bint is_valid_state(StateLayout* layout, double* state) noexcept nogil
cdef bint is_off_center(double* moments, double weight) noexcept nogil
cdef void finalize_shifted_sums(StateLayout* layout, double* shifted_sums, Py_ssize_t count) noexcept nogil
cdef void accumulate_states(StateLayout* layout, double* running, double* states, Py_ssize_t count) noexcept nogil
cdef bint merge_checked(StateLayout* layout, double* earlier, double* later, double* out) noexcept nogil

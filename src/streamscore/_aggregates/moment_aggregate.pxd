from streamscore._aggregates.structs cimport StateLayout

cdef bint merge_state_sequence(StateLayout* layout, double* target, double* source, Py_ssize_t value_count) noexcept nogil

from streamscore._aggregates.structs cimport BinArray, StateLayout, StateView

cdef double get_block_length(BinArray* blocks) noexcept nogil
cdef double find_block_start(StateView state, Py_ssize_t array_index, double key) noexcept nogil
cdef double* try_find_block(StateView state, Py_ssize_t array_index, double key) noexcept nogil
cdef int reserve_time_blocks(StateView state, Py_ssize_t additional_count) except -1 nogil
cdef void coarsen_time_blocks(StateLayout* layout, StateView state, double length) noexcept nogil
cdef int add_block(StateLayout* layout, StateView state, Py_ssize_t array_index, double key, double* partial, Py_ssize_t stride) except -1 nogil
cdef int merge_blocks(StateLayout* layout, StateView target, StateView source, Py_ssize_t array_index) except -1 nogil

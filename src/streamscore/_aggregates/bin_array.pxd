from streamscore._aggregates.structs cimport BinArray

cdef int reserve_bins(BinArray* bins, Py_ssize_t width, Py_ssize_t size) except -1 nogil
cdef double* get_or_insert_bin(BinArray* bins, Py_ssize_t width, double key) except? NULL nogil
cdef Py_ssize_t count_union_keys(BinArray* a, BinArray* b, Py_ssize_t width) noexcept nogil
cdef int insert_missing_keys(BinArray* target, BinArray* other, Py_ssize_t width) except -1 nogil

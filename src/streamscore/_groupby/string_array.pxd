from streamscore._groupby.structs cimport Span

cdef class StringArray:
    cdef readonly Py_ssize_t row_count
    cdef object chunk, address_array  # these own the buffers and `addresses`
    cdef char** addresses  # the start and the end of each buffer
    cdef char* validity  # NULL if there are no nulls
    cdef Py_ssize_t first_row, offset_size
    cdef Span get_span(self, Py_ssize_t row) noexcept nogil
    cdef void read_keys(self, Py_ssize_t start, Py_ssize_t* rows, Py_ssize_t count, Span* spans, long long* keys) noexcept nogil

cdef void pack_key(Span text, char* end, long long* key) noexcept nogil
cdef bint is_trimmed_ascii(Span text) noexcept nogil

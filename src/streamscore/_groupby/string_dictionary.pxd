from streamscore._groupby.hash_table cimport GroupHashTable
from streamscore._groupby.structs cimport Span

cdef class StringDictionary:
    cdef GroupHashTable hash_table
    cdef readonly Py_ssize_t count
    cdef object byte_array, offset_array
    cdef char* bytes
    cdef long long* offsets
    cdef Py_ssize_t byte_capacity, offset_capacity
    cdef Span get_span(self, Py_ssize_t code) noexcept nogil
    cdef Py_ssize_t lookup_string(self, Span text, bint insert) except -2 nogil
    cdef int lookup_dictionary(self, StringDictionary other, int* out, int mode) except -1 nogil
    cdef int lookup_batch(self, Span* spans, long long* keys, Py_ssize_t count, int* out, int mode) except -1 nogil
    cdef int reserve(self, Py_ssize_t count, Py_ssize_t byte_count, bint thread_private) except -1 nogil
    cdef int grow(self, Py_ssize_t count, Py_ssize_t used_bytes, Py_ssize_t byte_count, bint thread_private) except -1
    cdef void append(self, Span text) noexcept nogil
    cdef inline bint is_entry_equal(self, Py_ssize_t code, Span text) noexcept nogil

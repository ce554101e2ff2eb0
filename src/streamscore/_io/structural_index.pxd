cdef class StructuralIndex:
    cdef int* offsets
    cdef Py_ssize_t capacity
    cdef char delimiter, secondary_delimiter
    cdef int build(self, char* text, Py_ssize_t start, Py_ssize_t stop) except -1 nogil

# A field's byte offsets, its quote escape byte (0 if unquoted), and the structural index entry that terminates it.
cdef struct FieldSpan:
    Py_ssize_t start, stop
    char escape
    int* terminator

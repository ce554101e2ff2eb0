from streamscore._groupby.hash_table cimport GroupHashTable

cdef class KeyIndex:
    cdef readonly tuple axes
    cdef GroupHashTable hash_table
    cdef Py_ssize_t get_or_insert(self, object key) except -1

cdef class GroupHashTable:
    cdef readonly Py_ssize_t width, count
    cdef object key_array, slot_array
    cdef long long* keys
    cdef unsigned int* slots  # 0 if empty; otherwise id + 1 in the low `bits`, and a hash tag above them
    cdef Py_ssize_t capacity
    cdef int bits
    cdef int reserve(self, Py_ssize_t count, bint thread_private=*) except -1
    cdef void rehash(self) noexcept nogil
    cdef void truncate(self, Py_ssize_t count) noexcept
    cdef Py_ssize_t find_id(self, long long* key) noexcept nogil
    cdef int lookup_batch(self, long long* keys, Py_ssize_t count, int* out, int mode=*) except -1 nogil

cdef object allocate_array(Py_ssize_t row_count, Py_ssize_t column_count, int type_number, bint thread_private=*)
cdef void* get_data_pointer(object array, int type_number, Py_ssize_t min_size) except? NULL

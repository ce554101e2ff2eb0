cdef class Axis:
    cdef public object name
    cdef public int type_flags
    cdef int encode_value(self, object value, long long* encoded_key, int* type_flags) except -1

from streamscore._groupby.axis cimport Axis
from streamscore._groupby.structs cimport Span
from streamscore._groupby.string_dictionary cimport StringDictionary

cdef class KeyEncoder(Axis):
    cdef readonly StringDictionary dictionary
    cdef readonly bint has_aliases
    cdef public frozenset key_orders
    cdef object string_key_array
    cdef long long* string_keys
    cdef Py_ssize_t resolved_count
    cdef int encode_value(self, object value, long long* encoded_key, int* type_flags) except -1
    cdef int encode_string(self, Span text, long long* encoded_key) except -1
    cdef unsigned long long hash_encoded_key(self, long long encoded_key) noexcept
    cdef int resolve_string_keys(self) except -1

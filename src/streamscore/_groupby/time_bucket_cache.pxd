from streamscore._groupby.axis cimport Axis

cdef class BucketCache:
    cdef object tzinfo
    cdef object offset  # set if `tzinfo` has no name, in which case the offset identifies the zone
    cdef int type_flags
    cdef dict encoded_keys

cdef class CachedTimeAxisBase(Axis):
    cdef public long long resolution_us  # interval length that rarely spans two buckets
    cdef BucketCache cache
    cdef object convert_common_forms(self, object value)
    cpdef long long to_microseconds(self, object value) except? -1
    cdef int encode_value(self, object value, long long* encoded_key, int* type_flags) except -1

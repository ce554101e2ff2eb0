from streamscore._aggregates.plan cimport AggregationPlan
from streamscore._aggregates.structs cimport MAX_WIDTH, StateLayout

cdef class TwoStacksQueue:
    cdef AggregationPlan plan
    cdef StateLayout* layout
    cdef double* ring
    cdef long long* times
    cdef Py_ssize_t capacity, head, size, front_size, max_size
    cdef long long span_ns
    cdef double back_total[MAX_WIDTH]
    cdef Py_ssize_t get_ring_index(self, Py_ssize_t offset) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef int push(self, double* state, long long time) except -1 nogil
    cdef void pop(self) noexcept nogil
    cdef int grow(self) except -1 nogil
    cdef int reserve(self, Py_ssize_t count) except -1
    cdef void copy_entries(self, double* entries, long long* times) noexcept nogil
    cdef TwoStacksQueue create_empty(self)
    cdef TwoStacksQueue copy(self)
    cdef void compute_total(self, double* out) noexcept nogil

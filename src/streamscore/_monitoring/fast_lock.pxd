cdef class FastLock:
    cdef long owner, depth
    cdef int acquire(self) except -1
    cdef void release(self) noexcept

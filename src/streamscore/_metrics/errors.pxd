cdef void compute_squared_error(double* y, double* p, double* out, Py_ssize_t count, double _) noexcept nogil

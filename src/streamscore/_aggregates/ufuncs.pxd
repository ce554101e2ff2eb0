cdef void apply_log1p(double* x, Py_ssize_t count) noexcept nogil
cdef void apply_expm1(double* x, Py_ssize_t count) noexcept nogil
cdef void apply_log(double* x, Py_ssize_t count) noexcept nogil
cdef void apply_power(double* x, double exponent, double* out, Py_ssize_t count) noexcept nogil

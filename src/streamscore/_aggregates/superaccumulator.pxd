from streamscore._aggregates.structs cimport Superaccumulator, ExactFactor

cdef void clear_sum(Superaccumulator* total) noexcept nogil
cdef void decompose_double(double x, ExactFactor* out) noexcept nogil
cdef void multiply_factors(ExactFactor* a, ExactFactor* b, ExactFactor* out) noexcept nogil
cdef void add_product(Superaccumulator* total, ExactFactor* a, ExactFactor* b) noexcept nogil
cdef void add_multiple(Superaccumulator* total, double x, ExactFactor* weight) noexcept nogil
cdef void normalize_sum(Superaccumulator* total) noexcept nogil
cdef double round_to_double(Superaccumulator* total) noexcept nogil
cdef double divide_sums(Superaccumulator* numerator, Superaccumulator* denominator) noexcept nogil
cdef double compute_centered_product(Superaccumulator* products, Superaccumulator* first, Superaccumulator* second, Superaccumulator* weight, Superaccumulator* workspace) noexcept nogil
cdef double compute_quotient_residual(Superaccumulator* numerator, Superaccumulator* denominator, double quotient, Superaccumulator* workspace) noexcept nogil

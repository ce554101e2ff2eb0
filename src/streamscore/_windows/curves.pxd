from streamscore._aggregates.plan cimport AggregationPlan

cdef class Curve:
    cdef AggregationPlan plan
    cdef object array
    cdef double* values
    cdef Py_ssize_t row_count, output_count, metric_count, every, first_point_row, point_count
    cdef Py_ssize_t get_next_point(self, Py_ssize_t row) noexcept nogil
    cdef Py_ssize_t get_next_point_row(self, Py_ssize_t row) noexcept nogil
    cdef void record(self, Py_ssize_t output, Py_ssize_t start, Py_ssize_t row_count, double* states) noexcept nogil

from streamscore._aggregates.plan cimport AggregationPlan
from streamscore._aggregates.structs cimport Superaccumulator

cdef class ExactSums:
    cdef readonly AggregationPlan _plan
    cdef readonly long long _row_count, _non_finite_count
    cdef dict __dict__  # River's classes have a __dict__; declaring it speeds up method lookup
    cdef Superaccumulator* sums
    cdef Py_ssize_t sum_count, pending_carry_count
    cdef int apply_row(self, object y_true, object y_pred, object w, int sign) except -1
    cdef int apply_values(self, double y, double p, double w, int sign) except -1
    cdef void propagate_carries(self) noexcept
    cdef int write_state(self, double* state, bint full_precision) except -1

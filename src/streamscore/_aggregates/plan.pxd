from streamscore._aggregates.state_schema cimport StateSchema
from streamscore._aggregates.structs cimport MetricEvaluator

cdef class AggregationPlan(StateSchema):
    cdef MetricEvaluator* evaluators
    cdef dict metric_indices
    cdef readonly dict header
    cdef readonly tuple aggregates, custom_metrics, requested_metrics, losses
    cdef Py_ssize_t lead_index  # of the aggregate that validates a batch and updates the moments
    cdef readonly bint is_order_dependent, needs_finalize, supports_row_updates  # combined over `aggregates`
    cdef readonly bint has_sketch, has_jackknife
    cdef readonly bint has_only_moments  # no other aggregate is required
    cdef readonly object identity, ranking_metric
    cdef Py_ssize_t get_metric_index(self, object name) except -1
    cpdef object check_mergeable(self, AggregationPlan other)
    cdef double evaluate_formula(self, Py_ssize_t metric_index, double* state) noexcept nogil
    cdef void evaluate_states(self, Py_ssize_t metric_index, double* states, Py_ssize_t step, Py_ssize_t count, double* out, Py_ssize_t stride) noexcept nogil
    cdef double evaluate_state(self, Py_ssize_t metric_index, double* state) noexcept nogil

cdef double* get_double_pointer(object array) except? NULL

from streamscore._aggregates.state_schema cimport StateSchema
from streamscore._aggregates.structs cimport RowKeys, StateView, StateLayout, StorageShape
from streamscore._conversion.batches cimport Batch
from streamscore._conversion.structs cimport RowBlock

cdef class Aggregate:
    cdef readonly StateSchema schema
    cdef StateLayout* layout
    cdef StorageShape get_storage_shape(self, Py_ssize_t output_count) noexcept nogil
    cdef int update_batch(self, StateView state, Batch batch, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
    cdef int reserve_row(self, StateView state, RowKeys* keys) except -1 nogil
    cdef int update_row(self, StateView state, RowBlock* row, double* row_states, RowKeys* keys) except -1 nogil
    cdef bint merge_values(self, double* target, double* source, Py_ssize_t value_count) noexcept nogil
    cdef int reserve_merge(self, StateView target, StateView source) except -1 nogil
    cdef int merge_states(self, StateView target, StateView source) except -1 nogil
    cdef void finalize_state(self, StateView state) noexcept nogil
    cdef void rebuild_state(self, StateView state) noexcept nogil
    cdef bint is_valid(self, StateView state) noexcept nogil
    cdef double get_min_block_rows(self, StateView state) noexcept nogil
    cdef void discard_row_order(self, StateView state) noexcept nogil
    cdef void assign_cluster(self, StateView state, long long cluster_block) noexcept nogil

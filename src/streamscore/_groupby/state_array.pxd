from streamscore._aggregates.plan cimport AggregationPlan
from streamscore._aggregates.structs cimport BinArray, GroupState, RowKeys, Slot, StateLayout
from streamscore._conversion.batches cimport Batch
from streamscore._conversion.structs cimport RowBlock, prefetch

cdef class StateArray:
    cdef readonly AggregationPlan plan
    cdef readonly Py_ssize_t output_count, group_count
    cdef public object names
    cdef public bint frozen, clustered, finished
    cdef bint supports_row_updates
    cdef double min_block_rows  # passed to the aggregates in `GroupState`
    cdef StateLayout* layout
    cdef object array  # owns the buffer that `moments` points to
    cdef double* moments  # the values of all groups; those of each group start with its moment states
    cdef BinArray* bins
    cdef Py_ssize_t capacity  # in groups
    cdef Py_ssize_t state_size, bin_array_count  # values and bin arrays per group, over all aggregates
    cdef Py_ssize_t slot_count
    cdef Slot* slots  # one for each of `plan.aggregates`
    cdef Slot inline_slot  # avoids an allocation for a plan with only moments
    cdef int assign_slots(self) except -1
    cdef GroupState get_state(self, Py_ssize_t index, Py_ssize_t group_id) noexcept nogil
    cpdef StateArray select_groups(self, object source_ids, object target_ids, Py_ssize_t group_count)
    cpdef StateArray merge_states(self, StateArray other, object source_ids, object target_ids)
    cdef int check_compatible(self, StateArray other) except -1
    cdef int reserve(self, Py_ssize_t group_count, bint thread_private=*) except -1
    cdef void grow(self, Py_ssize_t group_count) noexcept nogil
    cdef int update_batch(self, Py_ssize_t group_id, Batch batch, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
    cdef int reserve_row(self, Py_ssize_t group_id, RowKeys* keys) except -1
    cdef int add_row_to_bins(self, Py_ssize_t group_id, RowBlock* row, double* row_states, RowKeys* keys) except -1
    cdef int reserve_merge(self, Py_ssize_t group_id, StateArray other, Py_ssize_t other_id) except -1
    cdef bint merge_values(self, Py_ssize_t group_id, double* source) noexcept nogil
    cdef bint try_merge_values(self, double* source) noexcept nogil
    cdef int merge_bins(self, Py_ssize_t group_id, StateArray other, Py_ssize_t other_id) except -1 nogil
    cdef void finalize_group(self, Py_ssize_t group_id) noexcept nogil
    cdef double get_min_block_rows(self) noexcept
    cdef void prefetch_bins(self, Py_ssize_t group_id) noexcept nogil

cdef inline void prefetch_values(StateArray states, Py_ssize_t group_id) noexcept nogil:
    prefetch(states.moments + group_id * states.state_size)
    prefetch(states.moments + (group_id + 1) * states.state_size - 1)

from streamscore._groupby.hash_table cimport GroupHashTable
from streamscore._groupby.state_array cimport StateArray
from streamscore._conversion.batches cimport Batch
from streamscore._conversion.structs cimport RowBlock
from streamscore._aggregates.structs cimport RowKeys
from streamscore._aggregates.plan cimport AggregationPlan

cdef class GroupedAggregator:
    cdef readonly AggregationPlan plan
    cdef readonly tuple axes
    cdef public bint thread_private  # thread-private, so a merge may release the GIL
    cdef public object diagnostics  # the immutable `DiagnosticState` of all the rows, or None
    cdef GroupHashTable hash_table  # None if there are no axes
    cdef StateArray states
    # No group overflows unless the grand total does. It has bins, in input order, only if the plan is order-dependent.
    cdef StateArray grand_total
    cpdef Py_ssize_t get_rows_seen(self) noexcept
    cpdef Batch align_batch(self, Batch batch)
    cpdef object update_batch(self, Batch batch)
    cdef bint add_row(self, long long* encoded_keys, int* type_flags, RowKeys* row_keys, object y_true, object y_pred, object w) except -1
    cdef bint add_multioutput_row(self, long long* encoded_keys, int* type_flags, RowKeys* row_keys, object y_true, object y_pred, object w) except -1
    cdef bint commit_row(self, long long* encoded_keys, int* type_flags, RowKeys* row_keys, RowBlock* row, double* row_states) except -1
    cdef StateArray align_outputs(self, StateArray partial)
    cpdef object merge_states(self, StateArray partial)
    cpdef object merge(self, GroupedAggregator other, object order=*)
    cdef int commit_merge(self, object axes, object encoded_keys, StateArray partial, StateArray total) except -1

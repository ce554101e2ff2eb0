from streamscore._groupby.state_array cimport StateArray
from streamscore._conversion.batches cimport Batch
from streamscore._aggregates.plan cimport AggregationPlan

cpdef StateArray aggregate_batch(AggregationPlan plan, Batch batch, double min_block_rows=*)
cpdef StateArray aggregate_row_range(AggregationPlan plan, Batch batch, Py_ssize_t start, Py_ssize_t stop, double min_block_rows=*)
cdef bint needs_chunked_conversion(object y_true, object y_pred, object w) except -1

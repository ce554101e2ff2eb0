from streamscore._conversion.batches cimport Batch
from streamscore._conversion.structs cimport ColumnView

cdef class CodedRows:
    cdef readonly Batch batch
    cdef readonly Py_ssize_t first_row, row_count, group_count
    cdef object code_array  # owns the buffer that `codes` points to
    cdef ColumnView codes
    cdef long long min_code
    cdef int read_group_ids(self, Py_ssize_t start, Py_ssize_t count, int* group_ids) except -1 nogil

cdef Py_ssize_t select_partition(int* group_ids, Py_ssize_t count, unsigned int partition, unsigned int partition_count, short* row_indices) noexcept nogil
cdef int raise_keys_modified() except -1 nogil

cimport numpy as cnp

from streamscore._conversion.structs cimport RowBlock, ColumnView, BlockBuffers

cdef class Batch:
    cdef readonly Py_ssize_t row_count, output_count, first_row
    cdef readonly object names, y_true, y_pred, w
    cdef ColumnView* columns  # y and p of each output, interleaved; with several outputs, then w of each
    cdef ColumnView inline_columns[2]
    cdef ColumnView weights
    cdef bint is_matrix  # y_true and y_pred are each one array, and all outputs have the same weights
    cdef int bind_columns(self, object values, Py_ssize_t column_offset) except -1
    cdef RowBlock get_block(self, Py_ssize_t output, Py_ssize_t start, Py_ssize_t count, BlockBuffers* scratch) noexcept nogil

cdef bint is_unlabeled(object values) noexcept
cdef bint read_row(object y_true, object y_pred, object w, double* values, RowBlock* block) except -1
cpdef Batch create_single_row_batch(object y_true, object y_pred, object w, Py_ssize_t row)
cdef ColumnView get_column_view(cnp.ndarray array, Py_ssize_t output) noexcept
cdef double* load_doubles(ColumnView* source, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil
cdef bint read_outputs(object y_true, object y_pred, object w, Py_ssize_t max_outputs, BlockBuffers* scratch, RowBlock* block) except -1

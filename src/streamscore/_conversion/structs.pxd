# C structs through which the compiled modules access rows.

cdef enum:
    # Rows per block. A block and its scratch buffers must fit in the L1 cache.
    BLOCK_ROWS = 1024

cdef extern from *:
    void prefetch "STREAMSCORE_PREFETCH" (void* address) noexcept nogil  # setup.py defines the macro

# Up to BLOCK_ROWS rows of one output, as contiguous doubles.
cdef struct RowBlock:
    double* y
    double* p
    double* w
    Py_ssize_t count
    Py_ssize_t first_row, output  # for error messages; output is -1 when there is only one
    bint weighted  # when false, w holds ones

# Buffers for the rows of a block that cannot be read without conversion.
cdef struct BlockBuffers:
    double y[BLOCK_ROWS]
    double p[BLOCK_ROWS]
    double w[BLOCK_ROWS]

# One column of a NumPy array.
cdef struct ColumnView:
    char* data
    Py_ssize_t stride
    char kind
    int size

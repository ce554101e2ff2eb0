# Constants and C structs of the aggregate states.

from streamscore._conversion.structs cimport BLOCK_ROWS

cdef enum:
    # Field offsets common to all states.
    COUNT = 0
    SKIPPED = 1
    WEIGHT = 2
    SUMS = 4
    # Offsets within one variable's moments.
    MEAN = 0
    M2 = 2
    MOMENT_WIDTH = 4
    # The same offsets while the moments are shifted sums.
    CENTER = 0
    SHIFTED_SUM = 1
    SHIFTED_SQUARE_SUM = 2
    # The variables that can have moments.
    VARIABLE_TRUE = 0
    VARIABLE_PRED = 1
    VARIABLE_ERROR = 2
    # Row classification: aggregated, ignored (zero weight), or counted as skipped (missing value).
    KEEP = 0
    IGNORE = 1
    SKIP = 2
    # Independent running sums in a reduction.
    LANES = 32
    # Maximum rows per shifted sum in a curve or across outputs, which bounds the accumulated rounding error.
    MAX_TILE_ROWS = 64
    # Outputs that are summed side by side, and the fewest for which that is faster.
    TILE_OUTPUTS = 128
    MIN_WIDE_OUTPUTS = 16
    MAX_JACKKNIFE_BLOCKS = 128
    # The bin arrays of `KeyedBlocks`.
    TIME_BLOCKS = 0
    HASHED_BLOCKS = 1
    # Offsets within one of its blocks.
    BLOCK_KEY = 0
    BLOCK_LENGTH = 1
    BLOCK_STATES = 2
    # Limits of one state.
    MAX_TERMS = 128
    MAX_WIDTH = 288
    # Size in doubles of a scratch buffer for consecutive single-row states.
    ROW_BUFFER_SIZE = 2048
    # Digits per superaccumulator, sufficient for a product of four doubles.
    DIGIT_COUNT = 352
    UNITS_INDEX = 176  # index of the digit with value 1
    DIGIT_BITS = 27

ctypedef void (*RowFunction)(double* y, double* p, double* out, Py_ssize_t count, double parameter) noexcept nogil

cdef struct RowTerm:
    RowFunction function
    double parameter
    void* callback  # a Python function to call instead, or NULL
    bint has_domain, is_square, is_sketched  # copied from the Term

cdef struct StateLayout:
    Py_ssize_t width
    Py_ssize_t sum_count, term_count, moment_count  # terms from index sum_count on are maxima
    Py_ssize_t moments, cross, maxima  # section offsets; cross is 0 when absent
    Py_ssize_t finite_offset_count
    bint skip_missing
    bint propagates_non_finite  # at least one sum is non-finite whenever y or p is
    bint has_domain_markers  # decay_rate > 0 and at least one term has a restricted domain
    double decay_rate  # each new row multiplies earlier weights by exp(-decay_rate)
    double row_decay_fraction  # 1 - exp(-decay_rate)
    bint is_comparison  # the outputs are models that predicted the same rows
    int variables[3]
    RowTerm terms[MAX_TERMS]
    int finite_offsets[MAX_WIDTH]  # offsets of the fields that are checked for overflow
    double decay[BLOCK_ROWS]  # decay factor per row of a full block, oldest first

# Offsets of one metric's inputs in a state, and the metric's settings.
cdef struct FieldOffsets:
    Py_ssize_t first_term, second_term, third_term  # in the order of Metric.terms
    Py_ssize_t y, p, e, cross  # the moments of y_true, y_pred and their difference
    double parameter, coefficient_count, decay_rate  # coefficient_count is n_features + intercept
    bint intercept

ctypedef double (*Formula)(double* state, FieldOffsets* offsets) noexcept nogil

cdef struct MetricEvaluator:
    Formula formula
    FieldOffsets offsets

# A growable array of bins sorted by key. Each bin is a key followed by a fixed number of doubles.
cdef struct BinArray:
    double* data
    int size, capacity
    double row_count, block_length  # jackknife only: total row count, and rows per contiguous block

# The storage that one aggregate requires for each group.
cdef struct StorageShape:
    Py_ssize_t value_count  # doubles of fixed size
    Py_ssize_t bin_array_count
    Py_ssize_t bin_width  # doubles per bin, including the key

# A non-owning view of one aggregate's state in one group.
cdef struct GroupState:
    double* values
    BinArray* bins
    StorageShape* shape
    double* moments  # the group's moment state for each output
    Py_ssize_t output_count
    double min_block_rows  # rows that may be aggregated as one block, whose internal order is lost
    bint clustered  # whether the rows have clusters

ctypedef GroupState* StateView  # passing the struct by value measurably slows single-row updates

# The blocks of one partition of one group. Block i has the key `keys[i * stride]`.
cdef struct BlockRange:
    double* keys
    double* states  # of the first block, one for each output
    Py_ssize_t count, stride
    bint has_exact_times  # whether each block is a single time

# The keys of a single row that select its jackknife blocks.
cdef struct RowKeys:
    bint has_cluster, has_time
    long long cluster_block  # the hash bucket of the cluster
    double time

# The position of one aggregate's storage within a group.
cdef struct Slot:
    void* aggregate  # borrowed from the plan
    StorageShape shape
    Py_ssize_t value_offset, bin_offset

# An exact sum of doubles or their products. Digit i has weight 2 ** (27 * (i - UNITS_INDEX)).
cdef struct Superaccumulator:
    Py_ssize_t low, high  # digits outside [low, high) are zero
    long long digits[DIGIT_COUNT]

# One double, or the product of two. Digit i has weight 2 ** (27 * (i + exponent)).
cdef struct ExactFactor:
    Py_ssize_t exponent, count
    long long digits[6]

# An inner loop of a NumPy ufunc.
ctypedef void (*UfuncLoopFunction)(char** arguments, Py_ssize_t* count, Py_ssize_t* strides, void* data) noexcept nogil

cdef struct UfuncLoop:
    UfuncLoopFunction function
    void* data

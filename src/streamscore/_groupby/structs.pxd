# Constants and C structs of the group-by modules.

from streamscore._aggregates.structs cimport ROW_BUFFER_SIZE

cdef enum:
    LOOKUP_BATCH_SIZE = 128  # keys per batched hash table lookup
    INITIAL_KEY_CAPACITY = 8192  # the maximum number of keys reserved before a batch is read
    MAX_CACHED_KEYS = 4096  # up to which lookups are faster without prefetching
    PACKED_KEY_BUFFER_SIZE = 256  # int64 values in one lookup batch of packed string keys
    MAX_INLINE_BYTES = 15  # a string up to this size is packed, with its size, into two uint64
    MAX_AXES = 64

# The entries of `PendingSums`.
cdef enum:
    PENDING_TERMS = 1  # the offset after the `RowQuota`
    PENDING_MOMENT_WIDTH = 3
    INITIAL_ROW_LIMIT = 5  # of an entry that is centered on its first row
    ROW_LIMIT_STEP = 8
    MAX_ROW_LIMIT = 56
    MAX_WEIGHTED_ROW_LIMIT = 32  # the sum of the weights is rounded too
    MAX_WEIGHT_RATIO = 2  # of an entry to the rows on whose mean it is centered
    MAX_CACHED_ENTRY_BYTES = 1 << 18  # up to which updates are faster without prefetching
    MAX_QUEUED_STATES = 32
    PREFETCH_ROWS = 16  # by which the prefetch of an entry precedes its update

cdef struct RowQuota:
    int remaining_count, limit  # the entry has `limit - remaining_count` rows

# Partial states that wait for the prefetch of the states that they are merged into.
cdef struct MergeQueue:
    Py_ssize_t count
    double* targets[MAX_QUEUED_STATES]
    double partials[ROW_BUFFER_SIZE]

# Lookup modes, which determine how an unknown key is handled.
cdef enum:
    LOOKUP_ONLY = 0  # return -1
    INSERT = 1  # assign the next id, holding the GIL during a resize
    INSERT_THREAD_PRIVATE = 2  # assign the next id; a resize may release the GIL

# A non-owning view of a byte string.
cdef struct Span:
    char* start
    Py_ssize_t size  # -1 for null

# Field offsets in the per-series state of the seasonal differences: the index into the ring buffer of the last
# season's values, and three totals. Each of the two sums is followed by its compensation term.
cdef enum:
    RING_INDEX = 0
    DIFFERENCE_COUNT = 1
    ABSOLUTE_SUM = 2
    SQUARED_SUM = 4
    SERIES_STATE_WIDTH = 6

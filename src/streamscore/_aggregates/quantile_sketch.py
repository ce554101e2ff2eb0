# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""A quantile sketch of the absolute error with weighted logarithmic bins (Masson, Rim and Lee's DDSketch).

Bin i covers errors from γ^(i−1) to γ^i, so its representative value has a relative error of at most 0.5%.
"""

import cython
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.math import ceil, fabs, floor, isfinite, log, pow
from cython.cimports.libc.string import memset
from cython.cimports.streamscore._aggregates.aggregate import Aggregate
from cython.cimports.streamscore._aggregates.bin_array import get_or_insert_bin, insert_missing_keys
from cython.cimports.streamscore._aggregates.structs import COUNT, BinArray, RowKeys, StateView, StorageShape
from cython.cimports.streamscore._aggregates.ufuncs import apply_log
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock

from streamscore._aggregates.aggregate import SavedKeys
from streamscore._aggregates.state_schema import StateSchema

# These are part of the saved format.
BIN_WIDTH = cython.declare(Py_ssize_t, 2)  # the key and the weight
GAMMA = cython.declare(double, 1 + 0.01 / 0.995)
ZERO_KEY = cython.declare(double, -70839)  # the bin for zero and underflowing errors
MAX_KEY = cython.declare(double, 70977)
LOG_GAMMA = cython.declare(double, log(GAMMA))
DENSE_BIN_COUNT = cython.declare(Py_ssize_t, 4096)  # bins that large batches index directly, without a search


@cython.cclass
class QuantileSketch(Aggregate):
    """One sketch for each output."""

    saved_keys = SavedKeys(bin_counts="sketch_sizes", bins="sketches")
    supports_row_updates = needs_finalize = True

    @staticmethod
    def is_required(schema: StateSchema) -> bool:
        return any([term.is_sketched for term in schema.terms])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_storage_shape(self, output_count: Py_ssize_t) -> StorageShape:
        return StorageShape(value_count=0, bin_array_count=output_count, bin_width=BIN_WIDTH)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_batch(self, state: StateView, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        for output in range(state.output_count):
            add_rows_to_sketch(state.bins + output, batch, output, start, stop)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_row(
        self, state: StateView, row: pointer[RowBlock], row_states: p_double, keys: pointer[RowKeys]
    ) -> cython.int:
        key: double = 0
        for output in range(state.output_count):
            if row_states[output * self.layout.width + COUNT]:
                compute_bin_keys(row.y + output, row.p + output, cython.address(key), 1)
                get_or_insert_bin(state.bins + output, BIN_WIDTH, key)[1] += row.w[output]
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge_states(self, target: StateView, source: StateView) -> cython.int:
        for output in range(target.output_count):
            merge_sketches(target.bins + output, source.bins + output)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def finalize_state(self, state: StateView) -> cython.void:
        layout = self.layout
        for output in range(state.output_count):
            maxima: p_double = state.moments + output * layout.width + layout.maxima
            for j in range(layout.sum_count, layout.term_count):
                if layout.terms[j].is_sketched:
                    maxima[j - layout.sum_count] = compute_quantile(state.bins + output, layout.terms[j].parameter)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_valid(self, state: StateView) -> bint:
        for output in range(state.output_count):
            has_rows: bint = state.moments[output * self.layout.width + COUNT] > 0
            if has_rows != (state.bins[output].size > 0) or not is_valid_sketch(state.bins + output):
                return False
        return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_bin_keys(y: p_double, p: p_double, keys: p_double, count: Py_ssize_t) -> cython.void:
    """Write each row's bin key to `keys`, or NaN for a missing value."""
    for i in range(count):
        keys[i] = fabs(y[i] - p[i])
    apply_log(keys, count)
    for i in range(count):
        key: double = ceil(keys[i] / LOG_GAMMA)
        keys[i] = ZERO_KEY if key < ZERO_KEY else MAX_KEY if key > MAX_KEY else key


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def add_rows_to_sketch(
    sketch: pointer[BinArray], batch: Batch, output: Py_ssize_t, start: Py_ssize_t, stop: Py_ssize_t
) -> cython.int:
    """Add the validated rows [start, stop) of `batch` to `sketch`."""
    scratch = cython.declare(BlockBuffers)
    keys, dense_weights = cython.declare(double[BLOCK_ROWS]), cython.declare(double[4096])
    dense_count: Py_ssize_t = DENSE_BIN_COUNT if stop - start > 32 else 0
    base_key: double = ZERO_KEY  # key of dense_weights[0]; the range is centered on the first nonzero error
    min_index: Py_ssize_t = dense_count
    max_index: Py_ssize_t = -1
    if dense_count:  # a zero-length memset is slow on an unmapped stack page
        memset(dense_weights, 0, dense_count * cython.sizeof(double))
    while start < stop:
        block: RowBlock = batch.get_block(output, start, min(stop - start, BLOCK_ROWS), cython.address(scratch))
        compute_bin_keys(block.y, block.p, keys, block.count)
        for i in range(block.count):
            if not (keys[i] == keys[i] and block.w[i] > 0):
                continue
            if base_key == ZERO_KEY and keys[i] > ZERO_KEY:
                base_key = keys[i] - dense_count // 2
            if keys[i] > ZERO_KEY and 0 <= keys[i] - base_key < dense_count:
                index = cython.cast(Py_ssize_t, keys[i] - base_key)
                dense_weights[index] += block.w[i]
                min_index, max_index = min(min_index, index), max(max_index, index)
            else:
                get_or_insert_bin(sketch, BIN_WIDTH, keys[i])[1] += block.w[i]
        start += block.count
    if max_index >= 0:
        merge_dense_bins(sketch, dense_weights + min_index, max_index + 1 - min_index, base_key + min_index)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def merge_dense_bins(sketch: pointer[BinArray], weights: p_double, count: Py_ssize_t, base_key: double) -> cython.int:
    """Merge the `weights` of `count` consecutive bins, starting at `base_key`, into `sketch`."""
    buffer = cython.declare(double[8194])
    nonempty_bins = cython.declare(BinArray)
    nonempty_bins.data, nonempty_bins.size = buffer, 0
    for i in range(count):
        buffer[2 * nonempty_bins.size], buffer[2 * nonempty_bins.size + 1] = base_key + i, weights[i]
        nonempty_bins.size += weights[i] > 0
    return merge_sketches(sketch, cython.address(nonempty_bins))


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def merge_sketches(target: pointer[BinArray], other: pointer[BinArray]) -> cython.int:
    if 16 * other.size < target.size:  # a few binary searches are faster than a linear merge
        for i in range(other.size):
            get_or_insert_bin(target, BIN_WIDTH, other.data[2 * i])[1] += other.data[2 * i + 1]
        return 0
    insert_missing_keys(target, other, BIN_WIDTH)
    entry: p_double = target.data
    for i in range(other.size):
        while entry[0] != other.data[2 * i]:
            entry += 2
        entry[1] += other.data[2 * i + 1]
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_quantile(sketch: pointer[BinArray], q: double) -> double:
    """Return quantile `q`, averaging the values on both sides of the rank as for an even-length median."""
    total_weight: double = 0
    for i in range(sketch.size):
        total_weight += sketch.data[2 * i + 1]
    rank: double = q * total_weight
    return get_value_at_rank(sketch, rank * (1 - 1e-12)) / 2 + get_value_at_rank(sketch, rank * (1 + 1e-12)) / 2


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_value_at_rank(sketch: pointer[BinArray], rank: double) -> double:
    key: double = ZERO_KEY
    cumulative_weight: double = 0
    for i in range(sketch.size):
        key = sketch.data[2 * i]
        cumulative_weight += sketch.data[2 * i + 1]
        if cumulative_weight > rank:
            break
    return pow(GAMMA, key) * (2 / (1 + GAMMA)) if key > ZERO_KEY else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_valid_sketch(sketch: pointer[BinArray]) -> bint:
    """Return whether the deserialized `sketch` is valid."""
    previous_key: double = ZERO_KEY - 1
    for i in range(sketch.size):
        key, weight = sketch.data[2 * i], sketch.data[2 * i + 1]
        if not (previous_key < key <= MAX_KEY and key == floor(key) and weight > 0 and isfinite(weight)):
            return False
        previous_key = key
    return True

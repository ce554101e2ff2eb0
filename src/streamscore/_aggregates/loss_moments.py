# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Moments of the per-row losses, for the exact t-test on independent rows.

Each loss of a plan has one column per output and, if the outputs are compared, one per pairwise difference.
A column has two states: one weighted by w and one weighted by w².
"""

import itertools

import cython
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._aggregates.aggregate import Aggregate
from cython.cimports.streamscore._aggregates.batch_kernels import aggregate_block
from cython.cimports.streamscore._aggregates.moment_aggregate import merge_state_sequence
from cython.cimports.streamscore._aggregates.moments import is_valid_state, merge_checked
from cython.cimports.streamscore._aggregates.row_kernels import evaluate_term, filter_valid_rows
from cython.cimports.streamscore._aggregates.state_schema import StateSchema
from cython.cimports.streamscore._aggregates.structs import (
    MAX_TERMS,
    MAX_WIDTH,
    SKIPPED,
    RowTerm,
    StateLayout,
    StateView,
    StorageShape,
)
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock

from streamscore._aggregates.aggregate import ExportedState, SavedKeys, StateProjection
from streamscore._aggregates.definitions import Metric
from streamscore._aggregates.formulas import MEAN_OF_TERM, ROOT_MEAN_OF_TERM, TERM_VALUE
from streamscore._aggregates.settings import Settings
from streamscore._conversion.arrays import Floats
from streamscore._conversion.errors import SumOverflowError

LOSS_SCHEMA = StateSchema({"": Metric("", "", "", TERM_VALUE, moments=("true",))}, Settings(missing="skip"))
LOSS_LAYOUT = cython.declare(pointer[StateLayout], cython.address(cython.cast(StateSchema, LOSS_SCHEMA).layout))


def get_loss_labels(schema: StateSchema) -> tuple[str, ...]:
    """Return the labels of the terms whose moments the exact t-test requires."""
    if schema.settings.uncertainty != "independent":
        return ()
    tested = [metric for metric in schema.metrics.values() if schema.settings.ranked_by in (None, metric.identity)]
    means = [metric.terms[0] for metric in tested if metric.formula in (MEAN_OF_TERM, ROOT_MEAN_OF_TERM)]
    return tuple(sorted({term.label for term in means if not term.input_pair}))


def reshape_loss_moments(values: Floats, loss_count: Py_ssize_t) -> Floats:
    """Reshape `values` from (groups, value_count) to (groups, losses, columns, 2, width)."""
    column_count = values.shape[1] // (loss_count * 2 * LOSS_LAYOUT.width)
    return values.reshape(len(values), loss_count, column_count, 2, LOSS_LAYOUT.width)


@cython.final
@cython.cclass
class LossMoments(Aggregate):
    """The states of every column of every loss. A non-finite loss is counted as skipped."""

    saved_keys = SavedKeys(values="losses")

    labels: tuple[str, ...]
    loss_count: Py_ssize_t
    term_indices: cython.int[MAX_TERMS]

    def __init__(self, schema: StateSchema) -> None:
        Aggregate.__init__(self, schema)
        self.labels = get_loss_labels(schema)
        self.loss_count = len(self.labels)
        for i, label in enumerate(self.labels):
            self.term_indices[i] = [term.label for term in schema.terms].index(label)

    @staticmethod
    def is_required(schema: StateSchema) -> bool:
        return bool(get_loss_labels(schema))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_storage_shape(self, output_count: Py_ssize_t) -> StorageShape:
        column_count: Py_ssize_t = output_count * (output_count + 1) // 2 if self.layout.is_comparison else output_count
        value_count: Py_ssize_t = self.loss_count * column_count * 2 * LOSS_LAYOUT.width
        return StorageShape(value_count=value_count, bin_array_count=0, bin_width=0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_batch(self, state: StateView, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        joint_count: Py_ssize_t = batch.output_count if self.layout.is_comparison else 1  # outputs that are paired
        buffer_size: Py_ssize_t = (joint_count + 2) * min(stop - start + 1, BLOCK_ROWS)
        buffer = cython.cast(p_double, malloc(buffer_size * cython.sizeof(double)))
        if buffer == cython.NULL:
            with cython.gil:
                raise MemoryError
        try:
            while start < stop:
                count: Py_ssize_t = min(stop - start, BLOCK_ROWS)
                cursor: p_double = state.values
                for j in range(self.loss_count):
                    term: pointer[RowTerm] = self.layout.terms + self.term_indices[j]
                    for first_output in range(batch.output_count // joint_count):
                        cursor = add_columns(term, batch, first_output, joint_count, start, count, buffer, cursor)
                start += count
        finally:
            free(buffer)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def merge_values(self, target: p_double, source: p_double, value_count: Py_ssize_t) -> bint:
        return merge_state_sequence(LOSS_LAYOUT, target, source, value_count)

    def project_state(self, state: ExportedState, projection: StateProjection) -> ExportedState:
        outputs, output_count = projection.outputs, projection.source_output_count
        pairs, columns = [], outputs
        if self.layout.is_comparison:
            pairs = list(itertools.combinations(outputs, 2))
            pair_columns = {pair: i for i, pair in enumerate(itertools.combinations(range(output_count), 2))}
            columns = outputs + [output_count + pair_columns[min(pair), max(pair)] for pair in pairs]
        source_labels = get_loss_labels(projection.source)
        loss_indices = [source_labels.index(label) for label in self.labels]
        moments = reshape_loss_moments(state.values, len(source_labels)).take(loss_indices, 1).take(columns, 2)
        reversed_columns = [len(outputs) + i for i, (first, second) in enumerate(pairs) if first > second]
        for field in ("mean:true", "mean:true+") if reversed_columns else ():
            LOSS_SCHEMA.get_field(moments, field)[:, :, reversed_columns] *= -1
        return state._replace(values=moments.reshape(len(moments), self.get_storage_shape(len(outputs)).value_count))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_valid(self, state: StateView) -> bint:
        is_valid: bint = True
        for i in range(state.shape.value_count // LOSS_LAYOUT.width):
            is_valid &= is_valid_state(LOSS_LAYOUT, state.values + i * LOSS_LAYOUT.width)
        return is_valid


@cython.cfunc
@cython.nogil
def add_columns(
    term: pointer[RowTerm],
    batch: Batch,
    first_output: Py_ssize_t,
    output_count: Py_ssize_t,
    start: Py_ssize_t,
    count: Py_ssize_t,
    buffer: p_double,
    out: p_double,
) -> p_double:
    """Add `count` rows from `start` to the columns at `out`: those of `output_count` outputs, then of their pairs.

    `buffer` is scratch space for (output_count + 2) * count doubles. Returns a pointer to the next column.
    """
    scratch = cython.declare(BlockBuffers)
    values, partial = cython.declare(double[BLOCK_ROWS]), cython.declare(double[MAX_WIDTH])
    weights, squared_weights, losses = buffer, buffer + count, buffer + 2 * count
    weighted: bint = False
    for output in range(output_count):
        block: RowBlock = batch.get_block(first_output + output, start, count, cython.address(scratch))
        if not output:
            memcpy(weights, block.w, count * cython.sizeof(double))
        excluded_count: cython.longlong = 0
        for i in range(count):
            is_included: bint = (block.y[i] - block.y[i]) + (block.p[i] - block.p[i]) + weights[i] > 0
            weights[i] = weights[i] if is_included else 0
            excluded_count += not is_included
        weighted |= block.weighted or excluded_count > 0
        evaluate_term(term, block.y, block.p, losses + output * count, count)
    for i in range(count):
        squared_weights[i] = weights[i] * weights[i]

    is_valid: bint = True
    column: RowBlock = block
    column.y, column.p, column.weighted = values, values, weighted
    for first in range(-1, output_count):
        for second in range(first + 1, output_count):
            a, b = losses + (second if first < 0 else first) * count, losses + second * count
            for i in range(count):
                value: double = a[i] if first < 0 else a[i] - b[i]
                values[i] = value + (value - value)  # infinity becomes NaN
            for power in range(2):
                if weighted or not power:  # unit weights are their own squares
                    column.w = squared_weights if power else weights
                    is_valid = aggregate_block(LOSS_LAYOUT, cython.address(column), partial)
                    if not is_valid:  # a row is excluded, or a sum overflowed
                        filtered: RowBlock = column
                        skipped = filter_valid_rows(LOSS_LAYOUT, cython.address(filtered), cython.address(scratch))
                        is_valid = aggregate_block(LOSS_LAYOUT, cython.address(filtered), partial)
                        partial[SKIPPED] = skipped
                if not (is_valid and merge_checked(LOSS_LAYOUT, out, partial, out)):
                    with cython.gil:
                        raise SumOverflowError()
                out += LOSS_LAYOUT.width
    return out

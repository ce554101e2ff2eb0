# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The aggregate that every plan has: one moment state for each output. `moments.py` describes that state."""

import cython
from cython import Py_ssize_t, bint, p_double, pointer
from cython.cimports.streamscore._aggregates.aggregate import Aggregate
from cython.cimports.streamscore._aggregates.batch_kernels import add_rows
from cython.cimports.streamscore._aggregates.moments import merge_checked
from cython.cimports.streamscore._aggregates.structs import StateLayout, StateView, StorageShape
from cython.cimports.streamscore._aggregates.wide_kernels import add_wide_rows, is_wide_batch
from cython.cimports.streamscore._conversion.batches import Batch

from streamscore._aggregates.aggregate import ExportedState, SavedKeys, StateProjection
from streamscore._aggregates.state_schema import StateSchema


@cython.final
@cython.cclass
class Moments(Aggregate):
    """A single row's moment states are computed for all aggregates, and added with `merge_values`."""

    saved_keys = SavedKeys(values="summaries")
    supports_row_updates = updates_moments = True

    @staticmethod
    def is_required(schema: StateSchema) -> bool:
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_storage_shape(self, output_count: Py_ssize_t) -> StorageShape:
        return StorageShape(value_count=output_count * self.layout.width, bin_array_count=0, bin_width=0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_batch(self, state: StateView, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        if is_wide_batch(self.layout, batch, stop - start):
            return add_wide_rows(self.layout, batch, start, stop, state.values)
        return add_rows(self.layout, batch, start, stop, state.values)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def merge_values(self, target: p_double, source: p_double, value_count: Py_ssize_t) -> bint:
        return merge_state_sequence(self.layout, target, source, value_count)

    def project_state(self, state: ExportedState, projection: StateProjection) -> ExportedState:
        return ExportedState(state.values.take(projection.columns, axis=1), state.bin_counts, state.bins)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def merge_state_sequence(
    layout: pointer[StateLayout], target: p_double, source: p_double, value_count: Py_ssize_t
) -> bint:
    """Merge the consecutive states in `value_count` doubles, pairwise. Return false if a sum overflowed."""
    is_valid: bint = True
    end: p_double = target + value_count
    while target < end:
        is_valid &= merge_checked(layout, target, source, target)
        target, source = target + layout.width, source + layout.width
    return is_valid

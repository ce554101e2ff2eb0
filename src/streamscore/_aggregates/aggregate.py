# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The interface that each kind of group state implements.

An `Aggregate` belongs to a plan and holds no data. It declares the storage that it requires for each group, and a
`StateArray` allocates, zeroes, moves and frees that storage. All zeros is the empty state. There are two kinds:

- Values are a fixed number of doubles. `merge_values` merges them and may overflow, so the caller keeps a backup.
- Bin arrays grow. `reserve_merge` may fail and changes no result, and `merge_states` then cannot fail.

Selecting, regrouping, rolling up and copying groups are merges into empty groups, so they need no method here.

To add an aggregate, subclass `Aggregate` in a compiled module and list the class in `registry.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.streamscore._aggregates.bin_array import count_union_keys, reserve_bins
from cython.cimports.streamscore._aggregates.state_schema import StateSchema
from cython.cimports.streamscore._aggregates.structs import RowKeys, StateView, StorageShape
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import RowBlock

from streamscore._conversion.arrays import Array, Floats, Integers

PICKLED_FLOAT = np.dtype("<f8")


class ExportedState(NamedTuple):
    """One aggregate's storage for all groups, as NumPy arrays."""

    values: Floats  # (groups, value_count)
    bin_counts: Integers  # (groups * bin_array_count,)
    bins: Floats  # (sum of bin_counts, bin_width)


class SavedKeys(NamedTuple):
    """The key in a saved state of each field of `ExportedState`, or "" if the aggregate does not use it."""

    values: str = ""
    bin_counts: str = ""
    bins: str = ""


class StateProjection(NamedTuple):
    """Maps the outputs and fields of a source state to those of a target state."""

    source: StateSchema
    source_output_count: int
    outputs: list[int]  # the source output of each target output
    columns: Integers  # for each target output and field, an index into the source's concatenated moment states


@cython.cclass
class Aggregate:
    """One kind of mergeable state. Compiled methods may run without the GIL, on different groups at once.

    A subclass defines `saved_keys`, `is_required`, `get_storage_shape` and `update_batch`. It also defines
    `merge_values` if it has values, and `merge_states` if it has bin arrays. The other methods have defaults.
    """

    saved_keys = SavedKeys()
    # Whether `update_row` is defined. If not, or if there are values, a single row is added as a batch.
    supports_row_updates = False
    # Whether `finalize_state` is defined.
    needs_finalize = False
    # Whether `update_batch` also validates the rows and updates `state.moments`. It then runs first, in place of
    # `Moments`. At most one other aggregate of a plan may do so.
    updates_moments = False
    # Whether the state depends on the order of the rows. If so, the grand total of the groups has bin arrays too.
    is_order_dependent = False

    def __init__(self, schema: StateSchema) -> None:
        self.schema, self.layout = schema, cython.address(schema.layout)

    @staticmethod
    def is_required(schema: StateSchema) -> bool:
        """Return whether the metrics and settings of `schema` require this aggregate."""
        raise NotImplementedError

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_storage_shape(self, output_count: Py_ssize_t) -> StorageShape:
        """Return the storage for one group with `output_count` outputs."""
        return StorageShape(value_count=0, bin_array_count=0, bin_width=0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_batch(self, state: StateView, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        """Add the validated rows [start, stop) of `batch`, ignoring rows with a NaN or a weight of 0.

        `state` is private to the caller, which discards it after an error.
        """
        raise NotImplementedError

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve_row(self, state: StateView, keys: pointer[RowKeys]) -> cython.int:
        """Reserve capacity, so that `update_row` cannot fail. The default is one more bin in each bin array."""
        for i in range(state.shape.bin_array_count):
            reserve_bins(state.bins + i, state.shape.bin_width, state.bins[i].size + 1)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_row(
        self, state: StateView, row: pointer[RowBlock], row_states: p_double, keys: pointer[RowKeys]
    ) -> cython.int:
        """Add one validated row to the bin arrays. Must not fail or call Python after `reserve_row`.

        `row` has one element for each output, and `row_states` one moment state, whose count is 0 if that output is
        skipped. `keys` has the row's cluster and time, if they were given.
        """
        raise NotImplementedError

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def merge_values(self, target: p_double, source: p_double, value_count: Py_ssize_t) -> bint:
        """Merge the values at `source` into those at `target`. Return false if a sum overflowed."""
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve_merge(self, target: StateView, source: StateView) -> cython.int:
        """Reserve capacity, so that `merge_states` cannot fail. The default is the union of the bin keys."""
        width: Py_ssize_t = target.shape.bin_width
        for i in range(target.shape.bin_array_count):
            reserve_bins(target.bins + i, width, count_union_keys(target.bins + i, source.bins + i, width))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge_states(self, target: StateView, source: StateView) -> cython.int:
        """Merge the bin arrays of `source`, whose rows come later, into `target`.

        Must not fail or call Python after `reserve_merge`. A private `target` is not reserved, and grows as needed.
        """
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def finalize_state(self, state: StateView) -> cython.void:
        """Write results to the fields of `state.moments` that metric formulas read. May be called repeatedly."""

    def project_state(self, state: ExportedState, projection: StateProjection) -> ExportedState:
        """Convert `state` from `projection.source` to this aggregate's schema, selecting and reordering outputs.

        The default requires the values and the bin arrays to be divided equally among the outputs, in order.
        """
        outputs, output_count = projection.outputs, projection.source_output_count
        if outputs == list(range(output_count)):
            return state
        value_columns = np.arange(state.values.shape[1]).reshape(output_count, -1)[outputs].ravel()
        shape = len(state.values), output_count, self.get_storage_shape(1).bin_array_count
        bin_counts = state.bin_counts.reshape(shape)[:, outputs].ravel()
        source_ends = state.bin_counts.cumsum().reshape(shape)[:, outputs].ravel()
        bin_indices = (source_ends - bin_counts.cumsum()).repeat(bin_counts)
        bin_indices += np.arange(len(bin_indices))
        return ExportedState(state.values[:, value_columns], bin_counts, state.bins.take(bin_indices, axis=0))

    def serialize_state(self, state: ExportedState) -> dict[str, Array]:
        """Return the entries of the saved state."""
        return {key: array for key, array in zip(self.saved_keys, state, strict=True) if key}

    def restore_state(self, saved: Mapping[str, object], group_count: int, output_count: int) -> ExportedState:
        """Decode the entries of `serialize_state` from `saved`, and check their sizes."""
        shape, keys = self.get_storage_shape(output_count), self.saved_keys
        values = decode_floats(saved[keys.values] if shape.value_count else ())
        bin_counts = np.array(saved[keys.bin_counts] if shape.bin_array_count else (), np.int64)
        bins = decode_floats(saved[keys.bins] if shape.bin_array_count else ())
        if values.size != group_count * shape.value_count:
            raise ValueError(f"{keys.values!r} has {values.size} values, expected {group_count * shape.value_count}")
        array_count, bin_count = group_count * shape.bin_array_count, bin_counts.sum()
        is_in_range = not np.count_nonzero(bin_counts >> 31)  # a count is a non-negative C int
        if not (is_in_range and bin_counts.size == array_count and bin_count * shape.bin_width == bins.size):
            raise ValueError(
                f"{keys.bins} has invalid bin counts: expected {array_count} non-negative counts for "
                f"{bins.size} values at {shape.bin_width} per bin, got {bin_counts.size} with sum {bin_count}"
            )
        return ExportedState(
            values.reshape(group_count, shape.value_count), bin_counts.ravel(), bins.reshape(bin_count, shape.bin_width)
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rebuild_state(self, state: StateView) -> cython.void:
        """Recompute whatever an `ExportedState` omits, after a restore or a projection. `state` may be invalid."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_valid(self, state: StateView) -> bint:
        """Return whether a restored `state` is valid, and consistent with `state.moments`."""
        return True

    # Only an order-dependent aggregate overrides the remaining methods.

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_min_block_rows(self, state: StateView) -> double:
        """Return how many consecutive rows may be aggregated as one block before they are merged into `state`."""
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def discard_row_order(self, state: StateView) -> cython.void:
        """Record that the rows of `state` were not merged in input order."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def assign_cluster(self, state: StateView, cluster_block: cython.longlong) -> cython.void:
        """Record that all rows of `state` belong to clusters in the hash bucket `cluster_block`."""


def decode_floats(saved: object) -> Floats:
    """Decode a float array from nested lists, where null is NaN, or from a pickle's little-endian bytes."""
    return np.array(np.frombuffer(saved, PICKLED_FLOAT) if isinstance(saved, bytes) else saved, np.float64)

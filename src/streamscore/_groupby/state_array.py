# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The aggregate states of consecutively numbered groups, in flat arrays.

A `StateArray` owns the storage, and the plan's `Aggregate` objects operate on it. Each group has one row of values and
one row of bin arrays, in which every aggregate has a slot. Slot 0 is the moments, which have no bin arrays.
"""

from __future__ import annotations

from collections.abc import Sequence

import cython
import numpy as np
from cython import Py_ssize_t, address, bint, double, p_double, p_longlong, pointer
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdlib import free, malloc, realloc
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.streamscore._aggregates.aggregate import Aggregate
from cython.cimports.streamscore._aggregates.bin_array import reserve_bins
from cython.cimports.streamscore._aggregates.moments import merge_checked
from cython.cimports.streamscore._aggregates.plan import AggregationPlan
from cython.cimports.streamscore._aggregates.structs import COUNT, SKIPPED, BinArray, GroupState, RowKeys, Slot
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import RowBlock, prefetch
from cython.cimports.streamscore._groupby.hash_table import allocate_array, get_data_pointer

from streamscore._aggregates.aggregate import ExportedState, StateProjection
from streamscore._conversion.arrays import Floats, Integers, fill_zeros
from streamscore._conversion.errors import SumOverflowError
from streamscore._conversion.output_alignment import OutputNames

GroupIds = Integers | None  # a contiguous int64 array, or None for the ids 0, 1, 2, and so on


@cython.final
@cython.no_gc
@cython.freelist(8)
@cython.cclass
class StateArray:
    """`names` holds the output names. A `frozen` array is shared with snapshots and must be copied before a write.

    `clustered` means that the rows have clusters, and `finished` that all came from sources that were read completely.
    """

    def __cinit__(
        self,
        plan: AggregationPlan,
        output_count: Py_ssize_t,
        group_count: Py_ssize_t,
        names: OutputNames = None,
        uninitialized: bint = False,
    ) -> None:
        self.plan, self.output_count, self.names = plan, output_count, names
        self.layout, self.group_count = address(plan.layout), 0
        self.frozen = self.clustered = self.finished = False
        self.assign_slots()
        self.reserve(group_count + 1, uninitialized)  # the extra state is the backup of `try_merge_values`
        self.group_count = group_count if uninitialized else 0
        self.grow(group_count)

    def __init__(
        self,
        plan: AggregationPlan,
        output_count: int,
        group_count: int,
        names: OutputNames = None,
        uninitialized: bool = False,
    ) -> None:
        """Create `group_count` empty groups. If `uninitialized`, `clear_groups` must zero them.

        Compiled callers skip this call by using `__new__`.
        """

    def __dealloc__(self) -> None:
        for i in range(self.capacity * self.bin_array_count):
            free(self.bins[i].data)
        free(self.bins)
        if self.slot_count > 1:
            free(self.slots)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def assign_slots(self) -> cython.int:
        self.slot_count, self.slots = len(self.plan.aggregates), address(self.inline_slot)
        if self.slot_count > 1:
            self.slots = cython.cast(pointer[Slot], malloc(self.slot_count * cython.sizeof(Slot)))
            if self.slots == cython.NULL:
                raise MemoryError
        self.state_size = self.bin_array_count = 0
        for i in range(self.slot_count):
            aggregate, slot = cython.cast(Aggregate, self.plan.aggregates[i]), self.slots + i
            slot.aggregate = cython.cast(cython.p_void, aggregate)
            slot.shape = aggregate.get_storage_shape(self.output_count)
            slot.value_offset, slot.bin_offset = self.state_size, self.bin_array_count
            self.state_size += slot.shape.value_count
            self.bin_array_count += slot.shape.bin_array_count
        has_only_moment_values: bint = self.state_size == self.output_count * self.layout.width
        self.supports_row_updates = self.plan.supports_row_updates and has_only_moment_values
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def get_state(self, index: Py_ssize_t, group_id: Py_ssize_t) -> GroupState:
        """Return a view of the state of `plan.aggregates[index]` in the group `group_id`."""
        slot, moments = self.slots + index, self.moments + group_id * self.state_size
        return GroupState(
            values=moments + slot.value_offset,
            bins=self.bins + group_id * self.bin_array_count + slot.bin_offset,
            shape=address(slot.shape),
            moments=moments,
            output_count=self.output_count,
            min_block_rows=self.min_block_rows,
            clustered=self.clustered,
        )

    def get_moment_states(self) -> Floats:
        """Return the finalized moment states, with shape (groups, outputs, width).

        The result is a view unless another aggregate has values.
        """
        for group_id in range(self.group_count if self.plan.needs_finalize else 0):
            self.finalize_group(group_id)
        shape = cython.declare(cnp.npy_intp[3])
        shape[0], shape[1], shape[2] = self.group_count, self.output_count, self.layout.width
        if self.state_size > shape[1] * shape[2]:
            return self.array[: shape[0], : shape[1] * shape[2]].copy().reshape(shape[0], shape[1], shape[2])
        view = cnp.PyArray_SimpleNewFromData(3, shape, cnp.NPY_DOUBLE, self.moments)
        cnp.set_array_base(view, self.array)
        return view

    def set_moments(self, moment_states: Floats) -> StateArray:
        """Set the moment states of a new array, and return it."""
        size: Py_ssize_t = self.output_count * self.layout.width
        moment_states = cnp.PyArray_GETCONTIGUOUS(moment_states)
        source = cython.cast(p_double, get_data_pointer(moment_states, cnp.NPY_DOUBLE, self.group_count * size))
        for group_id in range(self.group_count):
            memcpy(self.moments + group_id * self.state_size, source + group_id * size, size * cython.sizeof(double))
        return self

    def get_values(self, index: Py_ssize_t) -> Floats:
        """Return a view of the values of `plan.aggregates[index]`, with shape (groups, value_count)."""
        if not 0 <= index < self.slot_count:
            raise IndexError(f"index {index} is out of bounds for {self.slot_count} aggregates")
        slot = self.slots + index
        return self.array[: self.group_count, slot.value_offset : slot.value_offset + slot.shape.value_count]

    def export_state(self, index: Py_ssize_t) -> ExportedState:
        """Return the storage of `plan.aggregates[index]`: a view of its values and a copy of its bins."""
        values, shape = self.get_values(index), self.slots[index].shape
        bin_counts = allocate_array(self.group_count * shape.bin_array_count, 0, cnp.NPY_INT64)
        count_data = cython.cast(p_longlong, cnp.PyArray_DATA(bin_counts))
        total_count: Py_ssize_t = 0
        for group_id in range(self.group_count):
            for j in range(shape.bin_array_count):
                count_data[group_id * shape.bin_array_count + j] = self.get_state(index, group_id).bins[j].size
                total_count += count_data[group_id * shape.bin_array_count + j]
        bin_data = np.empty((total_count, shape.bin_width))
        out = cython.cast(p_double, cnp.PyArray_DATA(bin_data))
        for group_id in range(self.group_count):
            for j in range(shape.bin_array_count):
                bins: pointer[BinArray] = self.get_state(index, group_id).bins + j
                memcpy(out, bins.data, bins.size * shape.bin_width * cython.sizeof(double))
                out += bins.size * shape.bin_width
        return ExportedState(values, bin_counts, bin_data)

    def import_state(self, index: Py_ssize_t, exported: ExportedState, validate: bint = False) -> None:
        """Set the storage of `plan.aggregates[index]` in a new array. `validate` requires the moments to be set."""
        values = self.get_values(index)
        if values.size:
            values[:] = exported.values
        aggregate, shape = cython.cast(Aggregate, self.slots[index].aggregate), self.slots[index].shape
        array_count: Py_ssize_t = self.group_count * shape.bin_array_count
        bin_counts = cython.cast(p_longlong, get_data_pointer(exported.bin_counts, cnp.NPY_INT64, array_count))
        value_count: Py_ssize_t = 0
        for i in range(array_count):
            value_count += bin_counts[i] * shape.bin_width
        source = cython.cast(p_double, get_data_pointer(exported.bins, cnp.NPY_DOUBLE, value_count))
        for group_id in range(self.group_count):
            state: GroupState = self.get_state(index, group_id)
            for j in range(shape.bin_array_count):
                size: Py_ssize_t = bin_counts[group_id * shape.bin_array_count + j]
                reserve_bins(state.bins + j, shape.bin_width, size)
                memcpy(state.bins[j].data, source, size * shape.bin_width * cython.sizeof(double))
                state.bins[j].size, source = size, source + size * shape.bin_width
            aggregate.rebuild_state(address(state))
            if validate and not aggregate.is_valid(address(state)):
                keys = " or ".join([repr(key) for key in self.plan.aggregates[index].saved_keys if key])
                raise ValueError(f"{keys} is invalid or inconsistent with the moments of group {group_id}")

    def project(
        self, plan: AggregationPlan, outputs: Sequence[int], names: OutputNames, output_offsets: Sequence[int] = ()
    ) -> StateArray:
        """Return a copy with the fields and aggregates of `plan`, all of which this array must have.

        Output i of the result is output `outputs[i]` of this array, and is named `names[i]`. If `output_offsets` is
        given, field j of its moment states is instead read from output `outputs[i] + output_offsets[j]`.
        """
        columns = allocate_array(len(outputs) * plan.layout.width, 0, cnp.NPY_INT64)
        column_data = cython.cast(p_longlong, cnp.PyArray_DATA(columns))
        for j, field in enumerate(plan.fields):
            field_index, offset = self.plan.fields.index(field), output_offsets[j] if output_offsets else 0
            for i, output in enumerate(outputs):
                column_data[i * plan.layout.width + j] = (output + offset) * self.layout.width + field_index
        projection = StateProjection(self.plan, self.output_count, list(outputs), columns)
        states: StateArray = StateArray.__new__(StateArray, plan, len(outputs), self.group_count, names)
        states.clustered, states.finished = self.clustered, self.finished
        for group_id in range(self.group_count if self.plan.needs_finalize else 0):
            self.finalize_group(group_id)
        for index, aggregate in enumerate(plan.aggregates):
            exported = self.export_state(self.plan.get_aggregate_index(type(aggregate)))
            states.import_state(index, aggregate.project_state(exported, projection))
        return states

    def assign_clusters(self, cluster_blocks: Integers) -> None:
        """Record that all rows of group i belong to clusters in the hash bucket `cluster_blocks[i]`."""
        block_data = cython.cast(p_longlong, get_data_pointer(cluster_blocks, cnp.NPY_INT64, self.group_count))
        for i in range(1, self.slot_count):
            aggregate = cython.cast(Aggregate, self.slots[i].aggregate)
            for group_id in range(self.group_count):
                state: GroupState = self.get_state(i, group_id)
                aggregate.assign_cluster(address(state), block_data[group_id])

    def discard_row_order(self, group_ids: Integers) -> None:
        """Record that the rows of each of `group_ids` are not in input order, if intervals depend on that order."""
        if self.plan.settings.uncertainty == "serial" and not self.clustered:
            for group_id in group_ids.tolist():
                for i in range(1, self.slot_count):
                    state: GroupState = self.get_state(i, group_id)
                    cython.cast(Aggregate, self.slots[i].aggregate).discard_row_order(address(state))

    def clear_groups(self, first_group_id: int, group_count: int) -> None:
        """Zero the values of `group_count` uninitialized groups. Releases the GIL."""
        fill_zeros(self.array[first_group_id : first_group_id + group_count])

    def compact(self) -> Integers:
        """Remove the groups that have no rows, in place. Return the previous ids of the remaining groups."""
        previous_ids = allocate_array(self.group_count, 0, cnp.NPY_INT64, True)
        id_data = cython.cast(p_longlong, cnp.PyArray_DATA(previous_ids))
        kept_count: Py_ssize_t = 0
        for group_id in range(self.group_count):
            state: p_double = self.moments + group_id * self.state_size
            if not state[COUNT] + state[SKIPPED]:
                continue
            if kept_count < group_id:
                memcpy(self.moments + kept_count * self.state_size, state, self.state_size * cython.sizeof(double))
                target: pointer[BinArray] = self.bins + kept_count * self.bin_array_count
                source: pointer[BinArray] = self.bins + group_id * self.bin_array_count
                for i in range(self.bin_array_count):
                    target[i], source[i] = source[i], target[i]
            id_data[kept_count] = group_id
            kept_count += 1
        self.group_count = kept_count
        return previous_ids[:kept_count]

    @cython.ccall
    def select_groups(self, source_ids: GroupIds, target_ids: GroupIds, group_count: Py_ssize_t) -> StateArray:
        """Return a new array of `group_count` groups, merging group `source_ids[i]` into `target_ids[i]` in order."""
        states: StateArray = StateArray.__new__(StateArray, self.plan, self.output_count, group_count, self.names)
        return states.merge_states(self, source_ids, target_ids)

    @cython.ccall
    def merge_states(self, other: StateArray, source_ids: GroupIds, target_ids: GroupIds) -> StateArray:
        """Merge group `source_ids[i]` of `other` into group `target_ids[i]` of this unshared array, and return it."""
        pair_count: Py_ssize_t = other.group_count
        source_data: p_longlong = cython.NULL
        target_data: p_longlong = cython.NULL
        if source_ids is not None:
            pair_count = len(source_ids)
            source_data = cython.cast(p_longlong, get_data_pointer(source_ids, cnp.NPY_INT64, pair_count))
        if target_ids is not None:
            pair_count = pair_count if source_data else len(target_ids)
            target_data = cython.cast(p_longlong, get_data_pointer(target_ids, cnp.NPY_INT64, pair_count))
        self.check_compatible(other)
        self.clustered, self.finished = other.clustered, other.finished
        for i in range(pair_count):
            group_id, other_id = target_data[i] if target_data else i, source_data[i] if source_data else i
            if not (0 <= group_id < self.group_count and 0 <= other_id < other.group_count):
                raise IndexError(
                    f"target id {group_id} or source id {other_id} is out of bounds for "
                    f"{self.group_count} target and {other.group_count} source groups"
                )
            if self.bin_array_count:
                self.merge_bins(group_id, other, other_id)
            if not self.merge_values(group_id, other.moments + other_id * other.state_size):
                raise SumOverflowError()
        return self

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def check_compatible(self, other: StateArray) -> cython.int:
        has_same_size: bint = other.state_size == self.state_size and other.bin_array_count == self.bin_array_count
        if not has_same_size or other.slot_count != self.slot_count:
            raise ValueError(
                f"cannot merge states with different outputs or metrics: expected {self.state_size} values and "
                f"{self.bin_array_count} bin arrays per group, got {other.state_size} and {other.bin_array_count}"
            )
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def reserve(self, group_count: Py_ssize_t, thread_private: bint = False) -> cython.int:
        """Ensure capacity for `group_count` groups. Holds the GIL unless `thread_private` is true."""
        if group_count <= self.capacity:
            return 0
        capacity: Py_ssize_t = max(group_count, 2 * self.capacity)  # untouched pages use no physical memory
        array = allocate_array(capacity, self.state_size, cnp.NPY_DOUBLE, thread_private)
        if self.bin_array_count:
            group_bytes: Py_ssize_t = self.bin_array_count * cython.sizeof(BinArray)
            bins = cython.cast(pointer[BinArray], realloc(self.bins, capacity * group_bytes))
            if bins == cython.NULL:
                raise MemoryError
            memset(bins + self.capacity * self.bin_array_count, 0, (capacity - self.capacity) * group_bytes)
            self.bins = bins
        memcpy(cnp.PyArray_DATA(array), self.moments, self.group_count * self.state_size * cython.sizeof(double))
        self.array, self.moments, self.capacity = array, cython.cast(p_double, cnp.PyArray_DATA(array)), capacity
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def grow(self, group_count: Py_ssize_t) -> cython.void:
        """Append empty groups up to a total of `group_count`. The capacity must already be reserved."""
        byte_count: Py_ssize_t = (group_count - self.group_count) * self.state_size * cython.sizeof(double)
        memset(self.moments + self.group_count * self.state_size, 0, byte_count)
        self.group_count = group_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_batch(self, group_id: Py_ssize_t, batch: Batch, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        """Add the rows [start, stop) of `batch` to the group `group_id`. Raises for the first invalid row."""
        lead_index: Py_ssize_t = self.plan.lead_index  # runs first, because it validates the rows for the others
        state: GroupState = self.get_state(lead_index, group_id)
        cython.cast(Aggregate, self.slots[lead_index].aggregate).update_batch(address(state), batch, start, stop)
        for i in range(1, self.slot_count):
            if i != lead_index:
                state = self.get_state(i, group_id)
                cython.cast(Aggregate, self.slots[i].aggregate).update_batch(address(state), batch, start, stop)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def reserve_row(self, group_id: Py_ssize_t, keys: pointer[RowKeys]) -> cython.int:
        """Reserve capacity in the group `group_id`, so that `add_row_to_bins` cannot fail."""
        for i in range(1, self.slot_count):
            state: GroupState = self.get_state(i, group_id)
            cython.cast(Aggregate, self.slots[i].aggregate).reserve_row(address(state), keys)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_row_to_bins(
        self, group_id: Py_ssize_t, row: pointer[RowBlock], row_states: p_double, keys: pointer[RowKeys]
    ) -> cython.int:
        """Add one row to a group's bin arrays, but not to its moments. See `Aggregate.update_row`."""
        self.clustered, self.finished = keys.has_cluster, False
        for i in range(1, self.slot_count):
            state: GroupState = self.get_state(i, group_id)
            cython.cast(Aggregate, self.slots[i].aggregate).update_row(address(state), row, row_states, keys)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def reserve_merge(self, group_id: Py_ssize_t, other: StateArray, other_id: Py_ssize_t) -> cython.int:
        """Reserve capacity in the group `group_id`, so that `merge_bins` with the same arguments cannot fail."""
        for i in range(1, self.slot_count):
            target, source = self.get_state(i, group_id), other.get_state(i, other_id)
            cython.cast(Aggregate, self.slots[i].aggregate).reserve_merge(address(target), address(source))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge_bins(self, group_id: Py_ssize_t, other: StateArray, other_id: Py_ssize_t) -> cython.int:
        """Merge the bin arrays of the group `other_id` of `other` into those of the group `group_id`."""
        for i in range(1, self.slot_count):
            target, source = self.get_state(i, group_id), other.get_state(i, other_id)
            cython.cast(Aggregate, self.slots[i].aggregate).merge_states(address(target), address(source))
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def merge_values(self, group_id: Py_ssize_t, source: p_double) -> bint:
        """Merge one group's values at `source` into the group `group_id`. Return false if a sum overflowed."""
        target: p_double = self.moments + group_id * self.state_size
        if self.state_size == self.layout.width:  # a single moment state needs no dispatch
            return merge_checked(self.layout, target, source, target)
        is_valid: bint = True
        for i in range(self.slot_count):
            offset, count = self.slots[i].value_offset, self.slots[i].shape.value_count
            if count:
                is_valid &= cython.cast(Aggregate, self.slots[i].aggregate).merge_values(
                    target + offset, source + offset, count
                )
        return is_valid

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def try_merge_values(self, source: p_double) -> bint:
        """Merge the values at `source` into the only group. On overflow, roll back and return false."""
        memcpy(self.moments + self.state_size, self.moments, self.state_size * cython.sizeof(double))
        if self.merge_values(0, source):
            return True
        memcpy(self.moments, self.moments + self.state_size, self.state_size * cython.sizeof(double))
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def finalize_group(self, group_id: Py_ssize_t) -> cython.void:
        """Write results such as quantiles to the fields of the group `group_id` that metric formulas read."""
        for i in range(1, self.slot_count):
            state: GroupState = self.get_state(i, group_id)
            cython.cast(Aggregate, self.slots[i].aggregate).finalize_state(address(state))

    @cython.cfunc
    @cython.exceptval(check=False)
    def get_min_block_rows(self) -> double:
        """Return the `min_block_rows` for a partial state that will be merged into the only group."""
        lead_index: Py_ssize_t = self.plan.lead_index
        lead = cython.cast(Aggregate, self.slots[lead_index].aggregate)
        state: GroupState = self.get_state(lead_index, 0)
        return lead.get_min_block_rows(address(state))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def prefetch_bins(self, group_id: Py_ssize_t) -> cython.void:
        """Prefetch the middle of each of a group's bin arrays, where a search starts, and the end."""
        for i in range(1, self.slot_count):
            state: GroupState = self.get_state(i, group_id)
            for j in range(state.shape.bin_array_count):
                size: Py_ssize_t = state.bins[j].size * state.shape.bin_width
                prefetch(state.bins[j].data + size // 2)
                prefetch(state.bins[j].data + size)

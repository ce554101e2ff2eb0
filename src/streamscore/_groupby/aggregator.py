# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The grouped aggregate state of every mergeable scorer, over any number of axes and outputs.

An update is prepared on private state. Compiled code then commits it: it reserves all memory first and does not return
to the interpreter. A signal handler, thread or fork therefore never observes a partial update, a rejected update
changes nothing, and no lock is needed.
"""

from __future__ import annotations

from collections.abc import Sequence

import cython
from cython import Py_ssize_t, bint, double, p_double, p_int, p_longlong, pointer
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memset
from cython.cimports.streamscore._aggregates.batch_kernels import add_rows
from cython.cimports.streamscore._aggregates.plan import AggregationPlan
from cython.cimports.streamscore._aggregates.row_kernels import (
    compute_row_states,
    get_row_buffer_capacity,
    raise_row_error,
)
from cython.cimports.streamscore._aggregates.structs import COUNT, MAX_WIDTH, ROW_BUFFER_SIZE, SKIPPED, RowKeys
from cython.cimports.streamscore._conversion.batches import Batch, read_outputs, read_row
from cython.cimports.streamscore._conversion.structs import BlockBuffers, RowBlock
from cython.cimports.streamscore._groupby.axis import Axis
from cython.cimports.streamscore._groupby.hash_table import GroupHashTable, allocate_array, get_data_pointer
from cython.cimports.streamscore._groupby.state_array import StateArray, prefetch_values
from cython.cimports.streamscore._groupby.structs import MAX_AXES
from cython.cimports.streamscore._groupby.ungrouped_aggregate import aggregate_batch

from streamscore._conversion.arrays import Integers, stack_columns
from streamscore._conversion.errors import BadRow, SumOverflowError
from streamscore._conversion.output_alignment import OutputNames, find_output_order
from streamscore._groupby.snapshot import UNGROUPED_KEYS, Snapshot

# Below this row count, releasing the GIL costs more than it saves.
MIN_NOGIL_ROWS = cython.declare(Py_ssize_t, 4096)


@cython.final
@cython.no_gc
@cython.freelist(8)
@cython.cclass
class GroupedAggregator:
    """Axes, a hash table and one state per group.

    The first rows determine the output count and the output names, unless `names` is given.
    """

    def __cinit__(self, plan: AggregationPlan, axes: tuple[Axis, ...] = (), names: OutputNames = None) -> None:
        self.plan, self.axes, self.thread_private = plan, axes, False
        output_count = 1 if names is None else len(names)
        self.grand_total = self.states = StateArray.__new__(StateArray, plan, output_count, 1, names)
        if axes:
            self.set_axes(axes)

    def __init__(self, plan: AggregationPlan, axes: tuple[Axis, ...] = (), names: OutputNames = None) -> None:
        """Create an empty aggregator. Compiled callers skip this call by using `__new__`."""

    def set_axes(self, axes: tuple[Axis, ...]) -> None:
        """Replace the axes. Has no effect once rows have been added."""
        if len(axes) > MAX_AXES:
            raise ValueError(f"expected at most {MAX_AXES} key columns, got {len(axes)}")
        hash_table = GroupHashTable(len(axes))
        states = StateArray(self.plan, self.grand_total.output_count, 0, self.grand_total.names)
        if not self.get_rows_seen():
            self.axes, self.hash_table, self.states = axes, hash_table, states

    @staticmethod
    def from_snapshot(partial: Snapshot, names: Sequence[str] | None = None) -> GroupedAggregator:
        """Create an aggregator from `partial`, which is consumed unless it is frozen. `names` renames its axes."""
        states: StateArray = partial.states
        aggregator = create_empty_like(partial.axes, states)
        for i, name in enumerate(names or ()):
            aggregator.axes[i].name = name
        if aggregator.axes or states.frozen:
            aggregator.merge_snapshot(partial)
        else:
            aggregator.grand_total = aggregator.states = states
        return aggregator

    def create_empty_copy(self) -> GroupedAggregator:
        return create_empty_like(self.axes, self.states)

    def set_output_names(self, names: tuple[str, ...]) -> None:
        if not self.get_rows_seen():
            self.grand_total = StateArray(self.plan, len(names), 1)
            self.states = self.grand_total if self.hash_table is None else StateArray(self.plan, len(names), 0)
        if len(names) == self.states.output_count:
            self.states.names = self.grand_total.names = names

    def __len__(self) -> int:
        return self.states.group_count

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.states.names

    @cython.ccall
    @cython.exceptval(check=False)
    def get_rows_seen(self) -> Py_ssize_t:
        """Return the number of rows seen, scored or skipped."""
        return cython.cast(Py_ssize_t, self.grand_total.moments[COUNT] + self.grand_total.moments[SKIPPED])

    def get_row_presence(self) -> tuple[bool, bool]:
        """Return whether any rows were scored and whether any were skipped, without merging the groups."""
        total_states = self.grand_total.get_moment_states()
        return bool(total_states[..., COUNT].any()), bool(total_states[..., SKIPPED].any())

    def take_snapshot(self, take_ownership: bint = False) -> Snapshot:
        """Return the current groups. If `take_ownership` is true, the caller may mutate the returned state."""
        if self.hash_table is None:
            return Snapshot((), UNGROUPED_KEYS, self.states.select_groups(None, None, 1))
        states, axes, encoded_keys = self.states, self.axes, self.hash_table.key_array
        states.frozen |= not take_ownership
        grand_total = self.grand_total.select_groups(None, None, 1)
        return Snapshot(axes, encoded_keys[: states.group_count], states, grand_total)

    def mark_finished(self) -> None:
        """Record that every row so far came from a source that was read completely."""
        if self.plan.is_order_dependent:
            if self.states.frozen:
                self.states = self.states.select_groups(None, None, self.states.group_count)
            self.states.finished = self.grand_total.finished = True

    def drop_groups_below(self, axis_index: Py_ssize_t, min_key: cython.longlong) -> None:
        """Remove the groups whose encoded key on the axis `axis_index` is less than `min_key`."""
        width: Py_ssize_t = self.hash_table.width
        hash_table: GroupHashTable = GroupHashTable(width)
        source_ids = allocate_array(self.states.group_count, 0, cnp.NPY_INT64)
        source_data = cython.cast(p_longlong, cnp.PyArray_DATA(source_ids))
        encoded_keys = cython.cast(p_longlong, cnp.PyArray_DATA(self.hash_table.key_array))
        new_id: cython.int = 0
        hash_table.reserve(self.states.group_count)
        for group_id in range(self.states.group_count):
            if encoded_keys[group_id * width + axis_index] >= min_key:
                hash_table.lookup_batch(encoded_keys + group_id * width, 1, cython.address(new_id))
                source_data[new_id] = group_id
        states = self.states.select_groups(source_ids[: hash_table.count], None, hash_table.count)
        self.hash_table, self.states = hash_table, states
        if self.plan.is_order_dependent:
            self.grand_total = self.take_snapshot()._replace(grand_total=None).project_axes(()).states
        self.compact_axes()

    def compact_axes(self) -> None:
        """Release the keys that no group uses. Has no effect if another thread updates the groups meanwhile.

        The axes are replaced, not modified, because snapshots share them.
        """
        axes, old_table, row_count = self.axes, self.hash_table, self.get_rows_seen()
        old_keys = old_table.key_array[: self.states.group_count]
        compacted = [axis.compact_keys(old_keys[:, i]) for i, axis in enumerate(axes)]
        new_axes = tuple([axis for axis, _ in compacted])
        if new_axes == axes:
            return
        hash_table: GroupHashTable = GroupHashTable(len(axes), len(old_keys))
        hash_table.get_or_insert_ids(stack_columns([encoded_keys for _, encoded_keys in compacted]))
        if old_table is self.hash_table and row_count == self.get_rows_seen():
            self.axes, self.hash_table = new_axes, hash_table

    def find_group(self, encoded_keys: Integers) -> StateArray | None:
        """Return a copy of the state of the group with `encoded_keys` (an int64 array), or None if it is absent."""
        key_data = cython.cast(p_longlong, get_data_pointer(encoded_keys, cnp.NPY_INT64, self.hash_table.width))
        group_id = self.hash_table.find_id(key_data)
        source_ids = allocate_array(1, 0, cnp.NPY_INT64)
        source_ids[0] = group_id
        return self.states.select_groups(source_ids, None, 1) if group_id >= 0 else None

    @cython.ccall
    def align_batch(self, batch: Batch) -> Batch:
        """Return `batch` with its outputs in this aggregator's order.

        If the outputs are compared and missing values are skipped, a row missing in one output is skipped in all.
        """
        if batch.names is not None and (self.get_rows_seen() or self.states.names):
            batch = batch.reorder_outputs(self.states.names, self.states.output_count)
        if self.plan.layout.is_comparison and self.plan.layout.skip_missing:
            return batch.mask_incomplete_rows()
        return batch

    @cython.ccall
    def update_batch(self, batch: Batch) -> object:
        """Add `batch` to an aggregator without axes."""
        batch_state = cython.declare(double[MAX_WIDTH])
        states: StateArray = self.states
        is_single_state: bint = states.state_size == states.layout.width and not states.bin_array_count
        if is_single_state and batch.output_count == 1 and batch.row_count < MIN_NOGIL_ROWS:
            memset(batch_state, 0, states.state_size * cython.sizeof(double))
            add_rows(states.layout, batch, 0, batch.row_count, batch_state)
            if states is self.states and batch.names is None and states.try_merge_values(batch_state):
                return None
        min_block_rows: double = states.get_min_block_rows()
        partial: StateArray = aggregate_batch(self.plan, self.align_batch(batch), min_block_rows)
        if batch.output_count > 1 and partial.moments[COUNT] and not (self.get_rows_seen() or self.states.names):
            self.grand_total = self.states = partial  # saves a merge for each output
            return None
        return self.merge_states(partial)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_row(
        self,
        encoded_keys: p_longlong,
        type_flags: p_int,
        row_keys: pointer[RowKeys],
        y_true: object,
        y_pred: object,
        w: object,
    ) -> bint:
        """Add one row of plain numbers to the group `encoded_keys`. Return false if it needs the batch path.

        Without axes, `encoded_keys` and `type_flags` are NULL.
        """
        values = cython.declare(double[3])
        row_state = cython.declare(double[MAX_WIDTH])
        row = cython.declare(RowBlock)
        if not self.states.supports_row_updates:
            return False
        if self.states.output_count > 1:
            return self.add_multioutput_row(encoded_keys, type_flags, row_keys, y_true, y_pred, w)
        row.first_row, axes = self.get_rows_seen(), self.axes
        if not read_row(y_true, y_pred, w, values, cython.address(row)):
            return False
        compute_row_states(cython.address(self.plan.layout), cython.address(row), row_state)
        # During a custom metric, another thread may have added the first rows or compacted the axes.
        if self.states.output_count > 1 or axes is not self.axes:
            return False
        if not self.commit_row(encoded_keys, type_flags, row_keys, cython.address(row), row_state):
            raise_row_error(cython.address(row), 0)
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_multioutput_row(
        self,
        encoded_keys: p_longlong,
        type_flags: p_int,
        row_keys: pointer[RowKeys],
        y_true: object,
        y_pred: object,
        w: object,
    ) -> bint:
        """Add one multioutput row, processing its outputs as the rows of one block."""
        scratch = cython.declare(BlockBuffers)
        row_states = cython.declare(double[ROW_BUFFER_SIZE])
        row = cython.declare(RowBlock)
        max_outputs: Py_ssize_t = get_row_buffer_capacity(self.states.layout)
        axes = self.axes
        if not read_outputs(y_true, y_pred, w, max_outputs, cython.address(scratch), cython.address(row)):
            return False
        try:
            compute_row_states(self.states.layout, cython.address(row), row_states)
        except BadRow:  # the batch path reports the location
            return False
        for output in range(row.count if self.plan.layout.is_comparison else 0):
            if row_states[output * self.plan.layout.width + SKIPPED]:  # the batch path skips all outputs
                return False
        if row.count != self.states.output_count or axes is not self.axes:
            return False
        return self.commit_row(encoded_keys, type_flags, row_keys, cython.address(row), row_states)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def commit_row(
        self,
        encoded_keys: p_longlong,
        type_flags: p_int,
        row_keys: pointer[RowKeys],
        row: pointer[RowBlock],
        row_states: p_double,
    ) -> bint:
        """Commit one row, or return false if a sum would overflow."""
        if self.hash_table is None and not self.states.bin_array_count:
            return self.states.try_merge_values(row_states)
        if not row_states[COUNT] + row_states[SKIPPED]:
            return True
        check_clusters(self, row_keys.has_cluster)
        if self.states.frozen:
            self.states = self.states.select_groups(None, None, self.states.group_count)
        states: StateArray = self.states
        group_id: cython.int = 0 if self.hash_table is None else self.hash_table.find_id(encoded_keys)
        if group_id < 0:
            self.hash_table.reserve(states.group_count + 1)
            states.reserve(states.group_count + 1)
        if states.bin_array_count:
            states.reserve_row(states.group_count if group_id < 0 else group_id, row_keys)
        if self.plan.is_order_dependent and self.hash_table is not None:
            self.grand_total.reserve_row(0, row_keys)
        if not self.grand_total.try_merge_values(row_states):
            return False
        if group_id < 0:
            self.hash_table.lookup_batch(encoded_keys, 1, cython.address(group_id))
            states.grow(group_id + 1)
        if self.hash_table is not None:
            states.merge_values(group_id, row_states)
            for i in range(self.hash_table.width):
                cython.cast(Axis, self.axes[i]).type_flags |= type_flags[i]
        if states.bin_array_count:
            states.add_row_to_bins(group_id, row, row_states, row_keys)
        if self.plan.is_order_dependent and self.hash_table is not None:
            self.grand_total.add_row_to_bins(0, row, row_states, row_keys)
        return True

    @cython.cfunc
    def align_outputs(self, partial: StateArray) -> StateArray:
        """Return `partial` with its outputs in this aggregator's order, or None if it has no rows.

        An empty aggregator without output names takes the output count of `partial`.
        """
        if not (partial.group_count and partial.moments[COUNT] + partial.moments[SKIPPED]):
            return None
        output_count: Py_ssize_t = partial.output_count
        if output_count != self.states.output_count:
            # Allocate before the check, so that no other thread can run between the check and the assignment.
            grand_total = states = StateArray.__new__(StateArray, self.plan, output_count, 1)
            if self.hash_table is not None:
                states = StateArray.__new__(StateArray, self.plan, output_count, 0)
            if self.get_rows_seen() or self.states.names is not None:
                expected_count = self.states.output_count
                raise ValueError(f"the accumulator has {expected_count} outputs, but these rows have {output_count}")
            self.grand_total, self.states = grand_total, states
        if partial.names is self.states.names or not (self.get_rows_seen() or self.states.names):
            return partial
        order = find_output_order(self.states.names, partial.names)
        return partial if order is None else partial.project(partial.plan, order, self.states.names)

    @cython.ccall
    def merge_states(self, partial: StateArray) -> object:
        """Merge the single-group `partial` into an aggregator without axes."""
        partial = self.align_outputs(partial.select_groups(None, None, 1) if partial is self.states else partial)
        if partial is None:
            return None
        states: StateArray = self.states
        states.check_compatible(partial)
        is_finished: bint = partial.finished and states.finished
        if states.bin_array_count:
            check_clusters(self, partial.clustered)
            states.reserve_merge(0, partial, 0)
        if not states.try_merge_values(partial.moments):
            raise SumOverflowError()
        if states.bin_array_count:
            states.merge_bins(0, partial, 0)
            states.clustered, states.finished = partial.clustered, is_finished
        if states.names is None:
            states.names = partial.names
        return None

    @cython.ccall
    def merge(self, other: GroupedAggregator, order: Sequence[int] | None = None) -> object:
        """Merge `other` into this aggregator. Axis i here corresponds to axis `order[i]` of `other`."""
        self.plan.check_mergeable(other.plan)
        diagnostics = self.diagnostics or other.diagnostics
        if self.diagnostics is not None and other.diagnostics is not None:
            diagnostics = self.diagnostics.merge(other.diagnostics)
        if self.hash_table is None and other.hash_table is None:
            self.merge_states(other.states)
        else:
            partial = other.take_snapshot()
            if order is not None:
                axes = tuple([partial.axes[axis_index] for axis_index in order])
                partial = partial._replace(axes=axes, encoded_keys=partial.encoded_keys[:, order])
            self.merge_snapshot(partial)
        self.diagnostics = diagnostics
        return None

    def merge_snapshot(self, partial: Snapshot) -> None:
        """Merge `partial`, whose axes must be compatible. It is consumed unless it is frozen."""
        if not (partial.axes or self.axes):
            self.merge_states(partial.states)
            return
        if not partial.states.group_count:
            return
        if len(partial.axes) != len(self.axes):
            raise ValueError(f"each key must have {len(self.axes)} column(s), not {len(partial.axes)}")
        is_owned: bint = not partial.states.frozen
        has_bins: bint = cython.cast(StateArray, partial.states, typecheck=True).bin_array_count > 0
        if has_bins and is_owned and partial.has_duplicate_keys():  # capacity is reserved for one merge per group
            partial = partial.merge_by_keys(partial.axes, partial.encoded_keys)
        states: StateArray = self.align_outputs(partial.states)
        if partial.grand_total is not None:
            total = self.align_outputs(partial.grand_total)
        elif self.plan.is_order_dependent:
            total = self.align_outputs(partial.project_axes(()).states)
        else:
            total = compute_total_values(states)
        axes = self.axes
        encoded_keys = allocate_array(len(partial.encoded_keys), len(partial.axes), cnp.NPY_INT64, True)
        for i, (own_axis, other_axis) in enumerate(zip(axes, partial.axes, strict=True)):
            other_keys = partial.encoded_keys[:, i]
            encoded_keys[:, i] = own_axis.remap_keys(other_axis, other_keys, is_owned, self.thread_private)
        if not self.states.group_count:  # allocate before the commit, while the GIL can still be released
            presized_table: GroupHashTable = GroupHashTable(len(axes), len(encoded_keys))
            if axes is self.axes and not self.states.group_count:
                self.hash_table = presized_table
        if axes is not self.axes:  # another thread replaced them
            self.merge_snapshot(partial)
            return
        if states is None or total is None:
            raise ValueError("cannot merge a partial result that contains a group with no rows")
        self.commit_merge(partial.axes, encoded_keys, states, total)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def commit_merge(
        self, axes: Sequence[Axis], encoded_keys: Integers, partial: StateArray, total: StateArray
    ) -> cython.int:
        """Merge all groups of `partial`, or raise and change nothing.

        `partial` has the axes `axes` and the grand total `total`. `encoded_keys` are its keys after `remap_keys`.
        """
        self.grand_total.check_compatible(partial)
        self.grand_total.check_compatible(total)
        check_clusters(self, partial.clustered)
        is_finished: bint = partial.finished and self.states.finished
        previous_count: Py_ssize_t = self.states.group_count
        group_id_array = allocate_array(partial.group_count, 0, cnp.NPY_INT32)
        group_ids = cython.cast(p_int, cnp.PyArray_DATA(group_id_array))
        key_count: Py_ssize_t = partial.group_count * self.hash_table.width
        key_data = cython.cast(p_longlong, get_data_pointer(encoded_keys, cnp.NPY_INT64, key_count))
        states: StateArray = self.states
        try:
            self.hash_table.reserve(partial.group_count)
            self.hash_table.lookup_batch(key_data, partial.group_count, group_ids)
            if not previous_count and self.hash_table.count == partial.group_count and partial.plan is self.plan:
                states = partial
            else:
                states = states.select_groups(None, None, previous_count) if states.frozen else states
                states.reserve(self.hash_table.count)
                for i in range(partial.group_count if states.bin_array_count else 0):
                    states.reserve_merge(group_ids[i], partial, i)
            if self.plan.is_order_dependent:
                self.grand_total.reserve_merge(0, total, 0)
            if not self.grand_total.try_merge_values(total.moments):
                raise SumOverflowError()
        except BaseException:
            self.hash_table.truncate(previous_count)
            raise
        names = self.states.names or partial.names
        if states is not partial:
            states.grow(self.hash_table.count)
            if self.thread_private:
                with cython.nogil:
                    merge_groups(states, group_ids, partial)
            else:
                merge_groups(states, group_ids, partial)
        if self.plan.is_order_dependent:
            self.grand_total.merge_bins(0, total, 0)
        self.states = states
        states.names = self.grand_total.names = names
        states.clustered = self.grand_total.clustered = partial.clustered
        states.finished = self.grand_total.finished = is_finished
        for i in range(self.hash_table.width):
            own_axis, other_axis = cython.cast(Axis, self.axes[i]), cython.cast(Axis, axes[i])
            own_axis.type_flags |= other_axis.type_flags
            own_axis.name = other_axis.name if own_axis.name is None else own_axis.name
        return 0


@cython.cfunc
def create_empty_like(axes: Sequence[Axis], states: StateArray) -> GroupedAggregator:
    """Return an aggregator with no rows, empty copies of `axes`, and the plan and output names of `states`."""
    empty_axes = tuple([axis.create_empty() for axis in axes])
    aggregator: GroupedAggregator = GroupedAggregator.__new__(GroupedAggregator, states.plan, empty_axes, states.names)
    aggregator.states.finished = aggregator.grand_total.finished = states.finished
    return aggregator


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def merge_groups(states: StateArray, group_ids: p_int, partial: StateArray) -> cython.int:
    for i in range(partial.group_count):
        prefetch_values(states, group_ids[min(i + 16, partial.group_count - 1)])
        states.merge_values(group_ids[i], partial.moments + i * states.state_size)
        if states.bin_array_count:
            states.merge_bins(group_ids[i], partial, i)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def check_clusters(aggregator: GroupedAggregator, clustered: bint) -> cython.int:
    if clustered != aggregator.states.clustered and aggregator.get_rows_seen():
        raise ValueError("some rows have a cluster and others have none; give it for all of them or for none")
    return 0


@cython.cfunc
def compute_total_values(states: StateArray) -> StateArray:
    """Return a single group with the merged values of all groups in `states`, and empty bin arrays."""
    total: StateArray = StateArray.__new__(StateArray, states.plan, states.output_count, 1)
    for group_id in range(states.group_count):
        if not total.merge_values(0, states.moments + group_id * states.state_size):
            raise SumOverflowError()
    return total

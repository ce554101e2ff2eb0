# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The one-pass group-by kernel, which adds unsorted rows to the moment states of their groups.

Each group and output has an entry of plain sums of the rows that are pending, which means not yet in its state:

    row quota | each term | center, Σw·d and Σw·d² of each variable | cross | weight, weight limit

d is the deviation from the center, and the last two fields exist only if the rows have weights. A row that would exceed
the quota or the weight limit first flushes the entry, which merges it into the compensated state.

An entry is centered on its first row, or else on the mean of the rows that were flushed last. If its weight is r times
theirs, subtracting (Σw·d)² / W magnifies the rounding errors of its sums at most 1 + 3r times. Those errors grow with
the row count, so r falls as the quota grows: unweighted rows are flushed after 5, 10, 18, 26 and up to 56 rows.
"""

import functools
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t, address, bint, double, p_double, p_int, pointer
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._aggregates.batch_kernels import try_compute_terms
from cython.cimports.streamscore._aggregates.moments import finalize_shifted_sums, merge_checked
from cython.cimports.streamscore._aggregates.row_kernels import classify_row, get_variable_values
from cython.cimports.streamscore._aggregates.structs import (
    CENTER,
    COUNT,
    KEEP,
    MOMENT_WIDTH,
    ROW_BUFFER_SIZE,
    SHIFTED_SQUARE_SUM,
    SHIFTED_SUM,
    SKIP,
    SKIPPED,
    SUMS,
    WEIGHT,
    StateLayout,
)
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock, prefetch
from cython.cimports.streamscore._groupby.coded_rows import CodedRows, select_partition
from cython.cimports.streamscore._groupby.state_array import StateArray
from cython.cimports.streamscore._groupby.structs import (
    INITIAL_ROW_LIMIT,
    MAX_CACHED_ENTRY_BYTES,
    MAX_QUEUED_STATES,
    MAX_ROW_LIMIT,
    MAX_WEIGHT_RATIO,
    MAX_WEIGHTED_ROW_LIMIT,
    PENDING_MOMENT_WIDTH,
    PENDING_TERMS,
    PREFETCH_ROWS,
    ROW_LIMIT_STEP,
    MergeQueue,
    RowQuota,
)

from streamscore._conversion.arrays import allocate_pooled_array, fill_zeros
from streamscore._conversion.errors import SumOverflowError
from streamscore._threads import parallel_map


@cython.final
@cython.cclass
class PendingSums:
    """The entries of the groups of `states` from `first_group_id`. Other threads may update its other groups meanwhile.

    The methods release the GIL, and an error leaves `states` invalid. They leave any other aggregates unchanged.
    """

    states: StateArray
    first_group_id: Py_ssize_t
    is_weighted: bint
    group_count: Py_ssize_t
    entry_width: Py_ssize_t
    entry_array: Any  # owns the buffer that `entries` points to
    entries: p_double

    def __init__(self, states: StateArray, first_group_id: Py_ssize_t, is_weighted: bint) -> None:
        layout = states.layout
        self.states, self.first_group_id, self.is_weighted = states, first_group_id, is_weighted
        self.entry_width = PENDING_TERMS + layout.term_count + PENDING_MOMENT_WIDTH * layout.moment_count
        self.entry_width += (layout.cross > 0) + 2 * is_weighted
        self.group_count, self.entry_array = 0, ()

    def add_rows(self, rows: CodedRows, partition_count: int = 1) -> None:
        """Add `rows`, whose group 0 is `first_group_id`. Raises for an invalid row.

        The groups are divided among `partition_count` threads, which does not affect the result.
        """
        states = self.states
        is_in_range: bint = 0 <= self.first_group_id <= states.group_count - rows.group_count
        has_weights: bint = rows.batch.w is not None
        if not is_in_range or rows.batch.output_count != states.output_count or has_weights > self.is_weighted:
            raise ValueError(
                f"cannot add rows with {rows.group_count} groups, {rows.batch.output_count} outputs and "
                f"has_weights={has_weights} at first_group_id={self.first_group_id} to {states.group_count} groups "
                f"with {states.output_count} outputs and is_weighted={self.is_weighted}"
            )
        self.grow(rows.group_count)
        parallel_map(functools.partial(self.add_partition, rows, partition_count), range(partition_count))

    def flush(self, partition_count: int = 1) -> None:
        """Merge every entry into its state, on `partition_count` threads, and remove the entries."""
        parallel_map(functools.partial(self.flush_range, partition_count), range(partition_count))
        self.group_count = 0

    def add_partition(self, rows: CodedRows, partition_count: cython.uint, partition: cython.uint) -> None:
        states, layout = self.states, self.states.layout
        selected_rows = cython.declare(cython.short[BLOCK_ROWS])
        term_array = np.empty((layout.term_count + 1, min(rows.row_count, BLOCK_ROWS)))
        terms = cython.cast(p_double, cnp.PyArray_DATA(term_array))
        scratch = cython.declare(BlockBuffers)
        queue = cython.declare(MergeQueue)
        id_array = np.zeros((2, BLOCK_ROWS + 2 * PREFETCH_ROWS), np.int32)  # padded for the prefetches
        group_ids = cython.cast(p_int, cnp.PyArray_DATA(id_array))
        valid_ids: p_int = group_ids + BLOCK_ROWS + 2 * PREFETCH_ROWS
        start: Py_ssize_t = 0
        queue.count = 0
        with cython.nogil:
            while start < rows.row_count:
                count: Py_ssize_t = min(rows.row_count - start, BLOCK_ROWS)
                rows.read_group_ids(start, count, group_ids)
                selected_count: Py_ssize_t = count
                if partition_count > 1:
                    selected_count = select_partition(group_ids, count, partition, partition_count, selected_rows)
                for output in range(states.output_count):
                    block: RowBlock = rows.batch.get_block(output, rows.first_row + start, count, address(scratch))
                    if selected_count < count:
                        gather_rows(address(block), selected_rows, selected_count, address(scratch))
                    is_valid: bint = try_compute_terms(layout, address(block), terms)
                    if not is_valid:
                        self.select_valid_rows(output, address(block), group_ids, valid_ids, address(scratch))
                        try_compute_terms(layout, address(block), terms)
                    self.add_block(output, address(block), terms, group_ids if is_valid else valid_ids, address(queue))
                start += count
            merge_queued_states(layout, address(queue))

    def flush_range(self, range_count: Py_ssize_t, index: Py_ssize_t) -> None:
        start, stop = self.group_count * index // range_count, self.group_count * (index + 1) // range_count
        queue = cython.declare(MergeQueue)
        entry: p_double = self.entries + start * self.states.output_count * self.entry_width
        queue.count = 0
        with cython.nogil:
            for group_id in range(start, stop):
                for output in range(self.states.output_count):
                    if cython.cast(pointer[RowQuota], entry).limit:
                        self.flush_entry(entry, self.get_state(group_id, output), address(queue))
                    entry += self.entry_width
            merge_queued_states(self.states.layout, address(queue))

    def grow(self, group_count: Py_ssize_t) -> None:
        """Append empty entries up to `group_count` groups."""
        if group_count <= self.group_count:
            return
        group_size: Py_ssize_t = self.states.output_count * self.entry_width
        if group_count > len(self.entry_array):
            array = allocate_pooled_array((max(group_count, 2 * self.group_count), group_size), np.float64)
            memcpy(cnp.PyArray_DATA(array), self.entries, self.group_count * group_size * cython.sizeof(double))
            self.entry_array, self.entries = array, cython.cast(p_double, cnp.PyArray_DATA(array))
        fill_zeros(self.entry_array[self.group_count : group_count])
        self.group_count = group_count

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def get_state(self, group_id: Py_ssize_t, output: Py_ssize_t) -> p_double:
        offset: Py_ssize_t = (self.first_group_id + group_id) * self.states.state_size
        return self.states.moments + offset + output * self.states.layout.width

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def select_valid_rows(
        self,
        output: Py_ssize_t,
        block: pointer[RowBlock],
        group_ids: p_int,
        valid_ids: p_int,
        buffers: pointer[BlockBuffers],
    ) -> cython.int:
        """Copy the valid rows to `buffers` and their groups to `valid_ids`, and count the skipped rows."""
        row_indices, count = cython.declare(cython.short[BLOCK_ROWS]), cython.declare(Py_ssize_t, 0)
        for i in range(block.count):
            row_class: cython.int = classify_row(self.states.layout, block, i)
            row_indices[count], valid_ids[count] = i, group_ids[i]
            count += row_class == KEEP
            if row_class == SKIP:
                self.get_state(group_ids[i], output)[SKIPPED] += 1
        gather_rows(block, row_indices, count, buffers)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_block(
        self, output: Py_ssize_t, block: pointer[RowBlock], terms: p_double, ids: p_int, queue: pointer[MergeQueue]
    ) -> cython.int:
        layout = self.states.layout
        sum_count, moment_count = layout.sum_count, layout.moment_count
        # Constant arguments let the compiler unroll the common cases.
        if self.is_weighted or layout.cross or sum_count < layout.term_count:
            return add_each_row(self, output, block, terms, ids, queue, sum_count, moment_count, True)
        if sum_count == 1 and moment_count == 0:
            return add_each_row(self, output, block, terms, ids, queue, 1, 0, False)
        if sum_count == 1 and moment_count == 1:
            return add_each_row(self, output, block, terms, ids, queue, 1, 1, False)
        if sum_count == 2 and moment_count == 1:
            return add_each_row(self, output, block, terms, ids, queue, 2, 1, False)
        return add_each_row(self, output, block, terms, ids, queue, sum_count, moment_count, False)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reset_entry(
        self, entry: p_double, state: p_double, block: pointer[RowBlock], i: Py_ssize_t, queue: pointer[MergeQueue]
    ) -> cython.int:
        """Flush `entry` into `state`, and empty it, with the centers and limits for row `i` as its first."""
        layout, quota = self.states.layout, cython.cast(pointer[RowQuota], entry)
        flushed_count: cython.int = quota.limit - quota.remaining_count
        flushed_weight: double = self.flush_entry(entry, state, queue) if flushed_count else 0
        row_limit: cython.int = min(flushed_count + ROW_LIMIT_STEP, MAX_WEIGHT_RATIO * flushed_count)
        weight_limit: double = flushed_weight / max(flushed_count, 1) * row_limit
        is_row_centered: bint = INITIAL_ROW_LIMIT * block.w[i] > weight_limit
        if is_row_centered:
            row_limit, weight_limit = INITIAL_ROW_LIMIT, INITIAL_ROW_LIMIT * block.w[i]
        quota.limit = quota.remaining_count = min(
            row_limit, MAX_WEIGHTED_ROW_LIMIT if self.is_weighted else MAX_ROW_LIMIT
        )
        for j in range(layout.term_count):
            entry[PENDING_TERMS + j] = 0 if j < layout.sum_count else -INFINITY
        moments: p_double = entry + PENDING_TERMS + layout.term_count
        for j in range(layout.moment_count):
            if is_row_centered:
                moments[CENTER] = get_variable_value(layout.variables[j], block, i)
            else:
                moments[CENTER] += moments[SHIFTED_SUM] / flushed_weight
            moments[SHIFTED_SUM] = moments[SHIFTED_SQUARE_SUM] = 0
            moments += PENDING_MOMENT_WIDTH
        if layout.cross:
            moments[0] = 0
        if self.is_weighted:
            entry[self.entry_width - 2], entry[self.entry_width - 1] = 0, weight_limit
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def flush_entry(self, entry: p_double, state: p_double, queue: pointer[MergeQueue]) -> double:
        """Queue the merge of a non-empty `entry` into `state`, and return its weight."""
        layout, quota = self.states.layout, cython.cast(pointer[RowQuota], entry)
        if queue.count == MAX_QUEUED_STATES or (queue.count + 1) * layout.width > ROW_BUFFER_SIZE:
            merge_queued_states(layout, queue)
        prefetch(state)
        prefetch(state + layout.width - 1)
        partial: p_double = queue.partials + queue.count * layout.width
        queue.targets[queue.count] = state
        queue.count += 1
        partial[COUNT], partial[SKIPPED] = quota.limit - quota.remaining_count, 0
        partial[WEIGHT], partial[WEIGHT + 1] = entry[self.entry_width - 2] if self.is_weighted else partial[COUNT], 0
        for j in range(layout.sum_count):
            partial[SUMS + 2 * j], partial[SUMS + 2 * j + 1] = entry[PENDING_TERMS + j], 0
        for j in range(layout.sum_count, layout.term_count):
            partial[layout.maxima + j - layout.sum_count] = entry[PENDING_TERMS + j]
        source, target = entry + PENDING_TERMS + layout.term_count, partial + layout.moments
        for _ in range(layout.moment_count):
            target[CENTER], target[SHIFTED_SUM] = source[CENTER], source[SHIFTED_SUM]
            target[SHIFTED_SQUARE_SUM], target[SHIFTED_SQUARE_SUM + 1] = source[SHIFTED_SQUARE_SUM], 0
            source, target = source + PENDING_MOMENT_WIDTH, target + MOMENT_WIDTH
        if layout.cross:
            target[0], target[1] = source[0], 0
        return partial[WEIGHT]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def gather_rows(
    block: pointer[RowBlock], row_indices: cython.p_short, count: Py_ssize_t, buffers: pointer[BlockBuffers]
) -> cython.void:
    """Move the ascending `row_indices` of `block` to `buffers`, which may already hold its rows."""
    y, p = block.y, block.p
    for i in range(count):
        prefetch(y + BLOCK_ROWS + row_indices[i])
        prefetch(p + BLOCK_ROWS + row_indices[i])
        buffers.y[i], buffers.p[i] = y[row_indices[i]], p[row_indices[i]]
    for i in range(count if block.weighted else 0):
        buffers.w[i] = block.w[row_indices[i]]
    block.y, block.p, block.count = buffers.y, buffers.p, count
    if block.weighted:
        block.w = buffers.w


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def merge_queued_states(layout: pointer[StateLayout], queue: pointer[MergeQueue]) -> cython.int:
    finalize_shifted_sums(layout, queue.partials, queue.count)
    for i in range(queue.count):
        if not merge_checked(layout, queue.targets[i], queue.partials + i * layout.width, queue.targets[i]):
            with cython.gil:
                raise SumOverflowError()
    queue.count = 0
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_variable_value(variable_id: cython.int, block: pointer[RowBlock], i: Py_ssize_t) -> double:
    row: RowBlock = block[0]
    difference: double = 0
    row.y, row.p, row.count = block.y + i, block.p + i, 1
    return get_variable_values(variable_id, address(row), address(difference))[0]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def add_each_row(
    sums: PendingSums,
    output: Py_ssize_t,
    block: pointer[RowBlock],
    terms: p_double,
    group_ids: p_int,
    queue: pointer[MergeQueue],
    sum_count: Py_ssize_t,
    moment_count: Py_ssize_t,
    is_general: bint,
) -> cython.int:
    """Add the valid rows of `block`. Unless `is_general`, there are no weights, maxima or cross products.

    `terms` holds the values of each term, and then has room for those of a variable.
    """
    layout: pointer[StateLayout] = sums.states.layout
    count, width, w = block.count, sums.entry_width, block.w
    entries, group_size = sums.entries + output * width, width * sums.states.output_count
    term_count: Py_ssize_t = layout.term_count if is_general else sum_count
    is_weighted: bint = is_general and sums.is_weighted
    has_cross: bint = is_general and layout.cross > 0
    is_cached: bint = sums.group_count * group_size * cython.sizeof(double) <= MAX_CACHED_ENTRY_BYTES
    variables = cython.declare(p_double[3])
    for j in range(moment_count):
        variables[j] = get_variable_values(layout.variables[j], block, terms + term_count * count)
    start: Py_ssize_t
    for start in range(0, count, 8):
        prefetch(block.y + BLOCK_ROWS + start)
        prefetch(block.p + BLOCK_ROWS + start)
        for i in range(start + PREFETCH_ROWS, start + PREFETCH_ROWS + (0 if is_cached else 8)):
            prefetch(entries + group_ids[i] * group_size)
            prefetch(entries + group_ids[i] * group_size + width - 1)
        for i in range(start, min(start + 8, count)):
            entry: p_double = entries + group_ids[i] * group_size
            quota = cython.cast(pointer[RowQuota], entry)
            weight: double = w[i] if is_weighted else 1
            if not quota.remaining_count or (is_weighted and entry[width - 2] + weight > entry[width - 1]):
                sums.reset_entry(entry, sums.get_state(group_ids[i], output), block, i, queue)
            quota.remaining_count -= 1
            if is_weighted:
                entry[width - 2] += weight
            for j in range(sum_count):
                entry[PENDING_TERMS + j] += terms[j * count + i]
            for j in range(sum_count, term_count):
                entry[PENDING_TERMS + j] = max(entry[PENDING_TERMS + j], terms[j * count + i])
            moments: p_double = entry + PENDING_TERMS + term_count
            if has_cross:
                product: double = (variables[0][i] - moments[CENTER]) * weight
                product *= variables[1][i] - moments[PENDING_MOMENT_WIDTH + CENTER]
                moments[PENDING_MOMENT_WIDTH * moment_count] += product
            for j in range(moment_count):
                deviation: double = variables[j][i] - moments[CENTER]
                moments[SHIFTED_SUM] += deviation * weight
                moments[SHIFTED_SQUARE_SUM] += deviation * weight * deviation
                moments += PENDING_MOMENT_WIDTH
    return 0

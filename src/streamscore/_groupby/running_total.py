# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Adds unaggregated rows to an aggregator in place, with its groups partitioned among threads."""

import functools

import cython
from cython import Py_ssize_t
from cython.cimports.streamscore._conversion.batches import Batch
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, prefetch
from cython.cimports.streamscore._groupby.aggregator import GroupedAggregator
from cython.cimports.streamscore._groupby.coded_rows import CodedRows, select_partition
from cython.cimports.streamscore._groupby.state_array import StateArray, prefetch_values

from streamscore._conversion.arrays import Integers
from streamscore._conversion.errors import SumOverflowError
from streamscore._groupby.group_codes import assign_key_ids
from streamscore._groupby.pending_sums import PendingSums
from streamscore._groupby.thresholds import FLUSH_ROWS_PER_GROUP, get_partition_count
from streamscore._threads import parallel_map


@cython.final
@cython.cclass
class RunningTotal:
    """Updates a thread-private aggregator, whose groups must not be read while `has_pending_rows`.

    The methods release the GIL, and an error leaves the aggregator invalid. A group's state depends only on the
    sequence of its own rows and of the flushes, and so not on the partitioning.
    """

    aggregator: GroupedAggregator
    sums: object  # the `PendingSums`, or None
    rows_until_flush: Py_ssize_t

    def __init__(self, aggregator: GroupedAggregator) -> None:
        self.aggregator = aggregator

    @property
    def has_pending_rows(self) -> bool:
        return self.sums is not None

    def add_rows(self, encoded_keys: Integers, batch: Batch, batch_aggregator: GroupedAggregator) -> Integers:
        """Add each row of `batch` to the group of its `encoded_keys`, and return the keys of the new groups.

        `batch` must be aligned with the aggregator, and `batch_aggregator` must hold its rows without axes.
        """
        aggregator: GroupedAggregator = self.aggregator
        batch_total: StateArray = aggregator.align_outputs(batch_aggregator.states)
        if not aggregator.grand_total.try_merge_values(batch_total.moments):
            raise SumOverflowError()
        if aggregator.plan.is_order_dependent:
            aggregator.grand_total.merge_bins(0, batch_total, 0)
        states: StateArray = aggregator.states
        previous_count: Py_ssize_t = states.group_count
        if states.frozen:
            states = aggregator.states = states.select_groups(None, None, previous_count)
        states.names = aggregator.grand_total.names = states.names or batch_total.names
        states.finished = aggregator.grand_total.finished = False

        # Moments are added faster than their rows are read, so half of the threads are left to the readers.
        thread_count = max(get_partition_count() // (1 + states.plan.has_only_moments), 1)
        group_ids = assign_key_ids(aggregator.hash_table, encoded_keys, thread_count)
        states.reserve(aggregator.hash_table.count, True)
        states.grow(aggregator.hash_table.count)
        rows = CodedRows(batch, 0, group_ids, 0, states.group_count)
        if states.plan.has_only_moments:
            if self.sums is None:
                self.sums = PendingSums(states, 0, batch.w is not None)
                self.rows_until_flush = FLUSH_ROWS_PER_GROUP * previous_count
            self.sums.add_rows(rows, thread_count)
        else:
            parallel_map(functools.partial(add_each_row, states, rows, thread_count), range(thread_count))
        self.rows_until_flush -= batch.row_count
        return aggregator.hash_table.get_keys()[previous_count:]

    def flush(self, only_if_due: bool = False) -> None:
        """Make the groups readable. A flush is due once enough rows have been added to amortize it."""
        if self.sums is not None and not (only_if_due and self.rows_until_flush > 0):
            self.sums.flush(get_partition_count())
            self.sums = None


def add_each_row(states: StateArray, rows: CodedRows, partition_count: cython.uint, partition: cython.uint) -> None:
    """Add the rows of the groups in `partition` to every aggregate, one at a time."""
    group_ids, row_indices = cython.declare(cython.int[BLOCK_ROWS]), cython.declare(cython.short[BLOCK_ROWS])
    start: Py_ssize_t = 0
    with cython.nogil:
        while start < rows.row_count:
            count: Py_ssize_t = min(rows.row_count - start, BLOCK_ROWS)
            rows.read_group_ids(start, count, group_ids)
            count = select_partition(group_ids, count, partition, partition_count, row_indices)
            for i in range(count):
                # The address of a group's bins is in its bin arrays, so prefetch in two stages.
                later_group_id = group_ids[min(i + 16, count - 1)]
                prefetch_values(states, later_group_id)
                prefetch(states.bins + later_group_id * states.bin_array_count)
                states.prefetch_bins(group_ids[min(i + 8, count - 1)])
                row: Py_ssize_t = rows.first_row + start + row_indices[i]
                states.update_batch(group_ids[i], rows.batch, row, row + 1)
            start += BLOCK_ROWS

"""Bypasses partial aggregation for batches that have nearly as many distinct keys as rows.

Partial states would be larger than the rows, and merging them would repeat the work. The rows are instead passed
unaggregated to the final aggregator, which adds them in place.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from streamscore._conversion.arrays import Integers, stack_columns
from streamscore._conversion.batches import Batch, ForecastBatch
from streamscore._conversion.key_columns import convert_column
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.grouped_aggregate import estimate_group_count
from streamscore._groupby.key_axis import KeyAxis, parse_integer_column
from streamscore._groupby.running_total import RunningTotal
from streamscore._groupby.thresholds import MAX_BYPASS_ROWS_PER_GROUP, MIN_BYPASS_ROWS
from streamscore._threads import MIN_ROWS_PER_TASK


class ParsedIntegerColumn(NamedTuple):
    """A string column that contains only integers, parsed in advance."""

    encoded_keys: Integers


class UnaggregatedBatch(NamedTuple):
    batch: Batch
    total: GroupedAggregator  # of all its rows, without axes
    columns: Sequence[object]

    @classmethod
    def try_create(
        cls, aggregator: GroupedAggregator, batch: Batch, columns: Sequence[object]
    ) -> "UnaggregatedBatch | None":
        """Return the unaggregated batch, or None if partial aggregation should run. Raises for an invalid row."""
        axes = aggregator.axes
        are_key_axes = all(isinstance(axis, KeyAxis) for axis in axes)
        if (
            not are_key_axes
            or aggregator.plan.custom_metrics
            or not MIN_BYPASS_ROWS <= batch.row_count < MIN_ROWS_PER_TASK
        ):
            return None
        if isinstance(batch, ForecastBatch) or (batch.w is not None and not batch.w.all()):
            return None  # a row of weight 0 must not create a group
        columns = [convert_column(column) for column in columns]
        sample_rows = 4 * math.isqrt(batch.row_count)  # yields about 60 duplicate keys at the threshold
        if estimate_group_count(axes, columns, sample_rows) * MAX_BYPASS_ROWS_PER_GROUP < batch.row_count:
            return None
        batch = aggregator.align_batch(batch)
        total = GroupedAggregator(aggregator.plan)
        total.update_batch(batch)  # also validates the rows
        parsed = [(column, parse_integer_column(column)) for column in columns]
        return cls(batch, total, [column if keys is None else ParsedIntegerColumn(keys) for column, keys in parsed])

    def add_to(self, aggregator: GroupedAggregator, running_total: RunningTotal | None) -> RunningTotal:
        """Add the rows to `aggregator` through `running_total`, or a new one if it is None, and return that."""
        running_total = running_total or RunningTotal(aggregator)
        axis_columns = list(zip(aggregator.axes, self.columns, strict=True))
        encoded_keys = [
            column.encoded_keys if isinstance(column, ParsedIntegerColumn) else axis.encode_rows(column)
            for axis, column in axis_columns
        ]
        new_keys = running_total.add_rows(stack_columns(encoded_keys), self.batch, self.total)
        for (axis, column), new_axis_keys in zip(axis_columns, new_keys.T, strict=True):
            if isinstance(column, ParsedIntegerColumn):
                axis.register_integer_strings(new_axis_keys)
        return running_total

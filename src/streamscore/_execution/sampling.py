"""Draws a deterministic sample that is spread evenly over the rows of a source, to choose bin edges from."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamscore._conversion.arrays import Array, Floats, Integers
from streamscore._conversion.containers import to_numpy
from streamscore._execution.executor import consume_split
from streamscore._execution.operators import take_columns
from streamscore._execution.query_plan import QueryPlan
from streamscore._io.leading_rows import LeadingRows
from streamscore._io.source import SourceBatch, Split
from streamscore._threads import parallel_map

MAX_SAMPLED_SPLITS = 64
_MAX_ROWS, _MAX_VALUES = 1 << 15, 1 << 22
_GOLDEN_RATIO = (5**0.5 - 1) / 2
Item = TypeVar("Item")


class SampledBatch(NamedTuple):
    columns: dict[str, Array]
    keys: dict[str, Any]
    size: int
    source_row_count: int  # the number of rows that it was drawn from

    def take_evenly(self, size: int) -> "SampledBatch":
        """Return a copy of `size` rows."""
        rows = compute_stratified_indices(self.size, size)
        columns, keys = (take_columns(part, list(part), rows) for part in (self.columns, self.keys))
        return SampledBatch(columns, keys, size, self.source_row_count)


@dataclasses.dataclass
class RowSample:
    """Up to twice `capacity` rows, in source order."""

    capacity: int
    batches: list[SampledBatch] = dataclasses.field(default_factory=list)
    size: int = 0
    source_row_count: int = 0

    def add_batch(self, batch: SampledBatch) -> None:
        start, self.source_row_count = self.source_row_count, self.source_row_count + batch.source_row_count
        self._append(batch, start)
        if self.size > 2 * self.capacity:
            self.downsample_batches()

    def downsample_batches(self) -> None:
        """Give all batches the sampling rate that the current row count calls for."""
        batches, self.batches, self.size, start = self.batches, [], 0, 0
        for batch in batches:
            self._append(batch, start)
            start += batch.source_row_count

    def _append(self, batch: SampledBatch, start: int) -> None:
        rate = self.capacity / max(self.source_row_count, self.capacity)
        size = min(int((start + batch.source_row_count) * rate) - int(start * rate), batch.size)
        if size:
            self.batches.append(batch.take_evenly(size))
            self.size += size
        elif self.batches:
            last = self.batches[-1]
            self.batches[-1] = last._replace(source_row_count=last.source_row_count + batch.source_row_count)

    def get_key_parts(self, name: str) -> list[Any]:
        """Return the key column `name` of each batch."""
        return [batch.keys[name] for batch in self.batches]

    def compute_errors(self, true: str, pred: str) -> Floats:
        pairs = ((np.ravel(batch.columns[pred]), np.ravel(batch.columns[true])) for batch in self.batches)
        return np.concatenate([np.empty(0), *(np.subtract(p, y, dtype=float) for p, y in pairs)])


def get_sample_size(plan: QueryPlan) -> int:
    return min(_MAX_ROWS, _MAX_VALUES // len(plan.projection.columns))


def compute_stratified_indices(row_count: int, size: int) -> Integers:
    """Return up to `size` row indices, one from each equal stratum. Their offsets vary, since rows may be periodic."""
    if size >= row_count:
        return np.arange(row_count)
    bounds = np.arange(size + 1) * row_count // size
    offsets = (np.arange(size) + row_count) * _GOLDEN_RATIO % 1 * np.diff(bounds)
    return np.asarray(bounds[:-1] + offsets.astype(np.int64))


def select_evenly(items: Sequence[Item], count: int) -> list[Item]:
    """Return up to `count` evenly spaced `items`."""
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def sample_splits(tasks: Sequence[Iterable[Split]], plan: QueryPlan) -> RowSample:
    """Sample the rows that pass the operator of `plan`. Each of `tasks` is read on one thread.

    An error only ends its task, since scoring reports it with its location.
    """
    total = RowSample(get_sample_size(plan))

    def sample_task(splits: Iterable[Split]) -> RowSample:
        sample = RowSample(min(total.capacity, 4 * total.capacity // len(tasks)))

        def add_rows(rows: SourceBatch) -> None:
            columns = {name: to_numpy(column, name) for name, column in rows.columns.items()}
            row_count = len(columns[plan.spec.pred[0]])
            sample.add_batch(
                SampledBatch(columns, dict(zip(plan.key_columns, rows.keys, strict=True)), row_count, row_count)
            )

        with contextlib.suppress(ValueError):
            for split in splits:
                if consume_split(split, plan, add_rows, LeadingRows())[0] is not None:
                    break
        return sample

    samples = parallel_map(sample_task, tasks)
    total.batches = [batch for sample in samples for batch in sample.batches]
    total.source_row_count = sum(sample.source_row_count for sample in samples)
    total.size = sum(sample.size for sample in samples)
    if total.size > total.capacity:
        total.downsample_batches()
    return total

"""The build side of the join: loads the labels into memory and indexes them by id."""

import bisect
import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Array, Booleans, Integers, concatenate_arrays, stack_columns
from streamscore._conversion.errors import BadRow
from streamscore._execution import executor
from streamscore._execution.column_ops import concatenate_columns
from streamscore._execution.join.ids import (
    MAX_EXAMPLES,
    EncodedIds,
    IdColumn,
    PlainTextIds,
    create_id_axis,
    format_count,
    format_examples,
    read_id_column,
)
from streamscore._execution.operators import BatchConsumer, Filter, Operator, take_columns
from streamscore._execution.query_input import QueryInput
from streamscore._execution.query_plan import QueryPlan
from streamscore._groupby.hash_table import GroupHashTable
from streamscore._groupby.key_encoding import MIN_INTEGER_KEY, NULL_KEY
from streamscore._io.source import Source, SourceBatch, Split

_MAX_STRING_KEY = MIN_INTEGER_KEY - 1


class LabelBatch(NamedTuple):
    """One batch of labels. Only `ids` includes the rows that fail the filter."""

    ids: list[IdColumn]
    mask: Booleans | None
    numeric_columns: dict[str, Array]
    key_columns: dict[str, object]
    lines: Sequence[int] | Integers


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelCollector(Operator):
    """Collects the label rows as operator outputs, without scoring them."""

    partition_filter: Filter

    @property
    def pruning_filter(self) -> Filter:
        return self.partition_filter

    def process_batch(self, batch: SourceBatch, consume: BatchConsumer, outputs: list[object]) -> None:
        numeric_columns, keys, mask = self.unpack_batch(batch)
        row_count = len(keys[self.on[0]])
        if not row_count:
            return
        ids = [read_id_column(keys[name]) for name in self.on]
        first_line, last_line = batch.get_line_offset(0), batch.get_line_offset(row_count - 1)
        lines: Sequence[int] | Integers = range(first_line, last_line + 1)
        if len(lines) != row_count:  # there are blank lines or multi-line rows
            lines = np.fromiter(map(batch.get_line_offset, range(row_count)), np.int32)
        selection = None if mask is None else np.flatnonzero(mask)
        if selection is not None:
            lines = selection + first_line if isinstance(lines, range) else np.take(lines, selection)
        # Copy, because a generator may reuse its buffers for the next frame.
        numbers = take_columns(numeric_columns, self.numeric_columns, selection)
        numbers = {name: np.array(column, np.float64) for name, column in numbers.items()}
        key_selection = np.arange(row_count) if selection is None and self.scored_key_columns else selection
        keys = take_columns(keys, self.scored_key_columns, key_selection)
        outputs.append(LabelBatch(ids, mask, numbers, keys, lines))


class BatchLocation(NamedTuple):
    first_label_index: int  # the index of the batch's first label
    source: Source
    split: Split
    line_offset: int
    lines: Sequence[int] | Integers


class _StringCodeIndex:
    """Replaces the hash table if each id is one string. The dictionary has numbered those in the same order, from 1."""

    count = 0

    def get_or_insert_ids(self, keys: Integers, insert: bool = True) -> Integers:
        ids = keys[:, 0].clip(max=MIN_INTEGER_KEY) - NULL_KEY - 1
        if insert:
            self.count = max(self.count, int(ids.max()) + 1)
        return np.where(ids < self.count, ids, -1).astype(np.int32)

    def get_keys(self) -> Integers:
        return np.arange(NULL_KEY + 1, NULL_KEY + 1 + self.count).reshape(-1, 1)


class LabelIndex:
    """The indexed labels. Hash table indices below `count` are labels; the others are ids excluded by the filter."""

    def __init__(self, label_input: QueryInput, operator: LabelCollector, skips_missing: bool) -> None:
        plan = QueryPlan.from_operator(operator, skips_missing)
        batches = self._read_batches(label_input.open_sources(plan), plan)
        self.count = sum(len(batch.lines) for batch in batches)
        self.numeric_columns = {
            name: concatenate_arrays([batch.numeric_columns.pop(name) for batch in batches])
            for name in operator.numeric_columns
        }
        non_empty_batches = [batch for batch in batches if len(batch.lines)]
        self.key_columns = {
            name: concatenate_columns([batch.key_columns.pop(name) for batch in non_empty_batches] or [np.empty(0)])
            for name in operator.scored_key_columns
        }
        self._axes = [create_id_axis([batch.ids[i] for batch in batches]) for i in range(len(operator.on))]
        self._hash_table: GroupHashTable | _StringCodeIndex = _StringCodeIndex()
        if len(operator.on) > 1 or not all(isinstance(b.ids[0], PlainTextIds) and b.mask is None for b in batches):
            self._hash_table = GroupHashTable(len(operator.on), sum(batch.ids[0].row_count for batch in batches))
        self._null_count = 0
        self._build_hash_table(batches)

    def _read_batches(self, sources: Iterable[Source], plan: QueryPlan) -> list[LabelBatch]:
        batches: list[LabelBatch] = []
        self._locations: list[BatchLocation] = []
        label_count = 0
        with contextlib.closing(executor.run_sources(map(executor.Progress, sources), plan)) as progresses:
            for progress in (progress for progress in progresses if progress.finished):
                progress.source.check_unchanged()
                for batch, split, line_offset in progress.operator_outputs:
                    location = BatchLocation(label_count, progress.source, split or Split(), line_offset, batch.lines)
                    self._locations.append(location)
                    batches.append(batch)
                    label_count += len(batch.lines)
        return batches

    def _build_hash_table(self, batches: list[LabelBatch]) -> None:
        duplicates, filtered_keys = [], []
        for batch in batches:
            encoded_keys = stack_columns(
                [ids.insert_into_axis(axis) for ids, axis in zip(batch.ids, self._axes, strict=True)]
            )
            may_have_nulls = any(ids.may_have_nulls for ids in batch.ids)
            batch.ids.clear()
            if batch.mask is not None:
                filtered_keys.append(encoded_keys[~batch.mask])
                encoded_keys = encoded_keys[batch.mask]
            if may_have_nulls:
                self._replace_nulls(encoded_keys)
            previous_count = self._hash_table.count
            label_indices = self._hash_table.get_or_insert_ids(encoded_keys)
            if self._hash_table.count - previous_count < len(encoded_keys):
                running_max = np.maximum.accumulate(np.concatenate([[previous_count - 1], label_indices]))
                duplicates.append(label_indices[label_indices <= running_max[:-1]])
        if duplicates:
            indices = np.unique(np.concatenate(duplicates))
            raise ValueError(format_duplicates_error(len(indices), "labels", self.format_examples(indices)))
        for encoded_keys in filtered_keys:
            self._hash_table.get_or_insert_ids(encoded_keys[(encoded_keys != NULL_KEY).all(axis=1)])

    def _replace_nulls(self, encoded_keys: Integers) -> None:
        """Replace each null with a unique key from the top of the string range, so that it matches nothing."""
        rows, columns = np.nonzero(encoded_keys == NULL_KEY)
        encoded_keys[rows, columns] = _MAX_STRING_KEY - self._null_count - np.arange(len(rows))
        self._null_count += len(rows)

    def lookup_indices(self, ids: Sequence[IdColumn]) -> Integers:
        """Return the label index of each id, or −1 for an unknown id."""
        columns = [column.lookup_in_axis(axis) for column, axis in zip(ids, self._axes, strict=True)]
        return self._hash_table.get_or_insert_ids(stack_columns(columns), insert=False)

    def format_examples(self, label_indices: Integers) -> list[str]:
        encoded_keys = self._hash_table.get_keys()[label_indices[:MAX_EXAMPLES]]
        encoded_keys[(encoded_keys > _MAX_STRING_KEY - self._null_count) & (encoded_keys <= _MAX_STRING_KEY)] = NULL_KEY
        ids = [EncodedIds(*pair) for pair in zip(encoded_keys.T, self._axes, strict=True)]
        return format_examples(ids, np.arange(len(encoded_keys)))

    def add_error_location(self, error: BadRow) -> Exception:
        """Return `error`, whose `row` is a label index, with its location in the label source."""
        index = bisect.bisect_right(self._locations, error.row, key=lambda location: location.first_label_index) - 1
        location = self._locations[index]
        source_error = error.replace(row=int(location.lines[error.row - location.first_label_index]))
        return location.source.add_error_location(source_error, location.split, location.line_offset)


def format_duplicates_error(count: int, input_name: str, formatted_ids: Sequence[str]) -> str:
    description = format_count(
        count, f"id is repeated in the {input_name}", f"ids are repeated in the {input_name}", formatted_ids
    )
    return f"{description}; if the id consists of several columns, pass them all to --on (in Python, on=)"

"""Operators transform batches between a source and a scorer. An operator defines the columns that are read."""

import dataclasses
import datetime as dt
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._conversion.arrays import Array, Booleans, Integers
from streamscore._conversion.column_names import normalize_name
from streamscore._conversion.containers import to_numpy
from streamscore._conversion.errors import BadRow
from streamscore._conversion.output_alignment import check_row_order
from streamscore._conversion.predicates import Predicate
from streamscore._io.source import Projection, RangeFilter, SourceBatch, Split
from streamscore._serialization.provenance import RowSelection

BatchConsumer = Callable[[SourceBatch], None]


class OperatorOutput(NamedTuple):
    """Side output of an operator for one split. It is discarded if the split is discarded."""

    content: Any
    split: Split | None = None
    line_offset: int = 0


class LocatedError(Exception):
    """Wraps an error that already has a location, in a source other than the one being read."""


@dataclasses.dataclass(frozen=True)
class Filter:
    conditions: tuple[Predicate, ...] = ()
    time_formats: Mapping[str, str | None] = dataclasses.field(default_factory=dict)  # by column

    @classmethod
    def from_options(
        cls, where: Sequence[str], time: str | None, tz: str | dt.tzinfo | None, time_format: str | None
    ) -> "Filter":
        """Parse `where`, and attach `tz` to its local times, so that the saved text determines their instants.

        `time_format` applies to the column `time`, or if that is None to all filter columns.
        """
        if not where:
            return cls()
        from streamscore._conversion.timestamp_parsing import get_date_order, validate_time_format

        conditions = tuple(map(Predicate.parse, where))
        if tz is not None:
            from streamscore._groupby.time_axis import TimeAxis

            zone = str(TimeAxis.from_options("1d", tz, None).tz)
            conditions = tuple(condition.with_zone(zone) for condition in conditions)
        columns = [condition.column for condition in conditions]
        date_orders = dict.fromkeys(columns, get_date_order(time_format))  # a date order applies to every column
        time_columns = [name for name in columns if time is None or normalize_name(name) == normalize_name(time)]
        return cls(conditions, date_orders | dict.fromkeys(time_columns, validate_time_format(time_format)))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(condition.column for condition in self.conditions)

    @property
    def condition_texts(self) -> tuple[str, ...]:
        return tuple(map(str, self.conditions))

    @property
    def has_timestamp_bounds(self) -> bool:
        return any(condition.has_timestamp_operand for condition in self.conditions)

    def check_has_matches(self, has_matches: bool) -> None:
        if self.conditions and not has_matches:
            raise ValueError(f"no row matches the filter {' and '.join(map(repr, self.condition_texts))}")

    def restrict_to_columns(self, columns: Sequence[str]) -> "Filter":
        conditions = tuple(condition for condition in self.conditions if condition.column in columns)
        return dataclasses.replace(self, conditions=conditions)

    def create_range_filters(self) -> tuple[tuple[str, RangeFilter], ...]:
        if not self.conditions:
            return ()
        from streamscore._execution.predicate_kernels import evaluate_ranges

        return tuple(
            (name, functools.partial(evaluate_ranges, condition, self.time_formats.get(name)))
            for condition, name in zip(self.conditions, self.columns, strict=True)
        )

    def evaluate_mask(
        self, columns: Mapping[str, object], parsed: Mapping[str, Array] | None = None
    ) -> Booleans | None:
        """Return a mask of the rows that satisfy every condition, or None if there are no conditions.

        `columns` are in their source's own types. `parsed` holds those that were also read as numeric columns.
        """
        if not self.conditions:
            return None
        from streamscore._execution.predicate_kernels import evaluate_predicate

        masks = (
            evaluate_predicate(condition, columns[name], (parsed or {}).get(name), self.time_formats.get(name))
            for condition, name in zip(self.conditions, self.columns, strict=True)
        )
        return functools.reduce(np.logical_and, masks)


@dataclasses.dataclass(frozen=True)
class Operator:
    """Forwards the rows that pass a filter. Checkpoints hash its `repr`, which must determine the result."""

    numeric_columns: tuple[str, ...]
    scored_key_columns: tuple[str, ...] = ()
    where: Filter = dataclasses.field(default_factory=Filter)
    on: tuple[str, ...] = ()  # the join key columns

    @property
    def key_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.scored_key_columns, *self.on, *self.where.columns]))

    @property
    def projection(self) -> Projection:
        """The columns that a source must read for this operator."""
        numeric_bounds = [condition for condition in self.where.conditions if condition.has_numeric_bound]
        # A join counts the unmatched ids, so it can omit only the rows that the other side omits too.
        range_filter = self.where.restrict_to_columns(self.on) if self.on else self.where
        return Projection(
            self.numeric_columns,
            self.key_columns,
            tuple(bound.column for bound in numeric_bounds),
            self.on,
            range_filters=range_filter.create_range_filters(),
        )

    @property
    def pruning_filter(self) -> Filter:
        """The filter for partition pruning: a file whose partition values fail it is not read."""
        return self.where

    @property
    def is_repeatable(self) -> bool:
        """Whether another run or process would produce the same output from the same rows."""
        return True

    def process_batch(self, batch: SourceBatch, consume: BatchConsumer, outputs: list[object]) -> None:
        """Pass the rows of `batch` that are to be scored to `consume`, and append any side output to `outputs`."""
        from streamscore._groupby.selection import find_true_rows

        numbers, keys, mask = self.unpack_batch(batch)
        selection = None if mask is None or mask.all() else find_true_rows(mask)
        if selection is not None and not len(selection):
            return
        numbers = take_columns(numbers, self.numeric_columns, selection)
        keys = take_columns(keys, self.scored_key_columns, selection)
        try:
            consume(select_rows(batch, selection, numbers, [keys[name] for name in self.scored_key_columns]))
        except BadRow as error:
            raise restore_row_index(error, selection) from None

    def unpack_batch(self, batch: SourceBatch) -> tuple[dict[str, Array], dict[str, Any], Booleans | None]:
        """Return the numeric columns by name, the key columns by name, and the filter mask of `batch`."""
        check_row_order(*batch.columns.values(), *batch.keys)
        numeric_columns = {name: to_numpy(column, name) for name, column in batch.columns.items()}
        keys = dict(zip(self.key_columns, batch.keys, strict=True))
        row_count = len(next(iter((keys | numeric_columns).values())))
        return numeric_columns, keys, self.where.evaluate_mask(keys, numeric_columns) if row_count else None

    def serialize_outputs(self, outputs: Sequence[OperatorOutput]) -> object:
        """Return `outputs` in a JSON-serializable form."""
        return None

    def deserialize_outputs(self, saved: Any) -> list[OperatorOutput]:
        return []

    def finalize_stream(self, outputs: Sequence[OperatorOutput], is_empty: bool) -> RowSelection:
        """Run the checks that need the complete stream, and return the row selection to record in the provenance."""
        self.where.check_has_matches(not is_empty)
        return RowSelection(self.where.condition_texts)


def take_columns(columns: Mapping[str, Any], names: Sequence[str], row_indices: Integers | None) -> dict[str, Any]:
    """Return the columns `names` at `row_indices`, or with all rows if that is None."""
    from streamscore._execution.column_ops import take_rows

    return {name: columns[name] if row_indices is None else take_rows(columns[name], row_indices) for name in names}


def select_rows(
    batch: SourceBatch, selection: Integers | None, columns: Mapping[str, Any], keys: Sequence[Any]
) -> SourceBatch:
    """Return a batch of `columns` and `keys`, which hold the rows `selection` of `batch`."""
    if selection is None:
        return SourceBatch(columns, keys, batch.get_line_offset)
    return SourceBatch(columns, keys, lambda row: batch.get_line_offset(int(selection[row])))


def restore_row_index(error: BadRow, selection: Integers | None) -> BadRow:
    """Return `error` with its row index mapped back to the batch before `selection` was applied."""
    return error if selection is None else error.replace(row=int(selection[error.row]))

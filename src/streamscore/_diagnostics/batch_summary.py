"""Summarizes one batch, whose features are already encoded, as a `DiagnosticState`."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamscore._aggregates.definitions import Term
from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Booleans, Floats, Integers, allocate_pooled_array
from streamscore._conversion.batches import Batch, ForecastBatch
from streamscore._conversion.containers import Columns
from streamscore._diagnostics.blocks import RowBlocks
from streamscore._diagnostics.histogram_kernels import CELL_WIDTH, add_to_tables, allocate_cells, compute_terms
from streamscore._diagnostics.layout import DiagnosticLayout
from streamscore._diagnostics.nested_bins import NestedBins
from streamscore._diagnostics.state import DiagnosticState, ModelState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.batch_update import add_batch
from streamscore._groupby.forecast_columns import get_forecast_aggregator
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray
from streamscore._metrics.forecast_inputs import ForecastOutput, get_pair_name


class ModelRows:
    """One model's columns in a batch. Their values are unspecified in rows that are not scored."""

    def __init__(self, plan: AggregationPlan, batch: Batch, index: int) -> None:
        y, p = (Columns.from_values(values, "")[index] for values in (batch.y_true, batch.y_pred))
        self._plan, self._forecast = plan, None
        self._terms: dict[str, Floats] = {}
        if isinstance(batch, ForecastBatch):
            self._plan = get_forecast_aggregator(plan).wide_plan
            self._forecast = ForecastOutput(plan, batch, index, None, False)
            y = self._forecast.y
        self.y, self.p = _to_floats(y), _to_floats(p)
        self.is_scored: Booleans | None = None  # None if every row is
        if batch.w is not None or plan.settings.missing == "skip":
            is_scored = np.isfinite(self.y) & np.isfinite(self.p) & (batch.w is None or _to_floats(batch.w) > 0)
            self.is_scored = None if is_scored.all() else is_scored

    def compute_term(self, term: Term) -> Floats:
        if term.label not in self._terms:
            pair = self._forecast.compute_pair(get_pair_name(term)) if self._forecast and term.input_pair else None
            self._terms[term.label] = compute_terms(self._plan, term.label, *map(_to_floats, pair or (self.y, self.p)))
        return self._terms[term.label]


@dataclasses.dataclass
class EncodedBatch:
    """Valid rows, with the uint8 codes of each feature and the blocks of each partition. Rows may be missing values."""

    empty_state: DiagnosticState
    batch: Batch
    feature_codes: Sequence[Integers]
    blocks: Sequence[RowBlocks]
    take_ids: Callable[[Integers], Sequence[Any]]  # returns the id columns at some row indices
    get_line_offset: Callable[[int], int]

    @property
    def layout(self) -> DiagnosticLayout:
        return self.empty_state.layout

    @functools.cached_property
    def _models(self) -> list[ModelRows]:
        return [ModelRows(self.empty_state.slices.plan, self.batch, index) for index in range(len(self.layout.models))]

    @functools.cached_property
    def _weights(self) -> Floats | None:
        return _to_floats(self.batch.w) if self.layout.is_weighted else None

    @functools.cached_property
    def _codes(self) -> Integers:
        variables = [*self.feature_codes, *(partition.indices for partition in self.blocks)]
        return np.stack(variables, out=allocate_pooled_array((len(variables), self.batch.row_count), np.uint8))

    def summarize(self) -> DiagnosticState:
        models = tuple(map(self._summarize_model, self._models))
        return DiagnosticState(self.layout, self.batch.row_count, self._aggregate_slices(), *self._sum_losses(), models)

    def _summarize_model(self, model: ModelRows) -> ModelState:
        if model.is_scored is None:
            return ModelState.from_rows(model.y, model.p, self._weights, self.take_ids, self.get_line_offset)
        rows = np.flatnonzero(model.is_scored)
        return ModelState.from_rows(
            model.y[rows],
            model.p[rows],
            None if self._weights is None else self._weights[rows],
            lambda indices: self.take_ids(rows[indices]),
            lambda index: self.get_line_offset(int(rows[index])),
        )

    def _sum_columns(self, pairs: Sequence[tuple[int, int]], columns: Sequence[Floats | None]) -> list[Floats]:
        """Return a table for each of `pairs` of rows of `_codes`, with the sum of each of `columns` in each cell.

        A column that is None stands for ones.
        """
        counts = [*np.diff(self.layout.code_offsets).tolist(), *(len(blocks.keys) for blocks in self.blocks)]
        offsets = [0, *itertools.accumulate(counts[first] * counts[second] for first, second in pairs)]
        tables = [
            (first, second, counts[second], start) for (first, second), start in zip(pairs, offsets, strict=False)
        ]
        parts = []
        for start in range(0, len(columns), CELL_WIDTH):
            parts.append(allocate_cells(offsets[-1]))
            add_to_tables(
                self._codes, np.array(tables, np.int64).reshape(-1, 4), columns[start:][:CELL_WIDTH], parts[-1]
            )
        cells = (parts[0] if len(parts) == 1 else np.hstack(parts))[:, : len(columns)]
        return [
            cells[start : start + counts[first] * width].reshape(counts[first], width, -1)
            for first, _, width, start in tables
        ]

    def _sum_by_code(self, columns: Sequence[Floats | None]) -> Floats:
        """Return the sums for each code of each feature. One table of two features is faster than one for each."""
        count = len(self.feature_codes)
        tables = self._sum_columns([(first, min(first + 1, count - 1)) for first in range(0, count, 2)], columns)
        return np.concatenate([table.sum(axis=axis) for table in tables for axis in (1, 0)][:count])

    def _apply_weights(self, values: Floats, is_scored: Booleans | None) -> Floats:
        """Return `values` times the weights, with 0 in the rows that are not scored."""
        values = values if self._weights is None else values * self._weights
        return values if is_scored is None else np.where(is_scored, values, 0)

    def _sum_losses(self) -> tuple[Floats, tuple[NestedBins, ...]]:
        """Return the `pair_sums` and the `block_sums`."""
        layout, models, feature_count = self.layout, self._models, len(self.feature_codes)
        term = self.empty_state.slices.plan.metrics[layout.metric].terms[0]
        series = [(model.compute_term(term), model.is_scored) for model in models]
        for first, second in layout.model_pairs:
            masks = [mask for _, mask in (series[first], series[second]) if mask is not None]
            series.append((series[first][0] - series[second][0], np.all(masks, axis=0) if masks else None))
        # The block comes first, so that the cells of adjacent rows are contiguous.
        block_pairs = itertools.product(range(feature_count, feature_count + len(self.blocks)), range(feature_count))
        pairs = [*layout.feature_pairs, *block_pairs]
        pair_sums = np.empty_like(self.empty_state.pair_sums)
        shape = len(series), layout.code_offsets[-1], layout.field_count
        block_sums = tuple(NestedBins(b.level, b.keys, np.empty((len(b.keys), *shape))) for b in self.blocks)
        for index, (losses, is_scored) in enumerate(series):
            tables = iter(self._sum_columns(pairs, self._list_loss_fields(losses, is_scored)))
            for start, stop in itertools.pairwise(layout.pair_offsets):
                pair_sums[index, start:stop] = next(tables).reshape(stop - start, -1)
            for bins, (start, stop) in itertools.product(block_sums, itertools.pairwise(layout.code_offsets)):
                bins.sums[:, index, start:stop] = next(tables)
        return pair_sums, block_sums

    def _list_loss_fields(self, losses: Floats, is_scored: Booleans | None) -> list[Floats | None]:
        """Return each row's term of each sum that `DiagnosticLayout.field_count` lists."""
        counts, losses = None if is_scored is None else _to_floats(is_scored), self._apply_weights(losses, is_scored)
        fields = [counts, losses, np.square(losses, out=allocate_pooled_array(losses.shape, np.float64))]
        if self._weights is None:
            return fields
        weights = self._weights if is_scored is None else np.where(is_scored, self._weights, 0)
        return [*fields, weights, weights * weights, weights * losses]

    def _aggregate_slices(self) -> GroupedAggregator:
        slices = self.empty_state.slices.create_empty_copy()
        plan, has_forecast = slices.plan, isinstance(self.batch, ForecastBatch)
        if has_forecast or any(metric.moments or not metric.is_smooth for metric in plan.metrics.values()):
            for codes, offset in zip(self.feature_codes, self.layout.code_offsets, strict=False):
                add_batch(slices, self.batch, [codes + np.int16(offset)])
        elif self.feature_codes:  # plain sums take a fifth of the time in tables
            moments = np.stack([self._sum_terms(plan, model) for model in self._models], axis=1)
            codes = np.flatnonzero(plan.get_field(moments, "count")[:, 0] + plan.get_field(moments, "skipped")[:, 0])
            states, axis = StateArray(plan, len(self._models), len(codes)), slices.axes[0].create_empty()
            states.set_moments(moments[codes])
            slices.merge_snapshot(Snapshot((axis,), axis.encode_rows(codes).reshape(-1, 1), states))
        return slices

    def _sum_terms(self, plan: AggregationPlan, model: ModelRows) -> Floats:
        """Return the moment state of each code of each feature, for a `plan` that has only sums of terms."""
        is_scored, code_offsets = model.is_scored, self.layout.code_offsets
        columns: dict[str, Floats | None] = {"count": None if is_scored is None else _to_floats(is_scored)}
        columns |= {term.label: self._apply_weights(model.compute_term(term), is_scored) for term in plan.terms}
        if self._weights is not None:
            columns["weight"] = self._apply_weights(np.ones(len(model.y)), is_scored)
        if is_scored is not None:
            columns["skipped"] = _to_floats(~is_scored & (self.batch.w is None or _to_floats(self.batch.w) != 0))
        sums = dict(zip(columns, self._sum_by_code(list(columns.values())).T, strict=True))
        moments = plan.create_empty(code_offsets[-1])
        for field, values in ({"weight": sums["count"]} | sums).items():
            plan.get_field(moments, field)[:] = np.where(np.isfinite(values), values, np.nan)
        return np.asarray(moments)


def _to_floats(column: Any) -> Floats:
    return np.ascontiguousarray(column, np.float64).reshape(-1)

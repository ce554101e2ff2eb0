"""The mergeable state of the diagnostics. Its size depends on the features and not on the number of rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Floats, Integers, allocate_pooled_array
from streamscore._diagnostics.blocks import merge_blocks
from streamscore._diagnostics.layout import DiagnosticLayout, Partition
from streamscore._diagnostics.nested_bins import MAX_VALUE_BINS, NestedBins, build_value_histogram
from streamscore._diagnostics.worst_rows import WorstRows
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.key_axis import KeyAxis
from streamscore._metrics.plan_cache import replace_plan_settings


class ModelState(NamedTuple):
    residuals: NestedBins  # row counts, in bins of the prediction less the true value
    calibration: NestedBins  # row counts, Σw, Σwp and Σwy, in bins of the prediction
    worst_rows: WorstRows

    @classmethod
    def from_rows(
        cls,
        y: Floats,
        p: Floats,
        weights: Floats | None,
        take_ids: Callable[[Integers], Sequence[Any]],
        get_line_offset: Callable[[int], int],
    ) -> "ModelState":
        """Summarize scored rows. `take_ids` returns the id columns at some row indices."""
        errors = np.subtract(p, y, out=allocate_pooled_array(y.shape, np.float64))
        residuals = build_value_histogram(errors, errors, None)
        magnitudes = np.abs(errors, out=errors)
        if weights is not None:
            magnitudes *= np.sqrt(weights)
        worst_rows = WorstRows.from_rows(y, p, magnitudes, take_ids, get_line_offset)
        return cls(residuals._replace(sums=residuals.sums[:, :1]), build_value_histogram(p, y, weights), worst_rows)

    def merge(self, other: "ModelState") -> "ModelState":
        return ModelState(
            self.residuals.merge(other.residuals, MAX_VALUE_BINS),
            self.calibration.merge(other.calibration, MAX_VALUE_BINS),
            self.worst_rows.merge(other.worst_rows),
        )


class DiagnosticState(NamedTuple):
    """An immutable summary of some rows. The last axis of every array of sums has the layout's `field_count`."""

    layout: DiagnosticLayout
    row_count: int  # including the rows that are not scored
    slices: GroupedAggregator  # the metrics for each code of each feature, keyed as in `layout.code_offsets`
    pair_sums: Floats  # (series, cells of all feature pairs, fields)
    block_sums: tuple[NestedBins, ...]  # for each partition: (blocks, series, codes of all features, fields)
    models: tuple[ModelState, ...]

    @classmethod
    def create_empty(cls, layout: DiagnosticLayout, plan: AggregationPlan) -> "DiagnosticState":
        """Create a state without rows, whose slices have the metrics of `plan`."""
        no_values, no_ids = np.empty(0), [list[object]() for _ in layout.id_columns]
        model = ModelState.from_rows(no_values, no_values, None, lambda _: no_ids, int)
        shape = 0, layout.series_count, layout.code_offsets[-1], layout.field_count
        return cls(
            layout,
            0,
            GroupedAggregator(get_slice_plan(plan), (KeyAxis(),), layout.models),
            np.zeros((layout.series_count, layout.pair_offsets[-1], layout.field_count)),
            (NestedBins(0, np.empty(0, np.int64), np.empty(shape)),) * len(get_stored_partitions(layout)),
            (model,) * len(layout.models),
        )

    def merge(self, other: "DiagnosticState") -> "DiagnosticState":
        if other.layout is not self.layout:
            self.layout.check_mergeable(other.layout)
        slices = self.slices.create_empty_copy()
        slices.merge(self.slices)
        slices.merge(other.slices)
        partitions = zip(get_stored_partitions(self.layout), self.block_sums, other.block_sums, strict=True)
        with np.errstate(all="ignore"):  # a loss may be undefined
            return DiagnosticState(
                self.layout,
                self.row_count + other.row_count,
                slices,
                self.pair_sums + other.pair_sums,
                tuple(merge_blocks(partition, own, self.row_count, others) for partition, own, others in partitions),
                tuple(map(ModelState.merge, self.models, other.models)),
            )

    def add_location(self, file: str | None, partition: int | None, first_line: int) -> "DiagnosticState":
        """Return the state of one split, with the location of that split added to its worst rows."""
        located = (model.worst_rows.add_location(file, partition, first_line) for model in self.models)
        return self._replace(
            models=tuple(model._replace(worst_rows=rows) for model, rows in zip(self.models, located, strict=True))
        )


def get_slice_plan(plan: AggregationPlan) -> AggregationPlan:
    slice_plan: AggregationPlan = replace_plan_settings(plan, uncertainty=None, ranked_by=None, looks=None)
    return slice_plan


def get_stored_partitions(layout: DiagnosticLayout) -> tuple[Partition, ...]:
    """There is always a partition, since the sums of single features are those of its blocks."""
    return layout.partitions or ("rows",)

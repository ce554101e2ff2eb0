"""`QueryPlan`: a spec bound to its columns, which turns source batches into aggregator updates."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from streamscore._conversion.batches import Batch
from streamscore._conversion.containers import Columns, to_numpy
from streamscore._conversion.errors import BadRow
from streamscore._conversion.output_alignment import check_row_order
from streamscore._execution.forecasting import ForecastColumns
from streamscore._execution.operators import Operator, OperatorOutput
from streamscore._execution.score_state import ScoreState
from streamscore._execution.spec import ColumnNames, ScoreSpec
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.batch_update import Dependence, add_batch
from streamscore._io.source import Projection, SourceBatch
from streamscore._metrics.plan_cache import get_plan
from streamscore._serialization import group_states  # noqa: F401 - lets workers pickle aggregators
from streamscore._serialization.provenance import FileFingerprint, Provenance

if TYPE_CHECKING:
    from streamscore._groupby.partial_aggregation_bypass import UnaggregatedBatch


def get_label_alias(true: str) -> str:
    """Return the batch alias of the label column `true`, whose name a prediction column may share."""
    return f"{true} (a label)"


@dataclasses.dataclass(frozen=True)
class QueryPlan:
    """What to do with each batch. A plan holds no source, so it can be sent to a worker."""

    spec: ScoreSpec  # with one `true` column for each of `pred`, and no `labels`, `history`, `like` or `executor`
    template: GroupedAggregator  # stays empty
    forecast: ForecastColumns | None = None
    operator: Operator | None = None  # applied to each batch before it is aggregated

    @classmethod
    def from_operator(cls, operator: Operator, skips_missing: bool = False) -> QueryPlan:
        """Create a plan that aggregates nothing, for an `operator` that collects the rows itself."""
        spec = ScoreSpec(missing="skip" if skips_missing else "raise")
        return cls(spec, GroupedAggregator(get_plan(None)), operator=operator)

    def with_operator(self, operator: Operator) -> QueryPlan:
        return dataclasses.replace(self, operator=operator)

    @functools.cached_property
    def true_columns(self) -> ColumnNames:
        is_joined = self.operator is not None and self.operator.on
        return tuple(map(get_label_alias, self.spec.true)) if is_joined else self.spec.true

    @functools.cached_property
    def extra_numeric_columns(self) -> ColumnNames:
        """The numeric columns besides the true values and the predictions."""
        return (*filter(None, [self.spec.weight]), *(self.forecast.numeric_columns if self.forecast else ()))

    @functools.cached_property
    def numeric_columns(self) -> ColumnNames:
        """The numeric columns of a batch as it is aggregated, after any operator."""
        return tuple(dict.fromkeys([*self.true_columns, *self.spec.pred, *self.extra_numeric_columns]))

    @property
    def key_columns(self) -> ColumnNames:
        """The column of each axis, the order column, and the columns of the clusters, diagnostics and forecast."""
        spec = self.spec
        time_columns = filter(None, [spec.bucket_column or spec.order_column])
        diagnostic_columns = (*spec.diagnostics.columns, *spec.diagnostics.id) if spec.diagnostics else ()
        forecast_columns = self.forecast.key_columns if self.forecast else ()
        return (*spec.by, *time_columns, *spec.cluster, *diagnostic_columns, *forecast_columns)

    @functools.cached_property
    def projection(self) -> Projection:
        """The columns that a source must read."""
        operator, pairs = self.operator, tuple(zip(self.true_columns, self.spec.pred, strict=True))
        projection = operator.projection if operator else Projection(self.numeric_columns, self.key_columns)
        return projection._replace(scored_pairs=pairs, skips_missing=self.spec.missing == "skip")

    def create_aggregator(self) -> GroupedAggregator:
        return self.template.create_empty_copy()

    def create_batch(self, columns: Mapping[str, object], keys: Sequence[object] = ()) -> Batch:
        """Create a `Batch` with one output per prediction column."""
        arrays = {name: to_numpy(columns[name], name) for name in self.numeric_columns}
        pred, w = self.spec.pred, arrays[self.spec.weight] if self.spec.weight else None
        if len(pred) == 1:
            batch = Batch(arrays[self.true_columns[0]], arrays[pred[0]], w)
        else:
            batch = Batch(Columns(map(arrays.get, self.true_columns)), Columns(map(arrays.get, pred)), w)
        return self.forecast.create_forecast_batch(batch, arrays, keys) if self.forecast else batch

    def add_batch(
        self, aggregator: GroupedAggregator, rows: SourceBatch, allow_bypass: bool = False
    ) -> UnaggregatedBatch | None:
        """Add a batch to `aggregator`, or return it unaggregated if `allow_bypass` and its key cardinality is high.

        The `field` of a raised `BadRow` is the name of the invalid column.
        """
        keys = rows.keys
        check_row_order(*rows.columns.values(), *keys)
        batch = self.create_batch(rows.columns, keys)
        axis_count, dependence = len(aggregator.axes), None
        if self.spec.order_column:
            clusters = keys[axis_count + 1 :][: len(self.spec.cluster)]
            dependence = Dependence(clusters, keys[axis_count], self.spec.time_format)
        elif self.spec.cluster:
            dependence = Dependence(keys[axis_count:][: len(self.spec.cluster)])
        keys = list(keys[:axis_count])
        for bins in self.spec.bins:
            from streamscore._execution.feature_columns import read_bin_key

            index = self.spec.by.index(bins.column)
            keys[index] = read_bin_key(keys[index], bins.column)
        try:
            if allow_bypass and keys and not dependence:
                from streamscore._groupby.partial_aggregation_bypass import UnaggregatedBatch

                if unaggregated := UnaggregatedBatch.try_create(aggregator, batch, keys):
                    return unaggregated
            add_batch(aggregator, batch, keys, dependence)
        except BadRow as error:
            raise self.map_error_to_column(error) from None
        return None

    def map_error_to_column(self, error: BadRow) -> BadRow:
        """Return `error` with the name of a column in place of that of an argument such as y_true."""
        spec = self.spec
        index, output = (error.output or 0, None) if len(spec.pred) > 1 else (0, error.output)
        columns = {"y_true": self.true_columns[index], "y_pred": spec.pred[index], "w": spec.weight, "t": spec.time}
        columns |= self.forecast.get_prediction_columns(index) if self.forecast else {}
        return error.replace(field=columns.get(error.field) or error.field, output=output)

    def finalize_result(
        self,
        aggregator: GroupedAggregator,
        inputs: Iterable[FileFingerprint] = (),
        operator_outputs: Sequence[OperatorOutput] | None = (),
        is_streaming: bool = False,
    ) -> ScoreState:
        """Name the outputs of `aggregator`, and return it with the provenance of the files `inputs`.

        The operator runs its end-of-stream checks, unless `operator_outputs` is None because rows are still to come or
        are elsewhere. A comparison uses fixed-sample tests unless `is_streaming` or `looks` is set.
        """
        spec, selection = self.spec, None
        if self.operator and operator_outputs is not None:
            selection = self.operator.finalize_stream(operator_outputs, not any(aggregator.get_row_presence()))
        aggregator.set_output_names(spec.pred)
        if spec.compare and not (is_streaming or spec.looks):
            aggregator.mark_finished()
        forecast = self.forecast.describe_settings() if self.forecast else None
        provenance = Provenance.from_columns(
            spec.true, spec.pred, spec.weight, inputs, selection, forecast, spec.bucket_column
        )
        return ScoreState(aggregator, provenance)

    def create_empty_result(self, is_streaming: bool = False) -> ScoreState:
        return self.finalize_result(self.create_aggregator(), (), None, is_streaming)

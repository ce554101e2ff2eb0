"""Computes forecast metrics as ordinary terms of each model's output.

Each column pair that a forecast term reads is aggregated as an auxiliary output, in the same pass and groups. The sums
of those terms are then copied into the model's state and the auxiliary outputs are dropped, so merging, serialization
and result building never see them.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.batches import Batch, ForecastBatch
from streamscore._conversion.containers import Columns
from streamscore._conversion.errors import OVERFLOW_MESSAGE, BadRow
from streamscore._conversion.output_alignment import OutputNames
from streamscore._groupby.snapshot import Snapshot
from streamscore._metrics.forecast_inputs import ForecastOutput, get_pair_name

_AggregateFunction = Callable[[AggregationPlan, Batch], Snapshot]


class ForecastAggregator:
    """Aggregates a wide batch, whose outputs are the models followed by all models again for each of `pairs`."""

    def __init__(self, plan: AggregationPlan) -> None:
        # Remove the callbacks with which the scorer's plan rejects rows that lack these column pairs.
        metrics = {}
        for name, metric in plan.metrics.items():
            wide_terms = [replace(term, callback=None) if term.input_pair else term for term in metric.terms]
            metrics[name] = replace(metric, terms=tuple(wide_terms))
        self.plan, self.wide_plan = plan, AggregationPlan(metrics, plan.settings)
        terms = [term for term in plan.terms if term.input_pair]
        self.pairs = list(dict.fromkeys(map(get_pair_name, terms)))
        # For each field, 0 if it is read from the model's own output, or else 1 + its index in `pairs`.
        pair_numbers = {term.label: 1 + self.pairs.index(get_pair_name(term)) for term in terms}
        self.pair_numbers = [pair_numbers.get(field.removesuffix("+"), 0) for field in plan.fields]

    def aggregate_batch(self, batch: ForecastBatch, names: OutputNames, aggregate: _AggregateFunction) -> Snapshot:
        """Aggregate `batch` with `aggregate` and drop the auxiliary outputs. `names` are the output names."""
        snapshot = None
        if self.plan.settings.missing == "raise":
            with contextlib.suppress(BadRow):  # the kernel rejects an invalid row, and the checks below then name it
                snapshot = aggregate(self.wide_plan, self._build_wide_batch(batch, batch.names or names, True))
        if snapshot is None:
            snapshot = self._aggregate_checked(batch, batch.names or names, aggregate)
        output_offsets = [pair_number * batch.output_count for pair_number in self.pair_numbers]
        projection = self.plan, range(batch.output_count), batch.names, output_offsets
        grand_total = None if snapshot.grand_total is None else snapshot.grand_total.project(*projection)
        return snapshot._replace(states=snapshot.states.project(*projection), grand_total=grand_total)

    def _aggregate_checked(self, batch: ForecastBatch, names: OutputNames, aggregate: _AggregateFunction) -> Snapshot:
        wide_batch = self._build_wide_batch(batch, names, False)
        try:
            return aggregate(self.wide_plan, wide_batch)
        except BadRow as error:
            pair_index, model_index = divmod(error.output or 0, batch.output_count)
            field, problem = ("y_pred", OVERFLOW_MESSAGE) if pair_index else (error.field, error.problem)
            output = model_index if batch.output_count > 1 else None
            raise error.replace(field=field, problem=problem, output=output) from None

    def _build_wide_batch(self, batch: ForecastBatch, names: OutputNames, assumes_finite: bool) -> Batch:
        models = [ForecastOutput(self.plan, batch, index, names, assumes_finite) for index in range(batch.output_count)]
        pairs = [(model.y, model.p) for model in models]
        pairs += [model.compute_pair(name) for name in self.pairs for model in models]
        true_columns, pred_columns = zip(*pairs, strict=True)
        w = np.tile(np.asarray(batch.w), 1 + len(self.pairs)) if batch.has_output_weights else batch.w
        wide_batch = Batch(Columns(true_columns), Columns(pred_columns), w, batch.first_row)
        if self.plan.ranking_metric and self.plan.settings.missing == "skip":
            return wide_batch.mask_incomplete_rows()
        return wide_batch


get_forecast_aggregator = functools.lru_cache(maxsize=64)(ForecastAggregator)

"""The live sink for one series of rows, which prints its values periodically or keeps them for a plot."""

from collections.abc import Mapping

import numpy as np

from streamscore._api.accumulator import Accumulator
from streamscore._api.fading import Fading
from streamscore._api.rolling import Rolling
from streamscore._api.scorer import Scorer
from streamscore._conversion.arrays import Array, Floats, Integers
from streamscore._conversion.batches import Batch
from streamscore._conversion.errors import BadRow
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._io.source import SourceBatch
from streamscore._results.table import Table
from streamscore.cli.live import LivePrinter
from streamscore.cli.output import OutputOptions

_MAX_PLOT_POINTS = 8192


class CurveSink:
    """Scores all rows, the last `window` rows, or rows that fade by `half_life`."""

    def __init__(
        self, plan: QueryPlan, every: int | None, window: int | None, half_life: float | None, output: OutputOptions
    ) -> None:
        self.plan, self.every, self.output, self.is_plotted = plan, every, output, bool(output.plot)
        spec = plan.spec
        self.scorer: Accumulator | Rolling | Fading
        if window is not None:
            self.scorer = Rolling(spec.metrics, window, spec.n_features, spec.intercept, spec.missing)
        elif half_life is not None:
            self.scorer = Fading(spec.metrics, half_life, spec.n_features, spec.intercept, spec.missing)
        else:
            self.scorer = Accumulator(spec.metrics, spec.n_features, spec.intercept, spec.missing)
        self.header = ["row", "pred", *["skipped"] * (spec.missing == "skip"), *self.scorer.metrics]
        self.row_count, self.printer = 0, LivePrinter(output.style)
        if every:  # validate the rules against the live columns, a subset of the final result's
            output.check_rules(Table({name: np.empty(0) for name in self.header[2:]}))
        self.stride = every or 1  # rows between retained points
        self.points: list[tuple[Integers, Floats]] = []

    def flush(self) -> GroupedAggregator:
        return self.scorer._state.aggregator

    def finish_result(self, state: ScoreState) -> Scorer:
        """Publish the last point of the checked result `state`, and return the scorer with its names and provenance."""
        self._set_names_and_origin(state)
        last_point = np.array([self.row_count]), self._stack_metrics(self.scorer.result())
        if self.every and self.row_count % self.every:
            self._print_values(*last_point, np.reshape(self.scorer.skipped, (1, -1)))
        if self.row_count % self.stride:
            self.points.append(last_point)
        return self.scorer

    def copy_result(self) -> Scorer:
        """Return the scores of the rows so far."""
        self._set_names_and_origin(self.plan.finalize_result(self.flush(), operator_outputs=None))
        return self.scorer.copy()

    def _set_names_and_origin(self, state: ScoreState) -> None:
        if isinstance(self.scorer, Rolling):
            self.scorer._names = state.aggregator.names
        elif isinstance(self.scorer, Accumulator):
            self.scorer.origin = state.provenance

    def get_curve(self) -> tuple[Integers, dict[str, Floats]]:
        """Return the row number of each retained point, and each metric's values in shape (points, outputs)."""
        rows, values = map(np.concatenate, zip(*self.points, strict=True))
        return rows, dict(zip(self.scorer.metrics, values.transpose(2, 0, 1), strict=True))

    def add_batch(self, rows: SourceBatch) -> None:
        batch = self.plan.create_batch(rows.columns)
        try:
            self._score_batch(batch)
        except BadRow as error:
            raise self.plan.map_error_to_column(error) from None

    def _score_batch(self, batch: Batch) -> None:
        y, p, w = np.transpose(batch.y_true), np.transpose(batch.y_pred), batch.w
        if not (self.every or self.is_plotted):
            self.scorer.update_many(y, p, w)
            self.row_count += len(y)
            return
        every = self.every or self.stride
        skipped_before = self.scorer.skipped
        values = self._stack_metrics(self.scorer.curve(y, p, every, w))
        rows = np.arange((self.row_count // every + 1) * every, self.row_count + len(y) + 1, every)
        if self.every and len(rows):
            skipped = None
            if "skipped" in self.header:
                weights = np.ones(len(y)) if w is None else w
                is_missing = (np.isnan(y) | np.isnan(p)).reshape(len(y), -1) | np.isnan(weights)[:, None]
                is_skipped = is_missing & (weights != 0)[:, None]
                skipped = skipped_before + np.cumsum(is_skipped, axis=0)[rows - self.row_count - 1]
            self._print_values(rows, values, skipped)
        self.row_count += len(y)
        if self.is_plotted:
            self._append_points(rows, values)

    def _stack_metrics(self, by_metric: Mapping[str, Floats]) -> Floats:
        """Stack the values of `by_metric` into one array of shape (points, outputs, metrics)."""
        return np.stack([np.reshape(values, (-1, len(self.plan.spec.pred))) for values in by_metric.values()], axis=-1)

    def _append_points(self, rows: Integers, values: Floats) -> None:
        self.points.append((rows, values))
        rows, values = map(np.concatenate, zip(*self.points, strict=True))
        while self.row_count // self.stride > _MAX_PLOT_POINTS:
            self.stride *= 2
        self.points = [(rows[rows % self.stride == 0], values[rows % self.stride == 0])]

    def _print_values(self, rows: Integers, values: Floats, skipped: Array | None) -> None:
        pred = np.array(self.plan.spec.pred, object)
        columns = {"row": np.repeat(rows, len(pred)), "pred": np.tile(pred, len(rows))}
        if "skipped" in self.header and skipped is not None:
            columns["skipped"] = np.ravel(skipped)
        table = Table(columns | dict(zip(self.scorer.metrics, values.reshape(-1, values.shape[2]).T, strict=True)))
        self.printer.print_table(table)
        self.output.report_violations(table)

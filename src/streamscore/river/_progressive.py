"""Progressive validation of several River models on the same rows."""

import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from river import base, stream

from streamscore._aggregates.settings import validate_integer
from streamscore._api.accumulator import Accumulator
from streamscore._api.comparison import Comparison
from streamscore._conversion.arrays import Array
from streamscore._conversion.errors import BadRow
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import Metrics
from streamscore._results.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CURVE_POINTS, _MAX_BUFFERED_ROWS = 512, 4096


class ProgressiveComparison(Comparison):
    """A `Comparison` with learning curves. A pickle or a copy keeps them, and `save` does not."""

    __module__ = "streamscore.river"  # pickles name the class
    curve_columns: dict[str, list[Any]]  # the row counts, and each metric's values for the models

    def get_curves(self) -> Table:
        """Return the metrics of each model over the first `row` scored rows, at up to 512 even steps and the end."""
        curves = getattr(self, "curve_columns", {})
        rows, models = np.array(curves.get("row", []), np.int64), np.array(self.models, object)
        columns = {"row": rows.repeat(len(models)), "pred": np.tile(models, len(rows))}
        return Table(columns | {name: np.ravel(values) for name, values in curves.items() if name != "row"})

    def plot(self, ax: "Axes | None" = None, *, metric: str | None = None) -> "Axes":
        """Draw each model's curve of `metric`, by default `loss`, on the matplotlib axes `ax` or on new ones."""
        from streamscore._report.curve_plot import plot_model_curves

        curves, name = self.get_curves(), metric or self.loss
        values = curves[name].reshape(-1, len(self.models))
        return plot_model_curves(ax, curves["row"][:: len(self.models)], values, name, self.models)


class _RowRecorder:
    """Adds rows to a comparison in batches, and records its curves. Their stride doubles as the rows grow."""

    def __init__(self, comparison: ProgressiveComparison) -> None:
        self.comparison, self.stride = comparison, 1
        metrics = [metric for metric in comparison._plan.requested_metrics if not get_plan([metric]).has_sketch]
        self.accumulator = Accumulator(metrics, missing="skip")
        self.rows: dict[int, list[Any]] = {}  # the true value and the predictions, by the index in the dataset
        comparison.curve_columns = {}

    def flush_rows(self) -> None:
        """Add `rows`. The curves keep each multiple of the stride, and the last row."""
        comparison, rows = self.comparison, list(self.rows.values())
        try:
            comparison.update_many([row[0] for row in rows], [row[1:] for row in rows])
        except BadRow as error:
            model = comparison.models[error.output or 0]
            field = f"the prediction of {model!r}" if error.field == "y_pred" else "the target"
            raise BadRow(field, error.problem, list(self.rows)[error.row]) from None
        self.rows.clear()
        values, row_count = np.array(rows, np.float64), comparison.n + comparison.skipped
        values[np.isnan(values).any(axis=1)] = np.nan
        y_pred = values[:, 1:]
        added: dict[str, Array] = {"row": np.arange(row_count - len(rows), row_count) + 1}
        added |= self.accumulator.curve(np.broadcast_to(values[:, :1], y_pred.shape), y_pred)
        while row_count > self.stride * _MAX_CURVE_POINTS:
            self.stride *= 2
        columns = {name: [*comparison.curve_columns.get(name, ()), *added[name].tolist()] for name in added}
        is_kept = [row % self.stride == 0 or row == row_count for row in columns["row"]]
        comparison.curve_columns = {name: list(itertools.compress(column, is_kept)) for name, column in columns.items()}


def compare_models(
    dataset: Iterable[Any],
    models: Mapping[str, base.Regressor],
    metrics: Metrics = "mae",
    moment: Any = None,
    delay: Any = None,
    warmup: int = 0,
) -> ProgressiveComparison:
    """Run River's progressive validation for all `models` in one pass over `dataset`, and compare them.

    The models are trained in place. `moment` and `delay` are as for `river.evaluate.progressive_val_score`. The first
    `warmup` rows are learned but not scored. A row for which any model predicts None or NaN is skipped for all.
    """
    if not isinstance(models, Mapping):
        raise TypeError(f"models must be a dict of names and regressors, not {type(models).__name__}")
    comparison = ProgressiveComparison(models, metrics, missing="skip")
    recorder, warmup = _RowRecorder(comparison), validate_integer(warmup, "warmup", 0)
    if len({id(model) for model in models.values()}) < len(models):
        raise ValueError("models has one model under two names, which would learn each row twice; clone it")
    learners = [(model.learn_one, _accepts_weight(model)) for model in models.values()]
    predictors, predictions = [model.predict_one for model in models.values()], dict[int, list[Any]]()
    # Each model gets its own copy of the features, since it may modify them.
    for index, x, y, *extra in stream.simulate_qa(dataset, moment, delay, copy=False):
        options = {name: value for name, value in extra[0].items() if name != "w"} if extra else {}
        if index not in predictions:
            predictions[index] = [predict(x.copy(), **options) for predict in predictors]
            continue
        row = [y, *predictions.pop(index)]
        if index >= warmup:
            recorder.rows[index] = row
        if len(recorder.rows) == _MAX_BUFFERED_ROWS:
            recorder.flush_rows()
        for learn, accepts_weight in learners:
            learn(x.copy(), y, **(extra[0] if extra and accepts_weight else options))
    if recorder.rows:
        recorder.flush_rows()
    comparison._aggregator.mark_finished()
    return comparison


def _accepts_weight(model: base.Regressor) -> bool:
    parameters = inspect.signature(model.learn_one).parameters
    return "w" in parameters or any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())

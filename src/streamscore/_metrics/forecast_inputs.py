"""Computes the column pairs that forecast terms read instead of y and p."""

from collections.abc import Collection, Mapping

import numpy as np

from streamscore._aggregates.definitions import Metric, Term
from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import round_quantile_level, validate_quantile_levels
from streamscore._conversion.arrays import Booleans, Floats
from streamscore._conversion.batches import ForecastBatch
from streamscore._conversion.containers import Columns, get_column_names, to_numpy
from streamscore._conversion.errors import MISSING_VALUE_MESSAGE, BadRow
from streamscore._conversion.forecasts import SCALED_METRICS, Scales
from streamscore._conversion.output_alignment import OutputNames, align_columns
from streamscore._metrics.forecasts import CONSTANT_HISTORY, NO_HISTORY, SHORT_HISTORY

Pair = tuple[Floats, Floats]
PairName = tuple[str, float | None]

# The options of `score` and of the command that supply each argument of `Forecast`.
_OPTIONS = {
    "baseline": "baseline= (--baseline)",
    "scale": "history= (--history) or scale= (--scale)",
    "quantiles": "quantiles= (--quantile)",
}


def get_pair_name(term: Term) -> PairName:
    """Return the key of the column pair that `term` reads. Terms with equal keys share one pair."""
    return term.input_pair, term.parameter if term.is_parameterized else None


def get_interval_quantiles(level: float) -> tuple[float, float]:
    """Return the quantile levels that bound the central interval with coverage `level`."""
    return round_quantile_level((1 - level) / 2), round_quantile_level((1 + level) / 2)


def get_required_levels(metric: Metric) -> list[float]:
    """Return the specific quantile levels that `metric` reads."""
    if metric.input_pair == "interval":
        return list(get_interval_quantiles(metric.value))
    return [round_quantile_level(metric.value)] if metric.input_pair == "quantile" else []


def get_required_argument(metric: Metric) -> str:
    """Return the name of the `Forecast` argument that `metric` requires, or an empty string."""
    if metric.input_pair in SCALED_METRICS:
        return "scale"
    return metric.input_pair if metric.input_pair in ("", "baseline") else "quantiles"


def create_missing_input_error(name: str, metric: Metric) -> ValueError:
    argument = get_required_argument(metric)
    return ValueError(f"{name} needs {_OPTIONS[argument]}; in an update, pass Forecast(..., {argument}=...) as y_pred")


def check_forecast_inputs(plan: AggregationPlan, given: Collection[str], has_point: bool) -> None:
    """Raise if a metric of `plan` lacks an input.

    `given` holds those of "baseline", "scale" and "quantiles" that were supplied. `has_point` is true if there is a
    point forecast or a median.
    """
    for name, metric in plan.metrics.items():
        argument = get_required_argument(metric)
        if argument and argument not in given:
            raise create_missing_input_error(name, metric)
        if argument != "quantiles" and not has_point:
            raise ValueError(f"{name} needs a point forecast: pass pred= (--pred), Forecast(point) or the quantile 0.5")


def format_quantile_field(level: float) -> str:
    return f"quantiles[{level}]"


class ForecastOutput:
    """The validated columns of one output of a batch. `y` is NaN in rows where a required column is missing.

    If `assumes_finite` is true, the point forecast, the true values and the baseline are not checked.
    """

    def __init__(
        self, plan: AggregationPlan, batch: ForecastBatch, output_index: int, names: OutputNames, assumes_finite: bool
    ) -> None:
        self.plan, self.batch, self.output_index, self.names = plan, batch, output_index, names
        forecast = batch.forecast
        inputs = {"baseline": forecast.baseline, "scale": forecast.scale, "quantiles": forecast.quantiles or None}
        check_forecast_inputs(plan, [name for name, value in inputs.items() if value is not None], forecast.has_point)
        levels = validate_quantile_levels(forecast.quantiles) if forecast.quantiles else None
        if levels != plan.settings.quantiles:
            raise ValueError(f"the scorer has quantiles={plan.settings.quantiles}, but y_pred has {levels}")

        self.y = self._select_output(batch.y_true, "y_true")
        self.p = self._select_output(batch.y_pred, "y_pred")
        self.is_missing = np.False_ if assumes_finite else ~(np.isfinite(self.y) & np.isfinite(self.p))
        if any(metric.input_pair == "baseline" for metric in plan.metrics.values()):
            read_column = self._read_column if assumes_finite else self._read_required_column
            self.baseline = read_column(forecast.baseline, "baseline")
        values_by_level = {round_quantile_level(level): values for level, values in forecast.quantiles.items()}
        self.quantiles = {
            level: self._read_required_column(values_by_level[level], format_quantile_field(level))
            for level in levels or ()
        }
        self.has_missing = bool(self.is_missing.any())

    def compute_pair(self, name: PairName) -> Pair:
        """Return the column pair `name`, with NaN in the rows where `is_missing` is true."""
        input_pair, level = name
        with np.errstate(all="ignore"):  # overflow is reported later, with the row index
            if input_pair in SCALED_METRICS:
                first, second = self._compute_scaled_errors(input_pair)
            elif input_pair == "baseline":
                first, second = self.y, self.baseline
            elif level is None:
                first, second = self._compute_mean_pinball(), np.broadcast_to(0.0, len(self.y))
            elif input_pair == "quantile":
                first, second = self.y, self.quantiles[round_quantile_level(level)]
            else:
                low, high = (self.quantiles[end] for end in get_interval_quantiles(level))
                first, second = high - low, np.maximum(low - self.y, 0) + np.maximum(self.y - high, 0)
        if not self.has_missing:
            return first, second
        return np.where(self.is_missing, np.nan, first), np.where(self.is_missing, np.nan, second)

    def _compute_mean_pinball(self) -> Floats:
        total = np.zeros(len(self.y))
        for level, values in self.quantiles.items():
            error = self.y - values
            total += np.maximum(level * error, (level - 1) * error)
        return total / len(self.quantiles)

    def _compute_scaled_errors(self, metric: str) -> Pair:
        """Return each row's error divided by its scale, and its scale status code (0 if the scale is valid)."""
        provided, field = self.batch.forecast.scale, f"scale[{metric!r}]"
        scale_status = np.zeros(len(self.y))
        scales_by_metric = provided.by_metric if isinstance(provided, Scales) else provided
        if not (isinstance(scales_by_metric, Mapping) and scales_by_metric.keys() <= set(SCALED_METRICS)):
            if {requested.input_pair for requested in self.plan.metrics.values()} >= set(SCALED_METRICS):
                raise ValueError("mase and rmsse have different scales, so scale must map each name to its column")
            scales_by_metric, field = {metric: provided}, "scale"
        if metric not in scales_by_metric:
            raise ValueError(f"scale has no entry for {metric}")
        scale = self._read_column(scales_by_metric[metric], field)
        is_valid = (scale > 0) & (scale < np.inf)
        if is_valid.all():
            return (self.y - self.p) / scale, scale_status
        self._reject_rows(np.isinf(scale), field, "is infinite")
        self._reject_rows(scale < 0, field, "is negative")
        scale_status[scale == 0], scale_status[np.isnan(scale)] = CONSTANT_HISTORY, NO_HISTORY
        if isinstance(provided, Scales):
            scale_status[provided.is_short] = SHORT_HISTORY
        return np.where(is_valid, (self.y - self.p) / scale, 0), scale_status

    def _read_required_column(self, values: object, field: str) -> Floats:
        column = self._read_column(values, field)
        if not np.isfinite(column).all():
            is_missing = np.isnan(column)
            self._reject_rows(np.isinf(column), field, "is infinite")
            if self.plan.settings.missing != "skip":
                has_weight = self.batch.w is None or self._select_output(self.batch.w, "w") != 0
                self._reject_rows(is_missing & has_weight, field, MISSING_VALUE_MESSAGE)
            self.is_missing = self.is_missing | is_missing
            self.y = np.where(is_missing & np.isfinite(self.y), np.nan, self.y)
        return column

    def _read_column(self, values: object, field: str) -> Floats:
        if get_column_names(values) is not None:
            values = align_columns(values, self.names, field)
        return self._select_output(values, field)

    def _select_output(self, values: object, field: str) -> Floats:
        """Return this output's column of `values`, which has one column for each output or one for all."""
        columns = Columns.from_values(values, field)
        if len(columns) not in (1, self.batch.output_count):
            raise ValueError(f"y_pred has {self.batch.output_count} outputs but {field} has {len(columns)}")
        column = to_numpy(columns[self.output_index % len(columns)], field)
        if column.shape not in ((self.batch.row_count,), (self.batch.row_count, 1)):
            raise ValueError(f"y_true has {self.batch.row_count} rows but {field} has the shape {column.shape}")
        return column.reshape(-1).astype(np.float64, copy=False)

    def _reject_rows(self, is_invalid: Booleans, field: str, problem: str) -> None:
        if is_invalid.any():
            output = self.output_index if self.batch.output_count > 1 else None
            raise BadRow(field, problem, self.batch.first_row + int(is_invalid.argmax()), output)

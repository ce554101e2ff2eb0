"""The forecast columns of a query: the baseline, the scales and the quantiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Array, Booleans
from streamscore._conversion.batches import Batch, ForecastBatch
from streamscore._conversion.column_names import match_columns
from streamscore._conversion.containers import Columns
from streamscore._conversion.errors import MISSING_VALUE_MESSAGE, BadRow
from streamscore._conversion.forecasts import SCALED_METRICS, Forecast, Scales
from streamscore._execution.spec import ColumnNames, ScoreSpec
from streamscore._metrics.forecast_inputs import check_forecast_inputs, format_quantile_field, get_required_argument
from streamscore._metrics.registry import DEFAULT_METRICS, get_default_quantile_metrics

if TYPE_CHECKING:
    from streamscore._execution.series_scales import SeriesScales

_USAGE_HINTS = {
    "baseline": "baseline= (--baseline) is used by skill and relative_mae",
    "scale": "history= (--history) or scale= (--scale) is used by mase and rmsse",
    "quantiles": "quantiles= (--quantile) is used by pinball, wql, crps, coverage, width and interval_score",
}


class ForecastColumns(NamedTuple):
    """Each role has one column for all the predictions, or one for each."""

    baseline: ColumnNames
    scale: Mapping[str, ColumnNames]  # keyed by metric name, or by "" for a single scale
    quantiles: Mapping[float, ColumnNames]
    has_point: bool
    history: SeriesScales | None = None
    series_key_indices: tuple[int, ...] = ()  # the index in the query's keys of each key column of `history`
    key_columns: ColumnNames = ()  # the column of cutoffs or of scored times, if any, which is the last key of a batch
    has_cutoff: bool = False
    time_format: str | None = None
    skips_missing: bool = False

    @classmethod
    def from_spec(cls, spec: ScoreSpec) -> ForecastColumns:
        quantiles = spec.quantiles or {}
        return cls(spec.baseline, spec.scale or {}, quantiles, has_point=bool(spec.pred) or 0.5 in quantiles)

    def resolve_predictions(self, pred: ColumnNames) -> ColumnNames:
        """Return `pred`, or if it is empty the quantile nearest the median. Raise if a role does not match it."""
        if self.quantiles and not pred:
            pred = self.quantiles[min(self.quantiles, key=lambda level: abs(level - 0.5))]
        for columns in self._columns_by_role.values():
            if pred and len(columns) not in ((len(pred),) if columns in self.quantiles.values() else (1, len(pred))):
                raise ValueError(f"pred has {len(pred)} columns, so expected a column for each, got {list(columns)}")
        return pred

    def with_history(self, history: SeriesScales, spec: ScoreSpec, time_column: str | None) -> ForecastColumns:
        """`time_column` is the column of scored times, or None if the forecasts have none."""
        try:
            series_key_indices = tuple(match_columns(history.by, spec.by).values())
        except ValueError:
            raise ValueError(f"by= must include the History's own key columns, {list(history.by)}") from None
        return self._replace(
            history=history,
            series_key_indices=series_key_indices,
            key_columns=tuple(filter(None, [spec.cutoff or time_column])),
            has_cutoff=spec.cutoff is not None,
            time_format=spec.time_format,
            skips_missing=spec.missing == "skip",
        )

    @property
    def given_arguments(self) -> list[str]:
        """The arguments of `Forecast` that the query supplies."""
        has_scale = self.history is not None or self.scale
        return [
            name for name, given in zip(_USAGE_HINTS, (self.baseline, has_scale, self.quantiles), strict=True) if given
        ]

    @property
    def default_metrics(self) -> tuple[str, ...]:
        names = list(get_default_quantile_metrics(self.quantiles) if self.quantiles else DEFAULT_METRICS)
        if self.baseline:
            names += ["skill", "relative_mae"]
        if "scale" in self.given_arguments:
            names += [name or "mase" for name in self.scale or SCALED_METRICS]
        return tuple(names)

    @property
    def _columns_by_role(self) -> dict[str, ColumnNames]:
        """The column names, keyed by the field name that errors use."""
        by_role = {"baseline": self.baseline} if self.baseline else {}
        by_role |= {f"scale[{name!r}]" if name else "scale": columns for name, columns in self.scale.items()}
        return by_role | {format_quantile_field(level): columns for level, columns in self.quantiles.items()}

    @property
    def numeric_columns(self) -> ColumnNames:
        return tuple(name for columns in self._columns_by_role.values() for name in columns)

    def describe_settings(self) -> dict[str, str]:
        """Return the settings that must match for a merge, ignoring the order and case of the column names."""
        roles = self._columns_by_role.items()
        settings = {role: ", ".join(sorted(set(map(str.casefold, names)))) for role, names in roles}
        if self.has_cutoff:
            settings["cutoff"] = self.key_columns[0].casefold()
        return settings if self.history is None else settings | {"season": str(self.history.season)}

    def get_prediction_columns(self, index: int) -> dict[str, str]:
        """Return the columns of prediction `index`, keyed by the field name that errors use."""
        return {field: columns[index % len(columns)] for field, columns in self._columns_by_role.items()}

    def create_forecast_batch(self, batch: Batch, arrays: Mapping[str, Array], keys: Sequence[object]) -> ForecastBatch:
        """Return `batch` with its forecast columns, which are among `arrays`. `keys` identify each row's series."""

        def select_columns(names: ColumnNames) -> Columns:
            return Columns(arrays[name] for name in names)

        scales = {name: select_columns(names) for name, names in self.scale.items()}
        scale: object = scales.get("") or scales or None
        y_true = batch.y_true
        if self.history is not None:
            scale, is_skipped = self._lookup_scales(self.history, batch, keys)
            if is_skipped is not None:
                y_true = Columns(np.where(is_skipped, np.nan, y) for y in Columns.from_values(y_true, "y_true"))
        forecast = Forecast(
            batch.y_pred if self.has_point else None,
            baseline=select_columns(self.baseline) or None,
            scale=scale,
            quantiles={level: select_columns(names) for level, names in self.quantiles.items()},
        )
        return ForecastBatch(y_true, forecast.with_point(batch.y_pred), batch.w)

    def _lookup_scales(
        self, history: SeriesScales, batch: Batch, keys: Sequence[object]
    ) -> tuple[Scales, Booleans | None]:
        """Return each row's scales, and a mask of the rows to skip for a missing cutoff, or None if there are none."""
        series = history._lookup_series([keys[index] for index in self.series_key_indices], batch.row_count)
        if not (self.key_columns and batch.row_count):
            return history._lookup_scales(series), None
        (name,) = self.key_columns
        times = history._read_times(keys[-1], name, self.time_format)
        if not self.has_cutoff:
            history._check_after_history(series, times, name, lambda: _find_scored_rows(batch))
            return history._lookup_scales(series), None
        is_skipped = None if times.is_missing is None else times.is_missing & _find_scored_rows(batch)
        if is_skipped is not None and is_skipped.any() and not self.skips_missing:
            raise BadRow(name, MISSING_VALUE_MESSAGE, int(is_skipped.argmax()))
        return history._lookup_scales(series, times), is_skipped


def _find_scored_rows(batch: Batch) -> Booleans:
    """Return a mask of the rows that have a nonzero weight, and both values for at least one output."""
    pairs = zip(Columns.from_values(batch.y_true, "y_true"), Columns.from_values(batch.y_pred, "y_pred"), strict=True)
    is_scored: Booleans = np.any([(np.isfinite(y) & np.isfinite(p)).reshape(-1) for y, p in pairs], axis=0)
    return is_scored if batch.w is None else is_scored & (np.abs(batch.w) > 0).reshape(batch.row_count, -1).any(axis=1)


def check_forecast_metrics(plan: AggregationPlan, forecast: ForecastColumns | None) -> None:
    """Raise if a metric of `plan` lacks a forecast input, or if no metric uses an input of `forecast`."""
    given = forecast.given_arguments if forecast else []
    check_forecast_inputs(plan, given, forecast is None or forecast.has_point)
    for argument in given:
        if argument not in map(get_required_argument, plan.metrics.values()):
            raise ValueError(f"{_USAGE_HINTS[argument]}, but metrics includes none of them")

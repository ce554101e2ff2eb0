"""The metric registry: lookup by name, and validation of metrics against settings."""

import dataclasses
import math
from collections.abc import Collection, Iterable

from streamscore._aggregates.definitions import Metric
from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import Settings
from streamscore._conversion.errors import MissingSettingError
from streamscore._conversion.pickling import set_pickle_module
from streamscore._metrics import agreement, errors, forecasts, hydrology, logarithmic, means, relative, variance
from streamscore._metrics.forecast_inputs import create_missing_input_error, get_required_argument, get_required_levels

Metrics = str | Metric | Iterable[str | Metric] | None

_FAMILIES = (errors, variance, agreement, hydrology, relative, logarithmic, means, forecasts)
REGISTRY: dict[str, Metric] = {metric.name: metric for family in _FAMILIES for metric in family.METRICS}
_UNLISTED_METRICS = {"nrmse:mean": REGISTRY["nrmse"], "pinball": REGISTRY["mean_pinball"]}
_UNLISTED_METRICS |= {metric.name: metric for metric in relative.RIVER_METRICS}
# Other libraries' short names are excluded, since some denote another metric here. Ignores case and underscores.
_LONG_NAMES = {
    name.lower().replace("_", ""): metric.name
    for metric in REGISTRY.values()
    for name in (metric.external_names.sklearn, metric.external_names.torchmetrics)
    if name.isidentifier()
}
DEFAULT_METRICS = ("mse", "rmse", "mae", "r2")
DEFAULT_QUANTILE_METRICS = ("pinball", "wql")
_MIN_CRPS_LEVELS = 19  # from this count, `crps` is within 5% of the CRPS of a calibrated normal forecast


def get_default_quantile_metrics(levels: Collection[float]) -> tuple[str, ...]:
    """Return the default metrics for the quantile `levels`, with `crps` only if they approximate its integral.

    That requires many levels, with the i-th of k between (i − 1) / k and i / k.
    """
    count = len(levels)
    is_uniform = all(index / count <= level <= (index + 1) / count for index, level in enumerate(sorted(levels)))
    return (*DEFAULT_QUANTILE_METRICS, "crps") if count >= _MIN_CRPS_LEVELS and is_uniform else DEFAULT_QUANTILE_METRICS


def find(name: str) -> Metric:
    """Return the metric for a lowercase `name` such as `r2`, `huber:1.5` or `mean_squared_error`."""
    family, colon, argument = name.partition(":")
    family = _LONG_NAMES.get(family.replace("_", ""), family)
    canonical_name = family + colon + argument
    exact_match = _UNLISTED_METRICS.get(canonical_name) or REGISTRY.get(canonical_name)
    if exact_match and not exact_match.parameter:
        return exact_match
    metric = REGISTRY.get(family)
    if metric is None or metric.parameter is None:
        closest = _find_closest_metric((canonical_name if metric else family)[:60])
        hint = f"did you mean {format_metric_usage(closest)!r}? " if closest else ""
        raise ValueError(f"unknown metric {name[:40]!r}; {hint}`streamscore metrics` lists them all")
    try:
        value = float(argument) + 0.0  # −0.0 is 0.0
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and metric.parameter.is_valid(value)):
        rule = f"{metric.parameter.name} {metric.parameter.constraint}"
        raise ValueError(f"{name[:40]!r} must be written {format_metric_usage(metric)}, with {rule}")
    return _bind_parameter(metric, value)


def _bind_parameter(metric: Metric, value: float) -> Metric:
    terms = [dataclasses.replace(term, parameter=value) if term.is_parameterized else term for term in metric.terms]
    return dataclasses.replace(metric, terms=tuple(terms), value=value)


set_pickle_module("streamscore.catalogue", find)


def _find_closest_metric(name: str) -> Metric | None:
    """Return the closest match for `name`, or None. Anagrams come first, as difflib scores transpositions poorly."""
    import difflib

    anagrams = [candidate for candidate in REGISTRY if sorted(candidate) == sorted(name)]
    matches = anagrams or difflib.get_close_matches(name, [*REGISTRY, *_LONG_NAMES], n=1)
    return REGISTRY[_LONG_NAMES.get(matches[0], matches[0])] if matches else None


def format_metric_usage(metric: Metric) -> str:
    return f"{metric.name}:{metric.parameter.name}" if metric.parameter else metric.name


def create_plan(requested: tuple[object, ...] | None, settings: Settings) -> AggregationPlan:
    """Resolve `requested`, or the default metrics if it is None, and validate the metrics against `settings`."""
    if requested is None and settings.quantiles:
        requested = get_default_quantile_metrics(settings.quantiles)
    elif requested is None:
        requested = DEFAULT_METRICS if settings.n_features is None else (*DEFAULT_METRICS, "rse", "adj_r2")
    resolved = [pair for item in requested for pair in _resolve_metrics(item)]
    if not resolved:
        raise ValueError("metrics must contain at least one metric")
    metrics = dict(resolved)
    for name, metric in resolved:
        if metric is not metrics[name] and (metric.is_custom or metrics[name].is_custom):
            raise ValueError(f"two different metrics have the same name, {name!r}")
    for name, metric in metrics.items():
        if metric.needs_features and settings.n_features is None:
            message = f"{name} needs n_features (--n-features), the number of features of the model"
            raise MissingSettingError(message, name, "n_features")
        if settings.half_life and any(term.is_maximum for term in metric.terms):
            raise ValueError(f"{name} cannot fade: half_life does not apply to a maximum or a quantile sketch")
    is_forecast = settings.quantiles or any(metric.input_pair for metric in metrics.values())
    if is_forecast and any(metric.is_custom for metric in metrics.values()):
        raise ValueError("a custom metric cannot be combined with quantiles or forecast metrics; score it separately")
    if settings.ranked_by not in (None, *(metric.identity for metric in metrics.values())):
        raise ValueError(f"models cannot be ranked by {settings.ranked_by!r}, which is not among the metrics")
    metrics = {name: _bind_forecast_metric(name, metric, settings) for name, metric in metrics.items()}
    return AggregationPlan(metrics, settings)


def _bind_forecast_metric(name: str, metric: Metric, settings: Settings) -> Metric:
    """Validate a forecast metric against `settings`, and make it raise for rows without its required columns."""
    if settings.quantiles and metric.name == "pinball":
        metric = _bind_parameter(forecasts.PINBALL_OF_QUANTILE, metric.value)
    if not metric.input_pair:
        return metric
    if settings.half_life:
        raise ValueError(
            f"{name} cannot fade, as it needs inputs other than y_true and y_pred; use a Timeline (--time)"
        )
    if get_required_argument(metric) == "quantiles":
        if not settings.quantiles:
            hint = "; for a single column it must be written pinball:ALPHA" if metric.name == "mean_pinball" else ""
            raise MissingSettingError(f"{name} needs quantiles= (--quantile){hint}", name, "quantiles")
        required, available = get_required_levels(metric), list(settings.quantiles)
        if not set(required) <= set(available):
            raise ValueError(f"{name} needs the quantiles {required}, but quantiles is {available}")

    def raise_missing_input(*rows: object) -> None:
        raise create_missing_input_error(name, metric)

    terms = [
        dataclasses.replace(term, callback=raise_missing_input) if term.input_pair else term for term in metric.terms
    ]
    return dataclasses.replace(metric, terms=tuple(terms))


def _resolve_metrics(requested: object) -> list[tuple[str, Metric]]:
    """Return the result name and the definition of a custom metric, or of each name in a comma-separated string."""
    if isinstance(requested, Metric):
        return [(requested.identity, requested)]
    if not isinstance(requested, str):
        raise ValueError(f"a metric name must be a string, not {type(requested).__name__}")
    names = [name.strip() for name in requested.lower().split(",")]
    return [(name, find(name)) for name in names if name]

"""`ScoreSpec`, the description of a query that Python, the command, Dask and Spark all build."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from streamscore._aggregates.settings import round_quantile_level, validate_quantile_levels
from streamscore._conversion.bins import Bins, Keys, split_keys
from streamscore._conversion.column_names import Names, to_name_tuple
from streamscore._conversion.forecasts import SCALED_METRICS
from streamscore._execution.operators import Filter

if TYPE_CHECKING:
    import datetime as dt
    from concurrent.futures import Executor

    from pyspark.sql import SparkSession

    from streamscore._conversion.time_intervals import Duration
    from streamscore._groupby.aggregator import GroupedAggregator
    from streamscore._metrics.registry import Metrics
    from streamscore._serialization.atomic import StrPath

ColumnNames = tuple[str, ...]
_TEXT_OPTIONS = ("delimiter", "decimal", "encoding", "names", "totals")
FILE_OPTIONS = (*_TEXT_OPTIONS, "exclude", "allow_overlap", "checkpoint", "executor")
FORECAST_OPTIONS = ("baseline", "scale", "quantiles", "history", "season")
_NAME_LIST_OPTIONS = ("true", "pred", "baseline", "cluster")
_REQUIRED_OPTIONS = {"unmatched": "labels", "label_names": "labels", "season": "history", "cutoff": "history"}
_OMITTED_IF_EMPTY = ("where", "on", "exclude")
_DERIVED_FIELDS = ("bins", "diagnostics")  # the fields of `ScoreSpec` that are not options


class DiagnosticOptions(NamedTuple):
    """The options that `diagnose_errors` has beyond those of `score`."""

    features: ColumnNames | None  # None for every usable column
    bins: tuple[Bins, ...]  # those of `features` that were given as `Bins`
    id: ColumnNames
    columns: ColumnNames = ()  # the feature columns to read, which the planner lists

    @classmethod
    def from_options(cls, features: Keys | None, id_columns: Names | None) -> DiagnosticOptions:
        names, bins = (None, ()) if features is None else split_keys(features)
        return cls(names, bins, to_name_tuple(() if id_columns is None else id_columns))


class ScoreSpec(NamedTuple):
    """All options of a query except its source. `streamscore.score` documents each field."""

    true: ColumnNames = ()
    pred: ColumnNames = ()
    weight: str | None = None
    by: ColumnNames = ()
    metrics: Metrics = None
    n_features: int | None = None
    intercept: bool = True
    missing: Literal["raise", "skip"] = "raise"
    # Bins and diagnostics
    bins: tuple[Bins, ...] = ()  # those of `by` that were given as `Bins`
    like: GroupedAggregator | None = None
    diagnostics: DiagnosticOptions | None = None
    # Time buckets
    time: str | None = None
    step: Duration | None = None
    tz: str | dt.tzinfo | None = None
    time_format: str | None = None
    # Intervals and comparisons
    intervals: bool = False
    compare: bool = False
    cluster: ColumnNames = ()
    independent: bool = False
    looks: Literal["many", "one"] | None = None
    # The filter and the label join
    where: tuple[str, ...] = ()
    labels: object = None
    label_names: Names | None = None
    on: ColumnNames = ()
    unmatched: Literal["raise", "skip"] | None = None
    # Forecasts
    baseline: ColumnNames = ()
    history: object = None
    season: int | None = None
    cutoff: str | None = None
    scale: Mapping[str, ColumnNames] | None = None  # keyed by metric name, or by "" for a single scale
    quantiles: Mapping[float, ColumnNames] | None = None  # in ascending order of level
    # Files
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    names: Names | None = None
    totals: Literal["skip", "keep"] | None = None
    exclude: tuple[str, ...] = ()
    allow_overlap: bool = False
    checkpoint: StrPath | None = None
    executor: Executor | SparkSession | None = None

    @classmethod
    def from_options(cls, diagnostic_options: DiagnosticOptions | None = None, /, **options: Any) -> ScoreSpec:
        """Normalize and validate keyword arguments. An option whose value is None takes its default."""
        if unknown := options.keys() - OPTION_DEFAULTS.keys():
            raise TypeError(_describe_unknown_option(min(unknown)))
        options = {name: value for name, value in options.items() if value is not None}
        options |= {name: to_name_tuple(options[name]) for name in _NAME_LIST_OPTIONS if name in options}
        options |= {name: to_name_tuple(options[name] or ()) for name in _OMITTED_IF_EMPTY if name in options}
        if isinstance(metrics := options.get("metrics"), Iterable) and not isinstance(metrics, str):
            options["metrics"] = tuple(metrics)
        if "scale" in options:
            options["scale"] = _normalize_scale(options["scale"])
        if "quantiles" in options:
            options["quantiles"] = _normalize_quantiles(options["quantiles"])
        if "by" in options:
            options["by"], options["bins"] = split_keys(options["by"])
        if "like" in options:
            options["like"] = _get_aggregator(options["like"])
        spec = cls(**options, diagnostics=diagnostic_options)
        spec.validate()
        return spec

    def validate(self) -> None:
        """Raise for options that conflict. The planner checks the column names, and the plan its metrics."""
        to_name_tuple([name for name in (self.weight, self.time, self.cutoff) if name is not None])
        if (self.cluster or self.independent) and not self.has_intervals:
            raise ValueError("cluster= (--cluster) and independent= (--independent) need intervals or a comparison")
        if self.cluster and self.independent:
            raise ValueError(
                "clustered rows are not independent; pass either cluster= (--cluster) or independent= (--independent)"
            )
        if (self.labels is None) != (not self.on):
            raise ValueError("labels= (--labels) and on= (--on), the id columns, must be passed together")
        if self.unmatched not in (None, "raise", "skip"):
            raise ValueError(f'unmatched must be "raise" or "skip", not {self.unmatched!r}')
        for name, required in _REQUIRED_OPTIONS.items():
            if getattr(self, name) is not None and getattr(self, required) is None:
                raise ValueError(f"{_format_option(name)} needs {_format_option(required)}")
        if self.history is not None and self.scale:
            raise ValueError("pass either history= (--history) or scale= (--scale), not both")
        if self.time is not None and self.step is None and self.history is None and self.order_column is None:
            raise ValueError(
                "time= (--time) needs step= (--step), the length of a bucket, such as 1h or 1d, "
                "unless it orders dependent rows for intervals or a comparison"
            )
        if self.like is not None:
            self._validate_like(self.like)
        if self.bucket_column is None and (unused := self._find_unused_time_options()):
            required = (
                "step= (--step), as only buckets use it" if self.time else "time= (--time), the column of timestamps"
            )
            raise ValueError(f"{_format_option(unused[0])} needs {required}")

    def _validate_like(self, like: GroupedAggregator) -> None:
        if self.diagnostics is None and not self.bins:
            raise ValueError("like= (--like) reuses bin edges, so it needs Bins in by= (--bin)")
        if self.diagnostics and like.diagnostics is None:
            raise ValueError("like= (--like or --against) must be a state from diagnose_errors (streamscore diagnose)")

    def _find_unused_time_options(self) -> list[str]:
        """Return the time options that nothing reads if there are no buckets. A filter or an order may read some."""
        given = [name for name in ("step", "tz", "time_format") if getattr(self, name) is not None]
        if given and self.create_filter().has_timestamp_bounds:
            return [name for name in given if name == "step"]
        return [name for name in given if name != "time_format" or (self.time is None and self.history is None)]

    @property
    def has_intervals(self) -> bool:
        return self.intervals or self.compare

    @property
    def has_forecast(self) -> bool:
        return bool(self.baseline or self.scale or self.quantiles) or self.history is not None

    @property
    def bucket_column(self) -> str | None:
        """The column of the time buckets. Without `step`, `time` only orders rows."""
        return None if self.step is None else self.time

    @property
    def order_column(self) -> str | None:
        """The column that orders the rows for their intervals, if there are no time buckets to do so."""
        return self.time if self.step is None and self.has_intervals and not self.independent else None

    def create_filter(self) -> Filter:
        return Filter.from_options(self.where, self.time, self.tz, self.time_format)


OPTION_DEFAULTS = {name: value for name, value in ScoreSpec._field_defaults.items() if name not in _DERIVED_FIELDS}


def _get_aggregator(scorer: Any) -> GroupedAggregator:
    if not hasattr(scorer, "_aggregator"):
        raise TypeError(f"like must be a scorer, such as streamscore.load returns, not {type(scorer).__name__}")
    return cast("GroupedAggregator", scorer._aggregator)


def _format_option(name: str) -> str:
    return f"{name}= (--{name.replace('_', '-')})"


def _describe_unknown_option(name: str) -> str:
    import difflib

    matches = difflib.get_close_matches(name.lower(), OPTION_DEFAULTS, 1)
    hint = f"did you mean {matches[0]}=?" if matches else f"the options are {', '.join(OPTION_DEFAULTS)}"
    return f"there is no option {name}=; {hint}"


def _normalize_scale(scale: Names | Mapping[str, Names]) -> dict[str, ColumnNames]:
    by_metric = scale if isinstance(scale, Mapping) else {"": scale}
    if not (by_metric.keys() <= set(SCALED_METRICS) or by_metric.keys() == {""}):
        raise ValueError(f"scale must be one column, or one for mase and one for rmsse, got the keys {list(by_metric)}")
    return {metric: to_name_tuple(names) for metric, names in by_metric.items()}


def _normalize_quantiles(quantiles: object) -> dict[float, ColumnNames]:
    if not isinstance(quantiles, Mapping):
        raise ValueError(f'quantiles must map each level to its column, as in {{0.9: "q90"}}, not {quantiles!r}')
    if quantiles:
        validate_quantile_levels(quantiles)
    return {round_quantile_level(level): to_name_tuple(quantiles[level]) for level in sorted(quantiles)}

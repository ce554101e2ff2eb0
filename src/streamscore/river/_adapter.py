"""Base classes that implement River's ranking, formatting, cloning and reporting protocols."""

import copy
import functools
import math
from typing import Any, Self

from river.metrics.base import BaseMetric, RegressionMetric

from streamscore._aggregates.definitions import Metric as Definition
from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.errors import MissingSettingError
from streamscore._metrics.plan_cache import get_plan

# Returned by `get` instead of NaN, which River's model selectors cannot sort. River's forests do arithmetic on it,
# so it is finite and small enough to be summed without overflow.
_WORST_SCORE = 1e300
INVALID_ROW_REASON = "it holds a row that is not finite, overflows float64 or is outside the metric's domain"


class Adapter(RegressionMetric):
    """River's metric interface, except the value. Defines no `__len__`: River's forests use `metric or default`."""

    @property
    def _plan(self) -> AggregationPlan:
        raise NotImplementedError

    @property
    def _definition(self) -> Definition:
        definition: Definition = next(iter(self._plan.metrics.values()))
        return definition

    @property
    def _label(self) -> str:
        """The metric name shown by `repr`."""
        return type(self).__name__

    @property
    def missing(self) -> str:
        """With "skip", rows with a missing value are skipped. Otherwise they make the metric undefined."""
        return str(self._plan.settings.missing)

    def _is_empty(self) -> bool:
        raise NotImplementedError

    def why(self) -> str | None:
        """Return the reason the metric is undefined, or None if it has a value."""
        raise NotImplementedError

    def _get_sentinel(self) -> float:
        """Return the sentinel that `get` returns while the metric is undefined."""
        definition = self._definition
        if self._is_empty() or (definition.name == "r2" and self.why() == definition.undefined_reason):
            return 0.0  # matches River's built-in metrics
        return -_WORST_SCORE if definition.bigger_is_better else _WORST_SCORE

    @property
    def bigger_is_better(self) -> bool:
        if self._definition.bigger_is_better is None:
            raise NotImplementedError(
                f"{self._definition.name} is neither minimized nor maximized, so it cannot rank models"
            )
        return self._definition.bigger_is_better

    def is_better_than(self, other: BaseMetric[float]) -> bool:
        """Compare with `other`. A defined value is better than an undefined one."""
        value, other_value = _get_value_or_nan(self), _get_value_or_nan(other)
        is_not_better = (
            value <= other_value if self.bigger_is_better else value >= other_value
        )  # false where either is NaN
        return not (is_not_better or math.isnan(value))

    def __repr__(self) -> str:
        value = self.get()
        if abs(value) == _WORST_SCORE and (reason := self.why()):
            return f"{self._label}: undefined ({reason})"
        return f"{self._label}: {value:{self._fmt}}".rstrip("0")

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        return copy.deepcopy(self) if include_attributes and not new_params else super().clone(new_params)


def get_single_plan(
    metric: str | Definition, n_features: int | None = None, intercept: bool = True, missing: str = "raise"
) -> AggregationPlan:
    try:
        plan: AggregationPlan = get_plan([metric], n_features, intercept, missing)
    except MissingSettingError as error:
        name = error.metric_name
        if error.setting == "quantiles":
            raise _create_forecast_error(name) from None
        raise ValueError(f"{name} needs n_features; use the adapter Metric({name!r}, n_features=...)") from None
    if len(plan.metrics) > 1:
        raise ValueError(f"a River metric has one value, but {metric!r} names several; combine metrics with +")
    ((name, definition),) = plan.metrics.items()
    if definition.input_pair:
        raise _create_forecast_error(name)
    return plan


def _create_forecast_error(name: str) -> ValueError:
    return ValueError(
        f"{name} needs more than y_true and y_pred, which is all that River gives a metric; "
        "pass a Forecast to a streamscore.Accumulator, or for a window to a streamscore.Timeline"
    )


def get_metric_plan(metric: str | Definition | Adapter) -> AggregationPlan:
    return metric._plan if isinstance(metric, Adapter) else get_single_plan(metric)


def get_label(metric: str | Definition | Adapter) -> str:
    return metric._label if isinstance(metric, Adapter) else str(next(iter(get_metric_plan(metric).metrics)))


def _get_value_or_nan(metric: BaseMetric[float]) -> float:
    """Return the value of any River metric, with NaN instead of an adapter's sentinel."""
    value = metric.get()
    is_sentinel = value in (0, _WORST_SCORE, -_WORST_SCORE) and isinstance(metric, Adapter) and metric.why()
    return math.nan if is_sentinel else value


class AliasedAdapter(Adapter):
    """Base of classes that serve several metrics. Aliases `__class__.__name__`, which River's reports use as a key."""

    @property
    def _key(self) -> str:
        return self._label

    @classmethod
    def _get_public_class(cls) -> type:
        """Return the class whose constructor selects `cls`, or another class, from its arguments."""
        return cls

    @property  # type: ignore[misc]
    def __class__(self) -> type[Self]:
        cls = type(self)
        return _create_alias(cls, self._key) if cls.__module__ == __package__ else cls


@functools.lru_cache(maxsize=256)
def _create_alias(cls: type[AliasedAdapter], name: str) -> type:
    """Return a subclass of `cls` named `name`. Calling it, as `clone` does, calls the public class of `cls`."""

    def create_instance(_: type, /, *arguments: Any, **options: Any) -> object:
        return cls._get_public_class()(*arguments, **options)

    return type(name, (cls,), {"__new__": create_instance})

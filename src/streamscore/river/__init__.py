"""River adapters for streamscore metrics. Pickles reference these classes, so they must stay in this module."""

import math
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, TypeVar, cast

from streamscore._aggregates.definitions import Metric as Definition
from streamscore._aggregates.exact_sums import ExactSums
from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import validate_integer
from streamscore._api import fading, rolling
from streamscore._api.accumulator import Accumulator
from streamscore._conversion.time_intervals import Duration, parse_fixed_duration
from streamscore._metrics.plan_cache import get_plan
from streamscore._serialization.state_arrays import SavedState
from streamscore.river._adapter import Adapter, AliasedAdapter, get_label, get_metric_plan, get_single_plan
from streamscore.river._detector import ChangeDetector
from streamscore.river._exact import RevertibleAdapter
from streamscore.river._forward import NonRevertibleAdapter
from streamscore.river._intervals import Coverage, Width
from streamscore.river._progressive import ProgressiveComparison, compare_models
from streamscore.river._timed import TimeBasedAdapter

Missing = Literal["raise", "skip"]
_Scorer = TypeVar("_Scorer", rolling.Rolling, fading.Fading)
__all__ = ["MAE", "MAPE", "MSE", "R2", "RMSE", "RMSLE", "RSE", "SMAPE", "AdjustedR2", "Fading", "Metric", "Rolling"]
__all__ += ["ChangeDetector", "Coverage", "ProgressiveComparison", "Width", "compare_models"]


class Metric(RevertibleAdapter, AliasedAdapter):
    """Any streamscore metric, selected by `name`.

    >>> metric = Metric("r2_uncentered")
    >>> metric.update(2.0, 1.0)
    >>> metric
    r2_uncentered: 0.75
    """

    def __new__(
        cls,
        name: str | Definition | None = None,
        n_features: int | None = None,
        intercept: bool = True,
        missing: Missing = "raise",
    ) -> Any:
        if name is not None and any(term.is_maximum for term in get_single_plan(name, n_features, intercept).terms):
            return _Irreversible(name, missing)
        return super().__new__(cls)

    def __init__(
        self, name: str | Definition, n_features: int | None = None, intercept: bool = True, missing: Missing = "raise"
    ) -> None:
        ExactSums.__init__(self, get_single_plan(name, n_features, intercept, missing))
        self.name, self.n_features, self.intercept = name, n_features, intercept

    @property
    def _label(self) -> str:
        return str(next(iter(self._plan.metrics)))

    def _restore_state(self, plan: AggregationPlan, saved: SavedState) -> None:
        super()._restore_state(plan, saved)
        self.name = plan.requested_metrics[0]
        self.n_features, self.intercept = plan.settings.n_features, plan.settings.intercept


def _create_scorer(
    scorer_class: Callable[..., _Scorer], plan: AggregationPlan, extent: object, missing: str
) -> _Scorer:
    """Create a `Rolling` or `Fading` scorer of the metric of `plan`, whose window or half-life is `extent`."""
    return scorer_class(plan.requested_metrics, extent, plan.settings.n_features, plan.settings.intercept, missing)


class _NamedMetric(RevertibleAdapter):
    _name: ClassVar[str]

    def __init__(self, missing: Missing = "raise") -> None:
        ExactSums.__init__(self, get_plan(self._name, missing=missing))


class _FeatureCountMetric(RevertibleAdapter):
    _name: ClassVar[str]

    def __init__(self, n_features: int, intercept: bool = True, missing: Missing = "raise") -> None:
        ExactSums.__init__(self, get_plan(self._name, n_features, intercept, missing))
        self.n_features, self.intercept = n_features, intercept


class MSE(_NamedMetric):
    """Mean squared error."""

    _name = "mse"


class RMSE(_NamedMetric):
    """Root mean squared error."""

    _name = "rmse"


class MAE(_NamedMetric):
    """Mean absolute error."""

    _name = "mae"


class R2(_NamedMetric):
    """Coefficient of determination."""

    _name = "r2"


class RMSLE(_NamedMetric):
    """Root mean squared logarithmic error."""

    _name = "rmsle"


class MAPE(_NamedMetric):
    """Mean absolute percentage error as River defines it: in percent, with zero error for a target of 0."""

    _name = "river_mape"


class SMAPE(_NamedMetric):
    """Symmetric mean absolute percentage error as River defines it: in percent."""

    _name = "river_smape"


class RSE(_FeatureCountMetric):
    """Residual standard error of a model with `n_features` features."""

    _name = "rse"


class AdjustedR2(_FeatureCountMetric):
    """Adjusted R² of a model with `n_features` features."""

    _name = "adj_r2"


class _Irreversible(NonRevertibleAdapter):
    """Returned by `Metric` for a maximum or quantile metric, which cannot revert a row."""

    _scorer: Accumulator

    def __init__(self, name: str | Definition, missing: Missing = "raise") -> None:
        self.name, self._scorer = name, Accumulator([name], missing=missing)
        super().__init__(self._scorer.metrics[0])

    @classmethod
    def _get_public_class(cls) -> type:
        return Metric

    @property
    def _plan(self) -> AggregationPlan:
        plan: AggregationPlan = self._scorer._plan
        return plan

    def merge(self, other: "_Irreversible") -> Self:
        """Add the rows of another adapter of the same metric."""
        if not isinstance(other, _Irreversible):
            raise TypeError(f"cannot merge {type(other).__name__} into {self._title}; merge into .accumulator")
        self._scorer.merge(other._scorer)
        self._spoilt += other._spoilt
        return self

    @property
    def accumulator(self) -> Accumulator:
        """A new `Accumulator` of the finite rows."""
        return self._scorer.copy()


class Rolling(NonRevertibleAdapter):
    """A metric of the last `window` rows. `metric` is a name, or an adapter such as `RSE(n_features=3)`.

    >>> metric = Rolling("mae", window=2)
    >>> for y_pred in (1e12, 1, 2):
    ...     metric.update(0, y_pred)
    >>> metric
    Rolling mae: 1.5

    If `window` is a duration, such as "1h" or a timedelta, each update needs its timestamp `t`.
    """

    _scorer: rolling.Rolling

    def __new__(cls, metric: object = None, window: object = None) -> Any:
        return super().__new__(_RollingByTime if cls is Rolling and isinstance(window, Duration) else cls)

    def __init__(self, metric: str | Definition | Adapter, window: int | Duration) -> None:
        self.metric, self.window = metric, validate_integer(window, "window", 1)
        self._scorer = _create_scorer(rolling.Rolling, self._plan, window, self._plan.settings.missing)
        super().__init__(f"Rolling {get_label(self.metric)}")

    @property
    def _plan(self) -> AggregationPlan:
        return get_metric_plan(self.metric)

    @property
    def _horizon_rows(self) -> float:
        return self.window

    @property
    def _key(self) -> str:
        return f"Rolling({get_label(self.metric)}, {self.window})"

    @property
    def accumulator(self) -> Accumulator:
        """A new `Accumulator` of the finite rows in the window."""
        return self._scorer.accumulator


class Fading(NonRevertibleAdapter):
    """A metric in which a row's weight halves every `half_life`, given as a row count or a duration."""

    def __new__(cls, metric: object = None, half_life: object = None) -> Any:
        return super().__new__(_FadingByTime if cls is Fading and isinstance(half_life, Duration) else cls)

    def __init__(self, metric: str | Definition | Adapter, half_life: float | Duration) -> None:
        self.metric, self.half_life = metric, cast(float, half_life)
        self._scorer = _create_scorer(fading.Fading, self._plan, half_life, self._plan.settings.missing)
        super().__init__(f"Fading {get_label(self.metric)}")

    @property
    def _plan(self) -> AggregationPlan:
        return get_metric_plan(self.metric)

    @property
    def _horizon_rows(self) -> float:
        return math.ceil(self.half_life * sys.float_info.mant_dig)  # the weight is then below float64 precision

    @property
    def _key(self) -> str:
        return f"Fading({get_label(self.metric)}, {self.half_life})"


class _RollingByTime(TimeBasedAdapter, Rolling):
    """Returned by `Rolling` if `window` is a duration."""

    def __init__(self, metric: str | Definition | Adapter, window: Duration) -> None:
        self.metric, self.window, duration = metric, window, parse_fixed_duration(window, "window")  # type: ignore[assignment]
        self._scorer = _create_scorer(rolling.Rolling, self._plan, duration, "skip")
        TimeBasedAdapter.__init__(self, f"Rolling {get_label(metric)}", duration.total_seconds())

    @classmethod
    def _get_public_class(cls) -> type:
        return Rolling


class _FadingByTime(TimeBasedAdapter, Fading):
    """Returned by `Fading` if `half_life` is a duration."""

    def __init__(self, metric: str | Definition | Adapter, half_life: Duration) -> None:
        self.metric, self.half_life, duration = metric, half_life, parse_fixed_duration(half_life, "half_life")  # type: ignore[assignment]
        self._scorer = _create_scorer(fading.Fading, self._plan, duration, "skip")
        horizon_seconds = duration.total_seconds() * sys.float_info.mant_dig
        TimeBasedAdapter.__init__(self, f"Fading {get_label(metric)}", horizon_seconds)

    @classmethod
    def _get_public_class(cls) -> type:
        return Fading

"""Metrics with confidence intervals."""

from collections.abc import Iterable
from typing import Literal

from streamscore._api.compiled_base import ClusteredBase
from streamscore._api.interval_scorer import Interval, IntervalScorer, to_intervals
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import Metrics
from streamscore._stats.intervals import compute_estimates


class Estimate(ClusteredBase, IntervalScorer):
    """Metrics of a model, each with a standard error and a confidence interval.

    >>> estimate = Estimate(["mae"], independent=True)
    >>> estimate.update_many([1, 2, 3, 4], [2, 4, 4, 6])
    >>> [round(x, 3) for x in estimate.get("mae")]
    [1.5, 0.289, 0.581, 2.419]

    Unless `independent` is true, the intervals allow for serial correlation, or for correlation within a `cluster`.
    The other arguments are as for `Accumulator`.
    """

    __slots__ = ("__weakref__",)
    _kind = "estimate"

    def __init__(
        self,
        metrics: Metrics = ("mse", "rmse", "mae"),
        missing: Literal["raise", "skip"] = "raise",
        *,
        n_features: int | None = None,
        intercept: bool = True,
        independent: bool = False,
        quantiles: Iterable[float] | None = None,
    ) -> None:
        uncertainty = "independent" if independent else "serial"
        plan = get_plan(metrics, n_features, intercept, missing, None, uncertainty, quantiles=quantiles)
        for name, metric in plan.metrics.items():
            if not metric.is_smooth:
                raise ValueError(f"{name} depends on a maximum or a quantile, so it has no standard error")
        self._aggregator = GroupedAggregator(plan)

    def get(self, name: str | None = None, level: float = 0.95, output: str | int | None = None) -> Interval:
        """Return the value, its standard error and its interval bounds, which are NaN if there is too little data.

        With several outputs, `output` selects one by name or index.
        """
        states = self._copy_states()
        intervals = to_intervals(compute_estimates(states, self._plan.resolve_metric_name(name), level))
        valid_outputs = [*(states.names or ()), *range(states.output_count)]
        if output not in valid_outputs and (output is not None or states.output_count > 1):
            raise ValueError(
                f"output must be one of {valid_outputs[: states.output_count]}, not {output!r}; table() has all outputs"
            )
        return intervals[0 if output is None else valid_outputs.index(output) % states.output_count]

    def result(self, level: float = 0.95, output: str | int | None = None) -> dict[str, Interval]:
        """Return what `get` does for every metric, by name."""
        return {name: self.get(name, level, output) for name in self.metrics}

    def __repr__(self) -> str:
        if (output_count := self._copy_states().output_count) > 1:
            return f"<Estimate n={self.n}, {', '.join(self.metrics)} of {output_count} outputs>"
        values = (f"{name}={value:.6g} ± {error:.2g}" for name, (value, error, *_) in self.result().items())
        return f"<Estimate n={self.n}, {', '.join(values)}>"

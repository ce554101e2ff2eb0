"""Paired comparison of models that predicted the same rows."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from streamscore._api.compiled_base import ClusteredBase
from streamscore._api.interval_scorer import Interval, IntervalScorer, to_intervals
from streamscore._conversion.column_names import to_name_tuple
from streamscore._groupby.factory import Looks, create_aggregator
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import Metrics
from streamscore._results.text_formatting import escape_unprintable
from streamscore._stats.comparisons import adjust_p_values_holm, compute_pair_differences, rank_outputs
from streamscore._stats.intervals import compute_estimates

if TYPE_CHECKING:
    from streamscore._results.table import Table


class Difference(NamedTuple):
    """The metric of `first` minus that of `second`."""

    first: str
    second: str
    value: float
    standard_error: float
    low: float
    high: float
    p_value: float
    p_adjusted: float  # Holm-adjusted over all pairs
    significant: bool


class Comparison(ClusteredBase, IntervalScorer):
    """Ranks models by the first of `metrics`, and tests each pairwise difference for significance.

    >>> comparison = Comparison(["old", "new"], "mae", independent=True)
    >>> comparison.update_many([1, 2, 3, 4], {"old": [3, 5, 5, 7], "new": [1, 2, 4, 4]})
    >>> list(comparison.ranking())
    ['new', 'old']
    >>> difference = comparison.difference("new", "old")
    >>> difference.value, round(difference.p_value, 3)
    (-2.25, 0.018)

    By default the tests allow for serial correlation, or for correlation within a `cluster`, and `looks` is "many".
    If `independent` is true, `looks` defaults to "one", which gives the exact paired t-test.
    A row that is skipped for one model is skipped for all. The other arguments are as for `Accumulator`.
    """

    __slots__ = ("__weakref__",)
    _kind = "comparison"

    def __init__(
        self,
        models: Iterable[str],
        metrics: Metrics = "mse",
        n_features: int | None = None,
        intercept: bool = True,
        missing: Literal["raise", "skip"] = "raise",
        *,
        independent: bool = False,
        looks: Looks | None = None,
        quantiles: Iterable[float] | None = None,
    ) -> None:
        plan = get_plan(metrics, n_features, intercept, missing, quantiles=quantiles)
        self._aggregator = create_aggregator(plan, (), True, to_name_tuple(models), independent, looks)

    @property
    def models(self) -> tuple[str, ...]:
        """The names of the models."""
        return self._aggregator.names or ()

    @property
    def loss(self) -> str:
        """The metric by which the models are ranked."""
        return str(self._plan.ranking_metric)

    def ranking(self, level: float = 0.95) -> dict[str, Interval]:
        """Return each model's value and its confidence interval at `level`, best first."""
        if not self.models:  # the total of an empty scorer with `compare=True`
            return {}
        states = self._copy_states()
        estimates = compute_estimates(states, self.loss, level)
        intervals = to_intervals(estimates)
        return {self.models[index]: intervals[index] for index in rank_outputs(states, estimates.value)[0].tolist()}

    def result(self, level: float = 0.95) -> list[Difference]:
        """Return the difference of every pair at `level`, with the better model first, in the order of `ranking`."""
        states = self._copy_states()
        estimates = compute_estimates(states, self.loss, level, with_pairs=True)
        better, worse, estimates = compute_pair_differences(states, estimates, np.zeros(1, np.int64))
        p_adjusted = adjust_p_values_holm(estimates.p_value)
        names = ([self.models[index] for index in indices.tolist()] for indices in (better, worse))
        columns = (column.tolist() for column in (*estimates[:5], p_adjusted, p_adjusted < 1 - level))
        return list(map(Difference, *names, *columns))

    def pairs(self, *, level: float = 0.95) -> "Table":
        """Return `result` as a table, with a verdict for each pair."""
        return self._state.build_pair_table(level)

    def difference(self, first: str, second: str, level: float = 0.95) -> Difference:
        """Return the metric of the model `first` minus that of `second`, with its interval at `level`."""
        for pair in self.result(level):
            if (pair.first, pair.second) == (first, second):
                return pair
            if (pair.first, pair.second) == (second, first):
                return pair._replace(first=first, second=second, value=-pair.value, low=-pair.high, high=-pair.low)
        raise ValueError(f"first={first!r} and second={second!r} must be two of the models {list(self.models)}")

    def __repr__(self) -> str:
        ranked = ", ".join(f"{model} {interval.value:.6g}" for model, interval in self.ranking().items())
        return f"<Comparison n={self.n}, by {self.loss}: {escape_unprintable(ranked)}>"

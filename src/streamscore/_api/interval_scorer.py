"""The methods that `Estimate` and `Comparison` share."""

from typing import NamedTuple

import numpy as np

from streamscore._api.accumulator import Accumulator, create_accumulator
from streamscore._api.model_inputs import add_dependent_batch, check_model_row_order, create_model_batch, to_row_column
from streamscore._api.scorer import Scorer
from streamscore._conversion.arrays import Numbers
from streamscore._conversion.batches import Batch
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.key_encoding import hash_cluster
from streamscore._groupby.row_times import try_read_row_time
from streamscore._groupby.state_array import StateArray
from streamscore._metrics.plan_cache import replace_plan_settings
from streamscore._results.metric_projection import project_states
from streamscore._stats.intervals import Estimates, compute_estimates, describe_assumptions, explain_undefined_intervals


class Interval(NamedTuple):
    value: float
    standard_error: float
    low: float
    high: float


def to_intervals(estimates: Estimates) -> list[Interval]:
    """Return one `Interval` per column of the first group in `estimates`."""
    return list(map(Interval, *(column[0].tolist() for column in estimates[:4])))


class IntervalScorer(Scorer):
    __slots__ = ()
    _aggregator: GroupedAggregator
    # These are here, so that only scorers with intervals import them.
    _hash_cluster, _read_time = staticmethod(hash_cluster), staticmethod(try_read_row_time)

    def update_many(
        self, y_true: Numbers, y_pred: Numbers, w: Numbers | None = None, cluster: object = None, *, t: object = None
    ) -> None:
        """Add a batch with the weights `w`. It must be in chronological order, unless `t` has the time of each row.

        `cluster` is a column of cluster ids, or a tuple of two.
        For a comparison, `y_pred` is a dict or a frame with one column per model, or an array of shape (rows, models).
        """
        if cluster is not None or t is not None:
            check_model_row_order(y_pred, y_true, w, cluster, t)
        add_dependent_batch(self._aggregator, create_model_batch(self._aggregator, y_true, y_pred, w), (), cluster, t)

    @property
    def accumulator(self) -> Accumulator:
        """A new `Accumulator` of the same rows."""
        plan = replace_plan_settings(self._plan, uncertainty=None, ranked_by=None, looks=None)
        return create_accumulator(project_states(self._copy_states(), plan))

    @property
    def n(self) -> int:
        """The number of rows used for the intervals; with several outputs, the minimum."""
        return int(self._plan.get_field(self._copy_states().get_moment_states(), "count").min())

    @property
    def skipped(self) -> int:
        """The number of rows skipped because of a missing value; with several outputs, the maximum."""
        return int(self._plan.get_field(self._copy_states().get_moment_states(), "skipped").max())

    @property
    def assumption(self) -> str:
        """A description of the assumed dependence between rows and of the number of looks allowed."""
        return describe_assumptions(self._copy_states())

    def why(self, name: str | None = None) -> str | None:
        """Return why the metric `name` or its interval is undefined, for the first such output, or None."""
        states, name = self._copy_states(), self._plan.resolve_metric_name(name)
        estimates = compute_estimates(states, name, 0.95)
        reasons = explain_undefined_intervals(states, name, estimates, np.flatnonzero(np.isnan(estimates.low))[:1])
        return self.accumulator.why(name) or next(iter(reasons), None)

    def _copy_states(self) -> StateArray:
        return self._aggregator.take_snapshot().states

    def _add_row_as_batch(self, row: Batch, cluster: object, t: object) -> None:
        add_dependent_batch(self._aggregator, row, (), to_row_column(cluster), to_row_column(t))

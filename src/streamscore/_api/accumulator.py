"""Cumulative metrics over all rows."""

from typing import Self

from streamscore._api.compiled_base import CumulativeBase
from streamscore._api.scorer import Scorer
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray


class Accumulator(CumulativeBase, Scorer):
    """Regression metrics that update by row or by batch, and merge.

    >>> first, second = Accumulator(["mse", "r2"]), Accumulator(["mse", "r2"])
    >>> first.update_many([1, 2, 3], [1, 2, 3])
    >>> second.update(4, 5)
    >>> (first + second).result()
    {'mse': 0.25, 'r2': 0.8}

    `metrics` defaults to mse, rmse, mae and r2, and also rse and adj_r2 when `n_features` is given. Those two
    count the model's features and, unless `intercept` is false, its intercept. A row with a missing value
    raises an error, or with `missing="skip"` is skipped and counted. `quantiles` lists the forecast levels.
    """

    __slots__ = ("__weakref__",)  # without a __dict__, the lookup of `update` is faster
    _kind = "accumulator"

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Bypass serialization for an exact `Accumulator` without provenance or metadata."""
        if type(self) is not Accumulator or self.origin or self._metadata:
            return super().__deepcopy__(memo)
        clone = Accumulator.__new__(type(self))
        clone._aggregator = GroupedAggregator.from_snapshot(self._aggregator.take_snapshot())
        clone._curve_row_count = self._curve_row_count
        return clone


def create_accumulator(states: StateArray) -> Accumulator:
    """Create an `Accumulator` that owns `states`, which have one group."""
    return Accumulator._from_state(ScoreState(GroupedAggregator.from_snapshot(Snapshot.from_ungrouped(states))))

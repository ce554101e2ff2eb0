"""The adapters that can revert a row."""

from typing import Self

from numpy.typing import ArrayLike

from streamscore._aggregates.exact_sums import ExactSums
from streamscore._aggregates.plan import AggregationPlan
from streamscore._api.accumulator import Accumulator, create_accumulator
from streamscore._conversion.batches import Batch
from streamscore._groupby.state_array import StateArray
from streamscore._serialization.metadata import merge_metadata
from streamscore._serialization.saveable import Saveable
from streamscore._serialization.state_arrays import SavedState
from streamscore.river._adapter import INVALID_ROW_REASON, Adapter


class RevertibleAdapter(ExactSums, Saveable, Adapter):
    """Keeps exact sums, so `revert` removes a row without rounding error."""

    _kind = "river"
    _plan: AggregationPlan
    _metadata = None

    def _is_empty(self) -> bool:
        return not (self._row_count or self._non_finite_count)

    def why(self) -> str | None:
        states = self._build_states()
        if self._non_finite_count or not self._plan.are_valid_states(states):
            return INVALID_ROW_REASON
        return self._plan.get_undefined_reason(None, states[0])

    def update_many(self, y_true: ArrayLike, y_pred: ArrayLike, w: ArrayLike | None = None) -> None:
        """Add a batch. Each of its rows can be reverted later."""
        self._add_batch(Batch(y_true, y_pred, w))

    def merge(self, other: "RevertibleAdapter") -> Self:
        """Add the rows of another adapter of the same metric. In River, `+` bundles metrics instead."""
        if not isinstance(other, ExactSums):
            raise TypeError(f"cannot merge {type(other).__name__} into a River metric; merge into .accumulator")
        metadata = merge_metadata(self.metadata, other.metadata)
        self._merge(other)
        self.metadata.update(metadata)
        return self

    @property
    def accumulator(self) -> Accumulator:
        """A new `Accumulator` of the current rows, for saving or merging."""
        states = self._build_states()
        if self._non_finite_count or not self._plan.are_valid_states(states):
            raise ValueError("the metric holds a row that has no finite value; revert it first")
        return create_accumulator(StateArray(self._plan, 1, 1).set_moments(states))

    def _serialize_state(self) -> SavedState:
        return {"rows": self._row_count, "broken": self._non_finite_count, "sums": self._export_sums()}

    def _restore_state(self, plan: AggregationPlan, saved: SavedState) -> None:
        ExactSums.__init__(self, plan)
        self._import_sums(saved["rows"], saved["broken"], saved["sums"])

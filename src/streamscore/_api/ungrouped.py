"""Selects among the mergeable scorers without axes, which `Grouped` and `Timeline` roll up to."""

from typing import Any

from streamscore._api.accumulator import Accumulator
from streamscore._api.scorer import Scorer
from streamscore._execution.score_state import ScoreState


def get_ungrouped_class(kind: str) -> type[Scorer]:
    if kind == "accumulator":
        return Accumulator
    if kind not in ("estimate", "comparison"):
        raise ValueError(f"{kind!r} is not a known scorer kind")
    from streamscore._api.comparison import Comparison
    from streamscore._api.estimate import Estimate

    return Estimate if kind == "estimate" else Comparison


def create_ungrouped_scorer(state: ScoreState) -> Any:
    """Wrap `state`, which has no axes, in an `Accumulator`, an `Estimate` or a `Comparison`."""
    return get_ungrouped_class(state.kind)._from_state(state)

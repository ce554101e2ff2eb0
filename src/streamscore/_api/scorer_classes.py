"""Selects the scorer class for a saved kind or a query result. Only the selected class is imported."""

import functools

from streamscore._api.scorer import Scorer
from streamscore._api.ungrouped import get_ungrouped_class
from streamscore._execution.score_state import ScoreState


@functools.cache
def get_scorer_class(kind: str) -> type[Scorer]:
    if kind == "grouped":
        from streamscore._api.grouped import Grouped

        return Grouped
    if kind == "timeline":
        from streamscore._api.timeline import Timeline

        return Timeline
    if kind == "diagnostics":
        from streamscore._api.diagnostics import Diagnostics

        return Diagnostics
    if kind == "monitor":
        from streamscore._api.monitor import Monitor

        return Monitor
    if kind == "rolling":
        from streamscore._api.rolling import Rolling

        return Rolling
    if kind in ("fading", "fading_by_time"):
        from streamscore._api.fading import Fading, FadingByTime

        return Fading if kind == "fading" else FadingByTime
    return get_ungrouped_class(kind)


def create_scorer(state: ScoreState) -> Scorer:
    """Wrap `state` in the mergeable scorer that its axes and settings call for."""
    return get_scorer_class(state.kind)._from_state(state)

"""The methods that every scorer has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from streamscore._aggregates.settings import validate_integer
from streamscore._execution.score_state import ScoreState
from streamscore._serialization.saveable import Saveable

if TYPE_CHECKING:
    from streamscore._conversion.time_intervals import Duration
    from streamscore._results.table import Table
    from streamscore._serialization.atomic import StrPath


class Scorer(Saveable):
    """A public view of a `ScoreState`. A subclass also has a compiled base, which stores and updates the state."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        # Pickles name the class, so a scorer goes by its public path, which never changes.
        if cls.__module__.startswith("streamscore._api."):
            cls.__module__ = "streamscore"
        super().__init_subclass__()

    @property
    def _state(self) -> ScoreState:
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: ScoreState) -> Self:
        """Create a scorer that owns the aggregator of `state`."""
        raise NotImplementedError

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the metrics."""
        return tuple(self._plan.metrics)

    def table(self, *, level: float = 0.95) -> Table:
        """Return the keys, `pred` or `output`, `n`, `skipped` and the metrics, with one row per group and output.

        If the scorer has confidence intervals, each metric is followed by its bounds at `level`.
        """
        return self._state.build_table(level=level)

    def against(self, reference: Scorer, *, window: Duration | None = None, level: float = 0.95) -> Table:
        """Return `table` with the values of `reference` and the change from them. `window` requires a timeline.

        If both scorers have confidence intervals, a verdict states whether the change is significant at `level`.
        """
        from streamscore._api.reporting import compare_states

        return compare_states(self._state, _get_reference_state(reference), window, level)

    def report(
        self,
        path: StrPath,
        *,
        against: Scorer | None = None,
        window: Duration | None = None,
        min_rows: int | None = None,
    ) -> None:
        """Write the result to `path` as a self-contained HTML page, compared with the scorer `against` if given.

        Only groups with `min_rows` rows are listed among the worst. The default is 16 if any group has that many.
        """
        from streamscore._api.reporting import write_report

        reference = None if against is None else _get_reference_state(against)
        min_rows = None if min_rows is None else validate_integer(min_rows, "min_rows", 0)
        write_report(path, self._state, reference, window, min_rows=min_rows)


def _get_reference_state(reference: object) -> ScoreState:
    if not isinstance(reference, Scorer):
        type_name = type(reference).__name__
        raise TypeError(f"the reference must be a scorer, such as streamscore.load returns, not {type_name}")
    return reference._state

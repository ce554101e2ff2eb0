"""Metrics with exponentially decaying row weights."""

import datetime as dt
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import validate_half_life
from streamscore._api.compiled_base import CumulativeBase
from streamscore._api.scorer import Scorer
from streamscore._api.state_formatting import format_scorer
from streamscore._conversion.arrays import Floats, Numbers, Row
from streamscore._conversion.batches import Batch
from streamscore._conversion.forecasts import Forecast
from streamscore._conversion.nanoseconds import to_nanoseconds_array
from streamscore._conversion.output_alignment import check_row_order
from streamscore._conversion.time_intervals import Duration, parse_fixed_duration
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.snapshot import Snapshot
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import Metrics
from streamscore._serialization.group_states import serialize_snapshot
from streamscore._serialization.state_arrays import SavedState
from streamscore._windows.curves import Curve
from streamscore._windows.time_decay import TimeDecayState


class Fading(CumulativeBase, Scorer):
    """Metrics in which a row's weight halves with every `half_life` rows after it.

    >>> fading = Fading(["mae"], half_life=1)
    >>> fading.update_many([3, 0], [0, 0])
    >>> fading.get()
    1.0

    For `rse` and `adj_r2`, a row counts towards the degrees of freedom by its decay factor.
    If `half_life` is a duration, such as "1h" or a timedelta, weights decay with time, and each row needs `t`.
    The other arguments are as for `Accumulator`.
    """

    __slots__ = ("__weakref__",)
    _kind = "fading"

    def __new__(cls, metrics: Metrics = None, half_life: object = None, *args: object, **options: object) -> Any:
        return super().__new__(FadingByTime if cls is Fading and isinstance(half_life, Duration) else cls)

    def __init__(
        self,
        metrics: Metrics = None,
        half_life: float | Duration | None = None,
        n_features: int | None = None,
        intercept: bool = True,
        missing: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._initialize_state(get_plan(metrics, n_features, intercept, missing, self._parse_half_life(half_life)))

    if TYPE_CHECKING:  # a type checker cannot infer whether `half_life` is a row count or a duration

        def update(self, y_true: Row, y_pred: Row | Forecast, w: object = 1.0, t: object = None) -> None: ...
        def update_many(self, y_true: Numbers, y_pred: Numbers, w: Numbers | None = None, t: object = None) -> None: ...
        def curve(
            self, y_true: Numbers, y_pred: Numbers, every: int = 1, w: Numbers | None = None, t: object = None
        ) -> dict[str, Floats]: ...

    def _parse_half_life(self, half_life: object) -> float:
        return validate_half_life(half_life)

    def _initialize_state(self, plan: AggregationPlan) -> None:
        self._aggregator = GroupedAggregator(plan)

    @property
    def half_life(self) -> float | dt.timedelta:
        """The number of rows, or the duration, after which a weight has halved."""
        return self._plan.settings.half_life or 0.0

    def merge(self, other: object, allow_overlap: object = False) -> NoReturn:
        raise TypeError("fading scores cannot be merged; for scores over time that can, use a Timeline")

    __add__ = __radd__ = __iadd__ = merge


class FadingByTime(Fading):
    """`Fading` for a duration. A row's weight halves per half-life between its timestamp and the latest one."""

    __slots__ = ("_decay_state",)
    _kind = "fading_by_time"

    def _parse_half_life(self, half_life: object) -> float:
        seconds = parse_fixed_duration(half_life, "half_life").total_seconds()
        if seconds < 1e-3:
            raise ValueError(f"half_life must be at least a millisecond, not {half_life!r}")
        return seconds

    def _initialize_state(self, plan: AggregationPlan) -> None:
        for name, metric in plan.metrics.items():
            if metric.needs_features:
                raise ValueError(
                    f"{name} cannot fade with time, as it depends on the row count; pass half_life in rows"
                )
        super()._initialize_state(plan)
        self._decay_state = TimeDecayState(self._aggregator)

    def reset(self) -> None:
        super().reset()
        self._decay_state = TimeDecayState(self._aggregator)

    @property
    def half_life(self) -> dt.timedelta:
        return dt.timedelta(seconds=self._plan.settings.half_life or 0)

    def update(self, y_true: Row, y_pred: Row | Forecast, w: object = 1.0, t: object = None) -> None:
        """Add one row at the timestamp `t`. A late row is added with its weight already decayed."""
        self._decay_state.update(y_true, y_pred, w, _require_timestamp(t))

    def update_many(self, y_true: Numbers, y_pred: Numbers, w: Numbers | None = None, t: object = None) -> None:
        """Add a batch, with a timestamp for each row in `t`."""
        check_row_order(y_true, t)
        self._decay_state.add_batch(Batch(y_true, y_pred, w), *to_nanoseconds_array(_require_timestamp(t)), None)

    def curve(
        self, y_true: Numbers, y_pred: Numbers, every: int = 1, w: Numbers | None = None, t: object = None
    ) -> dict[str, Floats]:
        check_row_order(y_true, t)
        batch = Batch(y_true, y_pred, w)
        curve = Curve(self._plan, batch, every, self._curve_row_count)
        self._decay_state.add_batch(batch, *to_nanoseconds_array(_require_timestamp(t)), curve)
        self._curve_row_count += batch.row_count
        return curve.to_columns(self._get_states())

    def __repr__(self) -> str:
        settings = self._plan.settings._replace(half_life=None)
        return format_scorer(type(self).__name__, settings, self._plan, self._get_states(), half_life=self.half_life)

    def _serialize_state(self) -> SavedState:
        states, latest_timestamp, is_zoned = self._decay_state.copy_state()
        saved = super()._serialize_state() | serialize_snapshot(Snapshot.from_ungrouped(states))
        return saved | {"latest": latest_timestamp, "zoned": is_zoned}

    def _restore_state(self, plan: AggregationPlan, saved: SavedState) -> None:
        super()._restore_state(plan, saved)
        is_zoned = None if saved["zoned"] is None else bool(saved["zoned"])
        self._decay_state = TimeDecayState(self._aggregator, saved["latest"], is_zoned)


def _require_timestamp(t: object) -> object:
    if t is None:
        raise ValueError("a half_life that is a duration needs t=, the timestamp of each row")
    return t

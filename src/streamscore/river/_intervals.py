"""Metrics of the prediction intervals that `river.conf` returns."""

import math

from river.base import Base
from river.conf import Interval

from streamscore._api.accumulator import Accumulator
from streamscore._api.rolling import Rolling


class _IntervalMetric(Base):
    """The mean of a value for each interval, over the last `window` rows or over all. Pickles store `__dict__`."""

    def __init__(self, window: int | None = None) -> None:
        self.window = window
        self._scorer = Accumulator("mean_pred") if window is None else Rolling("mean_pred", window)

    def update(self, y_true: float, y_pred: Interval, w: float = 1.0) -> None:
        """Add the result `y_pred` of `predict_one(x, with_interval=True)`."""
        if not (hasattr(y_pred, "lower") and hasattr(y_pred, "upper")):
            raise TypeError(f"y_pred must be an Interval, as with_interval=True returns, not {type(y_pred).__name__}")
        self._scorer.update(y_true, self._compute_value(y_true, y_pred), w)

    def _compute_value(self, y_true: float, interval: Interval) -> float:
        raise NotImplementedError

    def get(self) -> float:
        """Return the value. Without rows it is 0, as for River's own metrics."""
        value = float(self._scorer.get())
        return 0.0 if math.isnan(value) else value

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {self.get():.6g}"


class Coverage(_IntervalMetric):
    """The fraction of the true values that lie within their intervals, over the last `window` rows or over all."""

    __module__ = "streamscore.river"  # pickles name the class

    def _compute_value(self, y_true: float, interval: Interval) -> float:
        return float(interval.lower <= y_true <= interval.upper)


class Width(_IntervalMetric):
    """The mean width of the intervals, over the last `window` rows or over all. A reversed interval has the width 0."""

    __module__ = "streamscore.river"

    def _compute_value(self, y_true: float, interval: Interval) -> float:
        return max(interval.upper - interval.lower, 0)

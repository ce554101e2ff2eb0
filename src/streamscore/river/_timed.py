"""Adapters whose window or half-life is a duration."""

import math
from typing import Any

from numpy.typing import ArrayLike

from streamscore._conversion.containers import is_missing, is_null
from streamscore._conversion.errors import BadRow
from streamscore._conversion.nanoseconds import NO_TIMESTAMP, to_nanoseconds
from streamscore._conversion.output_alignment import check_row_order
from streamscore.river._forward import NonRevertibleAdapter


class TimeBasedAdapter(NonRevertibleAdapter):
    """The scorer skips missing values, so a row with non-finite values still advances its latest timestamp."""

    _scorer: Any

    def __init__(self, title: str, horizon_seconds: float) -> None:
        NonRevertibleAdapter.__init__(self, title)
        self._span = round(horizon_seconds * 1e9)  # nanoseconds after which a row has no effect
        self._latest = self._spoilt_until = NO_TIMESTAMP

    def update(self, y_true: float, y_pred: float, w: float = 1.0, t: object = None) -> None:
        try:
            self._scorer.update(y_true, y_pred, w, t)
            has_missing = any(map(is_missing, (y_true, y_pred, w)))
            is_invalid = has_missing and self.missing != "skip"
        except BadRow as error:
            if error.field == "t" or not self._is_divergence(y_true, y_pred, w):
                raise
            self._scorer.update(math.nan, math.nan, 1.0, t)
            is_invalid = True
        if is_null(w) or w != 0:
            time, _ = to_nanoseconds(t, 0)
            self._latest = max(self._latest, time)
            if is_invalid:
                self._spoilt_until = max(self._spoilt_until, time + self._span)
            self._spoilt = self._latest < self._spoilt_until

    def update_many(self, y_true: ArrayLike, y_pred: ArrayLike, w: ArrayLike | None = None, t: Any = None) -> None:
        """Add a batch, oldest row first, with one timestamp per row in `t`. Stops at the first rejected row."""
        check_row_order(y_true, t)
        y, p, weights = self._to_columns(y_true, y_pred, w)
        if t is None or len(t) != len(y):
            raise ValueError(f"t must hold a timestamp for each of the {len(y)} rows")
        for row in zip(y.tolist(), p.tolist(), weights.tolist(), t, strict=True):
            self.update(*row)

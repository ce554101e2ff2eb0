"""The adapters that cannot revert a row."""

import math
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from streamscore._api.accumulator import Accumulator
from streamscore._api.fading import Fading
from streamscore._api.rolling import Rolling
from streamscore._conversion.arrays import Array
from streamscore._conversion.batches import Batch
from streamscore._conversion.containers import is_missing, to_float
from streamscore._conversion.errors import BadRow
from streamscore.river._adapter import INVALID_ROW_REASON, AliasedAdapter


class NonRevertibleAdapter(AliasedAdapter):
    """Delegates to a scorer that never reverts a row. Pickles store `__dict__`, so attribute names are fixed."""

    _scorer: Accumulator | Rolling | Fading

    def __init__(self, title: str) -> None:
        self._title = title
        self._spoilt = 0.0  # the number of further rows for which a rejected row keeps the metric undefined

    @property
    def _horizon_rows(self) -> float:
        """The number of later rows after which a row has no effect."""
        return math.inf

    @property
    def _label(self) -> str:
        return self._title

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), self.__dict__  # the default would pickle the alias

    def update(self, y_true: float, y_pred: float, w: float = 1.0) -> None:
        try:
            self._scorer.update(y_true, y_pred, w)
        except BadRow:
            if not self._is_divergence(y_true, y_pred, w):
                raise
            if w != 0:
                self._spoilt = self._horizon_rows
        else:
            if self._spoilt and w and not any(map(is_missing, (y_true, y_pred, w))):
                self._expire_invalid_rows(1)

    @staticmethod
    def _is_divergence(y_true: object, y_pred: object, w: object) -> bool:
        """Return true if the error is due to model divergence. Strings and negative weights are input errors."""
        to_float(y_true, "y_true", 0)
        to_float(y_pred, "y_pred", 0)
        return not to_float(w, "w", 0) < 0

    @staticmethod
    def _to_columns(y_true: ArrayLike, y_pred: ArrayLike, w: ArrayLike | None) -> tuple[Array, Array, Array]:
        batch = Batch(y_true, y_pred, w)
        if batch.output_count != 1:
            raise ValueError(f"a River metric has one output, but y_true has {batch.output_count}")
        weights = np.ones(batch.row_count) if batch.w is None else batch.w.ravel()
        if np.any(weights < 0):
            raise BadRow("w", "is negative", int(np.argmax(weights < 0)))
        return np.ravel(batch.y_true), np.ravel(batch.y_pred), weights

    def _expire_invalid_rows(self, row_count: int) -> None:
        self._spoilt = max(min(self._spoilt, self._horizon_rows) - row_count, 0)

    def update_many(self, y_true: ArrayLike, y_pred: ArrayLike, w: ArrayLike | None = None) -> None:
        """Add a batch, oldest row first."""
        y, p, weights = self._to_columns(y_true, y_pred, w)
        try:
            self._scorer.update_many(y, p, None if w is None else weights)
            self._expire_invalid_rows(int(np.count_nonzero((weights > 0) & ~np.isnan(y) & ~np.isnan(p))))
        except ValueError:
            for row in zip(y, p, weights, strict=True):
                self.update(*row)

    def revert(self, y_true: float, y_pred: float, w: float = 1.0) -> NoReturn:
        raise TypeError(f"{self._title} cannot revert a row; for a window, use streamscore.river.Rolling")

    def get(self) -> float:
        value = cast(float, self._scorer.get())
        return self._get_sentinel() if self._spoilt or math.isnan(value) else value

    def why(self) -> str | None:
        return INVALID_ROW_REASON if self._spoilt else self._scorer.why()

    def _is_empty(self) -> bool:
        return not (self._spoilt or self._scorer.n)

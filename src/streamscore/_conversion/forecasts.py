"""Forecast inputs: point forecast, baseline, scale and quantiles."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, Self

from streamscore._conversion.arrays import Booleans, Floats
from streamscore._conversion.containers import is_scalar
from streamscore._conversion.output_alignment import check_row_order

SCALED_METRICS = ("mase", "rmsse")
FORECAST_UNSUPPORTED_MESSAGE = (
    "Rolling, Fading and curve do not accept a Forecast; for scores over time, use a Timeline"
)


class Scales(NamedTuple):
    """Per-row scales for each metric, from the series history. NaN where the history is absent or too short."""

    by_metric: Mapping[str, Floats]
    is_short: Booleans


class Forecast:
    """Pass as `y_pred` to compute forecast metrics, in `update` and in `update_many`.

    >>> from streamscore import Accumulator
    >>> scores = Accumulator(["skill"])
    >>> scores.update_many([1, 2], Forecast([1, 3], baseline=[1, 4]))
    >>> scores.get()
    0.75

    `scale` is a column, a dict with one for "mase" and one for "rmsse", or the result of `History.scales`.
    `quantiles` maps each level to its column, and `point` defaults to the median.
    With several outputs, each column is either shared by all of them or has the shape of `point`.
    """

    def __init__(
        self,
        point: Any = None,
        *,
        baseline: Any = None,
        scale: Any = None,
        quantiles: Mapping[float, Any] | None = None,
    ) -> None:
        if not isinstance(quantiles, Mapping | None):
            raise TypeError(f"quantiles must be a dict from each level to its values, not {type(quantiles).__name__}")
        self.baseline, self.scale, self.quantiles = baseline, scale, dict(quantiles or {})
        if point is None and not self.quantiles:
            raise ValueError("a Forecast needs a point forecast or quantiles")
        self.has_point = point is not None or 0.5 in self.quantiles
        # If `has_point` is false, no metric reads `point`; it only defines the row and output counts.
        self.point = self.quantiles.get(0.5, next(iter(self.quantiles.values()))) if point is None else point

    def with_point(self, point: object) -> Self:
        """Return a shallow copy with `point` as the point forecast."""
        forecast = copy.copy(self)
        forecast.point = point
        return forecast

    def to_single_row_batch(self) -> Self:
        """Return a copy in which the baseline, scale and quantiles of a single row are wrapped as one-row columns."""
        forecast = copy.copy(self)
        forecast.baseline, forecast.scale = _as_batch(self.baseline), _as_batch(self.scale)
        forecast.quantiles = {level: _as_batch(value) for level, value in self.quantiles.items()}
        return forecast

    def check_row_order(self, *other_columns: object) -> None:
        check_row_order(*other_columns, *_flatten_columns([self.point, self.baseline, self.scale, self.quantiles]))

    def __len__(self) -> int:
        return 1 if is_scalar(self.point) else len(self.point)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError(FORECAST_UNSUPPORTED_MESSAGE)


def _as_batch(values: object) -> object:
    if isinstance(values, Mapping):
        return {name: _as_batch(value) for name, value in values.items()}
    return values if values is None or isinstance(values, Scales) else [values]


def _flatten_columns(fields: list[object]) -> list[object]:
    nested = (_flatten_columns(list(field.values())) if isinstance(field, Mapping) else [field] for field in fields)
    return [column for columns in nested for column in columns]

"""Metrics defined by user-supplied functions."""

import copyreg
import re
from collections.abc import Callable

import numpy as np

from streamscore._aggregates.definitions import Metric, Term
from streamscore._aggregates.formulas import MEAN_OF_TERM
from streamscore._conversion.arrays import Floats
from streamscore._conversion.pickling import set_pickle_module
from streamscore._metrics import forecasts, hydrology, means
from streamscore._metrics.registry import REGISTRY, find

LossFunction = Callable[[Floats, Floats], object]

_RESULT_COLUMNS = ("n", "skipped", "output", "pred", "group", "row")
# These families were added after the saved format, so saved custom metrics may already use their names.
_LATER_METRICS = (*forecasts.METRICS, *hydrology.METRICS, *means.METRICS)
_RESERVED_NAMES = {*REGISTRY, *_RESULT_COLUMNS} - {metric.name for metric in _LATER_METRICS}


def custom(name: str, function: LossFunction | None, bigger_is_better: bool | None = False) -> Metric:
    """The weighted mean of `function(y_true, y_pred)`, which takes two arrays and returns a value for each row.

    >>> from streamscore import Accumulator
    >>> accumulator = Accumulator(["mae", custom("too_high", lambda y, p: p > y)])
    >>> accumulator.update_many([1, 2, 3, 4], [1, 2, 3, 5])
    >>> accumulator.get("too_high")
    0.25

    A value that is not finite leaves the metric undefined. Saved states hold the name but not the function.
    """
    if not (isinstance(name, str) and re.fullmatch(r"\w{1,80}", name)) or name.lower() in _RESERVED_NAMES:
        raise ValueError(f"name must be 1 to 80 letters, digits or underscores and not reserved, got {name!r}")
    if function is not None and not callable(function):
        raise ValueError(f"the function of {name} must be callable, not {type(function).__name__}")
    return Metric(
        name,
        "custom metric",
        "Σw·f(y, p) / W",
        MEAN_OF_TERM,
        terms=(Term(f"custom:{name}", has_domain=True, callback=_Callback(name, function)),),
        undefined_reason="its function gave a value that is not finite",
        bigger_is_better=bigger_is_better,
    )


set_pickle_module("streamscore.custom_metrics", custom)


def _reduce_metric(metric: Metric) -> tuple[Callable[..., Metric], tuple[object, ...]]:
    """Pickle `metric` by name or by callback, since function addresses are invalid in another process."""
    callback = metric.terms[0].callback if metric.terms else None
    if isinstance(callback, _Callback):
        return custom, (metric.name, callback.function, metric.bigger_is_better)
    return find, (metric.identity,)


copyreg.pickle(Metric, _reduce_metric)


class _Callback:
    """Wraps a user function: filters out non-finite rows and validates the returned array."""

    def __init__(self, name: str, function: LossFunction | None) -> None:
        self.name, self.function = name, function

    def __call__(self, y_true: Floats, y_pred: Floats, all_finite: bool) -> Floats:
        if self.function is None:
            raise ValueError(f"to add rows, load the state with custom=[streamscore.custom({self.name!r}, function)]")
        row_count = len(y_true)
        if not all_finite:
            is_finite = np.isfinite(y_true) & np.isfinite(y_pred)
            values = np.zeros(row_count)
            if is_finite.any():
                values[is_finite] = self(y_true[is_finite], y_pred[is_finite], True)
            return values
        values = np.asarray(self.function(y_true, y_pred))
        if values.shape != (row_count,) or values.dtype.kind not in "fiub":
            raise ValueError(
                f"{self.name} must return a real number for each of {row_count} rows, not {values.dtype} {values.shape}"
            )
        return np.ascontiguousarray(values, dtype=np.float64)

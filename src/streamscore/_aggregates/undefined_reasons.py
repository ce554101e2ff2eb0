"""Explains why a metric is undefined for a state."""

import math
import sys

from streamscore._aggregates.definitions import Metric

MIN_TOTAL_WEIGHT = 1e-150  # below this, weighted products can underflow undetected
MIN_SAFE_MAGNITUDE = 1e-130  # below this, the square of a value's low-order digits underflows


def explain_undefined(metric: Metric, state: dict[str, float], value: float) -> str:
    """Return why `metric` is undefined. `state` maps field names to values, and `value` is the formula's result."""
    sums = [state[term.label] for term in metric.terms]
    if state["weight"] < MIN_TOTAL_WEIGHT:
        return f"the weights add up to under {MIN_TOTAL_WEIGHT}, where their products underflow float64; scale them up"
    for term in metric.terms:
        if term.undefined_reason and state[term.label]:
            return term.undefined_reason
    if not all(map(math.isfinite, sums)) and metric.undefined_reason:
        return metric.undefined_reason
    if math.isinf(value):
        return "its value is beyond the range of float64"

    magnitudes = {name: abs(value) for name, value in state.items() if not name.endswith("+")}
    squares = [magnitude for name, magnitude in magnitudes.items() if name.startswith(("sum:squared", "spread:"))]
    locations = [magnitude for name, magnitude in magnitudes.items() if name.startswith(("mean:", "max:true"))]
    min_square_sum = (state["count"] + state["weight"]) * sys.float_info.min
    has_tiny_square = any(0 < magnitude < min_square_sum for magnitude in squares)
    if has_tiny_square or any(0 < magnitude < MIN_SAFE_MAGNITUDE for magnitude in locations):
        underflow_reason = "differences under about 1e-154 have squares that underflow float64; scale the values up"
        return f"{metric.undefined_reason}, or {underflow_reason}" if metric.undefined_reason else underflow_reason
    return metric.undefined_reason or "its value is beyond the range of float64"

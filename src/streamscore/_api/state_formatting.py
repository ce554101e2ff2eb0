"""Reads and describes the states of a scorer without axes, which are an array of shape (outputs, fields)."""

from typing import Any

import numpy as np

from streamscore._aggregates.multioutput import combine_outputs
from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import Settings
from streamscore._conversion.arrays import Floats


def get_field_values(plan: AggregationPlan, states: Floats, field: str) -> Any:
    """Return "count", "skipped" or "weight": a number for one output, or an array for several."""
    column, dtype = plan.get_field(states, field), float if field == "weight" else int
    return dtype(column[0]) if len(column) == 1 else column.astype(dtype)


def explain_undefined_metric(plan: AggregationPlan, states: Floats, name: Any, output: Any) -> str | None:
    if output is not None or len(states) == 1:
        return plan.get_undefined_reason(name, states[output or 0])
    reasons = ((i, plan.get_undefined_reason(name, state)) for i, state in enumerate(states))
    return next((f"output {i}: {reason}" for i, reason in reasons if reason), None)


def format_scorer(class_name: str, settings: Settings, plan: AggregationPlan, states: Floats, **options: object) -> str:
    """Return the repr of a scorer: `options`, the non-default `settings`, the row counts and the metrics."""
    with np.printoptions(precision=6, threshold=6):
        fields = [*(f"{name}={value}" for name, value in options.items()), *settings.format_non_defaults()]
        fields.append(f"n={get_field_values(plan, states, 'count')}")
        if np.any(skipped := get_field_values(plan, states, "skipped")):
            fields.append(f"skipped={skipped}")
        for name in plan.metrics:
            value = combine_outputs(plan, states, name, None)
            if np.ndim(value):
                fields.append(f"{name}={value}")
            elif value == value:
                fields.append(f"{name}={value:.6g}")
            else:
                fields.append(f"{name}=nan ({explain_undefined_metric(plan, states, name, None)})")
    return f"<{class_name} {', '.join(fields)}>"

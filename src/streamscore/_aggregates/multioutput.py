"""Reduction of per-output metric values."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Floats

Multioutput = Literal["raw_values", "uniform_average", "variance_weighted"] | Sequence[float] | Floats | None


def combine_outputs(
    plan: AggregationPlan, states: Floats, name: str | None, multioutput: Multioutput, precomputed: Floats | None = None
) -> float | Floats:
    """Reduce metric `name` over one state per output, following scikit-learn's rules for `multioutput`.

    If `precomputed` is not None, it is used as the per-output values.
    """
    values: Floats = plan.compute_values(name, states) if precomputed is None else precomputed
    if multioutput is None:
        return values if len(values) > 1 else float(values[0])
    if not isinstance(multioutput, str):
        weights = np.asarray(multioutput, dtype=np.float64)
        if weights.shape != values.shape or not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
            raise ValueError(f"multioutput needs {len(values)} finite weights >= 0 with a positive sum, got {weights}")
    elif multioutput == "raw_values":
        return values
    elif multioutput == "uniform_average":
        weights = np.ones(len(values))
    elif multioutput != "variance_weighted":
        choices = '"raw_values", "uniform_average", "variance_weighted" or a weight for each output'
        raise ValueError(f"multioutput must be {choices}, not {multioutput!r}")
    elif "spread:true" in plan.fields:
        weights = plan.get_field(states, "spread:true")
    else:
        raise ValueError('multioutput="variance_weighted" needs the target\'s variance: add r2 to the metrics')
    has_weight = weights > 0  # a zero-weight output is ignored, even if its value is undefined
    if not has_weight.any():
        return np.nan
    scaled_weights = weights[has_weight] / weights.max()
    return float(np.sum(values[has_weight] * (scaled_weights / scaled_weights.sum())))

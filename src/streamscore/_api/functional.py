"""Functions that compute one metric from in-memory arrays, with scikit-learn's signatures."""

import inspect
from collections.abc import Callable

import numpy as np

from streamscore._aggregates.multioutput import Multioutput, combine_outputs
from streamscore._aggregates.settings import validate_integer
from streamscore._api.compiled_base import compute_metric
from streamscore._conversion.arrays import Floats, Numbers
from streamscore._conversion.batches import Batch
from streamscore._conversion.containers import Columns
from streamscore._groupby.ungrouped_aggregate import aggregate_batch
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import REGISTRY, format_metric_usage

Score = float | Floats


def _create_metric_function(name: str, **defaults: float) -> Callable[..., Score]:
    """Create the scikit-learn function for metric `name`. `defaults` holds its extra keyword argument, if any."""
    metric = REGISTRY[name]

    def score(
        y_true: Numbers,
        y_pred: Numbers,
        *,
        sample_weight: Numbers | None = None,
        multioutput: Multioutput = "uniform_average",
        **arguments: float,
    ) -> Score:
        metric_name = name
        if arguments or metric.parameter:
            if unknown := arguments.keys() - defaults.keys():
                raise TypeError(f"{score.__name__}() got an unexpected keyword argument {min(unknown)!r}")
            (value,) = (defaults | arguments).values()
            if metric.parameter:
                metric_name = f"{name}:{float(value)!r}"
            elif value:
                return _compute_forced_finite(name, y_true, y_pred, sample_weight, multioutput)
        elif name == "median_ae":
            return _compute_exact_median(Batch(y_true, y_pred, sample_weight), multioutput)
        return compute_metric(metric_name, y_true, y_pred, sample_weight, multioutput)

    *common_parameters, _ = inspect.signature(score).parameters.values()
    metric_parameters = [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=value) for key, value in defaults.items()
    ]
    score.__signature__ = inspect.Signature([*common_parameters, *metric_parameters])  # type: ignore[attr-defined]
    score.__name__ = score.__qualname__ = metric.external_names.sklearn
    undefined_note = f" It is NaN if {metric.undefined_reason}." if metric.undefined_reason else ""
    title = metric.title.removesuffix(", from a sketch")
    score.__doc__ = f"The metric `{format_metric_usage(metric)}`: {title}.{undefined_note}"
    return score


def _compute_forced_finite(
    name: str, y_true: Numbers, y_pred: Numbers, w: Numbers | None, multioutput: Multioutput
) -> Score:
    """Implement scikit-learn's `force_finite`: a constant target scores 1 if the residual is 0, otherwise 0."""
    plan = get_plan(name)
    states = aggregate_batch(plan, Batch(y_true, y_pred, w)).get_moment_states()[0]
    residual_field = "sum:squared_error" if name == "r2" else "spread:error"
    true_m2, residual_sum, row_count = (
        plan.get_field(states, field) for field in ("spread:true", residual_field, "count")
    )
    is_constant = (true_m2 == 0) & (row_count > (1 if name == "r2" else 0))
    values = np.where(is_constant, residual_sum == 0, plan.compute_values(name, states))
    if isinstance(multioutput, str) and multioutput == "variance_weighted" and not true_m2.any():
        multioutput = "uniform_average"
    return combine_outputs(plan, states, None, multioutput, values)


def _compute_exact_median(batch: Batch, multioutput: Multioutput) -> Score:
    """Return the median absolute error of `batch`, whose rows are all in memory and so need no sketch."""
    plan = get_plan("max_error")
    states = aggregate_batch(plan, batch).get_moment_states()[0]  # validates the rows
    medians = np.full(batch.output_count, np.nan)
    y_true, y_pred = Columns.from_values(batch.y_true, "y_true"), Columns.from_values(batch.y_pred, "y_pred")
    weights = None if batch.w is None else Columns.from_values(batch.w, "w")
    for output in np.flatnonzero(plan.get_field(states, "count")).tolist():
        with np.errstate(all="ignore"):  # a row of weight 0 may hold any value
            errors = np.abs(np.subtract(y_true[output], y_pred[output], dtype=np.float64))
        if weights is None:
            medians[output] = np.median(errors)
        else:
            medians[output] = _compute_weighted_median(errors, weights[output % len(weights)])
    return combine_outputs(plan, states, None, multioutput, medians)


def _compute_weighted_median(values: Floats, weights: Floats) -> float:
    """Return the median of `values`, or the mean of two values if half of `weights` lies on each side of them."""
    order = values.argsort()
    cumulative_weights = weights[order].cumsum(dtype=np.float64)
    ranks = cumulative_weights[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12])  # allows for the rounding of the sums
    return float((values[order[cumulative_weights.searchsorted(ranks)]] / 2).sum())


mean_squared_error = _create_metric_function("mse")
root_mean_squared_error = _create_metric_function("rmse")
mean_absolute_error = _create_metric_function("mae")
median_absolute_error = _create_metric_function("median_ae")
max_error = _create_metric_function("max_error")
mean_absolute_percentage_error = _create_metric_function("mape")
mean_squared_log_error = _create_metric_function("msle")
root_mean_squared_log_error = _create_metric_function("rmsle")
mean_pinball_loss = _create_metric_function("pinball", alpha=0.5)
mean_poisson_deviance = _create_metric_function("poisson")
mean_gamma_deviance = _create_metric_function("gamma")
mean_tweedie_deviance = _create_metric_function("tweedie", power=0)
d2_tweedie_score = _create_metric_function("d2_tweedie", power=0)
r2_score = _create_metric_function("r2", force_finite=False)
explained_variance_score = _create_metric_function("explained_variance", force_finite=False)


def residual_standard_error(
    y_true: Numbers,
    y_pred: Numbers,
    n_features: int | None = None,
    *,
    X_shape: tuple[int, int] | None = None,
    intercept: bool = True,
    sample_weight: Numbers | None = None,
    multioutput: Multioutput = "uniform_average",
) -> float | Floats:
    """√(SSE / (n − k − 1)), for k features. `X_shape=(n, k)` gives k and also replaces n, as in permetrics.

    >>> residual_standard_error([1, 2, 3, 4], [1, 2, 3, 5], n_features=2)
    1.0
    """
    if X_shape is None:
        return compute_metric("rse", y_true, y_pred, sample_weight, multioutput, n_features, intercept)
    if n_features is not None or len(X_shape) != 2:
        raise ValueError(f"pass either n_features or X_shape=(rows, features), got {n_features=} and {X_shape=}")
    plan = get_plan("rse", X_shape[1], intercept)
    states = aggregate_batch(plan, Batch(y_true, y_pred, sample_weight)).get_moment_states()[0]
    row_counts = plan.get_field(states, "count")
    row_counts[row_counts > 0] = validate_integer(X_shape[0], "X_shape[0]", 1)
    return combine_outputs(plan, states, None, multioutput)

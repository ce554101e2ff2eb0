# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Caches plans, since building one costs far more than aggregating a small batch."""

from typing import Any

import cython
from cython.cimports.streamscore._aggregates.plan import AggregationPlan

from streamscore._aggregates.settings import Settings, validate_quantile_levels
from streamscore._metrics.registry import create_plan

MAX_CACHED_PLANS = 256
PLAN_CACHE = cython.declare(dict, {})


@cython.ccall
def get_plan(
    metrics: object,
    n_features: object = None,
    intercept: object = True,
    missing: object = "raise",
    half_life: object = None,
    uncertainty: object = None,
    ranked_by: object = None,
    looks: object = None,
    quantiles: object = None,
) -> AggregationPlan:
    """Return the cached plan. The arguments after `metrics` are the fields of `Settings`, not yet validated.

    `metrics` is None for the defaults, a string of comma-separated names, a custom metric, or an iterable of those.
    """
    if not isinstance(metrics, str) and (type(metrics) is list or hasattr(metrics, "__iter__")):
        metrics = tuple(metrics)
    elif metrics is not None:
        metrics = (metrics,)
    key: Any = metrics, missing
    has_default_settings: cython.bint = n_features is None and intercept is True and half_life is None
    if not (has_default_settings and uncertainty is None and ranked_by is None and looks is None and quantiles is None):
        quantiles = None if quantiles is None else validate_quantile_levels(quantiles)
        key += n_features, type(n_features), intercept, half_life, uncertainty, ranked_by, looks, quantiles
    try:
        plan = PLAN_CACHE.get(key)
    except TypeError:  # an unhashable argument, which the validation below reports
        plan = key = None
    if plan is None:
        settings = Settings.from_options(
            n_features, intercept, missing, half_life, uncertainty, ranked_by, looks, quantiles
        )
        plan = create_plan(metrics, settings)
        if key is not None:
            if len(PLAN_CACHE) >= MAX_CACHED_PLANS:
                PLAN_CACHE.clear()
            PLAN_CACHE[key] = plan
    return plan


def replace_plan_settings(plan: AggregationPlan, **changes: object) -> AggregationPlan:
    """Return the plan for the same metrics, with `changes` applied to its settings."""
    return get_plan(plan.requested_metrics, *plan.settings._replace(**changes))

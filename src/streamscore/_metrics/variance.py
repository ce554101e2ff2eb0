# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Metrics that normalize the error by the variation of the target."""

import dataclasses

import cython
from cython import Py_ssize_t, double, p_double, pointer
from cython.cimports.libc.float import DBL_MIN
from cython.cimports.libc.math import NAN, fabs, hypot, sqrt
from cython.cimports.streamscore._aggregates.formulas import (
    compute_degrees_of_freedom,
    compute_term_root_mean,
    get_formula_address,
    get_kernel_address,
    get_nonzero_mean,
    get_nonzero_square_sum,
)
from cython.cimports.streamscore._aggregates.structs import COUNT, M2, MEAN, WEIGHT, FieldOffsets

from streamscore._aggregates.definitions import ExternalMetricNames, Metric, Term
from streamscore._metrics.errors import SQUARED_ERROR


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_unexplained_fraction(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return state[offsets.first_term] / get_nonzero_square_sum(state, offsets.y + M2)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_uncentered_fraction(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    """SSE / Σw·y², where Σw·y² = TSS + W·ȳ². Its root is used because the sum itself can overflow."""
    root: double = hypot(sqrt(state[offsets.y + M2]), sqrt(state[WEIGHT]) * state[offsets.y + MEAN])
    return state[offsets.first_term] / root / root if root * root >= state[COUNT] * DBL_MIN else NAN


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_r2(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return 1 - compute_unexplained_fraction(state, offsets)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_r2_uncentered(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return 1 - compute_uncentered_fraction(state, offsets)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_adj_r2(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    total_df: double = compute_degrees_of_freedom(state, offsets, offsets.intercept)
    residual_df: double = compute_degrees_of_freedom(state, offsets, offsets.coefficient_count)
    if offsets.intercept:
        return 1 - compute_unexplained_fraction(state, offsets) * (total_df / residual_df)
    return 1 - compute_uncentered_fraction(state, offsets) * (total_df / residual_df)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_explained_variance(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    """Return NaN if the bias is so large that rounding y − p loses the variance, which would give a false 1."""
    bias: double = 1e-9 * state[offsets.e + MEAN]
    if bias * bias * state[WEIGHT] > max(state[offsets.y + M2], state[offsets.e + M2]):
        return NAN
    return 1 - state[offsets.e + M2] / get_nonzero_square_sum(state, offsets.y + M2)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_rrse(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return sqrt(compute_unexplained_fraction(state, offsets))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_normalized_rmse(state: p_double, offsets: pointer[FieldOffsets], scale: double) -> double:
    """Return RMSE / scale, or NaN if `scale` is 0 or so small that significant errors may have underflowed."""
    may_have_underflowed: cython.bint = scale < 1e-130 and state[offsets.first_term] < state[COUNT] * DBL_MIN
    return NAN if may_have_underflowed or scale == 0 else compute_term_root_mean(state, offsets) / scale


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_nrmse_by_mean(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return compute_normalized_rmse(state, offsets, fabs(get_nonzero_mean(state, offsets.y)))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_nrmse_by_range(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    half_range: double = state[offsets.second_term] / 2 + state[offsets.third_term] / 2  # the range itself can overflow
    return compute_normalized_rmse(state, offsets, half_range) / 2


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_signed_true(y: p_double, _: p_double, out: p_double, count: Py_ssize_t, sign: double) -> cython.void:
    for i in range(count):
        out[i] = sign * y[i]


def create_tss_metric(name: str, title: str, definition: str, address: int, **overrides: object) -> Metric:
    """Return a metric of the SSE and the target's moments. `overrides` replaces fields of `Metric`."""
    metric = Metric(name, title, definition, address, (SQUARED_ERROR,), ("true",), "the target is constant")
    return dataclasses.replace(metric, **overrides)  # type: ignore[arg-type]


MAX_TRUE = Term("true", get_kernel_address(compute_signed_true), 1.0, is_maximum=True)
MAX_NEGATED_TRUE = dataclasses.replace(MAX_TRUE, parameter=-1.0)

METRICS = [
    create_tss_metric(
        "r2",
        "coefficient of determination",
        "1 − SSE / TSS",
        get_formula_address(compute_r2),
        bigger_is_better=True,
        external_names=ExternalMetricNames("r2_score", "R2", "R2Score", "R2", "r2"),
    ),
    create_tss_metric(
        "r2_uncentered",
        "R² about zero, for models with no intercept",
        "1 − SSE / Σw·y²",
        get_formula_address(compute_r2_uncentered),
        undefined_reason="the target is always 0",
        bigger_is_better=True,
        external_names=ExternalMetricNames(spark="r2 with throughOrigin"),
    ),
    create_tss_metric(
        "adj_r2",
        "adjusted R²",
        "1 − (1 − R²)·(n − 1) / (n − k − 1)",
        get_formula_address(compute_adj_r2),
        bigger_is_better=True,
        needs_features=True,
        external_names=ExternalMetricNames(torchmetrics="R2Score(adjusted=k)", permetrics="AR2"),
    ),
    create_tss_metric(
        "explained_variance",
        "R² that forgives a constant bias",
        "1 − σ²(e) / σ²(y)",
        get_formula_address(compute_explained_variance),
        terms=(),
        moments=("true", "error"),
        undefined_reason="the target is constant, or varies by under 1e-9 of the bias",
        bigger_is_better=True,
        external_names=ExternalMetricNames("explained_variance_score", "", "ExplainedVariance", "EVS"),
    ),
    create_tss_metric(
        "nse",
        "Nash–Sutcliffe efficiency, hydrology's name for R²",
        "1 − SSE / TSS",
        get_formula_address(compute_r2),
        bigger_is_better=True,
        external_names=ExternalMetricNames(permetrics="NSE"),
    ),
    create_tss_metric(
        "relative_squared_error",
        "squared error beside that of the mean",
        "SSE / TSS",
        get_formula_address(compute_unexplained_fraction),
        external_names=ExternalMetricNames(torchmetrics="RelativeSquaredError"),
    ),
    create_tss_metric(
        "rrse",
        "root relative squared error",
        "√(SSE / TSS)",
        get_formula_address(compute_rrse),
        external_names=ExternalMetricNames(torchmetrics="RelativeSquaredError(squared=False)", permetrics="RRSE"),
    ),
    create_tss_metric(
        "nrmse",
        "RMSE over the target's mean; also nrmse:mean",
        "RMSE / |ȳ|",
        get_formula_address(compute_nrmse_by_mean),
        undefined_reason="the target's mean is 0",
        external_names=ExternalMetricNames(torchmetrics="NormalizedRootMeanSquaredError", permetrics="NRMSE"),
    ),
    create_tss_metric(
        "nrmse:range",
        "RMSE over the target's range",
        "RMSE / (max y − min y)",
        get_formula_address(compute_nrmse_by_range),
        terms=(SQUARED_ERROR, MAX_TRUE, MAX_NEGATED_TRUE),
        moments=(),
    ),
    create_tss_metric(
        "nrmse:std", "RMSE over the target's standard deviation", "RMSE / σ(y)", get_formula_address(compute_rrse)
    ),
]

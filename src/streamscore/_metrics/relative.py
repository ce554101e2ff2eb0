# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Metrics of the error as a fraction of the target."""

import cython
from cython import Py_ssize_t, double, p_double, pointer
from cython.cimports.libc.float import DBL_EPSILON, DBL_MAX
from cython.cimports.libc.math import fabs
from cython.cimports.streamscore._aggregates.formulas import compute_term_mean, get_formula_address, get_kernel_address
from cython.cimports.streamscore._aggregates.structs import FieldOffsets

from streamscore._aggregates.definitions import ExternalMetricNames, Metric, Parameter, Term
from streamscore._aggregates.formulas import MEAN_OF_TERM, RATIO_OF_TERMS
from streamscore._metrics.errors import ABSOLUTE_ERROR


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_overflow_scale(y: double) -> double:
    """Return a common factor for y and p that prevents their sum and difference from overflowing."""
    return 0.5 if fabs(y) > 1 else 1.0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_relative_error(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    for i in range(count):
        target, pred = y[i] * get_overflow_scale(y[i]), p[i] * get_overflow_scale(y[i])
        out[i] = fabs((target - pred) / target)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_relative_error_or_zero(
    y: p_double, p: p_double, out: p_double, count: Py_ssize_t, _: double
) -> cython.void:
    compute_relative_error(y, p, out, count, 0)
    for i in range(count):
        out[i] = out[i] if y[i] else 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_symmetric_ratio(y: double, p: double) -> double:
    denominator: double = fabs(y) + fabs(p)
    return 2 * (fabs(y - p) / (denominator if denominator else 1))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_symmetric_error(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    overflow_count: cython.longlong = 0
    for i in range(count):
        overflow_count += fabs(y[i]) + fabs(p[i]) > DBL_MAX
        out[i] = compute_symmetric_ratio(y[i], p[i])
    for i in range(count if overflow_count else 0):
        out[i] = compute_symmetric_ratio(y[i] * get_overflow_scale(y[i]), p[i] * get_overflow_scale(y[i]))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_absolute_true(y: p_double, _p: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    for i in range(count):
        out[i] = fabs(y[i])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_is_within(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, tolerance: double) -> cython.void:
    """Pad `tolerance` so that a row exactly on the decimal boundary is inside despite binary rounding."""
    padded_tolerance: double = tolerance + min(tolerance, DBL_EPSILON * (1 + 3 * tolerance))
    for i in range(count):
        factor: double = get_overflow_scale(y[i]) if padded_tolerance > 1 else 1.0  # else overflow implies outside
        out[i] = 1.0 if fabs(y[i] * factor - p[i] * factor) <= padded_tolerance * fabs(y[i] * factor) else 0.0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_mean_percent(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return 100 * compute_term_mean(state, offsets)


SYMMETRIC_ERROR = Term("symmetric_error", get_kernel_address(compute_symmetric_error), propagates_non_finite=True)
ABSOLUTE_TRUE = Term("absolute_true", get_kernel_address(compute_absolute_true))

METRICS = [
    Metric(
        "mape",
        "mean absolute percentage error, as a fraction",
        "mean of |e / y|",
        MEAN_OF_TERM,
        terms=(Term("relative_error", get_kernel_address(compute_relative_error), has_domain=True),),
        undefined_reason="a target is 0; wmape allows that",
        external_names=ExternalMetricNames(
            "mean_absolute_percentage_error", "MAPE (percent)", "MeanAbsolutePercentageError", "MAPE"
        ),
    ),
    Metric(
        "smape",
        "symmetric MAPE, from 0 to 2",
        "mean of 2·|e| / (|y| + |p|), or 0 where both are 0",
        MEAN_OF_TERM,
        terms=(SYMMETRIC_ERROR,),
        worst_magnitude=2,
        external_names=ExternalMetricNames(
            "", "SMAPE (percent)", "SymmetricMeanAbsolutePercentageError", "SMAPE (percent)"
        ),
    ),
    Metric(
        "wmape",
        "MAPE weighted by the target",
        "Σw·|e| / Σw·|y|",
        RATIO_OF_TERMS,
        terms=(ABSOLUTE_ERROR, ABSOLUTE_TRUE),
        undefined_reason="the target is always 0",
        external_names=ExternalMetricNames(torchmetrics="WeightedMeanAbsolutePercentageError"),
    ),
    Metric(
        "within",
        "share of rows inside a relative tolerance",
        "mean of [|e| ≤ tolerance·|y|]",
        MEAN_OF_TERM,
        terms=(Term("within", get_kernel_address(compute_is_within), is_parameterized=True),),
        bigger_is_better=True,
        worst_magnitude=0,
        parameter=Parameter("TOLERANCE", "from 0 up", lambda tolerance: tolerance >= 0),
    ),
]

# For the adapters named after River's metrics, which must return the same values as River.
RIVER_METRICS = [
    Metric(
        "river_mape",
        "MAPE in percent, with a target of 0 counted as no error",
        "100 · mean of |e / y|",
        get_formula_address(compute_mean_percent),
        terms=(Term("relative_error_or_zero", get_kernel_address(compute_relative_error_or_zero), has_domain=True),),
    ),
    Metric(
        "river_smape",
        "SMAPE in percent",
        "100 · smape",
        get_formula_address(compute_mean_percent),
        terms=(SYMMETRIC_ERROR,),
    ),
]

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Metrics with a per-row logarithm or power, in forms that avoid cancellation when p is near y."""

import cython
from cython import Py_ssize_t, double, p_double, pointer
from cython.cimports.libc.float import DBL_MIN
from cython.cimports.libc.math import INFINITY, M_LN2, NAN, copysign, fabs
from cython.cimports.streamscore._aggregates.formulas import (
    get_formula_address,
    get_kernel_address,
    get_nonzero_square_sum,
)
from cython.cimports.streamscore._aggregates.structs import M2, MEAN, WEIGHT, FieldOffsets
from cython.cimports.streamscore._aggregates.ufuncs import apply_expm1, apply_log, apply_log1p, apply_power
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS
from cython.cimports.streamscore._metrics.errors import compute_squared_error

from streamscore._aggregates.definitions import ExternalMetricNames, Metric, Parameter, Term
from streamscore._aggregates.formulas import MEAN_OF_TERM, ROOT_MEAN_OF_TERM


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_log_distance(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, shift: double) -> cython.void:
    """|log((y + shift) / (p + shift))|, or NaN unless both are positive."""
    for i in range(count):
        lower: double = shift + min(y[i], p[i])
        out[i] = fabs(y[i] - p[i]) / (lower if lower > 0 else NAN)
    apply_log1p(out, count)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_squared_log_error(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    compute_log_distance(y, p, out, count, 1)
    for i in range(count):
        out[i] *= out[i]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_log_cosh(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    """With u = exp|e| − 1, cosh e = 1 + u² / (2u + 2). Beyond 20, its logarithm is |e| − log 2."""
    for i in range(count):
        out[i] = min(fabs(y[i] - p[i]), 20.0)
    apply_expm1(out, count)
    for i in range(count):
        out[i] = out[i] * out[i] / (2 * out[i] + 2)
    apply_log1p(out, count)
    for i in range(count):
        magnitude: double = fabs(y[i] - p[i])
        out[i] = out[i] if magnitude < 20 else magnitude - M_LN2


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_deviance(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, q: double) -> cython.void:
    """Tweedie's deviance of power q. With x = y/p − 1, it is 2·p^(2−q)·g(x), where g″ = (1 + x)^−q from 0."""
    x, scale = cython.declare(double[BLOCK_ROWS]), cython.declare(double[BLOCK_ROWS])
    if q == 0:
        compute_squared_error(y, p, out, count, 0)
        return
    # log(y/p). Rows with y ≤ 0 use a positive placeholder here and their limit value below.
    for i in range(count):
        x[i] = (y[i] - p[i]) / p[i]
        scale[i] = y[i] if y[i] > 0 else p[i]
    compute_log_distance(scale, p, out, count, 0)
    for i in range(count):
        out[i] = copysign(out[i], x[i])
    if q == 1:
        for i in range(count):
            out[i], scale[i] = (1 + x[i]) * out[i] - x[i], p[i]
    elif q == 2:
        for i in range(count):
            out[i], scale[i] = x[i] - out[i], 1
    elif 1 < q < 1.5:  # the form below would cancel as q nears 1
        for i in range(count):
            out[i] *= 1 - q
        apply_expm1(out, count)
        apply_power(p, 2 - q, scale, count)
        for i in range(count):
            out[i] = (y[i] / p[i] * out[i] * (1 / (1 - q)) - x[i]) * (1 / (2 - q))
    else:
        for i in range(count):
            out[i] *= 2 - q
        apply_expm1(out, count)
        apply_power(p, 2 - q, scale, count)
        for i in range(count):
            expm1_value: double = out[i]
            out[i] = ((expm1_value if y[i] > 0 else -1) - (2 - q) * x[i]) * (1 / ((1 - q) * (2 - q)))
    min_y: double = -INFINITY if q < 0 else 0 if q < 2 else DBL_MIN
    for i in range(count):
        series, closed_form = compute_deviance_series(x[i], q), out[i]
        value: double = 2 * scale[i] * (series if fabs(x[i]) < 0.002 / (1 + fabs(q)) else closed_form)
        out[i] = value if (p[i] > 0) & (y[i] >= min_y) else NAN


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_deviance_series(x: double, q: double) -> double:
    """Evaluate the Taylor series of g, for small `x` where the closed form cancels."""
    return x * x * (0.5 - x * (q / 6) * (1 - x * ((q + 1) / 4) * (1 - x * ((q + 2) / 5) * (1 - x * ((q + 3) / 6)))))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_potential(y: p_double, _: p_double, out: p_double, count: Py_ssize_t, q: double) -> cython.void:
    """The φ with φ″ = 2·y^−q, so that the deviance of predicting ȳ is Σw·φ(y) − W·φ(ȳ)."""
    for i in range(count):
        out[i] = y[i] if y[i] > 0 else 1
    if q == 1 or q == 2:
        apply_log(out, count)
        for i in range(count):
            out[i] *= 2 * y[i] if q == 1 else -2
        return
    apply_power(out, 2 - q, out, count)
    for i in range(count):
        out[i] *= 2 / ((1 - q) * (2 - q)) if y[i] > 0 else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_d2_tweedie(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    if offsets.parameter == 0:
        return 1 - state[offsets.first_term] / get_nonzero_square_sum(state, offsets.y + M2)
    mean: double = state[offsets.y + MEAN]
    potential_at_mean: double = 0
    compute_potential(cython.address(mean), cython.NULL, cython.address(potential_at_mean), 1, offsets.parameter)
    null_deviance: double = state[offsets.second_term] / state[WEIGHT] - potential_at_mean
    # Both ȳ and φ(ȳ) are rounded. Return NaN if cancellation leaves fewer than seven significant digits.
    mean_error_scale: double = mean if offsets.parameter == 1 else 1.0 if offsets.parameter == 2 else 0.0
    if mean > 0 and null_deviance > 1e-8 * (fabs(potential_at_mean) + mean_error_scale):
        return 1 - state[offsets.first_term] / state[WEIGHT] / null_deviance
    return NAN


SQUARED_LOG_ERROR = Term(
    "squared_log_error", get_kernel_address(compute_squared_log_error), has_domain=True, is_square=True
)
DEVIANCE = Term("deviance", get_kernel_address(compute_deviance), is_parameterized=True, has_domain=True)
POTENTIAL = Term("potential", get_kernel_address(compute_potential), is_parameterized=True, has_domain=True)
POWER = Parameter("POWER", "from −50 to 0 or from 1 to 50", lambda q: -50 <= q <= 0 or 1 <= q <= 50)
TWEEDIE_DOMAIN = "a row is outside the domain: p > 0 unless the power is 0, y ≥ 0 from power 1, y > 0 from 2"

METRICS = [
    Metric(
        "msle",
        "mean squared logarithmic error",
        "mean of (log(1 + y) − log(1 + p))²",
        MEAN_OF_TERM,
        terms=(SQUARED_LOG_ERROR,),
        undefined_reason="a target or a prediction is −1 or less",
        external_names=ExternalMetricNames("mean_squared_log_error", "", "MeanSquaredLogError", "MSLE"),
    ),
    Metric(
        "rmsle",
        "root mean squared logarithmic error",
        "√msle",
        ROOT_MEAN_OF_TERM,
        terms=(SQUARED_LOG_ERROR,),
        undefined_reason="a target or a prediction is −1 or less",
        external_names=ExternalMetricNames("root_mean_squared_log_error", "RMSLE"),
    ),
    Metric(
        "log_cosh",
        "log-cosh loss",
        "mean of log cosh e",
        MEAN_OF_TERM,
        terms=(Term("log_cosh", get_kernel_address(compute_log_cosh), propagates_non_finite=True),),
        external_names=ExternalMetricNames(torchmetrics="LogCoshError"),
    ),
    Metric(
        "poisson",
        "mean Poisson deviance",
        "mean of 2·(y·log(y/p) − y + p)",
        MEAN_OF_TERM,
        terms=(Term("deviance", get_kernel_address(compute_deviance), 1.0, has_domain=True),),
        undefined_reason="a target is negative, or a prediction is not positive",
        external_names=ExternalMetricNames("mean_poisson_deviance", torchmetrics="TweedieDevianceScore(1)"),
    ),
    Metric(
        "gamma",
        "mean gamma deviance",
        "mean of 2·(log(p/y) + y/p − 1)",
        MEAN_OF_TERM,
        terms=(Term("deviance", get_kernel_address(compute_deviance), 2.0, has_domain=True),),
        undefined_reason="a target or a prediction is not positive",
        external_names=ExternalMetricNames("mean_gamma_deviance", torchmetrics="TweedieDevianceScore(2)"),
    ),
    Metric(
        "tweedie",
        "mean Tweedie deviance",
        "mean of D(y, p) = 2·∫ (y − t) / t^power dt from p to y",
        MEAN_OF_TERM,
        terms=(DEVIANCE,),
        undefined_reason=f"{TWEEDIE_DOMAIN}; or a power of it overflows float64",
        parameter=POWER,
        external_names=ExternalMetricNames("mean_tweedie_deviance", torchmetrics="TweedieDevianceScore"),
    ),
    Metric(
        "d2_tweedie",
        "share of the Tweedie deviance explained",
        "1 − Σw·D(y, p) / Σw·D(y, ȳ)",
        get_formula_address(compute_d2_tweedie),
        terms=(DEVIANCE, POTENTIAL),
        moments=("true",),
        undefined_reason=f"{TWEEDIE_DOMAIN}; or the target varies too little: by under about 0.1% of its mean, or more "
        "for a power that is nearly 1 or 2",
        bigger_is_better=True,
        parameter=POWER,
        external_names=ExternalMetricNames("d2_tweedie_score"),
    ),
]

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Metrics in the units of the error."""

from dataclasses import replace

import cython
from cython import Py_ssize_t, double, p_double, pointer
from cython.cimports.libc.math import fabs, sqrt
from cython.cimports.streamscore._aggregates.formulas import (
    compute_degrees_of_freedom,
    get_formula_address,
    get_kernel_address,
    get_squared_error_sum,
)
from cython.cimports.streamscore._aggregates.structs import FieldOffsets

from streamscore._aggregates.definitions import ExternalMetricNames, Metric, Parameter, Term
from streamscore._aggregates.formulas import MEAN_OF_TERM, ROOT_MEAN_OF_TERM, TERM_VALUE


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_squared_error(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    for i in range(count):
        out[i] = (y[i] - p[i]) * (y[i] - p[i])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_absolute_error(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    for i in range(count):
        out[i] = fabs(y[i] - p[i])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_signed_error(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    for i in range(count):
        out[i] = p[i] - y[i]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_huber(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, delta: double) -> cython.void:
    for i in range(count):
        magnitude: double = fabs(y[i] - p[i])
        out[i] = min(magnitude, delta) * (magnitude - min(magnitude, delta) / 2)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_pinball(y: p_double, p: p_double, out: p_double, count: Py_ssize_t, alpha: double) -> cython.void:
    for i in range(count):
        out[i] = (y[i] - p[i]) * (alpha if y[i] > p[i] else alpha - 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_rse(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    degrees_of_freedom: double = compute_degrees_of_freedom(state, offsets, offsets.coefficient_count)
    return sqrt(get_squared_error_sum(state, offsets) / degrees_of_freedom)


SQUARED_ERROR = Term(
    "squared_error", get_kernel_address(compute_squared_error), propagates_non_finite=True, is_square=True
)
ABSOLUTE_ERROR = Term("absolute_error", get_kernel_address(compute_absolute_error), propagates_non_finite=True)
MAX_ABSOLUTE_ERROR = Term("absolute_error", get_kernel_address(compute_absolute_error), is_maximum=True)
SIGNED_ERROR = Term("excess", get_kernel_address(compute_signed_error), propagates_non_finite=True)
PINBALL = Term("pinball", get_kernel_address(compute_pinball), is_parameterized=True, propagates_non_finite=True)
UNIT_INTERVAL_RULE = "from 0 to 1", lambda value: 0 <= value <= 1

METRICS = [
    Metric(
        "mse",
        "mean squared error",
        "SSE / W",
        MEAN_OF_TERM,
        terms=(SQUARED_ERROR,),
        external_names=ExternalMetricNames("mean_squared_error", "MSE", "MeanSquaredError", "MSE", "mse"),
    ),
    Metric(
        "rmse",
        "root mean squared error",
        "√(SSE / W)",
        ROOT_MEAN_OF_TERM,
        terms=(SQUARED_ERROR,),
        external_names=ExternalMetricNames(
            "root_mean_squared_error", "RMSE", "MeanSquaredError(squared=False)", "RMSE", "rmse"
        ),
    ),
    Metric(
        "mae",
        "mean absolute error",
        "mean of |e|",
        MEAN_OF_TERM,
        terms=(ABSOLUTE_ERROR,),
        external_names=ExternalMetricNames("mean_absolute_error", "MAE", "MeanAbsoluteError", "MAE", "mae"),
    ),
    Metric(
        "rse",
        "residual standard error",
        "√(SSE / (n − k − 1))",
        get_formula_address(compute_rse),
        terms=(SQUARED_ERROR,),
        needs_features=True,
        external_names=ExternalMetricNames(permetrics="RSE"),
    ),
    Metric("sse", "sum of squared errors", "SSE", TERM_VALUE, terms=(SQUARED_ERROR,)),
    Metric(
        "bias",
        "mean of prediction minus truth",
        "mean of p − y",
        MEAN_OF_TERM,
        terms=(SIGNED_ERROR,),
        bigger_is_better=None,
        external_names=ExternalMetricNames(permetrics="MBE"),
    ),
    Metric(
        "max_error",
        "largest absolute error",
        "max |e|",
        TERM_VALUE,
        terms=(MAX_ABSOLUTE_ERROR,),
        external_names=ExternalMetricNames("max_error", permetrics="ME"),
    ),
    Metric(
        "huber",
        "Huber loss",
        "mean of e²/2 up to |e| = δ, then δ·(|e| − δ/2)",
        MEAN_OF_TERM,
        terms=(Term("huber", get_kernel_address(compute_huber), is_parameterized=True, propagates_non_finite=True),),
        parameter=Parameter("DELTA", "above 0", lambda delta: delta > 0),
    ),
    Metric(
        "pinball",
        "quantile loss",
        "mean of max(α·e, (α − 1)·e)",
        MEAN_OF_TERM,
        terms=(PINBALL,),
        parameter=Parameter("ALPHA", *UNIT_INTERVAL_RULE),
        external_names=ExternalMetricNames("mean_pinball_loss"),
    ),
    Metric(
        "median_ae",
        "median absolute error, from a sketch",
        "median of |e|",
        TERM_VALUE,
        terms=(replace(MAX_ABSOLUTE_ERROR, parameter=0.5, is_sketched=True),),
        external_names=ExternalMetricNames("median_absolute_error", permetrics="MedAE"),
    ),
    Metric(
        "quantile_ae",
        "quantile of the absolute error, from a sketch",
        "Q-quantile of |e|",
        TERM_VALUE,
        terms=(replace(MAX_ABSOLUTE_ERROR, is_parameterized=True, is_sketched=True),),
        parameter=Parameter("Q", *UNIT_INTERVAL_RULE),
    ),
]

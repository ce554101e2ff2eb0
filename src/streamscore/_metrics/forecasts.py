# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Forecast scores, whose terms require columns besides y_true and y_pred.

`Term.input_pair` names the column pair that replaces them. The `forecast_inputs` module computes those pairs.
"""

from dataclasses import replace

import cython
from cython import Py_ssize_t, double, p_double, pointer
from cython.cimports.libc.math import NAN, fabs
from cython.cimports.streamscore._aggregates.formulas import (
    compute_term_mean,
    compute_term_ratio,
    get_formula_address,
    get_kernel_address,
    get_nonzero_square_sum,
)
from cython.cimports.streamscore._aggregates.structs import FieldOffsets

from streamscore._aggregates.definitions import Metric, Parameter, Term
from streamscore._aggregates.formulas import MEAN_OF_TERM, RATIO_OF_TERMS, ROOT_MEAN_OF_TERM
from streamscore._metrics.errors import ABSOLUTE_ERROR, PINBALL, SQUARED_ERROR, UNIT_INTERVAL_RULE
from streamscore._metrics.relative import ABSOLUTE_TRUE

# Status codes for a row without a valid scale.
NO_HISTORY, SHORT_HISTORY, CONSTANT_HISTORY = 1.0, 2.0, 3.0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_scaled_absolute_error(
    error: p_double, scale_status: p_double, out: p_double, count: Py_ssize_t, _: double
) -> cython.void:
    for i in range(count):
        out[i] = NAN if scale_status[i] else fabs(error[i])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_scaled_squared_error(
    error: p_double, scale_status: p_double, out: p_double, count: Py_ssize_t, _: double
) -> cython.void:
    for i in range(count):
        out[i] = NAN if scale_status[i] else error[i] * error[i]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def match_scale_status(
    _: p_double, scale_status: p_double, out: p_double, count: Py_ssize_t, expected_status: double
) -> cython.void:
    for i in range(count):
        out[i] = scale_status[i] == expected_status


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def copy_loss(loss: p_double, _other: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    for i in range(count):
        out[i] = loss[i]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_coverage(
    _width: p_double, outside_distance: p_double, out: p_double, count: Py_ssize_t, _: double
) -> cython.void:
    for i in range(count):
        out[i] = outside_distance[i] == 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_width(width: p_double, _distance: p_double, out: p_double, count: Py_ssize_t, _: double) -> cython.void:
    """An interval whose lower bound exceeds its upper bound has width 0."""
    for i in range(count):
        out[i] = max(width[i], 0)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_interval_score(
    width: p_double, outside_distance: p_double, out: p_double, count: Py_ssize_t, level: double
) -> cython.void:
    for i in range(count):
        out[i] = width[i] + 2 / (1 - level) * outside_distance[i]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_skill(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return 1 - state[offsets.first_term] / get_nonzero_square_sum(state, offsets.second_term)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_crps(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return 2 * compute_term_mean(state, offsets)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_wql(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return 2 * compute_term_ratio(state, offsets)


def create_baseline_terms(term: Term) -> tuple[Term, Term]:
    return term, replace(term, name=f"baseline_{term.name}", input_pair="baseline")


def create_scaled_terms(name: str, address: int) -> tuple[Term, ...]:
    """Return the scaled error of metric `name`, and terms that count the rows without a scale, for `why()`."""
    counter = Term(f"{name}_fault", get_kernel_address(match_scale_status), input_pair=name)
    return (
        Term(name, address, has_domain=True, input_pair=name),
        replace(counter, parameter=NO_HISTORY, undefined_reason=NO_HISTORY_REASON),
        replace(counter, parameter=SHORT_HISTORY, undefined_reason=SHORT_HISTORY_REASON),
    )


def create_interval_metric(
    name: str, title: str, definition: str, address: int, bigger_is_better: bool | None = False
) -> Metric:
    terms = (Term(name, address, is_parameterized=True, input_pair="interval"),)
    level = Parameter("LEVEL", "between 0 and 1", lambda level: 0 < level < 1)
    return Metric(name, title, definition, MEAN_OF_TERM, terms, bigger_is_better=bigger_is_better, parameter=level)


MEAN_PINBALL = Term("mean_pinball", get_kernel_address(copy_loss), input_pair="quantiles")
NO_HISTORY_REASON = "a series has no history, or no scale"
SHORT_HISTORY_REASON = "a series' history has no two values that are a season apart"
ZERO_BASELINE_ERROR_REASON = "the baseline has no error"
ZERO_SCALE_REASON = "a series' scale is 0, as its history never changes from one season to the next"

METRICS = [
    Metric(
        "skill",
        "share of a baseline's squared error that is avoided",
        "1 − MSE / the baseline's MSE",
        get_formula_address(compute_skill),
        terms=create_baseline_terms(SQUARED_ERROR),
        undefined_reason=ZERO_BASELINE_ERROR_REASON,
        bigger_is_better=True,
    ),
    Metric(
        "relative_mae",
        "MAE beside a baseline's",
        "MAE / the baseline's MAE",
        RATIO_OF_TERMS,
        terms=create_baseline_terms(ABSOLUTE_ERROR),
        undefined_reason=ZERO_BASELINE_ERROR_REASON,
    ),
    Metric(
        "mase",
        "mean absolute scaled error",
        "mean of |e| / scale",
        MEAN_OF_TERM,
        terms=create_scaled_terms("mase", get_kernel_address(compute_scaled_absolute_error)),
        undefined_reason=ZERO_SCALE_REASON,
    ),
    Metric(
        "rmsse",
        "root mean squared scaled error",
        "√(mean of (e / scale)²)",
        ROOT_MEAN_OF_TERM,
        terms=create_scaled_terms("rmsse", get_kernel_address(compute_scaled_squared_error)),
        undefined_reason=ZERO_SCALE_REASON,
    ),
    Metric(
        "mean_pinball",
        "quantile loss of several quantiles; also pinball",
        "mean of each one's pinball loss",
        MEAN_OF_TERM,
        terms=(MEAN_PINBALL,),
    ),
    Metric(
        "wql",
        "weighted quantile loss",
        "2·pinball / mean of |y|",
        get_formula_address(compute_wql),
        terms=(MEAN_PINBALL, ABSOLUTE_TRUE),
        undefined_reason="the target is always 0",
    ),
    Metric(
        "crps",
        "continuous ranked probability score, from quantiles",
        "2·pinball",
        get_formula_address(compute_crps),
        terms=(MEAN_PINBALL,),
    ),
    create_interval_metric(
        "coverage",
        "share of rows in a central interval",
        "mean of [low ≤ y ≤ high]",
        get_kernel_address(compute_coverage),
        bigger_is_better=None,
    ),
    create_interval_metric(
        "width", "width of a central interval", "mean of max(high − low, 0)", get_kernel_address(compute_width)
    ),
    create_interval_metric(
        "interval_score",
        "Winkler's score of a central interval",
        "mean of high − low + 2·(how far y is outside) / (1 − level)",
        get_kernel_address(compute_interval_score),
    ),
]
# The definition of `pinball:ALPHA` when `quantiles` is set.
PINBALL_OF_QUANTILE = Metric(
    "pinball",
    "quantile loss of one of several quantiles",
    "mean of max(α·e, (α − 1)·e)",
    MEAN_OF_TERM,
    terms=(replace(PINBALL, name="quantile_pinball", input_pair="quantile"),),
    parameter=Parameter("ALPHA", *UNIT_INTERVAL_RULE),
)

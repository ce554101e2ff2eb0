# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Formula helpers shared by several metric families."""

import cython
from cython import Py_ssize_t, double, p_double, pointer
from cython.cimports.libc.float import DBL_MIN
from cython.cimports.libc.math import NAN, expm1, fabs, sqrt
from cython.cimports.streamscore._aggregates.structs import COUNT, M2, MEAN, WEIGHT, FieldOffsets, Formula, RowFunction


@cython.cfunc
def get_kernel_address(function: RowFunction) -> object:
    """Return the address of `function` for `Term.address`. The parameter type checks its signature."""
    return cython.cast(cython.size_t, function)


@cython.cfunc
def get_formula_address(function: Formula) -> object:
    """Return the address of `function` for `Metric.formula`."""
    return cython.cast(cython.size_t, function)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_term_mean(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return state[offsets.first_term] / state[WEIGHT]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_term_ratio(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return state[offsets.first_term] / state[offsets.second_term] if state[offsets.second_term] else NAN


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_term_root_mean(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return sqrt(get_squared_error_sum(state, offsets) / state[WEIGHT])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_squared_error_sum(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    """Return the first term's sum of squares, or NaN if it underflowed. With decay, a tiny sum is valid."""
    total: double = state[offsets.first_term]
    underflowed: cython.bint = total < (state[COUNT] + state[WEIGHT]) * DBL_MIN and total > 0
    return NAN if underflowed and not offsets.decay_rate else total


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_nonzero_mean(state: p_double, offset: Py_ssize_t) -> double:
    """Return the mean at `offset` for use as a divisor, or NaN if it is 0 or under 1e-9 standard deviations."""
    mean: double = state[offset + MEAN]
    return mean if 1e18 * mean * mean * state[WEIGHT] >= state[offset + M2] and fabs(mean) > 0 else NAN


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_nonzero_square_sum(state: p_double, offset: Py_ssize_t) -> double:
    """Return the sum of squares at `offset` for use as a divisor, or NaN if it is 0 or its terms underflowed."""
    return state[offset] if state[offset] >= state[COUNT] * DBL_MIN else NAN


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_correlation(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    """Return the correlation of y_true and y_pred. Rounding can put it slightly outside [−1, 1]."""
    y_norm: double = sqrt(get_nonzero_square_sum(state, offsets.y + M2))
    p_norm: double = sqrt(get_nonzero_square_sum(state, offsets.p + M2))
    return state[offsets.cross] / y_norm / p_norm


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_degrees_of_freedom(state: p_double, offsets: pointer[FieldOffsets], used_count: double) -> double:
    """Return the row count minus `used_count`, or NaN unless positive. A decayed row counts as its decay factor."""
    rate: double = offsets.decay_rate
    row_count: double = expm1(-rate * state[COUNT]) / expm1(-rate) if rate else state[COUNT]
    return row_count - used_count if row_count > used_count else NAN


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_term_value(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return state[offsets.first_term]


TERM_VALUE = get_formula_address(get_term_value)
MEAN_OF_TERM = get_formula_address(compute_term_mean)
ROOT_MEAN_OF_TERM = get_formula_address(compute_term_root_mean)
RATIO_OF_TERMS = get_formula_address(compute_term_ratio)

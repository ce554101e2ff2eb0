# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Hydrology metrics, computed from the terms of other metrics."""

import cython
from cython import double, p_double, pointer
from cython.cimports.streamscore._aggregates.formulas import (
    compute_correlation,
    compute_term_mean,
    compute_term_root_mean,
    get_formula_address,
    get_nonzero_mean,
    get_nonzero_square_sum,
)
from cython.cimports.streamscore._aggregates.structs import M2, MEAN, WEIGHT, FieldOffsets

from streamscore._aggregates.definitions import ExternalMetricNames, Metric
from streamscore._metrics.errors import SIGNED_ERROR, SQUARED_ERROR
from streamscore._metrics.variance import MAX_NEGATED_TRUE, MAX_TRUE, create_tss_metric


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_nnse(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return 1 / (1 + state[offsets.first_term] / get_nonzero_square_sum(state, offsets.y + M2))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_overall_index(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    half_range: double = state[offsets.second_term] / 2 + state[offsets.third_term] / 2  # the range itself can overflow
    unexplained_fraction: double = state[offsets.first_term] / get_nonzero_square_sum(state, offsets.y + M2)
    return 1 - (unexplained_fraction + compute_term_root_mean(state, offsets) / half_range / 2) / 2


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_volume_ratio(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return state[offsets.p + MEAN] / get_nonzero_mean(state, offsets.y)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_residual_mass(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return compute_term_mean(state, offsets) / get_nonzero_mean(state, offsets.y)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_covariance(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return state[offsets.cross] / state[WEIGHT]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_pearson_squared(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    r: double = compute_correlation(state, offsets)
    return 1 if r * r > 1 else r * r


METRICS = [
    create_tss_metric(
        "nnse",
        "normalised Nash–Sutcliffe efficiency",
        "1 / (2 − nse)",
        get_formula_address(compute_nnse),
        bigger_is_better=True,
        worst_magnitude=0,
        external_names=ExternalMetricNames(permetrics="NNSE"),
    ),
    create_tss_metric(
        "overall_index",
        "overall index of model performance",
        "(1 − nrmse:range + nse) / 2",
        get_formula_address(compute_overall_index),
        terms=(SQUARED_ERROR, MAX_TRUE, MAX_NEGATED_TRUE),
        bigger_is_better=True,
        external_names=ExternalMetricNames(permetrics="OI"),
    ),
    Metric(
        "volume_ratio",
        "total prediction over total target",
        "p̄ / ȳ",
        get_formula_address(compute_volume_ratio),
        moments=("true", "pred"),
        undefined_reason="the target's mean is 0",
        bigger_is_better=None,
        target=1.0,
        external_names=ExternalMetricNames(permetrics="DRV"),
    ),
    Metric(
        "residual_mass",
        "bias as a fraction of the target's mean",
        "(p̄ − ȳ) / ȳ",
        get_formula_address(compute_residual_mass),
        terms=(SIGNED_ERROR,),
        moments=("true",),
        undefined_reason="the target's mean is 0",
        bigger_is_better=None,
        external_names=ExternalMetricNames(permetrics="CRM"),
    ),
    Metric(
        "covariance",
        "covariance of target and prediction",
        "cov(y, p)",
        get_formula_address(compute_covariance),
        moments=("cross",),
        bigger_is_better=None,
        target=None,
        external_names=ExternalMetricNames(permetrics="COV"),
    ),
    Metric(
        "pearson_squared",
        "square of Pearson's correlation",
        "r²",
        get_formula_address(compute_pearson_squared),
        moments=("cross",),
        undefined_reason="the target or the prediction is constant",
        bigger_is_better=True,
        worst_magnitude=0,
        external_names=ExternalMetricNames(permetrics="R2S"),
    ),
]

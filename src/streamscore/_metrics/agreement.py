# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Metrics built on the correlation of target and prediction."""

import cython
from cython import bint, double, p_double, pointer
from cython.cimports.libc.float import DBL_MIN
from cython.cimports.libc.math import NAN, hypot, sqrt
from cython.cimports.streamscore._aggregates.formulas import compute_correlation, get_formula_address, get_nonzero_mean
from cython.cimports.streamscore._aggregates.structs import COUNT, M2, MEAN, FieldOffsets

from streamscore._aggregates.definitions import ExternalMetricNames, Metric
from streamscore._metrics.errors import SQUARED_ERROR


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def clip_correlation(r: double) -> double:
    """Clip `r` to [−1, 1], which rounding error can exceed."""
    return 1 if r > 1 else -1 if r < -1 else r


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_pearson(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return clip_correlation(compute_correlation(state, offsets))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_concordance(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    """Use m2(y) + m2(p) + W·(ȳ − p̄)² = SSE + 2·cross as the denominator, which avoids subtracting the means."""
    half_cross: double = state[offsets.cross] / 2
    quarter_denominator: double = half_cross + state[offsets.first_term] / 4  # the full denominator can overflow
    if quarter_denominator >= state[COUNT] * DBL_MIN:
        return clip_correlation(half_cross / quarter_denominator)
    return NAN


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_kling_gupta(state: p_double, offsets: pointer[FieldOffsets], use_relative_variability: bint) -> double:
    variability: double = sqrt(state[offsets.p + M2]) / sqrt(state[offsets.y + M2])
    pred_mean: double = get_nonzero_mean(state, offsets.p) if use_relative_variability else state[offsets.p + MEAN]
    bias: double = pred_mean / get_nonzero_mean(state, offsets.y)
    distance: double = hypot(bias - 1, (variability / bias if use_relative_variability else variability) - 1)
    return 1 - hypot(compute_pearson(state, offsets) - 1, distance) if distance - distance == 0 else NAN


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_kge(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return compute_kling_gupta(state, offsets, False)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_kge2012(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return compute_kling_gupta(state, offsets, True)


METRICS = [
    Metric(
        "pearson",
        "Pearson's correlation",
        "r = cov(y, p) / (σ(y)·σ(p))",
        get_formula_address(compute_pearson),
        moments=("cross",),
        undefined_reason="the target or the prediction is constant",
        bigger_is_better=True,
        worst_magnitude=1,
        external_names=ExternalMetricNames(torchmetrics="PearsonCorrCoef", permetrics="PCC"),
    ),
    Metric(
        "concordance",
        "Lin's concordance correlation",
        "2·cov(y, p) / (σ²(y) + σ²(p) + (ȳ − p̄)²)",
        get_formula_address(compute_concordance),
        terms=(SQUARED_ERROR,),
        moments=("cross",),
        undefined_reason="the target and the prediction are the same constant",
        bigger_is_better=True,
        worst_magnitude=1,
        external_names=ExternalMetricNames(torchmetrics="ConcordanceCorrCoef"),
    ),
    Metric(
        "kge",
        "Kling–Gupta efficiency, 2009",
        "1 − ‖(r, σ(p)/σ(y), p̄/ȳ) − 1‖",
        get_formula_address(compute_kge),
        moments=("cross",),
        undefined_reason="the target or the prediction is constant, or the target's mean is 0",
        bigger_is_better=True,
    ),
    Metric(
        "kge2012",
        "Kling–Gupta efficiency, 2012",
        "1 − ‖(r, (σ(p)/p̄)/(σ(y)/ȳ), p̄/ȳ) − 1‖",
        get_formula_address(compute_kge2012),
        moments=("cross",),
        undefined_reason="the target or the prediction is constant or has a mean of 0",
        bigger_is_better=True,
        external_names=ExternalMetricNames(permetrics="KGE"),
    ),
]

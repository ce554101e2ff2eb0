# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The means of the target and of the prediction, which show calibration when the rows are binned."""

import cython
from cython import double, p_double, pointer
from cython.cimports.streamscore._aggregates.formulas import get_formula_address
from cython.cimports.streamscore._aggregates.structs import MEAN, FieldOffsets

from streamscore._aggregates.definitions import Metric


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_true_mean(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return state[offsets.y + MEAN]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def get_pred_mean(state: p_double, offsets: pointer[FieldOffsets]) -> double:
    return state[offsets.p + MEAN]


METRICS = [
    Metric(
        "mean_true",
        "mean of the target",
        "ȳ",
        get_formula_address(get_true_mean),
        moments=("true",),
        bigger_is_better=None,
        target=None,
    ),
    Metric(
        "mean_pred",
        "mean of the prediction",
        "p̄",
        get_formula_address(get_pred_mean),
        moments=("pred",),
        bigger_is_better=None,
        target=None,
    ),
]

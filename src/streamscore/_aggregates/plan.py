# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Selects the aggregates that a set of metrics requires, and evaluates the metrics on moment states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cython
import numpy as np
from cython import Py_ssize_t, double, p_double, pointer
from cython.cimports import numpy as cnp
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free
from cython.cimports.libc.float import DBL_MIN
from cython.cimports.libc.math import NAN, fabs, isfinite
from cython.cimports.streamscore._aggregates.formulas import compute_degrees_of_freedom
from cython.cimports.streamscore._aggregates.moment_aggregate import merge_state_sequence
from cython.cimports.streamscore._aggregates.moments import has_domain_marker, is_valid_state
from cython.cimports.streamscore._aggregates.structs import (
    COUNT,
    SKIPPED,
    WEIGHT,
    FieldOffsets,
    Formula,
    MetricEvaluator,
)

from streamscore._aggregates import undefined_reasons
from streamscore._aggregates.definitions import Metric
from streamscore._aggregates.jackknife_blocks import JackknifeBlocks
from streamscore._aggregates.loss_moments import get_loss_labels
from streamscore._aggregates.quantile_sketch import QuantileSketch
from streamscore._aggregates.registry import AGGREGATE_TYPES
from streamscore._aggregates.settings import Settings
from streamscore._aggregates.state_schema import VARIABLES
from streamscore._conversion.arrays import Floats, Integers
from streamscore._conversion.errors import SumOverflowError

if TYPE_CHECKING:  # mypy cannot follow a cimport; the compiler takes this name from plan.pxd
    from streamscore._aggregates.state_schema import StateSchema

MIN_TOTAL_WEIGHT = cython.declare(double, undefined_reasons.MIN_TOTAL_WEIGHT)


@cython.final
@cython.cclass
class AggregationPlan(StateSchema):
    """The immutable state layout, aggregates and formulas for a set of metrics."""

    def __init__(self, metrics: dict[str, Metric], settings: Settings) -> None:
        StateSchema.__init__(self, metrics, settings)
        self.identity = (frozenset([metric.identity for metric in metrics.values()]), settings)
        self.header = {"metrics": tuple(metrics), "settings": settings.get_non_defaults(), "fields": self.fields}
        self.custom_metrics = tuple([metric for metric in metrics.values() if metric.is_custom])
        self.requested_metrics = tuple([metric if metric.is_custom else name for name, metric in metrics.items()])
        ranking_names = [name for name, metric in metrics.items() if metric.identity == settings.ranked_by]
        self.ranking_metric = ranking_names[0] if ranking_names else None

        aggregates = self.aggregates = tuple([cls(self) for cls in AGGREGATE_TYPES if cls.is_required(self)])
        self.lead_index = max([i for i, aggregate in enumerate(aggregates) if aggregate.updates_moments])
        self.is_order_dependent = any([aggregate.is_order_dependent for aggregate in aggregates])
        self.needs_finalize = any([aggregate.needs_finalize for aggregate in aggregates])
        self.supports_row_updates = all([aggregate.supports_row_updates for aggregate in aggregates])
        self.has_only_moments = len(aggregates) == 1
        self.has_sketch, self.has_jackknife = QuantileSketch.is_required(self), JackknifeBlocks.is_required(self)
        self.losses = get_loss_labels(self)

        self.metric_indices: dict[object, int] = {name: i for i, name in enumerate(metrics)}
        buffer = PyMem_Calloc(len(metrics), cython.sizeof(MetricEvaluator))
        self.evaluators = cython.cast(pointer[MetricEvaluator], buffer)
        if self.evaluators == cython.NULL:
            raise MemoryError
        for i, metric in enumerate(metrics.values()):
            self.evaluators[i].formula = cython.cast(Formula, cython.cast(cython.size_t, metric.formula))
            self.evaluators[i].offsets = compute_field_offsets(metric, self.fields, settings)

    def __dealloc__(self) -> None:
        PyMem_Free(self.evaluators)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def get_metric_index(self, name: object) -> Py_ssize_t:
        if name is None and len(self.metric_indices) == 1:
            return 0
        index = self.metric_indices.get(name)
        if index is None and isinstance(name, str):
            index = self.metric_indices.get(name.strip().lower())
        if index is None:
            problem = "a metric name is required" if name is None else f"{name!r} was not requested"
            raise ValueError(f"{problem}; this accumulator has {', '.join(self.metrics)}")
        return index

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_formula(self, metric_index: Py_ssize_t, state: p_double) -> double:
        evaluator: pointer[MetricEvaluator] = self.evaluators + metric_index
        return evaluator.formula(state, cython.address(evaluator.offsets))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_state(self, metric_index: Py_ssize_t, state: p_double) -> double:
        value: double = 0
        self.evaluate_states(metric_index, state, 0, 1, cython.address(value), 0)
        return value

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_states(
        self,
        metric_index: Py_ssize_t,
        states: p_double,
        step: Py_ssize_t,
        count: Py_ssize_t,
        out: p_double,
        stride: Py_ssize_t,
    ) -> cython.void:
        """Evaluate one metric on `count` states, `step` states apart. Write value i, or NaN, to `out[i * stride]`."""
        formula, offsets = self.evaluators[metric_index].formula, cython.address(self.evaluators[metric_index].offsets)
        step *= self.layout.width
        for i in range(count):
            state: p_double = states + i * step
            value: double = formula(state, offsets)
            has_sufficient_weight: cython.bint = state[WEIGHT] >= MIN_TOTAL_WEIGHT or (
                state[COUNT] and min(state[WEIGHT], fabs(state[offsets.first_term])) >= state[COUNT] * DBL_MIN
            )
            out[i * stride] = value if has_sufficient_weight and isfinite(value) else NAN
        for i in range(count if self.layout.has_domain_markers else 0):
            state = states + i * step
            if has_domain_marker(state + offsets.first_term) or has_domain_marker(state + offsets.second_term):
                out[i * stride] = NAN

    @cython.ccall
    def check_mergeable(self, other: AggregationPlan) -> object:
        if other is self or other.identity == self.identity:
            return None
        for name, own_value, other_value in zip(Settings._fields, self.settings, other.settings, strict=True):
            if own_value != other_value:
                raise ValueError(f"cannot merge different settings: {name}={own_value!r} and {name}={other_value!r}")
        raise ValueError(f"cannot merge different metrics: {list(self.metrics)} and {list(other.metrics)}")

    def get_aggregate_index(self, aggregate_type: type) -> int:
        """Return the index in `aggregates` of the instance of `aggregate_type`."""
        return [type(aggregate) for aggregate in self.aggregates].index(aggregate_type)

    def resolve_metric_name(self, name: object) -> str:
        """Return the key in `metrics` that `name` resolves to."""
        return list(self.metrics)[self.get_metric_index(name)]

    def create_empty(self, *shape: int) -> Floats:
        """Return an array of empty states with the given `shape`."""
        return np.zeros((*shape, self.layout.width))

    def compute_values(self, name: object, states: Floats, out: Floats | None = None) -> Floats:
        """Evaluate metric `name` on each state in `states`. Releases the GIL if `out` is given."""
        metric_index: Py_ssize_t = self.get_metric_index(name)
        values = np.empty(states.shape[:-1]) if out is None else out
        count: Py_ssize_t = values.size
        if states.shape[-1] != self.layout.width or states.size != count * self.layout.width:
            raise ValueError(f"expected {count} states of width {self.layout.width}, got shape {states.shape}")
        source, target = get_double_pointer(states), get_double_pointer(values)
        if out is None:
            self.evaluate_states(metric_index, source, 1, count, target, 1)
        else:
            with cython.nogil:
                self.evaluate_states(metric_index, source, 1, count, target, 1)
        return values

    def get_undefined_reason(self, name: object, state: Floats) -> str | None:
        """Return the reason that metric `name` is undefined for `state`, or None if it is defined."""
        metric_index: Py_ssize_t = self.get_metric_index(name)
        offsets: pointer[FieldOffsets] = cython.address(self.evaluators[metric_index].offsets)
        metric = list(self.metrics.values())[metric_index]
        data = get_double_pointer(state)
        if isfinite(self.evaluate_state(metric_index, data)):
            return None
        if not state[COUNT]:
            return "every row was skipped" if state[SKIPPED] else "there are no rows"
        if metric.needs_features and not compute_degrees_of_freedom(data, offsets, offsets.coefficient_count) > 0:
            return f"it needs more rows than fitted coefficients ({offsets.coefficient_count:.0f})"
        fields = dict(zip(self.fields, state.tolist(), strict=True))
        return undefined_reasons.explain_undefined(metric, fields, self.evaluate_formula(metric_index, data))

    def get_undefined_reasons(self, name: object, states: Floats, indices: Integers) -> list[str | None]:
        """Return the undefined reason for each flat index in `indices`. Single-row states share one computed reason."""
        states = states.reshape(-1, self.layout.width)[indices]
        is_in_normal_range = np.all((states == 0) | (np.abs(states) > 1e-100) & (np.abs(states) < 1e100), axis=1)
        single_rows = np.flatnonzero(is_in_normal_range & (states[:, COUNT] == 1))
        shared_reason = self.get_undefined_reason(name, states[single_rows[0]]) if len(single_rows) else None
        messages = np.full(len(states), shared_reason, object)
        for i in np.setdiff1d(np.arange(len(states)), single_rows, assume_unique=True).tolist():
            messages[i] = self.get_undefined_reason(name, states[i])
        return messages.tolist()

    def are_valid_states(self, states: Floats) -> bool:
        """Return whether all the deserialized `states` are valid."""
        for i in range(cnp.PyArray_SIZE(states) // self.layout.width):
            if not is_valid_state(cython.address(self.layout), get_double_pointer(states) + i * self.layout.width):
                return False
        return True

    def merge_states(self, states: Floats | Sequence[Floats]) -> Floats:
        """Merge a sequence of equally shaped state arrays, elementwise and in order."""
        states = np.ascontiguousarray(states)
        total = self.create_empty(*states.shape[1:-1])
        if states.shape[1:] != total.shape:
            raise ValueError(f"expected states of width {self.layout.width}, got shape {states.shape}")
        layout, source, target = cython.address(self.layout), get_double_pointer(states), get_double_pointer(total)
        size: Py_ssize_t = total.size
        for i in range(cython.cast(Py_ssize_t, len(states))):
            if not merge_state_sequence(layout, target, source + i * size, size):
                raise SumOverflowError()
        return total


@cython.cfunc
def get_double_pointer(array: object) -> p_double:
    if not (cnp.PyArray_Check(array) and cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE and cnp.PyArray_ISCARRAY_RO(array)):
        raise TypeError("states must be a contiguous float64 array")
    return cython.cast(p_double, cnp.PyArray_DATA(array))


@cython.cfunc
def compute_field_offsets(metric: Metric, fields: tuple[str, ...], settings: Settings) -> FieldOffsets:
    offsets = {name: i for i, name in enumerate(fields)}
    term_offsets = {i: offsets[term.label] for i, term in enumerate(metric.terms)}
    y, p, e = [offsets.get(f"mean:{name}", 0) for name in VARIABLES]
    return FieldOffsets(
        first_term=term_offsets.get(0, 0),
        second_term=term_offsets.get(1, 0),
        third_term=term_offsets.get(2, 0),
        y=y,
        p=p,
        e=e,
        cross=offsets.get("cross", 0),
        parameter=metric.value,
        coefficient_count=(settings.n_features or 0) + settings.intercept,
        decay_rate=settings.decay_rate,
        intercept=settings.intercept,
    )

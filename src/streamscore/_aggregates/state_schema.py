# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Derives the fields and the layout of the moment state that a set of metrics requires."""

from __future__ import annotations

import cython
from cython import Py_ssize_t
from cython.cimports.libc.math import exp, expm1
from cython.cimports.streamscore._aggregates.structs import MAX_TERMS, RowFunction, StateLayout
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS

from streamscore._aggregates.definitions import Metric, Term
from streamscore._aggregates.settings import Settings
from streamscore._conversion.arrays import Floats

VARIABLES = ("true", "pred", "error")


@cython.cclass
class StateSchema:
    """The metrics and settings of a scorer, and the terms, field names and layout that follow from them."""

    def __init__(self, metrics: dict[str, Metric], settings: Settings) -> None:
        # Sorting makes the layout independent of the order in which the metrics were named.
        terms_by_label = {term.label: term for metric in metrics.values() for term in metric.terms}
        terms = sorted(terms_by_label.values(), key=lambda term: (term.is_maximum, term.label))
        if len(terms) > MAX_TERMS:
            raise ValueError(f"an accumulator supports at most {MAX_TERMS} terms, but metrics requires {len(terms)}")
        moments = {name for metric in metrics.values() for name in metric.moments}
        if "cross" in moments:
            moments |= {"true", "pred"}
        self.metrics, self.settings, self.terms = metrics, settings, tuple(terms)
        self.fields = build_field_names(terms, moments)
        self.layout = build_layout(terms, moments, self.fields, settings)

    def get_field(self, states: Floats, name: str) -> Floats:
        """Return field `name` of each state in `states`."""
        return states[..., self.fields.index(name)]


def build_field_names(terms: list[Term], moments: set[str]) -> tuple[str, ...]:
    """Return the name of each field of a state. These names are part of the saved format."""
    compensated_names = ["weight", *[term.label for term in terms if not term.is_maximum]]
    compensated_names += [f"{moment}:{name}" for name in VARIABLES if name in moments for moment in ("mean", "spread")]
    compensated_names += ["cross"] * ("cross" in moments)
    compensated_fields = [name + suffix for name in compensated_names for suffix in ("", "+")]
    return ("count", "skipped", *compensated_fields, *[term.label for term in terms if term.is_maximum])


@cython.cfunc
def build_layout(terms: list[Term], moments: set[str], fields: tuple[str, ...], settings: Settings) -> StateLayout:
    layout = cython.declare(StateLayout)
    sums = [term for term in terms if not term.is_maximum]
    variables = [VARIABLES.index(name) for name in VARIABLES if name in moments]
    layout.width, layout.term_count, layout.sum_count = len(fields), len(terms), len(sums)
    layout.moments, layout.moment_count = fields.index("weight") + 2 + 2 * len(sums), len(variables)
    layout.cross = fields.index("cross") if "cross" in moments else 0
    layout.maxima = len(fields) - (len(terms) - len(sums))
    layout.skip_missing = settings.missing == "skip"
    layout.is_comparison = settings.ranked_by is not None
    layout.propagates_non_finite = any([term.propagates_non_finite for term in sums])
    for i, variable in enumerate(variables):
        layout.variables[i] = variable
    for i, term in enumerate(terms):
        layout.terms[i].function = cython.cast(RowFunction, cython.cast(cython.size_t, term.address))
        layout.terms[i].has_domain, layout.terms[i].is_square = term.has_domain, term.is_square
        layout.terms[i].is_sketched = term.is_sketched
        layout.terms[i].parameter = term.parameter or 0
        layout.terms[i].callback = cython.cast(cython.p_void, term.callback) if term.callback else cython.NULL

    finite_fields = ["weight", *[term.label for term in terms if not term.has_domain]]
    finite_fields += [name for name in fields if name.startswith(("spread:", "cross")) and not name.endswith("+")]
    layout.finite_offset_count = len(finite_fields)
    for i, name in enumerate(finite_fields):
        layout.finite_offsets[i] = fields.index(name)

    layout.decay_rate = settings.decay_rate
    layout.has_domain_markers = layout.decay_rate > 0 and any([term.has_domain for term in sums])
    layout.row_decay_fraction = -expm1(-layout.decay_rate)
    row: Py_ssize_t
    for row in range(BLOCK_ROWS if layout.decay_rate else 0):
        layout.decay[row] = exp(-layout.decay_rate * (BLOCK_ROWS - 1 - row))
    return layout

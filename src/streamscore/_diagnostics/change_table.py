"""Attributes the change of the ranking metric between two states to slices."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Floats
from streamscore._conversion.column_names import normalize_name
from streamscore._diagnostics.design_effects import estimate_design_effects
from streamscore._diagnostics.slice_search import SliceSearch
from streamscore._diagnostics.slice_selection import find_slices
from streamscore._diagnostics.slice_sums import LossMoments, SliceSums, format_slice
from streamscore._diagnostics.slice_tables import compute_metric, create_table, find_undefined_models, has_root
from streamscore._diagnostics.slice_tests import score_change
from streamscore._diagnostics.state import DiagnosticState
from streamscore._results.table import Table

_FLOAT_COLUMNS = ("share", "share_was", "value", "value_was", "mix_effect", "error_effect", "change_fraction")


class OverallChange(NamedTuple):
    model: str
    value: float
    value_was: float
    sums: SliceSums  # of the current state and of the reference
    series: tuple[int, int]  # the index of the model in each


def match_models(state: DiagnosticState, reference: DiagnosticState) -> dict[int, int]:
    """Map the index of each model that both states have to that in `reference`. Two single models always match."""
    layout, other = state.layout, reference.layout
    layout.check_same_features(other, "compare")
    metrics = [side.slices.plan.metrics[side.layout.metric].identity for side in (state, reference)]
    if metrics[0] != metrics[1] or layout.is_weighted != other.is_weighted:
        raise ValueError(f"both diagnostics must rank by one metric, and both have weights or neither; got {metrics}")
    if not layout.features:
        raise ValueError("the diagnostics have no features; name some with features= (--features)")
    indices = {normalize_name(model): index for index, model in enumerate(other.models)}
    pairs = {index: indices[name] for index, name in enumerate(map(normalize_name, layout.models)) if name in indices}
    if not pairs and len(layout.models) + len(other.models) > 2:
        raise ValueError(f"the reference has none of the models {list(layout.models)}, only {list(other.models)}")
    return pairs or {0: 0}


def compute_overall_changes(state: DiagnosticState, reference: DiagnosticState) -> list[OverallChange]:
    changes = []
    for index, reference_index in match_models(state, reference).items():
        sums = SliceSums([(state, index), (reference, reference_index)])
        value, value_was = (compute_metric(state, total) for total in sums.get_table([0]).sum(axis=2))
        changes.append(OverallChange(state.layout.models[index], value, value_was, sums, (index, reference_index)))
    return changes


@np.errstate(all="ignore")
def build_change_table(state: DiagnosticState, reference: DiagnosticState, top: int) -> Table:
    layout, changes = state.layout, compute_overall_changes(state, reference)
    undefined = find_undefined_models(state) | find_undefined_models(reference)
    # Two periods differ in their times by construction, so those explain nothing.
    time_name = normalize_name(layout.time_column or "")
    features = [
        index
        for index, feature in enumerate(layout.features)
        if feature.kind != "time" and normalize_name(feature.name) != time_name
    ]
    rows, notes = [], list(undefined.values())
    for model, value, value_was, sums, series in () if undefined else changes:
        effects = list(map(np.maximum, *map(estimate_design_effects, (state, reference), series)))
        test = functools.partial(score_change, np.sign(value - value_was))
        # √a − √b = (a − b) / (√a + √b), so the effects on a mean scale to those on its root.
        scale, model_rows = value + value_was if has_root(state) else 1, []
        for _, conditions, _ in find_slices(top, SliceSearch(sums, test, effects, features, 2 * len(changes))):
            inside, outside = sums.split_rows(conditions)
            shares, mix_effect, error_effect = _split_change(inside, outside)
            values = [compute_metric(state, state_sums) for state_sums in inside]
            effect_values = mix_effect / scale, error_effect / scale
            fraction = sum(effect_values) / (value - value_was)
            model_rows.append(
                (format_slice(layout, conditions), model, *inside[:, 0], *shares, *values, *effect_values, fraction)
            )
        rows += sorted(model_rows, key=operator.itemgetter(-1), reverse=True)
        conclusion = "" if model_rows else " No slice accounts for that more than the other rows do."
        notes.append(f"The {layout.metric} of {model} went from {value_was:.6g} to {value:.6g}.{conclusion}")
    columns = {"slice": object, "pred": object, "n": int, "n_was": int} | dict.fromkeys(_FLOAT_COLUMNS, float)
    table = create_table(rows, columns, notes)
    table.hidden_columns = {"n", "n_was"}
    return table


def _split_change(inside_sums: Floats, outside_sums: Floats) -> tuple[Floats, float, float]:
    """Return the slice's share of the weight in each state, and the effects of its mix and its error on the mean loss.

    These two and the error effect of the other rows add up to the whole change (Kitagawa, 1955).
    """
    inside, outside = (LossMoments.from_sums(sums.T) for sums in (inside_sums, outside_sums))
    shares = inside.weight / (inside.weight + outside.weight)
    # Where one state has no such rows, their loss is taken as unchanged.
    means, rest_means = (np.where(np.isnan(side.mean), side.mean[::-1], side.mean) for side in (inside, outside))
    return shares, (shares[0] - shares[1]) * (means - rest_means).mean(), shares.mean() * (means[0] - means[1])

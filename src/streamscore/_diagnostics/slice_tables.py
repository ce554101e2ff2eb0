"""Builds the tables of slices: every value of each feature, the weak slices, and the differences between models."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamscore._conversion.arrays import Array, Floats
from streamscore._diagnostics.design_effects import estimate_design_effects
from streamscore._diagnostics.layout import DiagnosticLayout
from streamscore._diagnostics.slice_search import SliceSearch
from streamscore._diagnostics.slice_selection import find_slices
from streamscore._diagnostics.slice_sums import LossMoments, SliceSums, format_slice
from streamscore._diagnostics.slice_tests import score_excess_loss, score_model_difference
from streamscore._diagnostics.state import DiagnosticState
from streamscore._metrics.losses import is_root_of_mean
from streamscore._results.table import Table, replace_keys
from streamscore._results.values import build_metric_table

_MAX_LISTED_COLUMNS = 8
Row = Sequence[object]


def create_table(rows: Sequence[Row], column_types: Mapping[str, type], notes: Iterable[str] = ()) -> Table:
    """Create a table of `rows`. `column_types` maps each name to int, float or object."""
    columns: dict[str, Array] = {
        name: np.array([row[index] for row in rows], column_type)
        for index, (name, column_type) in enumerate(column_types.items())
    }
    fractions = [name for name in columns if name.endswith("fraction") or name.startswith("share")]
    return Table(columns, notes=list(notes), formats=dict.fromkeys(fractions, "%.3g"))


def describe_omitted_columns(layout: DiagnosticLayout) -> list[str]:
    notes = [] if layout.features else ["There are no features; name some with features= (--features)."]
    for reason in dict.fromkeys(reason for _, reason in layout.omitted_columns):
        names = [name for name, other_reason in layout.omitted_columns if other_reason == reason]
        unlisted = f" and {len(names) - _MAX_LISTED_COLUMNS:,} more" if len(names) > _MAX_LISTED_COLUMNS else ""
        notes.append(f"Left out as {reason}: {', '.join(names[:_MAX_LISTED_COLUMNS])}{unlisted}.")
    return notes


def build_slice_table(state: DiagnosticState) -> Table:
    layout, table = state.layout, build_metric_table(state.slices.take_snapshot())
    codes = np.array(table[table.columns[0]], np.int64)
    names = [feature.name for feature in layout.features for _ in range(feature.code_count)]
    labels = [label for feature in layout.features for label in feature.format_labels()]
    table = replace_keys(table, {"feature": np.array(names, object)[codes], "value": np.array(labels, object)[codes]})
    table.notes = tuple(describe_omitted_columns(layout))
    return table


def has_root(state: DiagnosticState) -> bool:
    """Return whether the ranking metric is the root of its mean loss."""
    return is_root_of_mean(state.slices.plan.metrics[state.layout.metric])


@np.errstate(all="ignore")
def compute_metric(state: DiagnosticState, sums: Floats) -> float:
    """Return the ranking metric of the `sums` of one state."""
    mean = LossMoments.from_sums(sums).mean
    return float(np.sqrt(mean) if has_root(state) else mean)


def find_undefined_models(state: DiagnosticState) -> dict[str, str]:
    """Return a note for each model whose ranking metric is undefined, so that no slice of it can be tested."""
    layout, slices = state.layout, build_metric_table(state.slices.take_snapshot())
    rows = np.flatnonzero(np.isnan(slices[layout.metric]) & (slices["n"] > 0)).tolist()
    models = {layout.models[row % len(layout.models)]: row for row in reversed(rows)}
    advice = "so its slices cannot be tested; put another metric first"
    return {
        model: f"The {layout.metric} of {model} is undefined because {slices.why(layout.metric, row)}, {advice}."
        for model, row in models.items()
    }


@np.errstate(all="ignore")
def build_weak_slice_table(state: DiagnosticState, top: int) -> Table:
    layout, undefined, ranked_rows = state.layout, find_undefined_models(state), []
    for index, model in enumerate(layout.models):
        if model in undefined:
            continue
        sums, effects = SliceSums([(state, index)]), estimate_design_effects(state, index)
        search = SliceSearch(sums, score_excess_loss, effects, range(len(layout.features)), len(layout.models))
        for score, conditions, _ in find_slices(top, search):
            (inside,), (outside,) = sums.split_rows(conditions)
            moments, rest = LossMoments.from_sums(inside), LossMoments.from_sums(outside)
            excess_fraction = moments.weight * (moments.mean - rest.mean) / abs(inside[1] + outside[1])
            values = compute_metric(state, inside), compute_metric(state, outside), excess_fraction
            ranked_rows.append((-score, (format_slice(layout, conditions), model, inside[0], *values)))
    rows = [row for _, row in sorted(ranked_rows)]
    columns = {"slice": object, "pred": object, "n": int, "value": float, "rest_value": float, "excess_fraction": float}
    notes = [f"value and rest_value are the {layout.metric} inside and outside of the slice."] if rows else []
    if not rows and len(undefined) < len(layout.models):
        notes.append(f"No slice has a larger {layout.metric} than chance explains.")
    return create_table(rows, columns, [*notes, *undefined.values(), *describe_omitted_columns(layout)])


@np.errstate(all="ignore")
def build_difference_table(state: DiagnosticState, top: int) -> Table:
    layout, ranked_rows = state.layout, []
    layout.check_has_model_pairs()
    undefined, features = find_undefined_models(state), range(len(layout.features))
    model_sums = [SliceSums([(state, index)]) for index in range(len(layout.models))]
    search_count = 2 * len(layout.model_pairs)
    for series, pair in enumerate(layout.model_pairs, len(layout.models)):
        if any(layout.models[index] in undefined for index in pair):
            continue
        effects = estimate_design_effects(state, series)
        searches = [
            SliceSearch(SliceSums([(state, series)], sign), score_model_difference, effects, features, search_count)
            for sign in (1, -1)
        ]
        for score, conditions, search in find_slices(top, *searches):
            worse, better = pair if search is searches[0] else pair[::-1]
            sides = zip(*(model_sums[index].split_rows(conditions) for index in (worse, better)), strict=True)
            inside, outside = ([compute_metric(state, sums[0]) for sums in side] for side in sides)
            names = format_slice(layout, conditions), layout.models[worse], layout.models[better]
            values = *inside, inside[0] - inside[1], outside[0] - outside[1]
            ranked_rows.append((-score, (*names, search.sums.split_rows(conditions)[0][0, 0], *values)))
    rows = [row for _, row in sorted(ranked_rows)[:top]]
    columns = dict.fromkeys(["slice", "worse", "better"], object) | {"n": int}
    columns |= dict.fromkeys(["worse_value", "better_value", "difference", "rest_difference"], float)
    note = f"The values are the {layout.metric}." if rows else "The models differ in no slice more than elsewhere."
    return create_table(rows, columns, [note, *undefined.values()])

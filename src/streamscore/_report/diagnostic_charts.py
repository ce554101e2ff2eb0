"""Geometry of the report's diagnostic charts. Each takes the indices of the models to draw, in the order of colors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Floats
from streamscore._diagnostics.feature_profiles import FeatureProfile, list_feature_profiles
from streamscore._diagnostics.row_tables import build_calibration_table, build_residual_table, build_worst_row_table
from streamscore._diagnostics.slice_tests import MIN_SLICE_ROWS
from streamscore._diagnostics.state import DiagnosticState
from streamscore._report.headlines import format_label, format_number
from streamscore._report.trend import Chart, Line, Tick, compute_round_ticks, format_points
from streamscore._results.table import Table

MAX_PANELS, _MAX_CATEGORIES, _CALIBRATION_BINS, _WORST_ROW_COUNT = 6, 6, 12, 10
_MAX_TICK_LABEL_LENGTH = 8  # for three labels on an axis; longer ones come in twos


class BarGroup(NamedTuple):
    label: str
    row_count: int
    values: Floats
    lengths: Floats  # relative to the longest bar of the panel


class FeaturePanel(NamedTuple):
    name: str
    chart: Chart | None  # of the ordered bins
    groups: list[BarGroup]  # the categories with the largest values, or else the other and the missing values
    unlisted_count: int


def build_feature_panels(state: DiagnosticState, models: Sequence[int]) -> list[FeaturePanel]:
    return [_build_feature_panel(profile, models) for profile in list_feature_profiles(state)[:MAX_PANELS]]


def _build_feature_panel(profile: FeatureProfile, models: Sequence[int]) -> FeaturePanel:
    feature, values = profile.feature, profile.values[list(models)]
    has_chart = feature.ordered_count > 2 and np.isfinite(values[:, : feature.ordered_count]).any()
    codes = np.flatnonzero(profile.row_counts)
    codes = codes[codes >= feature.ordered_count * has_chart]
    peaks = np.nan_to_num(values[:, codes]).max(axis=0)
    listed = codes[np.lexsort([-peaks, profile.row_counts[codes] < MIN_SLICE_ROWS])][:_MAX_CATEGORIES]
    magnitudes, labels = np.abs(np.nan_to_num(values)), feature.format_labels()
    longest = magnitudes[:, slice(None) if has_chart else listed].max(initial=0) or 1
    groups = [
        BarGroup(
            format_label(labels[code]), int(profile.row_counts[code]), values[:, code], magnitudes[:, code] / longest
        )
        for code in listed
    ]
    chart = _build_bin_chart(profile, values[:, : feature.ordered_count]) if has_chart else None
    return FeaturePanel(format_label(feature.name), chart, groups, len(codes) - len(listed))


def _build_bin_chart(profile: FeatureProfile, values: Floats) -> Chart:
    """Draw the bins at equal distances, with labels at some edges, or at some values of a discrete feature."""
    feature, texts = profile.feature, profile.feature.format_values()
    x = (np.arange(feature.bin_count) + 0.5) * 100 / feature.bin_count
    label_count = 3 if max(map(len, texts)) <= _MAX_TICK_LABEL_LENGTH else 2
    indices = np.unique(np.linspace(0, len(texts) - 1, label_count).round().astype(int))
    x_ticks = [Tick(round(x[i] + feature.has_edges * x[0], 2), texts[i].replace("T", ", ")) for i in indices]
    return _build_point_chart([(x, model_values) for model_values in values], x_ticks)


def _build_point_chart(series: Sequence[tuple[Floats, Floats]], x_ticks: list[Tick]) -> Chart:
    """Connect each of `series`, whose x is in percent. The y axis includes 0."""
    ticks = compute_round_ticks(np.concatenate([y for _, y in series]), np.full(1, np.nan), True, 3)
    lines = []
    for x, y in series:
        x, y = x[np.isfinite(y)].round(2), (100 - _to_percent(y[np.isfinite(y)], ticks)).round(2)
        lines.append(
            Line("", f"M{format_points(x, y)}" if len(x) else "", "", list(zip(x.tolist(), y.tolist(), strict=True)))
        )
    y_ticks = [Tick(round(100 - position, 2), label) for position, label in _create_ticks(ticks)]
    return Chart(lines, y_ticks, x_ticks)


def _to_percent(values: Floats, ticks: Floats) -> Floats:
    return np.asarray(100 * (values - ticks[0]) / (ticks[-1] - ticks[0]))


def _create_ticks(ticks: Floats) -> list[Tick]:
    positions = _to_percent(ticks, ticks).round(2).tolist()
    return [Tick(position, f"{tick:,.13g}".replace("-", "−")) for position, tick in zip(positions, ticks, strict=True)]


def _split_by_model(table: Table, state: DiagnosticState, models: Sequence[int]) -> list[Table]:
    names = np.array(table["pred"], object)
    return [table.take(np.flatnonzero(names == state.layout.models[index])) for index in models]


def build_calibration_chart(state: DiagnosticState, models: Sequence[int]) -> Chart | None:
    """Draw the mean prediction less the mean true value, which shows what a diagonal would hide."""
    tables = _split_by_model(build_calibration_table(state, _CALIBRATION_BINS), state, models)
    if not any(map(len, tables)):
        return None
    ticks = compute_round_ticks(np.concatenate([table["mean_pred"] for table in tables]), np.full(1, np.nan), False, 3)
    series = [(_to_percent(table["mean_pred"], ticks), table["mean_pred"] - table["mean_true"]) for table in tables]
    return _build_point_chart(series, _create_ticks(ticks))


def build_residual_chart(state: DiagnosticState, models: Sequence[int]) -> Chart | None:
    """Draw each model's density, without the unbounded bins of its tails."""
    histograms = []
    for table in _split_by_model(build_residual_table(state), state, models):
        widths = table["upper"] - table["lower"]
        edges = np.column_stack([table["lower"], table["upper"]])[np.isfinite(widths)].ravel()
        histograms.append((edges, (table["n"] / widths / table["n"].sum())[np.isfinite(widths)].repeat(2)))
    all_edges, all_densities = map(np.concatenate, zip(*histograms, strict=True))
    if not len(all_edges):
        return None
    ticks, lines = compute_round_ticks(all_edges, np.full(1, np.nan), False, 4), []
    for edges, densities in histograms:
        x = _to_percent(np.concatenate([edges[:1], edges, edges[-1:]]), ticks)
        path = f"M{format_points(x, 100 - 100 * np.pad(densities, 1) / all_densities.max())}" if len(x) else ""
        lines.append(Line("", path, path and f"{path}Z", []))
    return Chart(lines, [Tick(100, "")], _create_ticks(ticks))


def list_worst_rows(state: DiagnosticState, models: Sequence[int]) -> list[tuple[int, str, list[str]]]:
    """Return the color index, the name and the formatted values of some of each model's worst rows."""
    table = build_worst_row_table(state, -(-_WORST_ROW_COUNT // len(models)))
    names, rows = table.columns[1:-4], []
    for color, model_table in enumerate(_split_by_model(table, state, models)):
        for row in model_table:
            prefixes = ("" if name in ("id", "file") else f"{format_label(name)} " for name in names)
            name = ", ".join(prefix + format_label(row[name]) for prefix, name in zip(prefixes, names, strict=True))
            values = [format_number(row[column], 4) for column in ("y_true", "y_pred", "error")]
            rows.append((color, name, [*values, f"{format_number(100 * row['sse_fraction'], 2)}%"]))
    return rows

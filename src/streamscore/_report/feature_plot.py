"""Plots the ranking metric of a diagnosis along one feature."""

import numpy as np

from streamscore._conversion.column_names import match_columns
from streamscore._diagnostics.feature_profiles import list_feature_profiles
from streamscore._diagnostics.state import DiagnosticState
from streamscore._report.headlines import format_label
from streamscore._report.plot_axes import Axes, disable_math_text, get_or_create_axes


@disable_math_text
def plot_feature(state: DiagnosticState, ax: Axes | None, feature: str | None) -> Axes:
    """Draw a bar for each model and each value of `feature`, or else of the first of `list_feature_profiles`."""
    profiles, models = list_feature_profiles(state), state.layout.models
    if not profiles:
        raise ValueError("there are no features to plot")
    names = [profile.feature.name for profile in profiles]
    profile = profiles[0 if feature is None else match_columns([feature], names)[feature]]
    codes, labels = np.flatnonzero(profile.row_counts), profile.feature.format_labels()
    ax = get_or_create_axes(ax)
    positions, thickness = np.arange(len(codes)), 0.8 / len(models)
    bars = [
        ax.barh(positions - 0.4 + (index + 0.5) * thickness, values[codes], thickness)
        for index, values in enumerate(profile.values)
    ]
    ax.set_yticks(positions, [f"{format_label(labels[code])}  n={profile.row_counts[code]:,.0f}" for code in codes])
    ax.set_ylim(len(codes) - 0.5, -0.5)
    ax.set_xlabel(format_label(state.layout.metric), parse_math=False)
    ax.set_ylabel(format_label(profile.feature.name), parse_math=False)
    ax.legend(bars, list(map(format_label, models)), frameon=False)
    return ax

"""Plots one metric of several models against the number of rows."""

from collections.abc import Sequence

import numpy as np

from streamscore._conversion.arrays import Floats, Integers
from streamscore._report.headlines import format_label
from streamscore._report.plot_axes import Axes, disable_math_text, get_or_create_axes


@disable_math_text
def plot_model_curves(ax: Axes | None, rows: Integers, values: Floats, metric: str, models: Sequence[str]) -> Axes:
    """Draw `values`, of shape (rows, models), on `ax` or on the axes of a new pyplot figure."""
    ax = get_or_create_axes(ax)
    draw_curves(ax, rows, values, metric)
    ax.set_xlabel("row")
    ax.legend(ax.lines[-len(models) :], list(map(format_label, models)), frameon=False)
    return ax


def draw_curves(ax: Axes, rows: Integers, values: Floats, metric: str) -> None:
    ax.plot(rows, values, linewidth=1.1, marker="." if len(rows) < 50 else None)
    ax.set_ylabel(metric)
    ax.grid(alpha=0.3)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    # Exclude the first 2% of points from the y limits, because their variance would dominate the scale.
    stable_values = values[len(values) // 50 :]
    if len(values) >= 100 and np.isfinite(stable_values).any():
        low, high = np.nanmin(stable_values), np.nanmax(stable_values)
        if low < high:
            ax.set_ylim(low - (high - low) / 12, high + (high - low) / 12)

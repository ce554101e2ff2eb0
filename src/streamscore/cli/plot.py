"""Plots a curve, groups or a timeline, with a panel per metric."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from streamscore._api.scorer import Scorer
from streamscore._api.timeline import Timeline
from streamscore._conversion.arrays import Floats, Integers
from streamscore._conversion.time_intervals import Step, parse_time_zone
from streamscore._diagnostics.state import DiagnosticState
from streamscore._report.time_series import compute_inlier_mask, compute_max_gap, get_interval_bounds, split_time_series
from streamscore._results.evaluated_result import EvaluatedResult
from streamscore._results.text_formatting import format_key
from streamscore._serialization.atomic import open_atomic

try:
    import matplotlib
    from matplotlib import dates
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("--plot needs matplotlib: install streamscore with its extra `plot`") from error

_IMAGE_FORMATS = ("png", "svg", "pdf")
_MAX_GROUPS, _MAX_LINES = 40, 10
# Names are untrusted data, so disable mathtext parsing of dollar signs.
_plot_style = matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})


def get_image_format(path: str) -> str:
    image_format = os.path.splitext(path)[1][1:].lower()
    if image_format not in _IMAGE_FORMATS:
        raise ValueError(f"cannot write the plot {path}: its name must end in .png, .svg or .pdf")
    return image_format


@_plot_style
def plot_curve(path: str, rows: Integers, values: Mapping[str, Floats], pred: Sequence[str]) -> None:
    """Plot `values[metric]`, of shape (len(rows), len(pred)), against the row counts `rows`."""
    from streamscore._report.curve_plot import draw_curves  # after this module's own check for matplotlib

    figure = Figure(figsize=(9, 0.9 + 1.9 * len(values)), layout="constrained")
    panels = figure.subplots(len(values), sharex=True, squeeze=False)[:, 0]
    for panel, (name, points) in zip(panels, values.items(), strict=True):
        draw_curves(panel, rows, points, name)
    panels[-1].set_xlabel("row")
    _save_figure(figure, panels[-1].lines, pred, path)


def plot_result(path: str, scorer: Scorer, window: str | None) -> None:
    if (diagnostics := scorer._state.aggregator.diagnostics) is not None:
        _plot_diagnosis(path, diagnostics)
    elif isinstance(scorer, Timeline):
        _plot_timeline(path, scorer, window)
    else:
        _plot_groups(path, scorer._state.evaluate())


@_plot_style
def _plot_diagnosis(path: str, state: DiagnosticState) -> None:
    from streamscore._report.feature_plot import plot_feature

    figure = Figure(figsize=(8, 6), layout="constrained")
    plot_feature(state, figure.subplots(), None)
    _write_figure(figure, path)


@_plot_style
def _plot_timeline(path: str, timeline: Timeline, window: str | None) -> None:
    """Plot a line per key and prediction, with a break at each missing bucket."""
    result, step = timeline._state.evaluate(window), Step.parse(timeline.step)
    table, counts = result.table, result.table["n"]
    all_lines = [(series, rows) for series in split_time_series(result) for rows in series.rows.T]
    if not all_lines:
        raise ValueError("there are no buckets to plot")
    first_rows = np.array([rows[0] for _, rows in all_lines])
    largest = np.lexsort((first_rows, [-counts[rows].sum() for _, rows in all_lines]))[:_MAX_LINES]
    largest = largest[first_rows[largest].argsort()]  # in table order
    plotted = [all_lines[index] for index in largest]
    days = [dates.date2num(series.starts_us.astype("M8[us]")) for series, _ in plotted]
    figure = Figure(figsize=(9, 1.3 + 1.9 * len(timeline.metrics)), layout="constrained")
    panels = figure.subplots(len(timeline.metrics), sharex=True, squeeze=False)[:, 0]
    for panel, name in zip(panels, timeline.metrics, strict=True):
        lines, values = [], table[name]
        for (series, rows), line_days in zip(plotted, days, strict=True):
            gaps = series.find_gaps(step)
            x, y = np.insert([line_days, values[rows]], gaps, np.nan, axis=1)
            lines += panel.plot(x, y, linewidth=1.1, marker=".", markersize=5 if len(rows) < 100 else 1.5)
            if (bounds := get_interval_bounds(table, name, rows)) is not None:
                low, high = np.insert(bounds, gaps, np.nan, axis=1)
                panel.fill_between(x, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
        panel.set_ylabel(name)
        panel.grid(alpha=0.3)
    all_days = np.concatenate(days)
    first, last = _compute_axis_limits(all_days, step)
    zone = parse_time_zone(timeline.tz or "UTC")
    locator = dates.AutoDateLocator(zone)
    panels[-1].set_xlim(first, last)
    panels[-1].xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, zone))
    title = [f"the last {window}, in steps of {step}" if window else f"each {step}", timeline.tz]
    if len(plotted) < len(all_lines):
        title.append(f"the {len(plotted)} largest of {len(all_lines):,} lines")
    if outlier_count := np.count_nonzero((all_days < first) | (all_days > last)):
        title.append(f"{outlier_count:,} outside this span")
    figure.suptitle("; ".join(filter(None, title)), fontsize=11)
    columns = [*(table.keys[key] for key in timeline.by), result.output_column]
    labels = [", ".join(format_key(row[name]) for name in columns)[:40] for row in table.take(first_rows[largest])]
    _save_figure(figure, lines, labels, path)


def _compute_axis_limits(days: Floats, step: Step) -> tuple[float, float]:
    inliers = days[compute_inlier_mask(days, step)]
    margin = (np.ptp(inliers) + compute_max_gap(step)) / 30
    earliest, latest = dates.date2num([np.datetime64("0001-01-03"), np.datetime64("9999-12-29")])
    return max(inliers.min() - margin, earliest), min(inliers.max() + margin, latest)


@_plot_style
def _plot_groups(path: str, result: EvaluatedResult) -> None:
    """Plot a bar per group and prediction, with its interval if available."""
    table, metrics = result.table, list(result.metrics)
    if not len(table):
        raise ValueError("there are no groups to plot")
    # A comparison orders each group's models by rank. Use the first group's order to keep colors consistent.
    rows = result.get_row_indices()
    counts = table["n"][rows.min(axis=1)]
    largest = np.sort(np.argsort(-counts, kind="stable")[:_MAX_GROUPS])
    output_order = rows[0].argsort()
    rows, pred = rows[largest][:, output_order], [result.outputs[index] for index in output_order]
    keys = [[format_key(row[name]) for name in table.keys.values()] for row in table.take(rows[:, 0])]
    labels = [f"{', '.join(key)[:40] or 'all'} ({n:,})" for key, n in zip(keys, counts[largest], strict=True)]
    height = 2 + len(labels) * (0.12 + 0.12 * len(pred))
    figure = Figure(figsize=(2.5 + 2.4 * len(metrics), height), layout="constrained")
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    positions, thickness = np.arange(len(labels)), 0.8 / len(pred)
    for panel, name in zip(panels, metrics, strict=True):
        bars = []
        for output, values in enumerate(table[name][rows].T):
            centers = positions - 0.4 + (output + 0.5) * thickness
            bars.append(panel.barh(centers, values, thickness))
            if (bounds := get_interval_bounds(table, name, rows[:, output])) is not None:
                panel.hlines(centers, bounds[0], bounds[1], "black")
            for center in centers[np.isnan(values)]:
                panel.text(0, center, " undefined", va="center", fontsize=7, color="grey")
        panel.set_xlabel(name)
        panel.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(positions, labels)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    truncation_note = f"the {len(labels)} largest of {len(counts):,} groups " if len(labels) < len(counts) else ""
    title = [f"{truncation_note}by {', '.join(map(format_key, table.keys))} (rows)"] if table.keys else []
    title += ["lines are 95% intervals"] if f"{metrics[0]}_low" in table.columns else []
    figure.suptitle("; ".join(title), fontsize=11)
    _save_figure(figure, bars, pred, path)


def _save_figure(figure: Figure, handles: Sequence[Artist], names: Sequence[object], path: str) -> None:
    """Add a legend with a name for each of `handles`, and write `figure` to `path`."""
    labels = list(map(format_key, names))
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 5), frameon=False)
    _write_figure(figure, path)


def _write_figure(figure: Figure, path: str) -> None:
    with open_atomic(path) as file:
        figure.savefig(file, format=get_image_format(path), dpi=120)

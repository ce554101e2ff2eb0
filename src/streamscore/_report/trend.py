"""Geometry of the report's time chart. Positions are in percent of the plot area, from its top left corner."""

import datetime as dt
import math
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Booleans, Floats, Integers
from streamscore._conversion.time_intervals import DAY, MINUTE
from streamscore._groupby.axis import Axis
from streamscore._groupby.time_axis import TimeAxis
from streamscore._report.context import ReportContext
from streamscore._report.time_series import TimeSeries, compute_inlier_mask, get_interval_bounds, split_time_series

_DOWNSAMPLE_COLUMNS = 300  # a long line is downsampled to its minimum and maximum per column
_MAX_MARKERS, _TIME_TICK_COUNT = 60, 5


class Tick(NamedTuple):
    position: float
    label: str


class Line(NamedTuple):
    name: str
    path: str
    band: str  # SVG path of the confidence band
    markers: list[tuple[float, float]]


class Chart(NamedTuple):
    lines: list[Line]
    y_ticks: list[Tick]
    x_ticks: list[Tick]
    step: str = ""  # of time buckets
    outlier_count: int = 0  # buckets omitted as time outliers


def format_time_label(time: dt.datetime | None, axis: Axis) -> str:
    assert isinstance(axis, TimeAxis)
    if time is None:
        return "no time"
    if axis.step.months:
        return f"{time:%b} {time.year}"
    day = f"{time.day} {time:%b} {time.year}"
    if axis.step.length % DAY == 0:
        return day
    return f"{day}, {time:%H:%M:%S}" if axis.step.length % MINUTE else f"{day}, {time:%H:%M}"


def build_chart(context: ReportContext) -> Chart | None:
    if context.buckets is None:
        return None
    table, axis = context.buckets.table, context.buckets.snapshot.axes[-1]
    assert isinstance(axis, TimeAxis)
    all_series = split_time_series(context.buckets)  # at most one, since `buckets` has no keys
    if not all_series or len(all_series[0].rows) < 2:
        return None
    is_inlier = compute_inlier_mask(all_series[0].days, axis.step)
    series = TimeSeries(all_series[0].starts_us[is_inlier], all_series[0].rows[is_inlier])
    rows, days = series.rows[:, context.plotted_outputs], series.days
    values = table[context.metric_name][rows]
    if np.isnan(values).all():
        return None
    bounds = get_interval_bounds(table, context.metric_name, rows)
    lows, highs = np.full((2, *rows.shape), np.nan) if bounds is None else bounds
    y_ticks = compute_round_ticks(values, highs, from_zero=not context.metric.bigger_is_better)

    def scale_y(points: Floats) -> Floats:
        return np.asarray(100 * (1 - (points.clip(y_ticks[0], y_ticks[-1]) - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])))

    x = 100 * (days - days[0]) / (days[-1] - days[0] or 1)
    run_ids = np.searchsorted(series.find_gaps(axis.step), np.arange(len(days)), side="right")
    lines = [
        _build_line(name, x, run_ids, *(scale_y(points[:, i]) for points in (values, lows, highs)))
        for i, name in enumerate(map(context.get_output_name, context.plotted_outputs))
    ]
    x_ticks = _select_x_ticks(x)
    labels = [format_time_label(time, axis) for time in table.take(rows[x_ticks, 0])["time"]]
    return Chart(
        lines,
        [Tick(round(y, 2), f"{tick:,.13g}") for y, tick in zip(scale_y(y_ticks).tolist(), y_ticks, strict=True)],
        list(map(Tick, x[x_ticks].round(2).tolist(), labels)),
        str(axis.step),
        len(is_inlier) - len(days),
    )


def compute_round_ticks(values: Floats, highs: Floats, from_zero: bool, step_count: int = 5) -> Floats:
    """Return round tick values that span `values`. `highs` extend the range by at most 20%, and are then clipped."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if from_zero:
        low, high = min(low, 0), max(high, 0)
    if not np.isnan(highs).all():
        high = max(high, min(float(np.nanmax(highs)), high + (high - low) / 5))
    min_step = max(high / step_count - low / step_count, abs(high) * 1e-11) or 0.25
    unit = 10.0 ** max(math.floor(math.log10(min_step)), -300)
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if unit * factor >= min_step or factor == 10)
    first = math.floor(low / step)
    return np.asarray(np.arange(first, max(math.ceil(high / step), first + 1) + 1) * step, np.float64)


def _select_x_ticks(x: Floats) -> Integers:
    """Return indices into `x` that are far enough apart for their labels not to overlap."""
    nearest = [int(np.abs(x - position).argmin()) for position in np.linspace(0, 100, _TIME_TICK_COUNT)]
    selected = nearest[:1]
    for point in nearest[1:-1]:
        if min(x[point] - x[selected[-1]], 100 - x[point]) >= 20:
            selected.append(point)
    return np.unique([*selected, nearest[-1]])


def _build_line(name: str, x: Floats, run_ids: Integers, y: Floats, low: Floats, high: Floats) -> Line:
    """Build the SVG paths, with a break at each missing or undefined bucket unless the gap is under one column.

    Each array has an element per bucket. `run_ids` increases after each missing bucket.
    """
    path, markers = "", []
    for segment in _split_segments(x, run_ids, ~np.isnan(y)):
        if len(x) > 2 * _DOWNSAMPLE_COLUMNS:
            columns = _split_by_column(x, segment)
            segment = np.unique([indices[find(y[indices])] for indices in columns for find in (np.argmin, np.argmax)])
        path += f"M{format_points(x[segment], y[segment])}"
        if len(segment) == 1 or len(x) <= _MAX_MARKERS:
            markers += list(zip(x[segment].round(2).tolist(), y[segment].round(2).tolist(), strict=True))
    band = ""
    for segment in _split_segments(x, run_ids, ~np.isnan(low + high)):
        columns = _split_by_column(x, segment)
        centers = np.array([x[indices].mean() for indices in columns])
        top, bottom = np.array([(high[indices].min(), low[indices].max()) for indices in columns]).T
        band += f"M{format_points(centers, top)} {format_points(centers[::-1], bottom[::-1])}Z"
    return Line(name, path, band, markers)


def _split_segments(x: Floats, run_ids: Integers, is_defined: Booleans) -> list[Integers]:
    defined = np.flatnonzero(is_defined)
    has_gap = (np.diff(defined) > 1) | (np.diff(run_ids[defined]) > 0)
    is_visible = np.diff(x[defined]) > 100 / _DOWNSAMPLE_COLUMNS
    return list(np.split(defined, np.flatnonzero(has_gap & is_visible) + 1)) if len(defined) else []


def _split_by_column(x: Floats, segment: Integers) -> list[Integers]:
    return list(np.split(segment, np.flatnonzero(np.diff(np.floor(x[segment] * _DOWNSAMPLE_COLUMNS / 100))) + 1))


def format_points(x: Floats, y: Floats) -> str:
    return " ".join(f"{point_x:.2f},{point_y:.2f}" for point_x, point_y in zip(x.tolist(), y.tolist(), strict=True))

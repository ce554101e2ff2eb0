"""Builds the tables that need no features: the calibration, the residual histogram and the worst rows."""

import math

import numpy as np

from streamscore._conversion.arrays import Array, Floats
from streamscore._diagnostics.nested_bins import NestedBins, get_value_bounds
from streamscore._diagnostics.slice_tables import Row, create_table
from streamscore._diagnostics.state import DiagnosticState
from streamscore._diagnostics.worst_rows import MAX_WORST_ROWS, NO_PARTITION
from streamscore._results.table import Table

_TAIL_FRACTION = 0.005  # of the rows, on each side, may lie outside of the histogram's equal bins
_MAX_HISTOGRAM_BINS = 48


def build_calibration_table(state: DiagnosticState, bin_count: int) -> Table:
    rows: list[Row] = []
    for model, (_, bins, _) in zip(state.layout.models, state.models, strict=True):
        if not len(bins.keys):
            continue
        counts, (lower, upper) = bins.sums[:, 0], get_value_bounds(bins)
        targets = ((counts.cumsum() - counts / 2) * bin_count // counts.sum()).astype(np.int64)
        starts = np.flatnonzero(np.diff(targets, prepend=-1))
        count, weight, pred_sum, true_sum = np.add.reduceat(bins.sums, starts).T
        bounds = lower[starts], np.append(lower[starts[1:]], upper[-1])
        rows += [(model, *row) for row in zip(*bounds, count, pred_sum / weight, true_sum / weight, strict=True)]
    columns = {"pred": object, "lower": float, "upper": float, "n": int, "mean_pred": float, "mean_true": float}
    return create_table(rows, columns)


def build_residual_table(state: DiagnosticState) -> Table:
    rows: list[Row] = []
    for model, (bins, _, _) in zip(state.layout.models, state.models, strict=True):
        if not len(bins.keys):
            continue
        edges = _choose_edges(bins)
        indices = np.searchsorted(edges, get_value_bounds(bins)[0], "right")
        counts = np.bincount(indices, bins.sums[:, 0], len(edges) + 1)
        bounds = np.array([-np.inf, *edges, np.inf])
        rows += [
            (model, lower, upper, count)
            for lower, upper, count in zip(bounds, bounds[1:], counts, strict=False)
            if count or np.isfinite(upper - lower)
        ]
    columns = {"pred": object, "lower": float, "upper": float, "n": int}
    return create_table(rows, columns, ["The residual is the prediction less the true value."])


def _choose_edges(bins: NestedBins) -> Floats:
    """Return equally spaced edges that cover all but the tails. They split no bin, so the counts are exact."""
    lower, upper = get_value_bounds(bins)
    cumulative = bins.sums[:, 0].cumsum()
    tail_count = math.floor(cumulative[-1] * _TAIL_FRACTION)
    first, last = np.searchsorted(cumulative, [tail_count + 1, cumulative[-1] - tail_count])
    bin_count = min(max(2 * math.sqrt(cumulative[-1]), 8), _MAX_HISTOGRAM_BINS)
    span = lower[last] - lower[first] or abs(lower[first]) or 1
    min_width = max(span / bin_count, 2 * (upper - lower)[[first, last]].max())
    width = 2.0 ** math.ceil(math.log2(min_width))
    return np.arange(lower[first] // width, lower[last] // width + 2) * width


def check_worst_row_count(top: int) -> None:
    if top > MAX_WORST_ROWS:
        raise ValueError(f"top (--top) must be at most {MAX_WORST_ROWS:,}, the number of worst rows kept, not {top:,}")


def build_worst_row_table(state: DiagnosticState, top: int) -> Table:
    check_worst_row_count(top)
    layout, all_rows = state.layout, [model.worst_rows for model in state.models]

    def concatenate(field: str) -> Array:
        return np.concatenate([getattr(rows, field)[:top] for rows in all_rows])

    sizes = [len(rows.lines[:top]) for rows in all_rows]
    identity: dict[str, Array] = {}
    if layout.id_columns:
        names = layout.id_columns if len(layout.id_columns) > 1 else ["id"]
        identity = dict(zip(names, concatenate("ids").T, strict=True))
    else:
        files, partitions, has_files = concatenate("files"), concatenate("partitions"), any(concatenate("files"))
        identity |= {"file": files} if has_files else {}
        identity |= {"partition": partitions} if (partitions != NO_PARTITION).any() else {}
        identity["line" if has_files else "row"] = concatenate("lines")
    y_true, y_pred = concatenate("y_true"), concatenate("y_pred")
    totals = np.repeat([rows.squared_error_sum or 1 for rows in all_rows], sizes)
    values = {"y_true": y_true, "y_pred": y_pred, "error": y_pred - y_true}
    values["sse_fraction"] = concatenate("magnitudes") ** 2 / totals
    identity = {f"id_{name}" if name in (*values, "pred") else name: column for name, column in identity.items()}
    columns = {"pred": np.repeat(np.array(layout.models, object), sizes), **identity, **values}
    return Table(columns, formats={"sse_fraction": "%.3g"})

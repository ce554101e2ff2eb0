"""The core metrics in exact arithmetic, and generators of ill-conditioned data."""

import itertools
import math
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

CORE_METRICS = ["mse", "rmse", "mae", "r2", "r2_uncentered", "adj_r2", "rse"]
Y, P = [1, 2, 3, 4], [1, 2, 3, 5]  # MSE 0.25, R² 0.8


def compute_exact_metrics(y, p, w=None, n_features=1, intercept=True, n=None):
    w = [1] * len(y) if w is None else w
    rows = [[Fraction(x) for x in row] for row in zip(_to_list(y), _to_list(p), _to_list(w), strict=True) if row[2]]
    if not rows:
        return dict.fromkeys(CORE_METRICS, math.nan)
    weight = sum(w for _, _, w in rows)
    sse = sum(w * (y - p) ** 2 for y, p, w in rows)
    sum_of_squares = sum(w * y * y for y, _, w in rows)
    tss = sum_of_squares - sum(w * y for y, _, w in rows) ** 2 / weight
    n = len(rows) if n is None else n
    dof = n - n_features - intercept
    baseline_ss = tss if intercept else sum_of_squares
    return {
        "mse": float(sse / weight),
        "rmse": math.sqrt(sse / weight),
        "mae": float(sum(w * abs(y - p) for y, p, w in rows) / weight),
        "r2": float(1 - sse / tss) if tss else math.nan,
        "r2_uncentered": float(1 - sse / sum_of_squares) if sum_of_squares else math.nan,
        "adj_r2": float(1 - sse / baseline_ss * (n - intercept) / dof) if baseline_ss and dof > 0 else math.nan,
        "rse": math.sqrt(sse / dof) if dof > 0 else math.nan,
    }


def _to_list(values):
    return values.tolist() if isinstance(values, np.ndarray) else values


def assert_close(actual, expected, tolerance=1e-14):
    """Assert that each metric in `actual` is within the documented error bound of `expected`."""
    for name, value in actual.items():
        if math.isnan(expected[name]):
            assert math.isnan(value), f"{name}: expected NaN, got {value}"
        else:
            scale = max(1, abs(expected[name])) if "r2" in name else abs(expected[name])
            assert abs(value - expected[name]) <= tolerance * scale, f"{name}: expected {expected[name]}, got {value}"


def make_ill_conditioned_data(seed, row_count):
    """Return (y, p, w) with random large offsets, extreme scales, level shifts, outliers and skewed weights."""
    rng = np.random.default_rng(seed)
    scale = rng.choice([1, 1, 1e-100, 1e-9, 1e100])
    y = rng.normal(size=row_count)
    for start in np.sort(rng.integers(0, row_count, rng.integers(0, 4))):
        y[start:] = y[start:] * rng.choice([0, 1e-3, 1, 50]) + rng.choice([0, 0.1, 7, -1e4])
    if rng.random() < 0.3:
        y[rng.choice([0, rng.integers(row_count)])] = rng.choice([30, 1e6, -1e12])
    offset = rng.choice([0, 0, 1e9, -1e11, 1e15])
    p = y + rng.normal(size=row_count) * rng.choice([0, 1e-6, 1, 1, y.std()])
    w = [
        None,
        None,
        rng.random(row_count) + 0.1,
        10 ** rng.uniform(-12, 12, row_count),
        rng.integers(0, 3, row_count) * 0.1,
    ]
    return (y + offset) * scale, (p + offset) * scale, w[rng.integers(len(w))]


def ill_conditioned_data(max_rows=300):
    sizes = st.integers(1, 8) | st.integers(1, max_rows) | st.integers(max_rows // 2, max_rows)
    return st.builds(make_ill_conditioned_data, st.integers(0, 2**32), sizes)


def row_partitions(row_count):
    """Strategy for consecutive, possibly empty slices that cover `row_count` rows."""
    edges = st.lists(st.integers(0, row_count), max_size=6).map(
        lambda inner_edges: [0, *sorted(inner_edges), row_count]
    )
    return edges.map(lambda offsets: [slice(*pair) for pair in itertools.pairwise(offsets)])


def select_rows(columns, selection):
    return [None if column is None else column[selection] for column in columns]


def iter_rows(y, p, w):
    return zip(y.tolist(), p.tolist(), [1.0] * len(y) if w is None else w.tolist(), strict=True)

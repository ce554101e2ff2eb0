"""A panel of forecasts, and its metrics in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

QUANTILE_COLUMNS = {0.1: "lo", 0.5: "a", 0.9: "hi"}
POINT_METRICS = ["mae", "skill", "relative_mae", "mase", "rmsse"]
QUANTILE_METRICS = ["pinball", "pinball:0.9", "wql", "crps", "coverage:0.8", "width:0.8", "interval_score:0.8"]
FORECAST_METRICS = POINT_METRICS + QUANTILE_METRICS
FORECAST_OPTIONS = {
    "baseline": "naive",
    "scale": {"mase": "s1", "rmsse": "s2"},
    "quantiles": QUANTILE_COLUMNS,
    "metrics": FORECAST_METRICS,
}


def make_forecast_panel(row_count=120, seed=0):
    """Return a panel of forecasts in which about 10% of the rows have lo > hi."""
    rng = np.random.default_rng(seed)
    y = rng.normal(5, 4, row_count)
    frame = pd.DataFrame({"id": rng.choice(["n", "s", "w"], row_count), "y": y, "w": rng.random(row_count)})
    for name, noise_scale in {"a": 1, "b": 2, "naive": 3}.items():
        frame[name] = y + rng.normal(0, noise_scale, row_count)
    frame["lo"], frame["hi"] = frame["a"] - rng.normal(1, 1, row_count), frame["a"] + rng.normal(1, 1, row_count)
    frame["s1"], frame["s2"] = rng.uniform(1, 2, (2, row_count))
    frame["ds"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 3, row_count), "D")
    return frame


def compute_exact_forecast_metrics(frame, pred="a", weight=None):
    numeric_frame = frame.select_dtypes("number").assign(p=frame[pred], weight=frame[weight] if weight else 1.0)
    rows = list(numeric_frame.astype(object).map(Fraction).itertuples())

    def compute_mean(term):
        return sum(row.weight * term(row) for row in rows) / sum(row.weight for row in rows)

    def compute_pinball(level):
        alpha = Fraction(str(level))
        return compute_mean(lambda r: max(alpha * (e := r.y - getattr(r, QUANTILE_COLUMNS[level])), (alpha - 1) * e))

    mae, mean_pinball = compute_mean(lambda r: abs(r.y - r.p)), sum(map(compute_pinball, QUANTILE_COLUMNS)) / 3
    scores = {
        "mae": mae,
        "skill": 1 - compute_mean(lambda r: (r.y - r.p) ** 2) / compute_mean(lambda r: (r.y - r.naive) ** 2),
        "relative_mae": mae / compute_mean(lambda r: abs(r.y - r.naive)),
        "mase": compute_mean(lambda r: abs(r.y - r.p) / r.s1),
        "rmsse": math.sqrt(compute_mean(lambda r: ((r.y - r.p) / r.s2) ** 2)),
        "pinball": mean_pinball,
        "pinball:0.9": compute_pinball(0.9),
        "wql": 2 * mean_pinball / compute_mean(lambda r: abs(r.y)),
        "crps": 2 * mean_pinball,
        "coverage:0.8": compute_mean(lambda r: r.lo <= r.y <= r.hi),
        "width:0.8": compute_mean(lambda r: max(r.hi - r.lo, 0)),
        "interval_score:0.8": 10 * (compute_pinball(0.1) + compute_pinball(0.9)),
    }
    return {name: float(value) for name, value in scores.items()}


def assert_row_exact(row, frame, names=FORECAST_METRICS, **options):
    expected = compute_exact_forecast_metrics(frame, **options)
    assert {name: row[name] for name in names} == pytest.approx({name: expected[name] for name in names}, rel=1e-12)


def assert_groups_exact(table, frame, names=FORECAST_METRICS, **options):
    assert sorted({row["id"] for row in table}) == sorted(set(frame["id"]))
    for row in table:
        assert_row_exact(row, frame[frame["id"] == row["id"]], names, **options)

"""At the limits of float64 and of its domain, a metric is either accurate or undefined with a reason."""

import math
from decimal import Decimal

import mpmath
import numpy as np
import pytest
from support.references import (
    FEATURE_COUNT,
    REFERENCES,
    compute_deviance,
    compute_reference_metrics,
    make_positive_data,
)
from support.scoring import make_accumulator

import streamscore as ss
from streamscore import river


def evaluate_all_code_paths(name, y, p, w):
    """Return (value, reason) from batch, row, window, merged, grouped, curve and River adapter evaluation."""
    options = {"n_features": FEATURE_COUNT}
    by_batch, by_row, adapter = (
        make_accumulator(name, y, p, w, **options),
        ss.Accumulator(name, **options),
        river.Metric(name, **options),
    )
    window, grouped = ss.Rolling(name, len(y), **options), ss.Grouped(name, **options)
    for row in zip(y, p, w, strict=True):
        for scorer in (by_row, window, adapter):
            scorer.update(*row)
    grouped.update_many(np.zeros(len(y), int), y, p, w)
    merged = make_accumulator(name, y[:9], p[:9], w[:9], **options) + make_accumulator(
        name, y[9:], p[9:], w[9:], **options
    )
    results = [(scorer.get(), scorer.why()) for scorer in (by_batch, by_row, window, merged, grouped[0])]
    tiled = [np.tile(column, 3) for column in (y, p, w)]
    curve_value = ss.Rolling(name, len(y), **options).curve(*tiled[:2], w=tiled[2])[name][-2]
    return [*results, (curve_value, by_batch.why()), (math.nan if adapter.why() else adapter.get(), adapter.why())]


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("weight", [5e-324, 1e-315, 1e-200])
def test_tiny_weights_are_accurate_or_undefined(name, weight):
    y, p, _ = make_positive_data(0, 40)
    w = np.full(40, weight)
    expected = compute_reference_metrics([name], y, p, w)[name]
    for value, reason in evaluate_all_code_paths(name, y, p, w):
        if weight < 1e-308:
            assert math.isnan(value)
            assert "weights add up to under 1e-150" in reason
        else:
            assert value == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "name", [name for name in REFERENCES if not any(substring in name for substring in ("tweedie", "sle", "cosh"))]
)
@pytest.mark.parametrize("scale", [1e-140, 1e-158, 1e-200])
def test_tiny_values_are_accurate_or_report_underflow(name, scale):
    y, p, w = make_positive_data(1, 40)
    y, p = y * scale, p * scale
    expected = compute_reference_metrics([name], y, p, w)[name]
    for value, reason in evaluate_all_code_paths(name, y, p, w):
        if math.isnan(value):
            assert scale < 1e-154
            assert "underflow" in reason
        else:
            assert value == pytest.approx(expected, rel=1e-12, abs=1e-320)


def test_negligible_underflow_keeps_rmse_defined():
    assert make_accumulator("rmse", [0, 0], [1e-200, 2]).get() == math.sqrt(2)
    assert make_accumulator("rmse", [1e-200, 1], [1e-200, 1]).get() == 0


def test_rmsle_reports_underflow():
    assert "underflow" in make_accumulator("rmsle", [0], [1e-200]).why()


def test_fully_decayed_error_stays_defined():
    errors = np.append(1.0, np.zeros(3000))
    assert ss.Fading("rmse", 1).curve(errors, 0 * errors)["rmse"][700:].max() < 1e-100


@pytest.mark.parametrize(
    ("name", "y", "p", "expected"),
    [
        ("smape", [1.5e308], [1e308], 0.4),
        ("smape", [1.5e308], [-1e308], 2),
        ("smape", [5e-324], [0], 2),
        ("mape", [1e308], [-1e308], 2),
        ("within:1.9", [1e308], [-1e308], 0),
        ("within:2", [1e308], [-1e308], 1),
        ("nrmse:range", [1e308, -1e308, 0], [1e308, -1e308, 3e150], 3**0.5 / 2 * 1e-158),
    ],
)
def test_extreme_values_are_accurate(name, y, p, expected):
    assert make_accumulator(name, y, p).get() == pytest.approx(expected, rel=1e-15, abs=0)


def test_overflowing_ratio_reports_reason():
    assert "beyond the range" in make_accumulator("r2", [0, 1e-20], [1e150, 0]).why()


def test_explained_variance_is_undefined_for_dominant_bias():
    assert "of the bias" in make_accumulator("explained_variance", [1, 2, 3], [1e18] * 3).why()


@pytest.mark.parametrize("name", ["nrmse", "kge", "kge2012"])
def test_mean_within_rounding_error_is_treated_as_zero(name):
    assert "mean" in make_accumulator(name, [0.1, 0.2, -0.3], [1, 2, 4]).why()


@pytest.mark.parametrize("tolerance", ["0.001", "0.07", "0.1", "0.29", "1", "2.3", "57.1"])
@pytest.mark.parametrize("sign", [1, -1])
def test_within_boundary_is_inclusive(tolerance, sign):
    y = [Decimal(digits).scaleb(power) for digits in range(-299, 300) if digits for power in (-9, -2, 0, 7)]
    for excess, expected in ((0, 1), (Decimal("1e-12"), 0)):
        p = [target * (1 + sign * (Decimal(tolerance) + excess)) for target in y]
        assert make_accumulator(f"within:{tolerance}", np.array(y, float), np.array(p, float)).get() == expected


def test_within_zero_requires_equality():
    assert make_accumulator("within:0", [1, 1, 0, 0], [1, math.nextafter(1, 2), 0, 5e-324]).get() == 0.5


@pytest.mark.parametrize("power", [1 + 1e-12, 1.000001, 1.01, 1.499, 1.5, 1.999999, 2 - 1e-12, 2.000001, -1e-9])
@pytest.mark.parametrize("ratio", [0, 1e-20, 1e-3, 0.9, 0.998, 1.0011, 1.0001, 3, 1e9])
def test_tweedie_is_accurate_near_special_powers(power, ratio):
    y, p = 7.3 * ratio, 7.3
    with mpmath.workdps(80):
        expected = float(compute_deviance(power, mpmath.mpf(y), mpmath.mpf(p))) if y or power < 2 else math.nan
    assert make_accumulator(f"tweedie:{power}", [y], [p]).get() == pytest.approx(
        expected, rel=1e-12, abs=0, nan_ok=True
    )

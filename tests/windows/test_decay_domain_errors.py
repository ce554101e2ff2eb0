"""An out-of-domain row makes a `Fading` metric undefined until its relative weight decays below 2**-52."""

import math

import numpy as np
import pytest
from support.references import compute_reference_metrics, make_positive_data
from support.scoring import assert_metrics_close

import streamscore as ss
from streamscore import river

OUT_OF_DOMAIN_ROWS = {"mape": (0, 1), "rmsle": (1, -5), "poisson": (1, 0), "d2_tweedie:1.3": (-1, 1)}


def test_mape_recovers_from_zero_target():
    fading = ss.Fading("mape", half_life=10)
    fading.update(0, 1)
    assert "a target is 0" in fading.why()
    fading.update_many(np.ones(100_000), np.full(100_000, 2))
    assert fading.get() == pytest.approx(1, rel=1e-15)


@pytest.mark.parametrize("name", OUT_OF_DOMAIN_ROWS)
@pytest.mark.parametrize("batch_size", [1, 7, 500, 1500])
def test_recovery_index_is_independent_of_batch_size(name, batch_size):
    y, p, w = make_positive_data(0, 1500)
    y[300], p[300] = OUT_OF_DOMAIN_ROWS[name]
    weights = w * 0.5 ** (np.arange(1500)[::-1] / 20)
    is_undefined = (np.arange(1500) >= 300) & (weights[300] / np.cumsum(weights) > 2.0**-52)
    batch_scorer, curve_scorer, curve_values = ss.Fading([name, "mae"], 20), ss.Fading([name, "mae"], 20), []
    for start in range(0, 1500, batch_size):
        row_slice = slice(start, start + batch_size)
        batch_scorer.update_many(y[row_slice], p[row_slice], w[row_slice])
        curve_values.extend(curve_scorer.curve(y[row_slice], p[row_slice], w=w[row_slice])[name])
        state = batch_scorer.to_dict()
        batch_scorer = ss.from_dict(state)
        assert batch_scorer.to_dict() == state
        assert start == 0 or math.isnan(batch_scorer.get(name)) == is_undefined[row_slice][-1]
    assert np.array_equal(np.isnan(curve_values)[1:], is_undefined[1:])
    recovery_index = np.flatnonzero(is_undefined)[-1] + 1
    in_domain = np.arange(1500) != 300
    assert_metrics_close(batch_scorer.result(), compute_reference_metrics([name, "mae"], y, p, weights * in_domain))
    assert_metrics_close(
        {name: curve_values[recovery_index]},
        compute_reference_metrics([name], y, p, weights * in_domain * (np.arange(1500) <= recovery_index)),
    )


def test_larger_weight_delays_recovery():
    fading = ss.Fading("mape", half_life=1)
    fading.update(0, 1, 2.0**100)
    values = fading.curve(np.ones(200), np.full(200, 2))["mape"]
    assert np.isnan(values[:150]).all()
    assert values[152:] == pytest.approx(1, rel=1e-15)


def test_custom_metric_recovers_from_infinite_loss():
    fading = ss.Fading(ss.custom("signed", lambda y, p: np.where(y > 0, -p, np.inf)), half_life=2)
    fading.update_many([0] + [1] * 200, [3] * 201)
    assert fading.get() == pytest.approx(-3, rel=1e-15)


@pytest.mark.parametrize("row", [(0, 1), (1, math.inf), (1, None)])
def test_river_adapter_recovers_from_invalid_row(row):
    metric = river.Fading("mape", half_life=10)
    metric.update(*row)
    metric.update_many([1] * 400, [2] * 400)
    assert metric.get() == 1e300
    for _ in range(140):
        metric.update(1, 2)
    assert metric.get() == pytest.approx(1, rel=1e-15)

"""Matrices with many outputs, which are summed across their outputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracle import CORE_METRICS, assert_close, compute_exact_metrics, make_ill_conditioned_data

import streamscore as ss


@given(st.integers(0, 2**30), st.integers(1, 140), st.sampled_from("CF"))
def test_wide_batch_matches_exact_arithmetic(seed, row_count, order):
    outputs = [make_ill_conditioned_data(seed + i, row_count) for i in range(17)]
    y, p = (np.array([output[i] for output in outputs]).T.copy(order) for i in range(2))
    w = outputs[0][2]
    scores = ss.Accumulator(CORE_METRICS, n_features=1)
    scores.update_many(y, p, w)
    result = scores.result("raw_values")
    for i in range(17 if w is None or w.any() else 0):
        assert_close({name: result[name][i] for name in result}, compute_exact_metrics(y[:, i], p[:, i], w))


@pytest.mark.parametrize("metrics", ["pearson,explained_variance,nrmse:range,max_error,msle,rmse", "pearson,max_error"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_wide_batch_matches_each_output_alone(metrics, dtype):
    rng = np.random.default_rng(0)
    y, p, w = rng.normal(0.2, 0.4, (150, 300)), rng.random((150, 600)), rng.random(150) * (np.arange(150) != 70)
    y[rng.random(y.shape) < 0.002] = np.nan
    y[:, 5], y[:, 6], p[:, 12], y[:, 7] = 0.1, 1e-170, 0, p[:, 14]  # constant; underflowing squares; exact
    y, p = y.astype(dtype)[::-1], p.astype(dtype)[::-1, ::2]
    scores = ss.Accumulator(metrics, missing="skip")
    for rows in (slice(100), slice(100, None)):
        scores.update_many(y[rows], p[rows], w[rows])
    result = scores.result("raw_values")
    for i in range(300):
        expected = ss.Accumulator(metrics, missing="skip")
        expected.update_many(y[:, i], p[:, i], w)
        assert (scores.n[i], scores.skipped[i]) == (expected.n, expected.skipped)
        np.testing.assert_allclose([result[name][i] for name in result], list(expected.result().values()), rtol=1e-11)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_invalid_value_in_wide_batch_is_located_and_changes_nothing(value):
    y, scores = np.ones((100, 200)), ss.Accumulator("mse")
    y[70, 150] = value
    with pytest.raises(ss.BadRow) as error:
        scores.update_many(y, np.zeros_like(y))
    assert (error.value.row, error.value.output, scores.n) == (70, 150, 0)

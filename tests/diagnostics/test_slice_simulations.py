"""A quick version of the simulations in benchmarks/bench_diagnostics.py."""

import pytest
from support.slice_simulation import DETECTION_CASES, SILENCE_CASES
from support.verdict_simulation import simulate_rate


@pytest.mark.parametrize("name", SILENCE_CASES)
def test_noise_reports_nothing(name):
    assert simulate_rate(SILENCE_CASES[name], 20) >= 0.9


@pytest.mark.parametrize("name", DETECTION_CASES)
def test_planted_slice_is_found(name):
    assert simulate_rate(DETECTION_CASES[name], 20) >= 0.9

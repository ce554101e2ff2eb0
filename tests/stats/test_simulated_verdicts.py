"""A quick version of the simulations in benchmarks/bench_verdicts.py. Each limit allows for its number of runs."""

import pytest
from scipy import stats
from support.verdict_simulation import COVERAGE_CASES, DETECTION_CASES, FALSE_VERDICT_CASES, WIDTH_CASES, simulate_rate


def compute_min_rate(target, run_count):
    return stats.binom.ppf(0.01, run_count, target) / run_count


@pytest.mark.parametrize("name", COVERAGE_CASES)
def test_interval_covers_true_value(name):
    run_count = 1000 if "of 100 rows," in name else 100
    assert simulate_rate(COVERAGE_CASES[name], run_count) >= compute_min_rate(0.88, run_count)


@pytest.mark.parametrize("name", FALSE_VERDICT_CASES)
def test_false_verdicts_are_rare(name):
    run_count = 200 if name.startswith(("a day", "the same")) else 30
    assert 1 - simulate_rate(FALSE_VERDICT_CASES[name], run_count) >= compute_min_rate(0.93, run_count)


@pytest.mark.parametrize("name", DETECTION_CASES)
def test_true_difference_is_found(name):
    assert simulate_rate(DETECTION_CASES[name], 50) >= 0.9


@pytest.mark.parametrize("name", WIDTH_CASES)
def test_interval_of_independent_rows_is_near_t_interval(name):
    assert 1 < simulate_rate(WIDTH_CASES[name], 400) <= 1.15

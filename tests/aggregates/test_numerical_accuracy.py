"""Results match exact arithmetic for any split of the input into rows, batches and merges."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from support.oracle import (
    CORE_METRICS,
    assert_close,
    compute_exact_metrics,
    ill_conditioned_data,
    iter_rows,
    row_partitions,
    select_rows,
)

import streamscore as ss


@given(ill_conditioned_data(2500), st.data(), st.booleans())
def test_any_split_matches_exact_arithmetic(columns, data, intercept):
    shards = []
    for row_slice in data.draw(row_partitions(len(columns[0]))):
        shards.append(ss.Accumulator(CORE_METRICS, n_features=1, intercept=intercept))
        if data.draw(st.booleans()):
            shards[-1].update_many(*select_rows(columns, row_slice))
        else:
            for row in iter_rows(*select_rows(columns, row_slice)):
                shards[-1].update(*row)
    while len(shards) > 1:
        shard = shards.pop(data.draw(st.integers(0, len(shards) - 1)))
        shards[data.draw(st.integers(0, len(shards) - 1))].merge(shard)
    assert_close(shards[0].result(), compute_exact_metrics(*columns, intercept=intercept))


moderate_floats = st.floats(-1e30, 1e30).filter(lambda x: x == 0 or abs(x) > 1e-30)


@given(st.lists(st.tuples(moderate_floats, moderate_floats, st.floats(1e-30, 1e30)), min_size=1, max_size=40))
def test_arbitrary_floats_match_exact_arithmetic(rows):
    by_row, by_batch = ss.Accumulator(CORE_METRICS, n_features=1), ss.Accumulator(CORE_METRICS, n_features=1)
    for row in rows:
        by_row.update(*row)
    columns = list(zip(*rows, strict=True))
    by_batch.update_many(*columns)
    assert_close(by_row.result(), compute_exact_metrics(*columns))
    assert_close(by_batch.result(), compute_exact_metrics(*columns))


@given(st.floats(-1e140, 1e140), ill_conditioned_data(2500), st.data())
def test_constant_target_gives_nan_r2_for_any_split(value, columns, data):
    y = np.full(len(columns[0]), value)
    total = ss.Accumulator("r2")
    for row_slice in data.draw(row_partitions(len(y))):
        total.update_many(*select_rows((y, y / 2, columns[2]), row_slice))
    assert math.isnan(total.get())


def test_repeated_rows_accumulate_no_rounding_error():
    y, p = [1e9 + 0.1, 1e9 + 0.7, 1e9 - 0.3], [1e9 + 0.2, 1e9 + 0.3, 1e9]
    by_row, by_batch = ss.Accumulator(), ss.Accumulator()
    for row in list(zip(y, p, strict=True)) * 300_000:
        by_row.update(*row, 0.1)
    by_batch.update_many(np.tile(y, 10**6), np.tile(p, 10**6), np.full(3 * 10**6, 0.1))
    assert_close(by_row.result(), compute_exact_metrics(y, p))
    assert_close(by_batch.result(), compute_exact_metrics(y, p))


@pytest.mark.parametrize("multioutput", ["raw_values", "uniform_average", "variance_weighted", [1, 0, 3]])
def test_multioutput_matches_sklearn(multioutput):
    rng = np.random.default_rng(1)
    y = rng.normal(size=(500, 3)) * [1, 5, 20]
    p, w = y + rng.normal(size=y.shape), rng.random(500)
    options = {"sample_weight": w, "multioutput": multioutput}
    assert ss.r2_score(y, p, **options) == pytest.approx(sk.r2_score(y, p, **options), rel=1e-13)
    if multioutput != "variance_weighted":
        assert ss.mean_squared_error(y, p, **options) == pytest.approx(
            sk.mean_squared_error(y, p, **options), rel=1e-13
        )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_regression_statistics_match_statsmodels(intercept, weighted):
    rng = np.random.default_rng(2)
    features = rng.normal(size=(60, 3))
    y, w = features @ [1, -2, 0.5] + 3 + rng.normal(size=60), rng.random(60) if weighted else None
    design = sm.add_constant(features) if intercept else features
    fit = (sm.WLS(y, design, w) if weighted else sm.OLS(y, design)).fit()
    accumulator = ss.Accumulator(CORE_METRICS, n_features=3, intercept=intercept)
    accumulator.update_many(y, fit.fittedvalues, w)
    assert accumulator.get("rse") == pytest.approx(math.sqrt(fit.scale), rel=1e-12)
    assert accumulator.get("adj_r2") == pytest.approx(fit.rsquared_adj, rel=1e-12)
    assert accumulator.get("r2" if intercept else "r2_uncentered") == pytest.approx(fit.rsquared, rel=1e-12)


def read_nist_dataset(path):
    lines = path.read_text().splitlines()
    return "\n".join(lines[:60]), [[Fraction(field) for field in line.split()] for line in lines[60:] if line.strip()]


@pytest.mark.parametrize(
    "name", ["Norris", "Pontius", "NoInt1", "Filip", "Longley", "Wampler1", "Wampler4", "Wampler5"]
)
def test_nist_regressions_match_certified_values(reference_data, name):
    header, rows = read_nist_dataset(reference_data / "nist" / f"{name}.dat")
    certified = {int(i): Fraction(value) for i, value in re.findall(r"^ +B(\d+) +(\S+) +\S+ *$", header, re.M)}

    def predict(x):
        return sum(b * ([1, *x][i] if len(x) > 1 else x[0] ** i) for i, b in certified.items())

    intercept = 0 in certified
    accumulator = ss.Accumulator(CORE_METRICS, n_features=len(certified) - intercept, intercept=intercept)
    accumulator.update_many([float(y) for y, *_ in rows], [float(predict(x)) for _, *x in rows])
    deviation = float(re.search(r"Residual\s+Standard Deviation +(\S+)", header)[1])
    r2 = float(re.search(r"R-Squared +(\S+)", header)[1])
    assert accumulator.get("rse") == pytest.approx(deviation, rel=1e-12 if name == "Filip" else 1e-13, abs=0)
    assert accumulator.get("r2" if intercept else "r2_uncentered") == pytest.approx(r2, abs=1e-14, rel=0)


@pytest.mark.parametrize("name", ["NumAcc1", "NumAcc4", "Mavro", "Michelso"])
def test_r2_is_exact_on_nist_univariate_data(reference_data, name):
    _, rows = read_nist_dataset(reference_data / "nist" / f"{name}.dat")
    y = [float(value) for (value,) in rows]
    p = [*y[1:], y[0]]
    assert_close({"r2": ss.r2_score(y, p)}, compute_exact_metrics(y, p))

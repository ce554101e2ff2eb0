import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracle import iter_rows, row_partitions, select_rows
from support.scoring import make_accumulator

import streamscore as ss

QUANTILES = {"median_ae": 0.5, "quantile_ae:0": 0, "quantile_ae:0.9": 0.9, "quantile_ae:1": 1}


def compute_exact_quantiles(y, p, counts):
    absolute_errors = np.repeat(np.abs(y - p), counts)
    return {name: np.quantile(absolute_errors, q, method="averaged_inverted_cdf") for name, q in QUANTILES.items()}


@given(st.integers(0, 2**32), st.integers(2, 300), st.sampled_from([1, 0.01]), st.data())
def test_quantiles_are_within_half_percent_for_any_split(seed, row_count, scale, data):
    rng = np.random.default_rng(seed)
    y, p = np.zeros(row_count), rng.lognormal(0, 8, row_count) * (rng.random(row_count) < 0.9)
    counts = rng.integers(1, 4, row_count)
    keys, ungrouped, grouped = np.arange(row_count) % 2, [], []
    for row_slice in data.draw(row_partitions(row_count)):
        ungrouped.append(ss.Accumulator(QUANTILES))
        grouped.append(ss.Grouped(QUANTILES))
        columns = select_rows((y, p, counts * scale), row_slice)
        if data.draw(st.booleans()):
            ungrouped[-1].update_many(*columns)
            grouped[-1].update_many(keys[row_slice], *columns)
        else:
            for key, row in zip(keys[row_slice], iter_rows(*columns), strict=True):
                ungrouped[-1].update(*row)
                grouped[-1].update(key, *row)
    total, by_key = (ss.from_dict(sum(partials).to_dict()) for partials in (ungrouped, grouped))
    tolerance = {"rel": 0.005 + 1e-12, "abs": 0}
    assert (
        total.result() == by_key.total().result() == pytest.approx(compute_exact_quantiles(y, p, counts), **tolerance)
    )
    odd_group_result = {name: by_key.result()[name][1] for name in QUANTILES}
    assert (
        odd_group_result
        == by_key[1].result()
        == pytest.approx(compute_exact_quantiles(y[1::2], p[1::2], counts[1::2]), **tolerance)
    )


def test_sketch_skips_missing_values_per_output():
    accumulator = make_accumulator(
        "median_ae", [[0, 0], [0, None], [0, 0]], [[1, 10], [2, 99], [9, 20]], missing="skip"
    )
    accumulator.update([None, 0], [5, 30])
    assert accumulator.get() == pytest.approx([2, 20], rel=0.005)


def test_empty_sketch_is_nan():
    assert math.isnan(ss.Accumulator("median_ae").get())


def test_rolling_rejects_sketch_metric():
    with pytest.raises(ValueError, match="cannot be windowed"):
        ss.Rolling("median_ae", 5)

import copy
import math
import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.oracle import CORE_METRICS, P, Y, assert_close, compute_exact_metrics

import streamscore as ss

NAN, INF = math.nan, math.inf
EXPECTED = {"mse": 0.25, "r2": 0.8}


def score_batch(y, p, w=None, metrics=("mse", "r2"), **settings):
    accumulator = ss.Accumulator(metrics, **settings)
    accumulator.update_many(y, p, w)
    return accumulator


def test_mse_and_r2_match_textbook_values():
    y, p = [22.1, 19.9, 24.5, 20.1, 18.7], [23.5, 20.2, 23.9, 19.8, 18.5]
    assert ss.mean_squared_error(y, p) in (0.5079999999999997, 0.5079999999999996)
    assert score_batch([3, -0.5, 2, 7], [3, -0.5, 2, 7]).result() == {"mse": 0, "r2": 1}
    assert ss.mean_squared_error([1, 2, 3, 4, 5], [0] * 5) == 11
    assert ss.r2_score([3, -0.5, 2, 7], [2, -1, 1, 10]) == pytest.approx(0.6145610278372591, abs=1e-15)
    assert ss.r2_score(Y, [2, 3, 4, 5]) == pytest.approx(0.2, abs=1e-15)
    assert score_batch(Y, P, metrics="r2_uncentered").get() == pytest.approx(29 / 30, abs=1e-15)


def test_rse_matches_known_values():
    y, p = [3, -0.5, 2, 7], [2.5, 0, 2, 8]
    assert ss.residual_standard_error(y, p, X_shape=(200, 5)) == pytest.approx(0.08793155726408237, rel=1e-15)
    assert ss.residual_standard_error(y, p, n_features=1) == math.sqrt(0.75)


def test_rse_is_nan_without_degrees_of_freedom():
    y, p = [3, -0.5, 2, 7], [2.5, 0, 2, 8]
    assert math.isnan(ss.residual_standard_error(y, p, n_features=5))


def test_rse_supports_multioutput():
    y, p = [[0.5, 1], [-1, 1], [7, -6]], [[0, 2], [-1, 2], [8, -5]]
    actual = ss.residual_standard_error(y, p, X_shape=(200, 5), multioutput="raw_values")
    assert actual == pytest.approx([0.08027016238349194, 0.12435400084345175], rel=1e-15)


def test_rse_requires_n_features():
    y, p = [[0.5, 1], [-1, 1], [7, -6]], [[0, 2], [-1, 2], [8, -5]]
    with pytest.raises(ValueError, match="n_features"):
        ss.residual_standard_error(y, p)


def test_default_metrics():
    assert ss.Accumulator().metrics == ("mse", "rmse", "mae", "r2")
    assert ss.Accumulator(n_features=2).metrics == ("mse", "rmse", "mae", "r2", "rse", "adj_r2")


def test_large_offset_preserves_results():
    assert score_batch(np.add(Y, 1e9), np.add(P, 1e9)).result() == EXPECTED


def test_small_uniform_weights_preserve_results():
    assert_close(score_batch(Y, P, [0.01] * 4).result(), EXPECTED)


def test_short_and_empty_batches_preserve_results():
    accumulator = score_batch(Y[:3], P[:3])
    accumulator.update_many([], [])
    accumulator.update_many(Y[3:], P[3:])
    assert accumulator.result() == EXPECTED


def test_rmse_takes_root_after_merge():
    assert (score_batch([0] * 3, [1] * 3, metrics="rmse") + score_batch([0], [5], metrics="rmse")).get() == math.sqrt(7)


def test_rmse_takes_root_before_averaging_outputs():
    outputs = score_batch([[0, 0]], [[1, 7]], metrics="rmse")
    assert outputs.get().tolist() == [1, 7]
    assert outputs.get(multioutput="uniform_average") == 4


def test_sum_does_not_mutate_operands():
    partials = [score_batch([], []), score_batch([], []), score_batch(Y[:2], P[:2]), score_batch(Y[2:], P[2:])]
    assert sum(partials).result() == sum(partials).result() == EXPECTED
    assert [partial.n for partial in partials] == [0, 0, 2, 2]
    assert sum(partials[2:3]) is not partials[2]


def test_merge_ignores_metric_order():
    assert (score_batch(Y[:2], P[:2]) + score_batch(Y[2:], P[2:], metrics=["R2", "mse"])).result() == EXPECTED


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (score_batch(Y, P, metrics="mse"), "different metrics"),
        (score_batch(Y, P, missing="skip"), "missing='raise' and missing='skip'"),
        (score_batch(Y, P, n_features=2), "n_features=None and n_features=2"),
        (score_batch([[1, 2]], [[1, 2]]), "has 1 outputs, but these rows have 2"),
        (score_batch([1.3e154], [0]), "overflow"),
    ],
)
def test_rejected_merge_leaves_state_unchanged(other, message):
    accumulator = score_batch([0, 1], [1.3e154, 1])
    before = accumulator.to_dict()
    with pytest.raises(ValueError, match=message):
        accumulator.merge(other)
    assert accumulator.to_dict() == before


@pytest.mark.parametrize("missing", ["raise", "skip"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((INF, 1, 1), "y_true is infinite at row 2"),
        ((NAN, -INF, 1), "y_pred is infinite at row 2"),
        ((1, 1, INF), "w is infinite at row 2"),
        ((2, 1, -0.25), r"w is negative \(-0.25\) at row 2"),
        (("3", 1, 1), "y_true is text.* at row 2"),
        ((1, 1e200, 1), "y_pred .* overflow float64 at row 2"),
        ((1e200, 1e200, 1), "overflow float64 at row 2"),
        ((10**400, 1, 1), "y_true is infinite at row 2"),
    ],
)
def test_invalid_row_reports_index_and_leaves_state_unchanged(row, message, missing):
    accumulator = score_batch([0, 4], [0, 3], missing=missing)
    before = accumulator.to_dict()
    with pytest.raises(ss.BadRow, match=message):
        accumulator.update(*row)
    with pytest.raises(ss.BadRow, match=message):
        accumulator.update_many(*zip((0, 0, 1), (4, 4, 1), row, strict=True))
    assert accumulator.to_dict() == before


def test_invalid_row_in_large_batch_reports_first_index():
    y = np.ones(3_000_000)
    y[[2_345_678, 2_900_000]] = NAN
    with pytest.raises(ss.BadRow, match=r"y_true is missing .* at row 2345678; pass missing"):
        score_batch(y, np.ones_like(y))


@pytest.mark.parametrize(
    ("y", "p", "w", "message"),
    [
        (Y[:3], P, None, "y_true has 3 rows but y_pred has 4"),
        (Y, P, [1], "one weight for each of 4 rows"),
        (Y, 1, None, "y_pred must have the shape"),
        (Y, [[1, 2]] * 4, None, "y_true has 1 outputs but y_pred has 2"),
        ([[1], [1, 2]], [[1], [1, 2]], None, "same number of outputs"),
        (iter(Y), P, None, "must be a sequence or an array"),
        (np.array(Y, complex), P, None, "real numbers"),
    ],
)
def test_invalid_batch_shape_or_type_raises(y, p, w, message):
    with pytest.raises(ValueError, match=message):
        score_batch(y, p, w)


def test_single_column_matrix_equals_vector():
    assert ss.mean_squared_error([1, 2, 3], [[1], [2], [3]]) == 0


def test_all_rows_skipped_gives_undefined_metric():
    all_skipped = score_batch([1, 2], [NAN, NAN], missing="skip")
    assert (all_skipped.n, all_skipped.skipped, all_skipped.why("mse")) == (0, 2, "every row was skipped")
    assert math.isnan(all_skipped.get("mse"))


def test_skipped_row_contributes_no_weight():
    weighted = score_batch([1, NAN, 3], [2, 9, 6], [1, 50, 3], missing="skip")
    assert (weighted.get("mse"), weighted.weight) == (7, 4)


def test_missing_value_skips_row_per_output():
    accumulator = score_batch([[1, None], [2, 2]], [[2, 0], [2, 5]], missing="skip")
    accumulator.update([NAN, 1], [0, 1])
    assert (accumulator.n.tolist(), accumulator.skipped.tolist()) == ([2, 2], [1, 1])
    assert accumulator.get("mse").tolist() == [0.5, 4.5]


def test_zero_weight_row_is_ignored():
    actual = score_batch([*Y, 1e300, NAN], [*P, -1e300, 0], [1, 1, 1, 1, 0, 0], CORE_METRICS, n_features=1)
    assert (actual.n, actual.skipped) == (4, 0)
    assert_close(actual.result(), compute_exact_metrics(Y, P))


def test_undefined_metrics_report_reasons():
    accumulator = ss.Accumulator(n_features=2)
    assert accumulator.why("mse") == "there are no rows"
    accumulator.update_many([0.1, 0.1, 0.1], [0.1, 0.1, 0.2])
    assert accumulator.why("r2") == "the target is constant"
    assert "more rows than fitted coefficients (3)" in accumulator.why("rse")
    assert accumulator.why("mse") is None
    assert "n=3, mse=0.00333333" in repr(accumulator)
    assert "r2=nan (the target is constant)" in repr(accumulator)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["rmes"]}, "did you mean 'rmse'"),
        ({"metrics": []}, "at least one"),
        ({"metrics": ["rse"]}, "rse needs n_features"),
        ({"n_features": -1}, "n_features must be an integer >= 0"),
        ({"n_features": 1.5}, "n_features must be an integer >= 0"),
        ({"missing": "drop"}, '"raise" or "skip"'),
    ],
)
def test_invalid_settings_raise(options, message):
    with pytest.raises(ValueError, match=message):
        ss.Accumulator(**options)


def test_copies_are_independent():
    original = score_batch(Y, P)
    for clone in (copy.copy(original), copy.deepcopy(original), original.copy()):
        clone.update(0, 9)
        assert (clone.n, original.n) == (5, 4)


def test_concurrent_updates_count_every_row():
    accumulator, y = ss.Accumulator(), np.arange(20_000.0)

    def run_updates(_):
        for _ in range(50):
            accumulator.update_many(y, y + 1)
            for i in range(100):
                accumulator.update(i, i + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_updates, range(4)))
    assert (accumulator.n, accumulator.get("mse")) == (4 * 50 * 20_100, 1)


def score_large_batch(_=None):
    y = np.arange(3e6)
    return ss.mean_squared_error(y, y + 2)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start_method", [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()])
def test_child_process_scores_after_parent_used_threads(start_method):
    assert score_large_batch() == 4
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        assert pool.apply_async(score_large_batch).get(timeout=120) == 4


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_batch_update_allocates_no_full_size_temporaries(dtype):
    y = np.arange(4_000_000).astype(dtype)
    tracemalloc.start()
    score_batch(y, y[::-1], y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1_000_000


def test_import_does_not_load_heavy_modules():
    heavy_modules = {"pyarrow", "river", "pandas", "scipy", "click"}
    code = f"import streamscore, sys; streamscore.Accumulator(); print({heavy_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

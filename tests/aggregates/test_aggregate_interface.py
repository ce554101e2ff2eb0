"""A newly registered aggregate takes part in every operation on states, with no other change.

Tests cannot compile a module, so the new aggregate inherits the sketch's compiled methods under other saved keys.
"""

import pickle

import numpy as np
import pytest

import streamscore as ss
from streamscore._aggregates.aggregate import SavedKeys
from streamscore._aggregates.quantile_sketch import QuantileSketch
from streamscore._aggregates.registry import AGGREGATE_TYPES

MARKER_FEATURE_COUNT = 987  # no other test uses it, so the plan cache has no plan without the new aggregate
ROW_COUNT = 400
RNG = np.random.default_rng(0)
Y, A, B = RNG.normal(size=(3, ROW_COUNT))
KEYS = RNG.integers(0, 5, ROW_COUNT)


class ErrorHistogram(QuantileSketch):
    saved_keys = SavedKeys(bin_counts="histogram_sizes", bins="histograms")

    @staticmethod
    def is_required(schema):
        return schema.settings.n_features == MARKER_FEATURE_COUNT


@pytest.fixture(autouse=True)
def register_histogram():
    AGGREGATE_TYPES.append(ErrorHistogram)
    yield
    AGGREGATE_TYPES.remove(ErrorHistogram)


def create_grouped(metrics=("mae", "mse")):
    return ss.Grouped(metrics, n_features=MARKER_FEATURE_COUNT)


def assert_histograms_match(scorer, rows):
    """Compare the histograms of an ungrouped `scorer` with the built-in sketches of the same `rows`."""
    reference = ss.Accumulator("median_ae")
    reference.update_many({"a": Y[rows], "b": Y[rows]}, {"a": A[rows], "b": B[rows]})
    actual, expected = scorer.to_dict(), reference.to_dict()
    assert (actual["histogram_sizes"], actual["histograms"]) == (expected["sketch_sizes"], expected["sketches"])


@pytest.mark.parametrize("metrics", [("mae",), ("mae", "median_ae")])
def test_registered_aggregate_is_updated_merged_reordered_and_saved(metrics, tmp_path):
    first, second = create_grouped(metrics), create_grouped(metrics)
    first.update_many(KEYS[:200], {"a": Y[:200], "b": Y[:200]}, {"a": A[:200], "b": B[:200]})
    for i in range(200, 300):
        first.update(KEYS[i], [Y[i], Y[i]], [A[i], B[i]])
    second.update_many(KEYS[300:], {"b": Y[300:], "a": Y[300:]}, {"b": B[300:], "a": A[300:]})
    first.merge(second).save(tmp_path / "state.json")
    for grouped in first, ss.load(tmp_path / "state.json"), pickle.loads(pickle.dumps(first)):
        assert_histograms_match(grouped.total(), slice(None))
        assert_histograms_match(grouped[3], KEYS == 3)


@pytest.mark.parametrize("independent", [False, True])
def test_registered_aggregate_is_projected_onto_another_plan(independent):
    comparison = ss.Comparison(["a", "b"], n_features=MARKER_FEATURE_COUNT, independent=independent)
    comparison.update_many(Y, {"a": A, "b": B})
    assert_histograms_match(comparison.accumulator, slice(None))


def test_rejected_batch_leaves_registered_aggregate_unchanged():
    grouped = create_grouped()
    grouped.update_many(KEYS, Y, A)
    saved = grouped.to_dict()
    with pytest.raises(ValueError, match="is infinite"):
        grouped.update_many([0, 1], [1.0, np.inf], [0.0, 0.0])
    assert grouped.to_dict() == saved


def test_registered_aggregate_is_validated_on_load():
    grouped = create_grouped()
    grouped.update_many(KEYS, Y, A)
    saved = grouped.to_dict()
    with pytest.raises(ValueError, match="histograms has invalid bin counts"):
        ss.from_dict(saved | {"histograms": saved["histograms"][1:]})
    with pytest.raises(ValueError, match="'histograms' is invalid or inconsistent with the moments of group 0"):
        ss.from_dict(saved | {"histograms": saved["histograms"][::-1]})

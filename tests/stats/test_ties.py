"""Models that are tied, in the table of pairs and in the report's headline."""

import re

import numpy as np
import pytest

import streamscore as ss

ERRORS, OTHER_ERRORS = np.random.default_rng(0).normal(size=(2, 2000))
UNRELATED = OTHER_ERRORS * 1.005 * np.abs(ERRORS).mean() / np.abs(OTHER_ERRORS).mean()


def compare_models(predictions, **options):
    rows = {"y": np.zeros(2000), **predictions}
    return ss.score(rows, "y", list(predictions), **{"metrics": "mae", "compare": True} | options)


@pytest.mark.parametrize("metrics", ["mae", "rmse"])
@pytest.mark.parametrize("independent", [False, True])
def test_difference_at_rounding_level_is_no_difference(metrics, independent):
    comparison = compare_models({"a": ERRORS, "b": ERRORS * (1 + 1e-13)}, metrics=metrics, independent=independent)
    assert comparison.pairs()["verdict"] == ["no difference"]
    assert not comparison.result()[0].significant


def test_small_consistent_difference_is_significant():
    assert compare_models({"a": ERRORS, "b": ERRORS * (1 + 1e-7)}).pairs()["verdict"] == ["more than noise"]


@pytest.mark.parametrize(
    ("predictions", "compare", "expected"),
    [
        ({"a": ERRORS, "b": 1.002 * ERRORS, "c": 2 * UNRELATED}, True, "a is best: its"),
        ({"a": ERRORS, "b": 1.002 * ERRORS, "c": UNRELATED}, True, "a and c tie for the best mean absolute error."),
        ({"a": ERRORS, "b": ERRORS * (1 + 1e-13), "c": 2 * ERRORS}, True, "a and b tie: their"),
        ({"a": ERRORS, "b": ERRORS * (1 + 1e-13)}, False, "a and b tie: their"),
        ({"a": ERRORS, "b": 2 * ERRORS}, False, "a is ahead: its"),
        (dict.fromkeys("abcdefg", ERRORS), False, "a, b, c, d and 3 others tie: their"),
    ],
)
def test_headline_names_best_model_only_if_it_beats_all(tmp_path, predictions, compare, expected):
    compare_models(predictions, compare=compare).report(tmp_path / "report.html")
    assert re.search("<h1>(.*)</h1>", (tmp_path / "report.html").read_text(encoding="utf-8"))[1].startswith(expected)

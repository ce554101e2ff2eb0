"""A comparison with keys or time takes one true value for all models, as one without them does."""

import numpy as np
import pytest

import streamscore as ss

pytestmark = [
    pytest.mark.parametrize("compare", [True, ["a", "b"]]),
    pytest.mark.parametrize("y_true", [1, 1.0, np.int64(1), np.float32(1), np.array(1)], ids=repr),
    pytest.mark.parametrize("cluster", [None, 7]),
]


def test_grouped_comparison_accepts_scalar_target(compare, y_true, cluster):
    grouped = ss.Grouped("mae", by="g", compare=compare)
    grouped.update("x", y_true, {"a": 1, "b": 3}, cluster=cluster)
    assert grouped.table()["mae"].tolist() == [0, 2]


def test_timeline_comparison_accepts_scalar_target(compare, y_true, cluster):
    timeline = ss.Timeline("mae", step="1d", by="g", compare=compare)
    timeline.update(y_true, {"a": 1, "b": 3}, t="2026-01-01", key="x", cluster=cluster)
    assert timeline.table()["mae"].tolist() == [0, 2]

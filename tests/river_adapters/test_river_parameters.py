"""Cloning an adapter with new parameters, which may select another class."""

from datetime import datetime

import pytest

from streamscore.river import MAE, Fading, Metric, Rolling


@pytest.mark.parametrize("metric", ["mae", MAE()])
def test_clone_changes_duration_to_row_count(metric):
    clone = Rolling(metric, "1h").clone({"window": 5})
    for error in range(7):
        clone.update(0, error)
    assert (type(clone), clone.get()) == (Rolling, 4)


def test_clone_changes_row_count_to_duration():
    clone = Rolling("mae", 5).clone({"window": "1h"})
    for hour in (1, 2):
        clone.update(0, hour, t=datetime(2026, 1, 1, hour))
    assert clone.get() == 2


def test_clone_changes_half_life_to_row_count():
    clone = Fading("mae", "1h").clone({"half_life": 1})
    clone.update_many([0, 0], [3, 6])
    assert clone.get() == 5


def test_clone_of_maximum_metric_can_become_revertible():
    clone = Metric("max_error").clone({"name": "rse", "n_features": 0})
    clone.update_many([0, 0, 0], [3, 4, 9])
    clone.revert(0, 9)
    assert clone.get() == 5

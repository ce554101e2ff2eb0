import pickle

import numpy as np
import pytest
from river import utils
from support.oracle import P, Y
from support.scoring import make_accumulator

import streamscore as ss
from streamscore import river as adapters


def compute_cubed_error(y, p):
    assert np.isfinite(y).all()
    return np.abs(y - p) ** 3


@pytest.fixture
def metric():
    return ss.custom("Cubed", compute_cubed_error)


@pytest.fixture
def accumulator(metric):
    return make_accumulator([metric, "mse"], [0, None, 0], [1, 1, 2], [1, 1, 2], missing="skip")


def test_custom_metric_is_weighted_mean_of_valid_rows(accumulator):
    assert accumulator.get("Cubed") == 17 / 3


def test_state_loaded_without_custom_function_merges_but_rejects_updates(accumulator, tmp_path):
    accumulator.save(tmp_path / "state.json")
    loaded = ss.load(tmp_path / "state.json")
    assert (loaded + accumulator).get("Cubed") == 17 / 3
    with pytest.raises(ValueError, match="load the state with custom="):
        loaded.update(0, 3)


def test_state_restored_with_custom_function_accepts_updates(metric, accumulator, tmp_path):
    accumulator.save(tmp_path / "state.json")
    for restored in (ss.load(tmp_path / "state.json", custom=[metric]), pickle.loads(pickle.dumps(accumulator))):
        restored.update(0, 3)
        assert restored.get("Cubed") == 11


def test_custom_metric_in_rolling_curve(metric):
    y = np.arange(500.0)
    assert ss.Rolling(metric, 40).curve(y, y * 2)["Cubed"][400] == np.mean(y[361:401] ** 3)


def test_custom_metric_reverts_in_river_window(metric):
    window = utils.Rolling(adapters.Metric, 1, name=metric)
    window.update(0, 5)
    window.update(0, 2)
    assert window.get() == 8


@pytest.mark.parametrize("function", [lambda y, p: 1.0, lambda y, p: y[1:], lambda y, p: y.astype(str)])
def test_custom_function_must_return_one_number_per_row(function):
    accumulator = ss.Accumulator(ss.custom("wrong", function))
    with pytest.raises(ValueError, match="a real number for each of 4 rows"):
        accumulator.update_many(Y, P)
    assert accumulator.n == 0


def test_custom_name_cannot_shadow_builtin_metric():
    with pytest.raises(ValueError, match="not reserved"):
        ss.custom("MSE", compute_cubed_error)


def test_duplicate_custom_names_raise():
    with pytest.raises(ValueError, match="same name"):
        ss.Accumulator([ss.custom("a", compute_cubed_error), ss.custom("a", np.maximum)])

"""A quick version of the simulations in benchmarks/bench_monitoring.py, and the detector as a River estimator."""

import copy
import functools
import pickle

import numpy as np
import pytest
from river import base, datasets, drift, forest
from support.change_simulation import (
    LOSS_GENERATORS,
    OTHER_LOSS_GENERATORS,
    generate_cyclic_losses,
    generate_independent_losses,
    list_alert_rows,
    measure_delays,
    measure_false_alert_rate,
)
from support.paths import SAVED_STATES_DIRECTORY

from streamscore.river import ChangeDetector

GENERATORS = LOSS_GENERATORS | OTHER_LOSS_GENERATORS
LOSSES = generate_independent_losses(np.random.default_rng(0), 16_000) * np.repeat([1, 2, 1, 3], 4000)


@pytest.mark.parametrize("name", GENERATORS)
def test_false_alerts_are_rare(name):
    assert measure_false_alert_rate(ChangeDetector, GENERATORS[name], 20) < 1


@pytest.mark.parametrize("name", ["independent", "a learning curve", "an outlier of 1e9 in 10,000 rows"])
def test_rise_of_30_percent_is_found_quickly(name):
    assert np.median(measure_delays(ChangeDetector, GENERATORS[name], 30)) <= 400


@pytest.mark.parametrize("period", [288, 1440, 20_000])
def test_cycle_is_learned_and_rise_under_it_is_found(period):
    generate_losses = functools.partial(generate_cyclic_losses, period)
    alert_rows = list_alert_rows(ChangeDetector(), generate_losses(np.random.default_rng(0), 60 * period))
    assert max(alert_rows, default=0) < 5 * period
    assert measure_delays(ChangeDetector, generate_losses, 4, 60 * max(period, 1000)).max() < 10 * period


@pytest.mark.parametrize("scale", [1e-200, 1e-3, 1e6, 1e200])
def test_units_do_not_matter(scale):
    assert list_alert_rows(ChangeDetector(), scale * LOSSES) == list_alert_rows(ChangeDetector(), LOSSES)


@pytest.mark.parametrize(
    ("direction", "starts"), [("up", [4000, 12_000]), ("down", [8000]), ("both", [4000, 8000, 12_000])]
)
def test_changes_have_their_start_and_size(direction, starts):
    detector, changes = ChangeDetector(direction), []
    for loss in LOSSES:
        detector.update(loss)
        changes += [detector.last_change] * detector.drift_detected
    assert [change.start_row for change in changes] == pytest.approx(starts, abs=100)
    for change, start in zip(changes, starts, strict=True):
        assert change.loss == pytest.approx(LOSSES[change.start_row : change.row + 1].mean(), rel=1e-12)
        assert change.loss_was == pytest.approx(LOSSES[start - 4000 : start].mean(), rel=0.03)


@pytest.mark.parametrize(("before", "after"), [(0, 1), (5, 7), (-3, -1)])
def test_constant_losses_of_any_sign(before, after):
    assert list_alert_rows(ChangeDetector(), np.repeat([before, after], 2000).astype(float)) == [2099]


def test_negative_noisy_losses():
    assert list_alert_rows(ChangeDetector(), np.log(LOSSES[:8000])) == [pytest.approx(4150, abs=150)]


def test_irregular_incidents_all_raise_alerts():
    lengths = [5000, 3000, 9000, 3000, 3000, 2000, 20_000, 4000, 4000, 2000, 12_000, 3000]
    losses = generate_independent_losses(np.random.default_rng(0), sum(lengths)) * np.repeat([1, 2] * 6, lengths)
    assert list_alert_rows(ChangeDetector(), losses) == pytest.approx(np.cumsum(lengths)[::2] + 150, abs=150)


@pytest.mark.parametrize("restore", [copy.deepcopy, lambda detector: pickle.loads(pickle.dumps(detector))])
def test_restarts_change_nothing(restore):
    detector, rows = ChangeDetector("both"), []
    for start in range(0, len(LOSSES), 77):
        detector = restore(detector)
        rows += [start + row for row in list_alert_rows(detector, LOSSES[start : start + 77])]
    assert (rows, detector.last_change.row) == (list_alert_rows(ChangeDetector("both"), LOSSES), rows[-1])


def test_format_4_pickle_resumes():
    detector = pickle.loads((SAVED_STATES_DIRECTORY / "4" / "river_detector.pickle").read_bytes())  # after 3,990 losses
    assert list_alert_rows(detector, LOSSES[3990:]) == pytest.approx([110, 8110], abs=50)


def test_invalid_loss_raises():
    with pytest.raises(ValueError, match="must be finite, not nan at row 0"):
        ChangeDetector().update(float("nan"))


def test_river_estimators_accept_it():
    detector = ChangeDetector("both")
    list_alert_rows(detector, LOSSES)
    assert isinstance(detector, base.DriftDetector)
    assert (detector.clone().direction, detector.clone().last_change) == ("both", None)
    model = forest.ARFRegressor(n_models=2, drift_detector=detector, warning_detector=drift.NoDrift(), seed=0)
    for row, (x, y) in enumerate(datasets.synth.Friedman(seed=0).take(3500)):
        model.learn_one(x, y + 100 * (row >= 3000))
    assert model.n_drifts_detected() >= 1

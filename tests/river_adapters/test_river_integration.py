"""The adapters in River's evaluation, model selection and ensemble APIs."""

import random

import numpy as np
import pytest
from river import (
    bandit,
    datasets,
    evaluate,
    forest,
    linear_model,
    metrics,
    model_selection,
    optim,
    preprocessing,
    time_series,
)
from support.oracle import assert_close, compute_exact_metrics

from streamscore import river as adapters

SHARED_METRIC_NAMES = ["MSE", "RMSE", "MAE", "R2"]
APPROVAL_ROWS = list(datasets.TrumpApproval())


def make_model(learning_rate=0.01):
    return preprocessing.StandardScaler() | linear_model.LinearRegression(optim.SGD(learning_rate), intercept_lr=0.1)


@pytest.mark.parametrize("name", SHARED_METRIC_NAMES)
def test_progressive_validation_matches_river(name):
    metric_collection = getattr(adapters, name)() + getattr(metrics, name)()
    adapter, river_metric = evaluate.progressive_val_score(APPROVAL_ROWS, make_model(), metric_collection)
    assert adapter.get() == pytest.approx(river_metric.get(), rel=1e-12)
    assert (repr(adapter), adapter.bigger_is_better) == (repr(river_metric), river_metric.bigger_is_better)


def test_rolling_and_fading_are_exact_in_progressive_validation():
    steps = evaluate.iter_progressive_val_score(
        APPROVAL_ROWS, make_model(), adapters.MSE(), step=1, yield_predictions=True
    )
    y, p = [y for _, y in APPROVAL_ROWS], [step["Prediction"] for step in steps]
    metric_collection = adapters.Rolling(adapters.RSE(n_features=1), 100) + adapters.Fading("r2", half_life=8)
    rolling, fading = evaluate.progressive_val_score(APPROVAL_ROWS, make_model(), metric_collection)
    assert_close({"rse": rolling.get()}, compute_exact_metrics(y[-100:], p[-100:]), 1e-13)
    assert_close({"r2": fading.get()}, compute_exact_metrics(y, p, 0.5 ** (np.arange(len(y))[::-1] / 8)), 1e-13)
    assert repr(rolling).startswith("Rolling RSE: ")
    with pytest.raises(TypeError, match=r"cannot revert .* streamscore.river.Rolling"):
        fading.revert(1, 2)


@pytest.mark.parametrize("wrapper", ["MacroAverage", "MicroAverage"])
def test_multioutput_wrappers_match_river(wrapper):
    adapter, river_metric = (getattr(metrics.multioutput, wrapper)(module.RMSE()) for module in (adapters, metrics))
    for metric in (adapter, river_metric):
        metric.update({"a": 1, "b": 2}, {"a": 2, "b": 9})
        metric.update({"a": 3, "b": 2}, {"a": 2, "b": 1})
    assert adapter.get() == pytest.approx(river_metric.get(), rel=1e-14)


def test_forecast_evaluation_matches_river():
    def evaluate_with_metric(metric):
        return evaluate.evaluate(datasets.AirlinePassengers(), time_series.HoltWinters(alpha=0.3), metric, 4).get()

    assert evaluate_with_metric(adapters.MAE()) == pytest.approx(evaluate_with_metric(metrics.MAE()), rel=1e-12)


@pytest.mark.parametrize(
    "factory",
    [
        lambda metric, models: model_selection.GreedyRegressor(models, metric),
        lambda metric, models: model_selection.SuccessiveHalvingRegressor(models, metric, budget=600),
        lambda metric, models: model_selection.BanditRegressor(models, metric, bandit.EpsilonGreedy(0.2, seed=1)),
        lambda metric, _: forest.ARFRegressor(n_models=3, metric=metric, disable_weighted_vote=False, seed=1),
    ],
    ids=["greedy", "halving", "bandit", "forest"],
)
def test_metric_driven_models_match_river(factory):
    def evaluate_with_metric(metric):
        random.seed(0)
        learner = factory(metric, [make_model(learning_rate) for learning_rate in (0.1, 0.001, 0.02)])
        return evaluate.progressive_val_score(APPROVAL_ROWS[:300], learner, metrics.MAE()).get()

    assert evaluate_with_metric(adapters.MSE()) == pytest.approx(evaluate_with_metric(metrics.MSE()), rel=1e-9)

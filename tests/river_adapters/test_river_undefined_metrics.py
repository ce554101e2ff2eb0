"""An undefined metric ranks last in River's model selection, and `Metrics` collections report every member."""

import copy
import math
import pickle

import pytest
from river import bandit, base, datasets, ensemble, evaluate, forest, metrics, model_selection

from streamscore import river as adapters

ROWS = [({"y": 1.0 + i % 7}, 1.0 + i % 7) for i in range(120)]


class OffsetRegressor(base.Regressor):
    """Predicts y + `error`; after 20 rows, predicts `late_prediction` instead if it is not None."""

    def __init__(self, error, late_prediction=None):
        self.error, self.late_prediction, self.row_count = error, late_prediction, 0

    def learn_one(self, x, y):
        self.row_count += 1

    def predict_one(self, x):
        if self.late_prediction is not None and self.row_count >= 20:
            return self.late_prediction
        return x["y"] + self.error


@pytest.mark.parametrize(
    "make_selector",
    [
        model_selection.GreedyRegressor,
        lambda models, metric: model_selection.SuccessiveHalvingRegressor(models, metric, budget=100),
        lambda models, metric: model_selection.BanditRegressor(models, metric, bandit.EpsilonGreedy(0.3, seed=1)),
    ],
    ids=["greedy", "halving", "bandit"],
)
@pytest.mark.parametrize(
    ("metric", "late_prediction"),
    [
        (adapters.MSE(), math.inf),
        (adapters.R2(), math.nan),
        (adapters.RMSLE(), -5),
        (adapters.Metric("max_error"), math.inf),
        (adapters.Rolling("rmsle", 10), -5),
        (adapters.Fading("mae", 10), math.inf),
    ],
    ids=repr,
)
@pytest.mark.parametrize("order", [1, -1])
def test_selector_drops_model_whose_metric_becomes_undefined(make_selector, metric, late_prediction, order):
    selector = make_selector([OffsetRegressor(0.1, late_prediction), OffsetRegressor(0.5)][::order], metric.clone())
    for x, y in ROWS:
        selector.learn_one(x, y)
    assert selector.best_model.error == 0.5


@pytest.mark.parametrize("name", ["nrmse:range", "nrmse:std", "rrse", "pearson", "kge", "nse", "r2"])
@pytest.mark.parametrize("factory", [adapters.Metric, lambda name: adapters.Rolling(name, 5)])
def test_undefined_metric_ranks_below_any_value(name, factory):
    empty, constant_target, inaccurate = factory(name), factory(name), factory(name)
    constant_target.update_many([3] * 5, [1000] * 5)
    inaccurate.update_many([1, 2, 3], [9e9, 2e9, 1e9])
    assert (empty.get(), empty.why(), inaccurate.why()) == (0, "there are no rows", None)
    assert "constant" in constant_target.why()
    for undefined in (empty, constant_target):
        assert inaccurate.is_better_than(undefined)
        assert not any(undefined.is_better_than(other) for other in (inaccurate, empty, constant_target))
    if name == "r2":
        assert constant_target.get() == 0
    else:
        assert (
            sorted(
                [constant_target, inaccurate], key=lambda metric: metric.get(), reverse=constant_target.bigger_is_better
            )[0]
            is inaccurate
        )
        assert "undefined (the target" in repr(constant_target)


def test_zero_error_is_not_treated_as_undefined():
    perfect, river_metric = adapters.MSE(), metrics.MSE()
    perfect.update(1, 1)
    for y_pred in (2, math.nan):
        river_metric.update(1, y_pred)
        assert perfect.is_better_than(river_metric)


@pytest.mark.parametrize(
    "metric", [adapters.RSE(5), adapters.Metric("nrmse:range"), adapters.Metric("poisson")], ids=repr
)
@pytest.mark.parametrize(
    "factory",
    [
        lambda metric: forest.ARFRegressor(n_models=3, metric=metric, disable_weighted_vote=False, seed=1),
        lambda metric: forest.OXTRegressor(n_models=3, track_metric=metric, disable_weighted_vote=False, seed=1),
        lambda metric: ensemble.SRPRegressor(n_models=3, metric=metric, disable_weighted_vote=False, seed=1),
    ],
    ids=["arf", "oxt", "srp"],
)
def test_weighted_ensembles_predict_finite_values(factory, metric):
    model = factory(metric.clone())
    for x, y in datasets.TrumpApproval().take(40):
        assert math.isfinite(model.predict_one(x))
        model.learn_one(x, y)


def test_metric_collection_reports_every_member():
    members = {
        "MAE": metrics.MAE(),
        "Rolling(MAE, 10)": adapters.Rolling(adapters.MAE(), 10),
        "Rolling(MAE, 20)": adapters.Rolling(adapters.MAE(), 20),
        "Rolling(R2, 10)": adapters.Rolling(adapters.R2(), 10),
        "Fading(mse, 5)": adapters.Fading("mse", 5),
        "huber:0.5": adapters.Metric("huber:0.5"),
        "bias": adapters.Metric("bias"),
        "max_error": adapters.Metric("max_error"),
        "nrmse:range": adapters.Metric("nrmse:range"),
    }
    metric_collection = metrics.base.Metrics(members.values())
    for clone in (
        metric_collection,
        metric_collection.clone(),
        copy.deepcopy(metric_collection),
        pickle.loads(pickle.dumps(metric_collection.clone())),
    ):
        (step,) = evaluate.iter_progressive_val_score(ROWS, OffsetRegressor(0.5), clone, step=len(ROWS))
        assert list(step) == [*members, "Step"]
        assert step["bias"].get() == step["Rolling(MAE, 20)"].get() == 0.5
        assert list(map(type, clone)) == list(map(type, metric_collection))

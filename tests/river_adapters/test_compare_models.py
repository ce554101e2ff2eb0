"""`compare_models` agrees with River's progressive validation, and the metrics of River's prediction intervals."""

import datetime as dt
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from river import base, conf, datasets, dummy, evaluate, linear_model, metrics, preprocessing, stats, tree

import streamscore as ss
from streamscore.river import Coverage, Width, compare_models

ROWS = list(datasets.TrumpApproval())
LINEAR = preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=0.1)
MODELS = {"linear": LINEAR, "mean": dummy.StatisticRegressor(stats.Mean()), "tree": tree.HoeffdingTreeRegressor()}


def clone_models():
    return {name: model.clone() for name, model in MODELS.items()}


def copy_rows(is_weighted):
    return [(dict(x), y, {"w": 1 + index % 3})[: 2 + is_weighted] for index, (x, y) in enumerate(ROWS)]


@pytest.mark.parametrize(
    ("options", "is_weighted"),
    [
        ({}, False),
        ({}, True),
        ({"delay": 30}, True),
        ({"moment": lambda x: dt.date.fromordinal(x["ordinal_date"]), "delay": dt.timedelta(days=7)}, False),
        ({"moment": "ordinal_date", "delay": lambda x, y: int(y) % 5}, False),
    ],
)
def test_values_equal_progressive_val_score(options, is_weighted):
    table = compare_models(iter(copy_rows(is_weighted)), clone_models(), ["mae", "rmse", "r2"], **options).table()
    for row in table:
        bundle = metrics.MAE() + metrics.RMSE() + metrics.R2()
        evaluate.progressive_val_score(copy_rows(is_weighted), MODELS[row["pred"]].clone(), bundle, **options)
        assert [row["n"], row["mae"], row["rmse"], row["r2"]] == pytest.approx([1001, *bundle.get()], rel=1e-11)


def test_curves_equal_river_steps_after_the_warmup():
    comparison, model = compare_models(ROWS, clone_models(), warmup=100), LINEAR.clone()
    for x, y in ROWS[:100]:
        model.learn_one(x, y)
    steps = {
        step["Step"]: step["MAE"].get()
        for step in evaluate.iter_progressive_val_score(ROWS[100:], model, metrics.MAE())
    }
    curves = pickle.loads(pickle.dumps(comparison)).get_curves().to_pandas().query("pred == 'linear'")
    assert curves["row"].tolist() == [*range(2, 901, 2), 901]
    assert curves["mae"].tolist() == pytest.approx([steps[row] for row in curves["row"]], rel=1e-12)
    ax = comparison.plot(Figure().subplots())
    assert (ax.lines[0].get_ydata().tolist(), len(ax.lines), ax.get_ylabel()) == (curves["mae"].tolist(), 3, "mae")


def test_result_is_a_comparison_that_saves_and_merges():
    comparison = compare_models(ROWS, clone_models(), warmup=100)
    assert (isinstance(comparison, ss.Comparison), comparison.difference("linear", "mean").significant) == (True, True)
    assert ss.from_dict(comparison.to_dict()).merge(comparison).n == 2 * 901


class ScriptedModel(base.Regressor):
    def __init__(self, predictions):
        self.predictions = predictions

    def predict_one(self, x):
        return self.predictions[x.pop("index")]

    def learn_one(self, x, y):
        x.clear()


def test_missing_prediction_skips_the_row_for_all_and_infinity_names_the_model():
    rows = [({"index": index}, 0) for index in range(3)]
    comparison = compare_models(rows, {"a": ScriptedModel([None, 1, 3]), "b": ScriptedModel([9, 2, 4])})
    assert (comparison.table()["mae"].tolist(), comparison.skipped) == ([2, 3], 1)
    assert comparison.get_curves()["mae"][-2:].tolist() == [2, 3]
    with pytest.raises(ValueError, match="the prediction of 'b' is infinite at row 2"):
        compare_models(rows, {"a": ScriptedModel([1, 1, 1]), "b": ScriptedModel([1, 1, np.inf])})


def test_empty_dataset_and_invalid_models():
    assert (compare_models([], clone_models()).n, len(compare_models([], clone_models()).get_curves())) == (0, 0)
    with pytest.raises(ValueError, match="one model under two names"):
        compare_models(ROWS, {"a": LINEAR, "b": LINEAR})
    with pytest.raises(TypeError, match="must be a dict"):
        compare_models(ROWS, [LINEAR])


@pytest.mark.parametrize("window", [None, 200])
def test_coverage_and_width_of_conformal_intervals(window):
    model, coverage, width = conf.RegressionJackknife(LINEAR.clone(), 0.9), Coverage(window), Width(window)
    intervals = []
    for x, y in ROWS:
        intervals.append(model.predict_one(x, with_interval=True))
        coverage.update(y, intervals[-1])
        width.update(y, intervals[-1])
        model.learn_one(x, y)
    start = -(window or len(ROWS))
    expected = np.mean(
        [[y in interval, max(interval.width, 0)] for (_, y), interval in zip(ROWS, intervals, strict=True)][start:],
        axis=0,
    )
    assert [pickle.loads(pickle.dumps(coverage)).get(), width.get()] == pytest.approx(expected, rel=1e-13)
    assert (coverage.clone().window, coverage.clone().get()) == (window, 0)
    with pytest.raises(TypeError, match="with_interval=True"):
        coverage.update(1, 2.0)

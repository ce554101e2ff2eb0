import pytest
from sklearn import metrics as sk
from support.references import compute_reference_metrics, make_positive_data
from support.scoring import make_accumulator

import streamscore as ss
from streamscore._metrics.registry import REGISTRY


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("huber", "huber:DELTA, with DELTA above 0"),
        ("pinball:2", "from 0 to 1"),
        ("tweedie:0.5", "POWER"),
        ("within:nan", "TOLERANCE"),
        ("hubber:1", "did you mean 'huber:DELTA'"),
        ("nrmse:rang", "did you mean 'nrmse:range'"),
        ("mse:2", "did you mean 'mse'"),
    ],
)
def test_invalid_metric_name_raises(name, message):
    with pytest.raises(ValueError, match=message):
        ss.Accumulator(name)


@pytest.mark.parametrize(
    ("misspelled", "suggestion"),
    [("rsme", "rmse"), ("mea", "mae"), ("rmlse", "rmsle"), ("neg_root_mean_squared_error", "rmse"), ("r_2", "r2")],
)
def test_misspelled_metric_suggests_name(misspelled, suggestion):
    with pytest.raises(ValueError, match=f"did you mean '{suggestion}'"):
        ss.Accumulator(misspelled)


@pytest.mark.parametrize(
    "name",
    [
        metric.external_names.sklearn
        for metric in REGISTRY.values()
        if metric.external_names.sklearn and not metric.parameter
    ],
)
def test_sklearn_alias_matches_sklearn_value(name):
    y, p, _ = make_positive_data(0, 51)
    actual = ss.from_dict(make_accumulator(name, y, p).to_dict())
    assert actual.result() == {name: pytest.approx(getattr(sk, name)(y, p), rel=0.005 if "median" in name else 1e-12)}


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("PearsonCorrCoef", "pearson"),
        ("mean_pinball_loss:0.75", "pinball:0.75"),
        ("RelativeSquaredError", "relative_squared_error"),
    ],
)
def test_alias_merges_with_canonical_name(alias, name):
    y, p, _ = make_positive_data(0, 20)
    assert (make_accumulator(alias, y, p) + make_accumulator(name, y, p)).get() == pytest.approx(
        compute_reference_metrics([name], y, p)[name]
    )


@pytest.mark.parametrize("metrics", ["mae,huber:1.5,r2", " MAE , huber:1.5,, r2,", ["mae, huber:1.5", "r2"]])
def test_metric_names_are_split_at_commas(metrics):
    y, p, _ = make_positive_data(0, 20)
    expected = make_accumulator(["mae", "huber:1.5", "r2"], y, p)
    for actual in (make_accumulator(metrics, y, p), ss.score({"y": y, "p": p}, "y", "p", metrics=metrics)):
        assert actual.metrics == expected.metrics
        assert ss.from_dict(actual.to_dict()).result() == expected.result()


@pytest.mark.parametrize(("metrics", "message"), [(" , ", "at least one metric"), ("mae,rsme", "metric 'rsme'")])
def test_invalid_comma_separated_metrics_raise(metrics, message):
    with pytest.raises(ValueError, match=message):
        ss.Accumulator(metrics)


def test_custom_metric_may_use_alias_name():
    custom_metric = ss.custom("r2_score", lambda y, p: y + p)
    assert ss.from_dict(make_accumulator(custom_metric, [1], [2]).to_dict()).get() == 3


def test_custom_metric_conflicts_with_selected_alias():
    custom_metric = ss.custom("r2_score", lambda y, p: y + p)
    for metrics in (["r2_score", custom_metric], [custom_metric, "r2_score"]):
        with pytest.raises(ValueError, match="same name"):
            ss.Accumulator(metrics)

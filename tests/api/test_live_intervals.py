"""`Grouped` and `Timeline` with intervals or a comparison, created directly and fed by row or by batch."""

import collections
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import streamscore as ss

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=240),
        "old": RNG.normal(size=240),
        "new": RNG.normal(size=240) / 2,
        "shop": np.repeat(["a", "b"], 120),
        "user": RNG.integers(0, 40, 240),
    }
)
FRAME["time"] = pd.to_datetime(FRAME.shop.map({"a": "2026-03-01", "b": "2026-03-02"}))
MODELS = ["old", "new"]


def create_scorer(scorer_class, **options):
    return (
        ss.Grouped("mae", by="shop", **options) if scorer_class is ss.Grouped else ss.Timeline("mae", "1d", **options)
    )


def add_rows(scorer, by_row, pred, has_clusters=False):
    """Add `FRAME`, whose shops are also its days. `pred` is one column or a list of them."""
    batches = (row for _, row in FRAME.iterrows()) if by_row else [FRAME]
    update = scorer.update if by_row else scorer.update_many
    for batch in batches:
        y_pred = batch[pred] if isinstance(pred, str) else {model: batch[model] for model in pred}
        cluster = batch["user"] if has_clusters else None
        if isinstance(scorer, ss.Grouped):
            update(batch["shop"], batch["y"], y_pred, cluster=cluster)
        else:
            update(batch["y"], y_pred, t=batch["time"], cluster=cluster)
    return scorer


def get_losses(model):
    return [(group.y - group[model]).abs() for _, group in FRAME.groupby("shop")]


parametrize_scorers = pytest.mark.parametrize("scorer_class", [ss.Grouped, ss.Timeline])
parametrize_updates = pytest.mark.parametrize("by_row", [False, True])


@parametrize_scorers
@parametrize_updates
def test_independent_intervals_equal_scipy_t_intervals(scorer_class, by_row):
    table = add_rows(create_scorer(scorer_class, intervals=True, independent=True), by_row, "old").table()
    expected = [stats.ttest_1samp(losses, 0).confidence_interval() for losses in get_losses("old")]
    np.testing.assert_allclose(np.transpose([table["mae_low"], table["mae_high"]]), expected, rtol=1e-12)


@parametrize_scorers
@parametrize_updates
@pytest.mark.parametrize("compare", [True, MODELS, MODELS[::-1]])
def test_independent_comparison_equals_scipy_paired_test(scorer_class, by_row, compare):
    pairs = add_rows(create_scorer(scorer_class, compare=compare, independent=True), by_row, MODELS).pairs()
    expected = [stats.ttest_rel(*losses).pvalue for losses in zip(get_losses("old"), get_losses("new"), strict=True)]
    assert list(pairs["first"]) == ["new", "new"]
    np.testing.assert_allclose(pairs["p_value"], expected, rtol=1e-10)


@parametrize_scorers
@parametrize_updates
def test_clustered_intervals_equal_those_of_one_estimate_per_group(scorer_class, by_row):
    table = add_rows(create_scorer(scorer_class, intervals=True), by_row, "old", has_clusters=True).table()
    for row, (_, group) in zip(table, FRAME.groupby("shop"), strict=True):
        estimate = ss.Estimate("mae")
        estimate.update_many(group.y, group.old, cluster=group.user)
        assert (row["mae_low"], row["mae_high"]) == pytest.approx(estimate.get()[2:], rel=1e-12)


@parametrize_scorers
@pytest.mark.parametrize("compare", [True, MODELS])
def test_empty_comparison_pickles_and_merges_with_a_scored_frame(scorer_class, compare):
    axes = {"by": "shop"} if scorer_class is ss.Grouped else {"time": "time", "step": "1d"}
    total = pickle.loads(pickle.dumps(create_scorer(scorer_class, compare=compare)))
    assert len(total.table()) == len(total.pairs()) == total.total().n == 0
    assert "n=0" in repr(total)
    total.merge(ss.score(FRAME, "y", MODELS, metrics="mae", compare=True, **axes))
    expected = [new.mean() - old.mean() for new, old in zip(get_losses("new"), get_losses("old"), strict=True)]
    np.testing.assert_allclose(total.pairs()["value"], expected, rtol=1e-12)


@parametrize_scorers
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"independent": True}, "needs intervals or a comparison"),
        ({"intervals": True, "looks": "one"}, "needs compare="),
        ({"compare": ["a", "a"]}, "with distinct names"),
        ({"compare": []}, "from 1 to 200 models"),
    ],
)
def test_conflicting_options_raise(scorer_class, options, message):
    with pytest.raises(ValueError, match=message):
        create_scorer(scorer_class, **options)


def test_unnamed_models_raise():
    with pytest.raises(ValueError, match="must be a dict or a frame that names the models"):
        ss.Grouped(compare=True).update("a", 1.0, [1.0, 2.0])


@parametrize_scorers
def test_cluster_without_intervals_raises(scorer_class):
    with pytest.raises(ValueError, match="cluster"):
        add_rows(create_scorer(scorer_class), False, "old", has_clusters=True)


@pytest.mark.parametrize("models", [["a"], ["a", "b"]])
@pytest.mark.parametrize(
    "create_row", [dict, pd.Series, lambda values: collections.namedtuple("Row", values)(**values)]
)
def test_models_are_named_by_the_first_accepted_row(create_row, models):
    grouped = ss.Grouped("mae", compare=np.True_)
    with pytest.raises(ss.BadRow):
        grouped.update("key", 1, {"a": np.inf, "typo": 2})
    grouped.update_many([], [], {"other": [], "names": []})
    grouped.update("key", 1, create_row(dict.fromkeys(models, 3)))
    assert {model: interval.value for model, interval in grouped["key"].ranking().items()} == dict.fromkeys(models, 2)


def test_comparison_rejects_several_true_values_in_one_row():
    with pytest.raises(ValueError, match="update takes one row"):
        ss.Comparison(["a", "b"]).update([1, 2], [1, 3])


def test_clusters_or_keys_in_another_order_than_the_predictions_raise():
    column = pd.Series([1.0, 2, 3])
    predictions = {"a": column, "b": column}
    with pytest.raises(ValueError, match="different orders"):
        ss.Comparison(["a", "b"]).update_many([1, 2, 3], predictions, cluster=column[::-1])
    with pytest.raises(ValueError, match="different orders"):
        ss.Grouped(compare=True).update_many(column[::-1], [1, 2, 3], predictions)

"""Intervals of totals and averages over groups, and of rows with two cluster columns."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from support.cli import COLUMN_OPTIONS, get_cli_records, run_cli, write_file
from support.paths import SAVED_STATES_DIRECTORY
from support.verdict_simulation import make_panel

import streamscore as ss
import streamscore.dask

OPTIONS = {"metrics": "mae", "intervals": True}


@pytest.fixture
def panel():
    errors, columns, _ = make_panel(np.random.default_rng(0), 0.5, 0.5, "date")
    return pd.DataFrame({"y": 0.0, "p": errors, "q": np.random.default_rng(1).permutation(errors), **columns})


def compute_clustered_error(panel, *names):
    """Return statsmodels' standard error. Ours hashes the clusters into buckets, so it agrees only roughly."""
    groups = np.column_stack([pd.factorize(panel[name])[0] for name in names]).squeeze()
    fit = sm.OLS(panel["p"].abs(), np.ones(len(panel))).fit(cov_type="cluster", cov_kwds={"groups": groups})
    return pytest.approx(fit.bse.iloc[0], rel=0.15)


def test_two_clusters_match_two_way_standard_error(panel):
    estimate = ss.score(panel, "y", "p", cluster=["series", "date"], **OPTIONS)
    assert estimate.get().standard_error == compute_clustered_error(panel, "series", "date")
    assert estimate.get().standard_error != compute_clustered_error(panel, "date")


def test_two_clusters_agree_across_interfaces(panel, tmp_path):
    expected = ss.score(panel, "y", "p", cluster=["series", "date"], **OPTIONS).get()
    batch, by_row, partitions = ss.Estimate("mae"), ss.Estimate("mae"), dd.from_pandas(panel, 3)
    batch.update_many(panel["y"], panel["p"], cluster=(panel["date"], panel["series"]))
    for row in panel.itertuples():
        by_row.update(row.y, row.p, cluster=(row.date, row.series))
    on_dask = streamscore.dask.score(
        partitions.y, partitions.p, cluster=[partitions.date, partitions.series], **OPTIONS
    )
    for scorer in (batch, by_row, on_dask):
        assert scorer.get() == pytest.approx(expected)
    path = write_file(tmp_path / "panel.csv", panel.to_csv(index=False))
    (record,) = get_cli_records("score", path, *COLUMN_OPTIONS, "--intervals", "--cluster", "date,series")
    assert (record["mae_low"], record["mae_high"]) == pytest.approx(expected[2:])


def test_second_cluster_with_few_values_leaves_interval_undefined(panel):
    estimate = ss.score(panel.assign(zone=panel["series"] % 3), "y", "p", cluster=["date", "zone"], **OPTIONS)
    assert "at least 8 clusters" in estimate.why()


def test_three_clusters_raise(panel):
    with pytest.raises(ValueError, match="one or two columns, not 3"):
        ss.score(panel, "y", "p", cluster=["series", "date", "q"], **OPTIONS)


@pytest.mark.parametrize("options", [{"by": "series", "cluster": "date"}, {"by": ["series", "date"]}])
def test_total_adds_variance_between_groups(panel, options):
    total = ss.from_dict(
        ss.score(panel.sample(frac=1, random_state=0), "y", "p", **options, **OPTIONS).total().to_dict()
    )
    assert total.get().standard_error == compute_clustered_error(panel, "series", "date")
    assert "sample of more groups" in total.assumption


def test_merged_totals_keep_variance_between_groups(panel):
    rows = panel.assign(p=panel["p"] / panel["p"].abs().groupby(panel["date"]).transform("mean"))  # no date shocks
    total = sum(ss.score(day, "y", "p", by="series", **OPTIONS).total() for _, day in rows.groupby("date"))
    assert total.get().standard_error == compute_clustered_error(rows, "series")


def test_total_in_two_steps_keeps_variance_of_first_key(panel):
    scores = ss.score(panel.assign(zone=panel["series"] % 3), "y", "p", by=["zone", "series"], time="date", **OPTIONS)
    assert scores.total(by="zone").total().get() == pytest.approx(scores.total().get(), rel=0.02)


def test_few_groups_are_fixed(panel):
    total = ss.score(panel.assign(zone=panel["series"] % 3), "y", "p", by="zone", **OPTIONS).total()
    assert total.get() == pytest.approx(ss.score(panel, "y", "p", **OPTIONS).get())
    assert "sample of more groups" not in total.assumption


def test_drift_of_total_takes_groups_as_fixed():
    errors, columns, _ = make_panel(np.random.default_rng(0), 1, 0, "date")
    reference, current = (
        ss.score({"y": 0 * errors, "p": factor * errors, **columns}, "y", "p", by="series", **OPTIONS).total()
        for factor in (1, 1.2)
    )
    assert reference.get().high > current.get().value
    assert current.against(reference)["mae_verdict"] == ["worse"]


@pytest.mark.parametrize("name", ["bias", "max_error"])
def test_average_has_standard_error_across_groups(panel, name):
    errors = (panel["p"] - panel["y"]).groupby(panel["series"])
    values = errors.mean() if name == "bias" else errors.apply(lambda group: group.abs().max())
    table = ss.score(panel, "y", "p", by="series", metrics=name, intervals=True).average(level=0.9)
    margin = stats.t.ppf(0.95, 49) * stats.sem(values)
    expected = values.mean() - margin if name == "bias" else values.mean() / np.exp(margin / values.mean())
    assert table[f"{name}_low"] == pytest.approx([expected])


def test_average_pairs_match_paired_t_test_across_groups(panel):
    rows = panel.assign(zone=panel["series"] % 2)
    scores = ss.score(rows, "y", ["p", "q"], by=["zone", "series"], metrics="mae", compare=True)
    means = rows[["p", "q"]].abs().groupby([rows["zone"], rows["series"]]).mean()
    expected = [stats.ttest_rel(means.loc[zone, "p"], means.loc[zone, "q"]).pvalue for zone in (0, 1)]
    assert scores.average_pairs(by="zone")["p_value"] == pytest.approx(expected)
    assert scores.average(by="zone")["rank"].tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("options", [{"time": "date"}, {"cluster": "date"}])
def test_average_of_balanced_panel_has_error_of_its_total(panel, options):
    scores = ss.score(panel, "y", "p", by="series", **options, **OPTIONS)
    assert scores.average()["mae_low"] == pytest.approx([scores.total().get().low], rel=0.03)
    assert scores.average()["mae_low"] < 0.97 * ss.score(panel, "y", "p", by="series", **OPTIONS).average()["mae_low"]


def test_average_compares_models_on_same_groups():
    rows = {"key": [1, 2, 3], "y": [1, 1, 1], "a": [1, 1, -5], "b": [1, 1, 9]}
    table = ss.score(rows, "y", ["a", "b"], by="key", metrics="msle", compare=True).average()
    assert (table["msle"].tolist(), table["msle_undefined"].tolist()) == ([0, 0], [1, 1])


def test_average_of_one_group_has_no_interval(panel):
    table = ss.score(panel.assign(key=1), "y", "p", by="key", **OPTIONS).average()
    assert table.why("mae_low") == "an interval takes at least 2 groups"


def test_cli_average_compares_models(panel, tmp_path):
    path = write_file(tmp_path / "panel.csv", panel.to_csv(index=False))
    arguments = (
        "score",
        path,
        "--true",
        "y",
        "--pred",
        "p,q",
        "--by",
        "series",
        "--metrics",
        "mae",
        "--compare",
        "--average",
    )
    means = panel[["p", "q"]].abs().groupby(panel["series"]).mean()
    assert get_cli_records(*arguments)[0]["against"][0]["p_value"] == pytest.approx(
        stats.ttest_rel(*means.T.values).pvalue
    )
    assert "could be noise" in run_cli(*arguments)


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_3_panel_total_keeps_its_partitions(panel, suffix):
    path = SAVED_STATES_DIRECTORY / "3" / f"panel.{suffix}"
    loaded = ss.load(path) if suffix == "json" else pickle.loads(path.read_bytes())
    assert loaded.get().value == pytest.approx(panel["p"].abs().mean())
    assert loaded.get().standard_error == compute_clustered_error(panel, "series", "date")

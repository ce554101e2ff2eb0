"""`Bins` as a key of `score`, `Grouped` and `Timeline`, and `--bin`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import get_cli_error, get_cli_records, write_file
from support.diagnostic_samples import make_log, select_slice
from support.table_sources import SOURCES

import streamscore as ss

LOG = make_log(1000)
EDGES = [2, 5, 10, 100]
OPTIONS = "--true", "y", "--pred", "new", "--metrics", "mae"


def assert_bins_match(table, frame=LOG):
    assert sum(row["n"] for row in table) == len(frame)
    for row in table:
        rows = select_slice(frame, "distance", row["distance"])
        assert (row["n"], row["mae"]) == (len(rows), pytest.approx((rows["new"] - rows["y"]).abs().mean(), rel=1e-12))


@given(st.lists(st.floats()), st.sets(st.floats(allow_nan=False, allow_infinity=False), max_size=80))
def test_row_and_batch_updates_match_searchsorted(values, edges):
    by_row, by_batch = (ss.Grouped("mae", by=ss.Bins("x", edges=sorted(edges))) for _ in range(2))
    for value in values:
        by_row.update(value, 0, 1)
    by_batch.update_many(np.array(values), np.zeros(len(values)), np.ones(len(values)))
    indices = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(sorted(edges), values))
    assert by_batch.result()["n"].tolist() == np.unique(indices, return_counts=True)[1].tolist()
    assert list(by_row.table()) == list(by_batch.table())


def test_bins_are_listed_in_their_own_order():
    scores = ss.score(LOG, "y", "new", by=ss.Bins("distance", edges=EDGES))
    expected = ["(-inf, 2]", "(2, 5]", "(5, 10]", "(10, 100]", None]
    assert scores.keys() == scores.table()["distance"] == scores.table().to_arrow()["distance"].to_pylist() == expected
    assert_bins_match(scores.table())


@pytest.mark.parametrize("make_source", SOURCES.values(), ids=SOURCES)
def test_quantile_bins_have_equal_row_counts(make_source):
    table = ss.score(make_source(pl.from_pandas(LOG)), "y", "new", by=ss.Bins("distance", 5)).table()
    assert table["n"][:-1] == pytest.approx([980 / 5] * 5, rel=0.03)
    assert_bins_match(table)


def test_tied_values_give_fewer_bins():
    rows = {"y": [0] * 100, "p": [0] * 100, "x": [0] * 80 + [1] * 20}
    assert ss.score(rows, "y", "p", by=ss.Bins("x")).result()["n"].tolist() == [80, 20]


def test_bins_of_the_prediction_show_calibration():
    table = ss.score(LOG, "y", "new", by=ss.Bins("new", edges=[40]), metrics=["mean_true", "mean_pred"]).table()
    expected = LOG.groupby(LOG["new"] > 40)[["y", "new"]].mean().to_numpy()
    assert np.transpose([table["mean_true"], table["mean_pred"]]) == pytest.approx(expected, rel=1e-13)


def test_bins_combine_with_keys_and_time_buckets():
    by = ["rooms", ss.Bins("distance", 3)]
    timeline = ss.score(LOG, "y", "new", by=by, time="ts", step="1mo", intervals=True)
    rows = [row for row in timeline.table() if (row["rooms"], row["time"].month) == (2, 4)]
    assert_bins_match(rows, LOG[(LOG["rooms"] == 2) & (LOG["ts"].dt.month == 4)])


def test_group_is_found_by_label_or_by_number():
    scores = ss.score(LOG, "y", "new", by=ss.Bins("distance", edges=EDGES))
    assert scores["(2, 5]"].n == scores[5].n == scores[2.5].n == LOG["distance"].between(2, 5).sum()
    assert (scores[None].n, 101 in scores, "(2, 6]" in scores) == (20, False, False)


def test_states_merge_only_with_equal_edges(tmp_path):
    first = ss.score(LOG[:400], "y", "new", by=ss.Bins("distance"))
    first.save(tmp_path / "first.json")
    with pytest.raises(ValueError, match=r"different bins of 'distance'.*like="):
        first.merge(ss.score(LOG[400:], "y", "new", by=ss.Bins("distance")))
    second = ss.score(LOG[400:], "y", "new", by=ss.Bins("distance"), like=first)
    assert_bins_match(ss.load(tmp_path / "first.json").merge(pickle.loads(pickle.dumps(second))).table())


def test_bins_of_one_file_merge_without_overlap_error(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    scores = ss.score(tmp_path / "log.csv", "y", "new", by=ss.Bins("distance", edges=EDGES))
    assert (scores[1] + scores[3]).n == (LOG["distance"] <= 5).sum()
    with pytest.raises(ValueError, match="both cover"):
        scores[3] + scores[4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 1}, "from 2 to 10,000, not 1"),
        ({"count": [0, 5]}, "pass a list as edges="),
        ({"count": 3, "edges": [1]}, "not both"),
        ({"edges": [2, 1]}, "ascending order"),
        ({"edges": ["a"]}, "must be numbers"),
        ({"edges": range(10**12)}, "fewer than 10,000 edges"),
    ],
)
def test_invalid_bins_raise(options, message):
    with pytest.raises(ValueError, match=message):
        ss.Bins("x", **options)


def test_grouped_needs_edges():
    with pytest.raises(ValueError, match="edges"):
        ss.Grouped(by=ss.Bins("x", 4))


def test_like_without_matching_bins_raises():
    plain = ss.score(LOG, "y", "new", by="rooms")
    with pytest.raises(ValueError, match="has no bins of 'distance'"):
        ss.score(LOG, "y", "new", by=ss.Bins("distance"), like=plain)
    with pytest.raises(ValueError, match="needs Bins"):
        ss.score(LOG, "y", "new", by="rooms", like=plain)


@pytest.mark.parametrize("bins", ["distance", "distance=4", "DISTANCE=2,5,10", "distance=5,", "distance=2.5"])
@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}], ids=["comma", "semicolon"])
def test_bin_option_matches_pandas(bins, dialect, tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False, **dialect)
    records = get_cli_records("score", tmp_path / "log.csv", *OPTIONS, "--bin", bins)
    assert len(records) == {"distance": 11, "distance=4": 5, "DISTANCE=2,5,10": 5}.get(bins, 3)
    assert_bins_match([record | {"distance": next(iter(record["group"].values()))} for record in records])


def test_against_reuses_the_edges_of_the_reference(tmp_path):
    for name, frame in {"was": LOG[:500], "now": LOG[500:]}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    options = *OPTIONS, "--bin", "distance=4"
    was = pd.DataFrame(get_cli_records("score", tmp_path / "was.csv", *options, "--save", tmp_path / "was.json"))
    now = pd.DataFrame(get_cli_records("score", tmp_path / "now.csv", *options, "--against", tmp_path / "was.json"))
    assert now["group"].equals(was["group"])
    assert now["mae_was"].tolist() == was["mae"].tolist()


def test_text_in_binned_column_is_located(tmp_path):
    path = write_file(tmp_path / "log.csv", "y,new,x\n1,2,3\n1,2,\n1,2,far\n")
    error = get_cli_error("score", path, *OPTIONS, "--bin", "x=2")
    assert ("line 4" in error, "('far') is not a number" in error) == (True, True)


def test_ambiguous_number_in_binned_column_raises(tmp_path):
    path = write_file(tmp_path / "log.csv", 'y,new,x\n1,2,"1,500"\n1,2,7\n')
    assert "--decimal" in get_cli_error("score", path, *OPTIONS, "--bin", "x=5,10")
    assert get_cli_records("score", path, *OPTIONS, "--bin", "x=5,10", "--decimal", ".")[1]["group"] == {
        "x": "(10, inf)"
    }

"""Models are ranked only on the same rows, and by their distance from the metric's optimum."""

import html
import re

import pytest
from support.cli import run_cli, write_file

import streamscore as ss

MISSING_ROWS = {"y": [1, 2, 100, 200], "good": [2, 3, 110, 210], "broken": [3, 4, None, None]}


@pytest.fixture
def render_text(tmp_path):
    def render_text(scorer, **options):
        scorer.report(tmp_path / "r.html", **options)
        page = re.sub("<style>.*</style>|<.*?>", "", (tmp_path / "r.html").read_text("utf-8"), flags=re.S)
        return " ".join(html.unescape(page).split())

    return render_text


@pytest.mark.parametrize("good", [[2, 3, 110, 210], [None, None, 110, 210]], ids=["unequal counts", "equal counts"])
def test_models_with_different_rows_are_not_ranked(render_text, good):
    text = render_text(ss.score(MISSING_ROWS | {"good": good}, "y", ["good", "broken"], missing="skip"))
    assert ("are not ranked" in text, "is ahead" in text) == (True, False)


def test_unranked_models_keep_their_order_and_show_skipped_rows(render_text):
    text = render_text(ss.score(MISSING_ROWS, "y", ["good", "broken"], missing="skip"))
    assert re.search("good 4 rows, 0 skipped .* broken 2 rows, 2 skipped", text)


def test_comparison_ranks_on_shared_rows(render_text):
    scorer = ss.score(MISSING_ROWS, "y", ["broken", "good"], missing="skip", metrics="mae", compare=True)
    assert "good is ahead: its mean absolute error is 1.00." in render_text(scorer)


def test_comparison_skips_missing_quantile_for_all_models():
    columns = MISSING_ROWS | {"low": [0, 0, 0, 0]}
    quantiles = {0.1: ["low", "y"], 0.9: ["good", "broken"]}
    scorer = ss.score(columns, "y", ["low", "good"], quantiles=quantiles, missing="skip", compare=True)
    assert scorer.table()["n"].tolist() == [2, 2]


def test_sorted_table_notes_different_rows(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,good,broken\n1,2,3\n100,110,\n")
    command = "score", path, "--true", "y", "--pred", "good,broken", "--skip-missing", "--top", 1
    assert ("does not rank" in run_cli(*command), "does not rank" in run_cli(*command, "--compare")) == (True, False)


@pytest.mark.parametrize(
    ("metric", "a", "expected"),
    [
        ("bias", [-2, 0], "b is ahead: its mean of prediction minus truth is 1.00. That is 2.00 closer to 0 than a."),
        ("bias", [0, 2], "a and b tie: their mean of prediction minus truth is −1.00 and 1.00."),
        ("volume_ratio", [0, 1], "b is ahead: its total prediction over total target is 1.50."),
        ("covariance", [2, 2], "runs from 0 for a to 1.00 for b."),
    ],
)
def test_headline_uses_distance_from_optimum(render_text, metric, a, expected):
    assert expected in render_text(ss.score({"y": [1, 3], "a": a, "b": [2, 4]}, "y", ["a", "b"], metrics=metric))


def test_change_of_bias_is_described_by_magnitude(render_text):
    current, reference = (ss.score({"y": [0], "p": [p]}, "y", "p", metrics="bias") for p in (2.5, -3))
    assert "It is 0.500 closer to 0 than the reference's −3.00." in render_text(current, against=reference)

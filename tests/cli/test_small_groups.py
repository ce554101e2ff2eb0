"""The drift gate and the ranking of the worst groups, where some groups have few rows."""

import numpy as np
import pandas as pd
import pytest
from support.cli import COLUMN_OPTIONS, get_cli_records, invoke_cli, run_cli, write_file

import streamscore as ss

OPTIONS = [*COLUMN_OPTIONS, "--by", "key", "--metrics", "mae"]


def make_groups(**errors):
    return pd.concat(pd.DataFrame({"key": key, "y": 0.0, "p": values}) for key, values in errors.items())


def draw_errors(row_count, scale=1):
    return scale * np.random.default_rng(row_count).normal(size=row_count)


@pytest.fixture
def run_gate(tmp_path):
    def run(current, reference, *options):
        ss.score(make_groups(**reference), "y", "p", by="key", metrics="mae", intervals=True, missing="skip").save(
            tmp_path / "was.json"
        )
        path = write_file(tmp_path / "now.csv", make_groups(**current).to_csv(index=False))
        return invoke_cli(
            "score",
            path,
            *OPTIONS,
            "--intervals",
            "--skip-missing",
            "--against",
            tmp_path / "was.json",
            "--fail-if",
            "mae=worse",
            *options,
        )

    return run


def test_small_groups_are_counted_and_do_not_fail(run_gate, tmp_path):
    status, output, _ = run_gate(
        {"large": draw_errors(100), "small": [9, 8], "new": [9]},
        {"large": draw_errors(1000), "small": draw_errors(30), "rare": draw_errors(20)},
        "--report",
        tmp_path / "report.html",
    )
    assert status == 0
    assert "Too few rows to test: 3 of 4." in output
    assert "Too few rows to test: 3." in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_gate_fails_if_nothing_can_be_tested(run_gate):
    status, _, messages = run_gate({"a": [1, 2], "b": [1, 2]}, {"a": draw_errors(100), "b": draw_errors(100)})
    assert (status, str(messages).count("has no interval")) == (3, 2)


@pytest.mark.parametrize("current", [{}, {"b": [np.nan] * 200}])
def test_large_group_without_scored_rows_fails(run_gate, current):
    status, _, messages = run_gate({"a": draw_errors(200), **current}, {"a": draw_errors(201), "b": draw_errors(202)})
    assert (status, "key=b" in str(messages), "key=a" in str(messages)) == (3, True, False)


def test_large_new_group_fails(run_gate):
    assert run_gate({"a": draw_errors(200), "b": draw_errors(201)}, {"a": draw_errors(202)})[0] == 3


def test_reference_that_lost_its_row_order_is_not_too_small():
    rows = make_groups(a=draw_errors(200)).assign(other=np.arange(200) % 2)
    current, reference = (
        ss.score(rows, "y", "p", by=by, metrics="mae", intervals=True) for by in ("key", ["key", "other"])
    )
    assert current.against(reference)["mae_verdict"] == ["unknown"]


@pytest.fixture
def path(tmp_path):
    """`noisy` has a larger MAE than `steady`, but only through one row."""
    groups = make_groups(single=[50], noisy=[60] + [1] * 19, steady=[3, 3.2, 3.1] * 100, good=draw_errors(100))
    return write_file(tmp_path / "rows.csv", groups.to_csv(index=False))


@pytest.mark.parametrize(
    ("options", "expected_keys", "expected_note"),
    [
        (["--top", 2], ["noisy", "steady"], "The worst 2 of 4 by mae, among the 3 with at least 16 rows."),
        (["--top", 1, "--intervals"], ["steady"], "by the lower confidence bound of mae, among the 3 with"),
        (["--top", 1, "--min-rows", 0], ["single"], "The worst 1 of 4 by mae."),
        (["--top", 9, "--min-rows", 101], ["steady"], "among the 1 with at least 101 rows"),
        (["--sort", "mae", "--intervals"], ["single", "noisy", "steady", "good"], "The intervals are at 95%"),
        (["--sort", "mae", "--min-rows", 21], ["steady", "good"], "among the 2 with at least 21 rows"),
        (["--sort", "n", "--top", 4], ["steady", "good", "noisy", "single"], ""),
    ],
)
def test_worst_rows_follow_stated_rule(path, options, expected_keys, expected_note):
    assert [record["group"]["key"] for record in get_cli_records("score", path, *OPTIONS, *options)] == expected_keys
    assert expected_note in run_cli("score", path, *OPTIONS, *options)


def test_top_ranks_all_groups_if_none_has_enough_rows(tmp_path):
    path = write_file(tmp_path / "rows.csv", make_groups(a=[1, 1], b=[5]).to_csv(index=False))
    assert get_cli_records("score", path, *OPTIONS, "--top", 1, "--intervals")[0]["group"] == {"key": "b"}


def test_top_keeps_group_whose_constant_errors_have_no_interval(tmp_path):
    path = write_file(tmp_path / "rows.csv", make_groups(a=draw_errors(50), stuck=[5] * 50).to_csv(index=False))
    assert get_cli_records("score", path, *OPTIONS, "--top", 1, "--intervals")[0]["group"] == {"key": "stuck"}


def test_top_ranks_bias_by_bound_nearer_to_zero(tmp_path):
    groups = make_groups(noisy=[60] + [0] * 19, steady=draw_errors(400) - 2)
    path = write_file(tmp_path / "rows.csv", groups.to_csv(index=False))
    records = get_cli_records(
        "score", path, *COLUMN_OPTIONS, "--by", "key", "--metrics", "bias", "--top", 1, "--intervals"
    )
    assert records[0]["group"] == {"key": "steady"}


def test_min_rows_needs_ranking(path):
    assert "--min-rows needs" in invoke_cli("score", path, *OPTIONS, "--min-rows", 5)[2][-1]


@pytest.mark.parametrize(
    ("intervals", "min_rows", "first_key", "rule"),
    [
        (False, None, "noisy", "among the 3 with at least 16 rows"),
        (True, None, "steady", "by the lower confidence bound of the mean absolute error"),
        (False, 0, "single", "All 4 groups, by the mean absolute error."),
    ],
)
def test_report_ranks_groups_by_stated_rule(path, tmp_path, intervals, min_rows, first_key, rule):
    ss.score(path, "y", "p", by="key", metrics="mae", intervals=intervals).report(
        tmp_path / "r.html", min_rows=min_rows
    )
    section = (tmp_path / "r.html").read_text(encoding="utf-8").partition('id="worst"')[2]
    assert rule in section
    assert section.partition('<th scope="row"><bdi>')[2].startswith(first_key)

"""Intervals and comparisons from `score()` and the CLI: grouped, time-bucketed, clustered and streaming."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib import image
from scipy import stats
from statsmodels.stats.multitest import multipletests
from support.cli import get_cli_error, get_cli_records, run_cli, write_file
from support.model_samples import make_model_predictions

import streamscore as ss

MODEL_OPTIONS = ["--true", "y", "--pred", "b", "--pred", "a", "--metrics", "mae"]


@pytest.fixture
def frame():
    y, p = make_model_predictions(5, 6144)
    row_indices = np.arange(len(y))
    return p.assign(
        y=y,
        shop=row_indices % 3,
        user=row_indices % 97,
        ts=pd.Timestamp("2026-01-01") + pd.to_timedelta(row_indices * 42.1875, "s"),
    )


@pytest.fixture
def path(frame, tmp_path):
    return write_file(tmp_path / "rows.csv", frame.to_csv(index=False))


def make_comparison(rows, **options):
    comparison = ss.Comparison(["b", "a"], "mae", looks="one")
    comparison.update_many(rows["y"], rows, **options)
    return comparison


def assert_comparisons_close(actual, expected):
    assert actual.result()[0][2:7] == pytest.approx(expected.result()[0][2:7], rel=1e-9)


def test_cli_compare_ranks_and_tests_models(tmp_path):
    y, p = make_model_predictions(2, 200)
    options = ["--true", "y", "--pred", "c", "--pred", "a", "--pred", "b", "--compare", "--independent"]
    for i in (0, 1):
        write_file(tmp_path / f"{i}.csv", p.assign(y=y)[i::2].to_csv())
        run_cli("score", tmp_path / f"{i}.csv", *options, "--save", tmp_path / f"{i}.json")
    state_paths = tmp_path / "0.json", tmp_path / "1.json"
    output_records = get_cli_records("merge", *state_paths)
    assert [(record["rank"], record["pred"], record["n"]) for record in output_records] == [
        (1, "a", 200),
        (2, "b", 200),
        (3, "c", 200),
    ]
    expected = stats.ttest_rel((y - p["a"]) ** 2, (y - p["b"]) ** 2).pvalue
    assert output_records[0]["against"][0]["p_value"] == pytest.approx(expected, rel=1e-9)
    output = run_cli("score", tmp_path, *options)
    assert (
        output.count("more than noise")
        == sum(pair["significant"] for record in output_records for pair in record["against"])
        > 0
    )
    assert "Rows are taken as independent" in output
    assert len(list(csv.DictReader(io.StringIO(run_cli("merge", *state_paths, "--format", "csv"))))) == 3


def test_grouped_comparison_applies_holm_correction_across_groups(frame, path):
    scores = ss.from_dict(ss.score(path, "y", ["b", "a"], by="shop", metrics="mae", compare=True).to_dict())
    expected = [make_comparison(rows) for _, rows in frame.groupby("shop")]
    for shop, comparison in enumerate(expected):
        assert_comparisons_close(scores[shop], comparison)
    assert_comparisons_close(scores.total(), make_comparison(frame))
    adjusted = multipletests([comparison.result()[0].p_value for comparison in expected], method="holm")[1]
    assert scores.pairs()["p_adjusted"] == pytest.approx(adjusted)
    output_records = get_cli_records("score", path, *MODEL_OPTIONS, "--compare", "--by", "shop")
    assert [(record["group"]["shop"], record["pred"], len(record["against"])) for record in output_records[:3]] == [
        ("0", "a", 1),
        ("0", "b", 0),
        ("1", "a", 1),
    ]
    assert [record["against"][0]["p_adjusted"] for record in output_records[::2]] == pytest.approx(adjusted)
    assert "allow for 3 tests" in run_cli("score", path, *MODEL_OPTIONS, "--compare", "--by", "shop")


def test_clustered_comparison_rolls_up_groups(frame, path):
    scores = ss.score(path, "y", ["b", "a"], by=["shop", "user"], metrics="mae", compare=True, cluster="user")
    rows = frame[frame["shop"] == 1]
    assert_comparisons_close(scores.total(by="shop")[1], make_comparison(rows, cluster=rows["user"]))
    assert_comparisons_close(scores.total(), make_comparison(frame, cluster=frame["user"]))
    assert "at least 8 clusters" in scores.table().why("mae_low")


def test_rollup_of_groups_has_no_order_dependent_interval(frame):
    table = ss.score(frame, "y", "a", by=["shop", "user"], metrics="mae", intervals=True).total(by="shop").table()
    assert "the order of the rows was lost" in table.why("mae_low")


def test_time_buckets_merge_in_chronological_order(frame):
    late_days_first = pd.concat([frame[4096:], frame[:4096]])
    timeline = ss.score(late_days_first, "y", ["b", "a"], time="ts", step="1d", metrics="mae", compare=True)
    last_days = make_comparison(frame[2048:], t=frame["ts"][2048:])
    assert_comparisons_close(timeline.total(), make_comparison(frame, t=frame["ts"]))
    assert_comparisons_close(timeline.between("2026-01-02", "2026-01-04"), last_days)
    assert timeline.table("2d")["mae_low"][-2] == pytest.approx(last_days.ranking()["a"].low, rel=1e-9)
    assert timeline.pairs()["n"].tolist() == [2048] * 3


def test_finished_source_uses_fixed_sample_test_until_updated(frame):
    first, second = (ss.score(rows, "y", ["a", "b"], compare=True) for rows in (frame[:99], frame[99:]))
    assert "one look" in ss.from_dict(sum([first, second]).to_dict()).assumption
    assert "however often" in ss.Comparison(["a", "b"], None).merge(first).assumption
    assert "however often" in ss.score(frame, "y", ["a", "b"], compare=True, looks="many").assumption
    first.update(1, [2, 3])
    assert "however often" in first.assumption


def test_streaming_comparison_uses_sequential_intervals(frame, path):
    output = run_cli("score", path, *MODEL_OPTIONS, "--compare", "--every", 2048, "--format", "json")
    looks = list(map(json.loads, output.splitlines()))
    sequential = ss.Comparison(["b", "a"], "mae")
    sequential.update_many(frame["y"], frame)
    assert [look["row"] for look in looks] == [2048, 4096, 6144]
    results = looks[-1], sequential.result()[0]._asdict()
    width_in_standard_errors = [(result["high"] - result["low"]) / result["standard_error"] for result in results]
    assert (width_in_standard_errors[0], looks[-1]["assumption"]) == (
        pytest.approx(width_in_standard_errors[1]),
        sequential.assumption,
    )
    assert width_in_standard_errors[0] / 2 > 1.5 * stats.t.ppf(0.975, 16)
    assert run_cli("score", path, *MODEL_OPTIONS, "--compare", "--every", 4000).startswith(sequential.assumption)


@pytest.mark.parametrize("options", [[], ["--by", "shop"], ["--time", "ts", "--step", "6h"]])
def test_plot_draws_intervals(path, tmp_path, options):
    sampled_lines = path.read_text().splitlines(keepends=True)[::20]  # fewer rows widen the intervals
    path = write_file(tmp_path / "sample.csv", "".join(sampled_lines))
    run_cli("score", path, *MODEL_OPTIONS, *options, "--intervals", "--plot", tmp_path / "with.png")
    pixels = (image.imread(tmp_path / "with.png")[..., :3] * 255).round()
    is_blue = (pixels == [31, 119, 180]).all(axis=-1)
    is_error_bar = (pixels[2:-2] == 0).all(axis=-1) & is_blue[:-4] & is_blue[4:]
    is_band = np.abs(pixels - [210, 228, 240]).max(axis=-1) <= 1
    assert (is_band if "--time" in options else is_error_bar).sum() > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cluster", "user"], "need intervals or a comparison"),
        (["--intervals", "--cluster", "user", "--independent"], "not independent"),
        (["--intervals", "--window", "5"], "cannot be used together"),
    ],
)
def test_incompatible_interval_options_are_rejected(path, options, message):
    assert message in get_cli_error("score", path, *MODEL_OPTIONS, *options)

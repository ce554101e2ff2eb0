"""Comparison of scores with a reference: `against()` and `--against`."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from support.cli import COLUMN_OPTIONS, get_cli_error, get_cli_records, invoke_cli, run_cli, write_file

import streamscore as ss


def score_errors(pred="p", metrics="mae", by=None, **columns):
    names = [pred] if isinstance(pred, str) else pred
    options = {name: columns.pop(name) for name in ("time", "step", "intervals", "independent") if name in columns}
    return ss.score({"y": np.zeros(len(columns[names[0]])), **columns}, "y", pred, by=by, metrics=metrics, **options)


def select_columns(table, *names):
    return [tuple(None if row[name] != row[name] else row[name] for name in names) for row in table]


def test_groups_match_by_normalized_key_and_unmatched_groups_are_listed():
    table = score_errors(by="g", g=[7, 10], p=[3, 5]).against(score_errors(by="G", g=["7.0", "8"], p=[2, 4]))
    assert select_columns(table, "g", "present", "n", "n_was", "mae", "mae_was", "mae_change", "mae_percent") == [
        (7, "both", 1, 1, 3, 2, 1, 50),
        (8, "only in the reference", 0, 1, None, 4, None, None),
        (10, "only now", 1, 0, 5, None, None, None),
    ]
    assert (table.why("mae", 1), table.why("mae_was", 2)) == ("only the reference has it", "the reference lacks it")


def test_keys_and_outputs_match_by_name():
    current = score_errors(["a", "b"], by=["g", "h"], g=["x", "y"], h=["u", "v"], a=[1, 2], b=[3, 4])
    reference = score_errors(["c", "b"], by=["h", "g"], g=["y", "x"], h=["v", "u"], c=[5, 6], b=[7, 8])
    assert select_columns(current.against(reference), "g", "pred", "mae", "mae_was")[:3] == [
        ("x", "a", 1, None),
        ("x", "b", 3, 8),
        ("x", "c", None, 6),
    ]


def test_differently_named_reference_output_adds_note():
    assert "The reference is of old." in score_errors("new", new=[1]).against(score_errors("old", old=[2])).notes


def test_ranked_models_match_reference_by_name():
    current, reference = (
        ss.score({"y": [0, 0], "a": a, "b": b, "g": [1, 2]}, "y", ["a", "b"], by="g", metrics="mae", compare=True)
        for a, b in (([1, 4], [2, 3]), ([6, 7], [5, 8]))
    )
    assert select_columns(current.against(reference), "pred", "mae", "mae_was") == [
        ("a", 1, 6),
        ("b", 2, 5),
        ("a", 4, 7),
        ("b", 3, 8),
    ]


@pytest.fixture
def daily():
    return score_errors(
        by="g", time="t", step="1d", g=["a", "a", "b"], t=["2026-01-01", "2026-01-02", "2026-01-02"], p=[1, 3, 8]
    )


def test_finer_reference_is_rolled_up(daily):
    assert select_columns(score_errors(p=[1]).against(daily), "mae_was") == [(4,)]


def test_reference_without_time_applies_to_every_bucket(daily):
    assert select_columns(daily.against(daily.total("g")), "mae", "mae_was") == [(1, 2), (3, 2), (8, 8)]


def test_window_applies_to_current_and_reference(daily):
    assert select_columns(daily.against(daily, window="2d"), "mae", "mae_was") == [(1, 1), (2, 2), (8, 8)]


def test_group_only_in_reference_has_no_time(daily):
    assert select_columns(daily.against(score_errors(by="g", g=["c"], p=[5])), "g", "time", "mae_was")[-1] == (
        "c",
        None,
        5,
    )


def test_coarser_reference_raises(daily):
    with pytest.raises(ValueError, match="buckets of 1w, not of 1d"):
        daily.against(daily.resample("1w"))


def test_rolling_window_compares_with_reference():
    window = ss.Rolling("mae", 1)
    window.update_many([0, 0], [9, 3])
    assert select_columns(window.against(score_errors(p=[2])), "mae", "mae_change") == [(3, 1)]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (score_errors(["a", "b"], a=[1], b=[1]), "no groups by 'g'"),
        (score_errors(["c", "d"], by="g", g=[1], c=[1], d=[1]), "other predictions"),
        (score_errors(["a", "b"], "mse", by="g", g=[1], a=[1], b=[1]), "none of these metrics"),
    ],
)
def test_incompatible_reference_raises(reference, message):
    with pytest.raises(ValueError, match=message):
        score_errors(["a", "b"], by="g", g=[1], a=[1], b=[1]).against(reference)


def compute_relative_errors(samples):
    return stats.sem(samples, axis=-1) / samples.mean(axis=-1)


def compare_independent_groups(current, reference, metric="mae"):
    scores = [
        score_errors(
            metrics=metric,
            by="g",
            g=np.arange(len(sample)).repeat(sample.shape[1]),
            p=sample.ravel(),
            intervals=True,
            independent=True,
        )
        for sample in (current, reference)
    ]
    return scores[0].against(scores[1])


def test_verdicts_match_welch_test_of_log_ratio_with_holm_correction():
    rng = np.random.default_rng(0)
    current, reference = rng.gamma(2, [[1], [2], [0.5]], (3, 80)), rng.gamma(2, 1, (3, 80))
    statistics = [
        (np.log(sample.mean(axis=1)), stats.variation(sample, axis=1, ddof=1), 80) for sample in (current, reference)
    ]
    p_values = stats.ttest_ind_from_stats(*statistics[0], *statistics[1], equal_var=False).pvalue
    table = compare_independent_groups(current, reference)
    assert table["mae_p"] == pytest.approx(multipletests(p_values, method="holm")[1], rel=1e-9, abs=0)
    assert table["mae_verdict"] == ["could be noise", "worse", "better"]


@pytest.mark.parametrize("is_reference_larger", [True, False])
def test_smaller_sample_takes_variance_per_row_of_larger_one(is_reference_larger):
    rng = np.random.default_rng(0)
    small, large = rng.gamma(20, 0.12, (1, 50)), rng.gamma(2, 1, (1, 450))
    t_statistic = np.log(small.mean() / large.mean()) / (compute_relative_errors(large) * np.sqrt(1 + 450 / 50))
    table = compare_independent_groups(*((small, large) if is_reference_larger else (large, small)))
    assert table["mae_p"] == pytest.approx(2 * stats.t.sf(abs(t_statistic), 449), rel=1e-9)


def test_false_positive_rate_is_bounded_over_many_groups():
    rng, groups = np.random.default_rng(1), np.tile(np.arange(30), 300)
    samples = [score_errors(by="g", g=groups, p=rng.normal(size=len(groups)), intervals=True) for _ in range(80)]
    verdicts = [
        set(current.against(reference)["mae_verdict"])
        for current, reference in zip(samples[::2], samples[1::2], strict=True)
    ]
    assert sum(verdict_set != {"could be noise"} for verdict_set in verdicts) <= stats.binom.ppf(0.99, 40, 0.05)


def test_overlapping_reference_is_not_treated_as_independent(tmp_path):
    old, new = np.random.default_rng(2).gamma(2, [[1], [2]], (2, 50))
    paths = [
        write_file(tmp_path / f"{i}.csv", "y,p\n" + "".join(f"0,{p}\n" for p in rows))
        for i, rows in enumerate((old, new))
    ]
    current, reference = (
        ss.score(files, "y", "p", metrics="mae", intervals=True, independent=True) for files in (paths, paths[0])
    )
    combined = np.concatenate([old, new])
    combined_error = compute_relative_errors(combined)
    old_error = combined_error * np.sqrt(2)  # the floor, as the combined rows vary more
    t_statistic = np.log(combined.mean() / old.mean()) / (combined_error + old_error)
    assert current.against(reference)["mae_p"] == pytest.approx([2 * stats.t.sf(t_statistic, 99)], rel=1e-9)
    assert "some of the same rows" in current.against(reference).notes[-1]


@pytest.fixture
def score_command(tmp_path):
    options = *COLUMN_OPTIONS, "--metrics", "mae,r2"  # reference: mae=2, r2=-3; current: mae=2.5, r2=-5.5
    run_cli("score", write_file(tmp_path / "was.csv", "y,p\n0,2\n2,4\n"), *options, "--save", tmp_path / "was.json")
    return "score", write_file(tmp_path / "now.csv", "y,p\n0,2\n2,5\n"), *options, "--against", tmp_path / "was.json"


@pytest.mark.parametrize(
    ("rule", "exit_code"),
    [("mae>+24%", 3), ("mae>+25%", 0), ("r2<-83%", 3), ("r2<-84%", 0), ("r2_change<-2", 3), ("mae=worse", 2)],
)
def test_relative_fail_if_rule_sets_exit_code(score_command, rule, exit_code):
    assert invoke_cli(*score_command, "--fail-if", rule)[0] == exit_code


def test_cli_against_prints_reference_columns(score_command):
    assert run_cli(*score_command).split() == [
        "pred",
        "n",
        "mae",
        "mae_was",
        "mae_percent",
        "r2",
        "r2_was",
        "r2_change",
        "p",
        "2",
        "2.5",
        "2",
        "+25.0%",
        "-5.5",
        "-3",
        "-2.5",
    ]
    assert get_cli_records(*score_command)[0]["mae_change"] == 0.5


def test_cli_rejects_overwriting_reference(score_command, tmp_path):
    assert "also the reference" in get_cli_error(*score_command, "--save", tmp_path / "was.json")


@pytest.mark.parametrize(("scale", "row_count", "exit_code"), [(1, 400, 0), (0.5, 400, 0), (2, 400, 3), (1, 3, 3)])
def test_fail_if_worse_sets_exit_code(tmp_path, scale, row_count, exit_code):
    rng = np.random.default_rng(3)
    score_errors(p=rng.normal(size=400), intervals=True).save(tmp_path / "was.json")
    score_errors(p=rng.normal(0, scale, row_count), intervals=True).save(tmp_path / "now.json")
    assert (
        invoke_cli("merge", tmp_path / "now.json", "--against", tmp_path / "was.json", "--fail-if", "mae=worse")[0]
        == exit_code
    )

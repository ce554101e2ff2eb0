"""The `diagnose` command, and `merge` of the states that it saves."""

import numpy as np
import pytest
from support.cli import get_cli_error, get_cli_records, invoke_cli, run_cli, write_file
from support.diagnostic_samples import assert_diagnosis_matches, list_worst_rows, make_log

import streamscore as ss

LOG = make_log().drop(columns="w")
OPTIONS = "--true", "y", "--pred", "old,new", "--id", "order"


@pytest.fixture
def log_path(tmp_path):
    return write_file(tmp_path / "log.csv", LOG.to_csv(index=False))


@pytest.mark.parametrize("style", ["table", "markdown"])
def test_summary_opens_with_the_finding(style, log_path):
    errors = (LOG["new"] - LOG["y"]).abs().groupby(LOG["region"] == "west").mean()
    output = run_cli("diagnose", log_path, *OPTIONS, "--format", style)
    assert output.startswith(
        f"The mean absolute error of new is {errors[True] / errors[False]:.2g} times as large where region=west."
    )
    for text in ("Weak slices:", "Where the models differ:", "The worst rows:", list_worst_rows(LOG)[0]):
        assert text in output


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("weak", "find_weak_slices"),
        ("slices", "get_slices"),
        ("differences", "find_model_differences"),
        ("calibration", "get_calibration"),
        ("worst", "get_worst_rows"),
        ("scores", "table"),
    ],
)
def test_show_prints_the_table_of_the_method(name, method, log_path):
    expected = list(getattr(ss.diagnose_errors(log_path, "y", ["old", "new"], id="order"), method)())
    records = get_cli_records("diagnose", log_path, *OPTIONS, "--show", name)
    assert [record.pop("group", {}) | record for record in records] == expected


def test_residuals_and_top(log_path):
    assert sum(row["n"] for row in get_cli_records("diagnose", log_path, *OPTIONS, "--show", "residuals")) == 6000
    records = get_cli_records("diagnose", log_path, *OPTIONS, "--show", "worst", "--top", 3)
    assert [record["id"] for record in records] == list_worst_rows(LOG, "old", 3) + list_worst_rows(LOG, "new", 3)


def test_features_and_bins_select_the_slices(log_path):
    records = get_cli_records(
        "diagnose", log_path, *OPTIONS, "--features", "REGION", "--bin", "distance=5,", "--show", "slices"
    )
    assert [record["group"]["value"] for record in records[::2]] == [
        "(-inf, 5]",
        "(5, inf)",
        None,
        *sorted(set(LOG["region"].dropna())),
        None,
    ]


def test_saved_diagnoses_merge(tmp_path):
    options = "--true", "y", "--pred", "new", "--id", "order", "--features", "region,rooms,distance,ts"
    for name, frame, like in [("a", LOG[::2], ()), ("b", LOG[1::2], ("--like", tmp_path / "a.json"))]:
        path = write_file(tmp_path / f"{name}.csv", frame.to_csv(index=False))
        run_cli("diagnose", path, *options, *like, "--save", tmp_path / f"{name}.json")
    output = run_cli("merge", tmp_path / "a.json", tmp_path / "b.json", "--save", tmp_path / "all.json")
    assert "where region=west" in output
    assert_diagnosis_matches(ss.load(tmp_path / "all.json"), LOG)
    assert get_cli_records("merge", tmp_path / "all.json", "--metrics", "mae")[0]["n"] == len(LOG)
    assert "would be replaced" in get_cli_error(
        "merge", tmp_path / "all.json", "--metrics", "mae,rmse,bias", "--save", tmp_path / "all.json"
    )


def test_against_explains_the_change_and_gates_on_the_scores(log_path, tmp_path):
    run_cli("diagnose", log_path, *OPTIONS, "--save", tmp_path / "was.json")
    frame = make_log(seed=1).drop(columns="w")
    frame["old"] += (frame["old"] - frame["y"]) * np.where(frame["rooms"] == 3, 2, 0)
    command = (
        "diagnose",
        write_file(tmp_path / "now.csv", frame.to_csv(index=False)),
        *OPTIONS,
        "--against",
        tmp_path / "was.json",
    )
    assert [(record["slice"], record["pred"]) for record in get_cli_records(*command)] == [("rooms=3", "old")]
    exit_code, output, errors = invoke_cli(*command, "--fail-if", "mae>+20%")
    assert (exit_code, output.startswith("The mean absolute error of old rose from"), "old" in " ".join(errors)) == (
        3,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--show", "change"), "needs --against"),
        (("--show", "differences"), "need from 2 to 8 predictions"),
        (("--show", "worst", "--top", 1001), "at most 1,000"),
        (("--features", "regoin"), "regoin"),
        (("--bin", "distance=near"), "expected COL=COUNT or COL=EDGE,EDGE"),
        (("--bin", "region=3"), "is not a number"),
    ],
)
def test_invalid_option_is_rejected(options, message, log_path):
    assert message in get_cli_error("diagnose", log_path, "--true", "y", "--pred", "new", *options)


def test_state_of_score_is_not_a_diagnosis(log_path, tmp_path):
    run_cli("score", log_path, *OPTIONS[:4], "--save", tmp_path / "scores.json")
    assert "streamscore diagnose" in get_cli_error(
        "diagnose", log_path, *OPTIONS, "--against", tmp_path / "scores.json"
    )
    assert "streamscore diagnose" in get_cli_error("merge", tmp_path / "scores.json", "--show", "weak")


@pytest.mark.parametrize("style", ["table", "markdown", "csv"])
def test_names_and_values_stay_text(style, tmp_path):
    frame = LOG.replace({"region": {"west": "\x1b[2J<b>|"}}).rename(columns={"region": "=cmd()"})
    output = run_cli("diagnose", write_file(tmp_path / "a.csv", frame.to_csv(index=False)), *OPTIONS, "--format", style)
    assert {"table": r"=cmd()=\x1b[2J<b>|", "markdown": r"\<b\>\|", "csv": "\n'=cmd()="}[style] in output
    assert style == "csv" or "\x1b" not in output


def test_plot_draws_the_feature_with_the_weak_slice(log_path, tmp_path):
    from matplotlib.figure import Figure

    run_cli("diagnose", log_path, *OPTIONS, "--plot", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    diagnostics = ss.diagnose_errors(LOG, "y", "new")
    for feature, column in [(None, "region"), ("ROOMS", "rooms")]:
        ax = diagnostics.plot(Figure().subplots(), feature=feature)
        expected = (LOG["new"] - LOG["y"]).abs().groupby(LOG[column], dropna=False).mean()
        assert (ax.get_ylabel(), [bar.get_width() for bar in ax.patches]) == (column, pytest.approx(expected.tolist()))

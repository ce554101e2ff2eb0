"""The --fail-if, --sort and --top options."""

import pytest
from support.cli import COLUMN_OPTIONS, get_cli_records, invoke_cli, run_cli, write_file

import streamscore as ss

# The errors of p are 1 and 1 in a, 2 and 4 in b, and −6 in c. Those of q are all 0.5.
CSV_TEXT = """y,p,q,g,t
1,2,1.5,a,2026-01-01
2,3,2.5,a,2026-01-01
1,3,1.5,b,2026-01-02
3,7,3.5,b,2026-01-02
9,3,9.5,c,2026-01-03
"""


@pytest.fixture
def score_command(tmp_path):
    return "score", write_file(tmp_path / "a.csv", CSV_TEXT), *COLUMN_OPTIONS, "--metrics", "mae,r2,bias"


def test_violations_are_listed_after_normal_output(score_command, tmp_path):
    command = *score_command, "--pred", "q", "--by", "g"
    assert invoke_cli(*command, "--fail-if", "MAE > 2", "--fail-if", "bias<-5", "--save", tmp_path / "s.json") == (
        3,
        run_cli(*command),
        ["Failed MAE > 2: g=b, pred=p: mae is 3", "Failed MAE > 2: g=c, pred=p: mae is 6",
         "Failed bias<-5: g=c, pred=p: bias is -6"],
    )  # fmt: skip


def test_merge_command_applies_rules(score_command, tmp_path):
    rules = "--fail-if", "MAE > 2", "--fail-if", "bias<-5"
    invoke_cli(*score_command, "--pred", "q", "--by", "g", *rules, "--save", tmp_path / "s.json")
    assert invoke_cli("merge", tmp_path / "s.json", "--fail-if", "mae>2")[0] == 3
    assert invoke_cli("merge", tmp_path / "s.json", "--total", "--fail-if", "mae>2.9")[0] == 0


@pytest.mark.parametrize(
    ("rule", "exit_code"), [("mae>6", 0), ("mae>=6", 3), ("mae<1", 0), ("mae<=1e0", 3), ("n<2", 3)]
)
def test_rule_operators_at_threshold(score_command, rule, exit_code):
    assert invoke_cli(*score_command, "--by", "g", "--fail-if", rule)[0] == exit_code


@pytest.mark.parametrize("rule", ["r2<-100", "r2>100"])
def test_undefined_value_violates_rule(score_command, rule):
    assert invoke_cli(*score_command, "--by", "g", "--fail-if", rule)[2] == [
        f"Failed {rule}: g=c, pred=p: r2 is undefined (the target is constant)"
    ]


@pytest.mark.parametrize("scorer", [ss.Grouped("mae", by="g"), ss.Accumulator("mae")], ids=type)
def test_empty_state_violates_rule(scorer, tmp_path):
    scorer.save(tmp_path / "s.json")
    exit_code, _, (line,) = invoke_cli("merge", tmp_path / "s.json", "--fail-if", "mae>1")
    assert (exit_code, "no rows" in line) == (3, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fail-if", "mae"], "is not a valid rule"),
        (["--fail-if", "mae>nan"], "is not a valid rule"),
        (["--fail-if", "mae>1e999"], "is not a valid rule"),
        (["--fail-if", "mae=wrose"], "is not a valid rule"),
        (["--fail-if", "mae>5%"], "write 0.05 for a limit"),
        (["--fail-if", "mae>+5"], "mae_change>5"),
        (["--fail-if", "rmse>5"], "has no 'rmse'"),
        (["--fail-if", "mae>+5%"], "needs a reference"),
        (["--fail-if", "n<5", "--every", 1], "has no 'n'"),
        (["--sort", "rmse"], "has no 'rmse'"),
        (["--top", 1, "--every", 1], "cannot be used with --every"),
    ],
)
def test_invalid_options_are_rejected_before_reading_rows(tmp_path, options, message):
    invalid_file = write_file(tmp_path / "a.csv", "y,p\n1,oops\n")
    exit_code, output, stderr_lines = invoke_cli("score", invalid_file, *COLUMN_OPTIONS, "--metrics", "mae", *options)
    assert (exit_code, output, message in stderr_lines[-1]) == (2, "", True)


@pytest.mark.parametrize(
    ("options", "violations"),
    [
        (["--window", 2], ["pred=p: mae is 5"]),
        (["--window", 1, "--every", 2], ["row=4, pred=p: mae is 4", "row=5, pred=p: mae is 6"]),
        (["--by", "g", "--every", 4], ["g=c, row=5, pred=p: mae is 6"]),
        (["--time", "t", "--step", "1d"], ["time=2026-01-03 00:00:00, pred=p: mae is 6"]),
        (["--time", "t", "--step", "1d", "--window", "2d"], ["time=2026-01-03 00:00:00, pred=p: mae is 4"]),
        (["--time", "t", "--step", "1d", "--every", 2], ["time=2026-01-03 00:00:00, pred=p: mae is 6"]),
        (["--by", "g", "--pred", "q", "--compare"], ["g=c, pred=p: mae is 6"]),
        (["--by", "g", "--pred", "q", "--compare", "--every", 9], ["g=c, row=5, pred=p: mae is 6"]),
        (["--by", "g", "--sort", "n", "--top", 1], ["g=c, pred=p: mae is 6"]),
    ],
)
@pytest.mark.parametrize("output_format", ["table", "json", "csv", "markdown"])
def test_rules_combine_with_other_options(score_command, options, violations, output_format):
    command = *score_command, *options, "--format", output_format
    assert invoke_cli(*command, "--fail-if", "mae>3") == (
        3,
        run_cli(*command),
        [f"Failed mae>3: {line}" for line in violations],
    )


def test_transient_live_violation_fails_run(score_command, tmp_path):
    exit_code, _, stderr_lines = invoke_cli(
        *score_command, "--every", 1, "--window", 1, "--fail-if", "bias>3", "--report", tmp_path / "r.html"
    )
    assert (exit_code, stderr_lines) == (3, ["Failed bias>3: row=4, pred=p: bias is 4"])
    assert "row=4, pred=p: bias is 4" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("options", "expected_order"),
    [(["--sort", "mae"], "cba"), (["--sort", "r2"], "bac"), (["--sort", "bias"], "cba"), (["--top", 2], "cb")],
)
def test_sort_and_top_list_worst_groups_first(score_command, options, expected_order):
    assert (
        "".join(record["group"]["g"] for record in get_cli_records(*score_command, "--by", "g", *options))
        == expected_order
    )


def test_rule_applies_to_group_average(score_command):
    assert invoke_cli(*score_command, "--by", "g", "--average", "--fail-if", "mae>3")[2] == [
        "Failed mae>3: pred=p: mae is 3.33333"
    ]


def test_coverage_is_ranked_by_distance_from_nominal_level(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,l,m,h,g\n0,-1,0,1,always\n5,-1,0,1,never\n")
    options = "--quantile", "0.1=l", "--quantile", "0.5=m", "--quantile", "0.9=h", "--metrics", "coverage:0.8"
    assert get_cli_records("score", path, "--true", "y", *options, "--by", "g", "--top", 1)[0]["group"] == {
        "g": "never"
    }


def test_truncated_table_reports_total_row_count(score_command):
    assert "The worst 1 of 6 by mae." in run_cli(*score_command, "--pred", "q", "--compare", "--by", "g", "--top", 1)

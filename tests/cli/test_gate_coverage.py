"""The rows that --fail-if checks: groups behind an average, empty time buckets, and rows without a time."""

import numpy as np
import pandas as pd
import pytest
from support.cli import COLUMN_OPTIONS, invoke_cli, write_file

import streamscore as ss

DAILY_OPTIONS = "--time", "ts", "--step", "1d"
GAP_TEXT = "ts,y,p\n2026-04-01,1,1\n2026-04-02,1,1\n2026-04-06,1,1\n"
NULL_TIME_TEXT = "g,ts,y,p\na,2026-04-03,1,1\na,,1,9\n"


@pytest.fixture(params=["score", "merge"])
def check_rule(request, tmp_path):
    """A function that scores `text` and returns the exit code and the violations of `rule`, from each command."""

    def check_rule(text, rule, *score_options, output_options=()):
        command = "score", write_file(tmp_path / "a.csv", text), *COLUMN_OPTIONS, *score_options
        if request.param == "merge":
            invoke_cli(*command, "--save", tmp_path / "s.json")
            command = "merge", tmp_path / "s.json"
        exit_code, _, lines = invoke_cli(*command, *output_options, "--fail-if", rule)
        return exit_code, [line.removeprefix(f"Failed {rule}: ") for line in lines]

    return check_rule


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("r2<0.9", (3, ["pred=p: r2 is 1, but the average excludes 1 undefined group"])), ("mae>500", (0, []))],
)
def test_average_with_undefined_group_violates_rule_on_that_metric(check_rule, rule, expected):
    text = "g,y,p\na,1,1\na,2,2\nb,5,900\n"
    assert check_rule(text, rule, "--by", "g", "--metrics", "r2,mae", output_options=["--average"]) == expected


@pytest.mark.parametrize("options", [(), ("--intervals",), ("--compare",), ("--metrics", "median_ae")])
def test_empty_buckets_violate_min_row_count(check_rule, options):
    message = "time=2026-04-05 00:00:00, pred=p: n is 0, and the last bucket with rows is 2026-04-02 00:00:00"
    assert check_rule(GAP_TEXT, "n<1", *DAILY_OPTIONS, *options) == (3, [message])


@pytest.mark.parametrize("rule", ["mae>5", "n>1", "n<0", "skipped>0"])
def test_empty_buckets_pass_other_rules(check_rule, rule):
    assert check_rule(GAP_TEXT, rule, *DAILY_OPTIONS) == (0, [])


def test_gap_of_trillions_of_buckets_is_one_violation(check_rule):
    text = "ts,y,p\n1970-01-01,1,1\n2200-01-01,1,1\n"
    exit_code, lines = check_rule(text, "n<1", "--time", "ts", "--step", "1ms")
    assert (exit_code, len(lines)) == (3, 1)


@pytest.mark.parametrize(("window", "exit_code"), [("3d", 3), ("4d", 0)])
def test_window_is_empty_only_in_gap_of_its_length(check_rule, window, exit_code):
    assert check_rule(GAP_TEXT, "n<1", *DAILY_OPTIONS, output_options=["--window", window])[0] == exit_code


def test_key_is_checked_from_its_first_bucket_to_last_bucket_of_result(check_rule):
    text = "g,ts,y,p\nstopped,2026-04-01,1,1\nnew,2026-04-02,1,1\nnew,2026-04-03,1,1\n"
    exit_code, (line,) = check_rule(text, "n<1", *DAILY_OPTIONS, "--by", "g")
    assert (exit_code, line.partition(", pred")[0]) == (3, "g=stopped, time=2026-04-03 00:00:00")


@pytest.mark.parametrize(("day", "exit_code"), [(2, 0), (3, 3)])
def test_average_is_empty_only_if_all_groups_are(check_rule, day, exit_code):
    text = f"g,ts,y,p\na,2026-04-01,1,1\nb,2026-04-0{day},1,1\n"
    assert check_rule(text, "n<1", *DAILY_OPTIONS, "--by", "g", output_options=["--average"])[0] == exit_code


def test_empty_bucket_violates_relative_row_count(check_rule, tmp_path):
    reference = tmp_path / "reference.json"
    invoke_cli("score", write_file(tmp_path / "b.csv", "y,p\n4,5\n"), *COLUMN_OPTIONS, "--save", reference)
    assert check_rule(GAP_TEXT, "n<-50%", *DAILY_OPTIONS, output_options=["--against", reference])[0] == 3


@pytest.mark.parametrize("has_gap", [False, True])
@pytest.mark.parametrize("start", ["2026-03-28", "2026-10-24"])  # the day before each DST transition
@pytest.mark.parametrize(("step", "frequency"), [("1h", "h"), ("1d", "D"), ("1w", "W-MON"), ("1mo", "MS")])
def test_gaps_follow_calendar(check_rule, step, frequency, start, has_gap):
    times = pd.date_range(start, periods=40, freq=frequency, tz="Europe/Berlin").delete([26] if has_gap else [])
    text = pd.DataFrame({"ts": times, "y": np.arange(len(times)), "p": 0}).to_csv(index=False)
    _, lines = check_rule(text, "n<1", "--time", "ts", "--step", step, "--tz", "Europe/Berlin")
    assert len(lines) == has_gap


@pytest.mark.parametrize("output_options", [(), ("--average",), ("--window", "2d")])
@pytest.mark.parametrize(("rule", "exit_code"), [("mae>5", 0), ("n<1", 0), ("skipped>0", 3)])
def test_rows_without_time_are_checked_only_as_skipped(check_rule, rule, exit_code, output_options):
    options = *DAILY_OPTIONS, "--by", "g", "--skip-missing"
    assert check_rule(NULL_TIME_TEXT, rule, *options, output_options=output_options)[0] == exit_code


def test_result_without_any_time_violates_rule(tmp_path):
    timeline = ss.Timeline("mae", step="1d", missing="skip")
    timeline.update(1, 9, t=None)
    timeline.save(tmp_path / "s.json")
    exit_code, _, lines = invoke_cli("merge", tmp_path / "s.json", "--fail-if", "mae>5")
    assert (exit_code, lines) == (3, ["Failed mae>5: there are no rows to check"])


def test_null_key_named_time_is_checked(check_rule):
    assert check_rule("time,y,p\na,1,1\n,1,9\n", "mae>5", "--by", "time")[0] == 3


def test_report_lists_empty_bucket(check_rule, tmp_path):
    check_rule(GAP_TEXT, "n<1", *DAILY_OPTIONS, output_options=["--report", tmp_path / "r.html"])
    assert "n is 0" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(("text", "violation_count"), [(GAP_TEXT, 1), (NULL_TIME_TEXT, 0)])
def test_live_run_checks_gaps_but_not_rows_without_time(tmp_path, text, violation_count):
    options = *DAILY_OPTIONS, "--skip-missing", "--every", 1, "--fail-if", "n<1"
    exit_code, _, lines = invoke_cli("score", write_file(tmp_path / "a.csv", text), *COLUMN_OPTIONS, *options)
    assert (exit_code, len(lines)) == (3 * violation_count, violation_count)

"""Decimal separators, thousands separators and missing values in CSV, independent of row order."""

import gzip
import itertools
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, start_cli_process, write_file
from support.oracle import assert_close, compute_exact_metrics
from support.text_samples import score_in_splits

import streamscore as ss
from streamscore._execution import checkpoint
from streamscore._execution.executor import Progress
from streamscore._io import text_splits


@pytest.mark.parametrize(
    ("fields", "decimal", "values"),
    [
        (["1,234", "0,5"], None, [1.234, 0.5]),
        (["1,234", "2,000.5"], None, [1234, 2000.5]),
        (["1.234", "2.000,5"], None, [1234, 2000.5]),
        (["1 234,5", "−2,5e1"], None, [1234.5, -25]),
        (["(20.75)", "20.75-", "(1,000.5)", "+3"], None, [-20.75, -20.75, -1000.5, 3]),
        (["1.020,75-", "(2,5)"], None, [-1020.75, -2.5]),
        (["1.234", "2.5"], None, [1.234, 2.5]),
        (["1.234", "2"], ".", [1.234, 2]),
        (["1.234", "2"], ",", [1234, 2]),
        (["1,234", "2"], ",", [1.234, 2]),
        (["1,234", "2"], ".", [1234, 2]),
        (["1"] * 300 + ["3.5"], None, [1] * 300 + [3.5]),
        (["1"] * 300 + ["3,5"], None, [1] * 300 + [3.5]),
    ],
)
def test_number_formats_are_parsed(score_text, fields, decimal, values):
    actual = score_text("y;p\n" + "".join(f"{field};0\n" for field in fields), decimal=decimal)
    assert_close(actual.result(), compute_exact_metrics(values, [0] * len(values)))


@pytest.mark.parametrize("null_token", ["", "NA", "n/a", "#N/A", "NaN", " nan ", "null", "None", r"\N", "-", '""'])
def test_null_tokens_are_recognized(score_text, null_token):
    content = f"y,p\n1,2\n\n5,{null_token}\n2,4\n"
    scores = score_text(content, missing="skip")
    assert (scores.n, scores.skipped, scores.get("mse")) == (2, 1, 2.5)
    with pytest.raises(ss.BadFile, match=r"data.csv, line 4, column 'p': the value is missing .* --skip-missing"):
        score_text(content)


@pytest.mark.parametrize("fields", [["1.200", "2.345"], ["900", "2.345"], ["900", "1.200", "0.125"]])
def test_three_decimal_digits_in_tsv_are_parsed_as_fraction(score_text, fields):
    actual = score_text("y\tp\n" + "".join(f"{field}\t0\n" for field in fields))
    assert_close(actual.result(), compute_exact_metrics(list(map(float, fields)), [0] * len(fields)))


PADDING_FIELDS = ["900"] * 30_000  # longer than the sample that is read with the header


def format_csv(fields):
    return "y;p\n" + "".join(f"{field};0\n" for field in fields)


def iter_permutations(fields):
    for order in itertools.permutations([*([field] for field in fields), PADDING_FIELDS]):
        yield list(itertools.chain(*order))


@pytest.mark.parametrize("encode", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("fields", "values"),
    [
        (["1.200", "2.000,5"], [1200, 2000.5]),
        (["1,200", "1,000,000"], [1200, 1e6]),
        (["1.200", "2.5"], [1.2, 2.5]),
        (["1,200", "0,5"], [1.2, 0.5]),
    ],
)
def test_field_at_any_position_resolves_decimal_separator(tmp_path, fields, values, encode):
    for order in iter_permutations(fields):
        actual = score_in_splits(tmp_path / "a", encode(format_csv(order).encode()), 20_000, metrics="mae")
        expected_mae = (sum(values) + 900 * len(PADDING_FIELDS)) / len(order)
        assert (actual.n, actual.get()) == (len(order), pytest.approx(expected_mae, 1e-14))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (["1.200"], "'1.200' is ambiguous"),
        (["1.200", "900,5"], "'1.200' is ambiguous"),
        (["2.5", "1,5"], "decimal separator"),
    ],
)
def test_ambiguous_separator_at_any_position_raises(tmp_path, fields, message):
    for order in iter_permutations(fields):
        line = 2 + (order.index("1.200") if "1.200" in fields else max(map(order.index, fields)))
        with pytest.raises(ss.BadFile, match=f"line {line}, column 'y': .*{message}"):
            score_in_splits(tmp_path / "a", format_csv(order), 20_000)
        assert message in get_cli_error("score", tmp_path / "a", *COLUMN_OPTIONS, "--every", 50_000)


def test_start_of_stdin_resolves_decimal_separator():
    process = start_cli_process("score", "-", *COLUMN_OPTIONS, "--format", "json")
    output, _ = process.communicate(b"y;p\n1.200;0\n2.000,5;0")
    assert json.loads(output)[0]["mae"] == 1600.25


def test_stdin_that_requires_rescan_reports_ambiguous_value():
    content = format_csv(["1.200", *PADDING_FIELDS * 30, "2.000,5"]).encode()
    _, error = start_cli_process("score", "-", *COLUMN_OPTIONS).communicate(content)
    assert b"line 2, column 'y': the value '1.200' is ambiguous" in error


def test_decimal_ambiguity_is_resolved_after_resume(tmp_path, monkeypatch):
    content = format_csv(["1", *PADDING_FIELDS, "1.200", *PADDING_FIELDS, "2.000,5"])
    original_method = Progress.add_split_result

    def add_until_interrupted(progress, *arguments):
        if progress.line_count > 40_000:
            raise KeyboardInterrupt
        original_method(progress, *arguments)

    path = write_file(tmp_path / "a.csv", content)
    monkeypatch.setattr(text_splits, "SPLIT_BYTES", 20_000)
    monkeypatch.setattr(checkpoint, "_MIN_COMMIT_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "_COMMIT_INTERVAL_MULTIPLIER", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "add_split_result", add_until_interrupted)
        with pytest.raises(KeyboardInterrupt):
            ss.score_files(path, "y", "p", checkpoint=tmp_path / "progress")
    actual = ss.score_files(path, "y", "p", checkpoint=tmp_path / "progress")
    assert actual.get("mae") == pytest.approx((900 * 60_000 + 3201.5) / 60_003, 1e-14)


def test_executor_rescans_file_for_decimal_separator(tmp_path):
    path = write_file(tmp_path / "a.csv", format_csv(["1.200", *PADDING_FIELDS, "2.000,5"]))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        actual = ss.score_files(path, "y", "p", executor=pool)
    assert actual.get("mae") == pytest.approx((900 * 30_000 + 3200.5) / 30_002, 1e-14)

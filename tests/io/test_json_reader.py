"""JSON Lines files as written by Python, Spark and other producers."""

import json

import pandas as pd
import pytest
from support.cli import write_file
from support.text_samples import format_sample_rows, get_group_counts, score_in_splits

import streamscore as ss
from streamscore._io.json import arrays

JSON_LINES = format_sample_rows('{{"y":{y},"p":{p}}}')


def test_missing_values_and_mixed_key_types_are_grouped(score_text):
    rows = [{"y": 1, "g": 7}, {"y": 1, "p": float("nan"), "g": "7"}, {"y": 1, "p": 3, "g": "007"}, {"y": 1, "p": 1}]
    actual = score_text("".join(json.dumps(row) + "\n" for row in rows), by="g", missing="skip")
    assert (get_group_counts(actual), actual["7"].skipped) == ({"007": 1, "7": 0, None: 1}, 2)


def test_boolean_and_integer_keys_are_distinct(score_text):
    actual = score_text('{"y":1,"p":1,"g":true}\n{"y":1,"p":1,"g":1}\n', by="g")
    assert [actual[key].n for key in actual] == [1, 1]


@pytest.mark.parametrize("key", [": NaN", 'x": NaN', "NaN"])
def test_nan_literal_is_distinguished_from_nan_in_string(score_text, key):
    content = "\n".join(json.dumps({"y": 1, "p": p, "g": key}) for p in (float("nan"), 1))
    assert get_group_counts(score_text(content, by="g", missing="skip")) == {key: 1}


def test_quoted_nan_is_missing(score_text):
    actual = score_text(JSON_LINES + '{"y":"NaN","p":1}\n', missing="skip")
    assert (actual.n, actual.skipped, actual.get("mse")) == (4, 1, 0.25)


def test_quoted_infinity_raises(score_text):
    with pytest.raises(ss.BadFile, match="line 5, column 'y': the value is infinite"):
        score_text(JSON_LINES + '{"y":"-Infinity","p":1}\n')


def test_field_absent_from_one_file_is_missing(tmp_path):
    write_file(tmp_path / "a.json", JSON_LINES.replace("}", ',"g":"a"}'))
    write_file(tmp_path / "b.json", '{"p":1}\n{"p":2}\n')
    actual = ss.score_files(tmp_path, "y", "p", by="g", missing="skip")
    assert (get_group_counts(actual), actual[None].skipped) == ({"a": 4, None: 0}, 2)
    with pytest.raises(ss.BadFile, match=r"b.json: there is no column 'y'.*--skip-missing"):
        ss.score_files(tmp_path, "y", "p")


def test_field_absent_from_all_files_raises(tmp_path):
    write_file(tmp_path / "a.json", JSON_LINES.replace("}", ',"g":"a"}'))
    write_file(tmp_path / "b.json", '{"p":1}\n{"p":2}\n')
    for names in ({"pred": "q"}, {"pred": "p", "by": "q"}):
        with pytest.raises(ss.BadFile, match="no column 'q'"):
            ss.score_files(tmp_path, "y", **names, missing="skip")


def test_field_may_first_appear_late(tmp_path):
    content = '{"p":1}\n' * 3000 + '{"Y":1,"p":3,"G":"a"}\n'
    actual = score_in_splits(tmp_path / "a", content, 5000, by="g", missing="skip")
    assert (actual["a"].get("mse"), actual[None].skipped) == (4, 3000)


def test_invalid_utf8_and_whitespace_are_tolerated(score_text):
    content = ' {"y":1,"p":1,"g":"é","x":"'.encode() + b'\x81\xff"} \n{"y":1,"p":1,"g":"\xe9"}\n'
    assert get_group_counts(score_text(content, by="g")) == {"é": 2}
    assert get_group_counts(score_text(content + b'{"y":1,"p":1}', by="g")) == {"é": 2, None: 1}
    actual = score_text(content + b'{"y":"NaN","p":1,"g":"\\u00e9"}', by="g", missing="skip")
    assert get_group_counts(actual) == {"é": 2}


@pytest.mark.parametrize("line", ["null", " null", "7", "[]", '{"y":1,"p":1}{"y":1,"p":1}', '{"y":1,\n"p":1}'])
def test_line_that_is_not_one_object_raises(score_text, line):
    with pytest.raises(ss.BadFile, match=r"line 5: the line is not a (valid )?JSON object"):
        score_text(f"{JSON_LINES}{line}\n{JSON_LINES}", missing="skip")


@pytest.mark.parametrize("key", ["[1]", '{"a":1}'])
def test_nested_key_raises(score_text, key):
    with pytest.raises(ss.BadFile, match=r"line 1, column 'g': the value is .*, not a key"):
        score_text(f'{{"y":1,"p":1,"g":{key}}}', by="g")


@pytest.mark.parametrize(
    "keys",
    [
        *([1, -2], [1, None], [1, 2**70], [1.5, 2], [0.5, 2**53 + 1]),
        *(["a", None], [None], ["é", "a\nb"], [True, False], [1, "a"]),
    ],
    ids=repr,
)
def test_keys_match_in_memory_grouping(score_text, keys):
    expected = ss.Grouped()
    expected.update_many(keys, [1] * len(keys), [2] * len(keys))
    actual = score_text("".join(json.dumps({"y": 1, "p": 2, "g": key}) + "\n" for key in keys), by="g")
    assert repr(actual.keys()) == repr(expected.keys())


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize("other_key", ["a", 7, None])
def test_keys_are_normalized_as_in_csv(score_text, ensure_ascii, other_key):
    keys = [" Lyon ", "Lyon", "Lyon\0", "é a", "e\u0301\u00a0a", "", " ", other_key]
    content = "".join(json.dumps({"y": 1, "p": 2, "g": key}, ensure_ascii=ensure_ascii) + "\n" for key in keys)
    expected = score_text("y,p,g\n" + "".join(f"1,2,{key or ''}\n" for key in keys), by="g")
    assert get_group_counts(score_text(content, by="g")) == get_group_counts(expected)


def test_exact_name_wins_over_earlier_name_in_other_case(score_text):
    actual = score_text('{"y":1,"P":100}\n{"y":1,"p":2,"P":100}\n', missing="skip")
    assert (actual.n, actual.skipped, actual.get("mae")) == (1, 1, 1)


def test_exact_name_wins_over_later_name_in_other_case(score_text):
    assert score_text('{"y":1,"p":2}\n{"y":1,"P":100,"p":2}\n').get("mae") == 1


def test_spellings_that_all_differ_from_requested_name_are_one_field(score_text):
    actual = score_text('{"y":1,"p":1,"Region":"EU"}\n{"y":1,"p":1,"region":"EU"}\n', by="REGION")
    assert get_group_counts(actual) == {"EU": 2}


@pytest.mark.parametrize(("by", "line"), [("Region", 2), ("region", 1)])
def test_key_in_two_letter_cases_raises(score_text, by, line):
    with pytest.raises(ss.BadFile, match=f"line {line}, column '{by}': .* another letter case"):
        score_text('{"y":1,"p":1,"Region":"EU"}\n{"y":1,"p":1,"region":"EU"}\n', by=by)


@pytest.mark.parametrize("first", ['"o":{"p":9}', '"o.p":9'])
@pytest.mark.parametrize("second", ['"o":{"p":2},"o.p":9', '"o.p":9,"o":{"p":2}', '"o":{"p":9}', '"o.p":"9"'])
def test_top_level_name_wins_over_nested_field_in_each_record(tmp_path, first, second):
    path = write_file(tmp_path / "a.jsonl", f'{{"y":1,{first}}}\n{{"y":1,{second}}}\n')
    assert ss.score_files(path, "y", "o.p").get("mae") == 8


def test_numbers_in_strings_are_parsed(score_text):
    actual = score_text('{"y":"1318.5","p":1318}\n{"y":1.234,"p":"1.234"}\n{"y":"","p":"NA"}\n', missing="skip")
    assert (actual.n, actual.skipped, actual.get("mae")) == (2, 1, 0.25)


def test_decimal_option_applies_only_to_strings(score_text):
    assert score_text('{"y":"1.234,5","p":1234.25}\n', decimal=",").get("mae") == 0.25


@pytest.mark.parametrize("indent", [0, 2])
def test_array_of_records_matches_pandas(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(arrays, "SPLIT_BYTES", 100)
    frame = pd.DataFrame({"y": range(90), "p": 2.5, "g": ["é", "a/b", '}, {"'] * 30})
    actual = score_in_splits(tmp_path / "a.json", frame.to_json(orient="records", indent=indent), 300, by="g")
    expected = (frame.y - frame.p).abs().groupby(frame.g).mean()
    assert {key: actual[key].get("mae") for key in actual} == pytest.approx(expected.to_dict())


def test_array_over_size_limit_raises(score_text, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_ARRAY_BYTES", 1 << 20)
    with pytest.raises(ss.BadFile, match="one JSON array of over 1 MiB; convert it"):
        score_text("[" + ",".join(['{"y":1,"p":1}'] * 100_000) + "]")

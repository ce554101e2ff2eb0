"""The in-place JSON field scanner agrees with Python's `json` module."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamscore._io.json.field_names import FieldNames
from streamscore._io.json.scanner import extract_fields
from streamscore._io.text_layout import JsonTokenType

more_examples = settings(max_examples=settings().max_examples * 5)
FIELD_PATHS = [("y",), ("é",), ("out", "y"), ("a/b",)]
field_names = st.sampled_from(["y", "é", "out", "a/b", "", "yy", "è"])
json_scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text('a"\\\n{é😀', max_size=5)
json_values = st.recursive(
    json_scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(field_names, inner), max_leaves=6
)
json_objects = st.dictionaries(field_names, json_values)
TOKENS = {
    type(None): JsonTokenType.NULL,
    bool: JsonTokenType.BOOLEAN,
    int: JsonTokenType.INTEGER,
    float: JsonTokenType.FLOAT,
    str: JsonTokenType.STRING,
    list: JsonTokenType.ARRAY,
    dict: JsonTokenType.OBJECT,
}
ABSENT = object()


def scan_line(line):
    names = [".".join(path) for path in FIELD_PATHS]
    spans = extract_fields(line, np.array([[0, len(line), 0]], np.intc), FieldNames(names, names, ()))
    return spans if len(spans) else None


def assert_matches_json_module(line, spans):
    for field_path, (start, stop, token) in zip(FIELD_PATHS, spans[0].tolist(), strict=True):
        value = json.loads(line.decode(errors="surrogateescape"))
        for name in field_path:
            value = value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
        if value is ABSENT:
            assert token == JsonTokenType.ABSENT
        elif token != JsonTokenType.DUPLICATE:
            assert repr(json.loads(line[start:stop].decode(errors="surrogateescape"))) == repr(value)
            is_escaped = type(value) is str and b"\\" in line[start:stop]
            expected = JsonTokenType.ESCAPED_STRING if is_escaped else TOKENS[type(value)]
            assert token == expected


@more_examples
@given(json_objects, st.sampled_from([(",", ":"), (", ", ": "), (" ,\t", " : ")]))
def test_valid_line_is_scanned(record, separators):
    line = json.dumps(record, separators=separators, ensure_ascii=False).encode()
    assert_matches_json_module(line, scan_line(line))


@more_examples
@given(json_objects, st.booleans(), st.data())
def test_mutated_line_is_rejected_or_matches_json_module(record, ensure_ascii, data):
    line = json.dumps(record, ensure_ascii=ensure_ascii).encode()
    for _ in range(data.draw(st.integers(0, 2))):
        offset = data.draw(st.integers(0, len(line)))
        replacement = data.draw(st.text('{}[]",:\\u0.eE-+ \x01n', max_size=2))
        line = line[:offset] + replacement.encode() + line[offset + data.draw(st.integers(0, 2)) :]
    if (spans := scan_line(line)) is not None:
        assert_matches_json_module(line, spans)


INVALID_VALUES = ["01", "1.", ".5", "1e", "-", "+1", "-NaN", "nul", r'"\x"', r'"\u12"', '"\t"', "[1,]"]
OVERSIZED_VALUES = ["[" * 5000]


@pytest.mark.parametrize("value", INVALID_VALUES + OVERSIZED_VALUES, ids=lambda value: value[:9])
def test_invalid_json_is_rejected(value):
    assert scan_line(f'{{"x":{value},"y":1}}'.encode()) is None


@pytest.mark.parametrize("line", [rb'{"\u0079":1}', rb'{"a\/b":1}', rb'{"\u00E9":1}', rb'{"o\u0075t":{"y":1}}'])
def test_escaped_name_is_matched(line):
    assert_matches_json_module(line, scan_line(line))


def test_line_with_more_names_than_table_slots_is_scanned():
    line = json.dumps({**{f"feature {i}": i for i in range(5000)}, "out": {"y": 2}, "y": 1}).encode()
    assert_matches_json_module(line, scan_line(line))

"""The CSV tokenizer agrees with pyarrow and Python's `csv` module, and the number parser with `float`."""

import csv
import io

import numpy as np
import pyarrow as pa
import pyarrow.csv
from hypothesis import given, settings
from hypothesis import strategies as st

from streamscore._io.csv.number_format import parse_number, parse_numeric_column
from streamscore._io.csv.tokenizer import tokenize_records
from streamscore._io.decoding import gather_binary_array
from streamscore._io.text_layout import TextLayout, TokenizerStatus

more_examples = settings(max_examples=settings().max_examples * 5)
fields = st.text('a,;"\\\n\r\t 1é', max_size=12) | st.text("12", max_size=9)
tables = st.integers(2, 14).flatmap(
    lambda width: st.lists(st.lists(fields, min_size=width, max_size=width), min_size=1, max_size=6)
)


def tokenize_fields(content, layout):
    actual = tokenize_records(content, 0, len(content), True, layout)
    assert (actual.status, actual.stop) == (TokenizerStatus.OK, len(content))
    assert tokenize_records(content, 0, len(content), True, layout, should_extract=False)[2:5] == actual[2:5]
    assert actual.line_count == len(content.splitlines())
    return [
        [field.decode().lstrip(" \t") for field in gather_binary_array(content, row[1:]).to_pylist()]
        for row in actual.spans
    ]


@more_examples
@given(tables, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), st.data())
def test_fields_match_pyarrow_and_csv_module(rows, delimiter, quoting, data):
    rows = [["x", *row] for row in rows]  # no row is empty
    column_count, buffer = len(rows[0]), io.StringIO()
    column_indices = tuple(sorted(data.draw(st.sets(st.integers(0, column_count - 1), min_size=1, max_size=3))))
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows(rows)
    content, names = buffer.getvalue().encode(), [str(index) for index in range(column_count)]
    arrow_table = pyarrow.csv.read_csv(
        io.BytesIO(content),
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    python_rows = csv.reader(io.StringIO(buffer.getvalue(), newline=""), delimiter=delimiter)
    for expected in (python_rows, (list(row.values()) for row in arrow_table.to_pylist())):
        assert tokenize_fields(content, TextLayout(delimiter, column_count, column_indices)) == [
            [row[i].lstrip(" \t") for i in column_indices] for row in expected
        ]


@more_examples
@given(st.text('a,"\\\n\r #', max_size=40).map(str.encode), st.sampled_from(", "), st.integers(0, 3), st.data())
def test_tokens_of_prefix_match_tokens_of_full_input(content, delimiter, column_count, data):
    layout = TextLayout(delimiter, column_count, tuple(range(column_count)))
    prefix_length = data.draw(st.integers(0, len(content)))
    full_result = tokenize_records(content, 0, len(content), True, layout)
    prefix_result = tokenize_records(content[:prefix_length], 0, prefix_length, False, layout)
    assert prefix_result.spans.tolist() == full_result.spans[: prefix_result.row_count].tolist()
    if prefix_result.status > TokenizerStatus.INCOMPLETE:
        assert (prefix_result.status, prefix_result.stop) == (full_result.status, full_result.stop)
    assert ((full_result.spans[..., 0] >= 0) & (full_result.spans[..., 0] <= full_result.spans[..., 1])).all()
    assert (full_result.spans[..., 1] <= len(content)).all()


@more_examples
@given(st.text('a,"\\\n\r #', max_size=40).map(str.encode), st.sampled_from(", "), st.integers(0, 40))
def test_tokens_are_independent_of_window_boundary(content, delimiter, boundary_offset):
    layout, padding_length = TextLayout(delimiter, 2, (0, 1)), 2**14 - boundary_offset
    unpadded, padded = (
        tokenize_records(text, 0, len(text), True, layout) for text in (content, b"\n" * padding_length + content)
    )
    assert padded.status == unpadded.status
    assert (padded.stop - padding_length, padded.line_count - padding_length) == (unpadded.stop, unpadded.line_count)
    assert (padded.spans[..., :2] - padding_length).tolist() == unpadded.spans[..., :2].tolist()


@more_examples
@given(
    st.text("0123456789.e+-x", min_size=2, max_size=24) | st.floats(allow_nan=False).map(repr),
    st.sampled_from([None, "."]),
)
def test_parsed_numbers_match_float(field, observed_separator):
    actual = parse_numeric_column(field.encode(), np.array([[0, len(field), 0]], np.intc), ".", observed_separator)
    try:
        expected = -float(field[:-1]) if field[-1] == "-" and field[0] not in "+-" else float(field)
    except ValueError:
        assert actual.is_invalid[0]
    else:
        assert (actual.is_invalid[0], actual.values[0]) == (False, expected)


@more_examples
@given(st.lists(st.sampled_from(["23", "456", *"10.,-e "]), max_size=7).map("".join), st.data())
def test_column_parser_matches_single_field_parser(field, data):
    separators = st.sampled_from([(None, None), (None, ","), (None, "."), (",", ","), (".", ".")])
    decimal, observed_separator = data.draw(separators)
    spans = np.array([[0, len(field), 0]], np.intc)
    actual = parse_numeric_column(f"{field},000".encode(), spans, decimal, observed_separator)
    expected, decimal_evidence = parse_number(field, decimal)
    assert repr(None if actual.is_invalid[0] else float(actual.values[0])) == repr(expected)
    if not observed_separator and expected is not None:
        assert list(actual.decimal_evidence) == ([decimal_evidence] if decimal_evidence else [])

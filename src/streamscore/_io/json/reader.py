"""JSON Lines reader. The compiled scanner locates every field; Python's `json` samples names and words errors."""

import dataclasses
import functools
import json
from collections.abc import Collection, Generator, Iterator, Mapping, Sized

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Floats
from streamscore._conversion.column_names import match_columns, normalize_name
from streamscore._conversion.containers import from_arrow
from streamscore._conversion.key_columns import NormalizedStringColumn, convert_column
from streamscore._conversion.text_keys import normalize_text_key
from streamscore._groupby.key_axis import parse_integer_column
from streamscore._io.csv import number_format
from streamscore._io.decoding import build_string_array, decode_bytes, decode_column, gather_binary_array
from streamscore._io.json import scanner
from streamscore._io.json.field_names import FieldNames, parse_json
from streamscore._io.nested_fields import flatten_fields
from streamscore._io.partition_keys import (
    Partitions,
    PartitionValue,
    build_key_columns,
    get_required_columns,
    locate_columns,
)
from streamscore._io.scan_statistics import ScanStatistics
from streamscore._io.source import Projection, SourceBatch
from streamscore._io.splits import ParseError
from streamscore._io.text_layout import JsonTokenType, Records, Spans, TextLayout
from streamscore._io.text_splits import Cursor, RecordReader

_SAMPLE_LINES, _SAMPLE_BYTES = 1000, 1 << 22
_NULL_TOKENS, _NUMBER_TOKENS = {JsonTokenType.ABSENT, JsonTokenType.NULL}, {JsonTokenType.INTEGER, JsonTokenType.FLOAT}
_STRING_TOKENS = {JsonTokenType.STRING, JsonTokenType.ESCAPED_STRING}
_MAX_EXACT_DIGITS = 15  # integers up to this length are exact in float64
_PROBLEMS = {
    JsonTokenType.BOOLEAN: "the value is a boolean, not a {}",
    JsonTokenType.ARRAY: "the value is an array, not a {}",
    JsonTokenType.OBJECT: "the value is an object, not a {}",
    JsonTokenType.DUPLICATE: "the record has more than one field of this name, in the same or another letter case",
    JsonTokenType.OTHER_CASE: "the record spells this name in another letter case than other records do",
}


@dataclasses.dataclass
class JsonLinesReader(RecordReader):
    numeric_columns: Mapping[str, str]  # column name to field name
    key_locations: list[str | PartitionValue]
    fields: FieldNames
    unsampled_fields: list[str]  # required fields absent from the sample
    decimal: str | None  # of numbers in strings
    scalar_fields: list[str]  # those of the sample, whether or not they are required

    def list_columns(self) -> list[str]:
        return self.scalar_fields

    def get_unsampled_columns(self) -> list[str]:
        return self.unsampled_fields

    def read(self, records: Records) -> Generator[SourceBatch, None, ScanStatistics]:
        field_spans = scanner.extract_fields(records.data, records.spans[:, 0], self.fields)
        spans = dict(zip(self.fields.names, field_spans.transpose(1, 0, 2), strict=True))
        tokens = {name: _collect_token_types(spans[name]) for name in spans}
        numbers, errors = {}, []  # each error has its row, its field and its problem
        numeric_fields = set(self.numeric_columns.values())
        for name in spans:
            is_number = name in numeric_fields
            for token, problem in _PROBLEMS.items():
                if token in tokens[name] and (is_number or token != JsonTokenType.BOOLEAN):
                    row = int(np.argmax(spans[name][:, 2] == token))
                    errors.append((row, name, problem.format("number" if is_number else "key")))
            if is_number:
                numbers[name], invalid_strings = _parse_numbers(records.data, spans[name], tokens[name], self.decimal)
                errors += [(row, name, problem) for row, problem in invalid_strings]
        if row_count := min(errors)[0] if errors else len(field_spans):
            keys = build_key_columns(
                self.key_locations,
                lambda name: _parse_keys(records.data, spans[name][:row_count], numbers.get(name)),
                row_count,
            )
            columns = {name: numbers[field][:row_count] for name, field in self.numeric_columns.items()}
            yield SourceBatch(columns, keys, records.get_line_offset, functools.partial(_parse_record, records, 0))
        if errors:
            raise ParseError(min(errors)[2], records.get_line_offset(row_count), min(errors)[1])
        if row_count < records.row_count:
            _parse_record(records, row_count)
            raise ParseError("the line is not a valid JSON object", records.get_line_offset(row_count))
        absent_fields = [name for name in self.unsampled_fields if tokens[name] <= {JsonTokenType.ABSENT}]
        return ScanStatistics(records.line_count, {}, absent_fields=absent_fields)


def _collect_token_types(spans: Spans) -> set[int]:
    tokens = spans[:, 2].copy()
    return {token for token in range(tokens.min(), tokens.max() + 1) if token in tokens} if len(tokens) else set()


def _parse_floats(data: bytes, spans: Spans) -> Floats:
    return number_format.parse_numeric_column(data, spans, ".", ".").values


def _parse_numbers(
    data: bytes, spans: Spans, tokens: set[int], decimal: str | None
) -> tuple[Floats, list[tuple[int, str]]]:
    """Return the values, and the rows and problems of the first invalid strings. Strings are read as CSV fields."""
    if not tokens & _STRING_TOKENS:
        return _parse_floats(data, spans), []
    is_string = np.isin(spans[:, 2], list(_STRING_TOKENS))
    values, rows = np.empty(len(spans)), np.flatnonzero(is_string)
    values[~is_string] = _parse_floats(data, spans[~is_string])
    string_spans = _remove_quotes(spans[rows])
    values[rows], is_invalid, evidence = number_format.parse_numeric_column(data, string_spans, decimal, decimal or ".")
    comma_indices = [index for evidence_key, index in evidence.items() if evidence_key.endswith(",") and not decimal]
    problems = []
    for index in [*np.flatnonzero(is_invalid)[:1], *comma_indices]:
        field = number_format.LocatedField(0, "", decode_bytes(data[slice(*string_spans[index, :2])])[0])
        problem = f"the value {field.text!r} needs --decimal '.' or --decimal ','"
        if is_invalid[index]:
            problem = number_format.create_number_error(field, decimal).problem
        problems.append((int(rows[index]), problem))
    return values, problems


def _remove_quotes(spans: Spans) -> Spans:
    """Return the spans of the contents of strings, and empty spans for other values."""
    starts, stops, token = spans.T
    is_string = (token == JsonTokenType.STRING) | (token == JsonTokenType.ESCAPED_STRING)
    return np.column_stack([starts + is_string, np.where(is_string, stops - 1, starts), np.zeros_like(token)])


def _parse_keys(data: bytes, spans: Spans, floats: Floats | None) -> Sized:
    """Return a typed column if all values have one type, or else a list. `floats` is the field if already parsed."""
    (starts, stops, token), tokens = spans.T, _collect_token_types(spans)
    are_floats = JsonTokenType.FLOAT in tokens and tokens <= _NUMBER_TOKENS | _NULL_TOKENS
    if are_floats and (stops - starts)[token == JsonTokenType.INTEGER].max(initial=0) <= _MAX_EXACT_DIGITS:
        return _parse_floats(data, spans) if floats is None else floats[: len(spans)]
    if tokens <= {JsonTokenType.STRING} | _NULL_TOKENS:
        strings = gather_binary_array(data, _remove_quotes(spans), token != JsonTokenType.STRING)
        return NormalizedStringColumn(decode_column(strings), normalize_text_key)
    fields = gather_binary_array(data, np.column_stack([starts, stops, np.zeros_like(token)]))
    if tokens == {JsonTokenType.INTEGER}:
        integers = parse_integer_column(convert_column(fields.view(pa.string())))
        if integers is not None:
            return integers
    encoded = fields.dictionary_encode()
    texts = (text or "null" for text in decode_column(encoded.dictionary).to_pylist())
    values = [_normalize_value(value) for value in json.loads(f"[{','.join(texts)}]")]
    if tokens <= _STRING_TOKENS | _NULL_TOKENS:
        dictionary = build_string_array([str(value or "") for value in values])
        return NormalizedStringColumn(pa.DictionaryArray.from_arrays(encoded.indices, dictionary), normalize_text_key)
    keys: list[object] = np.array(values, object).take(from_arrow(encoded.indices)).tolist()
    return keys


def _normalize_value(value: object) -> object:
    """Normalize a string key. An unpaired surrogate, which UTF-8 cannot hold, keeps its escape."""
    return normalize_text_key(value.encode(errors="backslashreplace").decode()) if isinstance(value, str) else value


def _parse_record(records: Records, row: int, line_offset: int = 0) -> dict[str, object]:
    """Return all values of a record, by dotted name."""
    line = line_offset + records.get_line_offset(row)
    try:
        record = parse_json(records.get_row_text(row))
    except (ValueError, RecursionError) as error:
        raise ParseError(f"the line is not a valid JSON object ({getattr(error, 'msg', error)})", line) from None
    if not isinstance(record, dict):
        raise ParseError("the line is not a JSON object", line)
    return {field.name: field.type_or_value for field in flatten_fields(record)}


def _iter_sampled_records(
    cursor: Cursor, projection: Projection, partitions: Partitions
) -> Iterator[dict[str, object]]:
    """Yield the first records, until all columns are found. Writers often omit null fields."""
    missing_names = get_required_columns(projection, partitions)
    inexact_names = {name.strip() for name in projection.columns if normalize_name(name) in missing_names}
    start = 0
    for line in range(_SAMPLE_LINES):
        records = cursor.read_records(start, start + 1, TextLayout())
        records._replace(line_count=line).raise_for_status(TextLayout())
        if records.row_count:
            yield (names := _parse_record(records, 0, line))
            missing_names -= set(map(normalize_name, names))
            inexact_names -= set(map(str.strip, names))
        # A name in another letter case is no reason to wait for more input.
        is_complete = not missing_names and not (inexact_names and cursor.buffer.find(b"\n", records.stop) >= 0)
        if (is_complete and not projection.lists_columns) or records.stop == start or records.stop > _SAMPLE_BYTES:
            return
        start = records.stop


def _find_case_variants(names: Collection[str], exact_names: Collection[str]) -> list[str]:
    """Return the `names` of one record that differ only in case from one of `exact_names` in the same record."""
    normalized_names = {normalize_name(name) for name in names if name in exact_names}
    return [name for name in names if name not in exact_names and normalize_name(name) in normalized_names]


def create_json_reader(
    cursor: Cursor, projection: Projection, partitions: Partitions, decimal: str | None
) -> JsonLinesReader:
    """Sample the field names, and return a reader."""
    records = list(_iter_sampled_records(cursor, projection, partitions))
    sample = list(dict.fromkeys(map(tuple, records)))
    requested_names = {name.strip() for name in projection.columns}
    sampled_names = list(dict.fromkeys(name for names in sample for name in names))
    exact_names = {name for name in sampled_names if name.strip() in requested_names}
    # Spellings that differ only in case are one field, unless a record has both.
    other_fields = {name for names in sample for name in _find_case_variants(names, exact_names)}
    spellings = {normalize_name(name): name for name in [*sampled_names, *sorted(exact_names)]}
    available = [name for name in sampled_names if name in exact_names or spellings[normalize_name(name)] == name]
    missing_names = get_required_columns(projection, partitions) - set(spellings)
    names_by_normalized = {normalize_name(name): name for name in projection.columns}
    unsampled_fields = [name for normalized, name in names_by_normalized.items() if normalized in missing_names]
    if not projection.skips_missing:
        try:
            match_columns(projection.numeric_columns, available)
        except ValueError as error:
            hint = "; if records omit it when it is null, pass --skip-missing" if unsampled_fields else ""
            raise ParseError(f"{error}{hint}") from None
    numbers, keys = locate_columns(projection, [*available, *unsampled_fields], partitions)
    names = [name for name in dict.fromkeys([*numbers.values(), *keys]) if isinstance(name, str)]
    fields = FieldNames(names, exact_names, other_fields)
    containers = {name for record in records for name, value in record.items() if isinstance(value, list | dict)}
    scalar_fields = [name for name in available if name not in containers]
    return JsonLinesReader(TextLayout(), 0, numbers, keys, fields, unsampled_fields, decimal, scalar_fields)

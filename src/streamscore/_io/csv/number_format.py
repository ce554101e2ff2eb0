"""Parses formatted numbers: decimal commas, digit grouping, parenthesized negatives and null tokens."""

import contextlib
import functools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamscore._conversion.column_names import truncate_repr
from streamscore._conversion.containers import from_arrow
from streamscore._conversion.null_tokens import NULL_TOKENS
from streamscore._io import field_buffers
from streamscore._io.decoding import decode_bytes, gather_binary_array
from streamscore._io.splits import ParseError
from streamscore._io.text_layout import Spans

_STRING_SCHEMA, _FLOAT_SCHEMA = pa.schema({"field": pa.string()}), pa.schema({"field": pa.float64()})
_MAX_NUMBER_LENGTH = 400
_OTHER_SEPARATOR = {".": ",", ",": "."}
_GROUPING_CHARACTERS = " \u00a0\u202f\u2009'\u2019"  # thousands separators that are never decimal separators
_NEGATIVE_NUMBER = re.compile(r"- ?(.+)|\( ?(.+?) ?\)|(.+?) ?-")
_AMBIGUOUS_NUMBER = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_UNSIGNED_NUMBER = {
    separator: (
        rf"[1-9][0-9]{{0,2}}(?:[{other}{_GROUPING_CHARACTERS}][0-9]{{2,3}})*"
        rf"[{other}{_GROUPING_CHARACTERS}][0-9]{{3}}(?:[{separator}][0-9]*)?"
        rf"|(?:[0-9]+(?:[{separator}][0-9]*)?|[{separator}][0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity"
    )
    for separator, other in _OTHER_SEPARATOR.items()
}
_TRANSLATION_TABLES = {
    separator: str.maketrans(separator, ".", other + _GROUPING_CHARACTERS)
    for separator, other in _OTHER_SEPARATOR.items()
}

# Evidence of a file's decimal separator. Checkpoints save the evidence keys, so their text must not change.
# These prefixes are followed by the separator.
DECIMAL_EVIDENCE = "decimals after "  # 0,5
GROUPING_EVIDENCE = "groups before "  # 1.234,5 or 1.234.567
AMBIGUOUS_EVIDENCE = "ambiguous "  # 1,234, provisionally parsed as 1.234
# These prefixes are followed by a column name. A writer that omits the decimals of 900 would not write 1.2 as 1.200.
INTEGER_EVIDENCE, TRAILING_ZERO_EVIDENCE = "whole number in ", "ends in zero in "


class LocatedField(NamedTuple):
    line: int
    column: str
    text: str


Evidence = dict[str, LocatedField]  # the first field for each evidence key


class ParsedColumn(NamedTuple):
    values: NDArray[np.float64]
    is_invalid: NDArray[np.bool_]  # true where the field is neither a number nor a null token
    decimal_evidence: dict[str, int]  # the first row for each evidence key


def parse_numeric_column(
    data: bytes, spans: Spans, decimal: str | None, observed_separator: str | None
) -> ParsedColumn:
    """Parse the fields of `data` at `spans`, of shape (row_count, 3), as float64.

    If `decimal` is None, each field is parsed independently, and `find_misparsed_field` validates the result
    later. Literals with no separator or with `observed_separator` add no evidence, so Arrow validates them. Fields are
    validated individually only if that fast path fails.
    """
    copy_fields = functools.partial(field_buffers.copy_numeric_fields, data, spans, ord(decimal or "\0"))
    offsets, literals, is_unparsed, first_rows = copy_fields(skip_validation=True)
    values = None
    if field_buffers.normalize_decimal_separator(literals, ord(observed_separator or "\0")):
        with contextlib.suppress(pa.ArrowInvalid):
            values = _cast_to_floats(offsets, literals)
    if values is None:
        offsets, literals, is_unparsed, first_rows = copy_fields(skip_validation=False)
        values = _cast_to_floats(offsets, literals)
    evidence_keys = (prefix + separator for prefix in (DECIMAL_EVIDENCE, AMBIGUOUS_EVIDENCE) for separator in ".,")
    evidence = {key: int(row) for key, row in zip(evidence_keys, first_rows.flat, strict=True) if row < len(spans)}
    if is_unparsed.any():
        rows = np.flatnonzero(is_unparsed)
        encoded = gather_binary_array(data, spans[rows]).dictionary_encode()
        codes = from_arrow(encoded.indices)
        parsed = [parse_number(decode_bytes(field)[0], decimal) for field in encoded.dictionary.to_pylist()]
        values = np.require(values, requirements="W")
        values[rows] = np.array([value for value, _ in parsed], np.float64)[codes]
        is_unparsed[rows] = np.array([value is None for value, _ in parsed])[codes]
        parsed_keys = [evidence_key for _, evidence_key in parsed]
        for evidence_key in filter(None, set(parsed_keys)):
            row = int(rows[np.argmax(codes == parsed_keys.index(evidence_key))])
            evidence[evidence_key] = min(row, evidence.get(evidence_key, row))
    return ParsedColumn(values, is_unparsed, evidence)


def _cast_to_floats(offsets: NDArray[np.intc], text: NDArray[np.byte]) -> NDArray[np.float64]:
    """Cast through a `RecordBatchReader`, because importing `pyarrow.compute` takes a tenth of a small job's time."""
    column = pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    batch = pa.RecordBatch.from_arrays([column], schema=_STRING_SCHEMA)
    reader = pa.RecordBatchReader.from_batches(_STRING_SCHEMA, [batch]).cast(_FLOAT_SCHEMA)
    return from_arrow(reader.read_next_batch().column(0))


def collect_rounding_evidence(data: bytes, spans: Spans, column: ParsedColumn, name: str) -> dict[str, int]:
    """Return the first rows like 900 and like 1.200, for a column in which three digits follow every point."""
    text, starts, ends = np.frombuffer(data, np.uint8), spans[:, 0], spans[:, 1]
    masks = {INTEGER_EVIDENCE: np.isfinite(column.values)}
    if AMBIGUOUS_EVIDENCE + "." in column.decimal_evidence:
        has_three_decimals = (ends - starts > 4) & (text.take(ends - 4, mode="clip") == ord("."))
        masks[INTEGER_EVIDENCE] &= ~has_three_decimals
        masks[TRAILING_ZERO_EVIDENCE] = has_three_decimals & (text[ends - 1] == ord("0"))
    return {evidence_key + name: int(mask.argmax()) for evidence_key, mask in masks.items() if mask.any()}


def parse_number(field: str, decimal: str | None = None) -> tuple[float | None, str | None]:
    """Return the value (NaN for a null token, None for non-numeric text) and its evidence key, if any."""
    literal, evidence_key = normalize_number(field, decimal)
    return None if literal is None else float(literal), evidence_key


def normalize_number(field: str, decimal: str | None) -> tuple[str | None, str | None]:
    """Like `parse_number`, but return the value as a literal for `float` or `Decimal`, with all of its digits."""
    text = field.strip(' \t"\u00a0').lower().replace("\u2212", "-")
    if text in NULL_TOKENS:
        return "nan", None
    if len(text) > _MAX_NUMBER_LENGTH:
        return None, None
    negative = _NEGATIVE_NUMBER.fullmatch(text)
    sign, text = ("-", negative[negative.lastindex or 0]) if negative else ("", text.removeprefix("+"))
    if not decimal and (ambiguous := _AMBIGUOUS_NUMBER.fullmatch(text)):
        return sign + text.replace(",", "."), AMBIGUOUS_EVIDENCE + ambiguous[1]
    for separator in decimal or ".,":
        if re.fullmatch(_UNSIGNED_NUMBER[separator], text):
            value = sign + text.translate(_TRANSLATION_TABLES[separator])
            if _OTHER_SEPARATOR[separator] in text:
                return value, GROUPING_EVIDENCE + separator
            return value, DECIMAL_EVIDENCE + separator if separator in text else None
    return None, None


def create_number_error(field: LocatedField, decimal: str | None) -> ParseError:
    """Return the error for a `field` that is not a valid number."""
    text = truncate_repr(field.text)
    problem = f"is text, not a number ({text})"
    if decimal and parse_number(field.text)[0] is not None:
        actual = _OTHER_SEPARATOR[decimal]
        problem = f"{text} has the decimal separator {actual!r}, but the file's (--decimal) is {decimal!r}"
    return ParseError(f"the value {problem}", field.line, field.column)


def infer_separator_from_grouping(evidence: Evidence) -> str | None:
    """Return the decimal separator if `evidence` shows that the other character groups thousands, else None."""
    separators = (separator for separator in ".," if GROUPING_EVIDENCE + separator in evidence)
    return min(separators, key=lambda separator: evidence[GROUPING_EVIDENCE + separator], default=None)


def find_misparsed_field(evidence: Evidence, delimiter: str) -> LocatedField | None:
    """Return the first field, such as 1,234, whose separator `evidence` shows to be a thousands separator.

    Raise `ParseError` if the evidence is contradictory or leaves a field ambiguous.
    """
    prefixes = (DECIMAL_EVIDENCE, GROUPING_EVIDENCE)
    unambiguous = sorted((field, key[-1]) for key, field in evidence.items() if key.startswith(prefixes))
    decimal = unambiguous[0][1] if unambiguous else None
    for field, separator in unambiguous:
        if separator != decimal:
            raise create_number_error(field, decimal)
    padded_columns = (field.column for key, field in evidence.items() if TRAILING_ZERO_EVIDENCE in key)
    # Locales that use a semicolon delimiter write one thousand as 1.000.
    may_group_with_point = delimiter == ";" or any(INTEGER_EVIDENCE + name in evidence for name in padded_columns)
    assumed_separator = decimal or (None if may_group_with_point else ".")
    ambiguous_keys = (AMBIGUOUS_EVIDENCE + separator for separator in ".," if separator != assumed_separator)
    ambiguous_fields = [evidence[key] for key in ambiguous_keys if key in evidence]
    if ambiguous_fields and not infer_separator_from_grouping(evidence):
        raise create_ambiguity_error(min(ambiguous_fields))
    return min(ambiguous_fields, default=None)


def create_ambiguity_error(field: LocatedField) -> ParseError:
    separator = "," if "," in field.text else "."
    as_decimal = f"--decimal '{separator}' if it means {field.text.replace(separator, '.')}"
    as_grouping = f"--decimal '{_OTHER_SEPARATOR[separator]}' if it means {field.text.replace(separator, '')}"
    problem = f"the value {field.text!r} is ambiguous: pass {as_decimal}, or {as_grouping}"
    return ParseError(problem, field.line, field.column)

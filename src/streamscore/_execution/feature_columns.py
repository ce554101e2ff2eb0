"""Reads a key column as numbers, as times or as the codes of a feature."""

import contextlib
import math
from typing import Any

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Array, Booleans, Floats, Integers
from streamscore._conversion.column_names import truncate_repr
from streamscore._conversion.containers import combine_chunks, is_missing, to_float, to_numpy
from streamscore._conversion.csv_column import CsvColumn
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import InternalColumn, convert_column, convert_raw_column
from streamscore._conversion.timestamp_columns import read_timestamps
from streamscore._conversion.timestamp_parsing import parse_timestamp
from streamscore._diagnostics.layout import Feature
from streamscore._execution.column_ops import take_rows
from streamscore._execution.distinct_values import STRING_TYPES, list_values
from streamscore._groupby.code_kernels import compute_bin_indices
from streamscore._groupby.group_codes import NULL_KEY
from streamscore._groupby.key_axis import KeyAxis
from streamscore._io.csv import number_format
from streamscore._io.decoding import build_string_array


def read_numbers(column: Any, name: str) -> tuple[Array, Booleans | None]:
    """Return the values of `column` with NaN for null, and a mask of those that are not numbers if there may be any.

    Text is parsed in the number format of its file.
    """
    raw_column: Any = convert_raw_column(column)
    data_type = raw_column.type if isinstance(raw_column, pa.ChunkedArray) else pa.null()
    if data_type in STRING_TYPES:
        return _parse_texts(combine_chunks(raw_column.cast(pa.string())), column, name)
    if not (isinstance(raw_column, InternalColumn) or pa.types.is_dictionary(data_type)):
        with contextlib.suppress(ValueError):
            return to_numpy(raw_column, name), None
    values, indices = list_values(column)
    texts = build_string_array(list(map(_format_number, values)))
    try:
        numbers, is_invalid = _parse_texts(texts, column, name)
    except BadRow as error:
        raise error.replace(row=int((indices == error.row).argmax())) from None
    return numbers.take(indices), is_invalid.take(indices)


def _format_number(value: object) -> str:
    """Return text as it is, and a number in a form that no number format makes ambiguous."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    try:
        number = to_float(value, "", 0)
    except BadRow:
        return "" if is_missing(value) else "invalid"
    return f"{number:.17e}"


def _parse_texts(texts: pa.Array, column: object, name: str) -> tuple[Floats, Booleans]:
    """Parse the string array `texts`, which holds the values of `column`."""
    offsets = np.frombuffer(texts.buffers()[1], np.intc, len(texts) + 1, 4 * texts.offset)
    data = bytes(memoryview(texts.buffers()[2] or b"")[offsets[0] : offsets[-1]])
    spans = np.zeros((len(texts), 3), np.intc)
    spans[:, 0], spans[:, 1] = offsets[:-1] - offsets[0], offsets[1:] - offsets[0]
    is_csv = isinstance(column, CsvColumn)
    decimal = (column.decimal or column.observed_decimal) if isinstance(column, CsvColumn) else None
    parsed = number_format.parse_numeric_column(data, spans, decimal, decimal or ".")
    evidence = parsed.decimal_evidence
    assumed = "" if is_csv and getattr(column, "delimiter", "") == ";" else "."
    ambiguous_keys = (number_format.AMBIGUOUS_EVIDENCE + separator for separator in ".," if separator not in assumed)
    if not decimal and (ambiguous_rows := [evidence[key] for key in ambiguous_keys if key in evidence]):
        prefixes = number_format.DECIMAL_EVIDENCE, number_format.GROUPING_EVIDENCE
        separators = {key[-1] for key in evidence if key.startswith(prefixes)}
        if len(separators) != 1:
            value = truncate_repr(texts[min(ambiguous_rows)].as_py())
            raise BadRow(name, f"({value}) is ambiguous: pass --decimal '.' or --decimal ','", min(ambiguous_rows))
        parsed = number_format.parse_numeric_column(data, spans, *list(separators) * 2)
    return parsed.values, parsed.is_invalid


def read_bin_key(column: Any, name: str) -> Array:
    """Return the numbers of a column of `Bins`. Raise `BadRow` for any other value."""
    values, is_invalid = read_numbers(column, name)
    if is_invalid is not None and is_invalid.any():
        row = int(is_invalid.argmax())
        value = truncate_repr(str(list_values(take_rows(column, np.array([row])))[0][0]))
        raise BadRow(name, f"({value}) is not a number, which Bins (--bin) needs", row)
    return values


def read_times(column: Any, time_format: str | None) -> tuple[Floats, Booleans | None]:
    """Like `read_numbers`, for timestamps in microseconds since 1970."""
    with contextlib.suppress(BadRow):
        timestamps = read_timestamps(column, time_format)
        times = timestamps.to_microseconds().astype(np.float64)
        return times if timestamps.missing is None else np.where(timestamps.missing, np.nan, times), None

    def parse_value(value: object) -> float:
        try:
            return (parse_timestamp(value, time_format) or [math.nan])[0]
        except ValueError:
            return math.inf

    values, indices = list_values(column)
    times = np.array(list(map(parse_value, values)), np.float64).take(indices)
    return times, np.isinf(times)


def encode_feature(feature: Feature, column: Any) -> Integers:
    """Return the uint8 code of each row of `column`."""
    if feature.kind == "category":
        axis = KeyAxis()
        key_codes = axis.encode_column(convert_column(column))
        known = [(axis.find_key(value), code) for code, value in enumerate(feature.values)]
        keys, codes = np.array(
            sorted([(NULL_KEY, feature.null_code), *(pair for pair in known if pair[0] is not None)])
        ).T
        entries = key_codes.encoded_keys[:, 0]
        nearest = np.searchsorted(keys, entries).clip(max=len(keys) - 1)
        table = np.where(keys[nearest] == entries, codes[nearest], feature.other_code)
        return key_codes.gather_rows(table.astype(np.uint8))
    edges = np.array(feature.values, np.float64)
    if feature.kind == "time":
        (values, is_other), edges = read_times(column, feature.time_format), np.nextafter(edges, -np.inf)
    else:
        values, is_other = read_numbers(column, feature.name)
    codes = np.empty(len(values), np.uint8)
    compute_bin_indices(values, edges[: feature.bin_count - 1].tolist(), codes)
    if feature.kind == "discrete":
        is_listed = np.append(edges, [np.nan] * 2).take(codes) == values
        codes[~is_listed & (codes != feature.null_code)] = feature.other_code
    if is_other is not None and is_other.any():
        codes[is_other] = feature.other_code
    return codes

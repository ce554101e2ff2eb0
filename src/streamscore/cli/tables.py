"""Writes a table as aligned text, CSV, JSON or Markdown, escaping untrusted text for each format."""

import contextlib
import json
import re
import string
import sys
import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from streamscore._conversion.arrays import Array
from streamscore._results.table import Column, Table, get_header, iter_cell_blocks, iter_column_blocks
from streamscore._results.text_formatting import (
    ColumnAligner,
    convert_key_to_text,
    convert_keys_to_texts,
    escape_unprintable,
)
from streamscore.cli.row_formatter import interleave_columns

STYLES = ("table", "json", "csv", "markdown")
_MIN_ORJSON_ROWS = 2048  # orjson is several times faster than repr, which outweighs its import time from this size
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_UNSAFE_SUBSTRINGS = ('"', ",", ";", " =", " +", " -", " @")  # matched against keys that are each prefixed with a space
_SAFE_BYTES = f"{string.ascii_letters}{string.digits}_.:/".encode()
_ENCODER = json.JSONEncoder(default=convert_key_to_text, allow_nan=False)
EncodedColumn = tuple[bytes, int]  # a column's UTF-8 fields, and the separator byte


def write_table(style: str, table: Table, with_notes: bool = True) -> None:
    if style == "json":
        _write_list(",\n ".join(block) for block in iter_json_blocks(table))
    elif style == "csv":
        sys.stdout.writelines(iter_csv_lines(table))
    elif style == "markdown":
        from streamscore.cli import markdown

        sys.stdout.writelines(markdown.iter_markdown_lines(table, with_notes=with_notes))
    else:
        sys.stdout.writelines(_iter_aligned_lines(table, with_notes))
    sys.stdout.flush()


def write_paragraph(style: str, text: str) -> None:
    """Write `text` beside tables of the `style` "table" or "markdown"."""
    if style == "markdown":
        from streamscore.cli import markdown

        sys.stdout.write(f"{markdown.escape_markup(escape_unprintable(text))}\n\n")
    else:
        sys.stdout.write(
            textwrap.fill(escape_unprintable(text), 120, break_long_words=False, break_on_hyphens=False) + "\n"
        )


def _iter_aligned_lines(table: Table, with_notes: bool) -> Iterator[str]:
    header, is_numeric = get_header(table)
    aligner = ColumnAligner()
    for columns in iter_cell_blocks(table, header):
        yield aligner.format_block(header, is_numeric, columns)
    if table.notes and with_notes:
        yield "\n" + "".join(f"{escape_unprintable(note)}\n" for note in table.notes)


def iter_csv_lines(table: Table, with_header: bool = True) -> Iterator[str]:
    """Yield the CSV text, one block of rows at a time."""
    if with_header:
        yield ",".join(map(_escape_csv_field, table.columns)) + "\n"
    for row_count, block in iter_column_blocks(table):
        columns = [_encode_csv_column(column, table.is_numeric_column(name)) for name, column in block.items()]
        yield interleave_columns(["", *[","] * (len(columns) - 1), "\n"], columns, row_count)


def _encode_texts(texts: list[str]) -> EncodedColumn:
    joined = "\0".join(texts)
    if joined.count("\0") < len(texts):
        return joined.encode(errors="backslashreplace"), 0
    return b"\xff".join(text.encode(errors="backslashreplace") for text in texts), 0xFF  # invalid in UTF-8


def _encode_numbers(values: Array, non_finite_texts: dict[str, str]) -> EncodedColumn:
    """Encode `values` as shortest round-trip text. `non_finite_texts` maps nan, inf and -inf to replacements."""
    if len(values) < _MIN_ORJSON_ROWS or np.isinf(values).any():
        return _encode_texts([non_finite_texts.get(text, text) for text in map(repr, values.tolist())])
    import orjson

    encoded = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    return encoded.replace(b"null", non_finite_texts["nan"].encode()) if np.isnan(values).any() else encoded, ord(",")


def _get_numeric_values(column: Column, is_numeric: bool) -> Array | None:
    """Return the column as an array if it is numeric or contains only integer keys, else None."""
    if isinstance(column, np.ndarray):
        return column if is_numeric else None
    from streamscore._groupby.key_labels import KeyLabels

    return column.codes if type(column) is KeyLabels and not column.has_null else None


def _encode_csv_column(column: Column, is_numeric: bool) -> EncodedColumn:
    if (numbers := _get_numeric_values(column, is_numeric)) is not None:
        return _encode_numbers(numbers, {"nan": ""})
    keys = column.tolist()
    with contextlib.suppress(TypeError, UnicodeError):  # fast path: all keys are strings that need no escaping
        if not "".join(keys).encode("ascii").translate(None, _SAFE_BYTES):
            return _encode_texts(keys)
    texts = convert_keys_to_texts(keys, "")
    joined = " " + " ".join(texts)
    if joined.isprintable() and not any(substring in joined for substring in _UNSAFE_SUBSTRINGS):
        return _encode_texts(texts)
    return _encode_texts(list(map(_escape_csv_field, keys)))


def _escape_csv_field(key: object) -> str:
    text = "" if key is None else convert_key_to_text(key)
    if text.isalnum():
        return text
    if isinstance(key, str | bytes) and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    if sys.stdout.isatty():
        text = escape_unprintable(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def iter_json_blocks(table: Table) -> Iterator[list[str]]:
    """Yield blocks of JSON objects, one string per row, with the keys nested under `group`."""

    def format_field(name: str, value: str = "\0") -> str:  # JSON never contains a raw NUL or newline
        return f"{json.dumps(name)}: {value}"

    keys, value_columns = list(table.keys.values()), table.columns[len(table.keys) :]
    leading = [name for name in ("pred", "output") if name in value_columns and keys]
    trailing = [name for name in value_columns if name not in leading]
    group = [format_field("group", f"{{{', '.join(map(format_field, table.keys))}}}")] if keys else []
    template = f"{{{', '.join([*map(format_field, leading), *group, *map(format_field, trailing)])}}}"
    names = [*leading, *keys, *trailing]
    for row_count, block in iter_column_blocks(table):
        columns = [_encode_json_column(block[name], table.is_numeric_column(name)) for name in names]
        yield interleave_columns(f"{template}\n".split("\0"), columns, row_count).split("\n")[:-1]


def _encode_json_column(column: Column, is_numeric: bool) -> EncodedColumn:
    if (numbers := _get_numeric_values(column, is_numeric)) is not None:
        return _encode_numbers(numbers, {"nan": "null", "inf": '"inf"', "-inf": '"-inf"'})
    values = column.tolist()
    is_text = set(map(type, values)) == {str}
    return _encode_texts(list(map(json.encoder.encode_basestring_ascii if is_text else _encode_json, values)))


def _encode_json(record: object) -> str:
    try:
        return _ENCODER.encode(record)
    except ValueError:
        return _ENCODER.encode(_replace_non_finite(record))


def _replace_non_finite(value: object) -> object:
    """Recursively replace NaN with None and infinities with strings, since JSON supports neither."""
    if isinstance(value, float):
        return value if value - value == 0 else str(value) if value == value else None
    if isinstance(value, dict):
        return {name: _replace_non_finite(item) for name, item in value.items()}
    return list(map(_replace_non_finite, value)) if isinstance(value, list) else value


def write_json(records: Iterable[object]) -> None:
    _write_list(map(_encode_json, records))
    sys.stdout.flush()


def _write_list(items: Iterable[str]) -> None:
    sys.stdout.write("[")
    sys.stdout.writelines(f",\n {item}" if i else item for i, item in enumerate(items))
    sys.stdout.write("]\n")

"""Detects the header of a delimited file and infers the layout of its rows."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamscore._conversion.column_names import match_columns, normalize_name
from streamscore._io.csv.number_format import parse_number
from streamscore._io.csv.reader import CsvReader
from streamscore._io.csv.tokenizer import tokenize_records
from streamscore._io.decoding import decode_bytes, gather_binary_array
from streamscore._io.partition_keys import Partitions, get_required_columns, locate_keys
from streamscore._io.source import Projection
from streamscore._io.splits import MAX_LINE_BYTES, ParseError
from streamscore._io.text_layout import Records, TextLayout, TokenizerStatus
from streamscore._io.text_splits import Cursor

_DELIMITERS = ",;\t| "
_MAX_PREAMBLE_LINES = 100
_MAX_TOTALS_COLUMNS = 8
_COMMENT_PREFIX = re.compile(rb" *#+ ?")
_NUMERIC_LITERAL = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    text: bytes
    stop: int  # byte offset of the first row
    line_count: int
    could_be_prose: bool  # a comment or space-delimited; it is a header only if a numeric row follows


def create_csv_reader(
    cursor: Cursor,
    projection: Projection,
    partitions: Partitions,
    delimiter: str | None,
    decimal: str | None,
    names: list[str],
) -> CsvReader:
    """Advance `cursor` past the header, and return a reader for the rows after it.

    The header is the first line that contains every required column name when split at some delimiter. If `names`
    is not empty, it replaces the header. A `delimiter` or `decimal` separator of None is inferred.
    """
    if names:
        header = _create_header_from_names(cursor, names, delimiter)
        return _build_reader(cursor, header, projection, partitions, decimal)
    required_columns, is_binary = get_required_columns(projection, partitions), b"\0" in cursor.buffer[:64]
    best_rank, best_names = (-1, 0), list[str]()  # for the error message if no header matches
    json_line = 0
    for line in range(_MAX_PREAMBLE_LINES):
        if line and cursor.buffer.startswith(b'{"'):
            json_line = json_line or line + 1
        for header in _iter_header_candidates(cursor, delimiter):
            match_count = len(required_columns.intersection(map(normalize_name, header.names)))
            if match_count == len(required_columns):
                reader = _build_reader(cursor, header, projection, partitions, decimal)
                sample = _read_sample(cursor, header.stop, reader.layout) if header.could_be_prose else None
                if sample is None or reader.has_numeric_first_row(sample):
                    reader.header_line_count += line
                    cursor.advance(header.stop)
                    return reader
            rank = (match_count, len(header.names))
            if header.could_be_prose:
                rank = (match_count if match_count > 1 else 0, 0)
            if rank > best_rank:
                best_rank, best_names = rank, header.names
        skipped = cursor.read_records(0, 1, TextLayout())
        skipped._replace(line_count=line).raise_for_status(TextLayout())
        cursor.advance(skipped.stop)
        if not (cursor.buffer or cursor.read_more()):
            break
    if is_binary:
        raise ParseError(
            "it is not text, Parquet, ORC or Arrow; load it in Python and pass the table to streamscore.score, or if "
            "it is UTF-16 with no byte-order mark, pass --encoding utf-16-le"
        )
    if json_line:
        raise ParseError(f"it has JSON from line {json_line} on, but JSON Lines allows no other text before it")
    try:
        match_columns(projection.columns, [*best_names, *partitions])
    except ValueError as error:
        if not any(_NUMERIC_LITERAL.fullmatch(name) for name in best_names):
            raise
        hint = "if the file has no header, name its columns with --names (in Python, names=)"
        raise ParseError(f"{error}; {hint}") from None
    column_list = ", ".join(map(repr, projection.columns))
    raise ParseError(f"no header in the first {_MAX_PREAMBLE_LINES} lines has the columns {column_list}")


def _create_header_from_names(cursor: Cursor, names: list[str], explicit_delimiter: str | None) -> Header:
    """Build a header from `names`, choosing the delimiter that splits the first row into one field per name."""
    line_count = 0
    while not (first_record := cursor.read_records(0, 1, TextLayout())).row_count and first_record.stop:
        line_count += first_record.line_count
        cursor.advance(first_record.stop)
    candidates = list(_iter_header_candidates(cursor, explicit_delimiter))
    if not candidates:  # the first row is malformed; the reader reports the error
        return Header(names, explicit_delimiter or ",", b"", 0, line_count, False)
    for row in candidates:  # a header that lacks only the empty name of the row names
        if not names[0] and list(map(normalize_name, row.names)) == list(map(normalize_name, names[1:])):
            cursor.advance(row.stop)
            return Header(names, row.delimiter, row.text, 0, line_count + row.line_count, False)
    matching = [row for row in candidates if len(row.names) >= len(names) and not any(row.names[len(names) :])]
    if not matching:
        field_count = max(len(row.names) for row in candidates if row.delimiter != " " or row is candidates[0])
        raise ParseError(f"--names gives {len(names)} names, but the row has {field_count}", line_count)
    # Prefer other delimiters to a comma, which may be a decimal separator.
    first = next((row for row in matching if row.delimiter in ";\t|"), matching[0])
    # Skip a first row that equals `names`: some files of the run may have a header.
    pairs = zip(map(normalize_name, names), map(normalize_name, first.names), strict=False)
    if all(name in ("", field) for name, field in pairs):
        cursor.advance(first.stop)
        line_count += first.line_count
    return Header(names, first.delimiter, first.text, 0, line_count, False)


def _iter_header_candidates(cursor: Cursor, explicit_delimiter: str | None) -> Iterator[Header]:
    """Yield the next record split at each candidate delimiter, with and without a comment prefix as NumPy writes."""
    cursor.read_records(0, 1, TextLayout())
    comment = _COMMENT_PREFIX.match(cursor.buffer)
    for start in (0, comment.end()) if comment else (0,):
        for delimiter in explicit_delimiter or _DELIMITERS:
            records = cursor.read_records(start, start + 1, TextLayout(delimiter))
            if not records.row_count:  # a title line with an unclosed quote gives no row
                continue
            names = _split_fields(records.get_row_text(0), delimiter)
            could_be_prose = bool(start) or (delimiter == " " and (bool(comment) or not explicit_delimiter))
            yield Header(names, delimiter, records.get_row_text(0), records.stop, records.line_count, could_be_prose)


def _split_fields(record: bytes, delimiter: str) -> list[str]:
    field_count = tokenize_records(record, 0, 1, True, TextLayout(delimiter)).field_count
    spans = tokenize_records(record, 0, 1, True, TextLayout(delimiter, field_indices=tuple(range(field_count)))).spans
    fields = gather_binary_array(record, spans[0, 1:]).to_pylist() if len(spans) else []
    return [decode_bytes(field)[0].strip() for field in fields]


def _build_reader(
    cursor: Cursor, header: Header, projection: Projection, partitions: Partitions, decimal: str | None
) -> CsvReader:
    """Return a reader for the rows that follow `header`."""
    layout = TextLayout(header.delimiter, len(header.names), is_aligned=b"  " in header.text)
    names, sample = header.names, _read_sample(cursor, header.stop, layout)
    if sample.status == TokenizerStatus.RAGGED:
        if header.stop and _has_row_names(header, sample, projection.numeric_columns):
            names, layout = ["", *names], layout._replace(field_count=sample.field_count, has_row_names=True)
        elif not sample.row_count and not any(names[sample.field_count :]):
            # Either the rows or the header have trailing delimiters that the other lacks.
            trailing_field_count = max(sample.field_count - len(names), 0)
            layout = layout._replace(field_count=sample.field_count, trailing_field_count=trailing_field_count)
    numeric_columns = match_columns(projection.numeric_columns, names)
    key_locations = locate_keys(projection, names, partitions)
    projection.check_distinct_columns(numeric_columns)
    # Columns that a filter compares with a number are parsed as numbers, in the file's number format.
    numeric_columns |= {
        name: column_index
        for name, column_index in zip(projection.key_columns, key_locations, strict=True)
        if name in projection.numeric_filter_columns and isinstance(column_index, int)
    }
    column_indices = {*numeric_columns.values(), *(location for location in key_locations if isinstance(location, int))}
    layout = layout._replace(field_indices=tuple(sorted(column_indices)))
    scored = [name for pair in projection.scored_pairs for name in pair if name in numeric_columns]
    totals_columns = list(dict.fromkeys(scored or projection.numeric_columns))[:_MAX_TOTALS_COLUMNS]
    return CsvReader(layout, header.line_count, names, numeric_columns, totals_columns, key_locations, decimal)


def _read_sample(cursor: Cursor, start: int, layout: TextLayout) -> Records:
    """Tokenize the buffered rows from `start`, reading more input until there is at least one."""
    while True:
        sample = tokenize_records(cursor.buffer, start, len(cursor.buffer), cursor.is_exhausted, layout)
        is_malformed = sample.status > TokenizerStatus.INCOMPLETE
        if sample.row_count or is_malformed or cursor.is_exhausted or len(cursor.buffer) > 2 * MAX_LINE_BYTES:
            return sample
        cursor.read_more(len(cursor.buffer))


def _has_row_names(header: Header, sample: Records, numeric_columns: Sequence[str]) -> bool:
    """Return whether the extra field of a ragged row is a row name, for which R and pandas write no column name."""
    if sample.field_count != len(header.names) + 1:
        return False
    if header.delimiter == " " and header.text.startswith(b" "):
        return True
    row = sample.data[sample.stop :].splitlines()[0]
    if sample.row_count:
        return False
    if not (header.text.startswith(b'"') and row.startswith(b'"')):
        # The extra field cannot be the last if that puts text in a numeric column. Nor can it be the rest of a field
        # with a delimiter in it, if no column precedes that one or if the delimiter is a tab.
        fields = _split_fields(row, header.delimiter)
        indices = match_columns(numeric_columns, header.names).values()
        texts = [index for index in indices if index < len(fields) and parse_number(fields[index])[0] is None]
        return 0 in texts or (bool(texts) and header.delimiter == "\t")
    # R numbers rows from 1, and quotes the row numbers but no other numbers.
    is_numbered = row.startswith(b'"1"') and row.count(b'"') < 2 * len(header.names)
    return is_numbered or not row.rstrip(b" ").endswith(header.delimiter.encode())

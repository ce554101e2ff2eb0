"""Converts the records of delimited text (CSV, TSV and similar) to batches."""

import bisect
import dataclasses
import functools
import re
from collections.abc import Generator, Mapping, Sequence

import numpy as np

from streamscore._conversion.csv_column import CsvColumn
from streamscore._conversion.text_keys import normalize_text_key
from streamscore._io.csv import number_format
from streamscore._io.csv.number_format import DECIMAL_EVIDENCE, Evidence, LocatedField, ParsedColumn
from streamscore._io.csv.tokenizer import tokenize_records
from streamscore._io.csv.totals_rows import MAX_CANDIDATES, collect_candidates, find_totals_rows
from streamscore._io.decoding import decode_bytes, decode_column, gather_binary_array
from streamscore._io.partition_keys import PartitionValue, build_key_columns
from streamscore._io.scan_statistics import ScanStatistics
from streamscore._io.source import MAX_FIRST_ROW_COLUMNS, RescanRequired, SourceBatch
from streamscore._io.splits import ParseError
from streamscore._io.text_layout import Records, Spans
from streamscore._io.text_splits import Cursor, RecordReader, ReopenFunction

_DECIMAL_POINT_EVIDENCE = DECIMAL_EVIDENCE + "."
_SPREADSHEET_ERROR = re.compile(rb"#(N/?A\b|[A-Z/0]+[!?])")


@dataclasses.dataclass
class CsvReader(RecordReader):
    column_names: Sequence[str]  # of all fields
    numeric_columns: Mapping[str, int]  # column name to field index
    totals_columns: Sequence[str]  # the numeric columns that identify a totals row
    key_locations: list[int | PartitionValue]
    decimal: str | None  # the decimal separator, if the other character is known to be the thousands separator
    sample_evidence: Evidence = dataclasses.field(default_factory=dict)  # from the rows read with the header
    live_statistics: ScanStatistics | None = None  # set in live mode, where output cannot wait for `validate_file`
    skipped_offsets: Sequence[int] | None = None  # of the totals rows to leave out; None rejects totals rows
    candidate_limit: int | None = MAX_CANDIDATES

    def list_columns(self) -> Sequence[str]:
        return self.column_names[: self.layout.field_count]

    def read(self, records: Records) -> Generator[SourceBatch, None, ScanStatistics]:
        if self.skipped_offsets:
            is_skipped = np.isin(records.spans[:, 0, 0] + np.int64(records.position), self.skipped_offsets)
            records = records._replace(spans=records.spans[~is_skipped])
        records, columns = self._parse_numeric_columns(records)
        evidence = self._collect_decimal_evidence(records, columns)
        if self.live_statistics and not self.decimal:
            self._resolve_live_separator(self.live_statistics, ScanStatistics(records.line_count, evidence))
            if self.decimal:
                records, columns = self._parse_numeric_columns(records)
                evidence = {}
        invalid_masks = {name: column.is_invalid for name, column in columns.items()}
        first_invalid_rows = {name: int(mask.argmax()) for name, mask in invalid_masks.items() if mask.any()}
        row_count = min(first_invalid_rows.values(), default=records.row_count)
        values = {name: column.values[:row_count] for name, column in columns.items()}
        if row_count:
            read_key_column = functools.partial(self._read_key_column, records, row_count, evidence)
            keys = build_key_columns(self.key_locations, read_key_column, row_count)
            yield SourceBatch(values, keys, records.get_line_offset, functools.partial(self._read_first_row, records))
        if first_invalid_rows:
            name = min(first_invalid_rows, key=first_invalid_rows.__getitem__)
            raise number_format.create_number_error(self._get_field(records, row_count, name), self.decimal)
        totals_columns = [values[name] for name in self.totals_columns if self.skipped_offsets is None]
        candidates = collect_candidates(records, totals_columns, self.candidate_limit) if totals_columns else []
        return ScanStatistics(records.line_count, evidence, candidates)

    def infer_decimal_separator(self, cursor: Cursor) -> None:
        """Infer the decimal separator from the first rows. This avoids a rescan of most files with grouped digits."""
        sample = tokenize_records(cursor.buffer, 0, len(cursor.buffer), cursor.is_exhausted, self.layout)
        evidence = self._collect_decimal_evidence(*self._parse_numeric_columns(sample))
        self.decimal = self.decimal or number_format.infer_separator_from_grouping(evidence)
        self.sample_evidence = {} if self.decimal else evidence

    def has_numeric_first_row(self, sample: Records) -> bool:
        """Return whether the first row of `sample` has a number. This distinguishes a header from a title line."""
        return not self.numeric_columns or any(
            not column.is_invalid[:1].all() for column in self._parse_numeric_columns(sample)[1].values()
        )

    def validate_file(self, statistics: ScanStatistics, reopen: ReopenFunction | None) -> None:
        if misparsed_field := self._find_misparsed_field(statistics):
            if not reopen:
                raise number_format.create_ambiguity_error(misparsed_field)
            raise RescanRequired(reopen(number_format.infer_separator_from_grouping(statistics.decimal_evidence)))
        if totals := find_totals_rows(statistics.candidates):
            hint = "pass --totals skip to leave such rows out, or --totals keep to score them (in Python, totals=)"
            hint += "; skip cannot look ahead in a pipe with --every" if self.live_statistics and not reopen else ""
            raise ParseError(f"the row is a total or an average of other rows; {hint}", totals[0].line)

    def _find_misparsed_field(self, statistics: ScanStatistics) -> LocatedField | None:
        evidence = statistics.decimal_evidence | self.sample_evidence
        return number_format.find_misparsed_field(evidence, self.layout.delimiter)

    def _resolve_live_separator(self, earlier: ScanStatistics, later: ScanStatistics) -> None:
        """Add the evidence of the current split, `later`. Raise if it shows that an `earlier` row was misparsed."""
        self.live_statistics = earlier.merge(later)
        try:
            misparsed_field = self._find_misparsed_field(self.live_statistics)
            if misparsed_field and misparsed_field.line < earlier.line_count:
                raise number_format.create_ambiguity_error(misparsed_field)
        except ParseError as parse_error:
            raise parse_error.to_relative_line(earlier.line_count) from None
        self.decimal = number_format.infer_separator_from_grouping(self.live_statistics.decimal_evidence)

    def _read_first_row(self, records: Records) -> dict[str, object]:
        names = self.column_names[: min(self.layout.field_count, MAX_FIRST_ROW_COLUMNS)]
        layout = self.layout._replace(field_indices=tuple(range(len(names))))
        row = tokenize_records(records.get_row_text(0), 0, 1, True, layout)
        fields = gather_binary_array(row.data, row.spans[0, 1:]).to_pylist()
        return {name: decode_bytes(field)[0] for name, field in zip(names, fields, strict=True)}

    def _get_column_spans(self, records: Records, column_index: int) -> Spans:
        return records.spans[:, 1 + bisect.bisect_left(self.layout.field_indices, column_index)]

    def _read_key_column(self, records: Records, row_count: int, evidence: Evidence, column_index: int) -> CsvColumn:
        fields = gather_binary_array(records.data, self._get_column_spans(records, column_index)[:row_count])
        separators = self.decimal, self._get_observed_separator(self.sample_evidence or evidence), self.layout.delimiter
        return CsvColumn(decode_column(fields), normalize_text_key, *separators)

    def _get_observed_separator(self, evidence: Evidence) -> str | None:
        observed = (separator for separator in ".," if DECIMAL_EVIDENCE + separator in evidence)
        return self.decimal or next(observed, None)

    def _parse_numeric_columns(self, records: Records) -> tuple[Records, dict[str, ParsedColumn]]:
        """Return `records` without comment lines that have a row's field count, and the parsed numeric columns."""
        observed_separator = self._get_observed_separator(self.sample_evidence)
        columns = {}
        for name, column_index in self.numeric_columns.items():
            spans = self._get_column_spans(records, column_index)
            columns[name] = number_format.parse_numeric_column(records.data, spans, self.decimal, observed_separator)
        invalid_masks = [column.is_invalid for column in columns.values()]
        comment_rows = []
        for row in np.flatnonzero(np.logical_or.reduce(invalid_masks)).tolist():
            if not self._is_comment(records.get_row_text(row).lstrip(), [mask[row] for mask in invalid_masks]):
                break
            comment_rows.append(row)
        if comment_rows:
            return self._parse_numeric_columns(records._replace(spans=np.delete(records.spans, comment_rows, axis=0)))
        return records, columns

    def _is_comment(self, line: bytes, is_invalid: list[bool]) -> bool:
        """Return whether a `line` with an invalid number is a comment. `#12,5,oops` is an invalid row instead."""
        if not line.startswith(b"#") or _SPREADSHEET_ERROR.match(line) or len(line.splitlines()) > 1:
            return False
        return line[1:2] in b" #" or 0 in self.numeric_columns.values() or all(is_invalid)

    def _collect_decimal_evidence(self, records: Records, columns: Mapping[str, ParsedColumn]) -> Evidence:
        if self.decimal:
            return {}
        evidence: Evidence = {}
        for name, column in columns.items():
            first_rows = column.decimal_evidence
            if self.layout.delimiter not in ",;" and _DECIMAL_POINT_EVIDENCE not in self.sample_evidence | first_rows:
                spans = self._get_column_spans(records, self.numeric_columns[name])
                first_rows = first_rows | number_format.collect_rounding_evidence(records.data, spans, column, name)
            for evidence_key, row in first_rows.items():
                field = self._get_field(records, row, name)
                evidence[evidence_key] = min(field, evidence.get(evidence_key, field))
        return evidence

    def _get_field(self, records: Records, row: int, name: str) -> LocatedField:
        start, end, _ = self._get_column_spans(records, self.numeric_columns[name])[row]
        return LocatedField(records.get_line_offset(row), name, decode_bytes(records.data[start:end])[0].strip())

"""File fingerprints, and the two rules by which files overlap.

1. One path overlaps itself, whatever its content.
2. A file overlaps another if it starts with the other's rows: their scored values agree until the shorter one ends, and
   their first rows agree in every column that both have.

Neither rule applies to files that were read through disjoint filters.
"""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamscore._conversion.filter_index import FilterIndex

ALLOW_OVERLAP_HINT = "if they are different rows, pass --allow-overlap (in Python, allow_overlap=True)"
PIPE_INODE = "pipe"  # sentinel value of `inode`
_ROW_HASH_DIGITS = 4

IndexKey = tuple[str, ...]  # a rule's name, then the values that overlapping files share under it


class FileFingerprint(NamedTuple):
    """The fingerprint of a scored file. The field names are saved; format 1 has only the first three."""

    path: str
    inode: str  # empty where the file system has none
    digest: str  # of the first stored bytes; it identifies a file to formats 1 and 2, which have no `rows`
    partition: str = ""  # values of partition directories such as year=2024
    rows: str = ""  # concatenated hashes of the scored values of the leading rows
    first_row: str = ""  # the hash of each column's name and first value, as in "name:value name:value"
    table: str = ""  # the Delta table that contains the file
    where: str = ""  # the filter predicates, one per line
    opening: str = ""  # only from format 2: the digest of the first decompressed bytes

    def to_dict(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value or name not in self._field_defaults}

    def parse_first_row(self) -> dict[str, str]:
        return dict(pair.partition(":")[::2] for pair in self.first_row.split())

    def iter_identity_keys(self) -> Iterator[IndexKey]:
        """Yield the keys under which equality means overlap."""
        if self.inode != PIPE_INODE:
            yield "path", self.path
        if self.table:  # updates to a Delta table move rows between files
            yield "table", self.table, self.partition
        if self.opening:
            yield "opening", self.partition, self.opening

    def get_digest_key(self, has_rows: bool) -> IndexKey:
        return "digest" if has_rows else "digest only", self.partition or "{}", self.digest


class FingerprintIndex:
    """Finds a fingerprint that overlaps a new one, without comparing it with all the others."""

    def __init__(self, inputs: Iterable[FileFingerprint] = ()) -> None:
        self._filters: dict[IndexKey, FilterIndex] = {}
        self._paths: dict[tuple[IndexKey, str], str] = {}  # by key and filter
        self._sorted_rows: list[str] = []
        self._first_rows: dict[str, dict[frozenset[str], dict[str, dict[str, str]]]] = {}  # by `rows`, columns and text
        for fingerprint in inputs:
            self.add(fingerprint)

    def add(self, fingerprint: FileFingerprint) -> None:
        rows, first_row = fingerprint.rows, fingerprint.parse_first_row()
        keys = [*fingerprint.iter_identity_keys(), fingerprint.get_digest_key(bool(rows))]
        if rows:
            keys.append(("rows", rows, fingerprint.first_row))
            if rows not in self._first_rows:
                bisect.insort(self._sorted_rows, rows)
            first_rows = self._first_rows.setdefault(rows, {}).setdefault(frozenset(first_row), {})
            first_rows[fingerprint.first_row] = first_row
        for key in keys:
            self._filters.setdefault(key, FilterIndex()).add(fingerprint.where)
            self._paths[key, fingerprint.where] = fingerprint.path

    def find_overlap(self, fingerprint: FileFingerprint) -> str | None:
        """Return the reason that `fingerprint` may hold the same rows as an indexed file, or None."""
        keys = [*fingerprint.iter_identity_keys(), fingerprint.get_digest_key(False)]
        keys += self._iter_row_keys(fingerprint) if fingerprint.rows else [fingerprint.get_digest_key(True)]
        for key in keys:
            if key in self._filters and (where := self._filters[key].find_overlap(fingerprint.where)) is not None:
                reason = _describe_overlap(key[0], self._paths[key, where], fingerprint)
                return f"{reason}, and their filters are not disjoint" if where or fingerprint.where else reason
        return None

    def _iter_row_keys(self, fingerprint: FileFingerprint) -> Iterator[IndexKey]:
        """Yield the keys of the indexed files that overlap `fingerprint` by their rows."""
        rows, first_row = fingerprint.rows, fingerprint.parse_first_row()
        shorter = [rows[:size] for size in range(_ROW_HASH_DIGITS, len(rows), _ROW_HASH_DIGITS)]
        longer = self._sorted_rows[
            slice(*(bisect.bisect_left(self._sorted_rows, bound) for bound in (rows, f"{rows}~")))
        ]
        for other_rows in filter(self._first_rows.__contains__, shorter + longer):
            for columns, others in self._first_rows[other_rows].items():
                if columns == first_row.keys():
                    yield "rows", other_rows, fingerprint.first_row
                    continue
                for text, other in others.items():
                    if all(other.get(name, value) == value for name, value in first_row.items()):
                        yield "rows", other_rows, text


def _describe_overlap(rule: str, other_path: str, fingerprint: FileFingerprint) -> str:
    if rule == "path":
        return f"both cover {other_path}, and a path counts as one input even if its content has changed"
    if rule == "table":
        partition_text = "" if fingerprint.partition == "{}" else f"the partition {fingerprint.partition} of "
        return f"both cover {partition_text}the Delta table {fingerprint.table}"
    return f"{other_path} and {fingerprint.path} start with the same rows"

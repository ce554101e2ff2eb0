# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Locates the projected fields in lines that each contain one JSON object.

It accepts what Python's `json` accepts, up to a nesting depth of `MAX_DEPTH`.
"""

import cython
import numpy as np
from cython import Py_ssize_t, bint, p_char, p_int, p_uchar
from cython.cimports.libc.string import memcmp, strlen, strncmp

from streamscore._conversion.arrays import allocate_pooled_array
from streamscore._io.json.field_names import OTHER_CASE_RANK, FieldNames, parse_json
from streamscore._io.text_layout import JsonTokenType

ABSENT = cython.declare(cython.int, JsonTokenType.ABSENT)
NULL_TOKEN = cython.declare(cython.int, JsonTokenType.NULL)
INTEGER = cython.declare(cython.int, JsonTokenType.INTEGER)
FLOAT = cython.declare(cython.int, JsonTokenType.FLOAT)
STRING = cython.declare(cython.int, JsonTokenType.STRING)
ESCAPED_STRING = cython.declare(cython.int, JsonTokenType.ESCAPED_STRING)
BOOLEAN = cython.declare(cython.int, JsonTokenType.BOOLEAN)
ARRAY = cython.declare(cython.int, JsonTokenType.ARRAY)
OBJECT = cython.declare(cython.int, JsonTokenType.OBJECT)
DUPLICATE = cython.declare(cython.int, JsonTokenType.DUPLICATE)
OTHER_CASE = cython.declare(cython.int, JsonTokenType.OTHER_CASE)
MIN_OTHER_CASE_RANK = cython.declare(cython.int, OTHER_CASE_RANK)
MAX_DEPTH = cython.declare(Py_ssize_t, 900)
# A node is an index into `paths`: an object that required fields may be nested in.
ROOT_NODE, IGNORED_NODE = cython.declare(cython.int, 0), cython.declare(cython.int, -1)
IS_LITERAL_BYTE = cython.declare(cython.uchar[256])  # true for bytes that need no escape in a string
for _byte in range(256):
    IS_LITERAL_BYTE[_byte] = _byte >= 32 and _byte not in b'"\\'

# The quoted name at `start` in the text, within the node `parent`, and what it stands for. An empty slot has size 0.
NameEntry = cython.struct(
    start=cython.int, size=cython.int, parent=cython.int, field=cython.int, rank=cython.int, node=cython.int
)


def extract_fields(data: bytes, lines: cython.int[:, :], fields: FieldNames) -> np.ndarray:
    """Return (start offset, end offset, `JsonTokenType`) for each of `fields` in the lines before any invalid one.

    Each row of `lines` starts with a line's start and end offsets in `data`. The result has shape
    (valid line count, field count, 3).
    """
    scanner: JsonFieldScanner = JsonFieldScanner(data, fields)
    spans: cython.int[:, :, ::1] = allocate_pooled_array((len(lines), len(fields.names), 4), np.intc)
    row: Py_ssize_t = 0
    while True:
        with cython.nogil:
            while row < lines.shape[0]:
                scanner.row_spans = cython.address(spans[row, 0, 0])
                for field in range(spans.shape[1]):
                    spans[row, field, 0] = spans[row, field, 1] = spans[row, field, 2] = 0
                start: p_uchar = scanner.text + lines[row, 0]
                if start[0] != b"{":  # concatenated files may each have a byte-order mark
                    start = skip_literal(start, b"\xef\xbb\xbf")
                end: p_uchar = scanner.scan_object(start, ROOT_NODE, 0) if start and start[0] == b"{" else cython.NULL
                if end != scanner.text + lines[row, 1] or scanner.new_name_count:
                    break
                row += 1
        if not scanner.new_name_count:
            return np.asarray(spans)[:row, :, :3]
        scanner.resolve_new_names()  # and scan the line again


@cython.final
@cython.cclass
class JsonFieldScanner:
    """A recursive-descent scanner. Each `scan_` method returns a pointer past its value, or NULL on failure.

    No token can contain a line terminator, so scanning never continues into the next line. `FieldNames` resolves each
    distinct spelling of a name once, and a hash table with linear probing keeps the answer.
    """

    text: p_uchar
    fields: object
    paths: list  # type: ignore[type-arg]
    table_buffer: cython.int[:, ::1]
    table: cython.pointer[NameEntry]  # points into `table_buffer`
    slot_mask: cython.uint
    free_slot_count: Py_ssize_t  # until the table is half full
    new_slots: cython.int[::1]  # of the names that are not resolved yet
    new_name_count: Py_ssize_t
    row_spans: p_int  # per field: start offset, end offset, token, rank
    token: cython.int  # type of the last scanned value

    def __init__(self, data: bytes, fields: FieldNames) -> None:
        self.text, self.fields, self.paths = data, fields, [()]
        self.allocate_table(256)

    @cython.cfunc
    def allocate_table(self, slot_count: Py_ssize_t) -> None:
        self.table_buffer, self.new_slots = np.zeros((slot_count, 6), np.intc), np.zeros(slot_count, np.intc)
        self.table = cython.cast(cython.pointer[NameEntry], cython.address(self.table_buffer[0, 0]))
        self.slot_mask, self.free_slot_count, self.new_name_count = slot_count - 1, slot_count // 2, 0

    @cython.cfunc
    def resolve_new_names(self) -> None:
        if not self.free_slot_count:
            self.allocate_table(8 * len(self.new_slots))
        for i in range(self.new_name_count):
            entry: cython.pointer[NameEntry] = self.table + self.new_slots[i]
            path = (*self.paths[entry.parent], parse_json(self.text[entry.start : entry.start + entry.size]))
            entry.field, entry.rank, is_parent = self.fields.match_path(path)
            if is_parent:
                entry.node = len(self.paths)
                self.paths.append(path)
        self.new_name_count = 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def scan_object(self, cursor: p_uchar, parent: cython.int, depth: Py_ssize_t) -> p_uchar:
        cursor = skip_whitespace(cursor + 1)
        if cursor[0] == b"}":
            return cursor + 1
        while True:
            end: p_uchar = self.scan_string(cursor) if cursor[0] == b'"' else cython.NULL
            if not end:
                return cython.NULL
            entry: cython.pointer[NameEntry] = self.find_name(cursor, end - cursor, parent)
            cursor = skip_whitespace(end)
            if cursor[0] != b":":
                return cython.NULL
            cursor = skip_whitespace(cursor + 1)
            end = self.scan_value(cursor, entry.node if entry else IGNORED_NODE, depth)
            if not end:
                return cython.NULL
            if entry and entry.field >= 0:
                span: p_int = self.row_spans + 4 * entry.field
                if span[2] == ABSENT or entry.rank < span[3]:
                    span[0], span[1], span[3] = cursor - self.text, end - self.text, entry.rank
                    span[2] = self.token if entry.rank < MIN_OTHER_CASE_RANK else OTHER_CASE
                elif entry.rank == span[3]:
                    span[2] = DUPLICATE
            cursor = skip_whitespace(end)
            if cursor[0] != b",":
                return cursor + 1 if cursor[0] == b"}" else cython.NULL
            cursor = skip_whitespace(cursor + 1)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def scan_array(self, cursor: p_uchar, depth: Py_ssize_t) -> p_uchar:
        cursor = skip_whitespace(cursor + 1)
        if cursor[0] == b"]":
            return cursor + 1
        while True:
            cursor = self.scan_value(cursor, IGNORED_NODE, depth)
            if not cursor:
                return cython.NULL
            cursor = skip_whitespace(cursor)
            if cursor[0] != b",":
                return cursor + 1 if cursor[0] == b"]" else cython.NULL
            cursor = skip_whitespace(cursor + 1)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find_name(self, name: p_uchar, size: Py_ssize_t, parent: cython.int) -> cython.pointer[NameEntry]:
        """Return the entry of the quoted `name` in the node `parent`, or NULL if it is ignored or new."""
        if parent == IGNORED_NODE:
            return cython.NULL
        slot: cython.uint = parent
        for i in range(1, size - 1):
            slot = slot * 33 + name[i]
        slot = (slot * cython.cast(cython.uint, 0x2C1B3C6D) >> 8) & self.slot_mask
        while self.table[slot].size:
            entry: cython.pointer[NameEntry] = self.table + slot
            if entry.size == size and entry.parent == parent:
                known_name: p_uchar = self.text + entry.start
                if known_name[1] == name[1] and (size <= 3 or memcmp(known_name, name, size) == 0):
                    return entry
            slot = (slot + 1) & self.slot_mask
        if self.free_slot_count:
            self.table[slot] = NameEntry(name - self.text, size, parent, -1, 0, IGNORED_NODE)
            self.new_slots[self.new_name_count] = slot
            self.free_slot_count, self.new_name_count = self.free_slot_count - 1, self.new_name_count + 1
        return cython.NULL

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def scan_value(self, cursor: p_uchar, node: cython.int, depth: Py_ssize_t) -> p_uchar:
        if is_digit(cursor[cursor[0] == b"-"]):
            return self.scan_number(cursor)
        if cursor[0] == b'"':
            return self.scan_string(cursor)
        if cursor[0] in b"{[" and depth < MAX_DEPTH:
            is_object: bint = cursor[0] == b"{"
            cursor = self.scan_object(cursor, node, depth + 1) if is_object else self.scan_array(cursor, depth + 1)
            self.token = OBJECT if is_object else ARRAY
            return cursor
        if cursor[0] in b"tf":
            self.token = BOOLEAN
            return skip_literal(cursor, b"true") if cursor[0] == b"t" else skip_literal(cursor, b"false")
        if cursor[0] == b"n":
            self.token = NULL_TOKEN
            return skip_literal(cursor, b"null")
        self.token = FLOAT  # Python writes non-finite floats as NaN and Infinity
        if cursor[0] == b"N":
            return skip_literal(cursor, b"NaN")
        return skip_literal(cursor + (cursor[0] == b"-"), b"Infinity")

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def scan_number(self, start: p_uchar) -> p_uchar:
        cursor: p_uchar = start + (start[0] == b"-")
        cursor, self.token = cursor + 1 if cursor[0] == b"0" else skip_digits(cursor), INTEGER
        if cursor[0] == b"." and is_digit(cursor[1]):
            cursor, self.token = skip_digits(cursor + 1), FLOAT
        if cursor[0] in b"eE" and is_digit(cursor[1 + (cursor[1] in b"+-")]):
            cursor, self.token = skip_digits(cursor + 2), FLOAT
        return cursor

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def scan_string(self, cursor: p_uchar) -> p_uchar:
        self.token = STRING
        while True:
            cursor += 1
            while IS_LITERAL_BYTE[cursor[0]]:
                cursor += 1
            if cursor[0] != b"\\":
                return cursor + 1 if cursor[0] == b'"' else cython.NULL
            cursor, self.token = cursor + 1, ESCAPED_STRING
            if cursor[0] not in b'"\\/bfnrtu':
                return cython.NULL
            for i in range(1, 5 if cursor[0] == b"u" else 1):
                if not (is_digit(cursor[i]) or cursor[i] in b"abcdefABCDEF"):
                    return cython.NULL


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_digit(byte: cython.uchar) -> bint:
    return b"0" <= byte <= b"9"


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_digits(cursor: p_uchar) -> p_uchar:
    while is_digit(cursor[0]):
        cursor += 1
    return cursor


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_whitespace(cursor: p_uchar) -> p_uchar:
    while cursor[0] in b" \t":
        cursor += 1
    return cursor


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_literal(cursor: p_uchar, literal: cython.p_const_char) -> p_uchar:
    length: cython.size_t = strlen(literal)
    return cursor + length if strncmp(cython.cast(p_char, cursor), literal, length) == 0 else cython.NULL

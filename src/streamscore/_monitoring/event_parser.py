# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Parses one line of a log, in JSON or CSV, as a prediction, a label or both, and adds that to a monitor."""

import csv
import json
from typing import Any, NamedTuple

import cython
import orjson
from cython import Py_ssize_t

from streamscore._conversion.column_names import normalize_name, truncate_repr
from streamscore._conversion.null_tokens import NULL_TOKENS
from streamscore._conversion.text_keys import normalize_text_key
from streamscore._monitoring.log_reader import MAX_LINE_BYTES

_DELIMITERS = ",;\t|"
_MAX_CACHED_LAYOUTS = 256


class EventFields(NamedTuple):
    """The names of the fields of an event."""

    id: tuple[str, ...]
    by: tuple[str, ...]
    pred: tuple[str, ...]
    true: str
    time: str
    weight: str | None


@cython.final
@cython.cclass
class EventParser:
    header = cython.declare(str, visibility="readonly")  # the last CSV header line, or None
    columns: tuple[str, ...]
    delimiter: str
    monitor: object
    names: tuple[str, ...]  # the id, the keys, the predictions, the label, the time and the weight
    key_start: Py_ssize_t
    pred_start: Py_ssize_t
    label_index: Py_ssize_t
    has_nested_names: cython.bint
    layouts: dict[tuple[str, ...], list[str | None]]  # for the fields of a record, the one that matches each name

    def __init__(self, monitor: Any, fields: EventFields, header: str | None) -> None:
        self.monitor, self.layouts = monitor, {}
        self.names = (*fields.id, *fields.by, *fields.pred, fields.true, fields.time, fields.weight or "")
        self.key_start, self.pred_start = len(fields.id), len(fields.id) + len(fields.by)
        self.label_index, self.has_nested_names = len(self.names) - 3, "." in "".join(self.names)
        if header is not None:
            self.try_read_header(header)

    def add_line(self, line: bytes) -> None:
        """Add the event in `line`, unless it is blank or a header. Raise `ValueError` if it is malformed."""
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(f"the line is longer than {MAX_LINE_BYTES >> 20} MiB")
        line = line if line.startswith(b"{") else line.removeprefix(b"\xef\xbb\xbf").strip(b" \r\0")
        if line.startswith(b"{"):
            self.add_event(self.parse_json(line))
        elif line.strip(_DELIMITERS.encode()) and not self.try_read_header(line.decode()):
            self.add_event(self.parse_csv(line.decode()))

    @cython.cfunc
    def add_event(self, values: list[Any]) -> object:
        names, label_index = self.names, self.label_index
        row_id, label = parse_key(values[: self.key_start]), parse_number(values[label_index], names[label_index])
        predictions = [parse_number(values[index], names[index]) for index in range(self.pred_start, label_index)]
        if predictions.count(None) < len(predictions):
            y_pred, time = predictions[0] if len(predictions) == 1 else predictions, values[label_index + 1]
            weight = parse_number(values[label_index + 2], names[label_index + 2]) if names[label_index + 2] else 1.0
            if self.key_start < self.pred_start:
                key = parse_key(values[self.key_start : self.pred_start])
                self.monitor.add_prediction(row_id, y_pred, weight, t=time, key=key)
            else:
                self.monitor.add_prediction(row_id, y_pred, weight, t=time)
        elif label is None and self.monitor._plan.settings.missing != "skip":
            expected = f"{names[self.pred_start]!r} nor {names[label_index]!r}"
            raise ValueError(f"the event has neither {expected}; --skip-missing ignores such lines")
        return None if label is None else self.monitor.add_label(row_id, label)

    @cython.cfunc
    def parse_json(self, line: bytes) -> list[Any]:
        try:
            values: list[Any] = self.select_values(orjson.loads(line))
            if float not in [type(values[index]) for index in range(self.key_start)]:
                return values
        except orjson.JSONDecodeError:
            pass
        try:  # unlike orjson, this reads NaN and keeps all the digits of a long id
            return self.select_values(json.loads(line))
        except json.JSONDecodeError as error:
            raise ValueError(f"the line is not valid JSON ({error.msg} at column {error.pos + 1})") from None
        except RecursionError:
            raise ValueError("the line is nested too deeply") from None

    @cython.cfunc
    def try_read_header(self, line: str) -> cython.bint:
        """Take `line` as the CSV header, if it has a column with the name of the id."""
        if normalize_name(self.names[0]) not in line.casefold():
            return False
        delimiter: str = max(_DELIMITERS, key=line.count)
        columns = split_line(line, delimiter)
        if len(columns) < 2 or normalize_name(self.names[0]) not in map(normalize_name, columns):
            return False
        self.header, self.columns, self.delimiter = line, columns, delimiter
        return True

    @cython.cfunc
    def parse_csv(self, line: str) -> list[Any]:
        if self.header is None:
            raise ValueError(f"the line is neither a JSON object nor a CSV header with the column {self.names[0]!r}")
        values = split_line(line, self.delimiter)
        if len(values) != len(self.columns):
            raise ValueError(f"the row has {len(values)} field(s), but the header has {len(self.columns)}")
        return self.select_values(dict(zip(self.columns, values, strict=True)))

    @cython.cfunc
    def select_values(self, record: dict[Any, Any]) -> list[Any]:
        """Return the value of each of `names`, or None where it is absent. A dotted name may be a nested field."""
        available = tuple(record)
        layout: Any = self.layouts.get(available)
        if layout is None:
            if len(self.layouts) == _MAX_CACHED_LAYOUTS:
                self.layouts.clear()
            layout = self.layouts[available] = match_names(self.names, available)
        values = [record.get(name) for name in layout]
        for index in range(len(values) if self.has_nested_names else 0):
            if layout[index] is None:
                values[index] = get_nested_value(record, self.names[index])
        return values


def match_names(names: tuple[str, ...], available: tuple[str, ...]) -> list[str | None]:
    by_normalized_name = {normalize_name(name): name for name in available if name.strip()}
    return [name if name and name in available else by_normalized_name.get(normalize_name(name)) for name in names]


def get_nested_value(value: Any, dotted_name: str) -> Any:
    for name in dotted_name.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def split_line(line: str, delimiter: str) -> tuple[str, ...]:
    try:
        return tuple(next(csv.reader([line], delimiter=delimiter, strict=True)))
    except csv.Error as error:
        raise ValueError(f"the line is not valid CSV ({error})") from None


@cython.cfunc
def parse_number(value: Any, name: str) -> Any:
    """Return text as a number, NaN and the null tokens as None, and any other value as it is."""
    if not isinstance(value, str):
        return value if value is None or value == value else None
    if value.strip().lower() in NULL_TOKENS:
        return None
    try:
        return float(value.replace("_", "?"))  # Python would ignore an underscore
    except ValueError:
        raise ValueError(f"{name!r} is text, not a number with a decimal point ({truncate_repr(value)})") from None


@cython.cfunc
def parse_key(values: list[Any]) -> Any:
    """Return an id or a key, which is a tuple if it has several columns. Text is normalized as in any file."""
    keys = [normalize_text_key(value) if isinstance(value, str) else value for value in values]
    if isinstance(keys[0], list):
        raise ValueError(f"an id or a key must be a number or a string, not a list ({truncate_repr(str(keys[0]))})")
    return keys[0] if len(keys) == 1 else tuple(keys)

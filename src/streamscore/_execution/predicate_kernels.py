"""Evaluates filter predicates on columns."""

import contextlib
import decimal
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Array, Booleans, build_array_in_parallel
from streamscore._conversion.column_names import truncate_repr
from streamscore._conversion.containers import has_attribute_cached
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import ConstantColumn, NormalizedStringColumn, convert_column
from streamscore._conversion.keys import KeyType, canonicalize_key
from streamscore._conversion.operands import (
    DAY_AND_MONTH_PATTERN,
    NUMBER_PATTERN,
    KeyOperand,
    TextOperand,
    TimeOperand,
    has_other_spellings,
)
from streamscore._conversion.predicates import ORDERING_OPERATORS, Predicate
from streamscore._conversion.timestamp_columns import TimestampColumn, read_timestamps
from streamscore._conversion.timestamp_parsing import MIXED_ZONES, NAIVE_ZONE, NANOSECONDS, parse_timestamp
from streamscore._execution.column_ops import take_rows
from streamscore._execution.distinct_values import list_values
from streamscore._execution.number_kernels import compare_numbers
from streamscore._groupby.key_axis import KeyAxis, get_text_array
from streamscore._groupby.string_array import StringArray

_MAX_COMPARED_TEXTS = 4  # above which it is faster to encode the column once


def evaluate_predicate(
    condition: Predicate, column: Any, parsed: Array | None = None, time_format: str | None = None
) -> Booleans:
    """Return a mask of the rows of `column` that satisfy `condition`.

    Null equals only the empty value and fails every ordering comparison. `parsed` is `column` as numbers, with NaN for
    null, if it was also read as a numeric column.
    """
    is_tensor = parsed is not None and has_attribute_cached(column.__class__, "detach")  # it may require gradients
    column, operands = convert_column(parsed if is_tensor else column), condition.operands
    if isinstance(column, ConstantColumn):
        return np.repeat(evaluate_predicate(condition, [column.key], None, time_format), len(column))
    masks = []
    if numbers := [operand for operand in operands if isinstance(operand, decimal.Decimal)]:
        masks.append(compare_numbers(condition, numbers, column, parsed))
    if times := [operand for operand in operands if isinstance(operand, TimeOperand)]:
        masks.append(_compare_timestamps(condition, times, column, time_format))
    if texts := [operand for operand in operands if isinstance(operand, TextOperand | KeyOperand)]:
        is_ordering = condition.operator in ORDERING_OPERATORS
        masks.append(_order_texts(condition, column) if is_ordering else _match_texts(texts, column, parsed))
    mask: Booleans = functools.reduce(np.logical_or, masks)
    return ~mask if condition.is_negated else mask


def evaluate_ranges(condition: Predicate, time_format: str | None, minima: Any, maxima: Any) -> Booleans:
    """Return false for each range of values that cannot satisfy `condition`. See `RangeFilter` for the arguments."""
    may_match = np.ones(len(minima), bool)
    if condition.is_negated:
        return may_match
    if isinstance(minima, tuple):
        texts = None if condition.operator in ORDERING_OPERATORS else _get_exact_texts(condition.operands)
        ranges = zip(minima, maxima, strict=True)
        return np.array([any(low <= text <= high for text in texts) for low, high in ranges]) if texts else may_match
    operand_type = TimeOperand if pa.types.is_temporal(minima.type) else decimal.Decimal
    if not all(isinstance(operand, operand_type) for operand in condition.operands):
        return may_match

    def compare_bounds(sign: str, operand: Any) -> Booleans:
        comparison, bounds = condition._replace(operator=sign), convert_column(minima if "<" in sign else maxima)
        if isinstance(operand, TimeOperand):
            return _compare_timestamps(comparison, [operand], bounds, time_format)
        return compare_numbers(comparison, [operand], bounds, None)

    signs = [condition.operator] if condition.operator in ORDERING_OPERATORS else ["<=", ">="]
    with contextlib.suppress(ValueError):  # the rows then raise it, with their location
        masks = [[compare_bounds(sign, operand) for sign in signs] for operand in condition.operands]
        may_match = np.all(masks, axis=1).any(axis=0)
    return may_match


def _get_exact_texts(operands: Sequence[object]) -> list[bytes] | None:
    """Return the UTF-8 bytes of `operands` if each matches only the text with the same bytes, or else None."""
    texts = [operand.text if isinstance(operand, TextOperand | KeyOperand) else None for operand in operands]
    exact_texts = [text.encode() for text in texts if text and text.isprintable() and not has_other_spellings(text)]
    return exact_texts if len(exact_texts) == len(texts) else None


def _match_texts(operands: Sequence[TextOperand | KeyOperand], column: Any, parsed: Array | None) -> Booleans:
    is_raw_text = get_text_array(column) is column and parsed is None
    if is_raw_text and len(operands) <= _MAX_COMPARED_TEXTS and (exact_texts := _get_exact_texts(operands)):
        return functools.reduce(np.logical_or, [_compare_text(column, text) for text in exact_texts])
    keys: set[str | None] = set()
    spellings: set[str] = set()  # texts that must match exactly, unlike other texts of the same key
    for operand in operands:
        if isinstance(operand, KeyOperand):
            keys.add(operand.text)
        elif not (text := _get_normalizer(column)(operand.text)):
            keys |= {None, ""}
        elif operand.is_quoted and has_other_spellings(text):
            spellings.add(text)
        else:
            keys.add(text)
    if parsed is not None and keys == {None, ""} and not spellings:
        return np.asarray(np.isnan(parsed))
    axis = KeyAxis()
    codes = axis.encode_column(column)

    def match_keys(candidates: set[str | None] | set[str]) -> Booleans:
        encoded_keys = [encoded_key for encoded_key in map(axis.find_key, candidates) if encoded_key is not None]
        return codes.gather_rows(np.isin(codes.encoded_keys[:, 0], np.array(encoded_keys, np.int64)))

    mask = match_keys(keys)
    if spellings and len(rows := np.flatnonzero(match_keys(spellings))):
        values, indices = list_values(take_rows(column, rows))
        mask[rows] |= np.array([not isinstance(value, str) or value in spellings for value in values]).take(indices)
    return mask if parsed is None else np.where(np.isnan(parsed), None in keys, mask)  # null tokens are null here


def _compare_text(column: pa.ChunkedArray, text: bytes) -> Booleans:
    def fill_rows(rows: slice, out: Booleans) -> None:
        for chunk in column[rows].chunks:
            StringArray(chunk).match_text(text, out)
            out = out[len(chunk) :]

    return build_array_in_parallel((len(column),), bool, fill_rows)


def _get_normalizer(column: Any) -> Callable[[str], str | None]:
    return column.normalize if isinstance(column, NormalizedStringColumn) else str


def _order_texts(condition: Predicate, column: Any) -> Booleans:
    """Compare by code points. A value that is not text has the text of its group key."""
    (operand,), (values, indices) = condition.operands, list_values(column)
    keys = list(map(canonicalize_key, values))
    if any(key_type & (KeyType.DATETIME | KeyType.INSTANT) for _, key_type in keys):
        raise ValueError(
            f"the filter {truncate_repr(str(condition))} compares text, but {condition.column!r} holds timestamps; "
            "remove the quotes to compare times"
        )
    texts = (key.decode(errors="replace") if isinstance(key, bytes) else key for key, _ in keys)
    compare, bound = ORDERING_OPERATORS[condition.operator], getattr(operand, "text", "")
    return np.array([text not in (None, "") and compare(str(text), bound) for text in texts], bool).take(indices)


def _compare_timestamps(
    condition: Predicate, operands: Sequence[TimeOperand], column: Any, time_format: str | None
) -> Booleans:
    sign = condition.operator
    try:
        timestamps = _read_timestamps(column, time_format, is_strict=sign in ORDERING_OPERATORS)
    except BadRow as error:
        raise error.replace(field=condition.column) from None
    mask = np.zeros(len(timestamps), bool)
    if timestamps.zone is None:
        return mask
    ticks, tick_ns = timestamps.ticks, 10**9 // timestamps.ticks_per_second
    for operand in operands:
        resolved = _resolve_zone(condition, operand, timestamps.zone)
        start, stop = -(-resolved.start // tick_ns), -(-resolved.stop // tick_ns)  # rounded up
        if sign in ("<", "<="):
            mask |= ticks < (start if sign == "<" else stop)
        elif sign in (">", ">="):
            mask |= ticks >= (stop if sign == ">" else start)
        else:
            mask |= (ticks >= start) & (ticks < stop)
    return mask if timestamps.missing is None else mask & ~timestamps.missing


def _resolve_zone(condition: Predicate, operand: TimeOperand, column_zone: str) -> TimeOperand:
    """Return `operand` on the time scale of a column in `column_zone`."""
    subject = f"the times in {condition.column!r} have"
    if column_zone == NAIVE_ZONE and operand.has_offset:
        raise ValueError(f"{subject} no time zone, so the filter {condition} can have none")
    if column_zone == NAIVE_ZONE or operand.has_offset:
        return operand
    if operand.zone is None and (column_zone == MIXED_ZONES or column_zone[0] in "+-"):  # offsets differ between rows
        raise ValueError(f"{subject} offsets, so the filter {condition} needs one too, or else tz= (--tz)")
    return operand.resolve_zone(operand.zone or column_zone)


def _read_timestamps(column: Any, time_format: str | None, is_strict: bool) -> TimestampColumn:
    """Read `column` with nanoseconds where they fit. Unless `is_strict`, text that is no timestamp is missing."""
    with contextlib.suppress(BadRow):
        return read_timestamps(column, time_format, resolution=NANOSECONDS)
    try:
        return read_timestamps(column, time_format)
    except BadRow:
        if is_strict:
            raise
    values, indices = list_values(column)
    values = [value if _is_timestamp_like(value, time_format) else None for value in values]
    if time_format and "%" in time_format and all(_is_timestamp(value, None) for value in values):
        time_format = None  # the pattern is meant for another filter column
    try:
        return _read_timestamps(values, time_format, is_strict=True)[indices]
    except BadRow as error:
        raise error.replace(row=int((indices == error.row).argmax())) from None


def _is_timestamp_like(value: object, time_format: str | None) -> bool:
    """Return false for text such as `unknown`. Text such as 03/04/2026 must raise instead of matching nothing."""
    if not isinstance(value, str) or _is_timestamp(value, time_format) or _is_timestamp(value, None):
        return True
    return bool(NUMBER_PATTERN.fullmatch(value) or DAY_AND_MONTH_PATTERN.match(value))


def _is_timestamp(value: object, time_format: str | None) -> bool:
    with contextlib.suppress(ValueError):
        parse_timestamp(value, time_format)
        return True
    return False

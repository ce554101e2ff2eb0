"""Proves that filters are disjoint, without knowing the types of their columns.

A domain maps every value to one point on an ordered axis, such as its number or its key. For each column and domain, a
filter yields intervals that contain the points of all the values that pass it. Two filters are disjoint if their
intervals on some axis are.
"""

import decimal
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamscore._conversion.keys import normalize_key_text
from streamscore._conversion.operands import (
    NUMBER_PATTERN,
    KeyOperand,
    Operand,
    TextOperand,
    TimeOperand,
    has_other_spellings,
    parse_time_operand,
)
from streamscore._conversion.predicates import ORDERING_OPERATORS, Predicate
from streamscore._conversion.text_keys import normalize_text_key

# A position on an axis: (segment,) starts a segment, and (segment, value, 0 or 1) is just below or above `value`.
Position = tuple[Any, ...]
Interval = tuple[Position, Position]  # half-open, and within one segment unless it comes from a complement
Dimension = tuple[str, str]  # a column and a domain

_MAIN, _ZONED = 1, 2  # segments; only the domain "instant" uses the second
_UNDEFINED: Interval = ((0,), (1,))  # the segment of the values that are not in the domain, such as null
_AXIS_START, _AXIS_STOP = (0,), (3,)
_MAX_UTC_OFFSET_NS = 16 * 3600 * 10**9  # of any zone, including historical ones
_NO_NUMBER = re.compile(r"(?!.*inf)(\D*|.*[a-df-z].*)", re.IGNORECASE | re.DOTALL)  # in any number format
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{2,3})*\.\d{3}")  # 1.200 is 1200 in a file with decimal commas


class _Image(NamedTuple):
    """Intervals that contain the values that equal an operand. If `is_exact`, they contain no other value."""

    intervals: list[Interval]
    is_exact: bool = False


class FilterExtent(NamedTuple):
    predicates: tuple[Predicate, ...]
    intervals: Mapping[Dimension, list[Interval]]  # sorted and disjoint; an absent dimension is unconstrained


def are_disjoint(first: str, second: str) -> bool:
    """Return true if no row can pass both filters. `first` and `second` hold one predicate per line."""
    left, right = compute_extent(first), compute_extent(second)
    shared_dimensions = left.intervals.keys() & right.intervals.keys()
    if any(
        not _intersect_intervals(left.intervals[dimension], right.intervals[dimension])
        for dimension in shared_dimensions
    ):
        return True
    return any(_is_negation_of(a, b) or _is_negation_of(b, a) for a in left.predicates for b in right.predicates)


def _is_negation_of(negation: Predicate, equality: Predicate) -> bool:
    """Return whether `negation` lists every operand of `equality`."""
    if not negation.is_negated or equality.operator not in ("=", "==="):
        return False
    return negation.column.strip() == equality.column.strip() and set(equality.operands) <= set(negation.operands)


@functools.lru_cache(maxsize=1024)
def compute_extent(where: str) -> FilterExtent:
    predicates = tuple(map(Predicate.parse, where.split("\n"))) if where else ()
    extent: dict[Dimension, list[Interval]] = {}
    for predicate in predicates:
        for domain, intervals in _iter_constraints(predicate):
            dimension = predicate.column.strip(), domain  # a table may have both `g` and `G`
            extent[dimension] = _intersect_intervals(extent[dimension], intervals) if dimension in extent else intervals
    return FilterExtent(predicates, extent)


def _iter_constraints(predicate: Predicate) -> Iterator[tuple[str, list[Interval]]]:
    operands = predicate.operands
    is_ordering = predicate.operator in ORDERING_OPERATORS
    if is_ordering and isinstance(operands[0], TextOperand):
        yield "text order", [_extend_interval(_create_point(operands[0].text), predicate.operator)]
        return
    for domain, compute_image in _DOMAINS.items():
        images = list(map(compute_image, operands))
        if predicate.is_negated:
            if excluded := [interval for image in images if image and image.is_exact for interval in image.intervals]:
                yield domain, _complement_intervals(_unite_intervals(excluded))
        elif None not in images:
            intervals = [interval for image in images if image for interval in image.intervals]
            yield (
                domain,
                _unite_intervals(
                    [_extend_interval(item, predicate.operator) for item in intervals] if is_ordering else intervals
                ),
            )


def _compute_key_image(operand: Operand) -> _Image | None:
    """The domain of group keys."""
    if not isinstance(operand, TextOperand | KeyOperand):
        return None
    keys = _list_keys(operand)
    is_exact = isinstance(operand, KeyOperand) or not operand.text
    if isinstance(operand, TextOperand) and len(keys) == 1:
        is_exact = not (operand.is_quoted and has_other_spellings(operand.text))
    return _Image([_UNDEFINED if key is None else _create_point(key) for key in keys], is_exact)


def _compute_number_image(operand: Operand) -> _Image | None:
    """The domain of exact numbers."""
    if isinstance(operand, decimal.Decimal):
        return _Image([_create_point(operand)], True)
    if isinstance(operand, TimeOperand):  # a number may be an epoch time
        return None
    intervals = []
    for key in _list_keys(operand):
        if key is None or _NO_NUMBER.fullmatch(key):
            intervals.append(_UNDEFINED)
        elif NUMBER_PATTERN.fullmatch(key) and not _GROUPED_NUMBER.fullmatch(key):
            intervals += map(_create_point, _list_spelled_numbers(key))
        else:
            return None
    return _Image(intervals)


def _list_spelled_numbers(key: str) -> set[decimal.Decimal]:
    """Return the number `key`, and the shortest spelling of each float that has this key."""
    number = decimal.Decimal(key)
    with np.errstate(over="ignore"):
        floats = [float_type(float(number)) for float_type in (np.float16, np.float32, np.float64)]
    return {number, *(decimal.Decimal(np.format_float_scientific(item)) for item in floats if float(item) == number)}


def _compute_time_image(compute: Callable[[TimeOperand], _Image | None], operand: Operand) -> _Image | None:
    """Apply `compute` to `operand`, or to the timestamp that it spells."""
    if isinstance(operand, TimeOperand):
        return compute(operand)
    if isinstance(operand, decimal.Decimal):
        return None
    intervals = []
    for key in _list_keys(operand):
        if key is None or not re.search(r"\d", key):
            intervals.append(_UNDEFINED)
        elif "[" not in key and (time := parse_time_operand(key)) and (image := compute(time.get_start_point())):
            intervals += image.intervals
        else:
            return None
    return _Image(intervals)


def _compute_local_time_image(operand: TimeOperand) -> _Image | None:
    """The domain of local times, each in the zone of its own column."""
    return None if operand.has_offset or operand.zone else _Image([_create_time_range(_MAIN, operand)], True)


def _compute_instant_image(operand: TimeOperand) -> _Image:
    """The domain in which a naive timestamp is its local time, and a zoned one is its instant."""
    if operand.has_offset:  # it cannot be compared with a naive timestamp
        return _Image([_create_time_range(_ZONED, operand)], True)
    if operand.zone:
        instants = operand.resolve_zone(operand.zone)
    else:
        instants = TimeOperand(operand.start - _MAX_UTC_OFFSET_NS, operand.stop + _MAX_UTC_OFFSET_NS, True)
    return _Image([_create_time_range(_MAIN, operand), _create_time_range(_ZONED, instants)], bool(operand.zone))


_DOMAINS: dict[str, Callable[[Operand], _Image | None]] = {
    "key": _compute_key_image,
    "number": _compute_number_image,
    "local time": functools.partial(_compute_time_image, _compute_local_time_image),
    "instant": functools.partial(_compute_time_image, _compute_instant_image),
}


def _list_keys(operand: TextOperand | KeyOperand) -> set[str | None]:
    """Return the normalized keys of the values that may equal `operand`. Text files normalize it first."""
    texts = {operand.text}
    if isinstance(operand, TextOperand):
        texts.add(normalize_text_key(operand.text))
        texts.update([""] if None in texts else [])
    return {None if text is None else str(normalize_key_text(text)) for text in texts}


def _create_point(value: object) -> Interval:
    return (_MAIN, value, 0), (_MAIN, value, 1)


def _create_time_range(segment: int, operand: TimeOperand) -> Interval:
    return (segment, operand.start, 0), (segment, operand.stop, 0)


def _extend_interval(interval: Interval, sign: str) -> Interval:
    """Return the positions in the segment of `interval` that have the relation `sign` to some point of it."""
    (start, stop), segment = interval, interval[0][0]
    if isinstance(start[1], int):  # nanoseconds; a local time in an unknown zone is a range of instants
        first, last = start[1], stop[1] - 1
        start, stop = (segment, last if sign == "<" else first, 0), (segment, (first if sign == ">" else last) + 1, 0)
    if sign in ("<", "<="):
        return (segment,), start if sign == "<" else stop
    return stop if sign == ">" else start, (segment + 1,)


def _unite_intervals(intervals: list[Interval]) -> list[Interval]:
    united: list[Interval] = []
    for start, stop in sorted(intervals):
        if united and start <= united[-1][1]:
            united[-1] = united[-1][0], max(united[-1][1], stop)
        elif start < stop:
            united.append((start, stop))
    return united


def _complement_intervals(intervals: list[Interval]) -> list[Interval]:
    positions = [_AXIS_START, *(position for interval in intervals for position in interval), _AXIS_STOP]
    return [(start, stop) for start, stop in zip(positions[::2], positions[1::2], strict=True) if start < stop]


def _intersect_intervals(first: list[Interval], second: list[Interval]) -> list[Interval]:
    return _complement_intervals(_unite_intervals(_complement_intervals(first) + _complement_intervals(second)))

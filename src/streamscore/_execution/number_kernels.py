"""Compares a column with numbers exactly, in the column's own type.

The number of a float is its shortest decimal spelling, which is what a text file would hold: float32 0.1 equals 0.1.
"""

import contextlib
import decimal
import functools
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Array, Booleans, concatenate_arrays, to_arrow, unpack_validity_bitmap
from streamscore._conversion.column_names import truncate_repr
from streamscore._conversion.containers import from_arrow
from streamscore._conversion.csv_column import CsvColumn
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import CategoricalColumn, NormalizedStringColumn, convert_column
from streamscore._conversion.keys import KeyType, canonicalize_key
from streamscore._conversion.null_tokens import NULL_TOKENS
from streamscore._conversion.operands import NUMBER_PATTERN
from streamscore._conversion.predicates import ORDERING_OPERATORS, Predicate
from streamscore._execution.column_ops import take_rows
from streamscore._execution.distinct_values import STRING_TYPES, list_values
from streamscore._groupby.key_axis import KeyAxis, parse_integer_column
from streamscore._io.csv import number_format

# The outcome for a row is 0 or 1 as in a mask, or one of these errors.
_NOT_A_NUMBER, _AMBIGUOUS = 2, 3
_ARROW_FUNCTIONS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_MAX_INTEGER = Decimal("1e80")  # above every integer and every unscaled Arrow decimal
_EXACT_CONTEXT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_MAX_SCALAR_STRINGS = 4096  # distinct strings that take less time to parse than `pyarrow.compute` takes to import
_NAN = Decimal("nan")

_TextParser = Callable[[str], Sequence[Decimal]]  # returns each possible value of a text, or NaN for a null token


class _Comparison(NamedTuple):
    """An ordering comparison with one number, or equality with any of several."""

    sign: str
    numbers: tuple[Decimal, ...]

    def evaluate_number(self, number: Decimal) -> bool:
        if number.is_nan():
            return False
        return number in self.numbers if self.sign == "=" else ORDERING_OPERATORS[self.sign](number, self.numbers[0])

    def round_to_integers(self, scale: int = 0) -> list[int]:
        """Return the operands of the equivalent comparison of integers, in units of `10**-scale`."""
        scaled = [
            max(min(number.scaleb(scale, _EXACT_CONTEXT), _MAX_INTEGER), -_MAX_INTEGER) for number in self.numbers
        ]
        if self.sign == "=":
            return [int(number) for number in scaled if number == int(number)]
        return [math.ceil(scaled[0]) if self.sign in ("<", ">=") else math.floor(scaled[0])]


def compare_numbers(condition: Predicate, numbers: Sequence[Decimal], column: Any, parsed: Array | None) -> Booleans:
    """Return a mask of the rows of `column` that equal any of `numbers`, or that satisfy an ordering `condition`.

    `parsed` is `column` as floats, if its reader has already parsed and validated it.
    """
    comparison = _Comparison(condition.operator if condition.operator in ORDERING_OPERATORS else "=", tuple(numbers))
    may_be_text = isinstance(column, NormalizedStringColumn | pa.ChunkedArray)
    if may_be_text and (integers := parse_integer_column(column)) is not None:
        return _compare_array(comparison, integers)
    if parsed is not None and isinstance(column, NormalizedStringColumn):
        mask, tied_rows = _compare_rounded(comparison, parsed)
        if len(tied_rows):
            parse_text = functools.partial(_parse_field, getattr(column, "decimal", None), ".,")
            mask[tied_rows] = _compare_column(comparison, take_rows(column.column, tied_rows), parse_text)
        return mask
    if isinstance(column, list) and set(map(type, column)) <= {float, type(None)}:
        return _compare_array(comparison, np.array(column, np.float64))
    if isinstance(column, CsvColumn):
        outcomes = _compare_fields(comparison, column)
    else:
        outcomes = _compare_column(comparison, column, _parse_plain_text)
    if outcomes.dtype != bool and outcomes.max() > 1:
        row = int((outcomes > 1).argmax())
        value = truncate_repr(str(list_values(take_rows(column, np.array([row])))[0][0]))
        problem = "is not a number, as" if outcomes[row] == _NOT_A_NUMBER else "is ambiguous: pass --decimal, which"
        raise BadRow(condition.column, f"({value}) {problem} the filter {truncate_repr(str(condition))} needs", row)
    return outcomes.view(bool)


def _compare_fields(comparison: _Comparison, column: CsvColumn) -> Array:
    """Compare in the file's number format. If the numeric columns leave 1,250 ambiguous, `column` may settle it."""

    def compare(separators: str) -> Array:
        return _compare_column(comparison, column, functools.partial(_parse_field, column.decimal, separators))

    outcomes = compare(column.observed_decimal or ("" if column.delimiter == ";" else "."))
    if column.observed_decimal or _AMBIGUOUS not in outcomes:
        return outcomes
    evidence = {number_format.normalize_number(text or "", None)[1] for text in list_values(column)[0]}
    separators = [separator for separator in ".," if number_format.DECIMAL_EVIDENCE + separator in evidence]
    return compare(separators[0]) if len(separators) == 1 else outcomes


def _compare_column(comparison: _Comparison, column: Any, parse_text: _TextParser) -> Array:
    """Return the outcome for each row."""
    if isinstance(column, NormalizedStringColumn):
        return _compare_column(comparison, column.column, parse_text)
    if isinstance(column, CategoricalColumn):
        outcomes = _compare_column(comparison, convert_column(column.categories), parse_text)
        return np.append(outcomes, False).take(column.codes)
    if isinstance(column, pa.ChunkedArray):
        chunks = [_compare_arrow(comparison, chunk, parse_text) for chunk in column.chunks if len(chunk)]
        return concatenate_arrays(chunks or [np.empty(0, bool)])
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        return _compare_array(comparison, column)
    values = list(column)
    evaluate = functools.partial(_compare_value, comparison, parse_text)
    with contextlib.suppress(TypeError):  # a value is not hashable
        return np.fromiter(map(functools.lru_cache(1 << 16, typed=True)(evaluate), values), np.int8, len(values))
    return np.fromiter(map(evaluate, values), np.int8, len(values))


def _compare_array(comparison: _Comparison, values: Array) -> Booleans:
    """Compare integers or floats. NumPy needs no bitmap unpacked, and spares the import of `pyarrow.compute`."""
    sign = comparison.sign
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            nearest = [values.dtype.type(str(number)) for number in comparison.numbers]
        bounds = [bound for bound in nearest if comparison.evaluate_number(_convert_float(bound))]
        if sign != "=":  # only a value that equals the nearest float depends on the rounding
            sign, bounds = sign[0] + "=" * len(bounds), nearest
    else:
        bounds, limits = comparison.round_to_integers(), np.iinfo(values.dtype)
        bounds = [bound for bound in bounds if sign != "=" or limits.min <= bound <= limits.max]
    mask: Booleans
    if sign == "=":
        mask = values == bounds[0] if len(bounds) == 1 else np.isin(values, np.array(bounds, values.dtype))
    else:
        mask = ORDERING_OPERATORS[sign](values, bounds[0])
    return mask


def _compare_rounded(comparison: _Comparison, rounded: Array) -> tuple[Booleans, Array]:
    """Compare values that were rounded to float64. Also return the rows for which rounding may change the outcome."""
    is_tied = np.isin(rounded, [float(number) for number in comparison.numbers])
    return _compare_array(comparison, rounded), np.flatnonzero(is_tied)


def _compare_arrow(comparison: _Comparison, array: pa.Array, parse_text: _TextParser) -> Array:
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        outcomes = np.append(_compare_column(comparison, convert_column(array.dictionary), parse_text), False)
        indices = _get_values(array.indices)
        return outcomes.take(
            np.where(unpack_validity_bitmap(array), indices, np.intp(-1)) if array.null_count else indices
        )
    if pa.types.is_decimal(data_type):
        return _compare_decimals(comparison, array)
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        mask = _compare_array(comparison, _get_values(array))
        return mask & unpack_validity_bitmap(array) if array.null_count else mask
    if data_type not in STRING_TYPES:
        values, indices = list_values(array)
        return _compare_column(comparison, values, parse_text).take(indices)
    axis = KeyAxis()
    codes = axis.encode_column(convert_column(array))
    offsets, data = axis.dictionary.gather_strings(np.arange(axis.dictionary.count))
    strings = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
    return codes.gather_rows(_compare_strings(comparison, strings, parse_text))


def _get_values(array: pa.Array) -> Array:
    """Return the data buffer of a numeric `array`, in which the values at nulls are unspecified."""
    return from_arrow(pa.Array.from_buffers(array.type, len(array), [None, array.buffers()[1]], offset=array.offset))


def _compare_decimals(comparison: _Comparison, array: pa.Array) -> Booleans:
    import pyarrow.compute as pc

    precision, scale, sign = array.type.precision, array.type.scale, comparison.sign
    data_type = (pa.decimal128 if array.type.bit_width <= 128 else pa.decimal256)(precision, scale)
    # The limit is that of the storage, because DuckDB exports a 39-digit HUGEINT with a precision of 38.
    limit, bounds = 2 ** (data_type.bit_width - 1), comparison.round_to_integers(scale)
    in_range = [bound for bound in bounds if -limit <= bound < limit]
    data = b"".join(bound.to_bytes(data_type.byte_width, "little", signed=True) for bound in in_range)
    operands = pa.Array.from_buffers(data_type, len(in_range), [None, pa.py_buffer(data)])  # `pa.array` imports pandas
    if sign == "=":
        return _unpack_mask(pc.is_in(array.cast(data_type), value_set=operands))
    if not in_range:
        return _unpack_mask(array.is_valid()) & bool(ORDERING_OPERATORS[sign](0, bounds[0]))
    return _unpack_mask(pc.call_function(_ARROW_FUNCTIONS[sign], [array.cast(data_type), operands[0]]))


def _unpack_mask(mask: pa.Array) -> Booleans:
    """Convert an Arrow boolean array to NumPy, with false for null."""
    return np.asarray(from_arrow(mask.cast(pa.int8())) == 1)


def _compare_strings(comparison: _Comparison, strings: pa.Array, parse_text: _TextParser) -> Array:
    """Compare distinct `strings`. If there are many, Arrow settles all that are plain numbers far from the operands."""
    if len(strings) <= _MAX_SCALAR_STRINGS:
        return _compare_column(comparison, strings.to_pylist(), parse_text)
    import pyarrow.compute as pc

    has_point = list(parse_text("1.234")) == [Decimal("1.234")]  # it is not a thousands separator
    plain_pattern = r"^-?\d+(\.\d*)?$" if has_point else r"^-?\d+$"
    is_plain = _unpack_mask(pc.match_substring_regex(strings, plain_pattern))
    plain_rows, outcomes = np.flatnonzero(is_plain), np.zeros(len(strings), np.int8)
    rounded = from_arrow(strings.take(to_arrow(plain_rows)).cast(pa.float64()))
    outcomes[plain_rows], tied_rows = _compare_rounded(comparison, rounded)
    is_pending = ~is_plain
    if comparison.sign == "=":  # a finite number has no letter but the e of an exponent
        is_pending &= ~_unpack_mask(pc.match_substring_regex(strings, "[a-df-zA-DF-Z]"))
    rows = np.concatenate([np.flatnonzero(is_pending), plain_rows[tied_rows]])
    outcomes[rows] = _compare_column(comparison, strings.take(to_arrow(rows)).to_pylist(), parse_text)
    return outcomes


def _compare_value(comparison: _Comparison, parse_text: _TextParser, value: object) -> int:
    value = value.as_py() if hasattr(value, "as_py") else value
    key, key_type = canonicalize_key(value)
    if key is None:
        return False
    if isinstance(value, float | np.floating):
        numbers: Sequence[Decimal] = [_convert_float(value)]
    elif key_type in KeyType.INTEGER | KeyType.FLOAT | KeyType.DECIMAL and not isinstance(key, bytes):
        numbers = [Decimal(key)]
    else:
        numbers = parse_text(key.decode(errors="replace") if isinstance(key, bytes) else str(key))
    outcomes = set(map(comparison.evaluate_number, numbers))
    if not outcomes:
        return False if comparison.sign == "=" else _NOT_A_NUMBER
    return outcomes.pop() if len(outcomes) == 1 else _AMBIGUOUS


def _convert_float(value: "float | np.floating[Any]") -> Decimal:
    return Decimal(repr(value) if type(value) is float else np.format_float_scientific(value))


def _parse_plain_text(text: str) -> list[Decimal]:
    text = text.strip().lower()
    if text in NULL_TOKENS:
        return [_NAN]
    return [Decimal(text)] if NUMBER_PATTERN.fullmatch(text) or text.lstrip("+-") in ("inf", "infinity") else []


def _parse_field(known_decimal: str | None, assumed_decimals: str, text: str) -> list[Decimal]:
    """Parse a CSV field. One such as 1,250 has two values, unless its separator is among `assumed_decimals`."""
    literal, evidence = number_format.normalize_number(text, known_decimal)
    numbers = _parse_plain_text(literal or text)
    if evidence and evidence.startswith(number_format.AMBIGUOUS_EVIDENCE) and evidence[-1] not in assumed_decimals:
        numbers.append(numbers[0].scaleb(3, _EXACT_CONTEXT))
    return numbers

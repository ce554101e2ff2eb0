"""Reads a timestamp column. Each fast path matches the scalar parser exactly, or falls back to it."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamscore._conversion.arrays import Array, Booleans, Integers, to_arrow, unpack_validity_bitmap
from streamscore._conversion.containers import combine_chunks, from_arrow, is_scalar
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import (
    CategoricalColumn,
    Column,
    ConstantColumn,
    InternalColumn,
    convert_raw_column,
)
from streamscore._conversion.min_max import compute_min_max
from streamscore._conversion.time_intervals import MAX_TIMESTAMP_US, MIN_TIMESTAMP_US, SECOND, parse_time_zone
from streamscore._conversion.timestamp_parsing import (
    MICROSECONDS,
    MIXED_ZONES,
    NAIVE_ZONE,
    TICKS_PER_SECOND,
    UTC_FORMATS,
    Resolution,
    format_zone,
    get_date_order,
    infer_ticks_per_second,
    is_ambiguous_date_hour,
    make_zone_mismatch_error,
    parse_timestamp,
)
from streamscore._conversion.timestamp_text import DAY_FIRST

if TYPE_CHECKING:
    import pyarrow as pa

_UNITS = {ticks_per_second: unit for unit, ticks_per_second in TICKS_PER_SECOND.items()}
_OFFSET = re.compile(rb"(Z|[+-]\d\d(:?\d\d)?)$")
# Only with a time: dates alone repeat, so it is faster to parse each distinct one.
_PADDED_YEAR_LAST_DATE = r"^(\d\d)[-/.](\d\d)[-/.](\d{4}) "


@dataclasses.dataclass(frozen=True)
class TimestampColumn(InternalColumn):
    """Timestamps as `ticks` since the Unix epoch. A `missing` row holds the ticks of another row."""

    ticks: Integers
    ticks_per_second: int
    zone: str | None  # None if every row is missing
    missing: Booleans | None = None

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, rows: slice | Integers) -> "TimestampColumn":
        missing = None if self.missing is None else self.missing[rows]
        return TimestampColumn(self.ticks[rows], self.ticks_per_second, self.zone, missing)

    def to_datetime64(self) -> Array:
        return np.require(self.ticks, np.int64, ("C", "A")).view(f"M8[{_UNITS[self.ticks_per_second]}]")

    def to_microseconds(self) -> Integers:
        if self.ticks_per_second > SECOND:
            return self.ticks // (self.ticks_per_second // SECOND)
        return self.ticks * (SECOND // self.ticks_per_second)


def read_timestamps(
    column: object, time_format: str | None, weights: Array | None = None, resolution: Resolution = MICROSECONDS
) -> TimestampColumn:
    """Parse a non-empty timestamp column. Rows whose entry in `weights` is 0 are not parsed.

    `time_format` and `resolution` are as in `parse_timestamp`. A vectorized path keeps the unit of `column` instead,
    and checks only for the years 1 to 9999.
    """
    if is_scalar(column):
        raise ValueError(f"t must hold a timestamp for each row, not one {type(column).__name__}")
    column = convert_raw_column(column)
    if isinstance(column, np.ndarray) and column.ndim != 1:
        raise ValueError(f"t must be a sequence with one timestamp for each row, not of shape {column.shape}")
    if weights is None or weights.all():
        return _read_column(column, time_format, resolution)
    has_weight = weights != 0
    rows = np.flatnonzero(has_weight)
    if not len(rows):
        return TimestampColumn(np.zeros(len(column), np.int64), 1, None, ~has_weight)
    try:
        timestamps = _read_column(_take_rows(column, rows), time_format, resolution)
    except BadRow as error:
        raise error.replace(row=int(rows[error.row])) from None
    return timestamps[np.maximum(np.cumsum(has_weight) - 1, 0)]


def _take_rows(column: Column, rows: Integers) -> Column:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    if isinstance(column, ConstantColumn):
        return ConstantColumn(column.key, len(rows))
    if isinstance(column, CategoricalColumn):
        return column[rows]
    return column[rows] if isinstance(column, np.ndarray) else decode_arrow_column(column).take(to_arrow(rows))


def _read_column(column: Column, time_format: str | None, resolution: Resolution) -> TimestampColumn:
    if isinstance(column, ConstantColumn):
        return _parse_each_value([column.key], time_format, resolution)[np.zeros(len(column), np.intp)]
    if isinstance(column, CategoricalColumn):
        return _parse_dictionary([*column.categories, None], column.codes, time_format, resolution)
    if isinstance(column, list):
        return _parse_each_value(column, time_format, resolution)
    if not isinstance(column, np.ndarray):
        return _from_arrow(decode_arrow_column(column), time_format, resolution)
    if column.dtype.kind == "M":
        return _from_datetimes(column, NAIVE_ZONE, time_format)
    return _from_numbers(column, time_format) or _parse_each_value(column, time_format, resolution)


def _parse_each_value(values: Iterable[object], time_format: str | None, resolution: Resolution) -> TimestampColumn:
    ticks: list[int | None] = []
    zones: set[str] = set()
    for row, value in enumerate(values):
        try:
            parsed = parse_timestamp(value, time_format, resolution)
        except ValueError as error:
            raise BadRow("t", str(error), row) from None
        ticks.append(parsed and parsed[0])
        if parsed and parsed[1] not in zones:
            if zones and NAIVE_ZONE in (*zones, parsed[1]):
                raise make_zone_mismatch_error(parsed[1] != NAIVE_ZONE, row)
            zones.add(parsed[1])
    zone = MIXED_ZONES if len(zones) > 1 else next(iter(zones), None)
    missing = np.array([tick is None for tick in ticks])
    return _fill_missing(np.array([tick or 0 for tick in ticks], np.int64), resolution.ticks_per_second, zone, missing)


def _fill_missing(ticks: Integers, per_second: int, zone: str | None, missing: Booleans) -> TimestampColumn:
    if not missing.any():
        return TimestampColumn(ticks, per_second, zone)
    if missing.all():
        return TimestampColumn(np.zeros(len(ticks), np.int64), 1, None, missing)
    return TimestampColumn(np.where(missing, ticks[missing.argmin()], ticks), per_second, zone, missing)


def _parse_dictionary(
    values: Sequence[object], codes: Integers, time_format: str | None, resolution: Resolution
) -> TimestampColumn:
    """Parse a column whose row i is `values[codes[i]]`. Each referenced value is parsed once, in row order."""
    used_codes, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    order = first_rows.argsort()
    try:
        timestamps = _parse_each_value([values[code] for code in used_codes[order].tolist()], time_format, resolution)
    except BadRow as error:
        raise error.replace(row=int(first_rows[order[error.row]])) from None
    return timestamps[order.argsort()[inverse]]


def _from_datetimes(values: Array, zone: str, time_format: str | None) -> TimestampColumn:
    unit, multiplier = np.datetime_data(values.dtype)
    if unit not in TICKS_PER_SECOND or multiplier != 1 or not values.dtype.isnative:
        unit = unit if unit in TICKS_PER_SECOND else "s"
        values = values.astype(f"M8[{unit}]")
    zone = "UTC" if zone == NAIVE_ZONE and time_format in UTC_FORMATS else zone
    times = TimestampColumn(values.view(np.int64), TICKS_PER_SECOND[unit], zone)
    low, high = compute_min_max(times.ticks)
    if low == np.iinfo(np.int64).min:  # NaT
        times = _fill_missing(times.ticks, times.ticks_per_second, zone, np.isnat(values))
        low, high = compute_min_max(times.ticks)
    min_ticks, max_ticks = (us * times.ticks_per_second // SECOND for us in (MIN_TIMESTAMP_US, MAX_TIMESTAMP_US))
    if low < min_ticks or high > max_ticks:
        is_out_of_range = ((times.ticks < min_ticks) | (times.ticks > max_ticks)) & ~np.isnat(values)
        raise BadRow("t", MICROSECONDS.range_message, int(is_out_of_range.argmax()))
    return times


def _from_numbers(values: Array, time_format: str | None) -> TimestampColumn | None:
    """Convert epoch numbers, or return None unless all `values` are valid timestamps in the same unit."""
    if values.dtype.kind not in "if" or "%" in (time_format or ""):
        return None
    low, high = compute_min_max(values)
    per_second = infer_ticks_per_second(low, time_format)
    if per_second is None or per_second != infer_ticks_per_second(high, time_format):
        return None
    if is_ambiguous_date_hour(low, high, time_format):
        return None
    if not MIN_TIMESTAMP_US < low / per_second * SECOND <= high / per_second * SECOND < MAX_TIMESTAMP_US:
        return None
    if values.dtype.kind == "f":
        microseconds = np.floor(values.astype(np.float64) * (SECOND / per_second)).astype(np.int64)
        return TimestampColumn(microseconds, SECOND, "UTC")
    return TimestampColumn(values.astype(np.int64, copy=False), per_second, "UTC")


def decode_arrow_column(column: "pa.ChunkedArray") -> "pa.ChunkedArray":
    """Return `column` without dictionary encoding or string views, which many Arrow kernels do not support."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        value_type = _replace_view_type(column.type.value_type)
        return pa.chunked_array([chunk.dictionary.cast(value_type).take(chunk.indices) for chunk in column.chunks])
    return column if column.type == _replace_view_type(column.type) else column.cast(_replace_view_type(column.type))


def _replace_view_type(arrow_type: "pa.DataType") -> "pa.DataType":
    import pyarrow as pa

    return pa.large_string() if pa.types.is_string_view(arrow_type) else arrow_type


def _from_arrow(column: "pa.ChunkedArray", time_format: str | None, resolution: Resolution) -> TimestampColumn:
    import pyarrow as pa

    array, arrow_type = combine_chunks(column), column.type
    if array.null_count == len(array):
        return _read_column(ConstantColumn(None, len(array)), time_format, resolution)
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        zone = format_zone(parse_time_zone(arrow_type.tz)) if getattr(arrow_type, "tz", None) else NAIVE_ZONE
        return _from_datetimes(_to_datetime64(array), zone, time_format)
    times = None
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
        times = None if array.null_count else _from_numbers(from_arrow(array), time_format)
    elif arrow_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        text_type = pa.string() if arrow_type in (pa.string(), pa.binary()) else pa.large_string()
        with contextlib.suppress(ValueError):  # the scalar parser reports the invalid row
            times = _from_text(array.view(text_type), time_format)
        array = array.cast(pa.large_binary()) if times is None else array
    elif pa.types.is_nested(arrow_type):
        raise BadRow("t", f"must be a timestamp, not {arrow_type}", 0)
    if times is None:
        encoded = array.dictionary_encode("encode")
        times = _parse_dictionary(encoded.dictionary.to_pylist(), from_arrow(encoded.indices), time_format, resolution)
    return times


def _to_datetime64(array: "pa.Array") -> Array:
    """Convert Arrow timestamps or dates to datetime64, with NaT for null."""
    byte_width = array.type.byte_width
    ticks = np.frombuffer(array.buffers()[1], f"i{byte_width}", len(array), array.offset * byte_width)
    unit = getattr(array.type, "unit", "D" if byte_width == 4 else "ms")
    values = ticks.astype(np.int64, copy=False).view(f"M8[{unit}]")
    if not array.null_count:
        return values
    return np.where(unpack_validity_bitmap(array), values, np.array("NaT", values.dtype))


def _from_text(array: "pa.Array", time_format: str | None) -> TimestampColumn | None:
    """Parse strings with Arrow, or return None unless every row has the format of the first."""
    import pyarrow as pa

    text = array[0].as_py()
    first = parse_timestamp(text, time_format)
    if first is None or array.null_count or "%" in (time_format or ""):
        return None
    if (date_order := get_date_order(time_format)) and re.match(_PADDED_YEAR_LAST_DATE, text):
        import pyarrow.compute as pc

        replacement = r"\3-\2-\1 " if date_order == DAY_FIRST else r"\3-\1-\2 "
        array = pc.replace_substring_regex(array, _PADDED_YEAR_LAST_DATE, replacement, max_replacements=1)
        text = array[0].as_py()
    if text[4:5] != "-":
        return _from_numbers(from_arrow(array.cast(pa.float64() if "." in text else pa.int64())), time_format)
    offset = _OFFSET.search(text[10:].encode())
    for unit in ("us", "ns"):
        with contextlib.suppress(pa.ArrowInvalid):
            values = _to_datetime64(array.cast(pa.timestamp(unit, "UTC" if offset else None)))
            return _from_datetimes(values, _infer_zone(array, offset[0]) if offset else NAIVE_ZONE, time_format)
    return None


def _infer_zone(array: "pa.Array", first_offset: bytes) -> str:
    """Return the zone name of ISO timestamps that all have a UTC offset."""
    import pyarrow as pa
    import pyarrow.compute as pc

    offsets = {first_offset}
    if not pc.all(pc.ends_with(array, pattern=first_offset)).as_py():
        suffixes = pc.binary_slice(array.cast(pa.large_binary()), -len("+00:00")).unique().to_pylist()
        offsets = {match[0] for match in map(_OFFSET.search, suffixes) if match}
    zones = {match[1] for offset in offsets if (match := parse_timestamp(b"2000-01-01T00:00" + offset, None))}
    return MIXED_ZONES if len(zones) > 1 else zones.pop()

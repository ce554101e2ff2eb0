"""Stores the scale of each series, and looks it up by the key columns of a batch."""

import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._conversion.arrays import Booleans, Integers, allocate_pooled_array
from streamscore._conversion.errors import BadRow
from streamscore._conversion.forecasts import Scales
from streamscore._conversion.key_columns import convert_column
from streamscore._conversion.sort_keys import SortKeys, read_nullable_sort_keys
from streamscore._execution.expanding_scales import ExpandingScales, take_scales
from streamscore._groupby.group_codes import GroupCodes
from streamscore._groupby.hash_table import GroupHashTable, remap_codes
from streamscore._groupby.key_axis import KeyAxis


class BatchKeys(NamedTuple):
    """The keys of a batch, encoded on private axes. Row i has the key `encoded_keys[key_indices[i]]`."""

    axes: list[KeyAxis]
    encoded_keys: Integers
    key_indices: Integers

    @classmethod
    def from_columns(cls, columns: Sequence[object], row_count: int) -> "BatchKeys":
        if not columns:
            return cls([], np.empty((1, 0), np.int64), np.zeros(row_count, np.int32))
        axes = [KeyAxis() for _ in columns]
        column_codes = [axis.encode_column(convert_column(column)) for axis, column in zip(axes, columns, strict=True)]
        codes = functools.reduce(GroupCodes.combine_codes, column_codes)
        key_indices = allocate_pooled_array((row_count,), np.int32)
        np.subtract(codes.values, codes.min_code, out=key_indices, dtype=np.int64, casting="unsafe")
        return cls(axes, codes.encoded_keys, key_indices)


class SeriesIndex:
    """Assigns ids to normalized series keys in order of first occurrence. It is safe among threads."""

    def __init__(self, column_count: int) -> None:
        self.axes = [KeyAxis() for _ in range(column_count)]
        self.hash_table, self.lock = GroupHashTable(column_count or 1), threading.Lock()

    @property
    def count(self) -> int:
        return self.hash_table.count if self.axes else 1

    def get_or_insert_ids(self, keys: BatchKeys) -> Integers:
        """Return each row's series id, overwriting `keys.key_indices`. A series with an id may have no rows."""
        if not self.axes:
            return keys.key_indices
        with self.lock:
            columns = []
            for axis, batch_axis, encoded_keys in zip(self.axes, keys.axes, keys.encoded_keys.T, strict=True):
                columns.append(axis.remap_keys(batch_axis, np.ascontiguousarray(encoded_keys), False))
                axis.type_flags |= batch_axis.type_flags
            series_ids = self.hash_table.get_or_insert_ids(np.column_stack(columns))
        remap_codes(keys.key_indices, series_ids)
        return keys.key_indices

    def merge_index(self, other: "SeriesIndex") -> Integers:
        """Insert the keys of `other`, and return the id here of each of its ids."""
        keys = BatchKeys(other.axes, other.hash_table.get_keys(), np.arange(other.count, dtype=np.int32))
        return self.get_or_insert_ids(keys)

    def decode_key(self, series_id: int) -> list[object]:
        keys = self.hash_table.get_keys()[series_id : series_id + 1]
        return [axis.decode_keys(keys[:, i].copy()).tolist()[0] for i, axis in enumerate(self.axes)]

    def serialize_axes(self, series_count: int) -> list[dict[str, object]]:
        with self.lock:
            encoded_keys = self.hash_table.get_keys()[:series_count]
            return [axis.serialize_keys(np.ascontiguousarray(encoded_keys[:, i])) for i, axis in enumerate(self.axes)]

    def __getstate__(self) -> dict[str, Any]:
        return {"axes": self.serialize_axes(self.count)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        SeriesIndex.__init__(self, len(state["axes"]))
        if self.axes:
            columns = [axis.deserialize_keys(saved) for axis, saved in zip(self.axes, state["axes"], strict=True)]
            self.hash_table.get_or_insert_ids(np.column_stack(columns))


class SeriesScales:
    """The lookup side of `History`. Each array has one entry per series id, and a last one for unknown series."""

    by: tuple[str, ...]
    season: int
    time: str
    time_format: str | None
    _series: SeriesIndex
    _series_count: int  # the series that have rows
    _scales: Scales
    _end_times: SortKeys  # the time of each series' last value; `is_missing` marks the series that have none
    _expanding_scales: ExpandingScales | None

    def _lookup_series(self, columns: Sequence[object], row_count: int) -> Integers:
        if not row_count:
            return np.empty(0, np.int32)
        return self._series.get_or_insert_ids(BatchKeys.from_columns(columns, row_count))

    def _read_times(self, column: object, field: str, time_format: str | None) -> SortKeys:
        """Read the non-empty `column`, named `field`, as times that can be compared with those of the history."""
        times = read_nullable_sort_keys(column, field, time_format or self.time_format)
        if times.is_missing is not None and times.is_missing.all():
            return self._end_times._replace(
                values=np.zeros(len(times.values), self._end_times.values.dtype), is_missing=times.is_missing
            )
        if times.type_description != self._end_times.type_description:
            raise ValueError(
                f"{field!r} holds {times.type_description}, "
                f"but {self.time!r} of the history holds {self._end_times.type_description}"
            )
        return times

    def _lookup_scales(self, series: Integers, cutoffs: SortKeys | None = None) -> Scales:
        if cutoffs is None:
            return take_scales(self._scales, series)
        assert self._expanding_scales is not None
        return self._expanding_scales.lookup_scales(series, cutoffs.values)

    def _check_expanding(self) -> None:
        if self._expanding_scales is None:
            raise ValueError("cutoff= needs a History that was created with expanding=True")

    def _check_after_history(
        self, series: Integers, times: SortKeys, field: str, find_scored_rows: Callable[[], Booleans]
    ) -> None:
        """Raise for a scored row whose time is not after the last value of its series, which would scale it."""
        is_inside = times.values <= self._end_times.values.take(series, mode="clip")
        if not is_inside.any():
            return
        is_inside &= find_scored_rows()
        if self._end_times.is_missing is not None:
            is_inside &= ~self._end_times.is_missing.take(series, mode="clip")
        if times.is_missing is not None:
            is_inside &= ~times.is_missing
        if is_inside.any():
            row = int(is_inside.argmax())
            problem = (
                f"({times.format_value(row)}) is inside the history of its series, which ends at "
                f"{self._end_times.format_value(series[row])} (pass cutoff= (--cutoff), the column of each "
                "forecast's last known time, or end the history earlier)"
            )
            raise BadRow(field, problem, row)

    def __len__(self) -> int:
        return self._series_count

    def __repr__(self) -> str:
        """Include a digest of the scales, so that a checkpoint detects a changed history."""
        keys = self._series.serialize_axes(len(self._scales.is_short) - 1)
        arrays = [*self._scales.by_metric.values(), self._end_times.values]
        if expanding := self._expanding_scales:
            arrays += [expanding.distinct_times, expanding.row_keys, *expanding.scales.by_metric.values()]
        digest = hashlib.sha256(ascii(keys).encode())
        for array in arrays:
            digest.update(array.tobytes())
        return f"<History of {len(self)} series by {list(self.by)}, season={self.season}, {digest.hexdigest()[:16]}>"

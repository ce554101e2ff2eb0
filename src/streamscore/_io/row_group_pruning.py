"""Finds the Parquet row groups whose statistics show that no row passes a filter."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Booleans, to_arrow
from streamscore._io.source import RangeFilter

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnSchema, FileMetaData

_UNIT_NAMES = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def find_pruned_groups(metadata: FileMetaData, name: str, data_type: pa.DataType, may_match: RangeFilter) -> Booleans:
    """Return a mask of the row groups in which `may_match` rules out every value of the column `name`."""
    is_pruned = np.zeros(metadata.num_row_groups, bool)
    indices = [index for index in range(metadata.num_columns) if metadata.schema.column(index).path == name]
    data_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    is_text = data_type in (pa.string(), pa.large_string(), pa.string_view())
    if len(indices) != 1 or not (is_text or _has_raw_bounds(metadata.schema.column(indices[0]), data_type)):
        return is_pruned
    statistics = [metadata.row_group(group).column(indices[0]).statistics for group in range(len(is_pruned))]
    bounds = {group: (s.min_raw, s.max_raw) for group, s in enumerate(statistics) if s is not None and s.has_min_max}
    groups = [group for group, (low, high) in bounds.items() if low <= high]  # false for NaN
    if groups:
        minima, maxima = zip(*map(bounds.__getitem__, groups), strict=True)
        if not is_text:
            dtype = f"{'f' if pa.types.is_floating(data_type) else 'i'}{data_type.byte_width}"
            minima, maxima = (to_arrow(np.array(values, dtype)).view(data_type) for values in (minima, maxima))
        is_pruned[groups] = ~may_match(minima, maxima)
    return is_pruned


def _has_raw_bounds(column: ColumnSchema, data_type: pa.DataType) -> bool:
    """Return whether the raw statistics of `column` are values of `data_type`, in the order that filters use."""
    if pa.types.is_timestamp(data_type):
        unit = json.loads(column.logical_type.to_json()).get("timeUnit", "")
        return bool(column.physical_type == "INT64" and unit == _UNIT_NAMES.get(data_type.unit))
    return pa.types.is_signed_integer(data_type) or data_type in (pa.float32(), pa.float64(), pa.date32())

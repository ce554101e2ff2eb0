"""Minimum and maximum of a column."""

from typing import Any

import numpy as np

from streamscore._conversion.arrays import Array
from streamscore._threads import map_row_ranges

_CHUNK_SIZE = 1 << 16  # values per chunk; a chunk stays in cache between the min and max passes


def compute_min_max(values: Array) -> tuple[Any, Any]:
    """Return the minimum and maximum as Python numbers. Both are NaN if any value is NaN."""
    if len(values) <= _CHUNK_SIZE:
        return values.min().item(), values.max().item()
    extrema = np.concatenate(map_row_ranges(len(values), lambda row_range: _compute_chunk_extrema(values[row_range])))
    return extrema.min().item(), extrema.max().item()


def _compute_chunk_extrema(values: Array) -> Array:
    chunks = (values[start : start + _CHUNK_SIZE] for start in range(0, len(values), _CHUNK_SIZE))
    return np.array([(chunk.min(), chunk.max()) for chunk in chunks])

"""Finds the dates that settle the order of day and month in a column, such as 13/03/2026 and 3/13/2026."""

import numpy as np

from streamscore._conversion.key_columns import CategoricalColumn, ConstantColumn, convert_raw_column
from streamscore._conversion.timestamp_columns import decode_arrow_column
from streamscore._conversion.timestamp_text import DAY_FIRST, MONTH_FIRST

_ONLY_DAY, _MONTH = "(1[3-9]|2[0-9]|3[01])", "(0?[1-9]|1[0-2])"
_SETTLING_PATTERNS = {
    DAY_FIRST: rf"^\s*{_ONLY_DAY}[-/.]{_MONTH}[-/.]\d{{4}}",
    MONTH_FIRST: rf"^\s*{_MONTH}[-/.]{_ONLY_DAY}[-/.]\d{{4}}",
}


def find_settling_rows(column: object) -> list[tuple[int, str]]:
    """Return, for each date order, the first row of `column` that fits no other, with that order, in row order."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = convert_raw_column(column)
    if isinstance(values, ConstantColumn):
        values = [values.key]
    elif isinstance(values, CategoricalColumn):
        values = np.array([*values.categories, None], object)[values.codes]
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OSTU":
        return []
    if isinstance(values, list | np.ndarray):
        values = pa.chunked_array([pa.array(map(_get_text_bytes, values), pa.large_binary())])
    values = decode_arrow_column(values)
    if values.type not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return []
    masks = {order: pc.match_substring_regex(values, pattern) for order, pattern in _SETTLING_PATTERNS.items()}
    return sorted((pc.index(mask, True).as_py(), order) for order, mask in masks.items() if pc.any(mask).as_py())


def _get_text_bytes(value: object) -> bytes | None:
    value = value.as_py() if hasattr(value, "as_py") else value
    return value.encode(errors="replace") if isinstance(value, str) else value if isinstance(value, bytes) else None

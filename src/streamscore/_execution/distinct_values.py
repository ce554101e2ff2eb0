"""Lists the values of a column as Python objects. Unlike group keys, texts such as 7 and 7.0 stay distinct."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Integers
from streamscore._conversion.key_columns import CategoricalColumn, NormalizedStringColumn, convert_column
from streamscore._groupby.key_axis import KeyAxis

STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def list_values(column: Any) -> tuple[list[Any], Integers]:
    """Return the values that occur in `column`, mostly without repeats, and the index of each row's value."""
    values, indices = _list_dictionary(convert_column(column))
    is_used = np.bincount(indices, minlength=len(values)) > 0
    return [values[index] for index in np.flatnonzero(is_used).tolist()], (is_used.cumsum() - 1).take(indices)


def _list_dictionary(column: Any) -> tuple[list[Any], Integers]:
    if isinstance(column, NormalizedStringColumn):
        values, indices = _list_dictionary(column.column)
        return [column.normalize(value) if isinstance(value, str) else value for value in values], indices
    if isinstance(column, CategoricalColumn):
        return [None, *column.categories], column.codes.astype(np.intp) + 1
    if isinstance(column, list) or (isinstance(column, np.ndarray) and column.dtype.kind in "OTU"):
        return list(column), np.arange(len(column))
    is_arrow = isinstance(column, pa.ChunkedArray)
    if is_arrow and pa.types.is_dictionary(column.type) and column.type.value_type in STRING_TYPES:
        chunks = [chunk.dictionary.cast(pa.large_string()).take(chunk.indices) for chunk in column.chunks]
        column = pa.chunked_array(chunks, pa.large_string())
    axis = KeyAxis()
    codes = axis.encode_column(column)
    if is_arrow and column.type in STRING_TYPES:
        return axis.dictionary.get_strings(np.arange(axis.dictionary.count)), codes.get_row_indices()
    return axis.decode_keys(codes.encoded_keys[:, 0]).tolist(), codes.get_row_indices()

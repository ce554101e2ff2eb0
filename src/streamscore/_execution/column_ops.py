"""Take and concatenate operations for every column type that a source yields."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamscore._conversion import arrays
from streamscore._conversion.arrays import Integers, to_arrow
from streamscore._conversion.containers import combine_chunks
from streamscore._conversion.key_columns import (
    CategoricalColumn,
    ConstantColumn,
    NormalizedStringColumn,
    convert_column,
)
from streamscore._groupby.group_codes import encode_key_rows
from streamscore._groupby.key_axis import KeyAxis, encode_on_axis


def take_rows(column: Any, row_indices: Integers) -> Any:
    column = convert_column(column)
    match column:
        case np.ndarray():
            return arrays.take_rows(column, row_indices)
        case list():
            return [column[row] for row in row_indices.tolist()]
        case ConstantColumn():
            return ConstantColumn(column.key, len(row_indices))
        case NormalizedStringColumn():
            return column.with_column(take_rows(column.column, row_indices))
        case CategoricalColumn():
            return column[row_indices]
    if (data_type := _replace_view_type(column.type)) == column.type:
        return column.take(to_arrow(row_indices))
    # A view is a struct of 16 bytes, so only the selected values need to be copied.
    array = combine_chunks(column)
    views = pa.Array.from_buffers(pa.binary(16), len(array), array.buffers()[:2], offset=array.offset)
    buffers = [*views.take(to_arrow(row_indices)).buffers(), *array.buffers()[2:]]
    return pa.chunked_array([pa.Array.from_buffers(array.type, len(row_indices), buffers).cast(data_type)])


def _replace_view_type(data_type: pa.DataType) -> pa.DataType:
    """Replace a string or binary view type, which Arrow's `take` does not support, with the large type."""
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(data_type) else data_type


def concatenate_columns(columns: Sequence[Any]) -> Any:
    """Concatenate key columns into one column that supports a fast `take_rows`."""
    columns = [convert_column(column) for column in columns]
    if all(isinstance(column, NormalizedStringColumn) for column in columns) and _has_same_arrow_type(
        [column.column for column in columns]
    ):
        texts = concatenate_columns([column.column for column in columns])
        has_one_format = all(
            vars(column) | {"column": None} == vars(columns[0]) | {"column": None} for column in columns
        )
        return columns[0].with_column(texts) if has_one_format else NormalizedStringColumn(texts, columns[0].normalize)
    if _has_same_arrow_type(columns):
        combined = pa.chunked_array([chunk for column in columns for chunk in column.chunks], columns[0].type)
        data_type = pa.large_string() if combined.type == pa.string() else _replace_view_type(combined.type)
        return pa.chunked_array([combine_chunks(combined.cast(data_type))])
    if all(isinstance(column, np.ndarray) and column.dtype == columns[0].dtype for column in columns):
        return np.concatenate(columns)
    axis = KeyAxis()
    codes = encode_key_rows(np.concatenate([encode_on_axis(axis, column) for column in columns]))
    indices = codes.values
    if axis.key_orders:
        labels, order = axis.sort_keys(codes.encoded_keys[:, 0], natural=True)
        labels, indices = labels[order], order.argsort().take(indices)
    else:
        labels = axis.decode_keys(codes.encoded_keys[:, 0])
    array = pa.DictionaryArray.from_arrays(to_arrow(indices), labels.to_arrow(), ordered=bool(axis.key_orders))
    return pa.chunked_array([array])


def _has_same_arrow_type(columns: Sequence[Any]) -> bool:
    return all(isinstance(column, pa.ChunkedArray) and column.type == columns[0].type for column in columns)

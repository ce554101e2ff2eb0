"""Converts the keys of a batch from any container to a list of columns."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from streamscore._conversion.arrays import Array, Integers
from streamscore._conversion.containers import get_column_names, get_ndim, has_attribute_cached, is_scalar
from streamscore._conversion.pandas_extensions import PANDAS_EXTENSION_NAMES

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Column: TypeAlias = "list[object] | Array | pa.ChunkedArray | InternalColumn"
_OBJECT_DTYPES = ("period", "interval")  # the pandas dtypes whose values are read as objects


class InternalColumn:
    """Base class of the internal column types, which support `len` and slicing."""

    def __len__(self) -> int:
        raise NotImplementedError


class ConstantColumn(InternalColumn):
    """A key column with the same key in every row."""

    def __init__(self, key: object, row_count: int) -> None:
        self.key, self.row_count = key, row_count

    def __len__(self) -> int:
        return self.row_count

    def __getitem__(self, rows: slice) -> "ConstantColumn":
        return ConstantColumn(self.key, len(range(self.row_count)[rows]))


class NormalizedStringColumn(InternalColumn):
    """An Arrow string column. The key of an empty, padded or non-ASCII value is `normalize(value)`."""

    def __init__(self, column: object, normalize: Callable[[str], str | None]) -> None:
        self.column, self.normalize = convert_column(column), normalize

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, rows: slice) -> "NormalizedStringColumn":
        return self.with_column(self.column[rows])

    def with_column(self, column: object) -> "NormalizedStringColumn":
        """Return other rows of the same file, with the same class and attributes."""
        other = copy.copy(self)
        other.column = convert_column(column)
        return other


class CategoricalColumn(InternalColumn):
    """A pandas column whose row i holds `categories[codes[i]]`, or null for −1."""

    def __init__(self, codes: Integers, categories: "pd.Index", is_ordered: bool = False) -> None:
        self.codes, self.categories, self.is_ordered = codes, categories, is_ordered

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Integers) -> "CategoricalColumn":
        return CategoricalColumn(self.codes[rows], self.categories, self.is_ordered)


def split_columns(
    keys: Any, row_count: int, by: tuple[str, ...] | None, field: str = "keys"
) -> tuple[list[Any], tuple[str, ...] | None]:
    """Return the columns of `keys`, each of `row_count` rows, and their names or None.

    `by` selects and orders named columns. `field` names the argument in error messages.
    """
    column_labels = get_column_names(keys)
    names = None
    if column_labels is not None:
        labels = {str(label): label for label in column_labels}
        if by and not set(by) <= set(labels):
            raise ValueError(f"the groups are by {list(by)}, but the keys have the columns {list(labels)}")
        names = by or tuple(labels)
        columns = [keys[labels[name]] for name in names]
    elif is_scalar(keys):
        raise ValueError(f"{field} must hold a key for each row, not one {type(keys).__name__}")
    elif get_ndim(keys) == 2:
        columns = list(np.asarray(keys).T)
    elif isinstance(keys, list | tuple) and keys and not is_scalar(keys[0]):
        columns = _split_nested_keys(keys, row_count)
    elif _is_array_of_tuples(keys):
        columns = _transpose_keys(list(keys))  # such as a pandas MultiIndex
    else:
        columns = [keys]
    for column in columns or [()]:
        if len(column) != row_count:
            raise ValueError(f"y_true has {row_count} rows but {field} has {len(column)}")
    return columns, names


def _is_array_of_tuples(keys: "Array | pd.Index") -> bool:
    is_object_array = has_attribute_cached(keys.__class__, "ndim") and keys.dtype == object
    return is_object_array and isinstance(next(iter(keys), None), tuple)


def _split_nested_keys(keys: Sequence[Sequence[object]], row_count: int) -> list[Sequence[object]]:
    """Split a sequence of sequences, which is either row-major or column-major, into columns."""
    if len(keys) != row_count or not isinstance(keys[0], list | tuple):
        return list(keys)
    if len(keys[0]) == row_count > 1 and isinstance(keys[0], list) and isinstance(keys, list):
        raise ValueError(
            "keys could be rows or columns: pass a list of tuples for rows, or a tuple of lists for columns"
        )
    return list(keys) if len(keys[0]) == row_count and isinstance(keys[0], list) else _transpose_keys(keys)


def _transpose_keys(keys: Sequence[Sequence[object]]) -> list[Sequence[object]]:
    column_count = len(keys[0])
    for key in keys:
        if not isinstance(key, list | tuple) or len(key) != column_count:
            raise ValueError(f"each key must have {column_count} column(s), unlike {key!r}")
    return [[key[i] for key in keys] for i in range(column_count)]


def convert_raw_column(column: object) -> Column:
    """Like `convert_column`, but without the key normalization of a `NormalizedStringColumn`."""
    return convert_column(column.column if isinstance(column, NormalizedStringColumn) else column)


def convert_column(column: Any) -> Any:
    """Convert `column` to a list, a NumPy array, a chunked Arrow array or an `InternalColumn`."""
    if type(column) is np.ndarray or isinstance(column, list | InternalColumn):
        return column
    is_pandas = has_attribute_cached(column.__class__, "isna")
    is_stream = has_attribute_cached(column.__class__, "__arrow_c_stream__")
    if isinstance(column, np.ndarray):
        if not isinstance(column, np.ma.MaskedArray):
            return np.asarray(column)
        # `tolist` would turn nanosecond times into integers.
        return column.filled(column.dtype.type("NaT")) if column.dtype.kind in "mM" else column.tolist()
    if is_pandas:  # avoid the slow Arrow conversion of NumPy dtypes and some pandas dtypes
        array = getattr(column, "array", column)
        if hasattr(array, "categories"):
            has_objects = array.categories.dtype.name.startswith(_OBJECT_DTYPES)
            categories = array.categories.astype(object) if has_objects else array.categories
            return CategoricalColumn(array.codes, categories, array.ordered)
        if column.dtype.name.startswith(_OBJECT_DTYPES):
            return _convert_to_categorical(array)
        if isinstance(column.dtype, np.dtype) or column.dtype.name.startswith("Sparse"):
            return column.to_numpy()
    elif not (is_stream or hasattr(column, "__arrow_c_array__")):
        return np.asarray(column) if hasattr(column, "__array__") else list(column)
    import pyarrow as pa

    if not isinstance(column, pa.Array | pa.ChunkedArray):
        # pandas extension arrays implement the conversion; the stream interface is zero-copy for Polars.
        column = pa.chunked_array(column) if is_stream and not is_pandas else pa.array(column)
    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    if isinstance(column.type, pa.BaseExtensionType) and column.type.extension_name in PANDAS_EXTENSION_NAMES:
        return _convert_to_categorical(column.to_pandas().array)
    return column


def _convert_to_categorical(array: "pd.api.extensions.ExtensionArray") -> Column:
    """Convert pandas periods or intervals. Only the text of intervals sorts differently from their values."""
    import pandas as pd

    column: Column = convert_column(pd.Categorical(array, ordered=isinstance(array.dtype, pd.IntervalDtype)))
    return column

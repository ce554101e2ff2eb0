"""Array type aliases, array helpers and NumPy-to-Arrow conversion."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat

import numpy as np

from streamscore._threads import MIN_ROWS_PER_TASK, map_row_ranges

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import DTypeLike

Floats = np.ndarray[tuple[int, ...], np.dtype[np.float64]]
Integers = np.ndarray[tuple[int, ...], np.dtype[np.integer[Any]]]
Booleans = np.ndarray[tuple[int, ...], np.dtype[np.bool_]]
Array = np.ndarray[tuple[int, ...], np.dtype[Any]]

_MIN_GATHERED_ROWS = 1 << 17  # per task; a gathered row costs a cache miss


class ArrayContainer(Protocol):
    """An array, a tensor, or a column or frame of any library."""

    def __len__(self) -> int: ...
    def __array__(self) -> np.ndarray: ...


Scalar = SupportsFloat | None  # None is a missing value
# One row: a scalar, or a scalar per output. `Mapping` is invariant in its key, and outputs may have any label.
Row = Scalar | Sequence[Scalar] | ArrayContainer | Mapping[Any, Scalar]
# A batch: an array of shape (rows,) or (rows, outputs), a sequence of rows, or a column per output.
Numbers = ArrayContainer | Sequence[Row] | Mapping[Any, ArrayContainer | Sequence[Row]]


def allocate_pooled_array(shape: Sequence[int], dtype: "DTypeLike") -> Array:
    """Allocate an uninitialized array. Large arrays use Arrow's memory pool to avoid zeroing new pages."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if byte_count < (1 << 18 if "pyarrow" in sys.modules else 1 << 22):  # a higher threshold amortizes the import
        return np.empty(shape, dtype)
    import pyarrow as pa

    return np.frombuffer(pa.allocate_buffer(byte_count), dtype).reshape(shape)


def build_array_in_parallel(shape: Sequence[int], dtype: "DTypeLike", fill: Callable[[slice, Array], object]) -> Array:
    """Allocate an array and call `fill` on its row ranges in parallel."""
    array = allocate_pooled_array(shape, dtype)
    map_row_ranges(len(array), lambda row_range: fill(row_range, array[row_range]), MIN_ROWS_PER_TASK // 2)
    return array


def fill_zeros(array: Array) -> None:
    """Zero a 2-D `array` in parallel, which also divides the page faults of new memory among the threads."""
    if array.size < 2 * MIN_ROWS_PER_TASK:
        array.fill(0)
    else:
        map_row_ranges(len(array), lambda rows: array[rows].fill(0), MIN_ROWS_PER_TASK // array.shape[1])


def take_rows(values: Array, indices: Integers) -> Array:
    """Return `values[indices]`. All `indices` must be in bounds."""
    if len(indices) < 2 * _MIN_GATHERED_ROWS or values.dtype.kind not in "biuf":
        return values.take(indices, axis=0)
    values = np.ascontiguousarray(values)
    shape = (len(indices), *values.shape[1:])
    out = allocate_pooled_array(shape, values.dtype)
    map_row_ranges(len(out), lambda rows: values.take(indices[rows], 0, out[rows], "wrap"), _MIN_GATHERED_ROWS)
    return out


def stack_columns(columns: Sequence[Integers]) -> Integers:
    """Stack `columns` into a 2-D array. A single contiguous column is not copied."""
    return np.ascontiguousarray(columns[0]).reshape(-1, 1) if len(columns) == 1 else np.column_stack(columns)


def concatenate_arrays(arrays: Sequence[Array]) -> Array:
    """Concatenate `arrays`. A single array is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.empty(0)])


def argsort_distinct(values: Array) -> Integers:
    """Return the argsort of distinct `values`, with a fast path for sorted input."""
    return np.arange(len(values)) if (values[:-1] < values[1:]).all() else values.argsort()


def to_arrow(values: Array, is_null: Booleans | None = None) -> "pa.Array":
    """Convert numeric `values` to Arrow. Avoids `pa.array`, whose pandas import dominates a small job."""
    import pyarrow as pa

    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [pack_validity_bitmap(is_null), data])


def pack_validity_bitmap(is_null: Booleans | None) -> "pa.Buffer | None":
    import pyarrow as pa

    return pa.py_buffer(np.packbits(~is_null, bitorder="little")) if is_null is not None and is_null.any() else None


def unpack_validity_bitmap(array: "pa.Array") -> Booleans:
    """Unpack the validity bitmap of `array`, which must contain nulls."""
    start = array.offset
    bits = np.frombuffer(array.buffers()[0], np.uint8, offset=start // 8)
    return np.unpackbits(bits, count=start % 8 + len(array), bitorder="little")[start % 8 :].view(np.bool_)

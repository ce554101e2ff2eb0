"""Output alignment: named outputs are matched by name, and pandas inputs must have the same row order."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamscore._conversion.column_names import normalize_name
from streamscore._conversion.containers import Columns, get_column_names, get_ndim, has_attribute_cached, to_numpy

if TYPE_CHECKING:
    import pandas as pd

OutputNames = tuple[str, ...] | None
# Caches of container types, which spare small batches the attribute checks.
UNLABELED_TYPES: set[type] = set()
SERIES_TYPES: set[type] = set()  # pandas Series types


def find_name_indices(expected: Sequence[str] | None, actual: Sequence[str] | None) -> list[int] | None:
    """Return the index in `actual` of each name in `expected`, or None if the sets of names differ."""
    output_count = len(expected or actual or ())
    expected, actual = expected or _make_default_names(output_count), actual or _make_default_names(output_count)
    for normalize in (str, normalize_name):
        indices = {normalize(name): index for index, name in enumerate(actual)}
        if len(indices) == len(actual) == len(expected) and indices.keys() == set(map(normalize, expected)):
            return [indices[normalize(name)] for name in expected]
    return None


def find_output_order(expected: OutputNames, actual: OutputNames) -> list[int] | None:
    """Return the index in `actual` of each output in `expected`, or None if they pair by position."""
    indices = find_name_indices(expected, actual)
    if indices is None and expected and actual:
        raise ValueError(
            f"cannot combine scores of different columns: {list(expected)} and {list(actual)}; "
            "use the same column names, or pass plain arrays to pair them by position"
        )
    return None if indices is None or indices == sorted(indices) else indices


def _make_default_names(output_count: int) -> tuple[str, ...]:
    """Return the default output names "0", "1", ..., as in a pandas frame built from an array."""
    return tuple(map(str, range(output_count)))


def _to_output_names(labels: Sequence[object] | None) -> OutputNames:
    """Return `labels` as output names, or None for a single column, duplicates or default names."""
    if labels is None or len(labels) < 2:
        return None
    names = tuple(map(str, labels))
    return names if len(set(names)) == len(names) and names != _make_default_names(len(names)) else None


def _match_outputs(true_names: OutputNames, pred_names: OutputNames) -> list[int] | None:
    """Return the index in `true_names` of each name in `pred_names`, or None if they pair by position."""
    if true_names == pred_names:
        return None
    indices = find_name_indices(pred_names, true_names)
    if indices is None and true_names and pred_names and len(true_names) == len(pred_names):
        for true, pred in zip(true_names, pred_names, strict=True):
            if true != pred and true in pred_names:
                raise ValueError(
                    f"y_true has the outputs {list(true_names)} and y_pred {list(pred_names)}, so {true!r} could pair "
                    "by name or by position; use the same names in both, or pass plain arrays"
                )
    return indices


def align_batch(y_true: object, y_pred: object, w: object) -> tuple[object, object, OutputNames]:
    """Return `y_true` and `y_pred` with their outputs in the same order, and the output names."""
    if type(y_true) not in SERIES_TYPES or type(y_pred) not in SERIES_TYPES:
        if has_attribute_cached(y_true.__class__, "dims") or has_attribute_cached(y_pred.__class__, "dims"):
            y_true, y_pred = _convert_xarray(y_true, y_pred, w)
        _cache_container_type(y_true)
        _cache_container_type(y_pred)
    check_row_order(y_true, y_pred, w)
    if type(y_true) in SERIES_TYPES and type(y_pred) in SERIES_TYPES:
        return y_true, y_pred, None
    (y_true, true_names), (y_pred, pred_names) = _split_outputs(y_true), _split_outputs(y_pred)
    order = _match_outputs(true_names, pred_names)
    if order is not None:
        y_true = Columns.from_values(y_true, "y_true").reorder(order)
    return y_true, y_pred, pred_names if order else pred_names or true_names


def _cache_container_type(values: object) -> None:
    container_type: type = type(values)
    if has_attribute_cached(container_type, "iloc"):
        if get_ndim(values) == 1:
            SERIES_TYPES.add(container_type)
        return
    may_have_labels = isinstance(values, list | tuple) or has_attribute_cached(container_type, "dims")
    if not may_have_labels and get_column_names(values) is None:
        UNLABELED_TYPES.add(container_type)


def align_columns(values: Any, names: OutputNames, field: str) -> Any:
    """Convert named columns to an array ordered by `names`. Return `values` unchanged if it has no column names."""
    _cache_container_type(values)
    labels = get_column_names(values)
    if labels is None:
        return values
    order = find_output_order(names, _to_output_names(labels)) or range(len(labels))
    return np.column_stack([to_numpy(values[labels[index]], field) for index in order])


def select_model_predictions(predictions: Any, models: Sequence[str]) -> list[Any]:
    """Select the entry of each of `models` from a dict, frame, pandas Series or named tuple. Ignore other entries."""
    predictions = predictions._asdict() if hasattr(predictions, "_asdict") else predictions
    available = get_column_names(predictions) or list(predictions.keys())
    if not set(models) <= set(available):
        raise ValueError(f"y_pred must have {list(models)}, but it has {available}")
    return [predictions[model] for model in models]


def _split_outputs(values: Any) -> tuple[Any, OutputNames]:
    labels = get_column_names(values)
    if labels is None:
        first_row = values[0] if isinstance(values, list | tuple) and values else None
        return values, _to_output_names(getattr(first_row, "_fields", None))
    if hasattr(values, "iloc"):  # pandas already stores columns of one dtype in a single array
        return values, _to_output_names(labels)
    return Columns(values[label] for label in labels), _to_output_names(labels)


def _convert_xarray(y_true: Any, y_pred: Any, w: Any) -> tuple[Any, Any]:
    """Align xarray arrays, and convert them to pandas objects. `w` must already be aligned with them."""
    y_true, y_pred, aligned_w = _align_dimensions([y_true, y_pred, w])
    if _is_data_array(w) and not aligned_w.equals(w):
        raise ValueError(
            "w differs from y_true in the order of its dimensions or labels; "
            "pass w.reindex_like(y_true).transpose(*y_true.dims)"
        )
    y_true, y_pred = (x.to_pandas() if len(getattr(x, "dims", ())) in (1, 2) else x for x in (y_true, y_pred))
    return y_true, y_pred


def align_data_arrays(columns: list[Any]) -> list[Any]:
    """Return `columns` with each xarray array aligned with the first, and converted to NumPy."""
    return [column.to_numpy() if _is_data_array(column) else column for column in _align_dimensions(columns)]


def _is_data_array(values: object) -> bool:
    return has_attribute_cached(values.__class__, "reindex_like") and has_attribute_cached(values.__class__, "dims")


def _align_dimensions(columns: list[Any]) -> list[Any]:
    first = next(filter(_is_data_array, columns), None)
    return [_align_data_array(column, first) if _is_data_array(column) else column for column in columns]


def _align_data_array(array: Any, reference: Any) -> Any:
    """Order the dimensions and the outputs of `array` as in `reference`, whose first dimension is the rows."""
    shared_dimensions = [name for name in reference.dims if name in array.dims]
    array = array.transpose(*shared_dimensions, ...)
    for axis, name in enumerate(shared_dimensions):
        if reference.dims[axis] != name:
            raise ValueError(
                f"DataArrays over {reference.dims} and {array.dims} cannot be paired; pass b.broadcast_like(a)"
            )
        expected, actual = reference.indexes.get(name), array.indexes.get(name)
        if expected is None or actual is None or actual.equals(expected) or not _is_reordered(expected, actual):
            continue
        if axis == 0:
            raise ValueError(
                f"two DataArrays hold the same labels of {name!r} in different orders, so their rows could pair by "
                "label or by position; pass b.reindex_like(a) to pair by label, or b.to_numpy() to pair by position"
            )
        array = array.reindex({name: expected})
    return array


def align_row(y_true: object, y_pred: object) -> tuple[object, object, OutputNames]:
    """Like `align_batch`, for one row whose outputs are in a dict, a named tuple or a pandas Series."""
    (true, true_names), (pred, pred_names) = split_values_and_names(y_true), split_values_and_names(y_pred)
    if true_names is None and pred_names is None:
        check_row_order(y_true, y_pred)
    order = _match_outputs(true_names, pred_names)
    if order is not None and len(order) == len(true):
        true = [true[index] for index in order]
    return true, pred, pred_names if order else pred_names or true_names


def split_values_and_names(row: Any) -> tuple[Any, OutputNames]:
    """Return the values of one `row`, and its output names if it is a dict, a named tuple or a pandas Series."""
    if isinstance(row, Mapping):
        return list(row.values()), _to_output_names(list(row))
    if hasattr(row, "iloc") and row.ndim == 1:
        # Non-string labels, such as forecast dates, vary between rows and are not output names.
        is_named = all(isinstance(label, str) for label in row.index)
        return row.tolist(), _to_output_names(list(row.index)) if is_named else None
    return row, _to_output_names(getattr(row, "_fields", None))


def check_row_order(*columns: Any) -> None:
    """Reject pandas objects whose indexes are permutations of each other, because rows pair by position."""
    first_index = None
    for column in columns:
        if column is None or not has_attribute_cached(column.__class__, "iloc"):
            continue
        index = column.index
        if first_index is None:
            first_index = index
        elif not (index is first_index or _are_indexes_equal(index, first_index)) and _is_reordered(first_index, index):
            raise ValueError(
                "two pandas objects hold the same index labels in different orders, so their rows could pair by "
                "label or by position; pass b.reindex(a.index) to pair by label, or b.to_numpy() to pair by position "
                "(convert a DataArray with to_pandas() first)"
            )


def _are_indexes_equal(first: "pd.Index", second: "pd.Index") -> bool:
    if type(first) is type(second) and has_attribute_cached(first.__class__, "step"):  # fast path for RangeIndex
        return bool(first.start == second.start and first.step == second.step)
    return bool(first.equals(second))


def _is_reordered(first: "pd.Index", second: "pd.Index") -> bool:
    if len(first) != len(second):
        return False
    return bool(second[:1].isin(first).all() and second.isin(first).all() and first.isin(second).all())

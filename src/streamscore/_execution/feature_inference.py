"""Chooses the kind and the bins of each feature from a sample, and which columns to use if there are too many."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Array, Floats
from streamscore._conversion.bins import Bins, Edges, compute_quantile_edges
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import CategoricalColumn, NormalizedStringColumn
from streamscore._conversion.keys import KeyType
from streamscore._conversion.time_intervals import DAY, HOUR, MINUTE, SECOND
from streamscore._conversion.timestamp_columns import read_timestamps
from streamscore._conversion.timestamp_parsing import NAIVE_ZONE, add_date_order
from streamscore._diagnostics.layout import MAX_VALUES, DiagnosticLayout, Feature
from streamscore._execution.column_ops import concatenate_columns, take_rows
from streamscore._execution.distinct_values import list_values
from streamscore._execution.feature_columns import encode_feature, read_numbers, read_times
from streamscore._groupby.group_codes import NULL_KEY, encode_key_rows
from streamscore._groupby.key_axis import KeyAxis

DEFAULT_BIN_COUNT = 16
MAX_DEFAULT_FEATURES, _MAX_DEFAULT_CELLS = 32, 1 << 19
# The fraction of a bin's rows by which an edge may move, to be a rounder number.
_FEATURE_EDGE_TOLERANCE, _KEY_EDGE_TOLERANCE = 0.2, 0.01
_PROBE_ROWS = 256
_MIN_NUMERIC_FRACTION = _MIN_DISTINCT_ID_FRACTION = 0.9
_NUMBER_TYPES = KeyType.INTEGER | KeyType.FLOAT | KeyType.DECIMAL
_TIME_UNITS = (DAY, 6 * HOUR, HOUR, 15 * MINUTE, MINUTE, SECOND, 1000)
_ID_NAME = re.compile(r"(?i:(.*[^a-z])?id)|.*[a-z](Id|ID)")
_NUMERIC_DATE = re.compile(r"\s*\d+\D\d+\D\d")
_LEADING_ZERO = re.compile(r"0[0-9]")
ROW_ID_REASON, TYPE_REASON, LIMIT_REASON = "row ids", "of an unusable type", "least related to the error"


class UnusableColumn(ValueError):
    """A column cannot be a feature. The argument is the reason."""


def compute_bin_edges(bins: Bins, parts: Sequence[Any]) -> Edges:
    """Return the edges of `bins`, from the sampled `parts` of its column if it has none."""
    if bins.edges is not None:
        return bins.edges
    return compute_quantile_edges(_read_sampled_numbers(parts, bins.column), bins.count, _KEY_EDGE_TOLERANCE)


def _read_sampled_numbers(parts: Sequence[Any], name: str) -> Floats:
    """Return the numbers in `parts`, with NaN for any other value. Each part may have its own number format."""
    numbers = []
    for part in parts:
        with contextlib.suppress(ValueError):  # scoring reports it, unless other rows settle an ambiguous number
            numbers.append(np.ravel(read_numbers(part, name)[0]))
    return np.concatenate([np.empty(0), *numbers])


def infer_feature(name: str, parts: Sequence[Any], is_key: bool, is_time: bool, time_format: str | None) -> Feature:
    """Return the feature for the sampled `parts` of a column, or raise `UnusableColumn`.

    A column that `is_key` is a category. One that `is_time` is read with `time_format`.
    """
    if not parts:
        return Feature(name, "category", ())
    try:
        column = concatenate_columns(parts)
        probe = take_rows(column, np.unique(np.linspace(0, len(column) - 1, _PROBE_ROWS).astype(np.int64)))
        key_types = _find_key_types(probe) or _find_key_types(probe := column)
    except (ValueError, TypeError, pa.ArrowException):
        raise UnusableColumn(TYPE_REASON) from None
    is_numeric = bool(key_types) and (key_types in _NUMBER_TYPES or _is_numeric_text(probe, key_types, name))
    if not is_key and (is_time or not is_numeric) and (feature := _infer_time(name, column, probe, time_format)):
        return feature
    is_from_file = any(isinstance(part, NormalizedStringColumn) for part in parts)
    is_category = is_key or _ID_NAME.fullmatch(name) or any(map(_is_declared_category, parts))
    if is_category or not is_numeric or (key_types == KeyType.TEXT and not is_from_file):
        return _infer_category(name, column)
    values = _read_sampled_numbers(parts, name)
    values = values[np.isfinite(values)]
    if 0 < len(np.unique(values[:_PROBE_ROWS])) <= DEFAULT_BIN_COUNT >= len(distinct := np.unique(values)):
        return Feature(name, "discrete", tuple((distinct + 0.0).tolist()))
    return Feature(name, "number", compute_quantile_edges(values, DEFAULT_BIN_COUNT, _FEATURE_EDGE_TOLERANCE))


def _find_key_types(column: Any) -> KeyType:
    if getattr(column, "ndim", 1) != 1:
        raise TypeError
    is_arrow = isinstance(column, pa.ChunkedArray)
    if pa.types.is_floating(column.type) if is_arrow else getattr(column, "dtype", None) == "f8":
        return KeyType.FLOAT  # encoding them would create an object for each
    axis = KeyAxis()
    axis.encode_column(column)
    return KeyType(axis.type_flags)


def _is_declared_category(column: Any) -> bool:
    is_dictionary = isinstance(column, pa.ChunkedArray) and pa.types.is_dictionary(column.type)
    return is_dictionary or isinstance(column, CategoricalColumn)


def _is_numeric_text(probe: Any, key_types: KeyType, name: str) -> bool:
    """Return whether nearly all values are numbers. A code with leading zeros, such as 01234, is not one."""
    if key_types not in _NUMBER_TYPES | KeyType.TEXT:
        return False
    if any(isinstance(value, str) and _LEADING_ZERO.match(value) for value in list_values(probe)[0]):
        return False
    try:
        values, is_invalid = read_numbers(probe, name)
    except BadRow:  # an ambiguous number
        return True
    number_count, other_count = np.count_nonzero(~np.isnan(values)), 0 if is_invalid is None else is_invalid.sum()
    return bool(number_count > _MIN_NUMERIC_FRACTION * (number_count + other_count))


def _infer_time(name: str, column: Any, probe: Any, time_format: str | None) -> Feature | None:
    """Return the feature of a column of timestamps, or None if it has other values."""
    try:
        zone = read_timestamps(probe, time_format).zone
    except BadRow:
        from streamscore._conversion.date_order import find_settling_rows

        if time_format or not any(_NUMERIC_DATE.match(str(value)) for value in list_values(probe)[0]):
            return None
        orders = [order for _, order in find_settling_rows(column)]
        return _infer_time(name, column, probe, add_date_order(None, orders[0])) if len(orders) == 1 else None
    if zone is None:
        return None
    times, _ = read_times(column, time_format)
    # The negated times have right-closed bins.
    edges = compute_quantile_edges(-times, DEFAULT_BIN_COUNT, _FEATURE_EDGE_TOLERANCE, lambda width: _TIME_UNITS)
    return Feature(name, "time", tuple(0.0 - edge for edge in reversed(edges)), zone != NAIVE_ZONE, time_format)


def _infer_category(name: str, column: Any) -> Feature:
    axis = KeyAxis()
    row_keys = axis.encode_rows(column)
    codes = encode_key_rows(row_keys[row_keys != NULL_KEY])
    keys = codes.encoded_keys[:, 0]
    keys = keys[np.argsort(-np.bincount(codes.values), kind="stable")[:MAX_VALUES]]
    keys = keys[axis.sort_keys(keys, natural=True)[1]]
    return Feature(name, "category", tuple(map(str, axis.serialize_keys(keys)["keys"])))


def is_row_id(feature: Feature, parts: Sequence[Any]) -> bool:
    """Return whether a category's values hardly repeat, or whether a number counts the rows."""
    if feature.kind == "category" and len(feature.values) > DEFAULT_BIN_COUNT:
        row_keys = KeyAxis().encode_rows(concatenate_columns(parts))
        row_keys = row_keys[row_keys != NULL_KEY]
        return len(encode_key_rows(row_keys).encoded_keys) > _MIN_DISTINCT_ID_FRACTION * len(row_keys)
    if feature.kind != "number":
        return False
    values = _read_sampled_numbers(parts, feature.name)
    if not (len(values) and np.isfinite(values).all() and (values == np.floor(values)).all()):
        return False
    is_dense = np.ptp(values) < len(values) and len(np.unique(values)) == len(values)
    return bool(is_dense or (np.diff(values) > 0).all())


def select_features(
    layout: DiagnosticLayout, required: Sequence[str], parts: Sequence[Sequence[Any]], errors: Sequence[Array]
) -> DiagnosticLayout:
    """Return `layout` within the default limits, with the `required` features and those most related to `errors`.

    `parts` has the sample of each feature, and `errors` that of each model.
    """
    features = layout.features
    if len(features) <= MAX_DEFAULT_FEATURES and layout.count_cells(features) <= _MAX_DEFAULT_CELLS:
        return layout
    associations = [
        np.inf if feature.name in required else _measure_association(feature, feature_parts, errors)
        for feature, feature_parts in zip(features, parts, strict=True)
    ]
    selected: list[Feature] = []
    for index in np.argsort(np.negative(associations), kind="stable")[:MAX_DEFAULT_FEATURES]:
        fits = layout.count_cells([*selected, features[index]]) <= _MAX_DEFAULT_CELLS
        if fits or not selected or features[index].name in required:
            selected.append(features[index])
    omitted = tuple((feature.name, LIMIT_REASON) for feature in features if feature not in selected)
    return dataclasses.replace(
        layout,
        features=tuple(feature for feature in features if feature in selected),
        omitted_columns=layout.omitted_columns + omitted,
        candidate_count=len(features),
    )


@np.errstate(all="ignore")
def _measure_association(feature: Feature, parts: Sequence[Any], errors: Sequence[Array]) -> float:
    """Return the largest standardized chi-square of a model's root absolute error between the codes of `feature`."""
    best = -np.inf
    with contextlib.suppress(BadRow):
        all_codes = np.concatenate([np.empty(0, np.uint8), *(encode_feature(feature, part) for part in parts)])
        for model_errors in errors:
            is_finite = np.isfinite(model_errors)
            codes, losses = all_codes[is_finite], np.sqrt(np.abs(model_errors[is_finite]))
            counts = np.bincount(codes)
            if (degrees := np.count_nonzero(counts) - 1) > 0:
                sums = np.bincount(codes, (losses - losses.mean()) / losses.std())[counts > 0]
                best = np.fmax(best, ((sums**2 / counts[counts > 0]).sum() - degrees) / np.sqrt(2 * degrees))
    return float(best)

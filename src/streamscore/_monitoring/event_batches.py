"""Converts and validates the arguments of a monitor's methods, before any of them is stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Floats, Integers
from streamscore._conversion.containers import get_column_names, is_scalar, to_numpy
from streamscore._conversion.errors import BadRow, make_field_error
from streamscore._conversion.output_alignment import select_model_predictions
from streamscore._conversion.timestamp_columns import TimestampColumn, read_timestamps
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.group_codes import NULL_KEY
from streamscore._groupby.time_axis import TimeAxis
from streamscore._monitoring.key_index import KeyIndex


def list_row_predictions(models: tuple[str, ...] | None, y_pred: Any) -> list[object]:
    """Return one row's prediction of each of `models`."""
    if models and hasattr(y_pred, "keys"):
        return list(select_model_predictions(y_pred, models))
    values = [y_pred] if is_scalar(y_pred) else list(y_pred)
    _check_model_count(models, -1 if hasattr(y_pred, "keys") else len(values))
    return values


def _check_model_count(models: tuple[str, ...] | None, count: int) -> None:
    if count != len(models or [None]):
        expected = (
            f"a value for each of the models {list(models)}"
            if models
            else "one number, or models= must name its values"
        )
        raise ValueError(f"y_pred must have, for each row, {expected}")


def read_numbers(plan: AggregationPlan, column: object, field: str) -> Floats:
    values = np.asarray(to_numpy(column, field), np.float64)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise ValueError(f"{field} must hold one number for each row, not the shape {values.shape}")
    values = values.ravel()
    is_invalid = np.isinf(values) if plan.settings.missing == "skip" else ~np.isfinite(values)
    if len(rows := np.flatnonzero(is_invalid | ((values < 0) & (field == "w")))):
        raise make_field_error(field, float(values[rows[0]]), int(rows[0]))
    return values


def read_predictions(aggregator: GroupedAggregator, y_pred: Any, w: object) -> Floats:
    """Return each row's weight, followed by its prediction of each model."""
    if aggregator.names and get_column_names(y_pred) is not None:
        columns = list(select_model_predictions(y_pred, aggregator.names))
    else:
        array = to_numpy(y_pred, "y_pred")
        columns = (
            list(array.T) if array.ndim == 2 else [array] * (len(aggregator.names or [None]) if not len(array) else 1)
        )
    _check_model_count(aggregator.names, len(columns))
    columns = [read_numbers(aggregator.plan, column, "y_pred") for column in columns]
    weights = np.ones(len(columns[0])) if w is None else read_numbers(aggregator.plan, w, "w")
    if len(lengths := {len(column) for column in (weights, *columns)}) > 1:
        raise ValueError(f"y_pred and w must have equal lengths, not {sorted(lengths)}")
    return np.column_stack([weights, *columns])


def read_times(axis: TimeAxis, column: Any, row_count: int) -> tuple[Integers, Integers, int]:
    """Return the microseconds and the encoded bucket of each time, and the type flags of their zone."""
    parsed: list[TimestampColumn] = []
    axis.run_with_date_order(lambda: parsed.append(read_timestamps(column, axis.time_format)), column)
    (timestamps,) = parsed
    if len(timestamps) != row_count:
        raise ValueError(f"y_pred has {row_count} rows but t has {len(timestamps)}")
    if timestamps.missing is not None:
        raise BadRow("t", "is missing", int(timestamps.missing.argmax()))
    zone_flags, codes = axis.validate_zone(timestamps.zone, 0), axis.create_empty().encode_column(timestamps)
    return timestamps.to_microseconds(), codes.gather_rows(codes.encoded_keys[:, 0]), zone_flags


def index_ids(ids: KeyIndex, columns: Sequence[object]) -> Integers:
    """Return the index of each row's id, after inserting the new ones."""
    encoded_ids = ids.encode_columns(columns)
    empty_ids = [NULL_KEY if (key := axis.find_key("")) is None else key for axis in ids.axes]
    if len(rows := np.flatnonzero(((encoded_ids == NULL_KEY) | (encoded_ids == empty_ids)).any(axis=1))):
        raise BadRow("id", "is missing or empty", int(rows[0]))
    indices: Integers = ids.get_or_insert_rows(encoded_ids)
    return indices

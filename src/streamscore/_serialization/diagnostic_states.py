"""Serializes and restores a `DiagnosticState`, except for the aggregator of its slices."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from streamscore._aggregates.settings import validate_integer
from streamscore._conversion.column_names import to_name_tuple
from streamscore._diagnostics.blocks import get_max_blocks
from streamscore._diagnostics.layout import MAX_CELLS, MAX_VALUES, DiagnosticLayout, Feature
from streamscore._diagnostics.nested_bins import MAX_VALUE_BINS, NestedBins
from streamscore._diagnostics.state import DiagnosticState, ModelState, get_stored_partitions
from streamscore._diagnostics.worst_rows import MAX_WORST_ROWS, WorstRows
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.key_axis import KeyAxis
from streamscore._metrics.losses import is_mean_loss
from streamscore._serialization.compressed_arrays import compress_array, decompress_array
from streamscore._serialization.state_arrays import SavedState


def serialize_diagnostics(state: DiagnosticState) -> SavedState:
    layout = {field.name: _to_lists(getattr(state.layout, field.name)) for field in dataclasses.fields(state.layout)}
    layout["features"] = [dict(zip(Feature._fields, feature, strict=True)) for feature in layout["features"]]
    models = [
        {
            "residuals": _serialize_bins(model.residuals),
            "calibration": _serialize_bins(model.calibration),
            "worst_rows": _serialize_worst_rows(model.worst_rows),
        }
        for model in state.models
    ]
    block_sums = list(map(_serialize_bins, state.block_sums))
    return {
        "layout": layout,
        "row_count": state.row_count,
        "pair_sums": compress_array(state.pair_sums),
        "block_sums": block_sums,
        "models": models,
    }


def restore_diagnostics(saved: SavedState, slices: GroupedAggregator) -> DiagnosticState:
    layout = _restore_layout(saved["layout"])
    keys = slices.take_snapshot().encoded_keys
    has_valid_keys = keys.shape[1] == 1 and ((keys >= 0) & (keys < layout.code_offsets[-1])).all()
    if not (has_valid_keys and is_mean_loss(slices.plan.metrics[layout.metric])):
        raise ValueError("its slices do not match its features and metric")
    slices.set_output_names(layout.models)
    cell_shape = layout.series_count, int(layout.code_offsets[-1]), layout.field_count
    partitions = zip(get_stored_partitions(layout), saved["block_sums"], strict=True)
    models = [
        ModelState(
            _restore_bins(model["residuals"], MAX_VALUE_BINS, 1),
            _restore_bins(model["calibration"], MAX_VALUE_BINS, 4),
            _restore_worst_rows(model["worst_rows"], len(layout.id_columns)),
        )
        for model, _ in zip(saved["models"], layout.models, strict=True)
    ]
    return DiagnosticState(
        layout,
        validate_integer(saved["row_count"], "row_count", 0),
        slices,
        decompress_array(saved["pair_sums"], "f8", layout.series_count, layout.pair_offsets[-1], layout.field_count),
        tuple(_restore_bins(bins, get_max_blocks(partition), *cell_shape) for partition, bins in partitions),
        tuple(models),
    )


def _to_lists(value: Any) -> Any:
    return list(map(_to_lists, value)) if isinstance(value, tuple) else value


def _restore_layout(saved: SavedState) -> DiagnosticLayout:
    features = []
    for feature in (Feature(**fields) for fields in saved["features"]):
        to_name_tuple([feature.name, feature.time_format or ""])
        values = tuple(map(str, feature.values)) if feature.kind == "category" else tuple(map(float, feature.values))
        is_ordered = all(low < high for low, high in itertools.pairwise(map(float, values[: feature.ordered_count])))
        if feature.kind not in ("category", "discrete", "number", "time") or not is_ordered:
            raise ValueError(f"the feature {feature.name!r} has an unknown kind or values that are not ascending")
        if feature.bin_count > MAX_VALUES:
            raise ValueError(f"the feature {feature.name!r} has over {MAX_VALUES} values")
        features.append(feature._replace(values=values))
    names = {name: to_name_tuple(saved[name]) for name in ("models", "partitions", "id_columns")}
    omitted = tuple((name, reason) for name, reason in map(to_name_tuple, saved["omitted_columns"]))
    validate_integer(saved["candidate_count"], "candidate_count", 0)
    fields: SavedState = saved | names | {"features": tuple(features), "omitted_columns": omitted}
    layout = DiagnosticLayout(**fields)
    if layout.count_cells(features) > MAX_CELLS:
        raise ValueError(f"it has over {MAX_CELLS:,} cells")
    return layout


def _serialize_bins(bins: NestedBins) -> SavedState:
    return {
        "level": bins.level,
        "size": len(bins.keys),
        "keys": compress_array(bins.keys),
        "sums": compress_array(bins.sums),
    }


def _restore_bins(saved: SavedState, max_bins: int, *shape: int) -> NestedBins:
    size, level = validate_integer(saved["size"], "size", 0), validate_integer(saved["level"], "level", -64)
    if size > max_bins:
        raise ValueError(f"it has {size} bins, expected at most {max_bins}")
    return NestedBins(
        level, decompress_array(saved["keys"], "i8", size), decompress_array(saved["sums"], "f8", size, *shape)
    )


def _serialize_worst_rows(rows: WorstRows) -> SavedState:
    ids = []
    for column in rows.ids.T:
        axis = KeyAxis()
        ids.append(axis.serialize_keys(axis.encode_rows(column.tolist())))
    file_indices = {file: index for index, file in enumerate(dict.fromkeys(rows.files))}
    locations = np.array([list(map(file_indices.get, rows.files)), rows.partitions, rows.lines], np.int64)
    return {
        "size": len(rows.lines),
        "squared_error_sum": compress_array(np.array(rows.squared_error_sum)),
        "values": compress_array(np.array([rows.magnitudes, rows.y_true, rows.y_pred])),
        "ids": ids,
        "files": list(file_indices),
        "locations": compress_array(locations),
    }


def _restore_worst_rows(saved: SavedState, id_count: int) -> WorstRows:
    size = min(validate_integer(saved["size"], "size", 0), MAX_WORST_ROWS)
    ids = np.empty((size, id_count), object)
    for column, saved_ids in zip(ids.T, saved["ids"], strict=True):
        axis = KeyAxis()
        distinct_keys, indices = np.unique(axis.deserialize_keys(saved_ids), return_inverse=True)
        column[:] = np.array(axis.decode_keys(distinct_keys).tolist(), object)[indices]
    file_indices, partitions, lines = decompress_array(saved["locations"], "i8", 3, size)
    files = np.array(to_name_tuple(saved["files"]), object)[file_indices]
    total = float(decompress_array(saved["squared_error_sum"], "f8", 1)[0])
    magnitudes, y_true, y_pred = decompress_array(saved["values"], "f8", 3, size)
    return WorstRows(total, magnitudes, y_true, y_pred, ids, files, partitions, lines)

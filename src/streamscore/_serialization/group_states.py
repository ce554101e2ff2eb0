"""Serializes and restores aggregators: their axes, their keys and the states of their groups."""

import copyreg
from collections.abc import Iterable

import numpy as np

from streamscore._aggregates.definitions import Metric
from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import validate_integer
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.axis import Axis
from streamscore._groupby.snapshot import Snapshot
from streamscore._serialization.format import build_header, pack_arrays, restore_plan
from streamscore._serialization.state_arrays import (
    SavedState,
    decode_moment_states,
    restore_state_array,
    serialize_state_array,
)


def serialize_snapshot(snapshot: Snapshot) -> SavedState:
    states = snapshot.states
    if not snapshot.axes:
        return serialize_state_array(states, states.get_moment_states()[0])
    saved = serialize_state_array(states, states.get_moment_states())
    saved["outputs"] = states.output_count
    columns = zip(snapshot.axes, snapshot.encoded_keys.T, strict=True)
    saved["axes"] = [{"type": axis.type_tag, **axis.serialize_keys(encoded_keys)} for axis, encoded_keys in columns]
    if states.plan.has_jackknife and snapshot.grand_total is not None:
        saved["overall"] = serialize_snapshot(Snapshot.from_ungrouped(snapshot.grand_total))
    return saved


def restore_snapshot(plan: AggregationPlan, saved: SavedState) -> Snapshot:
    if not saved.get("axes"):
        moments = decode_moment_states(plan, saved["summaries"], 1, -1)
        return Snapshot.from_ungrouped(restore_state_array(plan, saved, moments))
    axes = tuple(map(_create_empty_axis, saved["axes"]))
    columns = [axis.deserialize_keys(saved_axis) for axis, saved_axis in zip(axes, saved["axes"], strict=True)]
    encoded_keys = np.stack(columns, axis=1)
    output_count = validate_integer(saved["outputs"], "outputs", 1)
    moments = decode_moment_states(plan, saved["summaries"], len(encoded_keys), output_count)
    if not np.all(plan.get_field(moments, "count") + plan.get_field(moments, "skipped")):
        raise ValueError("it has a group with no rows")
    grand_total = restore_snapshot(plan, saved["overall"]).states if "overall" in saved else None
    return Snapshot(axes, encoded_keys, restore_state_array(plan, saved, moments), grand_total)


def _create_empty_axis(saved: SavedState) -> Axis:
    """Create an axis of the class that has the saved type tag. Each class is imported only if a state has it."""
    if saved["type"] == "key":
        from streamscore._groupby.key_axis import KeyAxis

        return KeyAxis()
    if saved["type"] == "time":
        from streamscore._groupby.time_axis import TimeAxis

        return TimeAxis.from_options(saved["step"], saved["tz"], saved["time_format"])
    if saved["type"] == "bins":
        from streamscore._groupby.bin_axis import BinAxis

        return BinAxis()
    raise ValueError(f"it has an axis of the unknown type {saved['type']!r}")


def serialize_state(aggregator: GroupedAggregator) -> SavedState:
    """Return the fields of a saved state that follow its header."""
    saved = serialize_snapshot(aggregator.take_snapshot())
    if (diagnostics := aggregator.diagnostics) is None:
        return saved
    from streamscore._serialization.diagnostic_states import serialize_diagnostics

    return saved | {"slices": serialize_state(diagnostics.slices), "diagnostics": serialize_diagnostics(diagnostics)}


def restore_state(plan: AggregationPlan, saved: SavedState) -> GroupedAggregator:
    aggregator = GroupedAggregator.from_snapshot(restore_snapshot(plan, saved))
    if "diagnostics" in saved:
        from streamscore._diagnostics.state import get_slice_plan
        from streamscore._serialization.diagnostic_states import restore_diagnostics

        slices = GroupedAggregator.from_snapshot(restore_snapshot(get_slice_plan(plan), saved["slices"]))
        aggregator.diagnostics = restore_diagnostics(saved["diagnostics"], slices)
    return aggregator


def serialize_aggregator(aggregator: GroupedAggregator) -> SavedState:
    """Serialize a partial result, for a checkpoint or another process."""
    return build_header("partial", aggregator.plan) | serialize_state(aggregator)


def restore_aggregator(saved: SavedState, custom_metrics: Iterable[Metric] = ()) -> GroupedAggregator:
    return restore_state(*restore_plan(saved, custom_metrics))


def _reduce_aggregator(aggregator: GroupedAggregator) -> tuple[object, tuple[SavedState, Iterable[Metric]]]:
    return restore_aggregator, (pack_arrays(serialize_aggregator(aggregator)), aggregator.plan.custom_metrics)


copyreg.pickle(GroupedAggregator, _reduce_aggregator)  # type: ignore[arg-type]

"""Serializes and restores the states of a `StateArray`."""

from typing import Any

from streamscore._aggregates.aggregate import decode_floats as decode_floats
from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Floats
from streamscore._conversion.column_names import to_name_tuple
from streamscore._groupby.state_array import StateArray

SavedState = dict[str, Any]


def serialize_state_array(states: StateArray, moment_states: Floats) -> SavedState:
    """Serialize `states`. `moment_states` are its moments, in the shape in which they are to be saved."""
    state: SavedState = {"summaries": moment_states}
    if states.names:
        state["names"] = states.names
    for index, aggregate in enumerate(states.plan.aggregates):
        if index:  # aggregate 0 is the moments
            state |= aggregate.serialize_state(states.export_state(index))
    if states.plan.is_order_dependent:
        state["clustered"], state["finished"] = states.clustered, states.finished
    return state


def restore_state_array(plan: AggregationPlan, state: SavedState, moment_states: Floats) -> StateArray:
    """Validate and restore `state`. `moment_states` are its decoded moments, with shape (groups, outputs, width)."""
    group_count, output_count, _ = moment_states.shape
    if not 0 < output_count <= 1 << 24:
        raise ValueError(f"it has {output_count} outputs, expected 1 to {1 << 24}")
    if plan.ranking_metric and "names" not in state and moment_states.any():
        raise ValueError("'names' is missing, but a comparison requires it")
    # Check all sizes before the allocation, which can be quadratic in `output_count`.
    restored = [aggregate.restore_state(state, group_count, output_count) for aggregate in plan.aggregates[1:]]
    states = StateArray(plan, output_count, group_count, decode_output_names(state, output_count))
    states.set_moments(moment_states)
    if plan.is_order_dependent:
        states.clustered, states.finished = bool(state["clustered"]), bool(state["finished"])
    for index, exported in enumerate(restored, 1):
        states.import_state(index, exported, validate=True)
    return states


def decode_output_names(state: SavedState, output_count: int) -> tuple[str, ...] | None:
    if "names" not in state:
        return None
    names = to_name_tuple(state["names"])
    if not len(set(names)) == len(names) == output_count:
        raise ValueError(f"'names' must have {output_count} distinct entries, one per output")
    return names


def decode_moment_states(plan: AggregationPlan, saved: object, *shape: int) -> Floats:
    """Decode and validate moment states, reshaped to `(*shape, len(plan.fields))`."""
    array = decode_floats(saved)
    if array.size and array.ndim > 1 and array.shape[-1] != len(plan.fields):
        raise ValueError(f"'summaries' has width {array.shape[-1]}, expected {len(plan.fields)}")
    array = array.reshape(*shape, len(plan.fields))
    if not plan.are_valid_states(array):
        raise ValueError("'summaries' contains invalid moments")
    return array

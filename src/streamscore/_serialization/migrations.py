"""Migrates a state from an earlier format version to the current one."""

import datetime as dt
import decimal
from collections.abc import Callable
from typing import Any

import numpy as np

from streamscore._aggregates.formulas import MEAN_OF_TERM
from streamscore._aggregates.plan import AggregationPlan
from streamscore._groupby.key_axis import KeyAxis
from streamscore._serialization.filter_migration import migrate_filter
from streamscore._serialization.state_arrays import SavedState, decode_floats

_KEY_DECODERS: dict[str, Callable[[Any], object]] = {
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "microseconds": lambda count: dt.timedelta(microseconds=count),
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
    "float": float,
}
_SAMPLE_KEYS = ("whole", "marks", "anchors")
PlanFactory = Callable[[SavedState], AggregationPlan]


def migrate_state(saved: SavedState, create_plan: PlanFactory) -> SavedState:
    """Return `saved` in the current format. `create_plan` maps settings to the plan for the saved metrics."""
    if saved["version"] == 1:
        saved = _migrate_from_format_1(saved, create_plan)
    return _migrate_from_format_2(saved)


def _migrate_from_format_2(old_state: SavedState) -> SavedState:
    """Add the type tag of each axis, rewrite the filters, and remove the hashes of sampled bytes."""
    if "origin" in old_state:
        inputs = [{key: file[key] for key in file if key not in _SAMPLE_KEYS} for file in old_state["origin"]["inputs"]]
        inputs = [file | {"where": migrate_filter(file["where"])} if file.get("where") else file for file in inputs]
        old_state = old_state | {"origin": {**old_state["origin"], "inputs": inputs}}
    if old_state["kind"] not in ("grouped", "timeline"):
        return old_state
    axes = [{"type": "key", **axis} for axis in old_state["axes"]]
    if old_state["kind"] == "timeline":  # only its last axis was not a key axis
        axes[-1]["type"] = "time"
    return old_state | {"axes": axes}


def _migrate_from_format_1(old_state: SavedState, create_plan: PlanFactory) -> SavedState:
    state = dict(old_state)
    if "pred" in old_state:
        state["origin"] = {"pred": old_state["pred"], "inputs": old_state["inputs"]}
        if _count_outputs(old_state) == len(old_state["pred"]):  # an empty frame always had one output
            state["names"] = old_state["pred"]
    if old_state["kind"] == "grouped":
        state["axes"] = _migrate_axes(old_state["by"], old_state["keys"])
    if "sketches" in old_state:
        state["sketch_sizes"] = [len(sketch) for sketch in old_state["sketches"]]
        state["sketches"] = [pair for sketch in old_state["sketches"] for pair in sketch]
    if old_state["kind"] == "comparison":
        metrics = create_plan(old_state["settings"]).metrics.values()
        loss = next(
            metric for metric in metrics if metric.formula == MEAN_OF_TERM and metric.bigger_is_better is not None
        )
        test_settings = {"uncertainty": "independent", "ranked_by": loss.identity, "looks": "one"}
        state["settings"] = old_state["settings"] | test_settings
        state["names"] = old_state["models"]
    if old_state["kind"] == "estimate":
        # Format 1 stored moments per metric. Metrics with the same loss now share them.
        state["settings"] = old_state["settings"] | {"uncertainty": "independent"}
        plan = create_plan(state["settings"])
        labels = [metric.terms[0].label for metric in plan.metrics.values()]
        state["losses"] = np.array(old_state["losses"], np.float64)[[labels.index(label) for label in plan.losses]]
    if "losses" in old_state:
        # Format 1 had no jackknife blocks, so put all rows in one block.
        moment_states = decode_floats(old_state["summaries"]).reshape(-1)
        has_rows = bool(moment_states.any())
        state["part_counts"], state["parts"] = [int(has_rows)], [0, *moment_states] if has_rows else []
        state["clustered"] = state["finished"] = False
    return state


def _count_outputs(old_state: SavedState) -> int:
    if "outputs" in old_state:
        return int(old_state["outputs"])
    moments = old_state["summaries"]
    return len(moments) // (8 * len(old_state["fields"])) if isinstance(moments, bytes) else len(moments)


def _migrate_axes(by: list[str] | None, keys: list[object]) -> list[SavedState]:
    """Convert format 1 keys to axes. Keys that now compare equal, such as 7 and "7", are merged on load."""
    rows = [key if isinstance(key, list) else [key] for key in keys]
    axes = list(map(KeyAxis, by)) if by else [KeyAxis() for _ in range(len(rows[0]) if rows else 1)]
    columns = list(zip(*rows, strict=True)) or [() for _ in axes]
    return [
        axis.serialize_keys(axis.encode_objects(list(map(_decode_key, column))))
        for axis, column in zip(axes, columns, strict=True)
    ]


def _decode_key(saved: object) -> object:
    if not isinstance(saved, dict):
        return saved
    ((tag, value),) = saved.items()
    return _KEY_DECODERS[tag](value)

"""The saved format, which docs/saved-state.md describes.

A saved state is one dict: a header, then the scorer's own fields. Files hold that dict as JSON and pickles hold it
with packed arrays, so neither depends on the attributes of a class.
"""

import json
import os
from collections.abc import Iterable, Sequence

from streamscore._aggregates.aggregate import PICKLED_FLOAT
from streamscore._aggregates.definitions import Metric
from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import Settings
from streamscore._metrics.custom import custom
from streamscore._metrics.plan_cache import get_plan
from streamscore._serialization.atomic import StrPath
from streamscore._serialization.json_encoding import ARRAY_KEYS, verify_checksum
from streamscore._serialization.state_arrays import SavedState

FORMAT = "streamscore"
VERSION = 4

# The kinds that `infer_kind` cannot infer from the settings and axes, and the kind that it returns for each.
_INFERRED_KINDS = {"rolling": "accumulator", "river": "accumulator", "fading_by_time": "fading", "monitor": "timeline"}
_CORRUPTION_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
)


class CorruptionErrorContext:
    """A context that converts any error from decoding `source` into a ValueError that reports it as damaged."""

    def __init__(self, source: str) -> None:
        self.source = source

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _CORRUPTION_ERRORS):
            detail = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{self.source} is damaged: {detail}") from error


def build_header(kind: str, plan: AggregationPlan) -> SavedState:
    return {"format": FORMAT, "version": VERSION, "kind": kind, **plan.header}


def infer_kind(settings: Settings, axis_tags: Sequence[str], has_diagnostics: bool) -> str:
    """Return the kind of scorer that reads an aggregator with these `settings` and axes."""
    if has_diagnostics:
        return "diagnostics"
    if settings.half_life is not None:
        return "fading"
    if axis_tags:
        return "timeline" if axis_tags[-1] == "time" else "grouped"
    if settings.uncertainty is None:
        return "accumulator"
    return "estimate" if settings.ranked_by is None else "comparison"


def check_kind(kind: str, settings: Settings, saved: SavedState) -> None:
    """Raise unless a scorer of `kind` can have `settings` and the axes of `saved`."""
    axis_tags = [axis["type"] for axis in saved["axes"]] if "axes" in saved else ()
    inferred_kind = infer_kind(settings, axis_tags, "diagnostics" in saved)
    if "time" in axis_tags[:-1] or inferred_kind != _INFERRED_KINDS.get(kind, kind):
        raise ValueError(f"its settings and axes do not match its kind {saved['kind']!r}")


def restore_plan(saved: SavedState, custom_metrics: Iterable[Metric]) -> tuple[AggregationPlan, SavedState]:
    """Return the plan of `saved`, and `saved` migrated to the current format.

    A custom metric that is not among `custom_metrics` can be read and merged, but not updated.
    """
    metrics = saved["metrics"]
    if "sum:custom:" in "".join(saved["fields"]):
        by_name = {name: custom(name, None) for name in metrics if f"sum:custom:{name}" in saved["fields"]}
        by_name |= {metric.name: metric for metric in custom_metrics if metric.name in by_name}
        metrics = [by_name.get(name, name) for name in metrics]
    if saved["version"] < 3:  # format 4 only adds to format 3
        from streamscore._serialization.migrations import migrate_state

        saved = migrate_state(saved, lambda settings: get_plan(metrics, **settings))
    plan = get_plan(metrics, **saved["settings"])
    if tuple(saved["fields"]) != plan.fields:
        raise ValueError(f"its fields do not match its metrics {list(plan.metrics)}")
    return plan, saved


def check_version(saved: object, source: str) -> None:
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f"{source} is not a saved streamscore state")
    version = saved.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{source} is damaged: it has no valid version")
    if version > VERSION:
        raise ValueError(f"{source} was saved by a newer streamscore (format {version}); upgrade to read it")


def pack_arrays(saved: SavedState) -> SavedState:
    """Replace the arrays in `saved` with bytes or lists, so that a pickle does not depend on NumPy's pickle format."""
    for name in ARRAY_KEYS.intersection(saved):
        value = saved[name]
        if isinstance(value, dict):
            pack_arrays(value)
        elif value.dtype.kind == "f":
            saved[name] = value.astype(PICKLED_FLOAT, copy=False).tobytes()
        else:
            saved[name] = value.tolist()
    return saved


def read_state(path: StrPath) -> SavedState:
    """Read the JSON file `path`, and verify its version and checksum."""
    source = os.fspath(path)
    with open(path, "rb", buffering=0) as file:
        # Check the first bytes, to reject a large data file without reading all of it.
        text = file.read(4096)
        if not text.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            raise ValueError(f"{source} is not a saved streamscore state")
        text += file.read()
    with CorruptionErrorContext(source):
        saved: SavedState = json.loads(text)
    check_version(saved, source)
    with CorruptionErrorContext(source):
        if "checksum" in saved and not verify_checksum(saved.pop("checksum"), text, saved):
            raise ValueError("its checksum does not match")
    return saved

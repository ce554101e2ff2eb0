"""Opens saved states. Pickles of formats 1 and 2 name this module."""

import functools
import os
from collections.abc import Iterable
from typing import Any

from streamscore._aggregates.definitions import Metric
from streamscore._api.scorer_classes import get_scorer_class
from streamscore._serialization.atomic import StrPath
from streamscore._serialization.format import CorruptionErrorContext, check_version, read_state
from streamscore._serialization.saveable import Saveable
from streamscore._serialization.state_arrays import SavedState


def load(path: StrPath, custom: Iterable[Metric] = ()) -> Any:
    """Load the scorer that `save` wrote to `path`. To keep updating custom metrics, pass them as `custom`."""
    return _restore_scorer(read_state(path), custom, os.fspath(path))


def from_dict(state: SavedState, custom: Iterable[Metric] = ()) -> Any:
    """Restore a scorer from the output of `to_dict`. To keep updating custom metrics, pass them as `custom`."""
    return _restore_scorer(state, custom, "the dict")


def unpickle(
    saved: SavedState, custom: Iterable[Metric], subclass: type[Saveable] | None, attributes: dict[str, object]
) -> Saveable:
    """Restore a pickle of format 1 or 2, which names this function and passes these arguments."""
    return (subclass or _get_saveable_class(saved["kind"]))._from_pickled_state((saved, custom, attributes))


def _restore_scorer(saved: SavedState, custom: Iterable[Metric], source: str) -> Saveable:
    check_version(saved, source)
    with CorruptionErrorContext(source):
        return _get_saveable_class(saved["kind"])._from_saved_state(saved, custom)


@functools.cache
def _get_saveable_class(kind: str) -> type[Saveable]:
    if kind != "river":
        return get_scorer_class(kind)
    from streamscore import river

    return river.Metric

# mypy: disable-error-code="arg-type, attr-defined, call-arg, has-type, no-any-return, union-attr, untyped-decorator"
"""The groups of a monitor, each with its change detectors. The group at index 0 stands for the whole stream."""

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t
from cython.cimports.streamscore._monitoring.change_detector import CusumDetector
from cython.cimports.streamscore._monitoring.key_index import KeyIndex

from streamscore._conversion.arrays import Integers
from streamscore._groupby.key_axis import KeyAxis

_MIN_COMPACTED_GROUPS = 1024


@cython.final
@cython.no_gc
@cython.cclass
class Group:
    def __init__(self, key: tuple[object, ...]) -> None:
        self.key = key


@cython.final
@cython.cclass
class GroupTable:
    """The group of the key at index i of `keys` is `groups[i + 1]`."""

    def __init__(self, column_count: int) -> None:
        self.keys = KeyIndex([KeyAxis() for _ in range(column_count)]) if column_count else None
        self.groups = [Group(())]

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def get_or_insert(self, key: Any) -> Py_ssize_t:
        index: Py_ssize_t = self.keys.get_or_insert(key) + 1
        if index == len(self.groups):
            self.groups.append(Group(tuple(key) if isinstance(key, (tuple, list)) else (key,)))
        return index

    def get_or_insert_rows(self, columns: Sequence[object]) -> Integers:
        indices = self.keys.get_or_insert_rows(self.keys.encode_columns(columns)) + 1
        self._add_missing_groups()
        return indices

    def _add_missing_groups(self) -> None:
        if len(new_indices := np.arange(len(self.groups) - 1, len(self.keys))):
            self.groups += map(Group, self.keys.decode_keys(new_indices))

    def needs_compaction(self) -> bool:
        return len(self.groups) > 2 * self.compacted_count + _MIN_COMPACTED_GROUPS

    def compact_groups(self, pending_groups: Integers, horizon: int | None) -> Integers:
        """Keep `pending_groups` and the groups with a row since `horizon`. Return each old group's new index."""
        is_kept = np.array([group.detectors is not None and not is_idle(group, horizon) for group in self.groups])
        is_kept[0] = is_kept[pending_groups] = True
        groups = [self.groups[index] for index in np.flatnonzero(is_kept).tolist()]
        if self.keys is not None:
            self.keys = self.keys.select_keys(np.flatnonzero(is_kept[1:]))
        self.groups, self.compacted_count = groups, len(groups)
        return is_kept.cumsum() - 1

    def serialize_state(self) -> dict[str, Any]:
        return {
            "keys": None if self.keys is None else self.keys.serialize_keys(np.arange(len(self.keys))),
            "last_times": [group.last_time for group in self.groups],
            "detectors": [[detector.serialize_state() for detector in group.detectors or ()] for group in self.groups],
        }

    def restore_state(self, saved: dict[str, Any], output_count: int) -> None:
        if self.keys is not None:
            keys: KeyIndex = KeyIndex.from_saved(saved["keys"], len(saved["detectors"]) - 1)
            if len(keys.axes) != len(self.keys.axes):
                raise ValueError("its groups do not match its axes")
            self.keys = keys
            self._add_missing_groups()
        group: Group
        for group, last_time, states in zip(self.groups, saved["last_times"], saved["detectors"], strict=True):
            group.last_time = None if last_time is None else int(last_time)
            group.detectors = [CusumDetector() for _ in range(output_count)] if states else None
            for detector, state in zip(group.detectors or (), states, strict=True):
                detector.restore_state(state)


def is_idle(group: Group, horizon: int | None) -> bool:
    return horizon is not None and group.last_time is not None and group.last_time < horizon

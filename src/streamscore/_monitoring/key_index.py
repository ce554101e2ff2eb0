# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Numbers ids or group keys consecutively. They are compared by value, so 7 and "7" are one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t
from cython.cimports.streamscore._groupby.axis import Axis
from cython.cimports.streamscore._groupby.hash_table import GroupHashTable
from cython.cimports.streamscore._groupby.structs import MAX_AXES

from streamscore._conversion.arrays import Integers, stack_columns
from streamscore._conversion.key_columns import convert_column
from streamscore._groupby.key_axis import KeyAxis, encode_on_axis


@cython.final
@cython.cclass
class KeyIndex:
    """Has one axis for each column of a key. A key of several columns is a tuple."""

    def __init__(self, axes: Sequence[KeyAxis], encoded_columns: Sequence[Integers] = ()) -> None:
        self.axes, self.hash_table = tuple(axes), GroupHashTable(len(axes))
        if encoded_columns:
            self.hash_table.get_or_insert_ids(stack_columns(encoded_columns))

    def __len__(self) -> int:
        return self.hash_table.count

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def get_or_insert(self, key: Any) -> Py_ssize_t:
        encoded_keys = cython.declare(cython.longlong[MAX_AXES])
        type_flags: cython.int = 0
        index: cython.int = 0
        is_sequence: cython.bint = isinstance(key, (tuple, list))
        if len(self.axes) != (len(key) if is_sequence else 1):
            raise ValueError(f"expected a key or an id of {len(self.axes)} column(s), not {key!r:.200}")
        for i in range(len(self.axes)):
            axis = cython.cast(Axis, self.axes[i])
            axis.encode_value(key[i] if is_sequence else key, encoded_keys + i, cython.address(type_flags))
            axis.type_flags |= type_flags
        self.hash_table.reserve(self.hash_table.count + 1)
        self.hash_table.lookup_batch(encoded_keys, 1, cython.address(index))
        return index

    def encode_columns(self, columns: Sequence[object]) -> Integers:
        """Return the encoded keys of the rows of `columns`, in shape (rows, columns)."""
        if len(columns) != len(self.axes):
            raise ValueError(f"expected keys or ids of {len(self.axes)} column(s), not {len(columns)}")
        pairs = zip(self.axes, columns, strict=True)
        return stack_columns([encode_on_axis(axis, convert_column(column)) for axis, column in pairs])

    def get_or_insert_rows(self, encoded_keys: Integers) -> Integers:
        return self.hash_table.get_or_insert_ids(encoded_keys)

    def decode_keys(self, indices: Integers) -> list[tuple[object, ...]]:
        keys = self.hash_table.get_keys()[indices]
        columns = [axis.decode_keys(keys[:, i].copy()).tolist() for i, axis in enumerate(self.axes)]
        return list(zip(*columns, strict=True))

    def select_keys(self, indices: Integers) -> KeyIndex:
        """Return an index of only the distinct keys at `indices`, in that order. This one must not be used again."""
        keys = self.hash_table.get_keys()[indices]
        return KeyIndex(*zip(*[axis.compact_keys(keys[:, i].copy()) for i, axis in enumerate(self.axes)], strict=True))

    def serialize_keys(self, indices: Integers) -> list[dict[str, Any]]:
        keys = self.hash_table.get_keys()[indices]
        return [axis.serialize_keys(keys[:, i].copy()) for i, axis in enumerate(self.axes)]

    @staticmethod
    def from_saved(saved: list[dict[str, Any]], size: int) -> KeyIndex:
        axes = [KeyAxis() for _ in saved]
        index = KeyIndex(axes, [axis.deserialize_keys(keys) for axis, keys in zip(axes, saved, strict=True)])
        if len(index) != size or not 0 < len(axes) <= MAX_AXES:
            raise ValueError(f"it has {len(index)} distinct keys or ids, expected {size}")
        return index

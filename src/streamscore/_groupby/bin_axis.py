# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The axis of `Bins`, whose encoded key is the index of a bin."""

from __future__ import annotations

import bisect
import dataclasses
import math
import numbers
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.streamscore._groupby.axis import Axis

from streamscore._conversion.arrays import Array, Floats, Integers, build_array_in_parallel, to_arrow
from streamscore._conversion.bins import Edges, format_bin_labels, format_edge, validate_edges
from streamscore._conversion.column_names import to_name_tuple
from streamscore._conversion.containers import to_float, to_numpy
from streamscore._conversion.errors import BadRow
from streamscore._conversion.predicates import Predicate, format_key_predicate
from streamscore._groupby.code_kernels import compute_bin_indices
from streamscore._groupby.group_codes import NULL_KEY, GroupCodes
from streamscore._groupby.key_labels import KeyLabels

if TYPE_CHECKING:
    import pyarrow as pa

    from streamscore._conversion.batches import Batch


@cython.final
@cython.cclass
class BinAxis(Axis):
    """Groups numbers by right-closed ranges. Bin i has the values above `edges[i − 1]` and up to `edges[i]`."""

    type_tag = "bins"
    edges = cython.declare(tuple, visibility="readonly")

    def __init__(self, name: str | None = None, edges: Edges = ()) -> None:
        Axis.__init__(self, name)
        self.edges = edges

    def create_empty(self) -> BinAxis:
        return BinAxis(self.name, self.edges)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def encode_value(self, value: object, encoded_key: cython.p_longlong, type_flags: cython.p_int) -> cython.int:
        try:
            number = value if type(value) is float else to_float(value, self.name, 0)
        except BadRow as error:
            raise ValueError(f"the key {self.name!r} {error.problem}") from None
        encoded_key[0], type_flags[0] = bisect.bisect_left(self.edges, number) if number == number else NULL_KEY, 0
        return 0

    def find_key(self, key: object) -> int | None:
        """Return the encoded key of the bin that has the label `key` or contains the number `key`, if there is one."""
        if key is None or isinstance(key, numbers.Real):
            return NULL_KEY if key is None or math.isnan(key) else bisect.bisect_left(self.edges, float(key))
        labels = format_bin_labels(self.edges)
        return labels.index(key) if key in labels else None

    def format_predicates(self, key: object) -> list[str]:
        """Return the filter conditions that select the bin of `key`."""
        index = self.find_key(key)
        if index is None or index == NULL_KEY:
            return [format_key_predicate(self.name, None)]
        bounds = [(">", index - 1), ("<=", index)]
        return [
            str(Predicate(self.name, sign, format_edge(self.edges[edge_index])))
            for sign, edge_index in bounds
            if 0 <= edge_index < len(self.edges)
        ]

    def validate_column(self, column: object, batch: Batch, skips_missing: bool) -> tuple[Array, Batch]:
        values = to_numpy(column, self.name)
        if values.ndim != 1:
            raise ValueError(f"the key {self.name!r} must hold one number for each row, not the shape {values.shape}")
        return values, batch

    def encode_column(self, column: Floats, first_row: int = 0) -> GroupCodes:
        edges = self.edges
        codes = build_array_in_parallel(
            column.shape, np.int32, lambda rows, out: compute_bin_indices(column[rows], edges, out)
        )
        return GroupCodes(codes, 0, np.append(np.arange(len(edges) + 1), [NULL_KEY] * 2).reshape(-1, 1))

    def remap_keys(self, other: Axis, encoded_keys: Integers, owned: bool, thread_private: bool = False) -> Integers:
        if not isinstance(other, BinAxis) or other.edges != self.edges:
            raise ValueError(
                f"the two states have different bins of {self.name!r}; "
                "score one with like= (--like) set to the other, or give both the same edges"
            )
        return encoded_keys

    def hash_keys(self, encoded_keys: Integers) -> Array:
        return encoded_keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)

    def serialize_keys(self, encoded_keys: Integers) -> dict[str, Any]:
        return {"name": self.name, "edges": list(self.edges), "keys": KeyLabels(encoded_keys).tolist()}

    def deserialize_keys(self, saved: dict[str, Any]) -> Integers:
        (self.name,) = to_name_tuple([saved["name"]])
        self.edges = validate_edges(saved["edges"], self.name)
        if not all([key is None or (type(key) is int and 0 <= key <= len(self.edges)) for key in saved["keys"]]):
            raise ValueError(f"the keys of {self.name!r} must be bin indices from 0 to {len(self.edges)}")
        return np.array([NULL_KEY if key is None else key for key in saved["keys"]], np.int64)

    def decode_keys(self, encoded_keys: Integers) -> KeyLabels:
        return BinKeyLabels(encoded_keys, format_bin_labels(self.edges))


@dataclasses.dataclass(frozen=True, eq=False)
class BinKeyLabels(KeyLabels):
    labels: list[str]

    def tolist(self) -> list[Any]:
        return [None if code == NULL_KEY else self.labels[code] for code in self.codes.tolist()]

    def to_arrow(self) -> pa.Array:
        import pyarrow as pa

        return pa.array(self.labels, pa.string()).take(to_arrow(self.codes, self.codes == NULL_KEY))

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The interface that group-by columns implement."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

if TYPE_CHECKING:
    from streamscore._conversion.arrays import Integers
    from streamscore._conversion.batches import Batch
    from streamscore._groupby.group_codes import GroupCodes
    from streamscore._groupby.key_labels import KeyLabels


@cython.cclass
class Axis:
    """Maps each value of a column to an int64 encoded key. Rows with equal keys on all axes form a group.

    An encoded key is meaningful only together with its axis, which may hold a dictionary. `NULL_KEY` denotes a missing
    value. Arrays of encoded keys are one-dimensional and int64.

    The callers use the methods in this order:

    - A batch: `validate_column` on the shared axis; `create_empty` and `encode_column` for each chunk of rows, in any
      thread; then a merge of each partial result.
    - A merge: `remap_keys` on the receiving axis, which then gains the `type_flags` of the other.
    - A single row: `encode_value` on the shared axis.
    - A result: `sort_keys`, which calls `decode_keys`.
    - A saved state: `serialize_keys`, and `deserialize_keys` on an empty axis.

    `validate_column`, `try_encode_directly`, `sort_keys` and `compact_keys` have default implementations. An update may
    fail after its keys were encoded, so whatever a shared axis stores before the commit must not affect any value.

    Attributes:
        name: The name of the result column, or None if the keys are unnamed.
        type_flags: A bit set, defined by the subclass, that describes the values seen, such as their types or time
            zones. The aggregator combines it with `|` when it commits an update.
    """

    type_tag = ""  # identifies the class in a saved state
    preserves_row_order = False  # whether ascending encoded keys are in stream order, which the jackknife can use

    def __init__(self, name: str | None = None) -> None:
        self.name, self.type_flags = name, 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def encode_value(self, value: object, encoded_key: cython.p_longlong, type_flags: cython.p_int) -> cython.int:
        """Write the encoded key and the type flags of one `value` to the output pointers, and return 0.

        Must agree with `encode_column`, and must not modify `self.type_flags`. Only a compiled subclass can override
        this C method.
        """
        raise NotImplementedError

    def create_empty(self) -> Axis:
        """Return an axis with the same configuration and no keys, for thread-private aggregation."""
        raise NotImplementedError

    def validate_column(self, column: object, batch: Batch, skips_missing: bool) -> tuple[object, Batch]:
        """Return `column` in the form that `encode_column` takes, and `batch` with any unusable rows marked missing.

        The returned column must support `len` and slicing. Raises `BadRow` for an invalid value, and for an unusable
        row unless `skips_missing` is true. Must not modify the axis.
        """
        return column, batch

    def encode_column(self, column: Any, first_row: int = 0) -> GroupCodes:
        """Dictionary-encode a slice of a validated column, and add its flags to `type_flags`.

        The result has one code per row, and its `encoded_keys` have shape (entries, 1). The axis must be
        thread-private. `first_row` is the index of the slice's first row in the batch, for error messages.
        """
        raise NotImplementedError

    def try_encode_directly(self, column: object) -> Integers | None:
        """Return each row's encoded key if that needs no lookup, or None if `column` must be dictionary-encoded.

        This is a fast path for high cardinality. On success it updates `type_flags`, as `encode_column` does.
        """
        return None

    def remap_keys(self, other: Axis, encoded_keys: Integers, owned: bool, thread_private: bool = False) -> Integers:
        """Translate `encoded_keys` of the axis `other` to encoded keys of this axis, without modifying the array.

        Raises `ValueError` if the two configurations cannot be merged. If `owned` is true, this axis may take over the
        buffers of `other`. If `thread_private` is true, the GIL may be released.
        """
        raise NotImplementedError

    def hash_keys(self, encoded_keys: Integers) -> Integers:
        """Return a uint64 hash of each key's decoded value, which is identical in every process."""
        raise NotImplementedError

    def serialize_keys(self, encoded_keys: Integers) -> dict[str, Any]:
        """Return the configuration and `encoded_keys`, one for each group, as JSON-compatible data."""
        raise NotImplementedError

    def deserialize_keys(self, saved: dict[str, Any]) -> Integers:
        """Validate and load the result of `serialize_keys` into this empty axis. Return the encoded keys, in order."""
        raise NotImplementedError

    def decode_keys(self, encoded_keys: Integers) -> KeyLabels:
        """Decode distinct `encoded_keys` to the labels of a result column, which have a default sort order."""
        raise NotImplementedError

    def sort_keys(self, encoded_keys: Integers, natural: bool) -> tuple[KeyLabels, Integers]:
        """Return the labels of distinct `encoded_keys` and the indices that sort them. `natural` puts 2 before 10."""
        labels = self.decode_keys(encoded_keys)
        return labels, labels.compute_sort_order(natural)

    def compact_keys(self, encoded_keys: Integers) -> tuple[Axis, Integers]:
        """Return an axis that stores little more than `encoded_keys`, and their translation. It may be this axis."""
        return self, encoded_keys

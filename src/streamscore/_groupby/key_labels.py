"""Key columns of a result, which are converted to Python objects lazily."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamscore._conversion.arrays import Integers, argsort_distinct, pack_validity_bitmap, take_rows, to_arrow
from streamscore._conversion.keys import Key
from streamscore._groupby.group_codes import NULL_KEY
from streamscore._groupby.string_dictionary import StringDictionary
from streamscore._groupby.string_sort import compute_string_order, parse_sort_values

if TYPE_CHECKING:
    import pyarrow as pa


@dataclasses.dataclass(frozen=True, eq=False)
class KeyLabels:
    """Integer keys, stored directly in `codes`. Subclasses use `codes` as indices into a dictionary."""

    codes: Integers

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Integers) -> "KeyLabels":
        codes = self.codes[rows] if isinstance(rows, slice) else take_rows(self.codes, rows)
        return dataclasses.replace(self, codes=codes)

    @property
    def has_null(self) -> bool:
        return bool((self.codes == NULL_KEY).any())

    def tolist(self) -> list[Any]:
        keys: list[Key] = self.codes.tolist()
        for row in (self.codes == NULL_KEY).nonzero()[0].tolist():
            keys[row] = None
        return keys

    def to_arrow(self) -> "pa.Array":
        return to_arrow(self.codes, self.codes == NULL_KEY)

    def compute_sort_order(self, natural: bool) -> Integers:
        """Return the indices that sort the distinct keys, with null last. If `natural`, "2" sorts before "10"."""
        return argsort_distinct(self.codes - 1 if self.has_null else self.codes)  # null wraps to the int64 maximum


@dataclasses.dataclass(frozen=True, eq=False)
class StringKeyLabels(KeyLabels):
    dictionary: StringDictionary

    def tolist(self) -> list[Any]:
        if 2 * self.dictionary.count < len(self):  # rows with equal keys share one object
            strings = self.dictionary.get_strings(np.arange(self.dictionary.count))
            keys: list[Key] = np.array(strings, object)[self.codes].tolist()
            return keys
        return self.dictionary.get_strings(np.ascontiguousarray(self.codes))

    def to_arrow(self) -> "pa.Array":
        import pyarrow as pa

        offsets, data = self.dictionary.gather_strings(np.ascontiguousarray(self.codes))
        if len(data) < 2**31:
            buffers = [
                pack_validity_bitmap(self.codes == 0),
                pa.py_buffer(offsets.astype(np.int32)),
                pa.py_buffer(data),
            ]
            array = pa.Array.from_buffers(pa.string(), len(self), buffers)
            with contextlib.suppress(pa.ArrowInvalid):  # invalid UTF-8
                array.validate(full=True)
                return array
        return pa.array((key and key.encode(errors="backslashreplace") for key in self.tolist()), pa.large_string())

    def compute_sort_order(self, natural: bool) -> Integers:
        numbers = parse_sort_values(self.dictionary, self.codes) if natural else np.full(1, np.nan)
        is_number = ~np.isnan(numbers)
        if is_number.all() and np.diff(take_rows(numbers, order := argsort_distinct(numbers))).all():
            return order
        order = compute_string_order(self.dictionary, self.codes)
        return take_rows(order, numbers[order].argsort(kind="stable")) if is_number.any() else order


@dataclasses.dataclass(frozen=True, eq=False)
class ObjectKeyLabels(KeyLabels):
    keys: Sequence[Key]

    def tolist(self) -> list[Any]:
        return [self.keys[code] for code in self.codes.tolist()]

    def to_arrow(self) -> "pa.Array":
        import pyarrow as pa

        try:
            dictionary = pa.array(self.keys)
        except OverflowError:  # integers outside the int64 range
            dictionary = pa.array(self.keys, pa.decimal256(76))
        return dictionary.take(to_arrow(self.codes))

    def compute_sort_order(self, natural: bool) -> Integers:
        keys = self.tolist()
        non_null_indices = [index for index, key in enumerate(keys) if key is not None]
        null_indices = [index for index, key in enumerate(keys) if key is None]
        return np.array([*sorted(non_null_indices, key=keys.__getitem__), *null_indices], np.int64)

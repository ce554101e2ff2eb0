"""The axis of a key column."""

import collections
import datetime as dt
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from streamscore._conversion.arrays import Array, Integers, build_array_in_parallel, unpack_validity_bitmap
from streamscore._conversion.column_names import to_name_tuple
from streamscore._conversion.containers import combine_chunks, from_arrow
from streamscore._conversion.key_columns import (
    CategoricalColumn,
    ConstantColumn,
    InternalColumn,
    NormalizedStringColumn,
    convert_column,
)
from streamscore._conversion.keys import KeyType, canonicalize_key, normalize_key_text, parse_typed_keys
from streamscore._conversion.min_max import compute_min_max
from streamscore._conversion.time_intervals import parse_time_zone
from streamscore._groupby.group_codes import (
    GroupCodes,
    LookupMode,
    encode_fixed_width,
    encode_in_parallel,
    encode_integers,
    encode_key_rows,
)
from streamscore._groupby.hash_table import GroupHashTable
from streamscore._groupby.key_encoding import MIN_INTEGER_KEY, NULL_KEY, KeyEncoder, parse_canonical_integers
from streamscore._groupby.key_labels import KeyLabels, ObjectKeyLabels, StringKeyLabels
from streamscore._groupby.string_array import StringArray, get_string_types
from streamscore._groupby.string_dictionary import find_unnormalized_codes

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_Column: TypeAlias = "list[object] | Array | InternalColumn | pa.ChunkedArray"  # a result of `convert_column`

_INTEGER, _TEXT = int(KeyType.INTEGER), int(KeyType.TEXT)  # combining enum flags is slow
_MIN_COMPACTED_STRINGS = 256
_NO_REPLACEMENTS = np.empty((2, 0), np.int64)
_KeyOrders = frozenset[tuple[str, ...]]
_RECENT_KEY_ORDERS = collections.deque[tuple[Any, _KeyOrders]](maxlen=4)  # categories, and their order


class KeyAxis(KeyEncoder):
    """Groups rows by equal keys. `type_flags` holds the `KeyType` of each input seen."""

    type_tag = "key"
    __slots__ = ("_checked_count", "_replacements")

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._checked_count = 1  # strings already checked for normalization
        self._replacements = _NO_REPLACEMENTS  # row 0: sorted unnormalized keys; row 1: their normalized keys

    def create_empty(self) -> "KeyAxis":
        return KeyAxis(self.name)

    def find_key(self, key: object) -> int | None:
        """Return the encoded key of `key`, or None if it is a string that the dictionary lacks."""
        canonical_key, _ = canonicalize_key(key)
        if canonical_key is None:
            return NULL_KEY
        # Text that represents a typed value is ASCII, so Latin-1 leaves the bytes of other text unchanged.
        text = canonical_key if isinstance(canonical_key, bytes) else str(canonical_key).encode(errors="surrogatepass")
        value = normalize_key_text(text.decode("latin-1"))
        if isinstance(value, int) and MIN_INTEGER_KEY <= value < 2**63:
            return value
        code = self.dictionary.find_code(str(value).encode("latin-1"))
        return NULL_KEY + code if code >= 0 else None

    def decode_keys(self, encoded_keys: Integers) -> KeyLabels:
        """Decode keys to their input type. Mixed inputs get a common type if all keys fit it, or else become text."""
        if self.type_flags == _TEXT:
            return StringKeyLabels(self.get_string_codes(encoded_keys), self.dictionary)
        if self.type_flags == _INTEGER and self.dictionary.count == 1:
            return KeyLabels(encoded_keys)
        key_types = KeyType(self.type_flags)
        has_strings = self.dictionary.count > 1 and np.any((encoded_keys > NULL_KEY) & (encoded_keys < MIN_INTEGER_KEY))
        if not has_strings and (KeyType.INTEGER in key_types or not key_types):
            return KeyLabels(encoded_keys)
        indices = np.arange(len(encoded_keys))
        if not has_strings and key_types == KeyType.FLOAT:
            floats = np.where(encoded_keys == NULL_KEY, np.array(None), encoded_keys.astype(float))
            return ObjectKeyLabels(indices, floats.tolist())
        codes = self.get_string_codes(encoded_keys)
        if key_types == KeyType.BYTES:
            return ObjectKeyLabels(indices, self.dictionary.get_strings(codes, raw=True))
        keys = parse_typed_keys(self.dictionary.get_strings(codes[codes > 0]), key_types)
        if keys is None:
            return StringKeyLabels(codes, self.dictionary)
        return ObjectKeyLabels(np.where(codes > 0, np.cumsum(codes > 0) - 1, len(keys)), [*keys, None])

    def add_key_order(self, categories: "list[object] | pd.Index | pa.Array") -> None:
        """Record that results list `categories` in this order, whichever occur. The axis must be thread-private."""
        self.key_orders |= _get_key_order(categories)

    def sort_keys(self, encoded_keys: Integers, natural: bool) -> tuple[KeyLabels, Integers]:
        labels, order = super().sort_keys(encoded_keys, natural)
        if not self.key_orders:
            return labels, order
        from streamscore._groupby.key_order import sort_by_declared_orders

        axis = KeyAxis()  # also encodes the declared keys that have no group
        keys = axis.remap_keys(self, encoded_keys[order], False)
        declared_orders = [axis.encode_objects(list(texts)) for texts in axis.key_orders]
        return labels, order[sort_by_declared_orders(keys, declared_orders)]

    def compact_keys(self, encoded_keys: Integers) -> tuple["KeyAxis", Integers]:
        """Copy the axis once over half of its strings are unused, so that the copy takes amortized constant time."""
        if self.dictionary.count <= 2 * len(encoded_keys) + _MIN_COMPACTED_STRINGS:
            return self, encoded_keys
        axis = self.create_empty()
        encoded_keys = axis.deserialize_keys(self.serialize_keys(encoded_keys))
        used_keys = set(encoded_keys.tolist())
        orders = (tuple(text for text in texts if axis.find_key(text) in used_keys) for texts in axis.key_orders)
        axis.key_orders = frozenset(filter(None, orders))
        return axis, encoded_keys

    def get_string_codes(self, encoded_keys: Integers) -> Integers:
        """Return, for each encoded key, the dictionary code of the first string seen that maps to it."""
        string_keys = self.get_string_keys()
        if not self.has_aliases and (encoded_keys < MIN_INTEGER_KEY).all():
            return encoded_keys - NULL_KEY
        hash_table = GroupHashTable(1, len(string_keys))
        string_key_ids, string_key_count = hash_table.get_or_insert_ids(string_keys), hash_table.count
        requested_ids = hash_table.get_or_insert_ids(np.ascontiguousarray(encoded_keys))
        codes = np.empty(hash_table.count, np.int64)
        codes[string_key_ids[::-1]] = np.arange(len(string_keys))[::-1]
        codes[string_key_count:] = self.dictionary.insert_integers(hash_table.get_keys()[string_key_count:, 0])
        return codes.take(requested_ids)

    def serialize_keys(self, encoded_keys: Integers) -> dict[str, Any]:
        key_types = KeyType(self.type_flags)
        if self.dictionary.count == 1:
            keys = KeyLabels(encoded_keys).tolist()
        elif KeyType.BYTES in key_types:
            raw_keys = self.dictionary.get_strings(self.get_string_codes(encoded_keys), raw=True)
            keys = [None if key is None else key.decode("latin-1") for key in raw_keys]
        else:
            keys = self.dictionary.get_strings(self.get_string_codes(encoded_keys))
        saved = {"name": self.name, "kinds": [str(key_type.name).lower() for key_type in key_types], "keys": keys}
        return {**saved, "orders": sorted(map(list, self.key_orders))} if self.key_orders else saved

    def deserialize_keys(self, saved: dict[str, Any]) -> Integers:
        key_types, keys = KeyType(sum({KeyType[name.upper()] for name in saved["kinds"]})), list(saved["keys"])
        if KeyType.BYTES in key_types:
            keys = [key.encode("latin-1") if isinstance(key, str) else key for key in keys]
        encoded_keys = self.encode_objects(keys)
        self.name = None if saved["name"] is None else to_name_tuple([saved["name"]])[0]
        self.type_flags = key_types
        for texts in saved.get("orders", ()):
            self.add_key_order(list(texts))
        return encoded_keys

    def encode_column(self, column: _Column, first_row: int = 0) -> GroupCodes:
        if isinstance(column, ConstantColumn):
            return GroupCodes(np.zeros(len(column), np.int8), 0, self.encode_objects([column.key]).reshape(1, 1))
        if isinstance(column, NormalizedStringColumn):
            codes = self.encode_column(column.column)
            return codes.with_encoded_keys(self._normalize_keys(codes.encoded_keys[:, 0], column.normalize))
        if isinstance(column, CategoricalColumn):
            if column.is_ordered:
                self.add_key_order(column.categories)
            codes = encode_integers(column.codes)
            category_indices = codes.encoded_keys[:, 0]
            encoded_keys = np.full(len(category_indices), NULL_KEY)
            categories = convert_column(column.categories.take(category_indices[category_indices >= 0]))
            encoded_keys[category_indices >= 0] = self.encode_rows(categories)
            return codes.with_encoded_keys(encoded_keys)
        if isinstance(column, np.ndarray) and column.dtype.kind not in "OTV":
            native_column = column if column.dtype.isnative else column.astype(column.dtype.newbyteorder())
            codes, values = encode_fixed_width(native_column)
            return codes.with_encoded_keys(self._encode_values(values))
        if isinstance(column, list | np.ndarray):
            return encode_key_rows(self.encode_objects(list(column)))
        return self._encode_arrow(column)

    def try_encode_directly(self, column: _Column) -> Integers | None:
        if not isinstance(column, np.ndarray | list | InternalColumn) and _is_non_null_integer(column):
            column = from_arrow(column)
        if not (isinstance(column, np.ndarray) and column.dtype.kind in "iu" and len(column)):
            return None
        minimum, maximum = compute_min_max(column)
        if minimum < MIN_INTEGER_KEY or maximum >= 2**63:
            return None
        self.type_flags |= _INTEGER
        return np.require(column, np.int64, ("C", "A"))

    def encode_rows(self, column: Any) -> Integers:
        """Return the encoded key of each row of `column`. The axis must be thread-private."""
        if not len(column):
            return np.empty(0, np.int64)
        if isinstance(column, NormalizedStringColumn):
            return self._normalize_keys(self.encode_rows(column.column), column.normalize)
        if (encoded_keys := self.try_encode_directly(column)) is not None:
            return encoded_keys
        codes = self.encode_column(column)
        return codes.gather_rows(codes.encoded_keys[:, 0])

    def register_integer_strings(self, encoded_keys: Integers) -> None:
        """Record that the integers `encoded_keys` were read from text."""
        self.dictionary.insert_integers(np.ascontiguousarray(encoded_keys))
        self.type_flags |= _TEXT

    def _normalize_keys(self, encoded_keys: Integers, normalize: Callable[[str], str | None]) -> Integers:
        """Replace each key by that of its normalized string. Each dictionary entry is checked only once."""
        if codes := find_unnormalized_codes(self.dictionary, self._checked_count):
            strings = self.dictionary.get_strings(np.array(codes))
            replacements = np.array([np.add(codes, NULL_KEY), self.encode_objects(list(map(normalize, strings)))])
            self._replacements = np.hstack([self._replacements, replacements[:, replacements[0] != replacements[1]]])
        self._checked_count = self.dictionary.count
        old_keys, new_keys = self._replacements
        if not len(old_keys):
            return encoded_keys
        nearest = np.searchsorted(old_keys, encoded_keys).clip(max=len(old_keys) - 1)
        return np.where(old_keys[nearest] == encoded_keys, new_keys[nearest], encoded_keys)

    def _encode_values(self, values: Array) -> Integers:
        if values.dtype.kind not in "iuf":
            return np.asarray(self.encode_objects(list(values) if values.dtype.kind in "mM" else values.tolist()))
        # Integers need no Python object unless they are outside the directly encoded range.
        if (direct_keys := self.try_encode_directly(values)) is not None:
            return direct_keys
        with np.errstate(invalid="ignore"):
            encoded_keys = values.astype(np.int64)
        is_direct = encoded_keys >= (0 if values.dtype.kind == "u" else MIN_INTEGER_KEY)
        is_float = values.dtype.kind == "f"
        if is_float:
            is_direct &= (encoded_keys == values) & (np.abs(encoded_keys) < 2**62)
        if is_direct.any():
            self.type_flags |= KeyType.FLOAT if is_float else KeyType.INTEGER
        if not is_direct.all():
            others = values[~is_direct]
            encoded_keys[~is_direct] = self.encode_objects(list(others) if is_float else others.tolist())
        return encoded_keys

    def _encode_arrow(self, column: "pa.ChunkedArray") -> GroupCodes:
        import pyarrow as pa

        arrow_type = column.type
        if column.null_count == len(column):
            return self.encode_column(ConstantColumn(None, len(column)))
        if arrow_type.id in get_string_types():
            return self._encode_text(column)
        if _is_non_null_integer(column):
            return self.encode_column(from_arrow(column))
        if pa.types.is_dictionary(arrow_type):
            chunk_codes = [self._encode_dictionary(chunk) for chunk in column.chunks if len(chunk)]
            return chunk_codes[0] if len(chunk_codes) == 1 else _concatenate_codes(chunk_codes)
        if pa.types.is_nested(arrow_type):
            raise ValueError(f"a key must be a number, a string or a date, not {arrow_type}")
        if isinstance(arrow_type, pa.BaseExtensionType):
            return self.encode_column(column.to_pylist())
        array = combine_chunks(column)
        values, is_valid = _get_fixed_width_values(array), unpack_validity_bitmap(array) if array.null_count else None
        if is_valid is not None:
            values = np.where(is_valid, values, values[is_valid.argmax()])
        codes, distinct = encode_fixed_width(values)
        if distinct.dtype.kind == "V":
            keys = pa.Array.from_buffers(arrow_type, len(distinct), [None, pa.py_buffer(distinct)])
            encoded_keys = self.encode_objects(keys.to_pylist())
        elif getattr(arrow_type, "tz", None):
            zone = parse_time_zone(arrow_type.tz)
            encoded_keys = self.encode_objects([_to_zoned_datetime(value, zone) for value in distinct])
        else:
            encoded_keys = self._encode_values(distinct)
        codes = codes.with_encoded_keys(encoded_keys)
        return codes if is_valid is None else codes.with_nulls(is_valid)

    def _encode_text(self, column: "pa.ChunkedArray") -> GroupCodes:
        values = encode_in_parallel(len(column), functools.partial(self._encode_strings, column))
        self.type_flags |= int(get_string_types()[column.type.id][1])
        return GroupCodes(values, 0, self.get_string_keys().reshape(-1, 1))

    def find_string_codes(self, column: "pa.ChunkedArray") -> Integers:
        """Return the dictionary code of each string, or −1 if it is absent. Safe for concurrent readers."""
        return build_array_in_parallel(
            (len(column),), np.int32, lambda rows, codes: self._encode_strings(column, rows, codes, LookupMode.FIND)
        )

    def _encode_strings(self, column: "pa.ChunkedArray", rows: slice, codes: Integers, mode: LookupMode) -> None:
        for chunk in column[rows].chunks:
            self.dictionary.encode_array(StringArray(chunk), codes, mode)
            codes = codes[len(chunk) :]

    def _encode_dictionary(self, array: "pa.DictionaryArray") -> GroupCodes:
        if array.type.ordered:
            self.add_key_order(array.dictionary)
        if len(array.dictionary) > 8 * len(array) or array.null_count == len(array):  # mostly unused entries
            return self.encode_column(convert_column(array.dictionary_decode()))
        encoded_keys = self.encode_rows(convert_column(array.dictionary)).reshape(-1, 1)
        if not array.indices.null_count:
            return GroupCodes(from_arrow(array.indices), 0, encoded_keys)
        codes = GroupCodes(_get_fixed_width_values(array.indices), 0, encoded_keys)
        return codes.with_nulls(unpack_validity_bitmap(array.indices))


def _get_key_order(categories: Any) -> _KeyOrders:
    """Return the texts of the distinct `categories` as one order, or no order if all are null.

    The result is cached, because every batch of a column repeats its categories, which may outnumber its rows.
    """
    for cached_categories, key_orders in tuple(_RECENT_KEY_ORDERS):
        # pandas shares one index among batches, whereas Arrow wraps the dictionary anew for each.
        is_arrow = type(cached_categories) is type(categories) and hasattr(categories, "buffers")
        if cached_categories is categories or (is_arrow and categories.equals(cached_categories)):
            return key_orders
    axis = KeyAxis()
    encoded_keys = axis.encode_rows(convert_column(categories))
    texts = axis.dictionary.get_strings(axis.get_string_codes(encoded_keys[encoded_keys != NULL_KEY]))
    key_orders = frozenset([tuple(dict.fromkeys(texts))] if texts else ())
    _RECENT_KEY_ORDERS.append((categories, key_orders))
    return key_orders


def get_text_array(column: _Column) -> "pa.ChunkedArray | None":
    """Return the unnormalized values of `column` if they are Arrow strings, or else None."""
    column = column.column if isinstance(column, NormalizedStringColumn) else column
    if isinstance(column, np.ndarray | list | InternalColumn):
        return None
    return column if get_string_types().get(column.type.id, (0, None))[1] == KeyType.TEXT else None


def parse_integer_column(column: _Column) -> Integers | None:
    """Return the encoded keys of a string column if every value is a canonical integer, or else None."""
    if (texts := get_text_array(column)) is None:
        return None
    encoded_keys, start = np.empty(len(texts), np.int64), 0
    for chunk in filter(len, texts.chunks):
        if not parse_canonical_integers(StringArray(chunk), encoded_keys[start:]):
            return None
        start += len(chunk)
    return encoded_keys


def _is_non_null_integer(column: "pa.ChunkedArray") -> bool:
    import pyarrow as pa

    return pa.types.is_integer(column.type) and not column.null_count


def _concatenate_codes(chunk_codes: list[GroupCodes]) -> GroupCodes:
    """Concatenate the codes of consecutive chunks over one shared dictionary."""
    hash_table = GroupHashTable(1)
    values = [codes.gather_rows(hash_table.get_or_insert_ids(codes.encoded_keys)) for codes in chunk_codes]
    return GroupCodes(np.concatenate(values), 0, hash_table.get_keys())


def _get_fixed_width_values(array: "pa.Array") -> Array:
    """Return the values of `array` in the matching NumPy dtype, or as raw bytes. Null slots are unspecified."""
    import pyarrow as pa

    arrow_type, data = array.type, array.buffers()[1]
    if pa.types.is_boolean(arrow_type):
        return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[array.offset :][: len(array)].view(bool)
    size = arrow_type.byte_width
    raw = np.frombuffer(data, f"V{size}", len(array), array.offset * size)
    if pa.types.is_date(arrow_type):
        return (raw.view(np.int32) if size == 4 else raw.view(np.int64) // 86_400_000).astype("M8[D]")
    if pa.types.is_timestamp(arrow_type) or pa.types.is_duration(arrow_type):
        return raw.view(f"{'M' if pa.types.is_timestamp(arrow_type) else 'm'}8[{arrow_type.unit}]")
    if pa.types.is_floating(arrow_type):
        return raw.view(f"f{size}")
    if pa.types.is_integer(arrow_type):
        return raw.view(f"{'i' if pa.types.is_signed_integer(arrow_type) else 'u'}{size}")
    return raw


def _to_zoned_datetime(utc: np.datetime64, zone: dt.tzinfo) -> dt.datetime | str:
    """Convert `utc` to a datetime in `zone`, or to ISO text if a datetime cannot represent it."""
    utc_us = utc.astype("M8[us]")
    timestamp = utc_us.item()
    if utc_us != utc or not isinstance(timestamp, dt.datetime) or not 1 < timestamp.year < 9999:
        return f"{utc}Z"
    return timestamp.replace(tzinfo=dt.UTC).astimezone(zone)


def encode_on_axis(axis: KeyAxis, column: Any) -> Integers:
    """Return the encoded key of each row of `column` on `axis`, which may already contain keys."""
    column_axis = KeyAxis()
    codes = column_axis.encode_column(column)
    axis.type_flags |= column_axis.type_flags
    return codes.gather_rows(axis.remap_keys(column_axis, codes.encoded_keys[:, 0], False))

"""Encodes join ids as normalized keys, so that 7, 7.0 and "7" are equal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Integers
from streamscore._conversion.column_names import truncate_repr
from streamscore._conversion.key_columns import convert_column
from streamscore._groupby.key_axis import KeyAxis, get_text_array, parse_integer_column
from streamscore._groupby.key_encoding import MIN_INTEGER_KEY, NULL_KEY, are_plain_texts
from streamscore._groupby.string_array import StringArray

MAX_EXAMPLES = 3  # ids per error message


class EncodedIds(NamedTuple):
    """One encoded id column. `axis` holds the string dictionary, or is None if all ids are integers."""

    encoded_keys: Integers
    axis: KeyAxis | None

    @property
    def row_count(self) -> int:
        return len(self.encoded_keys)

    @property
    def may_have_nulls(self) -> bool:
        return self.axis is not None

    def insert_into_axis(self, axis: KeyAxis) -> Integers:
        """Return the keys encoded on `axis`, inserting new strings into its dictionary."""
        return (
            self.encoded_keys if self.axis is None else np.asarray(axis.remap_keys(self.axis, self.encoded_keys, False))
        )

    def lookup_in_axis(self, axis: KeyAxis) -> Integers:
        """Return the keys encoded on `axis` without modifying it. An unknown string becomes null."""
        if self.axis is None:
            return self.encoded_keys
        is_text, encoded_keys = self.encoded_keys < MIN_INTEGER_KEY, self.encoded_keys.copy()
        codes = axis.dictionary.lookup_codes(self.axis.dictionary).clip(0).astype(np.int64)
        encoded_keys[is_text] = NULL_KEY + codes.take(encoded_keys[is_text] - NULL_KEY)
        return encoded_keys

    def format_id(self, row: int) -> str:
        encoded_key = int(self.encoded_keys[row])
        if self.axis is None or encoded_key >= MIN_INTEGER_KEY:
            return str(encoded_key)
        text = self.axis.dictionary.get_strings(np.array([encoded_key - NULL_KEY]))[0]
        return "null" if text is None else truncate_repr(text)


class PlainTextIds(NamedTuple):
    """Ids that need no normalization, and so no dictionary of their own. They have the methods of `EncodedIds`."""

    texts: pa.ChunkedArray
    may_have_nulls: bool = False

    @property
    def row_count(self) -> int:
        return len(self.texts)

    def insert_into_axis(self, axis: KeyAxis) -> Integers:
        return axis.encode_rows(self.texts)

    def lookup_in_axis(self, axis: KeyAxis) -> Integers:
        return axis.find_string_codes(self.texts).clip(0).astype(np.int64) + NULL_KEY

    def format_id(self, row: int) -> str:
        return truncate_repr(self.texts[row].as_py())


IdColumn = EncodedIds | PlainTextIds


def read_id_column(column: Any) -> IdColumn:
    column = convert_column(column)
    if (integers := parse_integer_column(column)) is not None:
        return EncodedIds(integers, None)
    texts = get_text_array(column)
    if texts is not None and all(are_plain_texts(StringArray(chunk)) for chunk in texts.chunks):
        return PlainTextIds(texts)
    # Copy, because the source may reuse the column's buffer for the next batch.
    encoded_keys = (axis := KeyAxis()).encode_rows(column).copy()
    if (empty_key := axis.find_key("")) is not None:  # an empty id is null, as in a text file
        encoded_keys[encoded_keys == empty_key] = NULL_KEY
    return EncodedIds(encoded_keys, axis if encoded_keys.min() < MIN_INTEGER_KEY else None)


def create_id_axis(columns: Sequence[IdColumn]) -> KeyAxis:
    """Return an empty axis with room for the texts of `columns`, which are mostly distinct."""
    axis, texts = KeyAxis(), [column.texts for column in columns if isinstance(column, PlainTextIds)]
    axis.dictionary.reserve_strings(sum(map(len, texts)), sum(column.nbytes for column in texts) // 2)
    return axis


def format_examples(ids: Sequence[IdColumn], row_indices: Integers) -> list[str]:
    formatted_ids = [", ".join(column.format_id(row) for column in ids) for row in row_indices[:MAX_EXAMPLES].tolist()]
    return formatted_ids if len(ids) == 1 else [f"({text})" for text in formatted_ids]


def format_count(count: int, singular: str, plural: str, formatted_ids: Sequence[str]) -> str:
    """Format a count with examples, such as "5 labels have no prediction (ids such as 1, 2, 3)"."""
    prefix = "id" if count == 1 else "ids" if count <= len(formatted_ids) else "ids such as"
    return f"{count:,} {singular if count == 1 else plural} ({prefix} {', '.join(formatted_ids)})"

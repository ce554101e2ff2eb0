"""Decodes the fields of text files. Each field is decoded on its own, so split boundaries cannot change the result."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamscore._conversion.arrays import Booleans, pack_validity_bitmap
from streamscore._io import field_buffers
from streamscore._io.text_layout import Spans


def decode_bytes(data: bytes) -> tuple[str, str]:
    """Return the text and its encoding: that of a byte-order mark, or else the first listed one that fits."""
    with contextlib.suppress(UnicodeDecodeError):  # the same result, without an import of 80 ms
        return data.decode(), "utf-8"
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "iso-8859-1"])
    return str(decoded.unicode_markup), str(decoded.original_encoding)


def gather_binary_array(data: bytes, spans: Spans, is_null: Booleans | None = None) -> pa.Array:
    """Copy the fields at `spans`, of shape (row_count, 3), into an Arrow binary array."""
    offsets, field_bytes = field_buffers.copy_text_fields(data, spans)
    buffers = [pack_validity_bitmap(is_null), pa.py_buffer(offsets), pa.py_buffer(field_bytes)]
    return pa.Array.from_buffers(pa.binary(), len(spans), buffers)


def decode_column(column: pa.Array) -> pa.Array:
    """Convert a binary array to a string or dictionary array."""
    with contextlib.suppress(pa.ArrowInvalid):  # the same result, without a call for each field
        column.view(pa.string()).validate(full=bool(np.frombuffer(column.buffers()[2], np.uint8).max(initial=0) > 127))
        return column.view(pa.string())
    encoded = column.dictionary_encode()
    texts = [decode_bytes(field)[0] for field in encoded.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(encoded.indices, build_string_array(texts))


def build_string_array(texts: Sequence[str]) -> pa.Array:
    """Build a string array from buffers, because `pa.array` would import pandas."""
    values = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(b"".join(values)))

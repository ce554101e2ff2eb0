"""Encodes a state as JSON, ending in a CRC-32 checksum of the preceding bytes."""

import json
import zlib
from typing import Any

import numpy as np

from streamscore._aggregates.registry import AGGREGATE_TYPES
from streamscore._serialization.state_arrays import SavedState

ARRAY_KEYS = {
    "overall",
    "slices",
    *(key for aggregate_type in AGGREGATE_TYPES for key in aggregate_type.saved_keys if key),
}
_MIN_ORJSON_ROWS = 1000  # orjson writes numbers 10x faster, which outweighs its import time from this size
_CHECKSUM_KEY = b', "checksum"'


def to_json_compatible(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        is_finite = np.isfinite(value)
        return (value if is_finite.all() else np.where(is_finite, value, np.array(None))).tolist()
    if isinstance(value, dict):
        return {name: to_json_compatible(item) for name, item in value.items()}
    return list(value) if isinstance(value, tuple) else value


def encode_with_checksum(state: SavedState) -> list[bytes]:
    body = _encode_body(state)
    return [body, b"%b: %d}\n" % (_CHECKSUM_KEY, zlib.crc32(body))]


def verify_checksum(checksum: object, text: bytes, state: SavedState) -> bool:
    """Check `checksum` against the raw `text`, or against the re-encoded `state` if the file was reformatted."""
    if checksum == zlib.crc32(text.rpartition(_CHECKSUM_KEY)[0]):
        return True
    return checksum in (zlib.crc32(_encode_json(state)[:-1]), zlib.crc32(_encode_body(state)))


def _encode_body(state: SavedState) -> bytes:
    """Encode `state` without the closing brace, with large arrays last."""
    large_arrays = {key: value for key, value in state.items() if key in ARRAY_KEYS and len(value) >= _MIN_ORJSON_ROWS}
    body = _encode_json({name: value for name, value in state.items() if name not in large_arrays})[:-1]
    if not large_arrays:
        return body
    import orjson

    arrays = orjson.dumps(large_arrays, np.ascontiguousarray, orjson.OPT_SERIALIZE_NUMPY)  # non-finite becomes null
    return b", ".join([body, memoryview(arrays)[1:-1]])


def _encode_json(state: SavedState) -> bytes:
    return json.dumps(to_json_compatible(state), allow_nan=False).encode()

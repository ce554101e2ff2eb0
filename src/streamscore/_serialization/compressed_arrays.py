"""Stores an array of 8-byte numbers as text: little-endian, compressed with zlib, and in base64."""

import base64
import math
import zlib

import numpy as np

from streamscore._conversion.arrays import Array


def compress_array(array: Array) -> str:
    data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).tobytes()
    return base64.b64encode(zlib.compress(data, 1)).decode()


def decompress_array(text: str, dtype: str, *shape: int) -> Array:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), 8 * math.prod(shape) + 8)
    except zlib.error as error:
        raise ValueError(f"an array is corrupt ({error})") from None
    return np.frombuffer(data, f"<{dtype}").astype(dtype).reshape(shape)

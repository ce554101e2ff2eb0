"""Rewrites one JSON array of records as JSON Lines."""

import json
import re
from collections.abc import Iterator

from streamscore._io.splits import SPLIT_BYTES, ParseError
from streamscore._io.text_splits import Cursor

MAX_ARRAY_BYTES = 256 << 20
_SEPARATOR = re.compile(r"[ \t\r\n]*(,?)[ \t\r\n]*")


def convert_array_to_lines(cursor: Cursor) -> Cursor:
    """Read the array at `cursor`, and return a cursor over its elements, verbatim and one to a line."""
    content = bytearray(cursor.buffer)
    while chunk := cursor.read(SPLIT_BYTES):
        content += chunk
        if len(content) > MAX_ARRAY_BYTES:
            limit = MAX_ARRAY_BYTES >> 20
            raise ParseError(f"it is one JSON array of over {limit} MiB; convert it to JSON Lines with `jq -c '.[]'`")
    chunks = _iter_line_chunks(content.decode("latin-1"))  # one character for each byte; fields are decoded later
    return Cursor(lambda _: next(chunks, b""))


def _iter_line_chunks(text: str) -> Iterator[bytes]:
    decoder, lines = json.JSONDecoder(), list[str]()
    end = chunk_start = text.index("[") + 1
    try:
        while (separator := _SEPARATOR.match(text, end)) and bool(separator[1]) == bool(lines):
            if end - chunk_start > SPLIT_BYTES:
                yield "".join(lines).encode("latin-1")
                lines, chunk_start = [], end
            end = decoder.raw_decode(text, separator.end())[1]
            lines.append(text[separator.end() : end].replace("\r", " ").replace("\n", " ") + "\n")
        if text[end:].strip() != "]":
            raise json.JSONDecodeError("Expecting ',' or a final ']'", text, end)
    except (ValueError, RecursionError) as error:
        raise ParseError(f"it is not a valid JSON array ({error})") from None
    yield "".join(lines).encode("latin-1")

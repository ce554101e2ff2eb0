"""Formats values for display. Keys and names are untrusted data, so terminal control characters are escaped."""

from collections.abc import Sequence

import numpy as np

from streamscore._conversion.arrays import Array

_MAX_PADDED_WIDTH = 60  # in characters
_MIN_LIVE_NUMBER_WIDTH = 11  # in characters


def escape_unprintable(text: str) -> str:
    """Replace unprintable characters in `text` with backslash escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def convert_key_to_text(key: object) -> str:
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)


def format_key(key: object) -> str:
    return "(null)" if key is None else escape_unprintable(convert_key_to_text(key))


def convert_keys_to_texts(keys: Sequence[object], null_text: str) -> list[str]:
    if {bytes, type(None)}.isdisjoint(map(type, keys)):
        return [f"{key}" for key in keys]
    return [null_text if key is None else convert_key_to_text(key) for key in keys]


def format_keys(keys: Sequence[object]) -> list[str]:
    texts = convert_keys_to_texts(keys, "(null)")
    return texts if "".join(texts).isprintable() else list(map(escape_unprintable, texts))


def format_numbers(values: Array, number_format: str | None = None) -> list[str]:
    """Format `values` with `number_format`; by default, integers in full and floats to six significant digits."""
    number_format = number_format or ("%d" if values.dtype.kind == "i" else "%.6g")
    texts = (f"{number_format}\n" * len(values) % tuple(values.tolist())).splitlines()  # faster than per value
    for row in np.flatnonzero(np.isnan(values)).tolist():
        texts[row] = "undefined"
    return texts


class ColumnAligner:
    """Aligns successive blocks of rows under one header. Widths grow as needed, so blocks are not buffered.

    If `is_live` is true, blocks may be as short as one row, so reserve width for numbers and right-align every column.
    """

    def __init__(self, is_live: bool = False) -> None:
        self._is_live = is_live
        self._widths: dict[str, int] = {}

    def format_block(self, header: Sequence[str], is_numeric: Sequence[bool], columns: list[list[str]]) -> str:
        """Return a line per row of `columns`, which has a list of cells per name. The first call adds `header`."""
        if not self._widths:
            columns = [[escape_unprintable(name), *cells] for name, cells in zip(header, columns, strict=True)]
        line_format = "  ".join(map(self._fit_column, header, is_numeric, columns))
        lines = [(line_format % row).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join([*lines, ""])

    def _fit_column(self, name: str, is_numeric: bool, cells: list[str]) -> str:
        """Widen column `name` to fit `cells`, and return its printf-style format."""
        width = max(map(len, cells), default=0)
        width = max(width, _MIN_LIVE_NUMBER_WIDTH * is_numeric) if self._is_live else min(width, _MAX_PADDED_WIDTH)
        self._widths[name] = width = max(width, self._widths.get(name, 0))
        return f"%{width if is_numeric or self._is_live else -width}s"

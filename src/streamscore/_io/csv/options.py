"""The user's options for text files."""

from typing import Literal, NamedTuple

from streamscore._conversion.column_names import Names, normalize_name, to_name_tuple


class CsvOptions(NamedTuple):
    """User options for text files. A value of None is inferred from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    names: Names | None = None  # column names for files without a header
    totals: Literal["skip", "keep"] | None = None  # None rejects a totals row

    def validate(self) -> "CsvOptions":
        """Return the normalized options. Raise `ValueError` if any is invalid."""
        delimiter = "\t" if self.delimiter in ("tab", r"\t") else self.delimiter
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise ValueError(f"the delimiter must be one ASCII character, not {delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'the decimal separator must be "." or ",", not {self.decimal!r}')
        if self.totals not in (None, "skip", "keep"):
            raise ValueError(f'totals must be "skip" or "keep", not {self.totals!r}')
        try:
            "text".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {self.encoding!r}") from None
        return self._replace(delimiter=delimiter, names=None if self.names is None else _parse_column_names(self.names))


def _parse_column_names(names: Names) -> tuple[str, ...]:
    """Return `names` as a tuple. An unused column may have an empty name."""
    column_names = to_name_tuple(names.split(",") if isinstance(names, str) else names)
    normalized_names = [normalize_name(name) for name in column_names if name.strip()]
    if not normalized_names or len(set(normalized_names)) < len(normalized_names):
        raise ValueError(f"names must be non-empty and distinct, got {list(column_names)}")
    return column_names

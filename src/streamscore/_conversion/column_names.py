"""Column name validation and matching."""

import reprlib
from collections.abc import Iterable, Sequence

Names = str | Iterable[str]


def are_names_equal(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return true if `first` and `second` hold the same names in the same order, ignoring case."""
    return [name.casefold() for name in first] == [name.casefold() for name in second]


def to_name_tuple(values: Names) -> tuple[str, ...]:
    names = (values,) if isinstance(values, str) else tuple(values)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a name must be a string, not {name!r}")
    return names


def match_columns(requested: Iterable[str], available: Sequence[str]) -> dict[str, int]:
    """Map each `requested` name to its index in `available`.

    Surrounding whitespace is ignored. Case is ignored only if there is no case-sensitive match.
    """
    indices_by_name: dict[str, list[int]] = {}
    for index, column in enumerate(available):
        indices_by_name.setdefault(normalize_name(column), []).append(index)
    indices = {}
    for name in requested:
        matches = indices_by_name.get(normalize_name(name), [])
        if len(matches) > 1:
            matches = [index for index in matches if available[index].strip() == name.strip()] or matches
        if len(matches) > 1:
            raise ValueError(f"{len(matches)} columns are named {name!r}")
        if not matches:
            listed = ", ".join(map(truncate_repr, available[:60]))
            unlisted = f" and {len(available) - 60} more" if len(available) > 60 else ""
            raise ValueError(f"there is no column {name!r}; the columns are {listed}{unlisted}")
        indices[name] = matches[0]
    return indices


def normalize_name(name: str) -> str:
    return name.strip().casefold()


def truncate_repr(text: object) -> str:
    formatter = reprlib.Repr()
    formatter.maxstring = 80
    return formatter.repr(text)

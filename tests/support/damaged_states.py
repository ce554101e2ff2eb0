"""Copies of a saved state in which one value is replaced."""

import copy
import functools
import operator


def list_paths(value, path):
    """Return `path`, which leads to `value`, and the paths of its descendants, with up to three items of each list."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:3]) if isinstance(value, list) else ()
    return [path, *(child for key, item in items for child in list_paths(item, (*path, key)))]


def iter_damaged_states(saved, keys, replacement):
    """Yield a copy of `saved` for each value under its top-level `keys`, with `replacement` in place of that value."""
    for *parents, last in (path for key in keys for path in list_paths(saved[key], (key,))):
        damaged = copy.deepcopy(saved)
        functools.reduce(operator.getitem, parents, damaged)[last] = replacement
        yield damaged

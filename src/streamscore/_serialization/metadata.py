"""User metadata in a saved state."""

import json
from typing import Any

import numpy as np

Metadata = dict[str, Any]


def validate_metadata(metadata: object) -> Metadata:
    """Return a copy of `metadata`. Raise ValueError if a JSON round trip changes it, as it does an integer key."""
    try:
        copy = json.loads(json.dumps(metadata, allow_nan=False, default=np.generic.item))
    except (TypeError, ValueError):
        copy = None
    if not isinstance(copy, dict) or copy != metadata:
        raise ValueError(
            "metadata must be a dict with string keys, of finite numbers, strings, None, lists and such dicts"
        )
    return copy


def merge_metadata(left: Metadata | None, right: Metadata | None) -> Metadata:
    """Return the union of `left` and `right`. Raise ValueError if a key has conflicting values."""
    left, right = left or {}, validate_metadata(right or {})
    for key in left:
        if key in right and left[key] != right[key]:
            raise ValueError(
                f"cannot merge: metadata[{key!r}] is {left[key]!r} on one side and {right[key]!r} on the other; "
                "use a distinct key for each source, or remove the entry from one scorer"
            )
    return left | right

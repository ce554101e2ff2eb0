"""Encodes the time zones seen by an axis as bit flags, which a commit combines with `|`.

Each zone has an id, and sets the bits of that id and of its complement. The union of two zones therefore differs from
the flags of any single zone.
"""

import functools
import itertools

from streamscore._conversion.timestamp_parsing import MIXED_ZONES, NAIVE_ZONE

NAIVE_FLAG, AWARE_FLAG = 1, 2
_ZONE_ID_BITS = 14
_ZONE_ID_MASK = (1 << _ZONE_ID_BITS) - 1
_zone_ids = itertools.count()
_flags_by_zone = {
    NAIVE_ZONE: NAIVE_FLAG,
    MIXED_ZONES: AWARE_FLAG | _ZONE_ID_MASK << 2 | _ZONE_ID_MASK << 2 + _ZONE_ID_BITS,
}


def encode_zone(zone: str | None) -> int:
    if zone is None:
        return 0
    if zone not in _flags_by_zone:
        zone_id = next(_zone_ids)
        _flags_by_zone.setdefault(zone, AWARE_FLAG | zone_id << 2 | (_ZONE_ID_MASK ^ zone_id) << 2 + _ZONE_ID_BITS)
    return _flags_by_zone[zone]


@functools.lru_cache(256)
def decode_zone(flags: int) -> str | None:
    """Return the zone that has `flags`, `MIXED_ZONES` for a union of zones, or None if no flag is set."""
    if not flags:
        return None
    return next((zone for zone, zone_flags in list(_flags_by_zone.items()) if zone_flags == flags), MIXED_ZONES)


def has_naive_and_aware(flags: int) -> bool:
    """Return whether `flags` includes both naive and zone-aware timestamps."""
    return flags & (NAIVE_FLAG | AWARE_FLAG) == NAIVE_FLAG | AWARE_FLAG

"""Decides which required field, if any, a name in a JSON record stands for."""

import json
from collections.abc import Collection, Sequence

from streamscore._conversion.column_names import normalize_name
from streamscore._io.decoding import decode_bytes

NO_FIELD = -1
OTHER_CASE_RANK = 1 << 20


class FieldNames:
    """The required fields of one file, by dotted name. Of several matches in a record, the lowest rank wins.

    Args:
        names: The required fields, as the first records spell them.
        exact_names: Those that the user spelled in the same letter case. Any other is accepted in every case.
        other_fields: Names that differ from one of `exact_names` only in case, but were seen beside it.
    """

    def __init__(self, names: Sequence[str], exact_names: Collection[str], other_fields: Collection[str]) -> None:
        self.names, self.exact_names = names, exact_names
        self.indices = dict.fromkeys(other_fields, NO_FIELD) | {name: index for index, name in enumerate(names)}
        self.normalized_indices = {normalize_name(name): index for index, name in enumerate(names)}
        self.parents = {name[:i] for name in self.normalized_indices for i in range(len(name)) if name[i] == "."}

    def match_path(self, path: Sequence[str]) -> tuple[int, int, bool]:
        """Return the field index of `path`, its rank, and whether required fields may be nested in it."""
        name = ".".join(path)
        index = self.indices.get(name, self.normalized_indices.get(normalize_name(name), NO_FIELD))
        is_other_case = index != NO_FIELD and self.names[index] != name and self.names[index] in self.exact_names
        is_parent = name.lstrip().casefold() in self.parents
        return index, len(path) + OTHER_CASE_RANK * is_other_case, is_parent


def parse_json(text: bytes) -> object:
    return json.loads(decode_bytes(text)[0].removeprefix("\ufeff"))

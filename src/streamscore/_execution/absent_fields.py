"""Finds required JSON fields that no record of a run has."""

from collections.abc import Sequence

from streamscore._io.file import File
from streamscore._io.splits import BadFile


class AbsentFields:
    """JSON writers omit null fields, so a column is absent only if it is absent from every file."""

    def __init__(self) -> None:
        self._names: set[str] | None = None  # None until a file is added

    def add_file(self, statistics: Sequence[object] | None) -> None:
        """Add a non-empty file. `statistics` is None for a format whose files declare their columns."""
        names: set[str] = set()
        if statistics:
            from streamscore._io.scan_statistics import ScanStatistics

            names.update(ScanStatistics.from_saved(statistics).absent_fields)
        self._names = names if self._names is None else self._names & names

    def check_none_absent(self, files: list[File]) -> None:
        if self._names:
            raise BadFile(f"{describe_files(files)} has no column {min(self._names)!r}")


def describe_files(files: list[File]) -> str:
    return files[0].name if len(files) == 1 else f"each of the {len(files)} files"

"""Rejects files of one run whose rows would be counted twice."""

from streamscore._io.file import File
from streamscore._io.splits import BadFile
from streamscore._serialization.fingerprints import ALLOW_OVERLAP_HINT, FileFingerprint, FingerprintIndex


def check_distinct_files(files: list[File]) -> None:
    """Raise `BadFile` if `files` names one file twice."""
    files_by_id: dict[str, File] = {}
    for file in files:
        earlier = files_by_id.setdefault(file.inode or file.identity, file)
        if earlier is not file:
            alias_text = "" if earlier.name == file.name else f" (also as {earlier.name})"
            raise BadFile(f"{file.name} is named twice{alias_text}, and would be counted twice")


class RunInputs:
    """The fingerprints of the files that a run has read."""

    def __init__(self, allow_overlap: bool) -> None:
        self.fingerprints: list[FileFingerprint] = []
        self._index = None if allow_overlap else FingerprintIndex()

    def add(self, file: File, fingerprint: FileFingerprint) -> None:
        """Record `file` if it has rows. Raise `BadFile` if it overlaps an earlier file."""
        if not fingerprint.rows:
            return
        self.fingerprints.append(fingerprint)
        if self._index and not file.membership:  # a Delta table may validly contain duplicate rows
            named = fingerprint._replace(path=file.name)
            if reason := self._index.find_overlap(named):
                raise BadFile(f"{reason}, so rows may be counted twice; {ALLOW_OVERLAP_HINT}")
            self._index.add(named)

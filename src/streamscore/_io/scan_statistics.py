"""Statistics for checks that need the whole file. Each split reports its own, and they are merged in file order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._io.csv.number_format import Evidence, LocatedField
from streamscore._io.csv.totals_rows import MAX_CANDIDATES, Candidate


class ScanStatistics(NamedTuple):
    """Statistics of consecutive splits. All fields are JSON-serializable, for checkpoints."""

    line_count: int
    decimal_evidence: Evidence
    candidates: Sequence[Candidate] = ()  # for totals rows
    absent_fields: Sequence[str] = ()  # required fields that no record has

    @classmethod
    def from_saved(cls, saved: Sequence[Any], line_offset: int = 0) -> "ScanStatistics":
        """Build from a JSON list or another instance, adding `line_offset` to every line number."""
        line_count, evidence, candidates, absent_fields = saved
        evidence = {key: LocatedField(line + line_offset, name, text) for key, (line, name, text) in evidence.items()}
        candidates = [Candidate(line + line_offset, *fields) for line, *fields in candidates]
        return cls(line_count + line_offset, evidence, candidates, absent_fields)

    @np.errstate(all="ignore")
    def merge(self, later: "ScanStatistics", limit: int | None = MAX_CANDIDATES) -> "ScanStatistics":
        """Return the statistics of these splits followed by those of `later`, with `limit` candidates from each end."""
        later = ScanStatistics.from_saved(later, self.line_count)
        base = self.candidates[-1].cumulative if self.candidates else 0
        rows = [
            *self.candidates,
            *(c._replace(cumulative=np.add(c.cumulative, base).tolist()) for c in later.candidates),
        ]
        rows = rows[:limit] + rows[limit:][-limit:] if limit else rows
        absent_fields = [name for name in self.absent_fields if name in later.absent_fields]
        return ScanStatistics(later.line_count, later.decimal_evidence | self.decimal_evidence, rows, absent_fields)

"""Reduces the significant slices, of which many overlap, to one for each finding."""

import numpy as np

from streamscore._diagnostics.joint_table import JointTable
from streamscore._diagnostics.layout import DiagnosticLayout
from streamscore._diagnostics.slice_search import MIN_RETEST_SCORE, ScoredSlice, SliceSearch
from streamscore._diagnostics.slice_sums import Condition, Slice

_MAX_EXTRA_CANDIDATES = 300  # that are examined beyond the requested number


@np.errstate(all="ignore")
def find_slices(top: int, *searches: SliceSearch) -> list[ScoredSlice]:
    """Return up to `top` slices of all the `searches` together, most significant first."""
    candidates = sorted((found for search in searches for found in search.iter_candidates()), key=lambda c: -c.score)
    reported: list[ScoredSlice] = []
    for candidate in candidates[: top + _MAX_EXTRA_CANDIDATES]:
        revision = _find_revision(reported, candidate)
        if revision is None and len(reported) == top:
            continue
        index, conditions = revision or (len(reported), candidate.conditions)
        if not any(_is_explained(candidate, found.conditions) for found in reported[:index] + reported[index + 1 :]):
            score = reported[index].score if revision else candidate.score
            reported[index : index + 1] = [ScoredSlice(score, conditions, candidate.search)]
    return reported


def _find_revision(reported: list[ScoredSlice], candidate: ScoredSlice) -> tuple[int, Slice] | None:
    """Return the index and the new conditions of a slice that `candidate` extends, or whose significant part it is."""
    for index, earlier in enumerate(reported):
        if earlier.search is not candidate.search:
            continue
        if _is_subset(candidate.conditions, earlier.conditions) and _is_explained(earlier, candidate.conditions):
            return index, candidate.conditions
        if joined := _join_adjacent(earlier.search.sums.layout, earlier.conditions, candidate.conditions):
            return index, joined
    return None


def _join_adjacent(layout: DiagnosticLayout, earlier: Slice, later: Slice) -> Slice | None:
    """If two slices of the same features touch, return their union where that is a slice, or else `earlier`."""
    if [condition.feature for condition in earlier] != [condition.feature for condition in later]:
        return None
    joined = []
    for first, second in zip(earlier, later, strict=True):
        union = Condition(first.feature, min(first.start, second.start), max(first.stop, second.stop))
        is_ordered = union.stop <= layout.features[first.feature].ordered_count
        if first != second and not (is_ordered and max(first.start, second.start) <= min(first.stop, second.stop)):
            return None
        joined.append(union)
    return tuple(joined) if len(set(earlier) - set(later)) == 1 else earlier


def _is_explained(candidate: ScoredSlice, other: Slice) -> bool:
    """Return whether `candidate`, without the rows of `other`, no longer stands out from all rows or from a parent.

    If the common rows are only estimated, it must also keep half of its score.
    """
    search, conditions = candidate.search, candidate.conditions
    if _is_subset(conditions, other):  # it was already tested against the rest of its parent
        return False
    quantile = search.compute_quantile([condition.feature for condition in conditions])
    effect = max(search.design_effects[feature][start, stop] for feature, start, stop in conditions)
    table = JointTable(search.sums, [*conditions, *other])
    is_inside, is_kept = table.select_cells(conditions), ~table.select_cells(other)
    for parent in [(), *((condition,) for condition in conditions if len(conditions) == 2)]:
        sides = is_inside, table.select_cells(parent) & ~is_inside
        score, kept_score = (
            search.test(table.sum_cells(sides[0] & mask), table.sum_cells(sides[1] & mask), effect, quantile)
            for mask in (True, is_kept)
        )
        if not kept_score > max(0 if table.is_exact else score / 2, MIN_RETEST_SCORE if parent else 1):
            return True
    return False


def _is_subset(conditions: Slice, other: Slice) -> bool:
    return all(
        any(own.feature == feature and start <= own.start and own.stop <= stop for own in conditions)
        for feature, start, stop in other
    )

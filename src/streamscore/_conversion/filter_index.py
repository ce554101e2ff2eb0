"""Finds a filter that may select the same rows as another, without comparing it with all the others."""

import bisect
import itertools
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from streamscore._conversion.filter_domains import Dimension, Interval, Position


class _Cluster(NamedTuple):
    """The hull of transitively overlapping intervals, and the filters that they belong to."""

    start: "Position"
    stop: "Position"
    filters: list[str]


class _DimensionIndex:
    """The filters by their intervals in one dimension."""

    def __init__(self, unconstrained: Iterable[str]) -> None:
        self.unconstrained = list(unconstrained)
        self._clusters: list[_Cluster] = []  # sorted and disjoint

    def add(self, where: str, intervals: "list[Interval]") -> None:
        for start, stop in intervals:
            overlap = self._find_clusters(start, stop)
            clusters = [_Cluster(start, stop, [where]), *self._clusters[overlap]]
            *smaller, largest = sorted((cluster.filters for cluster in clusters), key=len)
            largest.extend(itertools.chain.from_iterable(smaller))
            start, stop = min(cluster.start for cluster in clusters), max(cluster.stop for cluster in clusters)
            self._clusters[overlap] = [_Cluster(start, stop, largest)]

    def find_candidates(self, intervals: "list[Interval]") -> list[list[str]]:
        """Return lists that together contain every filter that overlaps `intervals`."""
        clusters = (cluster for interval in intervals for cluster in self._clusters[self._find_clusters(*interval)])
        return [self.unconstrained, *(cluster.filters for cluster in clusters)]

    def count_clusters(self, intervals: "list[Interval]") -> int:
        overlaps = itertools.starmap(self._find_clusters, intervals)
        return sum(overlap.stop - overlap.start for overlap in overlaps)

    def _find_clusters(self, start: "Position", stop: "Position") -> slice:
        first = bisect.bisect_right(self._clusters, start, key=operator.attrgetter("stop"))
        return slice(first, bisect.bisect_left(self._clusters, stop, key=operator.attrgetter("start")))


class FilterIndex:
    """A set of filters, each with one predicate per line. The empty text selects every row."""

    def __init__(self) -> None:
        self._filters: dict[str, None] = {}
        self._unindexed: list[str] = []  # most indexes are never searched, so `add` parses nothing
        self._indexed: list[str] = []
        self._dimensions: dict[Dimension, _DimensionIndex] = {}

    def add(self, where: str) -> None:
        if where not in self._filters:
            self._filters[where] = None
            self._unindexed.append(where)

    def find_overlap(self, where: str) -> str | None:
        """Return a filter that is not provably disjoint from `where`, or None."""
        if not where or "" in self._filters:
            return next(iter(self._filters), None) if not where else ""
        from streamscore._conversion.filter_domains import are_disjoint, compute_extent

        self._update_dimensions()
        candidates, candidate_count = [self._indexed], len(self._indexed)
        constraints = compute_extent(where).intervals.items()
        searches = [(self._dimensions[key], intervals) for key, intervals in constraints if key in self._dimensions]
        for index, intervals in sorted(searches, key=lambda search: search[0].count_clusters(search[1])):
            if index.count_clusters(intervals) < candidate_count:
                lists = index.find_candidates(intervals)
                if (count := sum(map(len, lists))) < candidate_count:
                    candidates, candidate_count = lists, count
        return next((other for other in itertools.chain(*candidates) if not are_disjoint(other, where)), None)

    def _update_dimensions(self) -> None:
        from streamscore._conversion.filter_domains import compute_extent

        while self._unindexed:
            where = self._unindexed[-1]
            constraints = compute_extent(where).intervals
            for dimension in constraints.keys() - self._dimensions.keys():
                self._dimensions[dimension] = _DimensionIndex(self._indexed)
            for dimension, index in self._dimensions.items():
                if dimension in constraints:
                    index.add(where, constraints[dimension])
                else:
                    index.unconstrained.append(where)
            self._indexed.append(self._unindexed.pop())

"""Finds the significant slices among single features and pairs."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamscore._conversion.arrays import Floats
from streamscore._diagnostics.slice_sums import CodeRanges, Condition, Slice, SliceSums, list_ranges
from streamscore._diagnostics.slice_tests import SliceTest

_FALSE_REPORT_RATE = 0.05
MIN_RETEST_SCORE = 0.5


class ScoredSlice(NamedTuple):
    score: float
    conditions: Slice
    search: "SliceSearch"


@dataclasses.dataclass(frozen=True, eq=False)
class SliceSearch:
    sums: SliceSums
    test: SliceTest
    design_effects: Sequence[Floats]  # see `estimate_design_effects`
    features: Sequence[int]
    search_count: int  # of the searches whose findings are reported together

    def iter_candidates(self) -> Iterator[ScoredSlice]:
        """Yield the significant slices of each feature and each pair. Many of them may cover the same rows."""
        for features in (*itertools.combinations(self.features, 1), *itertools.combinations(self.features, 2)):
            yield from self._iter_disjoint_slices(features)

    def compute_quantile(self, features: Sequence[int]) -> float:
        """Return Bonferroni's threshold. Each feature and pair has an equal share, which its coarse slices divide.

        The columns that were left out count too, since the features were selected by their association with the loss.
        """
        feature_count = max(self.sums.layout.candidate_count, len(self.features))
        slice_count = math.prod(len(self._list_ranges(feature, True).starts) for feature in features)
        test_count = self.search_count * math.comb(feature_count + 1, 2) * slice_count
        return -statistics.NormalDist().inv_cdf(_FALSE_REPORT_RATE / test_count)

    def _list_ranges(self, index: int, is_coarse: bool) -> CodeRanges:
        feature = self.sums.layout.features[index]
        return list_ranges(feature.code_count, feature.ordered_count, is_coarse)

    def _iter_disjoint_slices(self, features: Sequence[int]) -> Iterator[ScoredSlice]:
        """Yield the significant slices of `features`, each time the best that overlaps no earlier one."""
        if len(features) == 2 and not self._score_slices(features, True)[1].max() > 1:
            return
        scores, weakest_scores = self._score_slices(features, False)
        all_ranges = [self._list_ranges(feature, False) for feature in features]
        while weakest_scores.max() > 1:
            best = np.unravel_index(weakest_scores.argmax(), scores.shape)
            conditions = tuple(
                Condition(feature, int(ranges.starts[index]), int(ranges.stops[index]))
                for feature, ranges, index in zip(features, all_ranges, best, strict=True)
            )
            yield ScoredSlice(float(scores[best]), conditions, self)
            overlaps = (
                (ranges.starts < stop) & (ranges.stops > start)
                for ranges, (_, start, stop) in zip(all_ranges, conditions, strict=True)
            )
            weakest_scores[np.ix_(*overlaps)] = 0

    def _score_slices(self, features: Sequence[int], is_coarse: bool) -> tuple[Floats, Floats]:
        """Return the score of each range, or pair of ranges, against all other rows, and its weakest score.

        A pair is also tested against the rest of each of its two parents, so that each condition adds to the other.
        It must do so by at least the parent's own score, limited to the range from `MIN_RETEST_SCORE` to 1.
        """
        table, all_ranges = self.sums.get_table(features), [self._list_ranges(i, is_coarse) for i in features]
        effects = [
            self.design_effects[feature][ranges.starts, ranges.stops]
            for feature, ranges in zip(features, all_ranges, strict=True)
        ]
        first, second = all_ranges[0].membership, all_ranges[-1].membership.T
        quantile = self.compute_quantile(features)
        if len(features) == 1:
            scores = np.nan_to_num(self.test(table @ second, table @ (1 - second), effects[0], quantile))
            return scores, scores.copy()
        in_first, not_in_first = first @ table, (1 - first) @ table
        inside, only_first = in_first @ second, in_first @ (1 - second)
        outside = only_first + not_in_first.sum(axis=-1, keepdims=True)
        scores = np.nan_to_num(self.test(inside, outside, np.maximum.outer(*effects), quantile))
        weakest_scores, (rows, columns) = scores.copy(), np.nonzero(scores > 1)
        if len(rows):
            only_second = not_in_first @ second
            parents = (
                (only_first, features[0], rows, effects[1][columns]),
                (only_second, features[1], columns, effects[0][rows]),
            )
            for rest, feature, indices, effect in parents:
                retests = self.test(inside[..., rows, columns], rest[..., rows, columns], effect, quantile)
                retests = retests / self._score_slices([feature], is_coarse)[0][indices].clip(MIN_RETEST_SCORE, 1)
                weakest_scores[rows, columns] = np.minimum(weakest_scores[rows, columns], np.nan_to_num(retests))
        return scores, weakest_scores

"""Metrics for each bucket of event time."""

import bisect
import datetime as dt
from collections.abc import Iterable
from typing import Any, Literal, Self, overload

import numpy as np

from streamscore._api.accumulator import Accumulator
from streamscore._api.compiled_base import TimelineBase
from streamscore._api.grouped import Grouped
from streamscore._api.keyed_scorer import KeyedScorer, split_key
from streamscore._api.model_inputs import add_dependent_batch, check_model_row_order, create_model_batch, to_row_column
from streamscore._api.ungrouped import create_ungrouped_scorer
from streamscore._conversion.arrays import Numbers
from streamscore._conversion.batches import Batch
from streamscore._conversion.bins import Keys
from streamscore._conversion.column_names import Names
from streamscore._conversion.errors import BadRow
from streamscore._conversion.key_columns import split_columns
from streamscore._conversion.predicates import ORDERING_OPERATORS, Predicate
from streamscore._conversion.time_intervals import EPOCH, MAX_TIMESTAMP_US, MIN_TIMESTAMP_US, UTC_EPOCH, Duration
from streamscore._conversion.timestamp_parsing import MIXED_ZONES, NAIVE_ZONE
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.factory import Looks, create_aggregator, create_timeline_axes
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.time_axis import TimeAxis
from streamscore._groupby.time_buckets import take_bucket_snapshot
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import Metrics
from streamscore._results.table import Table
from streamscore._results.text_formatting import escape_unprintable
from streamscore._serialization.provenance import Provenance


class Timeline(TimelineBase, KeyedScorer):
    """An `Accumulator` for each time bucket, and with `by` for each key. Rows may arrive in any order.

    >>> hourly = Timeline(["mae"], step="1h")
    >>> hourly.update_many([1, 2, 3], [2, 2, 7], t=["2026-03-01 10:05", "2026-03-01 09:59", "2026-03-01 10:40"])
    >>> hourly.table()
    time                 n  mae
    2026-03-01 09:00:00  1    0
    2026-03-01 10:00:00  2  2.5

    `step` is the bucket length: 30s, 5min, 1h, 1d, 1w, 1mo and the like, or a timedelta. Buckets use the zone `tz`, or
    else the timestamps' own zone, or UTC if those differ. `time_format` is the unit of numeric timestamps (s, ms, us or
    ns), a `strptime` pattern, "dmy" or "mdy" for the order of day and month, or "utc" for naive timestamps in UTC. The
    other arguments are as for `Grouped`.
    """

    __slots__ = ("__weakref__",)
    _kind = "timeline"

    def __init__(
        self,
        metrics: Metrics = None,
        step: Duration | None = None,
        by: Keys | None = None,
        tz: str | dt.tzinfo | None = None,
        *,
        time_format: str | None = None,
        n_features: int | None = None,
        intercept: bool = True,
        missing: Literal["raise", "skip"] = "raise",
        quantiles: Iterable[float] | None = None,
        intervals: bool = False,
        compare: bool | Names = False,
        independent: bool = False,
        looks: Looks | None = None,
    ) -> None:
        axes = create_timeline_axes(by, step, tz, time_format)
        plan = get_plan(metrics, n_features, intercept, missing, quantiles=quantiles)
        self._aggregator = create_aggregator(plan, axes, intervals, compare, independent, looks)

    @property
    def step(self) -> str:
        """The length of a bucket."""
        return str(self._time_axis.step)

    @property
    def tz(self) -> str | None:
        """The current zone of the buckets, or None if the timestamps are naive."""
        zone = self._time_axis.zone
        return None if zone == NAIVE_ZONE else "UTC" if zone == MIXED_ZONES else zone

    def update_many(
        self,
        y_true: Numbers,
        y_pred: Numbers,
        w: Numbers | None = None,
        *,
        t: object,
        keys: object = None,
        cluster: object = None,
    ) -> None:
        """Add a batch, with a timestamp for each row in `t`. `keys` and `cluster` are as for `Grouped.update_many`."""
        self._check_has_keys(keys is not None)
        batch = create_model_batch(self._aggregator, y_true, y_pred, w)
        columns = split_columns(keys, batch.row_count, self.by)[0] if self.by else []
        check_model_row_order(y_pred, *columns, t, y_true, w, cluster)
        if batch.row_count:
            self._check_key_column_count(len(columns))
        else:
            columns = [[] for _ in self.by]
        self._add_batch(batch, columns, t, cluster)

    def table(
        self, window: Duration | None = None, changed_by: "Timeline | None" = None, *, level: float = 0.95
    ) -> Table:
        """Return one row per key, bucket and output. `time` is the start of the bucket.

        With `window`, each row covers that duration, ending with its bucket. `changed_by` is a timeline that has been
        merged into this one, and limits the result to the rows that it changed. Intervals are at `level`.
        """
        changes = None
        if changed_by is not None:
            changes, order = changed_by._aggregator.take_snapshot(), self._match_axes(changed_by)
            axes = tuple(changes.axes[index] for index in order)
            changes = changes._replace(axes=axes, encoded_keys=changes.encoded_keys[:, order])
        return self._state.build_table(window, level, changes)

    def between(self, start: object = None, stop: object = None) -> Accumulator | Grouped:
        """Return the buckets that start in [start, stop) as a new `Accumulator`, or with keys a new `Grouped`."""
        snapshot = take_bucket_snapshot(self._aggregator)
        starts = snapshot.encoded_keys[:, -1]
        is_inside, bounds = starts >= MIN_TIMESTAMP_US, {}
        for name, operator, bound in (("start", ">=", start), ("stop", "<", stop)):
            if bound is not None:
                bounds[operator] = self._time_axis.parse_bound(bound, name)
                is_inside &= ORDERING_OPERATORS[operator](starts, bounds[operator])
        snapshot = snapshot.select_groups(np.flatnonzero(is_inside)).project_axes(range(len(self.by)))
        state = ScoreState(GroupedAggregator.from_snapshot(snapshot), self._restrict_origin_to_buckets(bounds))
        return Grouped._from_state(state) if self.by else create_ungrouped_scorer(state)

    @overload
    def total(self, by: None = None) -> Accumulator: ...
    @overload
    def total(self, by: Names) -> Grouped | Self: ...
    def total(self, by: Names | None = None) -> Any:
        """Return a new `Accumulator` of all rows, a `Grouped` of the key columns `by`, or with "time" a `Timeline`."""
        state = self._state.project_axes(by)
        if state.has_time:
            return self._from_state(state)
        return Grouped._from_state(state) if state.aggregator.axes else create_ungrouped_scorer(state)

    def resample(self, step: Duration | None = None, tz: str | dt.tzinfo | None = None) -> Self:
        """Return a new timeline with a longer `step` or another `tz`. Each new bucket must be a union of old ones."""
        snapshot = self._aggregator.take_snapshot()
        time_axis, time_keys = self._time_axis.resample_keys(snapshot.encoded_keys[:, -1], step, tz)
        encoded_keys = np.column_stack([snapshot.encoded_keys[:, :-1], time_keys])
        snapshot = snapshot.merge_by_keys((*snapshot.axes[:-1], time_axis), encoded_keys)
        resampled = self._from_snapshot(snapshot, self.origin)
        resampled.metadata = self.metadata
        return resampled

    def drop(self, before: object) -> None:
        """Remove the buckets that end at or before the time `before`."""
        start = self._time_axis.calendar.find_bucket_start(self._time_axis.parse_bound(before, "before"))
        self._aggregator.drop_groups_below(len(self.by), start)

    def __getitem__(self, key: object) -> Self:
        """Return a new timeline of the rows of `key`."""
        snapshot = self._aggregator.take_snapshot()  # `drop` may replace the axes, so use those of the snapshot
        encoded_key = self._find_encoded_key(key, snapshot.axes[:-1])
        group_ids = np.flatnonzero((snapshot.encoded_keys[:, :-1] == encoded_key).all(axis=1) if encoded_key else [])
        if not len(group_ids):
            raise KeyError(key)
        return self._from_snapshot(
            snapshot.select_groups(group_ids).project_axes([len(self.by)]), self._restrict_origin(key)
        )

    __iter__ = None  # otherwise Python would iterate by calling __getitem__ with 0, 1, 2 and so on

    def __len__(self) -> int:
        """Return the number of pairs of a key and a bucket that have rows."""
        return len(take_bucket_snapshot(self._aggregator).encoded_keys)

    def __repr__(self) -> str:
        phrases = [f"{len(self)} buckets of {self.step}"]
        phrases += [f"in {self.tz}"] if self.tz else []
        phrases += [f"by {escape_unprintable(', '.join(self.by))}"] if self.by else []
        return f"<Timeline {' '.join(phrases)}; {repr(self.total()).partition(' ')[2]}"

    @property
    def _time_axis(self) -> TimeAxis:
        axis: TimeAxis = self._aggregator.axes[-1]
        return axis

    def _from_snapshot(self, snapshot: Snapshot, provenance: Provenance | None) -> Self:
        return self._from_state(ScoreState(GroupedAggregator.from_snapshot(snapshot), provenance))

    def _restrict_origin_to_buckets(self, bounds: dict[str, int]) -> Provenance | None:
        """Return the provenance of the buckets whose starts satisfy `bounds`, which maps operators to microseconds."""
        provenance: Provenance | None = self.origin
        if provenance is None:
            return None
        find_start, predicates = self._time_axis.calendar.find_bucket_start, []
        for operator, bound_us in bounds.items():
            next_start_us = bound_us + bisect.bisect_left(range(bound_us, MAX_TIMESTAMP_US), bound_us, key=find_start)
            next_start = (UTC_EPOCH if self.tz else EPOCH) + dt.timedelta(microseconds=next_start_us)
            predicates.append(str(Predicate(provenance.time_column or "time", operator, next_start.isoformat())))
        return provenance.restrict_rows(predicates)

    def _add_batch(self, batch: Batch, key_columns: Iterable[object], t: object, cluster: object) -> None:
        columns = [*key_columns, t]
        self._time_axis.run_with_date_order(lambda: add_dependent_batch(self._aggregator, batch, columns, cluster), t)

    def _add_row_as_batch(self, row: Batch, t: object, key: object, has_key: bool, cluster: object) -> None:
        self._check_has_keys(has_key)
        columns = [[value] for value in split_key(key)] if has_key else []
        self._check_key_column_count(len(columns))
        try:
            self._add_batch(row, columns, [t], to_row_column(cluster))
        except BadRow as error:
            raise error.replace(row=self._aggregator.get_rows_seen()) from None

    def _check_has_keys(self, has_keys: bool) -> None:
        if has_keys and not self.by:
            raise ValueError("this timeline has no keys; pass the key columns to its constructor as by=")
        if self.by and not has_keys:
            raise ValueError(f"this timeline is by {list(self.by)}, so each row needs a key")

    def _align_axes(self, other: Self) -> list[int]:
        self._time_axis.check_mergeable(other._time_axis)
        return self._match_axes(other)

"""The result of a query, and the ways to roll it up and read it. Every scorer is a view of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from streamscore._conversion.column_names import Names, match_columns, to_name_tuple
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.snapshot import Snapshot
from streamscore._serialization.format import infer_kind

if TYPE_CHECKING:
    import datetime as dt

    from streamscore._conversion.time_intervals import Duration, Step
    from streamscore._results.averages import AverageResult
    from streamscore._results.evaluated_result import EvaluatedResult
    from streamscore._results.table import Table
    from streamscore._serialization.provenance import Provenance

_MIXED_ZONES_NOTE = (
    "The times have several zones or offsets, so the buckets follow UTC; tz= (--tz) chooses another zone."
)


class ScoreState(NamedTuple):
    aggregator: GroupedAggregator
    provenance: Provenance | None = None  # the scored columns and files, if the rows came from a source
    rolling_window: int | dt.timedelta | None = None  # if the aggregator holds only the rows of a sliding window

    @property
    def kind(self) -> str:
        axis_tags = [axis.type_tag for axis in self.aggregator.axes]
        return infer_kind(self.aggregator.plan.settings, axis_tags, self.aggregator.diagnostics is not None)

    @property
    def has_time(self) -> bool:
        return bool(self.aggregator.axes) and self.aggregator.axes[-1].type_tag == "time"

    @property
    def axis_names(self) -> tuple[str, ...]:
        """The names of the key columns, followed by "time" if there are time buckets."""
        return Snapshot.get_axis_names(self.aggregator.axes)

    @property
    def key_names(self) -> tuple[str, ...]:
        return self.axis_names[:-1] if self.has_time else self.axis_names

    def project_axes(self, by: Names | None) -> ScoreState:
        """Return a new state with only the axes named in `by`, in that order but with time last."""
        names = self.axis_names
        indices = list(match_columns(to_name_tuple(() if by is None else by), names).values())
        indices.sort(key=lambda index: self.has_time and index == len(names) - 1)
        snapshot = self.aggregator.take_snapshot()
        if self.aggregator.plan.settings.uncertainty == "serial":
            from streamscore._groupby.dependence import roll_up_groups

            snapshot = roll_up_groups(snapshot, indices)
        else:
            snapshot = snapshot.project_axes(indices)
        return self._replace(aggregator=GroupedAggregator.from_snapshot(snapshot, [names[i] for i in indices]))

    def roll_up(self, by: Sequence[str]) -> ScoreState:
        """Like `project_axes`, but return this state if `by` names all of its axes."""
        if tuple(by) == self.axis_names:
            return self
        if not self.aggregator.axes:
            raise ValueError(f"cannot roll up by {by[0]!r}: the state is not grouped")
        return self.project_axes(by)

    def select_metrics(self, metrics: Sequence[str]) -> ScoreState:
        from streamscore._results.metric_projection import project_metrics

        if self.rolling_window or self.kind == "fading":
            raise ValueError(f"cannot select metrics={list(metrics)} from a Rolling or Fading state")
        snapshot = project_metrics(self.aggregator.take_snapshot(), metrics)
        return self._replace(aggregator=GroupedAggregator.from_snapshot(snapshot))

    def select_recent_buckets(self, span: Step) -> ScoreState:
        from streamscore._results.recent_buckets import select_recent_buckets

        if not self.has_time:
            raise ValueError("last= (--last) requires a state that was scored with time= (--time)")
        snapshot = select_recent_buckets(self.take_result_snapshot(), span)
        return self._replace(aggregator=GroupedAggregator.from_snapshot(snapshot))

    def take_result_snapshot(self, window: Duration | None = None, changed_by: Snapshot | None = None) -> Snapshot:
        """Return a snapshot with one group for each key of the result table. See `Timeline.table`."""
        if self.has_time:
            from streamscore._groupby.time_buckets import take_bucket_snapshot

            return take_bucket_snapshot(self.aggregator, window, changed_by)
        if window is not None:
            raise ValueError(f"window={window!r} requires a state that was scored with time= (--time)")
        return self.aggregator.take_snapshot()

    def build_table(
        self, window: Duration | None = None, level: float = 0.95, changed_by: Snapshot | None = None
    ) -> Table:
        from streamscore._results.values import build_metric_table

        table = build_metric_table(self.take_result_snapshot(window, changed_by), level)
        if self.has_time:
            from streamscore._conversion.timestamp_parsing import MIXED_ZONES

            if self.aggregator.axes[-1].zone == MIXED_ZONES:
                table.notes += (_MIXED_ZONES_NOTE,)
        return table

    def evaluate(self, window: Duration | None = None, level: float = 0.95) -> EvaluatedResult:
        """Return the result table together with the snapshot that it was built from."""
        from streamscore._results.evaluated_result import EvaluatedResult

        return EvaluatedResult(self.take_result_snapshot(window), self.build_table(window, level))

    def average_groups(self, by: Names | None = None, window: Duration | None = None) -> AverageResult:
        """Average each metric over the groups, for each value of the key columns `by` and each time bucket."""
        from streamscore._results.averages import AverageResult

        snapshot, key_names = self.take_result_snapshot(window), self.key_names
        indices = match_columns(to_name_tuple(() if by is None else by), key_names).values()
        return AverageResult(snapshot, [*indices, *range(len(key_names), len(snapshot.axes))])

    def build_pair_table(self, level: float = 0.95) -> Table:
        from streamscore._results.pair_table import build_pair_table

        return build_pair_table(self.take_result_snapshot(), level)

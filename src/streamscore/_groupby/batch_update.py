"""Adds a batch to an aggregator, by the path that its axes, clusters, times and forecast columns require."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.arrays import Floats
from streamscore._conversion.batches import Batch, ForecastBatch
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.axis import Axis
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.ungrouped_aggregate import aggregate_batch


def check_cluster_count(column_count: int) -> None:
    if column_count > 2:
        raise ValueError(f"cluster must be one or two columns, not {column_count}")


class Dependence(NamedTuple):
    """The columns that say which rows of a batch may depend on each other."""

    clusters: Sequence[object] = ()
    times: object = None  # numbers or timestamps; a time axis supplies its own
    time_format: str | None = None


def add_batch(
    aggregator: GroupedAggregator, batch: Batch, columns: Sequence[object] = (), dependence: Dependence | None = None
) -> None:
    """Add `batch` atomically. `columns` has one column per axis."""
    if not (columns or dependence or isinstance(batch, ForecastBatch)):
        aggregator.update_batch(batch)
        return
    plan, axes, columns = aggregator.plan, aggregator.axes, list(columns)
    if dependence and plan.settings.uncertainty != "serial":
        name = "cluster" if dependence.clusters else "t"
        raise ValueError(f"{name} requires intervals or a comparison, and cannot be used with independent rows")
    for index, axis in enumerate(axes):
        columns[index], batch = axis.validate_column(columns[index], batch, plan.settings.missing == "skip")
    aggregate = functools.partial(_aggregate_partial, axes, columns if batch.row_count else ())
    if batch.row_count and plan.settings.uncertainty == "serial":
        times, batch = _read_times(aggregator, batch, columns, dependence or Dependence())
        if dependence or times is not None:
            from streamscore._groupby.dependence import aggregate_dependent_rows

            clusters = dependence.clusters if dependence else ()
            aggregate = functools.partial(aggregate_dependent_rows, axes, columns, clusters, times)
    if isinstance(batch, ForecastBatch):
        from streamscore._groupby.forecast_columns import get_forecast_aggregator

        partial = get_forecast_aggregator(plan).aggregate_batch(batch, aggregator.names, aggregate)
        if batch.row_count:
            aggregator.merge_snapshot(partial)
    elif batch.row_count:
        aggregator.merge_snapshot(aggregate(plan, aggregator.align_batch(batch)))


def _read_times(
    aggregator: GroupedAggregator, batch: Batch, columns: Sequence[Any], dependence: Dependence
) -> tuple[Floats | None, Batch]:
    """Return the times of the time axis or of `dependence`, if any, and `batch` with their missing values."""
    has_time_axis = bool(aggregator.axes) and aggregator.axes[-1].type_tag == "time"
    if not has_time_axis and dependence.times is None:
        return None, batch
    from streamscore._groupby.row_times import convert_timestamps, read_row_times

    if has_time_axis:
        return convert_timestamps(columns[-1]), batch
    return read_row_times(dependence.times, batch, dependence.time_format, aggregator.plan.settings.missing == "skip")


def _aggregate_partial(
    axes: tuple[Axis, ...], columns: Sequence[object], plan: AggregationPlan, batch: Batch
) -> Snapshot:
    if not columns:
        return Snapshot.from_ungrouped(aggregate_batch(plan, batch))
    from streamscore._groupby.grouped_aggregate import aggregate_groups

    return aggregate_groups(plan, axes, columns, batch)

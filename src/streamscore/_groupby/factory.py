"""Creates empty aggregators from user options, for scorer constructors and query plans alike."""

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from streamscore._aggregates.plan import AggregationPlan
from streamscore._conversion.bins import Bins, Keys, split_keys
from streamscore._conversion.column_names import Names, to_name_tuple
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.axis import Axis
from streamscore._metrics.plan_cache import replace_plan_settings

if TYPE_CHECKING:
    from streamscore._conversion.time_intervals import Duration

MAX_MODELS = 200
Looks = Literal["many", "one"]


def create_key_axes(by: Keys | None) -> tuple[Axis, ...]:
    names, all_bins = split_keys(() if by is None else by)
    if not names:
        return ()
    from streamscore._groupby.key_axis import KeyAxis

    if len(set(names)) < len(names):
        raise ValueError(f"by names a column twice: {list(names)}")
    bin_axes = {bins.column: _create_bin_axis(bins) for bins in all_bins}
    return tuple([bin_axes.get(name) or KeyAxis(name) for name in names])


def _create_bin_axis(bins: Bins) -> Axis:
    from streamscore._groupby.bin_axis import BinAxis

    if bins.edges is None:
        raise ValueError(
            f"{bins!r} needs edges= here, since quantiles need all the rows; score() finds them in a source"
        )
    return BinAxis(bins.column, bins.edges)


def create_timeline_axes(
    by: Keys | None, step: "Duration | None", tz: str | dt.tzinfo | None, time_format: str | None
) -> tuple[Axis, ...]:
    from streamscore._groupby.time_axis import TimeAxis

    key_axes, time_axis = create_key_axes(by), TimeAxis.from_options(step, tz, time_format)
    if any(axis.name == time_axis.name for axis in key_axes):
        raise ValueError("a key column in by cannot be named 'time', which is the name of the bucket column")
    return (*key_axes, time_axis)


def create_aggregator(
    plan: AggregationPlan,
    axes: tuple[Axis, ...] = (),
    intervals: bool = False,
    compare: bool | Names = False,
    independent: bool = False,
    looks: Looks | None = None,
) -> GroupedAggregator:
    """Create an empty aggregator of the metrics of `plan`, with the state that intervals or a comparison need.

    `compare` is the names of the models, or True if the first rows will name them.
    """
    uncertainty = "independent" if independent else "serial"
    models = validate_models(compare) if isinstance(compare, Iterable) else None
    if not (models or compare):
        if looks:
            raise ValueError("looks= (--looks) needs compare= (--compare)")
        if independent and not intervals:
            raise ValueError("independent= (--independent) needs intervals or a comparison")
        return GroupedAggregator(replace_plan_settings(plan, uncertainty=uncertainty) if intervals else plan, axes)
    looks = looks or ("one" if independent else "many")
    plan = replace_plan_settings(plan, uncertainty=uncertainty, ranked_by=_find_ranking_metric(plan), looks=looks)
    return GroupedAggregator(plan, axes, models)


def validate_models(models: Names) -> tuple[str, ...]:
    names = to_name_tuple(models)
    if not 1 <= len(set(names)) == len(names) <= MAX_MODELS:
        raise ValueError(f"expected from 1 to {MAX_MODELS} models with distinct names, got {list(names)}")
    return names


def _find_ranking_metric(plan: AggregationPlan) -> str:
    """Return the canonical name of the first metric for which either larger or smaller values are better."""
    for name, metric in plan.metrics.items():
        if metric.bigger_is_better is None:
            continue
        if not metric.is_smooth:
            raise ValueError(
                f"{name} depends on a maximum or a quantile, so its differences cannot be tested; "
                "put the ranking metric, such as mae, first in metrics"
            )
        return str(metric.identity)
    raise ValueError(
        f"metrics={list(plan.metrics)} cannot rank models: none is minimized or maximized; add one that is, such as mae"
    )

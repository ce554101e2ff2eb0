"""The steps of planning that depend on the rows: the edges of quantile `Bins`, and the features of a diagnosis."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence

from streamscore._conversion.bins import Bins
from streamscore._conversion.column_names import normalize_name
from streamscore._diagnostics.layout import (
    MAX_CELLS,
    MAX_FEATURES,
    MAX_VALUES,
    DiagnosticLayout,
    Feature,
    Partition,
)
from streamscore._diagnostics.state import DiagnosticState
from streamscore._execution import feature_inference
from streamscore._execution.diagnostic_plan import DiagnosticPlan
from streamscore._execution.feature_inference import UnusableColumn, compute_bin_edges
from streamscore._execution.query_input import QueryInput
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.sampling import RowSample
from streamscore._execution.spec import ColumnNames, DiagnosticOptions, ScoreSpec
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.bin_axis import BinAxis
from streamscore._metrics.losses import is_mean_loss
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import DEFAULT_METRICS, Metrics

_MAX_CANDIDATE_COLUMNS = 2000
_DEFAULT_METRICS = ("mae", "rmse", "bias")


def choose_diagnostic_metrics(spec: ScoreSpec, metrics: Metrics, levels: tuple[float, ...] | None) -> Metrics:
    """Return metrics that include a mean loss. `metrics` are those of `spec`, or the defaults of its forecast."""
    if spec.metrics is None and spec.like is not None:
        return tuple(spec.like.plan.requested_metrics)
    if spec.metrics is None and not levels:
        forecast_metrics = [name for name in metrics or () if name not in DEFAULT_METRICS]  # type: ignore[union-attr]
        return (*_DEFAULT_METRICS, *forecast_metrics)
    plan = get_plan(metrics, spec.n_features, quantiles=levels)
    return metrics if any(map(is_mean_loss, plan.metrics.values())) else (*plan.requested_metrics, "mae")


def list_feature_columns(spec: ScoreSpec, predictions: QueryInput, labels: QueryInput | None) -> ColumnNames:
    """Return the columns to read as features: those of `like`, those that are named, or all without another role."""
    assert spec.diagnostics
    features = spec.diagnostics.features
    names = [*spec.by, *(features or ())]
    if spec.like is not None:
        reused = [feature.name for feature in spec.like.diagnostics.layout.features]
        if features is not None and set(map(normalize_name, names)) != set(map(normalize_name, reused)):
            raise ValueError(f"like= (--like or --against) has the features {reused}; omit features= (--features)")
        return tuple(reused)
    if features is None:
        names += _list_unused_columns(spec, spec.diagnostics.id, predictions, labels)
    if len(names) > (limit := MAX_FEATURES if features else _MAX_CANDIDATE_COLUMNS):
        raise ValueError(
            f"there are {len(names):,} features, over the limit of {limit:,}; "
            f"name up to {MAX_FEATURES} with features= (--features)"
        )
    return tuple(dict.fromkeys(names))


def _list_unused_columns(
    spec: ScoreSpec, id_columns: ColumnNames, predictions: QueryInput, labels: QueryInput | None
) -> list[str]:
    """Return the columns that have a unique name and no role in `spec`, other than that of its time."""
    forecast_groups = [spec.baseline, *(spec.scale or {}).values(), *(spec.quantiles or {}).values()]
    groups = [spec.true, spec.pred, spec.by, spec.on, spec.cluster, id_columns, *forecast_groups]
    excluded = {"", normalize_name(spec.weight or ""), *(normalize_name(name) for group in groups for name in group)}
    scored_columns = spec.pred or next(iter((spec.quantiles or {}).values()), ())
    inputs = [(predictions, scored_columns), (labels, spec.true)] if labels else [(predictions, spec.true)]
    names: list[str] = []
    for query_input, numeric_columns in inputs:
        columns = query_input.list_columns(numeric_columns)
        counts = collections.Counter(map(str.strip, columns))
        names += [name for name in columns if normalize_name(name) not in excluded and counts[name.strip()] == 1]
        excluded |= set(map(normalize_name, columns))
    return names


def resolve_bins(plan: QueryPlan, predictions: QueryInput, like: GroupedAggregator | None) -> QueryPlan:
    """Return `plan` with its bin edges and its features, which come from `like` or else from a sample."""
    get_sample = functools.cache(lambda: predictions.sample_rows(plan))
    key_bins = {bins.column: _resolve_key_bins(bins, like, get_sample) for bins in plan.spec.bins}
    axes = [
        BinAxis(axis.name, key_bins[axis.name].edges or ()) if isinstance(axis, BinAxis) else axis
        for axis in plan.template.axes
    ]
    template = GroupedAggregator(plan.template.plan, tuple(axes), plan.template.names)
    if (options := plan.spec.diagnostics) is None:
        return dataclasses.replace(plan, template=template)
    layout = _create_layout(plan, options)
    if like is None:
        all_bins = key_bins | {bins.column: bins for bins in options.bins}
        layout = _infer_features(layout, plan, options, all_bins, get_sample())
    else:
        other = like.diagnostics.layout
        layout = dataclasses.replace(
            layout,
            features=other.features,
            omitted_columns=other.omitted_columns,
            candidate_count=other.candidate_count,
        )
    if (cell_count := layout.count_cells(layout.features)) > MAX_CELLS:
        raise ValueError(
            f"{len(layout.features)} features and {len(layout.models)} models need {cell_count:,} cells, over the "
            f"limit of {MAX_CELLS:,}; name fewer with features= (--features) or pred= (--pred)"
        )
    template.diagnostics = DiagnosticState.create_empty(layout, template.plan)
    resolved = DiagnosticPlan(plan.spec, template, plan.forecast, plan.operator)
    if plan.spec.on:  # the labels are loaded with every candidate column
        return resolved
    names = tuple(feature.name for feature in layout.features)
    resolved = dataclasses.replace(resolved, spec=plan.spec._replace(diagnostics=options._replace(columns=names)))
    if plan.operator is None:
        return resolved
    return resolved.with_operator(dataclasses.replace(plan.operator, scored_key_columns=resolved.key_columns))


def _resolve_key_bins(bins: Bins, like: GroupedAggregator | None, get_sample: Callable[[], RowSample]) -> Bins:
    if bins.edges is not None:
        return bins
    if like is None:
        return Bins(bins.column, edges=compute_bin_edges(bins, get_sample().get_key_parts(bins.column)))
    for axis in like.axes:
        if isinstance(axis, BinAxis) and normalize_name(axis.name) == normalize_name(bins.column):
            return Bins(bins.column, edges=axis.edges)
    raise ValueError(f"the state in like= (--like or --against) has no bins of {bins.column!r}")


def _create_layout(plan: QueryPlan, options: DiagnosticOptions) -> DiagnosticLayout:
    spec = plan.spec
    time_column = spec.bucket_column or spec.order_column
    partitions: list[Partition] = ["time"] if time_column else []
    partitions += ["cluster" for _ in spec.cluster]
    return DiagnosticLayout(
        features=(),
        metric=next(name for name, metric in plan.template.plan.metrics.items() if is_mean_loss(metric)),
        models=spec.pred,
        has_shared_target=len(set(spec.true)) == 1,
        is_weighted=spec.weight is not None,
        partitions=() if spec.independent else tuple(partitions or ["rows"]),
        id_columns=options.id,
        time_column=time_column,
    )


def _infer_features(
    layout: DiagnosticLayout, plan: QueryPlan, options: DiagnosticOptions, all_bins: dict[str, Bins], sample: RowSample
) -> DiagnosticLayout:
    spec, features, omitted = plan.spec, [], []
    time_names = [name for name in options.columns if normalize_name(name) == normalize_name(spec.time or "")]
    required = [*spec.by, *(options.features or ()), *time_names]
    for name in options.columns:
        parts, is_time = sample.get_key_parts(name), name in time_names
        try:
            if name in all_bins:
                feature = _create_binned_feature(all_bins[name], parts)
            else:
                time_format = spec.time_format if is_time else None
                feature = feature_inference.infer_feature(name, parts, name in spec.by, is_time, time_format)
            if name not in required and feature_inference.is_row_id(feature, parts):
                raise UnusableColumn(feature_inference.ROW_ID_REASON)
            features.append(feature)
        except UnusableColumn as error:
            if name in required:
                raise ValueError(f"the feature {name!r} must hold a number, a text or a time in each row") from None
            omitted.append((name, str(error)))
    layout = dataclasses.replace(layout, features=tuple(features), omitted_columns=tuple(omitted))
    if options.features is not None:
        return layout
    errors = [sample.compute_errors(*pair) for pair in zip(plan.true_columns, spec.pred, strict=True)]
    all_parts = [sample.get_key_parts(feature.name) for feature in features]
    return feature_inference.select_features(layout, required, all_parts, errors)


def _create_binned_feature(bins: Bins, parts: Sequence[object]) -> Feature:
    if bins.count > MAX_VALUES:
        raise ValueError(f"the feature {bins.column!r} has {bins.count} bins, over the limit of {MAX_VALUES}")
    return Feature(bins.column, "number", compute_bin_edges(bins, parts))

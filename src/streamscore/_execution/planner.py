"""Turns a `ScoreSpec` into a `QueryPlan`: binds the column names, loads any history or labels, and plans the join."""

from collections.abc import Sequence

from streamscore._conversion.bins import Bins
from streamscore._conversion.column_names import are_names_equal, normalize_name
from streamscore._execution.forecasting import ForecastColumns, check_forecast_metrics
from streamscore._execution.inputs import open_label_input
from streamscore._execution.operators import Filter, Operator
from streamscore._execution.query_input import QueryInput
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.spec import FILE_OPTIONS, ColumnNames, ScoreSpec
from streamscore._groupby.batch_update import check_cluster_count
from streamscore._groupby.factory import create_aggregator, create_key_axes, create_timeline_axes
from streamscore._metrics.plan_cache import get_plan
from streamscore._serialization.atomic import StrPath

# An input, with names that it is known to have, which help to find the header of a text file.
_Schema = tuple[QueryInput, Sequence[str]]


def plan_query(spec: ScoreSpec, predictions: QueryInput, output_paths: Sequence[StrPath | None] = ()) -> QueryPlan:
    """Plan `spec` over `predictions`. Invalid options raise before any prediction is read.

    `output_paths` are the files that the caller will write, which must not be among the inputs.
    """
    for name in FILE_OPTIONS if predictions.table_type else ():
        if getattr(spec, name) is not ScoreSpec._field_defaults[name]:
            raise TypeError(f"{name} is an option for files, not for a {predictions.table_type}")
    labels = None if spec.labels is None else open_label_input(spec)
    predictions.check_paths(labels, [*output_paths, spec.checkpoint])
    plan = _plan_aggregation(_bind_columns(spec, predictions, labels), predictions, labels)
    plan = _plan_operator(plan, spec.create_filter(), predictions, labels)
    if not (spec.bins or spec.diagnostics):
        return plan
    from streamscore._execution.bin_planner import resolve_bins

    return resolve_bins(plan, predictions, spec.like)


def _plan_operator(
    plan: QueryPlan, row_filter: Filter, predictions: QueryInput, labels: QueryInput | None
) -> QueryPlan:
    if labels is None:
        operator = Operator(plan.numeric_columns, plan.key_columns, row_filter)
        return plan.with_operator(operator) if plan.spec.where else plan
    from streamscore._execution.join.planner import plan_join

    true, pred, files = plan.spec.true, plan.spec.pred, set(predictions.file_names)
    if are_names_equal(true, pred) and files and files == set(labels.file_names):
        raise ValueError(f"the column {pred[0]!r} would be scored against itself, as the labels are the same files")
    return plan_join(plan, row_filter, predictions, labels)


def _bind_columns(spec: ScoreSpec, predictions: QueryInput, labels: QueryInput | None) -> ScoreSpec:
    """Return `spec` with each name such as `a,b` split into columns, unless an input has a column of that name."""
    known_names = [name for name in (spec.pred if labels else spec.true + spec.pred) if "," not in name]
    pred = _split_names(spec.pred, (predictions, known_names))
    true = _split_names(spec.true, (labels, ()) if labels else (predictions, pred))
    schemas = [(predictions, pred), (labels, true)] if labels else [(predictions, true + pred)]
    by, on, cluster = (_split_names(names, *schemas) for names in (spec.by, spec.on, spec.cluster))
    check_cluster_count(len(cluster))
    # Sort the clusters, so that states merge column by column in whichever order they were named.
    spec = spec._replace(true=true, pred=pred, by=by, on=on, cluster=tuple(sorted(set(cluster), key=normalize_name)))
    if (options := spec.diagnostics) is None:
        return spec
    from streamscore._execution.bin_planner import list_feature_columns

    features = options.features and _split_names(options.features, *schemas)
    options = options._replace(features=features, id=_split_names(options.id, *schemas) or on)
    columns = list_feature_columns(spec._replace(diagnostics=options), predictions, labels)
    return spec._replace(diagnostics=options._replace(columns=columns))


def _split_names(names: ColumnNames, *schemas: _Schema) -> ColumnNames:
    columns: list[str] = []
    for name in names:
        if "," not in name or any(query_input.has_column(name, known_names) for query_input, known_names in schemas):
            columns.append(name)
        else:
            columns += [part.strip() for part in name.split(",") if part.strip()]
    return tuple(columns)


def _plan_aggregation(spec: ScoreSpec, predictions: QueryInput, labels: QueryInput | None) -> QueryPlan:
    forecast, metrics, pred = None, spec.metrics, spec.pred
    if spec.has_forecast:
        forecast = ForecastColumns.from_spec(spec)
        pred = forecast.resolve_predictions(pred)
    true = _align_true_columns(spec.true, pred, has_labels=spec.labels is not None)
    if forecast and spec.history is not None:
        from streamscore._execution.history import resolve_history

        history = resolve_history(spec)
        time = spec.time or history.time
        has_time = predictions.has_column(time, pred) or (labels is not None and labels.has_column(time, true))
        forecast = forecast.with_history(history, spec, time if has_time else None)
        spec = spec if has_time or spec.step else spec._replace(time=None)  # it then orders only the history
    if forecast and metrics is None:
        metrics = forecast.default_metrics
    levels = tuple(spec.quantiles) if spec.quantiles else None
    if spec.diagnostics:
        from streamscore._execution.bin_planner import choose_diagnostic_metrics

        metrics = choose_diagnostic_metrics(spec, metrics, levels)
    pending_bins = {bins.column: Bins(bins.column, edges=()) for bins in spec.bins}  # `resolve_bins` sets the edges
    keys = [pending_bins.get(name, name) for name in spec.by]
    if spec.bucket_column is None:
        axes = create_key_axes(keys)
    else:
        axes = create_timeline_axes(keys, spec.step, spec.tz, spec.time_format)
    plan = get_plan(metrics, spec.n_features, spec.intercept, spec.missing, quantiles=levels)
    template = create_aggregator(
        plan, axes, spec.intervals, pred if spec.compare else False, spec.independent, spec.looks
    )
    check_forecast_metrics(plan, forecast)
    spec = spec._replace(true=true, pred=pred, labels=None, history=None, like=None, executor=None)
    return QueryPlan(spec, template, forecast)


def _align_true_columns(true: ColumnNames, pred: ColumnNames, has_labels: bool) -> ColumnNames:
    """Return the true column of each prediction column."""
    if not pred or len(set(pred)) < len(pred):
        raise ValueError(f"pred must name one or more distinct columns, got {list(pred)}")
    if len(true) not in (1, len(pred)):
        raise ValueError(f"true must name one column, or one for each of the {len(pred)} predictions, got {list(true)}")
    true = true if len(true) == len(pred) else true * len(pred)
    if true == pred and not has_labels:
        raise ValueError(
            f"the column {pred[0]!r} would be scored against itself; several files are read one after another, "
            "so each must hold both the true values and the predictions, or else pass --labels (in Python, labels=)"
        )
    return true

"""Converts the arguments of a scorer with intervals: the predictions of compared models, clusters and times."""

from collections.abc import Sequence
from typing import Any

from streamscore._conversion.arrays import Numbers
from streamscore._conversion.batches import Batch, create_batch
from streamscore._conversion.containers import Columns, get_column_names, to_numpy
from streamscore._conversion.forecasts import Forecast
from streamscore._conversion.output_alignment import check_row_order, select_model_predictions
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.batch_update import Dependence, add_batch, check_cluster_count
from streamscore._groupby.factory import validate_models


def infer_models(y_pred: Any) -> tuple[str, ...]:
    """Return the model names in one row or a batch of predictions, for a comparison that has none yet."""
    y_pred = y_pred.point if isinstance(y_pred, Forecast) else y_pred
    names = get_column_names(y_pred) or getattr(y_pred, "_fields", None)
    if names is None and not hasattr(y_pred, "keys"):
        raise ValueError(
            "with compare=True, the first y_pred must be a dict or a frame that names the models; "
            'or name them as in compare=["old", "new"]'
        )
    return validate_models(names or y_pred.keys())


def check_model_row_order(y_pred: object, *columns: Any) -> None:
    """Apply `check_row_order` to `columns`, each of which may be a pair, and to `y_pred`, which may be a dict."""
    y_pred = y_pred.point if isinstance(y_pred, Forecast) else y_pred
    nested = [column for item in columns if type(item) in (tuple, list) and len(item) == 2 for column in item]
    check_row_order(*columns, *nested, *(y_pred.values() if isinstance(y_pred, dict) else [y_pred]))


def select_row_predictions(y_pred: object, models: Sequence[str]) -> object:
    """Return one row's predictions in the order of `models`. A sequence without names is already in that order."""
    if isinstance(y_pred, Forecast):
        return y_pred.with_point(select_row_predictions(y_pred.point, models))
    return select_model_predictions(y_pred, models) if hasattr(y_pred, "keys") or hasattr(y_pred, "_asdict") else y_pred


def create_model_batch(aggregator: GroupedAggregator, y_true: Any, y_pred: Any, w: Numbers | None) -> Batch:
    """Create a batch for `aggregator`. In a comparison, a single `y_true` column serves every model."""
    if not aggregator.plan.ranking_metric:
        return create_batch(y_true, y_pred, w)
    models = aggregator.names or infer_models(y_pred)
    point = y_pred.point if isinstance(y_pred, Forecast) else y_pred
    is_named = get_column_names(point) is not None
    if is_named:
        point = Columns(select_model_predictions(point, models))
        check_row_order(y_true, *point, w)
    if len(get_column_names(y_true) or ()) <= 1:
        check_row_order(y_true, w)
        y_true = to_numpy(y_true, "y_true")
        y_true = Columns([y_true] * len(models)) if y_true.shape[1:] in ((), (1,)) else y_true
    y_pred = y_pred.with_point(point) if isinstance(y_pred, Forecast) else point
    return create_batch(y_true, y_pred, w, models if is_named else None)


def add_dependent_batch(
    aggregator: GroupedAggregator, batch: Batch, columns: Sequence[object], cluster: object, t: object = None
) -> None:
    """Add `batch`, with one of `columns` for each axis. `cluster` has one or two columns of ids, and `t` times."""
    if batch.has_output_weights and aggregator.plan.ranking_metric:
        raise ValueError("models are compared on the same rows, so w must hold one weight for each row")
    clusters: list[object] = []
    if cluster is not None:
        from streamscore._conversion.key_columns import split_columns

        clusters, _ = split_columns(cluster, batch.row_count, None, "cluster")
        check_cluster_count(len(clusters))
    add_batch(aggregator, batch, columns, None if cluster is None and t is None else Dependence(clusters, t))


def to_row_column(value: object) -> list[object] | None:
    """Return a column with the single row `value`, or None if it is None. A list is one row of several columns."""
    return None if value is None else [tuple(value) if isinstance(value, list) else value]

"""Scores Dask collections."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor

from streamscore._api.score import score_spec
from streamscore._api.scorer_classes import create_scorer
from streamscore._api.signatures import as_score_function
from streamscore._execution.backends import dask as backend
from streamscore._execution.inputs import open_input
from streamscore._execution.planner import plan_query
from streamscore._execution.score_state import ScoreState
from streamscore._execution.spec import FORECAST_OPTIONS, ScoreSpec
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._metrics.registry import Metrics


@as_score_function
def score(
    df: object = None,
    true: object = None,
    pred: object = None,
    weight: object = None,
    by: object = None,
    metrics: Metrics = None,
    *,
    lazy: bool = False,
    **options: object,
) -> object:
    """Score a DataFrame by column names, or Series and Arrays: `score(df, "y", "p")` or `score(y, p)`.

    The options and the result are those of `streamscore.score`; with `lazy`, the result is a `Delayed`. Series and
    Arrays are aligned by position.
    """
    if isinstance(true, str):
        spec = ScoreSpec.from_options(true=true, pred=pred, weight=weight, by=by, metrics=metrics, **options)
        return _score_frame(df, spec, lazy)
    if df is not None:
        # `score(y, p, w)` binds its positional arguments one parameter early.
        if true is not None:
            pred, weight = true, weight if pred is None else pred
        true = df
    if any(options.get(name) is not None for name in ("where", "labels")):
        raise ValueError("where= and labels= need a DataFrame and the names of its columns")
    if any(options.get(name) is not None for name in FORECAST_OPTIONS):
        raise ValueError("forecast scores need a DataFrame and the names of its columns")
    keys = _list_columns(by)
    key_names = ["key"] if len(keys) == 1 else [f"key_{i}" for i in range(len(keys))]
    columns = {"y_true": true, "y_pred": pred, **dict(zip(key_names, keys, strict=True))}
    options["weight"] = weight
    for option, name in (("weight", "w"), ("time", "time")):
        if options.get(option) is not None:
            columns[name], options[option] = options[option], name
    clusters = {f"cluster_{i}": column for i, column in enumerate(_list_columns(options.get("cluster")))}
    columns, options["cluster"] = columns | clusters, list(clusters)
    spec = ScoreSpec.from_options(true="y_true", pred="y_pred", by=key_names, metrics=metrics, **options)
    plan = plan_query(spec, open_input(columns, spec))
    if lazy:
        return backend.apply_lazily(_create_unnamed_scorer, backend.score_columns(columns, plan))
    return _create_unnamed_scorer(backend.compute_aggregator(columns, plan))


def _list_columns(columns: object) -> list[object]:
    return [] if columns is None else list(columns) if isinstance(columns, list | tuple) else [columns]


def _create_unnamed_scorer(total: GroupedAggregator) -> object:
    """Wrap the result of Series and Arrays. Their column names are placeholders, so it has no provenance."""
    return create_scorer(ScoreState(total))


def _score_frame(df: object, spec: ScoreSpec, lazy: bool) -> object:
    if spec.labels is not None and lazy:
        raise ValueError("labels= is joined in this process, so the result cannot be lazy; pass lazy=False")
    if spec.labels is None and not (hasattr(df, "to_delayed") and hasattr(df, "columns")):
        raise TypeError(f"columns can be named only in a Dask DataFrame, not in {type(df).__name__}")
    if not lazy:
        return score_spec(df, spec)
    plan = plan_query(spec, open_input(df, spec))
    return backend.apply_lazily(lambda total: create_scorer(plan.finalize_result(total)), backend.score_frame(df, plan))


@contextlib.contextmanager
def connect_executor(address: str) -> Iterator[Executor]:
    """Yield an executor for `score_files` on the cluster whose scheduler is at `address`."""
    from distributed import Client

    with Client(address, set_as_default=False) as client:
        yield client.get_executor(pure=False)

"""Scores Spark DataFrames, also over Spark Connect."""

from __future__ import annotations

from typing import TYPE_CHECKING

from streamscore._api.score import score_spec
from streamscore._api.scorer import Scorer
from streamscore._api.signatures import add_spec_signature, as_score_function
from streamscore._conversion.bins import Keys
from streamscore._conversion.column_names import Names
from streamscore._execution.backends import spark_groups
from streamscore._execution.inputs import open_input
from streamscore._execution.planner import plan_query
from streamscore._execution.spec import ScoreSpec
from streamscore._metrics.registry import Metrics

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

__all__ = ["score", "score_groups"]


@as_score_function
def score(
    df: DataFrame,
    true: Names,
    pred: Names = (),
    weight: str | None = None,
    by: Keys | None = None,
    metrics: Metrics = None,
    **options: object,
) -> Scorer:
    """Score a Spark DataFrame. The options and the result are those of `streamscore.score`."""
    return score_spec(
        df, ScoreSpec.from_options(true=true, pred=pred, weight=weight, by=by, metrics=metrics, **options)
    )


@add_spec_signature
def score_groups(
    df: DataFrame,
    true: Names,
    pred: Names = (),
    weight: str | None = None,
    by: Keys | None = None,
    metrics: Metrics = None,
    **options: object,
) -> DataFrame:
    """Like `score`, but return a DataFrame with the columns of `table()`, and collect nothing to the Spark driver."""
    if options.get("labels") is not None:
        raise ValueError("score_groups does not support labels=; join the labels to the frame in Spark")
    spec = ScoreSpec.from_options(true=true, pred=pred, weight=weight, by=by, metrics=metrics, **options)
    if not (spec.by or spec.bucket_column):
        raise ValueError("score_groups needs by= or time=; for one overall result, use score")
    return spark_groups.score_groups(df, plan_query(spec, open_input(df, spec)))

"""The `score`, `score_files` and `diagnose_errors` entry points."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from streamscore._api.scorer import Scorer
from streamscore._api.scorer_classes import create_scorer
from streamscore._api.signatures import add_spec_signature, as_score_function
from streamscore._execution.date_order import run_with_date_order
from streamscore._execution.inputs import open_files, open_input
from streamscore._execution.planner import plan_query
from streamscore._execution.spec import DiagnosticOptions, ScoreSpec

if TYPE_CHECKING:
    from streamscore._api.diagnostics import Diagnostics
    from streamscore._conversion.bins import Keys
    from streamscore._conversion.column_names import Names
    from streamscore._metrics.registry import Metrics
    from streamscore._serialization.atomic import StrPath


@as_score_function
def score(source: object, true: Names, pred: Names = (), **options: object) -> Scorer:
    """Score the named columns of any table, and return the scorer that the options call for.

    >>> score({"y": [1, 2, 3, 4], "p": [1, 2, 3, 5]}, "y", "p", metrics="mse,r2").result()
    {'mse': 0.25, 'r2': 0.8}

    Args:
        source: A path, a pattern or a list of them; a pandas, Polars, Dask or Spark frame; a `LazyFrame`; a dict of
            columns; an Arrow table, reader or dataset; a DuckDB relation; or an iterable of frames.
        true: The column of true values, or one for each of `pred`.
        pred: The prediction columns, each of which becomes an output. It is optional with `quantiles`.
        weight: The column of row weights.
        by: The key columns, each a name or `Bins`. The result is then a `Grouped`.
        like: A scorer whose bin edges are reused, so that the two can be merged or compared.
        metrics, n_features, intercept, missing: As for `Accumulator`, which is the default result.
        time: The column of timestamps. With `step`, the result is a `Timeline`. Intervals follow it in any case.
        step, tz, time_format: As for `Timeline`.
        intervals: Whether to return an `Estimate`, or one for each group.
        compare: Whether to return a `Comparison` of the `pred` columns, or one for each group.
        cluster: The column whose equal values mark correlated rows, or a list of two such columns.
        independent, looks: As for `Comparison`.
        where: A condition such as "region=EU", or a list of conditions that must all hold.
        labels: Another source, from which the true values are read.
        on: The id columns on which the predictions and `labels` are joined.
            Predictions may share an id if their `by` keys or cutoffs differ.
        label_names: The column names of label files without a header.
        unmatched: "skip" to allow ids that only one side has.
        baseline: The column of a simple forecast, for `skill` and `relative_mae`.
        history: A source of past values, ordered by `time`, or a `History`, for `mase` and `rmsse`.
        season: The seasonal lag of `history`, in rows.
        cutoff: The column of each forecast's last known time. Only the history up to that time scales the row.
            Without it, a row whose `time` is not after its series' history is an error.
        scale: The column of each row's scale in place of `history`, or a dict with one for each metric.
        quantiles: A dict from each forecast level to its column.

    The remaining options are for files, and `score_files` describes them.
    """
    return score_spec(source, ScoreSpec.from_options(true=true, pred=pred, **options))


@as_score_function
def score_files(
    paths: StrPath | Iterable[StrPath],
    true: Names,
    pred: Names = (),
    weight: str | None = None,
    by: Keys | None = None,
    metrics: Metrics = None,
    **options: object,
) -> Scorer:
    """Score files, directories, glob patterns or URIs, with the options and the result of `score`.

    Args:
        delimiter, decimal, encoding: The dialect of text files, where it cannot be detected.
        names: The column names of text files without a header.
        totals: "skip" or "keep", for rows of delimited text that total other rows. By default they are an error.
        exclude: Patterns of files and directories to skip.
        allow_overlap: Whether to score files that seem to hold the same rows.
        checkpoint: A file that lets the same call resume after a crash, and skip finished files.
        executor: A `concurrent.futures.Executor` or a Spark session, whose workers read the files from the same paths.
    """
    spec = ScoreSpec.from_options(true=true, pred=pred, weight=weight, by=by, metrics=metrics, **options)
    return score_spec(open_files(paths, spec), spec)


@add_spec_signature
def diagnose_errors(
    source: object,
    true: Names,
    pred: Names = (),
    *,
    features: Keys | None = None,
    id: Names | None = None,
    **options: Any,
) -> Diagnostics:
    """Find where the predictions are wrong, in one pass over all the rows of any source of `score`.

    >>> rows = {"y": [0] * 40, "p": [1, -1, 9, -9] * 10, "region": ["east", "east", "west", "west"] * 10}
    >>> diagnose_errors(rows, "y", "p").find_weak_slices()["slice"]
    ['region=west']

    Args:
        source, true, pred: As for `score`.
        features: The columns to slice by, each a name or `Bins`. By default, they are all the columns without another
            role. Numbers and times are cut into about 16 quantile bins, and texts keep their most frequent values.
        id: The columns that name a row among the worst rows. By default, they are those of `on`, if any.
        metrics: As for `score`, with mae, rmse and bias by default. The first that is a mean loss ranks the slices.
        by: Columns that are features with a slice for each value, and by which `table` is grouped.
        time, cluster, independent: Say which rows are dependent, for the tests of the slices and for intervals.
        like: A `Diagnostics` whose features and bins are reused, so that the two can be merged or compared.

    The remaining options are those of `score` and `score_files`.
    """
    options |= {"true": true, "pred": pred, "intervals": True}
    spec = ScoreSpec.from_options(DiagnosticOptions.from_options(features, id), **options)
    return cast("Diagnostics", score_spec(source, spec))


def score_spec(source: object, spec: ScoreSpec) -> Scorer:
    predictions = open_input(source, spec)

    def run_query(spec: ScoreSpec) -> Scorer:
        return create_scorer(predictions.execute_plan(plan_query(spec, predictions), spec.executor))

    return run_with_date_order(run_query, spec, predictions)

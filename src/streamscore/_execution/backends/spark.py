"""The Spark backend: workers score partitions from Arrow batches, and the results are merged in partition order.

Only APIs that Spark Connect supports are used.
"""

import functools
import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from streamscore._conversion.errors import BadRow
from streamscore._execution import executor
from streamscore._execution.executor import merge_partials
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._io.dataframes import ProjectedStream, resolve_column_labels
from streamscore._io.source import Projection

try:
    from pyspark import TaskContext, cloudpickle
    from pyspark.sql import DataFrame, functions, types
except ImportError as error:
    raise ImportError("streamscore.spark needs pyspark: install streamscore with its extra `spark`") from error

_FAN_IN = 256
_PARTIALS_SCHEMA = "partition long, part binary"
# A `BadRow` is returned as a result, so that Spark neither retries the task nor wraps it in a Java stack trace.
PartialResult = GroupedAggregator | BadRow


def score_frame(df: DataFrame, plan: QueryPlan) -> ScoreState:
    selected = select_required_columns(df, plan.projection)
    partials = selected.mapInArrow(functools.partial(_aggregate_partition, plan), _PARTIALS_SCHEMA)
    branches = partials.groupBy(functions.floor(functions.col("partition") / _FAN_IN))
    rows = branches.applyInArrow(_merge_branch, _PARTIALS_SCHEMA).collect()
    total = _merge_rows(row.asDict() for row in rows) if rows else plan.create_aggregator()
    if isinstance(total, BadRow):
        raise total
    return plan.finalize_result(total)


def select_required_columns(df: DataFrame, projection: Projection) -> DataFrame:
    """Select the numeric columns and then the key columns of `projection`, with unique positional aliases."""
    if df.isStreaming:
        raise ValueError("a streaming DataFrame is unbounded; call score on each batch in foreachBatch")
    labels = resolve_column_labels(df.columns, projection)
    for name, label in zip(projection.numeric_columns, labels, strict=False):
        data_type = df.schema[label].dataType
        if not isinstance(data_type, types.NumericType | types.BooleanType | types.NullType):
            raise ValueError(f"column {name!r} must hold numbers, not {data_type.simpleString()}")
    columns = [df["`" + label.replace("`", "``") + "`"] for label in labels]
    numbers, keys = columns[: len(projection.numeric_columns)], columns[len(projection.numeric_columns) :]
    return df.select(
        *(column.cast("double").alias(f"number{i}") for i, column in enumerate(numbers)),
        *(column.alias(f"key{i}") for i, column in enumerate(keys)),
    )


def sample_frame(df: DataFrame, projection: Projection, row_count: int) -> list[pa.RecordBatch]:
    """Return up to `row_count` rows of `select_required_columns`, drawn in the JVM by a hash of their positions."""
    selected = select_required_columns(df, projection).withColumn("position", functions.monotonically_increasing_id())
    sample = selected.orderBy(functions.xxhash64("position")).limit(row_count).orderBy("position").drop("position")
    return list(sample.toArrow().to_batches())


def get_partition_id() -> int:
    return TaskContext.get().partitionId()  # type: ignore[union-attr]


def score_partition(plan: QueryPlan, batches: Iterable[pa.RecordBatch]) -> GroupedAggregator:
    """Score one partition on a worker. `batches` have the columns of `select_required_columns`."""
    return executor.score_sequentially(executor.Progress(ProjectedStream(batches, get_partition_id())), plan)


def _serialize_partial(partition: int, partial: PartialResult) -> dict[str, list[object]]:
    return {"partition": [partition], "part": [cloudpickle.dumps(partial)]}


def _aggregate_partition(plan: QueryPlan, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    partial: PartialResult
    try:
        partial = score_partition(plan, batches)
    except BadRow as error:
        partial = error
    yield pa.record_batch(_serialize_partial(get_partition_id(), partial))


def _merge_rows(rows: Iterable[Mapping[str, Any]]) -> PartialResult:
    """Merge the partial results in `rows` in partition order, or return the first error among them."""
    partials = [pickle.loads(row["part"]) for row in sorted(rows, key=lambda row: row["partition"])]
    errors = [partial for partial in partials if isinstance(partial, BadRow)]
    return errors[0] if errors else merge_partials(partials)


def _merge_branch(table: pa.Table) -> pa.Table:
    rows = table.to_pylist()
    return pa.table(_serialize_partial(min(row["partition"] for row in rows), _merge_rows(rows)))

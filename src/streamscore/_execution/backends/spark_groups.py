"""Distributed group-by for results that do not fit in the memory of the Spark driver."""

import functools
import pickle
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, types
from pyspark.sql.pandas.types import from_arrow_type

from streamscore._conversion.arrays import Integers
from streamscore._execution.backends.spark import get_partition_id, score_partition, select_required_columns
from streamscore._execution.executor import merge_partials
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.spec import ScoreSpec
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.snapshot import Snapshot

_SHARD_COUNT = 256  # groups are hash-partitioned by key, and one worker merges the partial results of each shard
_PARTIALS_SCHEMA = "shard long, partition long, part binary, keys binary"


def score_groups(df: DataFrame, plan: QueryPlan) -> DataFrame:
    """Return a DataFrame with the columns of the result table."""
    selected = select_required_columns(df, plan.projection)
    empty_table = plan.create_empty_result().build_table()
    data_types = [selected.schema[f"key{i}"].dataType for i in range(len(plan.spec.by))]
    for bins in plan.spec.bins:
        data_types[plan.spec.by.index(bins.column)] = types.StringType()
    if plan.spec.bucket_column is not None:
        data_types.append(_infer_bucket_type(selected.schema[f"key{len(data_types)}"].dataType, plan.spec))
    data_types += map(from_arrow_type, empty_table.to_arrow().schema.types[len(data_types) :])
    schema = types.StructType([types.StructField(f"column{i}", data_type) for i, data_type in enumerate(data_types)])
    partials = selected.mapInArrow(functools.partial(_partition_groups, plan), _PARTIALS_SCHEMA)
    # Spark inspects the argument count to decide whether to pass the group key, so `functools.partial` is unusable.
    shards = partials.groupBy("shard").applyInArrow(lambda shard: _build_shard_table(plan, shard), schema)
    return shards.toDF(*empty_table.columns)


def _infer_bucket_type(column_type: types.DataType, spec: ScoreSpec) -> types.DataType:
    """Infer the type of the bucket column from the schema and options, since each worker sees only its rows."""
    time_format = spec.time_format or ""
    if spec.tz is not None or isinstance(column_type, types.TimestampType):
        return types.TimestampType()
    if "%" in time_format and "%z" not in time_format:
        return types.TimestampNTZType()
    if isinstance(column_type, types.DateType | types.TimestampNTZType):
        return types.TimestampType() if time_format.endswith("utc") else types.TimestampNTZType()
    if isinstance(column_type, types.NumericType):
        return types.TimestampType()
    raise ValueError(
        f"column {spec.time!r} holds {column_type.simpleString()}, whose time zone is not in the schema; "
        "cast it to a timestamp, or pass tz="
    )


def _partition_groups(plan: QueryPlan, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    schemas: list[pa.Schema] = []

    def record_schema(batch: pa.RecordBatch) -> pa.RecordBatch:
        schemas[:] = [batch.schema]
        return batch

    snapshot = score_partition(plan, map(record_schema, batches)).take_snapshot()
    shards = _compute_shard_indices(snapshot)
    for shard in np.unique(shards).tolist():
        groups = snapshot.select_groups(np.flatnonzero(shards == shard))
        partial = cloudpickle.dumps(GroupedAggregator.from_snapshot(groups))
        keys = pickle.dumps(schemas[0].types[len(plan.projection.numeric_columns) :][: len(plan.spec.by)])
        yield pa.record_batch({"shard": [shard], "partition": [get_partition_id()], "part": [partial], "keys": [keys]})


def _compute_shard_indices(snapshot: Snapshot) -> Integers:
    """Return the shard index of each group. The hash of a key is the same in every process."""
    hashes = np.zeros(len(snapshot.encoded_keys), np.uint64)
    for axis, encoded_keys in zip(snapshot.axes, snapshot.encoded_keys.T, strict=True):
        hashes = hashes * np.uint64(31) + axis.hash_keys(np.ascontiguousarray(encoded_keys))
    return hashes % np.uint64(_SHARD_COUNT)


def _build_shard_table(plan: QueryPlan, partials: pa.Table) -> pa.Table:
    rows = partials.sort_by("partition").to_pylist()
    total = merge_partials([pickle.loads(row["part"]) for row in rows])
    table = plan.finalize_result(total, operator_outputs=None).build_table()
    data_types = pickle.loads(rows[0]["keys"])
    for bins in plan.spec.bins:
        data_types[plan.spec.by.index(bins.column)] = pa.string()
    keys = [pa.array(table[name], data_type) for name, data_type in zip(table.keys.values(), data_types, strict=False)]
    columns = [*keys, *table.to_arrow().columns[len(keys) :]]
    if getattr(columns[len(keys)].type, "tz", None):  # Spark accepts zoned timestamps only in UTC
        columns[len(keys)] = columns[len(keys)].cast(pa.timestamp("us", "UTC"))
    return pa.table(columns, [f"column{i}" for i in range(len(columns))])

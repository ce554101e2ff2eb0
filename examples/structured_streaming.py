"""Maintains a timeline of a Spark stream. A batch that Spark replays after a crash is counted once."""

import datetime as dt
import tempfile
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

import streamscore as ss


def add_batch(batch: DataFrame, batch_id: int, path: Path) -> None:
    """Merge `batch` into the state at `path`. Batch ids restart with a new checkpoint, so delete both together."""
    total = ss.load(path) if path.exists() else None
    if total is not None and batch_id <= total.metadata["batch"]:
        return
    partial = ss.score(batch, "y", "p", by="shop", time="ts", step="1h", tz="UTC", metrics="mae")
    total = partial if total is None else total.merge(partial)
    total.metadata["batch"] = batch_id
    total.save(path)


def score_stream(stream: DataFrame, directory: Path) -> None:
    """Score all available input, then stop. Without the `availableNow` trigger, the query runs indefinitely."""
    writer = stream.writeStream.foreachBatch(
        lambda batch, batch_id: add_batch(batch, batch_id, directory / "timeline.json")
    )
    writer.option("checkpointLocation", str(directory / "checkpoint")).trigger(
        availableNow=True
    ).start().awaitTermination()


if __name__ == "__main__":
    schema = "shop string, ts timestamp, y double, p double"
    with SparkSession.builder.master("local[2]").getOrCreate() as spark, tempfile.TemporaryDirectory() as directory:
        for hour in (11, 10, 11):
            event = ("north", dt.datetime(2026, 3, 1, hour, 30, tzinfo=dt.UTC), 20.0, float(hour))
            spark.createDataFrame([event], schema).write.mode("append").parquet(f"{directory}/events")
            score_stream(spark.readStream.schema(schema).parquet(f"{directory}/events"), Path(directory))
        print(ss.load(Path(directory, "timeline.json")).table())

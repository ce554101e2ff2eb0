"""Files written by Spark, and Spark data frames with filters and labels, compared with Spark's own aggregates."""

import pytest
from pyspark.sql import functions as F
from support.source_samples import get_group_metrics, make_predictions_and_labels

import streamscore as ss
import streamscore.spark

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def frames(spark):
    predictions, labels = (spark.createDataFrame(frame.to_pandas()) for frame in make_predictions_and_labels())
    return predictions.withColumnRenamed("price", "p"), labels.withColumnRenamed("price", "y")


def aggregate_with_spark(frame):
    residual = F.col("y") - F.col("p")
    rows = frame.groupBy("region").agg(F.count("*"), F.avg(residual * residual), F.avg(F.abs(residual))).collect()
    return {key: pytest.approx(values, rel=1e-12) for key, *values in rows}


def test_spark_orc_and_headerless_csv_match_spark_aggregates(frames, tmp_path):
    joined = frames[0].join(frames[1], "id").select("region", "y", "p", "ts")
    joined.write.csv(str(tmp_path / "csv"))
    joined.select("region", "y", "ts", F.struct("p").alias("out")).write.partitionBy("region").orc(
        str(tmp_path / "orc")
    )
    options = {"by": "region", "where": ["ts>=2026-03-02", "region!=US"]}
    expected = aggregate_with_spark(joined.filter("ts >= '2026-03-02' and region != 'US'"))
    assert get_group_metrics(ss.score(tmp_path / "orc", "y", "out.p", **options)) == expected
    assert get_group_metrics(ss.score(joined, "y", "p", **options)) == expected
    assert get_group_metrics(
        ss.score(tmp_path / "csv", "y", "p", names=joined.columns, by="region")
    ) == aggregate_with_spark(joined)


def test_label_join_of_dataframes_matches_spark_aggregates(frames):
    scores = streamscore.spark.score(frames[0], "y", "p", labels=frames[1], on="id", by="region", where="shop>0")
    assert get_group_metrics(scores) == aggregate_with_spark(frames[0].join(frames[1], "id").filter("shop > 0"))

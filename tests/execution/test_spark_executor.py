"""Files scored on Spark executors, whose partial results together exceed `spark.driver.maxResultSize`."""

import types

import numpy as np
import pandas as pd
import pytest

import streamscore as ss

pytestmark = pytest.mark.spark

SPARK_CONFIG = {"spark.driver.maxResultSize": "1m"}
ROW_COUNT, GROUP_COUNT, FILE_COUNT = 90_000, 5000, 3


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    numbers = {name: rng.normal(size=ROW_COUNT) for name in ("y", "p")}
    return pd.DataFrame({"id": range(ROW_COUNT), "k": rng.integers(0, GROUP_COUNT, ROW_COUNT), **numbers})


@pytest.fixture
def directory(frame, tmp_path):
    for index in range(FILE_COUNT):
        frame[index::FILE_COUNT].to_parquet(tmp_path / f"{index}.parquet")
    (tmp_path / "0.csv").write_text("id,k,y,p\n")
    return tmp_path


@pytest.mark.parametrize("is_connect", [False, True], ids=["classic", "frames only"])
def test_groups_are_merged_on_executors(spark, frame, directory, is_connect):
    session = types.SimpleNamespace(createDataFrame=spark.createDataFrame) if is_connect else spark
    actual = ss.score(directory, "y", "p", by="k", executor=session)
    expected = (frame["y"] - frame["p"]).abs().groupby(frame["k"]).mean()
    np.testing.assert_allclose(actual.table()["mae"], expected, rtol=1e-13)
    assert actual.to_dict() == ss.score(directory, "y", "p", by="k").to_dict()


def test_join_and_intervals_match_local_run(spark, frame, directory):
    frame[["id", "y"]].assign(g=frame["k"] % 3).to_parquet(directory / "_labels.parquet")
    options = {"labels": directory / "_labels.parquet", "on": "id", "by": "g", "intervals": True}
    actual = ss.score(directory, "y", "p", executor=spark, **options)
    assert actual.to_dict() == ss.score(directory, "y", "p", **options).to_dict()


def test_first_error_keeps_its_location(spark, directory):
    (directory / "1.csv").write_text("k,y,p\n1,1,1\n1,1,x\n")
    (directory / "2.csv").write_text("k,y,p\n1,x,1\n")
    with pytest.raises(ss.BadFile, match=r"1\.csv, line 3, column 'p'"):
        ss.score(directory, "y", "p", by="k", executor=spark)


def test_overlapping_files_raise(spark, frame, directory):
    frame[::FILE_COUNT][:100].to_csv(directory / "copy.csv", index=False)
    with pytest.raises(ss.BadFile, match="counted twice"):
        ss.score(directory, "y", "p", by="k", executor=spark)

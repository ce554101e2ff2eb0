import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.paths import PROJECT_ROOT

settings.register_profile(
    "quick", max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=3000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("spark") and not shutil.which("java") and not os.environ.get("CI"):
        pytest.skip("Spark needs Java")


@pytest.fixture
def reference_data():
    """The directory of the NIST data sets and the solubility predictions, which are not in the repository."""
    directory = Path(os.environ.get("STREAMSCORE_DATA", PROJECT_ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"no reference data in {directory}")
    return directory


@pytest.fixture(params=[7, 1 << 22], ids=["tiny splits", "one split"])
def score_text(request, tmp_path):
    """A function that writes `content` to a file and scores its columns y and p, at each split size."""
    from support.text_samples import score_in_splits

    return lambda content, **options: score_in_splits(tmp_path / "data.csv", content, request.param, **options)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A local directory that mocks s3://bucket."""
    from pyarrow import fs

    filesystem = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())

    class MockFileSystem:
        from_uri = staticmethod(lambda uri: (filesystem, uri.removeprefix("s3://").rpartition("@")[2]))

    monkeypatch.setattr(fs, "FileSystem", MockFileSystem)
    return tmp_path / "bucket"


@pytest.fixture(scope="module")
def spark(request, tmp_path_factory):
    """A local session, with any further settings in the test module's `SPARK_CONFIG`."""
    from pyspark.sql import SparkSession

    config = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "3",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "200",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        **getattr(request.module, "SPARK_CONFIG", {}),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        # Two threads, and two attempts for each task.
        with SparkSession.builder.master("local[2,2]").config(map=config).getOrCreate() as session:
            yield session

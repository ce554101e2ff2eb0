"""Peak memory does not depend on the size of a file or a lazy source."""

import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from support.file_samples import make_prediction_frame

pytestmark = [pytest.mark.memory, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

LAZY_SOURCES = {
    "LazyFrame": "import polars; source = polars.scan_parquet(source)",
    "DuckDB": "import duckdb; source = duckdb.connect(config={'threads': 2}).read_parquet(source)",
    "Arrow dataset": "import pyarrow.dataset as ds; source = ds.dataset(source)",
    "Arrow reader": """
import pyarrow as pa, pyarrow.parquet as pq
file = pq.ParquetFile(source, pre_buffer=False)
source = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
""",
}


@pytest.fixture(scope="module")
def parquet_paths(tmp_path_factory):
    """Two Parquet files; the second is 290 MB larger."""
    directory, row_group = tmp_path_factory.mktemp("memory"), make_prediction_frame(120_000)["y", "p"].to_arrow()
    for row_group_count in (50, 200):
        with pq.ParquetWriter(
            directory / str(row_group_count), row_group.schema, use_dictionary=False, compression=None
        ) as writer:
            for _ in range(row_group_count):
                writer.write_table(row_group)
    return directory / "50", directory / "200"


def measure_peak_megabytes(path, setup_code="", call="score(source, 'y', 'p')"):
    script_lines = [
        "import streamscore, sys; source = sys.argv[1]",
        setup_code,
        f"streamscore.{call}; print(open('/proc/self/status').read())",
    ]
    thread_limits = {"STREAMSCORE_THREADS": "2", "POLARS_MAX_THREADS": "2"}
    status = subprocess.check_output(
        [sys.executable, "-c", "\n".join(script_lines), path], text=True, env=os.environ | thread_limits
    )
    return int(status.split("VmHWM:")[1].split()[0]) / 1000


def test_peak_memory_is_independent_of_parquet_file_size(parquet_paths):
    small_peak, large_peak = map(measure_peak_megabytes, parquet_paths)
    assert large_peak < small_peak + 20


def test_peak_memory_of_diagnosis_is_independent_of_row_count(parquet_paths):
    call = "diagnose_errors(source, 'y', 'p', features=['y', 'p'])"
    small_peak, large_peak = (measure_peak_megabytes(path, call=call) for path in parquet_paths)
    assert large_peak < small_peak + 40


@pytest.mark.parametrize("setup_code", LAZY_SOURCES.values(), ids=LAZY_SOURCES)
def test_peak_memory_is_independent_of_lazy_source_size(setup_code, parquet_paths):
    small_peak, large_peak = (measure_peak_megabytes(path, setup_code) for path in parquet_paths)
    assert large_peak < small_peak + 100  # the number of in-flight batches at the peak varies between runs

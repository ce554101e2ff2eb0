"""The command imports only the readers and kernels that its query needs."""

import subprocess
import sys

import pytest
from support.cli import COLUMN_OPTIONS
from support.file_samples import FORMAT_WRITERS, make_prediction_frame


@pytest.mark.parametrize(
    ("file_format", "reader", "other_reader"),
    [("csv", "csv.reader", "columnar"), ("parquet", "columnar", "csv.reader")],
)
def test_ungrouped_query_imports_no_other_reader_and_no_key_encoding(file_format, reader, other_reader, tmp_path):
    FORMAT_WRITERS[file_format](make_prediction_frame(50), tmp_path / "data")
    command = [sys.executable, "-X", "importtime", "-m", "streamscore", "score", tmp_path / "data", *COLUMN_OPTIONS]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip().removeprefix("streamscore.") for line in log.splitlines()}
    assert f"_io.{reader}" in modules
    assert not modules & {f"_io.{other_reader}", "_groupby.group_codes", "pyarrow.compute", "pandas", "scipy"}

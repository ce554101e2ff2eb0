"""Key types whose stored values need the file's metadata: pandas periods and intervals, and INT96 timestamps."""

import datetime as dt
import io

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cli import COLUMN_OPTIONS, start_cli_process

import streamscore as ss

FRAME = pd.DataFrame(
    {
        "month": pd.PeriodIndex(["2021-02", None, "2021-01"], freq="M"),
        "range": pd.IntervalIndex.from_breaks([0, 5, 10, 15]),
        "y": [1, 2, 3],
        "p": [0, 0, 0],
    }
)


@pytest.mark.parametrize("write", [FRAME.to_parquet, FRAME.to_feather])
@pytest.mark.parametrize(
    ("options", "column", "expected"),
    [
        (["--by", "month"], "month", ["2021-01", "2021-02", ""]),
        (["--by", "range"], "range", ["(0, 5]", "(5, 10]", "(10, 15]"]),
        (["--time", "month", "--step", "1y", "--skip-missing"], "n", [2, 0]),
    ],
)
def test_extension_type_is_read_before_pandas_is_imported(tmp_path, write, options, column, expected):
    write(tmp_path / "data")
    output, _ = start_cli_process("score", tmp_path / "data", *COLUMN_OPTIONS, *options, "--format=csv").communicate()
    assert pd.read_csv(io.BytesIO(output), na_filter=False)[column].tolist() == expected


def test_period_keys_are_equal_in_memory_and_in_a_file(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    total = sum(ss.score(source, "y", "p", by="month") for source in (FRAME, pa.table(FRAME), tmp_path / "a.parquet"))
    assert (total.keys(), total.result()["mae"].tolist()) == (["2021-01", "2021-02", None], [3, 1, 2])


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("time", ["ts", "event.ts"])
def test_int96_timestamps_are_utc_instants(tmp_path, store_schema, time):
    timestamps = pa.array([dt.datetime(2026, 4, 1, 23, tzinfo=dt.UTC)])
    table = pa.table({"ts": timestamps, "event": pa.StructArray.from_arrays([timestamps], ["ts"]), "y": [1], "p": [2]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema)
    timeline = ss.score(tmp_path, "y", "p", time=time, step="1d", tz="Asia/Tokyo")
    assert list(map(str, timeline.table()["time"])) == ["2026-04-02 00:00:00+09:00"]

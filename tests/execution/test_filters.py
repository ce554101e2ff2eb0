"""Row filters: the `where` option."""

import datetime as dt
import json
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import COLUMN_OPTIONS, get_cli_error, get_cli_records, write_file
from support.source_samples import compute_duckdb_metrics, get_group_metrics, make_joined_frame, write_frame

import streamscore as ss
from streamscore._conversion.predicates import Predicate

TABLE = make_joined_frame()
FILTERS = {
    "region=EU": "region = 'EU'",
    " Region != 'EU' ": "region != 'EU'",
    "shop==2.0": "shop = 2",
    "id<9000000": "id < 9000000",
    "y>=50": "y >= 50",
    "old<=4.55e1": "old <= 45.5",
    "ts>2026-03-02T12:00;ts<2026-03-04": "ts > '2026-03-02 12:00' and ts < '2026-03-04'",
}


def get_matching_rows(column, where, **options):
    """Return the indices of the rows of `column` that satisfy `where`."""
    columns = {"y": [0] * len(column), "p": [1] * len(column), "row": list(range(len(column))), "x": column}
    return ss.score(columns, "y", "p", by="row", where=where, **options).keys()


@pytest.mark.parametrize("where", FILTERS)
def test_filter_matches_duckdb_for_every_source(tmp_path, where):
    files = [write_frame(TABLE, tmp_path / f"t.{file_format}") for file_format in ("csv", "parquet", "ndjson", "ipc")]
    frame = TABLE.to_pandas().astype({"region": "category"})
    expected = compute_duckdb_metrics(f"t where {FILTERS[where]}", by="region", t=TABLE)
    for source in (*files, TABLE, TABLE.lazy(), frame, TABLE.to_dict(as_series=False), dd.from_pandas(frame, 3)):
        assert get_group_metrics(ss.score(source, "y", "p", by="region", where=where.split(";"))) == expected


@pytest.mark.parametrize(
    ("column", "where", "expected_rows"),
    [
        ([7, 7.0, "7", "007", "7.0", None], "x=7", [0, 1, 2, 3, 4]),
        ([7, "7", "007", "7.0", None], "x='7'", [0, 1]),
        (["a", None, "b"], "x!=a", [1, 2]),
        (["a", None, ""], "x=", [1, 2]),
        ([True, "true", 1], "x=True", [0, 1]),
        (["9", "10", None, "NA", "1e2"], "x>9", [1, 4]),
        (pl.Series([2**60, 2**60 + 1]), f"x>{2**60}", [1]),
        (pl.Series([0.1, 0.2], dtype=pl.Float32), "x<=0.1", [0]),
        ([dt.date(2026, 1, 2), "2026-01-02 00:00:00", "2026-01-03"], "x=2026-01-02", [0, 1]),
        (["2026-01-02T00:30+01:00", "2026-01-02T00:30Z", None], "x>=2026-01-02T00:00Z", [1]),
        (pl.Series([dt.datetime(2026, 1, 2, 1)] * 2).dt.replace_time_zone("Asia/Tokyo"), "x>2026-01-02", [0, 1]),
        (["a", "1", None, True, "1.0"], "x=1", [1, 4]),
        (["a,b", "a", "c", None], 'x="a,b", c', [0, 2]),
        (["a", "b", None], "x=a,", [0, 2]),
        (["O'Brien", "O'Neil", "b"], "x=O'Brien,O'Neil", [0, 1]),
        (["10", "9", None, 8], "x>'10'", [1, 3]),
        (["2026-04-03 09:00", "latest", None, "2026-04-04"], "x!=2026-04-03", [1, 2, 3]),
        (["2026-04-30", "2026-05-01", "2026-04-01"], "x=2026-04", [0, 2]),
        (["2026-04-05 12:00", "2026-04-06", "2026-03-30"], "x=2026-W14", [0, 2]),
        (["2011-12", "2012-13", "2010-11"], "x=2011-12", [0]),
        (pd.Series(pd.period_range("2021-01", periods=3, freq="M")), "x!=2021-02", [0, 2]),
        (["2026-04-03", "2026-04-03 09:00"], "x=3 Apr 2026 12 AM", [0]),
        (["2026-04-03T00:00:00.000000001", "2026-04-03"], "x>2026-04-03", [0]),
        (["2026-04-03", "9999-12-31"], "x<9999-12-31", [0]),
        (np.array([0, 255], np.uint8), "x<1e999999999", [0, 1]),
        (np.array([0, 255], np.uint8), "x=-1,255,256,0.5", [1]),
        (np.array([1e20, 1], np.float32), "x!=1e20", [1]),
        (np.array([np.inf, 1], np.float32), "x>1e300", [0]),
        (pa.array([Decimal("0.10"), None], pa.decimal32(4, 2)), "x<1e60", [0]),
        ([2**100, 2**100 + 1, None], f"x>{2**100}", [1]),
        (["a=b", "a"], "x='a=b'", [0]),
        (["__import__('os')", "a"], "x=__import__('os')", [0]),
    ],
)
def test_filter_compares_values_by_type(column, where, expected_rows):
    assert get_matching_rows(column, where) == expected_rows


@pytest.mark.parametrize(
    ("column", "where", "message"),
    [
        (["a"], "x", "cannot read the filter"),
        (["a"], "x!=a and y>1", "pass each condition separately"),
        (["a"], "x>b", "must compare with a number, or with a date"),
        (["1", "two"], "x>0", r"x \('two'\) is not a number.* at row 1"),
        (["03/04/2026"], "x>2026-01-01", "order of day and month"),
        (["2026-01-02T00:30+01:00"], "x>2026-01-01", "have offsets"),
        (["2026-01-02"], "x>2026-01-01T00:00Z", "have no time zone"),
        (["2026-03-13"], "x!=13/03/2026", "must write its date as in 2026-04-03"),
        (["1"], "x>1,5", "must compare with a number"),
        (["03/04/2026"], "x!=2026-04-03", "order of day and month"),
        ([dt.datetime(2026, 4, 3)], "x>='2026-04-03 09:00'", "remove the quotes"),
        (["a"], "x=A", "no row matches the filter 'x=A'"),
        (["a"], "z=1", "there is no column 'z'"),
    ],
)
def test_invalid_filter_raises(column, where, message):
    with pytest.raises(ValueError, match=message):
        get_matching_rows(column, where)


def iter_sources(column, directory):
    """Yield a table with the Arrow array `column` as `x`, and with the row index as `row`, from every source."""
    rows = list(range(len(column)))
    table = pa.table({"y": [0] * len(rows), "p": [row + 1 for row in rows], "row": rows, "x": column})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    yield from (table, frame, dd.from_pandas(frame, 2), pl.from_arrow(table), duckdb.from_arrow(table))
    yield frame.astype({"x": "category"})
    yield table.set_column(3, "x", column.dictionary_encode())
    pq.write_table(table, directory / "t.parquet")
    yield directory / "t.parquet"
    texts = column.cast(pa.string()).to_pylist()
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if column.type != pa.float32():  # Python has no such type
        yield table.to_pydict()
    yield table.to_pydict() | {"x": texts}
    literals = [text if text and is_number else json.dumps(text) for text in texts]
    records = (f'{{"y": 0, "p": {row + 1}, "row": {row}, "x": {literals[row]}}}\n' for row in rows)
    yield write_file(directory / "t.jsonl", "".join(records))
    lines = "y;p;row;x\n" + "".join(f"0;{row + 1};{row};{texts[row] or ''}\n" for row in rows)
    yield write_file(directory / "comma.csv", lines.replace(".", ",") if is_number else lines)
    yield write_file(directory / "t.csv", lines.replace(";", ","))
    for row in rows:
        partition = texts[row] or "__HIVE_DEFAULT_PARTITION__"
        write_file(directory / "t" / f"x={partition}" / f"{row}.csv", f"y,p,row\n0,{row + 1},{row}\n")
    yield directory / "t"


LARGE_ID = 1700000000000000001
APRIL_TIMES = [dt.datetime(2026, 4, 3) + dt.timedelta(seconds=seconds) for seconds in (-1, 0, 50_000, 86_399, 86_400)]


@pytest.mark.parametrize(
    ("column", "expected_rows"),
    [
        (pa.array(["EU", "US", "JP", None]), {"x!=EU,US": [2, 3], "x=EU, 'US'": [0, 1], "x=": [3], "x<'JP'": [0]}),
        (pa.array(["01", "02", "1", None]), {"x!=1": [1, 3], "x='01'": [0], "x>1": [1], "x=2,'1'": [1, 2]}),
        (pa.array(["0.5", "0.500", "5e-1", "0.51"]), {"x=0.5": [0, 1, 2], "x='0.5'": [0]}),
        (
            pa.array([LARGE_ID - 1, LARGE_ID, None]),
            {f"x>={LARGE_ID}": [1], f"x={LARGE_ID}": [1], "x>1.7e18": [1], f"x<{LARGE_ID - 1}.5": [0]},
        ),
        (
            pa.array([10**30, 10**30 + 1, None], pa.decimal128(38, 0)),
            {f"x={10**30 + 1}": [1], "x<=1e30": [0], "x!=1e30": [1, 2]},
        ),
        (
            pa.array([Decimal("0.10"), Decimal("0.11"), None]),
            {"x=0.1": [0], "x>0.105": [1], "x>=0.10000000000000000001": [1]},
        ),
        (
            pa.array([0.1, 0.5, None], pa.float32()),
            {"x>0.1": [1], "x=0.1": [0], "x<0.100000001": [0], "x!=0.5": [0, 2]},
        ),
        (pa.array([0.1, 1.125, None]), {"x>=0.10000000000000000001": [1], "x=1.125,7": [1]}),
        (
            pa.array([*APRIL_TIMES, None]),
            {"x=2026-04-03": [1, 2, 3], "x!=2026-04-03": [0, 4, 5], "x<=2026-04-03": [0, 1], "x=2026-04-03T00:00": [1]},
        ),
        (pa.array([time.date() for time in APRIL_TIMES]), {"x=2026-04-02,2026-04-04": [0, 4]}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_every_source_selects_the_same_rows(tmp_path, column, expected_rows):
    for index, source in enumerate(iter_sources(column, tmp_path)):
        for where, rows in expected_rows.items():
            assert list(map(int, ss.score(source, "y", "p", by="row", where=where).keys())) == rows, (index, where)


def test_filter_on_hugeint_is_exact():
    query = f"select 0 as y, 1 as p, {2**127 - 100}::hugeint + range as x from range(100)"
    assert ss.score(duckdb.sql(query), "y", "p", where=f"x={2**127 - 50}").n == 1
    assert ss.score(duckdb.sql(query), "y", "p", where=f"x>={2**127 - 50}").n == 50


@pytest.mark.parametrize("file_format", ["csv", "ndjson", "parquet"])
def test_filter_on_scored_column_is_exact(tmp_path, file_format):
    path = write_frame(pl.DataFrame({"y": [LARGE_ID - 1, LARGE_ID, None], "p": 1}), tmp_path / f"t.{file_format}")
    assert ss.score(path, "y", "p", where=f"y>={LARGE_ID}").n == 1


def test_null_token_in_scored_column_is_null(tmp_path):
    assert ss.score(write_file(tmp_path / "a.csv", "y,p\nNA,1\n1,2\n"), "y", "p", where="y!=").n == 1


@pytest.mark.parametrize(("where", "expected_count"), [("x=2500.5,4e3", 2), ("x!=1", 6003)])
def test_many_distinct_strings_compare_exactly(where, expected_count):
    texts = [f"{index}.5" for index in range(6000)] + ["2500.500000000000000001", "+4000", "u1"]
    table = pa.table({"y": [0] * len(texts), "p": [1] * len(texts), "x": texts})
    assert ss.score(table, "y", "p", where=where).n == expected_count


@pytest.mark.parametrize("tz", [None, "Europe/Berlin"])
def test_date_is_whole_day_with_offset_transition(tz):
    times = pd.date_range("2026-03-28", "2026-03-31", freq="h", tz="Europe/Berlin")
    column = pd.Series(times.tz_convert("UTC") if tz else times)
    assert get_matching_rows(column, "x=2026-03-29", tz=tz) == list(range(24, 47))


def test_ambiguous_csv_number_raises_only_if_it_may_match(tmp_path):
    path = write_file(tmp_path / "a.csv", "y;p;q\n1;2;1,250\n1;3;7\n")
    assert ss.score(path, "y", "p", where="q=7").n == 1
    assert ss.score(path, "y", "p", where="q=1.25", decimal=",").n == 1
    assert "line 2, column 'q'" in get_cli_error("score", path, *COLUMN_OPTIONS, "--where", "q=1250")


def test_time_format_of_one_column_does_not_reject_iso_dates_in_another():
    table = {"y": [0, 0], "p": [1, 2], "ts": ["03/04/2026", "04/04/2026"], "day": ["2026-04-03", "2026-04-04"]}
    assert ss.score(table, "y", "p", where=["ts>2026-04-01", "day=2026-04-04"], time_format="%d/%m/%Y").get("mae") == 2


def test_date_equality_uses_date_order():
    assert get_matching_rows(["13/03/2026 09:00", "03/04/2026", "unknown"], "x=2026-04-03", time_format="dmy") == [1]


def test_timestamp_filter_uses_time_format_and_tz():
    assert get_matching_rows(["03/04/2026", "04/03/2026"], "x>=2026-04-01", time_format="%d/%m/%Y") == [0]
    assert get_matching_rows(["2026-01-01T23:30Z", "2026-01-01T22:30Z"], "x>=2026-01-02", tz="Europe/Berlin") == [0]


def test_filter_value_is_normalized_like_csv_fields(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p,g\n0,1, café\n0,2,b\n")
    assert ss.score(path, "y", "p", where="g!=cafe\u0301").get("mae") == 2


def test_filter_uses_number_format_of_file(tmp_path):
    path = write_file(tmp_path / "a.csv", "y;p;size\n1;2;1.200,5\n1;4;9,5\n1;8;\n")
    assert get_cli_records("score", path, *COLUMN_OPTIONS, "--where", "size>10")[0]["mae"] == 1


def test_missing_values_in_excluded_rows_are_ignored(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p,g\n1,,a\n1,2,b\n\n1,,c\n")
    assert get_cli_records("score", path, *COLUMN_OPTIONS, "--where", "g=b")[0]["n"] == 1


def test_error_after_filter_reports_original_line(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p,g\n1,,a\n1,2,b\n\n1,,c\n")
    assert "a.csv, line 5, column 'p'" in get_cli_error("score", path, *COLUMN_OPTIONS, "--where", "g!=a")


def test_excluded_partitions_are_not_read(tmp_path):
    for day in (9, 10, 11):
        write_file(tmp_path / f"day={day}" / "a.csv", f"y,p\n0,{day}\n" + "broken\n" * (day == 9))
    assert ss.score(tmp_path, "y", "p", where="day>=10").get("mae") == 10.5
    assert "no row matches" in get_cli_error("score", tmp_path, *COLUMN_OPTIONS, "--where", "day=12")


def test_column_takes_precedence_over_partition_key(tmp_path):
    write_file(tmp_path / "day=1" / "a.csv", "y,p,day\n0,1,1\n0,2,2\n")
    write_file(tmp_path / "day=2" / "a.csv", "y,p,day\n0,4,2\n")
    assert ss.score(tmp_path, "y", "p", where="day=2").get("mae") == 3


@pytest.mark.parametrize(
    ("filters", "is_disjoint"),
    [
        (["region=EU", "region=US", "region=Asia"], True),
        (["region=EU", "region!=EU"], True),
        (["y<40", "y>=40;y<=50", "y>50"], True),
        (["ts<2026-03-02", "ts>=2026-03-02"], True),
        (["region=EU", "region=US", "region=EU"], False),
        (["shop=1", "shop=1.0"], False),
        (["region=EU", "shop=1"], False),
        (["y<=50", "y>=50"], False),
        (["region=EU", ""], False),
    ],
)
def test_states_of_one_file_merge_only_if_filters_are_disjoint(tmp_path, filters, is_disjoint):
    path, filters = (
        write_frame(TABLE, tmp_path / "t.csv"),
        [tuple(filter(None, conditions.split(";"))) for conditions in filters],
    )
    state_paths = [tmp_path / f"{i}.json" for i in range(len(filters))]
    for where, state_path in zip(filters, state_paths, strict=True):
        ss.score(path, "y", "p", where=where).save(state_path)
    if is_disjoint:
        total = sum(map(ss.load, state_paths))
        assert get_group_metrics(total) == compute_duckdb_metrics("t", t=TABLE)
        assert [scope.where for scope in total.origin.scopes] == filters
    else:
        with pytest.raises(ValueError, match="their filters are not disjoint"):
            sum(map(ss.load, state_paths))


@given(st.text("ab,=<>!'\" ", max_size=9))
def test_condition_round_trips_through_string(text):
    try:
        condition = Predicate.parse(text)
    except ValueError:
        return
    assert Predicate.parse(str(condition)) == condition

"""Reading Delta tables through their transaction log."""

import base64
import datetime as dt
import decimal
import json
import ntpath
import os
import shutil
import string
import struct
import sys
import types

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from support.source_samples import compute_duckdb_metrics, get_group_metrics, make_joined_frame

import streamscore as ss
from streamscore._io import listing, table_logs

TABLE = make_joined_frame().with_columns(pl.col("region").replace("Asia", "S/E Asia"))


@pytest.fixture
def table_path(bucket):
    """A Delta table whose directory still contains the data files that a delete and an update replaced."""
    write_deltalake(bucket / "t", TABLE.to_arrow(), partition_by="region")
    DeltaTable(bucket / "t").delete("shop = 0")
    DeltaTable(bucket / "t").update({"p": "p + 1"}, predicate="shop = 1")
    return bucket / "t"


def score_by_region(source, **options):
    return get_group_metrics(ss.score(source, "y", "p", by="region", **options))


def compute_expected(where="true"):
    return compute_duckdb_metrics(f"t where shop > 0 and {where}", "y - p - (shop = 1)::int", by="region", t=TABLE)


def append_commit(table_path, *actions):
    log_directory = table_path / "_delta_log"
    version = len(list(log_directory.glob("*.json")))
    (log_directory / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def enable_feature(table_path, feature, *actions):
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], (feature, "timestampNtz"))
    append_commit(table_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}, *actions)


def get_last_action(table_path, action_type):
    log_files = sorted(table_path.glob("_delta_log/*.json"))
    lines = (line for log_file in log_files for line in log_file.read_text().splitlines())
    return [entry[action_type] for entry in map(json.loads, lines) if action_type in entry][-1]


def test_current_snapshot_is_read_for_each_path_form(table_path, caplog):
    archive = shutil.make_archive(table_path.parent.parent / "t", "zip", table_path)
    glob_pattern, file_list = table_path / "**/*.parquet", list(table_path.glob("r*/*"))
    for source in (table_path, table_path.parent, glob_pattern, file_list, "s3://bucket/t", archive):
        assert score_by_region(source) == compute_expected()
    assert score_by_region(table_path / "region=EU") == compute_expected("region = 'EU'")
    assert score_by_region(table_path, where="region=US") == compute_expected("region = 'US'")
    assert not caplog.messages


def test_duplicate_appends_are_both_counted(tmp_path):
    for _ in range(2):
        write_deltalake(tmp_path, TABLE.to_arrow(), mode="append")
    assert ss.score(tmp_path, "y", "p").n == 2 * len(TABLE)


def test_checkpoint_tracks_table_version(table_path, tmp_path):
    ss.score(table_path, "y", "p", by="region", checkpoint=tmp_path / "progress")
    DeltaTable(table_path).delete("shop = 3")
    after = ss.score(table_path, "y", "p", by="region", checkpoint=tmp_path / "progress")
    assert get_group_metrics(after) == compute_expected("shop != 3")


def test_states_of_two_table_versions_do_not_merge(table_path, tmp_path):
    before = ss.score(table_path, "y", "p", by="region", checkpoint=tmp_path / "progress")
    DeltaTable(table_path).delete("shop = 3")
    after = ss.score(table_path, "y", "p", by="region", checkpoint=tmp_path / "progress")
    with pytest.raises(ValueError, match=r"both cover the partition .* of the Delta table"):
        before.merge(after)


def test_states_of_different_partitions_merge(table_path):
    DeltaTable(table_path).delete("shop = 3")
    merged = sum(ss.score(table_path / f"region={name}", "y", "p", by="region") for name in ("EU", "US"))
    assert get_group_metrics(merged) == compute_expected("shop != 3 and region in ('EU', 'US')")


def test_missing_data_file_raises(table_path):
    shutil.rmtree(table_path / "region=EU")
    with pytest.raises(ss.BadFile, match=r"region=EU.* is in the log of its Delta table, but was not found"):
        ss.score(table_path, "y", "p")


@pytest.fixture
def incomplete_table_path(table_path):
    """A Delta table that lacks the active file of the partition region=EU."""
    os.remove(next(uri for uri in DeltaTable(table_path).file_uris() if "region=EU" in uri))
    return table_path


@pytest.mark.parametrize("pattern", ["t/*/*.parquet", "t/region=*", "t/**/*.parquet", "*/region=E*", "t/region=EU/*"])
@pytest.mark.parametrize("form", ["quoted", "relative", "object store", "shell"])
def test_missing_data_file_raises_for_pattern(incomplete_table_path, bucket, monkeypatch, pattern, form):
    monkeypatch.chdir(bucket)
    sources = {"quoted": bucket / pattern, "relative": pattern, "object store": f"s3://bucket/{pattern}"}
    with pytest.raises(ss.BadFile, match=r"region=EU.* is in the log of its Delta table, but was not found"):
        ss.score(sources.get(form, sorted(bucket.glob(pattern))), "y", "p")


def test_missing_data_file_outside_selection_is_allowed(incomplete_table_path):
    for source in (incomplete_table_path / "region=U*", list(incomplete_table_path.glob("region=US/*"))):
        assert score_by_region(source) == compute_expected("region = 'US'")
    assert score_by_region(incomplete_table_path, exclude="region=EU").keys() == compute_expected().keys() - {"EU"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([0.1, 2, float("nan"), None], pa.float32()), {"0.1": 1, "2": 1, None: 2}),
        (pa.array([0.1, 1e-7, float("nan")]), {"0.1": 1, "1e-07": 1, None: 1}),
        (pa.array([2**62 + 1, None]), {"4611686018427387905": 1, None: 1}),
        (pa.array([decimal.Decimal("1.50")]), {"1.5": 1}),
        (pa.array([dt.date(2026, 1, 2)]), {"2026-01-02": 1}),
        (pa.array([dt.datetime(2026, 1, 2, 3, tzinfo=dt.UTC)]), {"2026-01-02T03:00:00+00:00": 1}),
        (pa.array([b"ab", b"\xff"]), {"ab": 1, r"\xff": 1}),
    ],
)
def test_partition_values_become_keys(tmp_path, values, expected):
    numbers = range(len(values))
    write_deltalake(tmp_path, pa.table({"k": values, "y": numbers, "p": numbers}), partition_by="k")
    actual = ss.score(tmp_path, "y", "p", by="k")
    assert {key: actual[key].n for key in actual} == expected


@pytest.mark.parametrize("form", ["object store", "zip"])
def test_log_is_found_with_windows_path_functions(table_path, monkeypatch, form):
    archive = shutil.make_archive(table_path.parent.parent / "t", "zip", table_path)
    windows_os = types.SimpleNamespace(**vars(os) | {"sep": "\\"})
    windows_os.path = types.SimpleNamespace(**vars(os.path) | {"join": ntpath.join})
    for module in (listing, table_logs):
        monkeypatch.setattr(module, "os", windows_os)
    assert score_by_region(archive if form == "zip" else "s3://bucket/t") == compute_expected()


def test_deletion_vectors_raise_only_when_present(table_path):
    enable_feature(table_path, "deletionVectors")
    assert score_by_region(table_path) == compute_expected()
    # The magic number, and a portable roaring bitmap of row 0.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 0)
    vector = {"storageType": "i", "pathOrInlineDv": encode_z85(bitmap), "sizeInBytes": len(bitmap), "cardinality": 1}
    add_action = get_last_action(table_path, "add")
    remove_action = {"path": add_action["path"], "dataChange": True}
    append_commit(table_path, {"remove": remove_action}, {"add": add_action | {"deletionVector": vector}})
    with pytest.raises(ss.BadFile, match="uses deletion vectors"):
        ss.score(table_path, "y", "p")


def encode_z85(data):
    base85_alphabet = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
    z85_alphabet = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(base85_alphabet, z85_alphabet))


def test_column_mapping_raises(table_path):
    metadata = get_last_action(table_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    for column_id, field in enumerate(schema["fields"], 1):
        field["metadata"] = {"delta.columnMapping.id": column_id, "delta.columnMapping.physicalName": field["name"]}
    settings = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": str(len(schema["fields"]))}
    metadata |= {"schemaString": json.dumps(schema), "configuration": settings}
    enable_feature(table_path, "columnMapping", {"metaData": metadata})
    with pytest.raises(ss.BadFile, match="uses column mapping"):
        ss.score(table_path, "y", "p")


def test_missing_deltalake_package_error_names_extra(table_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ss.BadFile, match="extra `delta`"):
        ss.score(table_path, "y", "p")

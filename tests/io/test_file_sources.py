"""ORC files, zip archives, nested fields, headerless files, exclude patterns and column name resolution."""

import gzip
import json
import pickle
import zipfile

import polars as pl
import pyarrow as pa
import pytest
from pyarrow import orc
from support.cli import COLUMN_OPTIONS, get_cli_error, get_cli_records, start_cli_process, write_file
from support.source_samples import compute_duckdb_metrics, get_group_metrics, make_joined_frame, write_frame

import streamscore as ss
from streamscore._io import listing

TABLE = make_joined_frame().select("y", "p", "region", "shop")
EXPECTED = compute_duckdb_metrics("t", by="region", t=TABLE)


def score_by_region(source, true="y", pred="p", by="region", **options):
    return get_group_metrics(ss.score(source, true, pred, by=by, **options))


def write_orc(frame, path):
    orc.write_table(frame.to_arrow(compat_level=pl.CompatLevel.oldest()), path, batch_size=100, stripe_size=1024)
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_orc_file_with_several_stripes_is_read(tmp_path):
    path = write_orc(TABLE, tmp_path / "000000_0")
    assert orc.ORCFile(path).nstripes > 1
    assert score_by_region(path) == EXPECTED


def test_orc_error_names_row_and_column(tmp_path):
    path = tmp_path / "000000_0"
    write_orc(TABLE.with_columns(TABLE["p"].clone().scatter(555, None)), path)
    assert "row 556, column 'p'" in get_cli_error("score", path, *COLUMN_OPTIONS)


def test_truncated_orc_file_raises(tmp_path):
    path = write_orc(TABLE.with_columns(TABLE["p"].clone().scatter(555, None)), tmp_path / "000000_0")
    truncated_path = write_file(tmp_path / "truncated.orc", path.read_bytes()[:-9])
    assert "truncated.orc: it " in get_cli_error("score", truncated_path, *COLUMN_OPTIONS)


def test_csv_starting_with_orc_magic_is_read_as_csv(tmp_path):
    assert ss.score(write_file(tmp_path / "a.csv", "ORCID,y,p\n1,2,3\n"), "y", "p").n == 1


@pytest.fixture
def zip_archive(tmp_path):
    eu, us, asia = (TABLE.filter(region=name).drop("region") for name in ("EU", "US", "Asia"))
    members = {
        "region=EU/a.csv": eu[:50].write_csv(),
        "region=EU/b.jsonl.gz": gzip.compress(eu[50:].write_ndjson().encode()),
        "region=US/a.parquet": write_frame(us[:50], tmp_path / "a.parquet").read_bytes(),
        "region=US/b.arrow": write_frame(us[50:], tmp_path / "a.ipc").read_bytes(),
        "region=Asia/a.orc": write_orc(asia, tmp_path / "a.orc").read_bytes(),
    }
    path = write_zip(tmp_path / "all.zip", members | {"README.md": "words", "__MACOSX/._a.csv": "\0", "x.txt": "words"})
    return path, members


def test_zip_is_read_as_directory(zip_archive, tmp_path):
    path, _ = zip_archive
    for _ in range(2):
        assert score_by_region(path, exclude="x.*", checkpoint=tmp_path / "progress") == EXPECTED
    assert "all.zip/x.txt: there is no column" in get_cli_error("score", path, *COLUMN_OPTIONS)


def test_zip_input_is_not_overwritten(zip_archive):
    path, _ = zip_archive
    assert "also an input" in get_cli_error("score", path, *COLUMN_OPTIONS, "--save", path)


def test_zip_member_is_picklable(zip_archive):
    path, members = zip_archive
    with pickle.loads(pickle.dumps(listing.find_files(path)[1])).open() as member:
        assert member.read().decode() == members["region=EU/a.csv"]


def test_zip_member_that_duplicates_file_raises(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"a.csv": TABLE.write_csv()})
    assert "same rows" in get_cli_error("score", path, write_frame(TABLE, tmp_path / "a.csv"), *COLUMN_OPTIONS)


def test_corrupt_zip_raises(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"a.csv": TABLE.write_csv()})
    content = path.read_bytes()
    write_file(path, content[:-30])
    assert "a.zip is corrupt or truncated" in get_cli_error("score", path, *COLUMN_OPTIONS)
    write_file(path, content[:999] + bytes(9) + content[1008:])
    assert "a.zip/a.csv" in get_cli_error("score", path, *COLUMN_OPTIONS)


@pytest.mark.parametrize("file_format", ["parquet", "ndjson", "ipc", "orc"])
def test_dotted_names_select_nested_fields(tmp_path, file_format):
    def write_source(frame):
        return (write_orc if file_format == "orc" else write_frame)(frame, tmp_path / f"a.{file_format}")

    nested = TABLE.select("y", out=pl.struct("p", "shop", about=pl.struct("region")))
    assert score_by_region(write_source(nested), pred="Out.P", by="out.about.region") == EXPECTED
    with_dotted_column = nested.with_columns(pl.col("y").alias("out.p"))
    assert ss.score(write_source(with_dotted_column), "y", "out.p").get("mae") == 0
    with_null_struct = pl.from_arrow(pa.table({"y": [1.0, 2.0], "out": [{"p": 4.0}, None]}))
    scores = ss.score(write_source(with_null_struct), "y", "out.p", missing="skip")
    assert (scores.n, scores.skipped, scores.get("mae")) == (1, 1, 3)


def test_nested_json_field_may_first_appear_late(tmp_path):
    path = write_file(tmp_path / "a.jsonl", '{"y":1}\n' * 1100 + '{"y":1,"out":{"p":3}}\n')
    assert ss.score(path, "y", "out.p", missing="skip").get("mae") == 2


def test_nested_json_field_error_names_line_and_column(tmp_path):
    path = tmp_path / "a.jsonl"
    write_file(path, '{"y":1,"out":{"p":3}}\n{"y":1,"out":{"p":"x"}}\n')
    assert "line 2, column 'out.p'" in get_cli_error("score", path, "--true", "y", "--pred", "out.p")


@pytest.mark.parametrize("options", [{}, {"separator": "\t"}, {"separator": ";", "decimal_comma": True}])
def test_names_option_replaces_header(tmp_path, options):
    write_file(tmp_path / "part-0.csv", "\ufeff\n" + TABLE[:200].write_csv(include_header=False, **options))
    write_file(tmp_path / "part-1.csv.gz", gzip.compress(TABLE[200:].write_csv(**options).encode()))
    write_file(tmp_path / "part-2.csv", "")
    assert score_by_region(tmp_path, names="y,p,region,") == EXPECTED


def test_headerless_file_requires_matching_names(tmp_path):
    path = write_file(tmp_path / "a.csv", "1,2,a\n")
    assert "name its columns with --names" in get_cli_error("score", path, *COLUMN_OPTIONS)
    error = get_cli_error("score", path, *COLUMN_OPTIONS, "--names", "y,p")
    assert "line 1: --names gives 2 names, but the row has 3" in error


def test_headerless_file_overlap_is_detected(tmp_path):
    path = write_file(tmp_path / "a.csv", "1,2,a\n")
    with pytest.raises(ValueError, match="both cover"):
        sum(ss.score(path, "y", "p", names=["y", "p", "g"]) for _ in range(2))


def test_label_names_option_replaces_header_of_labels(tmp_path):
    path = write_file(tmp_path / "a.csv", "1,2,a\n")
    labels = write_file(tmp_path / "l.csv", "a,7\n")
    assert ss.score(path, "y", "p", names="y,p,g", labels=labels, label_names="g,y", on="g").get("mae") == 5


def test_headerless_file_error_names_line_and_column(tmp_path):
    path = tmp_path / "a.csv"
    write_file(path, "1,2,a\n1,x,a\n")
    assert "line 2, column 'p'" in get_cli_error("score", path, *COLUMN_OPTIONS, "--names", "y,p,g")


@pytest.mark.parametrize(
    ("pattern", "expected_row_count"), [("b.csv", 101), ("*.txt", 11), ("old", 1), ("data/old/b*", 101), ("data", 111)]
)
def test_exclude_option_skips_matching_files(tmp_path, pattern, expected_row_count):
    for name, row_count in {"a.csv": 1, "old/b.csv": 10, "old/c.txt": 100}.items():
        write_file(tmp_path / "data" / name, "y,p\n" + f"1,{row_count}\n" * row_count)
    (record,) = get_cli_records("score", tmp_path / "data", *COLUMN_OPTIONS, "--exclude", pattern)
    assert record["n"] == expected_row_count


def test_commas_separate_names_unless_column_name_matches(tmp_path):
    frame = pl.DataFrame({"y": [0], "a": [1], "b": [2], "a,b": [3], "g": ["x"]})
    path = write_frame(frame, tmp_path / "a.csv")
    options = ["--true", "y", "--pred", "b,a", "--pred", "a,b", "--by", "g,a", "--format", "json"]
    rows = json.loads(start_cli_process("score", "-", *options).communicate(path.read_bytes())[0])
    actual = [(row["group"]["g"], row["pred"], row["mae"]) for row in rows]
    assert actual == [("x", "b", 2), ("x", "a", 1), ("x", "a,b", 3)]
    for source in (frame, write_frame(frame, tmp_path / "a.parquet"), write_frame(frame, tmp_path / "a.ndjson")):
        assert list(ss.score(source, "y", ["b, a", "a,b"]).table()["mae"]) == [2, 1, 3]


def test_two_names_for_same_column_raise(tmp_path):
    paths = [write_frame(TABLE, tmp_path / f"a.{file_format}") for file_format in ("csv", "parquet", "ndjson")]
    for source in (TABLE, *paths):
        with pytest.raises(ValueError, match="'Y' and 'y' are one column"):
            ss.score(source, "Y", "y")
    assert ss.score({"Y": [1], "y": [3]}, "Y", "y").get("mae") == 2

"""The names and the size limit of zip members."""

import io
import zipfile

import pyarrow as pa
import pytest
from pyarrow import feather, orc, parquet

import streamscore as ss
from streamscore._io import archives


def write_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_backslashes_separate_directories(tmp_path, caplog):
    members = {"k=a\\": "", r".\k=a\a.csv": "y,p\n1,2\n", r"k=a\_SUCCESS": "{}", r"_temporary\k=a\b.csv": "y,p\n1,9\n"}
    actual = ss.score(write_zip(tmp_path / "a.zip", members), "y", "p", by="k")
    assert {key: actual[key].n for key in actual} == {"a": 1}
    assert "a.zip/_temporary' (hidden)" in caplog.text


def test_names_that_differ_only_in_separators_raise(tmp_path):
    with pytest.raises(ss.BadFile, match="two members with the same name"):
        ss.score(write_zip(tmp_path / "a.zip", {r"d\a.csv": "y,p\n1,2\n", "d/a.csv": "y,p\n3,4\n"}), "y", "p")


@pytest.mark.parametrize(
    ("name", "write_table"),
    [("a.parquet", parquet.write_table), ("a.orc", orc.write_table), ("a.arrow", feather.write_feather)],
)
def test_columnar_member_over_limit_raises(tmp_path, monkeypatch, name, write_table):
    write_table(pa.table({"y": [1, 2], "p": [2, 4]}), stream := io.BytesIO())
    path, size = write_zip(tmp_path / "a.zip", {name: stream.getvalue()}), len(stream.getvalue())
    monkeypatch.setattr(archives, "_MAX_BUFFERED_BYTES", size)
    assert ss.score(path, "y", "p").n == 2
    monkeypatch.setattr(archives, "_MAX_BUFFERED_BYTES", size - 1)
    with pytest.raises(
        ss.BadFile, match=rf"a\.zip/{name}: it expands to {size:,} bytes, over the limit of {size - 1:,}"
    ):
        ss.score(path, "y", "p")


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_declared_size_over_limit_raises_before_decompression(tmp_path, compression):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", compression) as archive:
        archive.writestr("a.parquet", b"PAR1\x15" + bytes(200_000))
        archive.getinfo("a.parquet").file_size = 6 * 10**9
    with pytest.raises(
        ss.BadFile, match=r"a\.parquet: it expands to 6,000,000,000 bytes, .* 1,073,741,824 .* unzip it"
    ):
        ss.score(tmp_path / "a.zip", "y", "p")


def test_deflated_text_member_has_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MAX_BUFFERED_BYTES", 10)
    assert ss.score(write_zip(tmp_path / "a.zip", {"a.csv": "y,p\n" + "1,2\n" * 100}), "y", "p").n == 100

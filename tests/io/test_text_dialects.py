"""Variants in encoding, delimiter, quoting, compression and layout give the same result as a plain CSV file."""

import bz2
import gzip
import io
import struct

import numpy as np
import pyarrow as pa
import pytest
from support.cli import write_file
from support.text_samples import format_sample_rows, get_group_counts, get_result_lists, score_in_splits

import streamscore as ss

PLAIN_CSV = "y,p,g\n1,1,a\n2,2,a\n3,3,é\n4,5.5,é\n"
EXPECTED = {"g": ["a", "é"], "n": [2, 2], "skipped": [0, 0], "mse": [0, 1.125]}


FILE_VARIANTS = {
    "clean": PLAIN_CSV,
    "no final newline": PLAIN_CSV[:-1],
    "byte-order mark": PLAIN_CSV.encode("utf-8-sig"),
    "CRLF": PLAIN_CSV.replace("\n", "\r\n"),
    "CR": PLAIN_CSV.replace("\n", "\r"),
    "UTF-16": PLAIN_CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + PLAIN_CSV).encode("utf-16-be"),
    "UTF-32": PLAIN_CSV.encode("utf-32"),
    "Windows-1252": PLAIN_CSV.encode("cp1252"),
    "semicolons": PLAIN_CSV.replace(",", ";"),
    "pipes": PLAIN_CSV.replace(",", "|"),
    "spaces": PLAIN_CSV.replace(",", " "),
    "decimal commas": PLAIN_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": PLAIN_CSV.replace("5.5", '"5,5"'),
    "padded": PLAIN_CSV.replace(",", " , ").replace("\n", " \n"),
    "padded quotes": 'y, "p", "g"\n1, "1", "a"\n2, "2", "a"\n3, "3", "é"\n4, "5.5", "é"\n',
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN_CSV.splitlines()),
    "uppercase header": PLAIN_CSV.replace("y,p,g", "Y,P,G"),
    "title": 'Report of y p g, "final\n\nRun,5,\n' + PLAIN_CSV,
    "Excel's separator line": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "empty rows": "\n" + PLAIN_CSV.replace("a\n", 'a\n\n,,\n  \n"","",""\n') + ",,\n\n",
    "trailing delimiter": PLAIN_CSV.replace("\n", ",\n"),
    "quoted newlines": 'y,"a\nb",p,g\n1,"x\n9,9,9,a\n",1,a\n2,"""\n",2,a\n3,5",3,é\n4,"\n\n\n\n\n\n\n\n\n",5.5,é\n',
    "mixed line terminators": "y,p,g\r\n1,1,a\r2,2,a\n3,3,é\r\r\n4,5.5,é\r",
    "mixed encodings": PLAIN_CSV[:-2].encode() + b"\xe9\n",
    "bzip2 at level 1": bz2.compress(PLAIN_CSV.encode(), 1),
    "bzip2 in two streams": bz2.compress(PLAIN_CSV[:12].encode()) + bz2.compress(PLAIN_CSV[12:].encode()),
    "zstd after a skippable frame": struct.pack("<II4x", 0x184D2A50, 4) + pa.compress(PLAIN_CSV.encode(), "zstd", True),
    "gzip": gzip.compress(PLAIN_CSV.encode()),
    "gzip of UTF-16": gzip.compress(PLAIN_CSV.encode("utf-16")),
    "JSON Lines": '{"y":1,"p":1,"g":"a"}\n\n{"p":2,"y":2,"g":"a"}\n{"y":3,"p":3,"g":"é"}\r\n{"y":4,"p":5.5,"g":"é"}',
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_file_variant_matches_plain_csv(score_text, content):
    assert get_result_lists(score_text(content, by="g", metrics="mse")) == EXPECTED
    assert score_text(content, metrics="mse").get() == 0.5625


def test_delimiter_and_encoding_options_override_detection(score_text):
    content = PLAIN_CSV.replace(",", ":").encode("cp850")
    assert get_result_lists(score_text(content, by="g", metrics="mse", delimiter=":", encoding="cp850")) == EXPECTED


def test_utf16_without_bom_suggests_encoding_option(score_text):
    with pytest.raises(ss.BadFile, match="--encoding utf-16-le"):
        score_text(PLAIN_CSV.encode("utf-16-le"))


LAYOUTS = {
    "R": '"y" "p"\n' + format_sample_rows('"{i}" {y} {p}'),
    "R with commas": '"y","p"\n' + format_sample_rows('"{i}",{y},{p}'),
    "R with names and tabs": '"y"\t"p"\n' + format_sample_rows('"row {i}"\t{y}\t{p}'),
    "R with an empty last column": '"y";"p";"z"\n' + format_sample_rows('"{i}";{y};{p};'),
    "R without quotes": "y p\n" + format_sample_rows("r{i} {y} {p}"),
    "R without quotes, with tabs": "y\tp\n" + format_sample_rows("r{i}\t{y}\t{p}"),
    "R without quotes, with a key": "g\ty\tp\n" + format_sample_rows("{i}\tNew York\t{y},0\t{p},0"),
    "R's write.csv": '"","y","p"\n' + format_sample_rows('"{i}",{y},{p}'),
    "a printed frame": "   y  p\n" + format_sample_rows("{i}  {y}  {p}"),
    "an index and single spaces": " y p\n" + format_sample_rows("{i}0 {y} {p}"),
    "empty fields between spaces": "y a p\n" + format_sample_rows("{y}  {p}"),
    "aligned": "    y       p\n" + format_sample_rows("  {y}.0  \t  {p}.0  "),
    "aligned under a plain header": "y p\n" + format_sample_rows("  {y}    {p}"),
    "a comment for a header": "# y,p\n" + format_sample_rows("{y},{p}"),
    "a comment with spaces": "# run 7\n# y p\n" + format_sample_rows("{y} {p}"),
    "a comment with tabs": "#y\tp\n" + format_sample_rows("{y}\t{p}"),
    "a comment above the header": "# y,p\np,y\n" + format_sample_rows("{p},{y}"),
    "comments below": "y,p\n# in metres\n" + format_sample_rows('{y},{p}\n# a, b\n#note\n# 5" or, "6\n#9,9'),
    "comments between spaces": "# y p\n" + format_sample_rows("{y} {p}\n# y p\n# 9\n#9 9 9"),
    "comments among keys": "g,y,p\n" + format_sample_rows("#{i},{y},{p}\n# a, b, c"),
    "a column named #": "#,y,p\n" + format_sample_rows("{i},{y},{p}"),
    "trailing delimiter in rows": "y,p\n" + format_sample_rows("{y},{p},"),
    "two trailing delimiters": "y;p\n" + format_sample_rows("{y};{p};;"),
    "trailing delimiter in quoted rows": '"y","p"\n' + format_sample_rows('"{y}","{p}",'),
    "trailing delimiter in the header": "y,p,\n" + format_sample_rows("{y},{p}"),
    "any bytes in other columns": ("y,x,p\n" + format_sample_rows("{y},\x81\xff\0\xfe,{p}")).encode("latin-1"),
    "unpaired surrogate": ("y,x,p\n" + format_sample_rows("{y},\ud83d,{p}")).encode("utf-16", "surrogatepass"),
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_is_detected(score_text, content):
    actual = score_text(content)
    assert (actual.n, actual.get("mse")) == (4, 0.25)


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"fmt": "%12.3f", "footer": "the end"}])
def test_numpy_savetxt_output_is_read(score_text, options):
    buffer = io.StringIO()
    np.savetxt(buffer, [[1, 1], [2, 2], [3, 3], [4, 5]], header=options.get("delimiter", " ").join("yp"), **options)
    assert score_text(buffer.getvalue()).get("mse") == 0.25


def test_names_option_declares_numeric_row_names(score_text):
    assert score_text("y\tp\n" + format_sample_rows("{i}0\t{y}\t{p}"), names=",y,p").get("mse") == 0.25


def test_backslash_escaped_quotes_are_parsed(score_text):
    keys = ['say "hi"', '5"', '"', 'a", b', 'back\\ and "quote"', 'two\n"lines"']
    escaped_keys = ['"' + key.replace("\\", "\\\\").replace('"', '\\"') + '"' for key in keys]
    actual = score_text("g,y,p\n" + "".join(f"{key},1,2\n" for key in escaped_keys), by="g")
    assert get_group_counts(actual) == dict.fromkeys(keys, 1)
    actual = score_text('g,y,p\n"C:\\dir\\",1,2\n"a\\""b",1,2\n', by="g")
    assert get_group_counts(actual) == {"C:\\dir\\": 1, 'a\\"b': 1}


def test_line_in_other_encoding_does_not_affect_other_lines(score_text):
    content = b"g,y,p,x\n" + "Zürich,1,1,\n".encode() * 3 + "Zürich,1,1,".encode() + b"\xe8\n"
    content += "Genève,1,1,\n".encode("cp1252")
    assert get_group_counts(score_text(content, by="g")) == {"Zürich": 4, "Genève": 1}


@pytest.mark.parametrize("split_bytes", [64, 1 << 20])
@pytest.mark.parametrize("key", ["Zürich\rNord", "São Paulo", "“Genève” €", "Reykjavík"])
def test_late_windows_1252_field_is_decoded(tmp_path, key, split_bytes):
    content = "g,y,p\n" + "a,1,1\n" * 100 + f'"{key}",1,1\n'
    actual = score_in_splits(tmp_path / "a", content.encode("cp1252"), split_bytes, by="g")
    assert get_group_counts(actual) == {"a": 100, key: 1}


def test_bytes_that_windows_1252_lacks_are_latin_1(score_text):
    assert score_text(b"g,y,p\n\x81\xe9,1,1\n", by="g").keys() == ["\x81é"]


def test_equivalent_unicode_keys_form_one_group(score_text):
    assert score_text("y,p,g\n1,1,é a\n1,1,e\u0301\u00a0a\n1,1, é a \n1,1,é a\0\n", by="g").keys() == ["é a"]


def test_keys_resembling_numbers_or_nulls_remain_strings(score_text):
    actual = score_text("y,p,g\n1,1,007\n1,1,7\n1,1,NA\n1,1,\n", by="g")
    assert get_group_counts(actual) == {"007": 1, "7": 1, "NA": 1, None: 1}
    assert score_text("y,p\n1,1\n1,3\n", by="y")["1"].get("mse") == 2


def test_file_with_30000_columns_is_read(tmp_path):
    feature_names = ",".join(f"feature_{i}" for i in range(30_000))
    path = write_file(tmp_path / "wide.csv", f"{feature_names},y,p\n" + ("0," * 30_000 + "1,3\n") * 3)
    assert ss.score_files(path, "y", "p").get("mse") == 4

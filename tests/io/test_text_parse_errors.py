"""Malformed or ambiguous text files raise an error that names the location."""

import gzip

import pytest
from support.cli import write_file

import streamscore as ss

MALFORMED_FILES = [
    ("y,p\n1,1\n2,2\n3,4,5\n4,5\n", "line 4: the row has 3 fields, but the header has 2"),
    ("T\ny,p\n1,1\n\n,\n2\n", "line 6: the row has 1 field,"),
    ('y,p,t\n1,1,"a\nb"\n2,oops,c\n', r"line 4, column 'p': the value is text, not a number \('oops'\)"),
    ("y,p\n1,1\ny,p\n", "line 3, column 'y': the value is text"),
    ("y,p\n1,1\n1,1\n-inf,2\n", "line 4, column 'y': the value is infinite"),
    ("y,p\n1,1\n1,1e200\n", "line 3, column 'p': .* overflow"),
    ('y,p,t\n1,1,a\n2,2,"b\n3,3,c\n', "line 3: a quote is opened and never closed"),
    ('y,p,t\n1,1,a\n2,2,"b\n3,3,"c"\n4,4,d\n', "line 3: a quote is opened and never closed"),
    ('y,p\n1,1\n"1,234",2\n', "line 3, column 'y': .*'1,234' is ambiguous: pass --decimal"),
    ("y;p\n1,5;1\n1.234;2\n", "line 3, column 'y': .*'1.234' is ambiguous"),
    ("y;p\n987;1\n1.234;2\n", "line 3, column 'y': .*'1.234' is ambiguous"),
    ("g,y,p\na,1,1\nb,2,2\nTotal,3,3\n\n", "line 4: the row is a total"),
    ("y;p\n1,5;1\n2.5;2\n", "line 3, column 'y': .* decimal separator"),
    ("Title\ny,prediction,g\n1,2,3\n", "there is no column 'p'; the columns are 'y', 'prediction', 'g'"),
    ("y,p,p\n1,2,3\n", "2 columns are named 'p'"),
    ("y,p\n1,5,2\n2,5,3\n", "line 2: the row has 3 fields.* needs quotes"),
    ("y\tp\n1\t5\t2\n2\t5\t3\n", "line 2: the row has 3 fields.* --names"),
    ("g\ty\tp\na\t5\t2\t1\n", "line 2: the row has 4 fields"),
    ("g,y,p\na,1,5,2\n", "line 2: the row has 4 fields"),
    ("g,y,p\nParis, France,1,2\n", "line 2: the row has 4 fields"),
    ("y\tp\nr1\t1\t1\n2\t2\n", "line 3: .* the first row has a name"),
    ("y\tp\n1\t1\nr2\t2\t2\n", "line 3: the row has 3 fields"),
    (b"\x93NUMPY\x01\x00v\x00{'descr': '<f8'}", "NumPy array; in Python, read it with numpy.load"),
    (b"CDF\x01" + bytes(50), "NetCDF or HDF5; .*xarray.open_dataset"),
    (b"\x89HDF\r\n\x1a\n" + bytes(50), "NetCDF or HDF5; .*xarray.open_dataset"),
    ("y,p,t\n1,1,a\n1,5,2,\n", "line 3: the row has 4 fields"),
    ("y,p\n1,1,\n1,5,2\n", "line 3: the row has 3 fields"),
    ("y,p\n1,1,\n2,2\n", "line 3: .* the first row ends with a delimiter"),
    ('"y" "p"\n"1" 1 1\n2 2\n', "line 3: .* the first row has a name"),
    ("g,y,p\n#1,1,1\n#2,2\n", "line 3: the row has 2 fields"),
    ("g,y,p\n#1,1,1\n#2,2,oops\n", "line 3, column 'p': the value is text"),
    ("y,p\n1,1\n#DIV/0!,2\n", "line 3, column 'y': the value is text"),
    ("y,p\n# a comment\n#N/A,2\n", "line 3, column 'y': the value is missing"),
    ("y,p\n1,\n2,oops\n3\n", "line 2, column 'p': the value is missing"),
    ("y,p\n1,oops\noops,1\n3\n", "line 2, column 'p': the value is text"),
    ('y,p,t\r1,1,"a\rb"\r\r2,oops,c\r', "line 5, column 'p'"),
    ("y\tp\n900\t1\n1.200\t2\n", "line 3, column 'y': .*'1.200' is ambiguous"),
    ("y|p\n1.234|1\n1.200|2\n900|3\n", "line 2, column 'y': .*'1.234' is ambiguous"),
    ('# log\n{"y":1,"p":1}\n', "JSON from line 2 on"),
    ('y,p\n#,"\n1,2\n#,"\n', "line 2, column 'y': the value is text"),
    ('{"y":1,"p":null}\n{"y":1,"p":"2"}\n', "line 1, column 'p': the value is missing"),
    ("y,p\n", "has no rows"),
    ("", "has no rows"),
    (gzip.compress(b"y,p,g\n" + b"1,2,a\n" * 50)[:-9], "cannot be read to its end"),
    (b"PK\x03\x04" + bytes(50), "workbook.*Save As"),
    ('{"y":1,"p":1}\n\n{"y":1,"p":"two"}\n', "line 3, column 'p': the value is text"),
    ('{"y":1,"p":1}\n{"y":1,"p":', "line 2: the line is not a valid JSON object"),
    ('{"y":1,"p":1}\n{"y":1}\n', "line 2, column 'p': the value is missing"),
    ('[\n {"y":1,"p":1},{"y":1,"p":"x"}]', "record 2, column 'p': the value is text"),
    ('[{"y":1,"p":1},\n{"y":2,"p":1}', "not a valid JSON array .*line 2"),
    ('[{"y":1,"p":1}]\n[{"y":2,"p":1}]', "not a valid JSON array"),
    ('[{"y":1,"p":1} {"y":2,"p":1}]', "not a valid JSON array"),
    ('{"y":1,"p":1}\n{"y":1,"p":"1,234"}', "line 2, column 'p': the value '1,234' needs --decimal"),
    ('{"y":1,"p":1}\n{"y":1,"p":true}', "line 2, column 'p': the value is a boolean, not a number"),
    ('{"y":1,"p":1}\n{"y":1,"p":2,"p":5}', "line 2, column 'p': the record has more than one field"),
    ('{"y":1,"p":1}\n{"y":1,"p":2,"\\u0070":5}', "line 2, column 'p': the record has more than one field"),
    ('{"y":1,"p":1}\n{"y":1,"P":2}', "line 2, column 'p': .* another letter case"),
    ('{"y":1,"P":1}\n' * 2000 + '{"y":1,"p":2,"P":5}', "line 2001, column 'P': the record has more than one field"),
]


@pytest.mark.parametrize(("content", "message"), MALFORMED_FILES, ids=lambda value: repr(value)[:50])
def test_parse_error_names_location(score_text, content, message):
    with pytest.raises(ss.BadFile, match=f"data.csv.*{message}"):
        score_text(content)


@pytest.mark.parametrize("prefix", ["", "y,p\n1,1\n", 'y,p\n1,"'])
def test_oversized_line_raises(tmp_path, prefix):
    with pytest.raises(ss.BadFile, match=r"line \d: .*(longer than 16 MiB|never closed)"):
        ss.score_files(write_file(tmp_path / "data.csv", prefix + "9" * (40 << 20)), "y", "p")

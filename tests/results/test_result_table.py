import csv
import html.parser
import io
import json

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from markdown_it import MarkdownIt
from support.cli import COLUMN_OPTIONS, run_cli, write_file
from support.oracle import P, Y

import streamscore as ss
from streamscore.cli import tables


def make_scores():
    grouped = ss.Grouped(["mse", "r2"], by=["shop", "n"], missing="skip")
    keys = [("10", 2**62 + 1)] * 2 + [("9", None)] * 2
    grouped.update_many(keys, {"old": Y, "new": Y}, {"old": P, "new": [*Y[:3], None]})
    return grouped


EXPECTED_ROWS = [
    ("9", None, "old", 2, 0, 0.5, -1),
    ("9", None, "new", 1, 1, 0, None),
    ("10", 2**62 + 1, "old", 2, 0, 0, 1),
    ("10", 2**62 + 1, "new", 2, 0, 0, 1),
]


def test_table_exposes_columns_and_undefined_reasons():
    table = make_scores().table()
    assert table.columns == ("shop", "key_n", "pred", "n", "skipped", "mse", "r2")
    assert (len(table), table.why("r2", 1), table.why("r2", 0)) == (4, "the target is constant", None)
    assert table.take(np.array([3, 1])).why("r2", -1) == "the target is constant"
    with pytest.raises(KeyError, match="the columns are"):
        table["mae"]


def test_table_converts_to_polars_arrow_duckdb_and_pandas():
    table = make_scores().table()
    frame = table.to_pandas()
    assert table.to_polars().rows() == EXPECTED_ROWS
    assert [tuple(row.values()) for row in pa.table(table).to_pylist()] == EXPECTED_ROWS
    assert duckdb.connect().register("scores", table).sql("FROM scores").fetchall() == EXPECTED_ROWS
    assert [tuple(row) for row in frame.astype(object).where(frame.notna(), None).to_numpy()] == EXPECTED_ROWS


@pytest.mark.parametrize("scorer", [ss.Accumulator("mse"), ss.Rolling("mse", 9), ss.Fading("mse", 1e18)], ids=type)
def test_ungrouped_scorers_return_single_row_table(scorer):
    assert scorer.table().why("mse") == "there are no rows"
    scorer.update_many(Y, P)
    assert list(scorer.table()) == [{"output": 0, "n": 4, "skipped": 0, "mse": 0.25}]
    assert str(scorer.table()) == "n   mse\n4  0.25"


def test_empty_grouped_scorer_returns_empty_table():
    table = ss.Grouped("mse", by="shop").table()
    assert (str(table), table.to_polars().shape, list(table)) == ("shop  n  mse", (0, 5), [])


def test_keys_are_escaped_in_html_and_terminal_output():
    key = "<script>alert(1)</script>\x1b[2J"
    table = ss.score({"y": [1], "p": [2], "<b>": [key]}, "y", "p", by="<b>").table()
    parser, tags, texts = html.parser.HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(table._repr_html_())
    assert tags == {"div", "table", "thead", "tbody", "tr", "th", "td"}
    assert {"<b>", "<script>alert(1)</script>\\x1b[2J"} <= set(texts)
    assert "\x1b" not in str(table)


def test_large_table_is_truncated_in_str_but_not_in_cli(tmp_path):
    path = write_file(tmp_path / "a.csv", "y,p,g\n" + "".join(f"0,{i},{i}\n" for i in range(20_000)))
    assert len(str(ss.score(path, "y", "p", by="g").table()).splitlines()) == 23
    lines = run_cli("score", path, *COLUMN_OPTIONS, "--by", "g", "--metrics", "mae").splitlines()
    assert [line.split() for line in lines[1:]] == [[str(i), "p", "1", str(i)] for i in range(20_000)]


@pytest.mark.parametrize("key", ["a\r=1+1", "a\n=1+1", 'a";=1+1', "a\t=1"])
def test_csv_output_quotes_keys_containing_separators(key, tmp_path):
    grouped = ss.Grouped("mae")
    grouped.update(key, 1, 2)
    grouped.save(tmp_path / "a.json")
    output = run_cli("merge", tmp_path / "a.json", "--format", "csv")
    assert [row[0] for row in csv.reader(io.StringIO(output, newline=""))] == ["key", key]


@pytest.mark.parametrize("row_count", [50, 9000])
@pytest.mark.parametrize("special_value", [np.nan, np.inf, -np.inf])
def test_csv_and_json_output_round_trip_exactly(row_count, special_value, capsys):
    values = np.random.default_rng(0).integers(0, 0x7FF << 52, (2, row_count)).view(float) * [[1], [-1]]
    values[0, :3] = special_value, 0, 100
    keys = np.array([None, *(f"k{i}" for i in range(1, row_count - 2)), "=1", 'é"%s,'], object)
    table = ss.Table({"n": np.arange(row_count) + 2**60, "a": values[0], "%b": values[1]}, {"%g": keys})
    tables.write_table("csv", table)
    header, *lines = csv.reader(io.StringIO(capsys.readouterr().out))
    assert (header, lines[0][2]) == (["%g", "n", "a", "%b"], "" if np.isnan(special_value) else str(special_value))
    assert [line[0] for line in lines] == ["", *keys[1:-2], "'=1", keys[-1]]
    assert [int(line[1]) for line in lines] == table["n"].tolist()
    np.testing.assert_array_equal([[float(field or "nan") for field in line[2:]] for line in lines], values.T)
    tables.write_table("json", table)
    expected = [{"group": {"%g": row.pop("%g")}, **row} for row in table]
    expected[0]["a"] = None if np.isnan(special_value) else str(special_value)
    assert json.loads(capsys.readouterr().out) == expected


def test_keys_are_escaped_in_markdown(tmp_path):
    keys = ["a|b", "*a*", "_a_", "<b>x", "[a](b)", "`a``", "@team", "#1", "a\\", "&amp;", "www.example.com", "-1.5"]
    scores = ss.score({"y": [0] * 12, "p": range(12), "<g>": keys}, "y", "p", by="<g>", metrics=["mae", "r2"])
    scores.save(tmp_path / "a.json")
    output = run_cli("merge", tmp_path / "a.json", "--format", "markdown", "--sort", "mae")
    cells = [token.children for token in MarkdownIt().enable("table").parse(output) if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text", "code_inline"}
    rows = np.reshape(["".join(child.content for child in cell) for cell in cells], (-1, 6)).tolist()
    assert rows[0] == ["<g>", "pred", "n", "mae", "r2", "why undefined"]
    assert [(row[0], row[3]) for row in rows[:0:-1]] == [(key, str(i)) for i, key in enumerate(keys)]
    assert all(f"`{key}`" in output for key in ("@team", "#1", "www.example.com"))

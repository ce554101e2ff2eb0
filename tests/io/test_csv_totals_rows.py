"""A totals row is rejected, skipped or kept by option; a data row that only has such a label is scored."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from support.cli import COLUMN_OPTIONS, get_cli_error, start_cli_process, write_file
from support.text_samples import format_sample_rows, get_group_counts, score_in_splits

import streamscore as ss

CSV_TEXT = "g;y;p\n" + format_sample_rows("row {i};{y};{p}")
# In these files, `!` marks the start of each totals row.
MARKED_FILES = {
    "repeated label": "r,s,y,p\nEU,a,10,11\nEU,b,20,22\nUS,c,5,6\n!Total,Total,35,39\n",
    "subtotals": "r,s,y,p\nEU,a,10,11\nEU,b,20,22\n!EU,Subtotal,30,33\nUS,c,5,6\n!US,Subtotal,5,6\n",
    "nested": "g,y,p\na,1,2\nb,2,3\n!A Total,3,5\nc,4,4\n!B Total,4,4\n!EU Total,7,9\n"
    "d,5,1\n!C Total,5,1\ne,6,2\n!D Total,6,2\n!US Total,11,3\n!Grand Total,18,12\n",
    "first": CSV_TEXT.replace("p\n", "p\n!Total;10;11\n"),
    "first, with subtotals": "g,y,p\n!Total,12,15\na,1,2\nb,2,3\n!Subtotal,3,5\nc,4,4\nd,5,6\n!Subtotal,9,10\n",
    "no label": CSV_TEXT + "!;10;11\n",
    "no label column": "y,p\n1.5,2\n2,3\n4,4\n!7.5,9\n",
    "average": CSV_TEXT + "!Average;2,5;2,75\n",
    "total and rounded average": CSV_TEXT + "!Total;10;11\n!Average;2,5;2,8\n",
    "pandas margins": CSV_TEXT + "!All;2,5;2,75\n",
    "mixed signs": "g;y;p\na;-1;-1\nb;3;3\n!All;2;2\n",
    "rounded": "g,y,p\na,1.23,1.1\nb,2.34,2.2\nc,0.51,0.5\n!Total,4.09,3.9\n",
    "rounded to nearly zero": "g,y,p\na,5.016,1.101\nb,-5,2.2\n!Total,0.02,3.30\n",
    "own forecast for the total": "g,y,p\na,10,11\nb,20,22\n!Total,30,41\n",
    "company and total": "g,y,p\nShell,3,4\nTotal,7,9\nBP,5,5\n!Total,15,18\n",
    "company among subtotals": "g,y,p\nTotal,7,9\nBP,5,5\n!Subtotal,12,14\nEni,1,2\nTotal,8,8\n!Subtotal,9,10\n",
    "zero subtotal": "g,y,p\na,1,2\nb,2,3\n!Sum,3,5\nc,0,0\n!Sum,0,0\n",
    "thousands separators": 'g,y,p\na,600,700\nb,"1,400",900\nc,"1,000.5",1\n!Total,"3,000.5","1,601"\n',
}


def remove_marked_rows(marked):
    return "".join(line for line in marked.splitlines(keepends=True) if not line.startswith("!"))


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Totaal", "Totale", "All", "Gesamt", "合計", "Whole firm"])
@pytest.mark.parametrize("footer", ["", "\n;;\n", "Source: own;;\n"])
def test_trailing_totals_row_raises(score_text, label, footer):
    with pytest.raises(ss.BadFile, match=r"line 6: the row is a total.*--totals skip.*--totals keep"):
        score_text(f"{CSV_TEXT}{label};10;11\n{footer}", missing="skip")


@pytest.mark.parametrize("marked", MARKED_FILES.values(), ids=MARKED_FILES)
def test_error_names_first_totals_row(score_text, marked):
    line = marked[: marked.index("!")].count("\n") + 1
    with pytest.raises(ss.BadFile, match=f"line {line}: the row is a total"):
        score_text(marked.replace("!", ""))


@pytest.mark.parametrize("split_bytes", [16, 1000])
@pytest.mark.parametrize("marked", MARKED_FILES.values(), ids=MARKED_FILES)
def test_skip_omits_exactly_the_totals_rows(tmp_path, score_text, marked, split_bytes):
    actual = score_in_splits(tmp_path / "a", marked.replace("!", ""), split_bytes, totals="skip")
    expected = score_text(remove_marked_rows(marked), totals="keep")
    assert (actual.n, actual.skipped, actual.get("mse")) == (expected.n, 0, pytest.approx(expected.get("mse")))


def test_keep_scores_totals_rows(score_text):
    assert score_text(CSV_TEXT + "Total;10;11\n", totals="keep").n == 5


@pytest.mark.parametrize("totals", [None, "skip"])
@pytest.mark.parametrize(
    "content",
    [
        "quality,y,p\nGood,10,12\nPoor,5,6\nAverage,7,8\n",
        "g,y,p\nmin,1,1\nmax,2,2\nmean,3,3\n",
        "g,y,p\nMission,10,11\nSoMa,90,80\nMarina,20,22\n",
        "g,y,p\nTotal,20,22\nShell,10,11\nBP,30,33\n",
        "g;y;p\n" + "sum;1;1\n" * 9,
        "g;y;p\n" + "mean;1;1\n" * 500,
        "g;y;p\n" + "a;1;1\nTotal;1;1\n" + "a;1;1\nTotal;5;4\n" * 3,
        "g;y;p\nTotal;1;1\n",
        "y;p\n0;0\n20;20\n0;0\n20;20\n",
        "g;y;p\na;1;1\nb;2;2\nc;3;3\n",
        "g;y;p\n" + format_sample_rows("{i};0;0") + "Total;0;0\n",
        CSV_TEXT + "All;3;4\n",
        CSV_TEXT + "Total;7;7\n",
        "y;p;note\n1;1;\n2;2;\n3;3;\n6;6;\n",
    ],
    ids=lambda content: content[:40],
)
def test_data_resembling_totals_is_scored(score_text, content, totals):
    assert score_text(content, totals=totals).n == content.count("\n") - 1


def create_report(group_size, mean):
    """Return 3,000 random rows, and their CSV text with a subtotal after each group and a grand total."""
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(mean, 10, (3000, 2)).round(2), columns=["y", "p"])
    rows = rows.assign(w=generator.integers(1, 4, 3000), shop=np.arange(3000), year=2020 + np.arange(3000) % 3)
    blocks = []
    for _, group in rows.groupby(rows.index // group_size):
        blocks += [group.astype(object), group[["y", "p"]].sum().to_frame().T.assign(shop="Subtotal", year="all years")]
    blocks.append(rows[["y", "p"]].sum().to_frame().T.assign(shop="Total"))
    return rows, pd.concat(blocks).to_csv(index=False).encode()


@pytest.mark.parametrize("mean", [0, 100])
@pytest.mark.parametrize("group_size", [7, 1100])
def test_subtotals_across_splits_raise(tmp_path, group_size, mean):
    with pytest.raises(ss.BadFile, match="the row is a total"):
        score_in_splits(tmp_path / "a", create_report(group_size, mean)[1], 9000, missing="skip")


@pytest.mark.parametrize("encode", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(("group_size", "mean"), [(7, 0), (1100, 100)])
def test_skip_with_weights_and_filter_matches_pandas(tmp_path, encode, group_size, mean):
    rows, content = create_report(group_size, mean)
    actual = score_in_splits(tmp_path / "a", encode(content), 9000, totals="skip", weight="w", where="year>2020")
    rows = rows[rows.year > 2020]
    expected = np.average((rows.y - rows.p).abs(), weights=rows.w)
    assert (actual.n, actual.get("mae")) == (len(rows), pytest.approx(expected, rel=1e-12))


def test_skip_applies_to_both_sides_of_join(tmp_path):
    predictions = write_file(tmp_path / "p.csv", "id,p\na,11\nb,22\nSubtotal,33\nc,6\nSubtotal,6\n")
    labels = write_file(tmp_path / "y.csv", "id,y\nc,5\nb,20\na,12\nTotal,37\n")
    actual = ss.score_files(predictions, "y", "p", labels=labels, on="id", totals="skip")
    assert (actual.n, actual.get("mae")) == (3, pytest.approx(4 / 3))


@pytest.mark.parametrize("totals", [None, "skip"])
def test_frequent_key_named_total_is_scored(tmp_path, totals):
    rows = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (3000, 2)), columns=["y", "p"])
    content = rows.assign(g=["Shell", "BP", "Total"] * 1000).to_csv(index=False)
    actual = score_in_splits(tmp_path / "a", content, 9000, by="g", totals=totals)
    assert get_group_counts(actual) == {"BP": 1000, "Shell": 1000, "Total": 1000}


def test_totals_row_is_detected_in_stdin_and_live_mode(tmp_path):
    content = CSV_TEXT + "Total;10;11\n"
    assert b"line 6: the row is" in start_cli_process("score", "-", *COLUMN_OPTIONS).communicate(content.encode())[1]
    path = write_file(tmp_path / "a.csv", content)
    assert "line 6: the row is" in get_cli_error("score", path, *COLUMN_OPTIONS, "--every", 9)


def test_skip_reads_stdin():
    process = start_cli_process("score", "-", *COLUMN_OPTIONS, "--totals", "skip", "--format", "json")
    assert json.loads(process.communicate(create_report(7, 100)[1])[0])[0]["n"] == 3000


def test_invalid_totals_option_raises(score_text):
    with pytest.raises(ValueError, match='totals must be "skip" or "keep"'):
        score_text(CSV_TEXT, totals="drop")

"""Writes a table as GitHub Flavored Markdown."""

import re
from collections.abc import Iterable, Iterator

from streamscore._results.table import Table, get_header, iter_cell_blocks
from streamscore._results.text_formatting import escape_unprintable

# Matches words, numbers and dates. Other text could be markup, a link or a mention, so it becomes a code span.
_PLAIN = re.compile(r"([^\W_]+([ _-][^\W_]+)*( \(\w+\))?)?|-?\d[\d .:+-]*")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|\b_|_\b")


def iter_markdown_lines(table: Table, with_header: bool = True, with_notes: bool = True) -> Iterator[str]:
    """Yield the Markdown text, one block of rows at a time. `with_notes` also controls the undefined reasons."""
    header, is_numeric = get_header(table, with_reasons=with_notes)
    if with_header:
        yield _format_row([_format_literal(escape_unprintable(name)) for name in header])
        yield _format_row(["--:" if is_right_aligned else ":--" for is_right_aligned in is_numeric])
    for columns in iter_cell_blocks(table, header):
        for i, name in enumerate(header):
            if not is_numeric[i]:
                columns[i] = list(map(_format_literal if name in table.columns else escape_markup, columns[i]))
        yield "".join(map(_format_row, zip(*columns, strict=True)))
    if table.notes and with_notes:
        yield "\n" + "".join(f"{escape_markup(escape_unprintable(note))}\n" for note in table.notes)


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def escape_markup(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _format_literal(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    fence = max(re.findall("`+", text), key=len, default="") + "`"
    padding = " " if "`" in text else ""
    return fence + padding + text.replace("|", r"\|") + padding + fence

"""Prints successive tables as rows of one continuous table."""

import os
import sys

import numpy as np

from streamscore._results.table import Table, format_cells, get_header
from streamscore._results.text_formatting import ColumnAligner
from streamscore.cli import markdown, tables


class LivePrinter:
    def __init__(self, style: str) -> None:
        self.style = style
        self.has_printed_header = self.is_closed = False
        self._aligner = ColumnAligner(is_live=True)

    def close(self) -> None:
        """Discard all further output, and that of a write in progress: its reader may have stalled or exited."""
        self.is_closed = True
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), sys.stdout.fileno())

    def print_table(self, table: Table) -> None:
        if self.style == "csv":
            sys.stdout.writelines(tables.iter_csv_lines(table, not self.has_printed_header))
        elif self.style == "json":
            sys.stdout.writelines("\n".join(block) + "\n" for block in tables.iter_json_blocks(table))
        elif self.style == "markdown":
            sys.stdout.writelines(markdown.iter_markdown_lines(table, not self.has_printed_header, with_notes=False))
        else:
            header, is_numeric = get_header(table, with_reasons=False)
            columns = format_cells(table, np.arange(len(table)), header)
            sys.stdout.write(self._aligner.format_block(header, is_numeric, columns))
        self.has_printed_header = True
        sys.stdout.flush()

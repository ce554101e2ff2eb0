"""The result table returned by every scorer, and the functions that format its cells."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from streamscore._conversion.arrays import Array, Integers, to_arrow
from streamscore._results.text_formatting import ColumnAligner, escape_unprintable, format_keys, format_numbers

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    from streamscore._groupby.key_labels import KeyLabels

Column: TypeAlias = "Array | KeyLabels"
Reasons = Callable[[Integers], list[str]]  # maps row indices to the reasons that a column is undefined there
_BLOCK_ROWS = 8192  # rows converted to Python objects at a time
_MAX_DISPLAY_ROWS = 60


class Table:
    """Named columns of equal length, with a reason for each undefined value.

    >>> from streamscore import Grouped
    >>> scores = Grouped(["mse", "r2"], by="shop")
    >>> scores.update_many(["a", "a", "b"], [1, 2, 3], [1, 3, 3])
    >>> scores.table()
    shop  n  mse         r2  why undefined
    a     2  0.5         -1
    b     1    0  undefined  r2: the target is constant
    >>> scores.table()["mse"], scores.table().why("r2", 1)
    (array([0.5, 0. ]), 'the target is constant')
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        keys: Mapping[str, Column] | None = None,
        reasons: Mapping[str, Reasons] | None = None,
        hidden_columns: Collection[str] = (),
        notes: Sequence[str] = (),
        formats: Mapping[str, str] | None = None,
    ) -> None:
        """Create a table of `keys` followed by `columns`.

        `hidden_columns` are omitted from the display, and `notes` are printed below it. `formats` maps column names to
        printf-style display formats.
        """
        self.keys: dict[str, str] = {}  # key name -> column name, which is prefixed on a collision
        for key in keys or {}:
            name = key
            while name in columns or name in self.keys.values():
                name = f"key_{name}"
            self.keys[key] = name
        self._columns = {self.keys[key]: column for key, column in (keys or {}).items()} | dict(columns)
        self._reasons, self._formats = dict(reasons or {}), dict(formats or {})
        self.hidden_columns, self.notes = hidden_columns, tuple(notes)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, name: str) -> Any:
        """Return column `name`: a numeric array with NaN where undefined, or a list of keys or names."""
        column = self._get_column(name)
        return column.copy() if isinstance(column, np.ndarray) and self.is_numeric_column(name) else column.tolist()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each row as a dict."""
        for _, block in iter_column_blocks(self):
            rows = zip(*(column.tolist() for column in block.values()), strict=True)
            yield from (dict(zip(block, row, strict=True)) for row in rows)

    def _get_column(self, name: str) -> Column:
        if name not in self._columns:
            raise KeyError(f"there is no column {name!r}; the columns are {list(self._columns)}")
        return self._columns[name]

    def is_numeric_column(self, name: str) -> bool:
        """Return whether column `name` contains counts or metric values, as opposed to keys or names."""
        column = self._columns[name]
        return isinstance(column, np.ndarray) and column.dtype.kind in "if"

    def why(self, name: str, row: int = 0) -> str | None:
        """Return the reason that column `name` is undefined at `row`, or None if it is defined."""
        column, rows = self._get_column(name), np.array([range(len(self))[row]])
        return self._reasons[name](rows)[0] if name in self._reasons and np.isnan(np.asarray(column)[row]) else None

    def take(self, rows: Integers) -> "Table":
        """Return a table of `rows`, in the given order."""
        columns = {name: column[rows] for name, column in self._columns.items()}
        keys = {key: columns.pop(name) for key, name in self.keys.items()}
        reasons = {name: _remap_reasons(reason, rows) for name, reason in self._reasons.items()}
        return Table(columns, keys, reasons, self.hidden_columns, self.notes, self._formats)

    def with_columns(self, columns: Mapping[str, Column], order: Sequence[str] | None = None) -> "Table":
        """Return a table with `columns` added or replaced. `order` selects and orders the non-key columns."""
        merged = dict(self._columns)
        keys = {key: merged.pop(name) for key, name in self.keys.items()}
        merged.update(columns)
        selected = {name: merged[name] for name in order or merged}
        reasons = {name: reason for name, reason in self._reasons.items() if name in selected}
        return Table(selected, keys, reasons, self.hidden_columns, self.notes, self._formats)

    def to_arrow(self) -> "pa.Table":
        """Convert to an Arrow table, with null for undefined values."""
        import pyarrow as pa

        return pa.Table.from_arrays(list(map(_to_arrow_column, self._columns.values())), list(self._columns))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        table = self.to_arrow()
        frame = table.to_pandas()
        for name in self.keys.values():
            if table[name].type == "int64" and table[name].null_count:  # float64 would lose precision
                frame[name] = pd.array(self[name], "Int64")
        return frame

    def to_polars(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(self.to_arrow())

    def _select_preview(self) -> tuple[Integers, list[str]]:
        """Return the row indices and the notes that `repr` displays."""
        if len(self) <= _MAX_DISPLAY_ROWS:
            return np.arange(len(self)), list(self.notes)
        head_and_tail = np.r_[:10, len(self) - 10 : len(self)]
        return head_and_tail, [f"The first 10 and the last 10 of {len(self):,} rows.", *self.notes]

    def __repr__(self) -> str:
        header, is_numeric = get_header(self)
        rows, notes = self._select_preview()
        lines = ColumnAligner().format_block(header, is_numeric, format_cells(self, rows, header))
        return "\n".join([lines, *map(escape_unprintable, notes)]).rstrip("\n")

    def _repr_html_(self) -> str:
        from html import escape

        header, is_numeric = get_header(self)
        rows, notes = self._select_preview()

        def render_row(tag: str, cells: Sequence[str]) -> str:
            alignments = ("right" if is_right_aligned else "left" for is_right_aligned in is_numeric)
            pairs = zip(alignments, map(escape, cells), strict=True)
            return f"<tr>{''.join(f'<{tag} align={alignment}>{cell}</{tag}>' for alignment, cell in pairs)}</tr>"

        body = "".join(render_row("td", row) for row in zip(*format_cells(self, rows, header), strict=True))
        footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
        # The classes keep MathJax from reading a key between dollar signs as a formula.
        table = f"<table><thead>{render_row('th', header)}</thead><tbody>{body}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{footer}</div>'


def rename_columns(table: Table, names: Mapping[str, str]) -> Table:
    """Return a table with non-key columns renamed by the mapping `names`."""
    keys = {key: table._columns[name] for key, name in table.keys.items()}
    columns = {names.get(name, name): table._columns[name] for name in table.columns[len(keys) :]}
    reasons = {names.get(name, name): reason for name, reason in table._reasons.items()}
    formats = {names.get(name, name): number_format for name, number_format in table._formats.items()}
    return Table(columns, keys, reasons, table.hidden_columns, table.notes, formats)


def replace_keys(table: Table, keys: Mapping[str, Column]) -> Table:
    """Return a table with `keys` in place of the key columns of `table`."""
    columns = {name: table._columns[name] for name in table.columns[len(table.keys) :]}
    return Table(columns, keys, table._reasons, table.hidden_columns, table.notes, table._formats)


def get_reasons(table: Table, name: str, rows: Integers) -> list[str]:
    """Return the reason for each of `rows`, which must all be undefined in column `name`."""
    return table._reasons[name](rows) if name in table._reasons else ["it has no value"] * len(rows)


def has_time_buckets(table: Table) -> bool:
    """Return whether the key `time` holds time buckets, as opposed to the values of a key column of that name."""
    if "time" not in table.keys:
        return False
    from streamscore._groupby.time_axis import TimeKeyLabels

    return isinstance(table._columns[table.keys["time"]], TimeKeyLabels)


def find_rows_without_time(table: Table) -> Integers:
    """Return the rows of the null time bucket, which only counts the rows skipped for a missing timestamp."""
    if not has_time_buckets(table):
        return np.empty(0, np.int64)
    from streamscore._groupby.group_codes import NULL_KEY

    return np.flatnonzero(cast("KeyLabels", table._columns[table.keys["time"]]).codes == NULL_KEY)


def iter_column_blocks(table: Table) -> Iterator[tuple[int, dict[str, Column]]]:
    """Yield the row count and the columns of each block of up to `_BLOCK_ROWS` rows."""
    for start in range(0, len(table), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(table))
        yield stop - start, {name: column[start:stop] for name, column in table._columns.items()}


def get_header(table: Table, with_reasons: bool = True) -> tuple[list[str], list[bool]]:
    """Return the names of the displayed columns, and whether each is numeric.

    If `with_reasons` is true and a displayed value is undefined, the last column is "why undefined".
    """
    names = [name for name in table.columns if name not in table.hidden_columns]
    is_numeric = list(map(table.is_numeric_column, names))
    nullable_columns = (np.asarray(table._columns[name]) for name in names if name in table._reasons)
    if with_reasons and any(np.isnan(column).any() for column in nullable_columns):
        return [*names, "why undefined"], [*is_numeric, False]
    return names, is_numeric


def iter_cell_blocks(table: Table, header: Sequence[str]) -> Iterator[list[list[str]]]:
    """Yield `format_cells` for each block of up to `_BLOCK_ROWS` rows. An empty table has one empty block."""
    for start in range(0, max(len(table), 1), _BLOCK_ROWS):
        yield format_cells(table, np.arange(start, min(start + _BLOCK_ROWS, len(table))), header)


def format_cells(table: Table, rows: Integers, header: Sequence[str]) -> list[list[str]]:
    """Format `rows` as a list of strings per column of `header`, which comes from `get_header`."""
    names = [name for name in table.columns if name not in table.hidden_columns]
    columns = [format_column(table, name, rows) for name in names]
    return [*columns, _format_reasons(table, rows, names)] if len(header) > len(names) else columns


def format_column(table: Table, name: str, rows: Integers) -> list[str]:
    """Format `rows` of column `name` for display."""
    column = table._columns[name][rows]
    if table.is_numeric_column(name):
        return format_numbers(np.asarray(column), table._formats.get(name))
    return format_keys(column.tolist())


def _format_reasons(table: Table, rows: Integers, names: Sequence[str]) -> list[str]:
    """Return a text such as "mse, r2: there are no rows" for each of `rows`; empty if all of `names` are defined."""
    reasons_by_row: dict[int, dict[str, list[str]]] = {}
    for name in filter(table._reasons.__contains__, names):
        undefined = np.flatnonzero(np.isnan(np.asarray(table._columns[name])[rows]))
        for index, reason in zip(undefined.tolist(), table._reasons[name](rows[undefined]), strict=True):
            reasons_by_row.setdefault(index, {}).setdefault(reason, []).append(name)
    explanations = [""] * len(rows)
    for index, reasons in reasons_by_row.items():
        explanations[index] = "; ".join(f"{', '.join(names)}: {reason}" for reason, names in reasons.items())
    return explanations


def _remap_reasons(reasons: Reasons, rows: Integers) -> Reasons:
    return lambda indices: reasons(rows[indices])


def _to_arrow_column(column: Column) -> "pa.Array":
    import pyarrow as pa

    if not isinstance(column, np.ndarray):
        return column.to_arrow()
    if column.dtype.kind in "if":
        return to_arrow(column, np.isnan(column))
    return pa.array(column.tolist(), pa.bool_() if column.dtype == bool else None if len(column) else pa.string())

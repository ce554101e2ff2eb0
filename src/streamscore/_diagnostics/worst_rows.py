"""The rows with the largest weighted squared errors. Their order is total, so any split of the rows gives the same."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._conversion.arrays import Array, Floats, Integers
from streamscore._groupby.group_codes import encode_key_rows
from streamscore._groupby.key_axis import KeyAxis

MAX_WORST_ROWS = 1000
NO_PARTITION = -1


class WorstRows(NamedTuple):
    """Columns of up to `MAX_WORST_ROWS` rows, worst first. A row has either ids or a location."""

    squared_error_sum: float  # weighted, over all the rows
    magnitudes: Floats  # |error| · √weight
    y_true: Floats
    y_pred: Floats
    ids: Array  # objects, of shape (rows, id columns)
    files: Array  # objects: the name of the file, or "" for a table
    partitions: Integers
    lines: Integers  # the line number in a file, or the row index in a table or partition

    @classmethod
    def from_rows(
        cls,
        y_true: Floats,
        y_pred: Floats,
        magnitudes: Floats,
        take_ids: Callable[[Integers], Sequence[Any]],
        get_line_offset: Callable[[int], int],
    ) -> "WorstRows":
        threshold = np.partition(magnitudes, -MAX_WORST_ROWS)[-MAX_WORST_ROWS] if len(y_true) > MAX_WORST_ROWS else 0
        rows = np.flatnonzero(magnitudes >= threshold)
        rows = rows[_sort_rows(magnitudes[rows], lambda: take_ids(rows), [y_true[rows], y_pred[rows]])]
        id_columns = take_ids(rows)
        ids = np.empty((len(rows), len(id_columns)), object)
        for index, column in enumerate(id_columns):
            axis = KeyAxis()
            codes = encode_key_rows(axis.encode_rows(column))
            ids[:, index] = np.array(axis.decode_keys(codes.encoded_keys[:, 0]).tolist(), object)[codes.values]
        lines = (
            np.zeros(len(rows), np.int64) if id_columns else np.fromiter(map(get_line_offset, rows.tolist()), np.int64)
        )
        locations = np.full(len(rows), "", object), np.full(len(rows), NO_PARTITION), lines
        squared_error_sum = float(np.einsum("i,i", magnitudes, magnitudes))
        return cls(squared_error_sum, magnitudes[rows], y_true[rows], y_pred[rows], ids, *locations)

    def add_location(self, file: str | None, partition: int | None, first_line: int) -> "WorstRows":
        """Return the rows of one split, with its location in its source."""
        if self.ids.shape[1]:
            return self
        return self._replace(
            files=np.full(len(self.lines), file or "", object),
            partitions=np.full(len(self.lines), NO_PARTITION if partition is None else partition),
            lines=self.lines + first_line,
        )

    def merge(self, other: "WorstRows") -> "WorstRows":
        columns = [np.concatenate(pair) for pair in zip(self[1:], other[1:], strict=True)]
        magnitudes, y_true, y_pred, ids, files, partitions, lines = columns
        file_ranks = {file: rank for rank, file in enumerate(sorted(set(files)))}
        locations = [np.fromiter(map(file_ranks.get, files), np.int64), partitions, lines]
        rows = _sort_rows(magnitudes, functools.partial(list, ids.T), [y_true, y_pred, *locations])
        return WorstRows(self.squared_error_sum + other.squared_error_sum, *(column[rows] for column in columns))


def _sort_rows(magnitudes: Floats, get_ids: Callable[[], Sequence[Any]], tie_breakers: Sequence[Array]) -> Integers:
    """Return the first `MAX_WORST_ROWS` indices by descending magnitude, then by the ids and by `tie_breakers`."""
    order = np.argsort(-magnitudes, kind="stable")
    if not np.diff(magnitudes[order]).all():
        order = np.lexsort([-magnitudes, *map(_rank_ids, get_ids()), *tie_breakers][::-1])
    return order[:MAX_WORST_ROWS]


def _rank_ids(column: Any) -> Integers:
    axis = KeyAxis()
    codes = encode_key_rows(axis.encode_rows(column))
    order = axis.decode_keys(codes.encoded_keys[:, 0]).compute_sort_order(natural=True)
    return codes.gather_rows(order.argsort())

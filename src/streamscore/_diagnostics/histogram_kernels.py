# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, untyped-decorator, valid-type"
# cython: boundscheck=False, wraparound=False
"""The per-row loops of the diagnostics. Arrays must be contiguous."""

from collections.abc import Sequence

import cython
import numpy as np
from cython import Py_ssize_t, double, longlong, p_double, p_longlong, p_uchar, uchar
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import INT64_MAX
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._aggregates.row_kernels import evaluate_term
from cython.cimports.streamscore._aggregates.state_schema import StateSchema
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS
from cython.cimports.streamscore._groupby.hash_table import get_data_pointer

from streamscore._conversion.arrays import Floats, Integers, allocate_pooled_array

CELL_WIDTH = 4  # the sums in a cell, which one vector addition updates
PASS_ROWS = cython.declare(Py_ssize_t, 4096)  # whose values stay in the L2 cache while each table is updated in L1


@cython.cfunc
def get_doubles(array: Floats | None, min_size: Py_ssize_t) -> p_double:
    if array is None:
        return cython.NULL
    return cython.cast(p_double, get_data_pointer(array, cnp.NPY_DOUBLE, min_size))


def compute_terms(schema: StateSchema, label: str, y_true: Floats, y_pred: Floats) -> Floats:
    """Return the term `label` of `schema` for each row."""
    term_index: Py_ssize_t = [term.label for term in schema.terms].index(label)
    row_count: Py_ssize_t = len(y_true)
    result = allocate_pooled_array((row_count,), np.float64)
    y, p, out = get_doubles(y_true, row_count), get_doubles(y_pred, row_count), get_doubles(result, row_count)
    start: Py_ssize_t = 0
    with cython.nogil:
        while start < row_count:
            count: Py_ssize_t = min(row_count - start, BLOCK_ROWS)
            evaluate_term(schema.layout.terms + term_index, y + start, p + start, out + start, count)
            start += count
    return result


def add_to_tables(
    codes: uchar[:, ::1], tables: longlong[:, ::1], columns: Sequence[Floats | None], cells: double[:, ::1]
) -> None:
    """Add each row of up to `CELL_WIDTH` `columns` to its cell in each two-dimensional table.

    Args:
        codes: The code of each variable in each row, of shape (variables, rows).
        tables: For each table, the indices of its two variables, the code count of the second, and the index of its
            first cell. A table has at most 2 ** 14 cells.
        columns: The values of the rows. None stands for ones.
        cells: The result of `allocate_cells`.
    """
    row_count: Py_ssize_t = codes.shape[1]
    lane: Py_ssize_t
    sources = cython.declare(p_double[4])
    for lane in range(4):
        sources[lane] = get_doubles(columns[lane] if lane < len(columns) else None, row_count)
    buffer = allocate_cells(PASS_ROWS)
    buffer.fill(1)
    values: p_double = get_doubles(buffer, 0)
    offsets, targets = cython.declare(cython.ushort[12288]), cython.declare(p_double[3])  # 3 · PASS_ROWS
    start: Py_ssize_t = 0
    with cython.nogil:
        while start < row_count:
            count: Py_ssize_t = min(row_count - start, PASS_ROWS)
            for lane in range(4):
                for i in range(count if sources[lane] else 0):
                    values[4 * i + lane] = sources[lane][start + i]
            for first_table in range(0, tables.shape[0], 3):  # three at a time share each load of a row
                table_count: Py_ssize_t = min(tables.shape[0] - first_table, 3)
                for j in range(table_count):
                    table: p_longlong = cython.address(tables[first_table + j, 0])
                    major, minor = cython.address(codes[table[0], start]), cython.address(codes[table[1], start])
                    compute_offsets(major, minor, table[2], count, offsets + j * PASS_ROWS)
                    targets[j] = cython.address(cells[table[3], 0])
                for i in range(count if table_count == 3 else 0):
                    a, b, c, d = values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]
                    for j in range(3):
                        add_to_cell(targets[j] + offsets[j * PASS_ROWS + i], a, b, c, d)
                for j in range(table_count % 3):
                    for i in range(count):
                        a, b, c, d = values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]
                        add_to_cell(targets[j] + offsets[j * PASS_ROWS + i], a, b, c, d)
            start += count


def allocate_cells(cell_count: int) -> Floats:
    """Return zeroed cells that are aligned to their size, so that none spans two cache lines."""
    buffer = np.zeros((cell_count + 1) * CELL_WIDTH)
    return buffer[-buffer.ctypes.data % 32 // 8 :][: cell_count * CELL_WIDTH].reshape(-1, CELL_WIDTH)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_offsets(
    major: p_uchar, minor: p_uchar, minor_count: cython.ushort, count: Py_ssize_t, out: cython.p_ushort
) -> cython.void:
    for i in range(count):
        out[i] = 4 * (major[i] * minor_count + minor[i])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_to_cell(cell: p_double, a: double, b: double, c: double, d: double) -> cython.void:
    cell[0], cell[1], cell[2], cell[3] = cell[0] + a, cell[1] + b, cell[2] + c, cell[3] + d


def compute_float_keys(values: Floats, level: cython.int) -> Integers:
    """Return integers in the order of `values`, of which each covers 2 ** `level` adjacent floats."""
    result = allocate_pooled_array((len(values),), np.int64)
    keys: longlong[::1] = result
    value_data = get_doubles(values, len(values))
    with cython.nogil:
        for i in range(keys.shape[0]):
            bits: longlong = 0
            memcpy(cython.address(bits), value_data + i, 8)
            keys[i] = (bits if bits >= 0 else -(bits & INT64_MAX)) >> level
    return result


def add_to_bins(
    bin_ids: cython.int[::1], values: Floats, others: Floats, weights: Floats | None, cells: double[:, ::1]
) -> None:
    """Add each row's 1, w, w · value and w · other to the cell of its bin. Without `weights`, each w is 1."""
    count: Py_ssize_t = len(bin_ids)
    x, y, w = get_doubles(values, count), get_doubles(others, count), get_doubles(weights, count)
    with cython.nogil:
        for i in range(count):
            weight: double = w[i] if w else 1
            add_to_cell(cython.address(cells[bin_ids[i], 0]), 1, weight, weight * x[i], weight * y[i])

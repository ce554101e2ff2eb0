# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The input of the group-by kernels: consecutive rows of a batch, with the group of each."""

import cython
from cython import Py_ssize_t, double, p_double, p_int, p_longlong
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy
from cython.cimports.streamscore._conversion.batches import Batch, get_column_view, load_doubles
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS


@cython.final
@cython.cclass
class CodedRows:
    """Row `first_row + i` of `batch` is in the group `codes[i] − min_code`, which is below `group_count`."""

    def __init__(
        self,
        batch: Batch,
        first_row: Py_ssize_t,
        codes: cnp.ndarray,
        min_code: cython.longlong,
        group_count: Py_ssize_t,
    ) -> None:
        if not (0 <= first_row <= batch.row_count - len(codes) and 0 < group_count < 2**31 and len(codes) < 2**31):
            raise ValueError(
                f"invalid row range: first_row={first_row}, len(codes)={len(codes)} and group_count={group_count} "
                f"for a batch of {batch.row_count} rows"
            )
        self.batch, self.first_row, self.row_count, self.group_count = batch, first_row, len(codes), group_count
        self.code_array, self.codes, self.min_code = codes, get_column_view(codes, 0), min_code

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def read_group_ids(self, start: Py_ssize_t, count: Py_ssize_t, group_ids: p_int) -> cython.int:
        """Write the groups of up to `BLOCK_ROWS` rows from `first_row + start` to `group_ids`."""
        buffer = cython.declare(double[BLOCK_ROWS])
        min_code, group_count = self.min_code, cython.cast(cython.uint, self.group_count)
        code_data: cython.p_char = self.codes.data + start * self.codes.stride
        if self.codes.size == self.codes.stride == 4 and not min_code:
            memcpy(group_ids, code_data, 4 * count)
        elif self.codes.size == self.codes.stride == 8:
            for i in range(count):
                group_ids[i] = cython.cast(p_longlong, code_data)[i] - min_code
        else:
            values: p_double = load_doubles(cython.address(self.codes), start, count, buffer)
            for i in range(count):
                group_ids[i] = cython.cast(cython.int, values[i] - min_code)
        is_out_of_range: cython.int = 0
        for i in range(count):
            is_out_of_range |= cython.cast(cython.uint, group_ids[i]) >= group_count
        return raise_keys_modified() if is_out_of_range else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def select_partition(
    group_ids: p_int,
    count: Py_ssize_t,
    partition: cython.uint,
    partition_count: cython.uint,
    row_indices: cython.p_short,
) -> Py_ssize_t:
    """Keep the `group_ids` that are in `partition`, write their indices to `row_indices`, and return their count.

    Runs of 64 ids share a partition, so that threads rarely write to the same cache line.
    """
    is_selected = cython.declare(cython.int[BLOCK_ROWS])
    multiplier: cython.uint = 0x9E3779B9  # 2**32 divided by the golden ratio
    for i in range(count):
        is_selected[i] = (
            (cython.cast(cython.uint, group_ids[i]) >> 6) * multiplier >> 16
        ) * partition_count >> 16 == partition
    selected_count: Py_ssize_t = 0
    for i in range(count):
        row_indices[selected_count], group_ids[selected_count] = i, group_ids[i]
        selected_count += is_selected[i]
    return selected_count


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def raise_keys_modified() -> cython.int:
    with cython.gil:
        raise ValueError("the key column changed while it was being read")

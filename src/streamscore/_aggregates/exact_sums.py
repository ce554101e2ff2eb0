# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Exact sums that support exact removal of rows, and their conversion to a moment state.

The sums are, in order: the weight, each term, Σw·x and Σw·x² of each variable, and Σw·y·p. A row with a
non-finite value or term is counted separately and is not added to the sums.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t, bint, double, p_double, pointer
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free
from cython.cimports.libc.float import DBL_EPSILON, DBL_MIN
from cython.cimports.libc.math import isfinite, isinf
from cython.cimports.streamscore._aggregates.moments import has_overflowed
from cython.cimports.streamscore._aggregates.plan import AggregationPlan, get_double_pointer
from cython.cimports.streamscore._aggregates.row_kernels import evaluate_term, get_underflow_sentinel
from cython.cimports.streamscore._aggregates.structs import (
    COUNT,
    DIGIT_BITS,
    M2,
    MAX_TERMS,
    MAX_WIDTH,
    MEAN,
    MOMENT_WIDTH,
    SKIPPED,
    SUMS,
    UNITS_INDEX,
    WEIGHT,
    ExactFactor,
    StateLayout,
    Superaccumulator,
)
from cython.cimports.streamscore._aggregates.superaccumulator import (
    add_multiple,
    add_product,
    clear_sum,
    compute_centered_product,
    compute_quotient_residual,
    decompose_double,
    divide_sums,
    multiply_factors,
    normalize_sum,
    round_to_double,
)
from cython.cimports.streamscore._conversion.batches import Batch, read_row
from cython.cimports.streamscore._conversion.structs import BLOCK_ROWS, BlockBuffers, RowBlock

from streamscore._conversion.arrays import Floats
from streamscore._conversion.errors import BadRow, SumOverflowError

MAX_ROW_COUNT = 2**53  # the limit of exact integers in a double


@cython.cclass
class ExactSums:
    """The revertible state of one metric and one output, which is the base of the River adapters."""

    def __init__(self, plan: AggregationPlan) -> None:
        if plan.layout.term_count > plan.layout.sum_count:
            raise ValueError(f"exact sums do not support maximum or quantile terms, got metrics {list(plan.metrics)}")
        count: Py_ssize_t = 1 + plan.layout.sum_count + 2 * plan.layout.moment_count + (plan.layout.cross > 0)
        # The last element is a workspace.
        sums = cython.cast(pointer[Superaccumulator], PyMem_Calloc(count + 1, cython.sizeof(Superaccumulator)))
        if sums == cython.NULL:
            raise MemoryError
        for i in range(count):
            clear_sum(sums + i)
        PyMem_Free(self.sums)
        self._plan, self.sums, self.sum_count, self._row_count, self._non_finite_count = plan, sums, count, 0, 0

    def __dealloc__(self) -> None:
        PyMem_Free(self.sums)

    def update(self, y_true: object, y_pred: object, w: object = 1.0) -> None:
        """Add one row."""
        self.apply_row(y_true, y_pred, w, 1)

    def revert(self, y_true: object, y_pred: object, w: object = 1.0) -> None:
        """Remove a previously added row exactly."""
        self.apply_row(y_true, y_pred, w, -1)

    def get(self) -> float:
        """Return the metric's value, or the subclass's fallback value if it is undefined."""
        state = cython.declare(double[MAX_WIDTH])
        self.write_state(state, False)
        if self._non_finite_count or has_overflowed(cython.address(self._plan.layout), state):
            return self._get_sentinel()
        value: double = self._plan.evaluate_state(0, state)
        return value if isfinite(value) else self._get_sentinel()

    def _add_batch(self, batch: Batch) -> None:
        """Aggregate `batch` separately and then merge it, so that a rejected batch leaves `self` unchanged."""
        partial: ExactSums = ExactSums(self._plan)
        scratch = cython.declare(BlockBuffers)
        if batch.output_count != 1:
            raise ValueError(f"a River metric has one output, got {batch.output_count}")
        start: Py_ssize_t
        for start in range(0, batch.row_count, BLOCK_ROWS):
            count: Py_ssize_t = min(BLOCK_ROWS, batch.row_count - start)
            block: RowBlock = batch.get_block(0, start, count, cython.address(scratch))
            for i in range(block.count):
                check_weight(block.w[i], start + i)
                partial.apply_values(block.y[i], block.p[i], block.w[i], 1)
        self._merge(partial)

    def _merge(self, other: ExactSums) -> None:
        check_initialized(self)
        check_initialized(other)
        self._plan.check_mergeable(other._plan)
        self.propagate_carries()
        other.propagate_carries()
        has_too_many_rows: bint = self._row_count + other._row_count >= MAX_ROW_COUNT
        for i in range(self.sum_count):
            digit_count: Py_ssize_t = max(self.sums[i].high, other.sums[i].high) - UNITS_INDEX
            if has_too_many_rows or digit_count > get_max_digit_count(self, i):
                raise SumOverflowError()
        for i in range(self.sum_count):
            for j in range(other.sums[i].low, other.sums[i].high):
                self.sums[i].digits[j] += other.sums[i].digits[j]
            self.sums[i].low = min(self.sums[i].low, other.sums[i].low)
            self.sums[i].high = max(self.sums[i].high, other.sums[i].high)
        self._row_count += other._row_count
        self._non_finite_count += other._non_finite_count
        self.pending_carry_count = 1

    def _build_states(self) -> Floats:
        check_initialized(self)
        states = self._plan.create_empty(1)
        self.write_state(get_double_pointer(states), True)
        return states

    def _export_sums(self) -> list[list[int]]:
        """Return each sum as the base-2**27 exponent of its lowest digit, followed by its digits."""
        self.propagate_carries()
        exported = []
        for i in range(self.sum_count):
            digits = [self.sums[i].digits[j] for j in range(self.sums[i].low, self.sums[i].high)]
            exported.append([self.sums[i].low - UNITS_INDEX if digits else 0, *digits])
        return exported

    def _import_sums(self, row_count: Any, non_finite_count: Any, exported: Any) -> None:
        """Load the result of `_export_sums` into an empty instance."""
        counts = row_count, non_finite_count
        if len(exported) != self.sum_count or min(counts) < 0 or max(counts) >= MAX_ROW_COUNT:
            raise ValueError(
                f"expected {self.sum_count} exact sums and row counts in [0, 2**53), "
                f"got {len(exported)} sums and row counts {row_count} and {non_finite_count}"
            )
        for i, (exponent, *digits) in enumerate(exported):
            max_digit_count = get_max_digit_count(self, i)
            has_valid_exponent = -max_digit_count <= exponent <= max_digit_count - len(digits)
            if not has_valid_exponent or np.any(np.abs(digits) > 2 ** (DIGIT_BITS - 1)):
                raise ValueError(f"exact sum {i} has an exponent or a digit out of range")
            total: pointer[Superaccumulator] = self.sums + cython.cast(Py_ssize_t, i)
            total.low, total.high = UNITS_INDEX + exponent, UNITS_INDEX + exponent + len(digits)
            for j in range(len(digits)):
                total.digits[total.low + j] = digits[j]
        self._row_count, self._non_finite_count, self.pending_carry_count = row_count, non_finite_count, 1

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def apply_row(self, y_true: object, y_pred: object, w: object, sign: cython.int) -> cython.int:
        values = cython.declare(double[3])
        row = cython.declare(RowBlock)
        row.first_row = self._row_count + self._non_finite_count
        if not read_row(y_true, y_pred, w, values, cython.address(row)):
            raise ValueError("a River metric has one output; river.metrics.multioutput wraps it for several")
        check_weight(values[2], row.first_row)
        return self.apply_values(values[0], values[1], values[2], sign)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def apply_values(self, y: double, p: double, w: double, sign: cython.int) -> cython.int:
        """Add the row if `sign` is 1, or remove it if `sign` is −1."""
        terms = cython.declare(double[MAX_TERMS])
        variables = cython.declare(double[3])
        weight, value, weighted = cython.declare(ExactFactor), cython.declare(ExactFactor), cython.declare(ExactFactor)
        check_initialized(self)
        layout: pointer[StateLayout] = cython.address(self._plan.layout)
        if w == 0:
            return 0
        if layout.skip_missing and (y != y or p != p or w != w) and not (isinf(y) or isinf(p) or isinf(w)):
            return 0
        variables[0], variables[1], variables[2] = y, p, y - p
        is_finite: bint = isfinite(y - p) and isfinite(w)
        for j in range(layout.sum_count if is_finite else 0):
            evaluate_term(layout.terms + j, variables, variables + 1, terms + j, 1)
            is_finite &= isfinite(terms[j])
            if terms[j] == 0:
                terms[j] = get_underflow_sentinel(layout.terms + j, variables, variables + 1, 1)
        if sign < 0 and not (self._row_count if is_finite else self._non_finite_count):
            raise ValueError("cannot revert a row that was never added")
        if not is_finite:
            self._non_finite_count += sign
            return 0

        self._row_count += sign
        decompose_double(sign * w, cython.address(weight))
        total: pointer[Superaccumulator] = self.sums
        add_multiple(total, 1, cython.address(weight))
        for j in range(layout.sum_count):
            total += 1
            add_multiple(total, terms[j], cython.address(weight))
        for j in range(layout.moment_count):
            decompose_double(variables[layout.variables[j]], cython.address(value))
            multiply_factors(cython.address(weight), cython.address(value), cython.address(weighted))
            add_product(total + 1, cython.address(value), cython.address(weight))
            add_product(total + 2, cython.address(value), cython.address(weighted))
            if layout.cross and j == 0:
                add_multiple(self.sums + self.sum_count - 1, p, cython.address(weighted))
            total += 2
        self.pending_carry_count += 1
        if self.pending_carry_count == 64:
            self.propagate_carries()
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def propagate_carries(self) -> cython.void:
        for i in range(self.sum_count if self.pending_carry_count else 0):
            normalize_sum(self.sums + i)
        self.pending_carry_count = 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def write_state(self, state: p_double, full_precision: bint) -> cython.int:
        """Write the state of the finite rows. `full_precision` adds the means' residuals, which merging requires."""
        check_initialized(self)
        layout: pointer[StateLayout] = cython.address(self._plan.layout)
        self.propagate_carries()
        weight: pointer[Superaccumulator] = self.sums
        workspace: pointer[Superaccumulator] = self.sums + self.sum_count
        if not (self._row_count and weight.high):
            for j in range(layout.width):
                state[j] = 0
            return 0
        state[COUNT], state[SKIPPED] = self._row_count, 0
        state[WEIGHT], state[WEIGHT + 1] = round_to_double(weight), 0
        for j in range(layout.sum_count):
            state[SUMS + 2 * j], state[SUMS + 2 * j + 1] = round_to_double(self.sums + 1 + j), 0
            if state[SUMS + 2 * j] == 0 and layout.terms[j].is_square and self.sums[1 + j].high:
                state[SUMS + 2 * j] = DBL_MIN * DBL_EPSILON  # the underflow sentinel
        moment_sums: pointer[Superaccumulator] = self.sums + 1 + layout.sum_count
        for j in range(layout.moment_count):
            first_sum: pointer[Superaccumulator] = moment_sums + 2 * j
            out: p_double = state + layout.moments + j * MOMENT_WIDTH
            out[MEAN] = divide_sums(first_sum, weight)
            needs_residual: bint = (full_precision or layout.cross) and isfinite(out[MEAN])
            out[MEAN + 1] = compute_quotient_residual(first_sum, weight, out[MEAN], workspace) if needs_residual else 0
            out[M2], out[M2 + 1] = compute_centered_product(first_sum + 1, first_sum, first_sum, weight, workspace), 0
        if layout.cross:
            cross_sum: pointer[Superaccumulator] = self.sums + self.sum_count - 1
            state[layout.cross] = compute_centered_product(cross_sum, moment_sums, moment_sums + 2, weight, workspace)
            state[layout.cross + 1] = 0
        return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def check_initialized(exact_sums: ExactSums) -> cython.int:
    if exact_sums.sums == cython.NULL:
        raise TypeError(f"{type(exact_sums).__name__}.__init__ was not called")
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def check_weight(w: double, row_index: Py_ssize_t) -> cython.int:
    if w < 0:
        raise BadRow("w", f"is negative ({w!r})", row_index)
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def get_max_digit_count(exact_sums: ExactSums, i: Py_ssize_t) -> Py_ssize_t:
    """Return the maximum digit count of sum `i` on each side of the radix point, so products fit in DIGIT_COUNT."""
    layout: pointer[StateLayout] = cython.address(exact_sums._plan.layout)
    moment_index: Py_ssize_t = i - 1 - layout.sum_count
    is_second_order: bint = moment_index >= 0 and (moment_index % 2 == 1 or moment_index == 2 * layout.moment_count)
    return 41 * (1 + (i > 0) + is_second_order)  # 41 digits for each double in an addend

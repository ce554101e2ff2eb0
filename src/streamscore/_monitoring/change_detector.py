# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, name-defined, no-any-return, untyped-decorator"
"""A two-sided CUSUM of the mean loss, at block lengths that double. docs/monitoring.md describes the method."""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython import double, longlong, pointer
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import cbrt, fabs, sqrt
from cython.cimports.streamscore._monitoring.change_detector import Block, Cusum, Moments, Scale

DIRECTIONS = {"up": (1,), "down": (-1,), "both": (-1, 1)}  # the signs of the changes to report
BLOCK_ROWS = cython.declare(longlong, 50)  # at the shortest scale
MIN_REFERENCE_BLOCKS = cython.declare(double, 20)
DESIGN_SHIFT = cython.declare(double, cbrt(1.3) - 1)  # a rise of 30%, on the scale of cube roots
THRESHOLD, MAX_INCREMENT = cython.declare(double, 8), cython.declare(double, 4.5)
OUTLIER_DEVIATIONS, OUTLIER_INCREMENT = cython.declare(double, 4), cython.declare(double, 3)
MAX_DEVIATIONS, MAX_VARIANCE_RATIO = cython.declare(double, 5), cython.declare(double, 6)
MAX_BLOCKS_PER_PERIOD = cython.declare(longlong, 64)  # with more, a cycle is too slow to be taken for noise
_SCALE_WIDTH = cython.sizeof(Scale) // 8
_NO_SCALES = np.zeros((0, _SCALE_WIDTH))


class Change(NamedTuple):
    """A change of the mean loss, which began at the zero-based row `start_row` and was detected at `row`."""

    sign: int
    start_row: int
    row: int
    start_time: float
    loss: float
    loss_was: float


def validate_direction(direction: str) -> str:
    if direction not in DIRECTIONS:
        raise ValueError(f"direction must be 'up', 'down' or 'both', not {direction!r}")
    return direction


@cython.cclass
class CusumDetector:
    """Finds changes in a stream of losses. After each, a new segment starts, which is its own reference.

    `turns` are the rows of the latest rises that followed a fall. If they are evenly spaced, `period` is their spacing.
    """

    def __cinit__(self) -> None:
        self.scale_array = _NO_SCALES

    @cython.cfunc
    def add_loss(self, loss: double, weight: double, time: double) -> object:
        """Add a finite `loss` with a positive `weight`. Return a `Change` if that completes one, or else None."""
        if not self.block.weight:
            self.block.first_row, self.block.first_time = self.row_count, time
        self.block.weight += weight
        self.block.loss_sum += weight * loss
        self.row_count += 1
        return None if self.row_count % BLOCK_ROWS else self.add_block()

    @cython.cfunc
    def add_block(self) -> object:
        """Pass the completed block to the shortest scale, and each completed pair of blocks to the next."""
        block: Block = self.block
        self.block.weight = self.block.loss_sum = 0
        is_testing: cython.bint = self.row_count - self.segment_start > self.period + self.period // 4
        index: cython.int = 0
        while True:
            if index == len(self.scale_array):
                self.scale_array = np.pad(self.scale_array, ((0, 1), (0, 0)))
            scale = cython.cast(pointer[Scale], cnp.PyArray_DATA(self.scale_array)) + index
            root: double = cbrt(block.loss_sum / block.weight)
            is_too_short: cython.bint = (BLOCK_ROWS << index) * MAX_BLOCKS_PER_PERIOD < self.period
            for side in range(2 if is_testing and scale.reference.count >= MIN_REFERENCE_BLOCKS else 0):
                increment: double = compute_increment(cython.address(scale.reference), root, side, is_too_short)
                if update_cusum(scale.sides + side, increment, cython.address(block)) > THRESHOLD:
                    return self.finish_segment(scale, side)
            if is_testing and scale.reference.count >= MIN_REFERENCE_BLOCKS and scale.reference.spread:
                root = winsorize_block(cython.address(scale.reference), root, cython.address(block))
            update_moments(cython.address(scale.history), root, cython.address(block))
            if not (index or self.period) and has_settled(scale):
                self.scale_array, self.segment_start, self.last_sign = _NO_SCALES, self.row_count, -1
                return None
            if not (scale.sides[0].score or scale.sides[1].score) or scale.history.count >= 2 * scale.reference.count:
                scale.reference = scale.history
            scale.has_half = not scale.has_half
            if scale.has_half:
                scale.half = block
                return None
            extend_block(cython.address(scale.half), cython.address(block))
            block, index = scale.half, index + 1

    @cython.cfunc
    def finish_segment(self, scale: pointer[Scale], side: cython.int) -> object:
        rows: Block = scale.sides[side].rows
        losses = rows.loss_sum / rows.weight, scale.reference.loss_sum / scale.reference.weight
        change = Change(2 * side - 1, int(rows.first_row), self.row_count - 1, rows.first_time, *losses)
        if side and self.last_sign < 0:
            gaps = [self.turns[1] - self.turns[0], self.turns[2] - self.turns[1], self.row_count - self.turns[2]]
            if self.turns[0] and max(gaps) < 1.5 * min(gaps):
                self.period = max(gaps)
            self.turns[0], self.turns[1], self.turns[2] = self.turns[1], self.turns[2], self.row_count
        self.scale_array, self.segment_start, self.last_sign = _NO_SCALES, self.row_count, 2 * side - 1
        return change

    def serialize_state(self) -> list[Any]:
        """Return the counters, the incomplete block and the scales as lists of finite numbers."""
        counters = [self.row_count, self.segment_start, self.period, self.last_sign]
        counters += [self.turns[index] for index in range(3)]
        block = [self.block.first_row, self.block.first_time, self.block.weight, self.block.loss_sum]
        return [counters, *(np.nan_to_num(values).tolist() for values in (block, self.scale_array))]

    def restore_state(self, saved: list[Any]) -> None:
        counters, block, scales = saved
        self.row_count, self.segment_start, self.period, self.last_sign, *turns = counters
        self.turns[0], self.turns[1], self.turns[2] = turns
        self.block.first_row, self.block.first_time, self.block.weight, self.block.loss_sum = block
        self.scale_array = np.array(scales, np.float64).reshape(len(scales), _SCALE_WIDTH) if scales else _NO_SCALES


@cython.cfunc
@cython.exceptval(check=False)
def compute_increment(reference: pointer[Moments], root: double, side: cython.int, is_too_short: cython.bint) -> double:
    """Return the log-likelihood ratio of a shift towards `side`, bounded so that one block cannot raise an alert."""
    count, variance = reference.count, reference.spread / (reference.count - 1)
    correlation: double = 1 - reference.step_squares / (2 * reference.spread) + 1 / sqrt(count) if variance else 0
    correlation = min(max(correlation, 0), 0.95)
    long_run_variance: double = variance * (1 + correlation) / (1 - correlation) * (1 + 10 / count)
    shift: double = max(DESIGN_SHIFT * fabs(reference.mean), sqrt(long_run_variance) / 4)
    deviation: double = root - reference.mean if side else reference.mean - root
    if not variance:
        return MAX_INCREMENT if deviation > shift / 2 else -THRESHOLD
    increment: double = -THRESHOLD if is_too_short else shift * (deviation - shift / 2) / long_run_variance
    record: double = reference.highest - reference.mean if side else reference.mean - reference.lowest
    is_outlier: cython.bint = deviation > max(OUTLIER_DEVIATIONS * sqrt(variance), record + sqrt(variance), shift)
    return min(max(increment, OUTLIER_INCREMENT) if is_outlier else increment, MAX_INCREMENT)


@cython.cfunc
@cython.exceptval(check=False)
def winsorize_block(reference: pointer[Moments], root: double, block: pointer[Block]) -> double:
    """Limit the loss of `block`, so that one outlier cannot inflate the reference. Return its new cube root."""
    margin: double = sqrt(reference.spread / (reference.count - 1))
    low: double = min(reference.mean - MAX_DEVIATIONS * margin, reference.lowest - margin)
    limited: double = min(max(root, low), max(reference.mean + MAX_DEVIATIONS * margin, reference.highest + margin))
    if limited != root:
        block.loss_sum = block.weight * limited * limited * limited
    return limited


@cython.cfunc
@cython.exceptval(check=False)
def has_settled(scale: pointer[Scale]) -> cython.bint:
    """Return whether the first half of a short history is much noisier than the second, as while a model learns."""
    if scale.history.count not in (10, 20, 40, 80, 160):
        return False
    earlier: double = scale.earlier_step_squares
    scale.earlier_step_squares = scale.history.step_squares
    return not earlier <= MAX_VARIANCE_RATIO * (scale.history.step_squares - earlier)


@cython.cfunc
@cython.exceptval(check=False)
def update_cusum(cusum: pointer[Cusum], increment: double, block: pointer[Block]) -> double:
    if cusum.score:
        extend_block(cython.address(cusum.rows), block)
    else:
        cusum.rows = block[0]
    cusum.score = cusum.score + increment if cusum.score + increment > 0 else 0
    return cusum.score


@cython.cfunc
@cython.exceptval(check=False)
def extend_block(block: pointer[Block], later: pointer[Block]) -> cython.void:
    block.weight += later.weight
    block.loss_sum += later.loss_sum


@cython.cfunc
@cython.exceptval(check=False)
def update_moments(moments: pointer[Moments], root: double, block: pointer[Block]) -> cython.void:
    if not moments.count:
        moments.mean = moments.last = moments.lowest = moments.highest = root
    deviation: double = root - moments.mean
    moments.count += 1
    moments.mean += deviation / moments.count
    moments.spread += deviation * (root - moments.mean)
    moments.step_squares += (root - moments.last) * (root - moments.last)
    moments.last, moments.lowest, moments.highest = root, min(moments.lowest, root), max(moments.highest, root)
    moments.weight += block.weight
    moments.loss_sum += block.loss_sum

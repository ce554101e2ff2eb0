# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Metric values at regular row intervals within a batch."""

import cython
import numpy as np
from cython import Py_ssize_t, p_double
from cython.cimports.streamscore._aggregates.plan import AggregationPlan, get_double_pointer
from cython.cimports.streamscore._conversion.batches import Batch

from streamscore._aggregates.settings import validate_integer
from streamscore._conversion.arrays import Floats


@cython.final
@cython.cclass
class Curve:
    """Records a point after every `every`-th row, continuing from the `row_offset` rows of previous curves."""

    def __init__(self, plan: AggregationPlan, batch: Batch, every: object, row_offset: Py_ssize_t) -> None:
        self.plan, self.metric_count = plan, len(plan.metrics)
        self.row_count, self.output_count = batch.row_count, batch.output_count
        self.every = validate_integer(every, "every", 1)
        self.first_point_row = self.every - 1 - row_offset % self.every
        self.point_count = self.get_next_point(batch.row_count)
        self.array = np.empty((self.metric_count, self.point_count, self.output_count))
        self.values = get_double_pointer(self.array)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_next_point(self, row: Py_ssize_t) -> Py_ssize_t:
        """Return the index of the first point that includes `row`."""
        return (row - self.first_point_row + self.every - 1) // self.every

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_next_point_row(self, row: Py_ssize_t) -> Py_ssize_t:
        """Return the first row at or after `row` that has a point."""
        return self.first_point_row + self.get_next_point(row) * self.every

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def record(self, output: Py_ssize_t, start: Py_ssize_t, row_count: Py_ssize_t, states: p_double) -> cython.void:
        """Evaluate the points in the `row_count` rows from `start`. `states` holds one state per row."""
        point: Py_ssize_t = self.get_next_point(start)
        point_count: Py_ssize_t = self.get_next_point(start + row_count) - point
        states += (self.first_point_row + point * self.every - start) * self.plan.layout.width if point_count else 0
        for i in range(self.metric_count):
            out: p_double = self.values + (i * self.point_count + point) * self.output_count + output
            self.plan.evaluate_states(i, states, self.every, point_count, out, self.output_count)

    def to_columns(self, states: Floats) -> dict[str, Floats]:
        """Return each metric's curve. A point on the last row is evaluated from the final `states` to match `get`."""
        if self.row_count and len(states) == self.output_count:
            for output in range(self.output_count):
                self.record(output, self.row_count - 1, 1, get_double_pointer(states) + output * self.plan.layout.width)
        return dict(zip(self.plan.metrics, self.array if self.output_count > 1 else self.array[:, :, 0], strict=True))

# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, untyped-decorator"
"""The compiled base of River's change detector, whose input is a bare stream of losses."""

import cython
from cython.cimports.libc.math import isfinite
from cython.cimports.streamscore._monitoring.change_detector import CusumDetector

from streamscore._monitoring.change_detector import DIRECTIONS


@cython.cclass
class LossStreamBase(CusumDetector):
    drift_detected = cython.declare(cython.bint, visibility="public")
    _last_change = cython.declare(object, visibility="public")

    def update(self, x: cython.double) -> None:
        """Add the loss `x` of one row."""
        if not isfinite(x):
            raise ValueError(f"the loss x must be finite, not {x} at row {self.row_count}")
        change = self.add_loss(x, 1, 0)
        self.drift_detected = change is not None and change.sign in DIRECTIONS[self.direction]
        if self.drift_detected:
            self._last_change = change

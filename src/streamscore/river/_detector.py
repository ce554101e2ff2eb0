"""The change detector as a River drift detector."""

from typing import Any, Literal, NamedTuple

from river.base import DriftDetector

from streamscore._monitoring.change_detector import Change, validate_direction
from streamscore._monitoring.loss_stream import LossStreamBase
from streamscore._serialization.format import FORMAT, VERSION, CorruptionErrorContext, check_version


class LossChange(NamedTuple):
    """The mean loss went from `loss_was` to `loss`. The rows are zero-based counts of updates."""

    start_row: int
    row: int  # at which it was detected
    loss: float
    loss_was: float


class ChangeDetector(LossStreamBase, DriftDetector):
    """Detects a lasting change in the mean of a loss. It has no threshold, and does not depend on the loss's units.

    >>> detector = ChangeDetector()
    >>> for loss in [1, 2, 3, 2] * 500 + [2, 4, 6, 4] * 25:
    ...     detector.update(loss)
    >>> detector.drift_detected, detector.last_change
    (True, LossChange(start_row=2000, row=2099, loss=4.0, loss_was=2.0))

    `direction` is that of the changes to report. After a change in either direction, the new level is the reference.
    """

    __module__ = "streamscore.river"  # pickles name the class

    def __init__(self, direction: Literal["up", "down", "both"] = "up") -> None:
        self.direction = validate_direction(direction)

    @property
    def last_change(self) -> LossChange | None:
        """The latest change that was reported, or None."""
        change = self._last_change
        return change and LossChange(change.start_row, change.row, change.loss, change.loss_was)

    def __reduce__(self) -> tuple[object, ...]:
        saved = {"format": FORMAT, "version": VERSION, "kind": "change_detector", "state": self.serialize_state()}
        saved |= {"drift_detected": self.drift_detected, "last_change": self._last_change and list(self._last_change)}
        return type(self), (self.direction,), saved

    def __setstate__(self, saved: dict[str, Any]) -> None:
        check_version(saved, "the pickle")
        with CorruptionErrorContext("the pickle"):
            self.restore_state(saved["state"])
            self.drift_detected = saved["drift_detected"]
            self._last_change = saved["last_change"] and Change(*saved["last_change"])

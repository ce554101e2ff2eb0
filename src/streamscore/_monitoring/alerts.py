"""The alert that a monitor raises when the error changes."""

import datetime as dt
from typing import Any, NamedTuple

MAX_ALERTS = 1000  # that a monitor keeps


class Alert(NamedTuple):
    """From about `start_time` on, `metric` went from `value_was` to `value`. That was detected at `time`.

    Alerts are numbered from 1. `key` maps each key column to its value, and is empty for the whole stream. `pred` is
    the name of the model, if it has one. `n` is the number of rows that `value` covers.
    """

    number: int
    key: dict[str, Any]
    pred: str | None
    metric: str
    start_time: dt.datetime
    time: dt.datetime
    n: int
    value: float
    value_was: float

    def to_dict(self) -> dict[str, Any]:
        """Return the fields in a form that JSON can hold."""
        return self._asdict() | {"start_time": self.start_time.isoformat(), "time": self.time.isoformat()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Alert":
        times: dict[str, Any] = {name: dt.datetime.fromisoformat(saved[name]) for name in ("start_time", "time")}
        return cls(**saved | times)

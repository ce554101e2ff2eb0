"""A timeline that is fed by separate predictions and labels, and raises alerts when the error changes."""

import collections
import datetime as dt
import math
from collections.abc import Iterable
from typing import Any, Literal, NoReturn

import numpy as np

from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import validate_integer
from streamscore._api.model_inputs import check_model_row_order
from streamscore._api.scorer import Scorer
from streamscore._api.timeline import Timeline
from streamscore._conversion.arrays import Numbers
from streamscore._conversion.bins import split_keys
from streamscore._conversion.column_names import Names
from streamscore._conversion.key_columns import split_columns
from streamscore._conversion.time_intervals import EPOCH, MICROSECOND, MIN_TIMESTAMP_US, Duration, parse_fixed_duration
from streamscore._execution.score_state import ScoreState
from streamscore._groupby import time_zones
from streamscore._groupby.factory import validate_models
from streamscore._metrics.losses import is_mean_loss, is_root_of_mean
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import Metrics
from streamscore._monitoring import event_batches
from streamscore._monitoring.alerts import MAX_ALERTS, Alert
from streamscore._monitoring.change_detector import DIRECTIONS, Change, validate_direction
from streamscore._monitoring.monitor_base import MonitorBase
from streamscore._serialization.state_arrays import SavedState

_DROPS_PER_RETENTION = 32  # a drop copies the buckets that remain


class Monitor(MonitorBase, Scorer):
    """Joins predictions with their labels, which may come later or earlier, and scores them in a `Timeline`.

    >>> monitor = Monitor("mae", step="1h", label_timeout="7d")
    >>> monitor.add_prediction("order 1", 12.0, t="2026-03-01 10:05")
    'pending'
    >>> monitor.add_label("order 1", 15.0)
    'scored'
    >>> monitor.table()
    time                 n  mae
    2026-03-01 10:00:00  1    3

    Args:
        label_timeout: How long an event waits for its counterpart, and how long a scored id is remembered in order to
            find duplicates. It defaults to `retention`, and without either no id is released.
        retention: How long a bucket is kept. By default, all are.
        models: The names of the models, if each prediction has several. With `compare`, they are ranked.
        direction: Whether a rise ("up"), a fall ("down") or "both" of the error raise an alert. The error is the first
            of `metrics` that is a mean loss or its root, or else mae.

    The other arguments are as for `Timeline`. Several threads may add events.
    """

    _kind = "monitor"

    def __init__(
        self,
        metrics: Metrics = None,
        step: Duration | None = None,
        by: Names | None = None,
        tz: str | dt.tzinfo | None = None,
        *,
        label_timeout: Duration | None = None,
        retention: Duration | None = None,
        models: Names | None = None,
        direction: Literal["up", "down", "both"] = "up",
        time_format: str | None = None,
        n_features: int | None = None,
        intercept: bool = True,
        missing: Literal["raise", "skip"] = "raise",
        intervals: bool = False,
        compare: bool = False,
    ) -> None:
        by, bins = split_keys(() if by is None else by)
        names = None if models is None else validate_models(models)
        if bins or (compare and not names):
            raise ValueError("a Monitor does not take Bins in by=" if bins else "compare= needs models=")
        settings: dict[str, Any] = {"n_features": n_features, "intercept": intercept, "missing": missing}
        settings |= {"time_format": time_format, "intervals": intervals, "compare": compare and names}
        timeline = Timeline(metrics, step, by, tz, **settings)
        if names:
            timeline._aggregator.set_output_names(names)
        self._attach_timeline(timeline)
        self._set_options(label_timeout, retention, direction)

    def _attach_timeline(self, timeline: Timeline) -> None:
        plan = timeline._plan
        if forecast_metrics := [name for name, metric in plan.metrics.items() if metric.input_pair]:
            raise ValueError(
                f"{forecast_metrics[0]} needs more than y_true and y_pred, which is all that a Monitor keeps"
            )
        loss_plan = plan if any(map(is_mean_loss, plan.metrics.values())) else get_plan("mae")
        self._loss_name, self._loss = next(item for item in loss_plan.metrics.items() if is_mean_loss(item[1]))
        labels = [term.label for term in loss_plan.terms]
        self._initialize_join(timeline._aggregator, loss_plan, labels.index(self._loss.terms[0].label))
        self._timeline = timeline
        self._metadata: dict[str, Any] | None = None
        self._alerts = collections.deque[Alert](maxlen=MAX_ALERTS)

    def _set_options(self, label_timeout: Duration | None, retention: Duration | None, direction: str) -> None:
        durations = {"label_timeout": label_timeout, "retention": retention}
        timeout, retention = (
            None if value is None else parse_fixed_duration(value, name) for name, value in durations.items()
        )
        if timeout and retention and timeout > retention:
            raise ValueError(
                "label_timeout (--label-timeout) must not exceed retention (--retention), which drops its rows"
            )
        self._direction = validate_direction(direction)
        self._label_timeout, self._retention = timeout or retention, retention
        self._has_timeout = self._label_timeout is not None

    @property
    def timeline(self) -> Timeline:
        """The scores of the rows that were joined. It shares the monitor's buckets, and so stays current."""
        return Timeline._from_state(self._state)  # a view, whose `reset` cannot detach the monitor

    @property
    def event_count(self) -> int:
        """The number of predictions and labels: twice `scored_count`, plus the pending, expired and duplicate ones."""
        return int(self._table.event_count)

    @property
    def scored_count(self) -> int:
        """The number of rows that were joined, including those that were skipped or dropped."""
        return int(self._table.scored_count)

    @property
    def pending_count(self) -> int:
        """The number of predictions that await their label, and of labels that await their prediction."""
        return int(self._table.pending_count)

    @property
    def expired_count(self) -> int:
        """The number of predictions and labels whose counterpart did not come within `label_timeout`."""
        return int(self._table.expired_count)

    @property
    def duplicate_count(self) -> int:
        """The number of predictions and labels that were ignored, because their id already had one."""
        return int(self._table.duplicate_count)

    @property
    def alert_count(self) -> int:
        """The number of alerts so far."""
        return self._alerts[-1].number if self._alerts else 0

    def get_alerts(self, after: int = 0) -> list[Alert]:
        """Return the alerts whose `number` is above `after`, oldest first. The latest 1,000 are kept."""
        with self._lock:
            return [alert for alert in self._alerts if alert.number > after] if after < self.alert_count else []

    def add_predictions(
        self, ids: object, y_pred: Numbers, w: Numbers | None = None, *, t: object, keys: object = None
    ) -> None:
        """Add a batch of predictions. If any value is invalid, no row is added; an overflow ends the batch."""
        self._timeline._check_has_keys(keys is not None)
        values = event_batches.read_predictions(self._aggregator, y_pred, w)
        id_columns = split_columns(ids, len(values), None, "ids")[0]
        key_columns = split_columns(keys, len(values), self._timeline.by)[0] if keys is not None else []
        check_model_row_order(y_pred, *id_columns, *key_columns, t, w)
        if not len(values):
            return
        with self._lock:
            axis = self._timeline._time_axis
            times, buckets, zone_flags = event_batches.read_times(axis, t, len(values))
            indices = event_batches.index_ids(self._get_ids(len(id_columns)), id_columns)
            groups = self._groups.get_or_insert_rows(key_columns) if key_columns else np.zeros_like(times)
            axis.type_flags |= zone_flags
            self._add_prediction_rows(indices, np.column_stack([times, buckets, groups]), values)

    def add_labels(self, ids: object, y_true: Numbers) -> None:
        """Add a batch of labels. If any value is invalid, no row is added; an overflow ends the batch."""
        values = event_batches.read_numbers(self._plan, y_true, "y_true")
        id_columns = split_columns(ids, len(values), None, "ids")[0]
        check_model_row_order(y_true, *id_columns)
        with self._lock:
            if len(values):
                self._add_label_rows(event_batches.index_ids(self._get_ids(len(id_columns)), id_columns), values)

    def merge(self, other: object) -> NoReturn:
        """Raise `TypeError`, since the detectors of two streams do not merge."""
        raise TypeError("monitors cannot be merged; add their timelines, as in first.timeline + second.timeline")

    def __repr__(self) -> str:
        counts = (f"{name}={getattr(self, f'{name}_count')}" for name in ("scored", "pending", "expired", "duplicate"))
        return f"<Monitor {', '.join(counts)}, alerts={self.alert_count}>"

    @property
    def _plan(self) -> AggregationPlan:
        plan: AggregationPlan = self._aggregator.plan
        return plan

    @property
    def _state(self) -> ScoreState:
        return ScoreState(self._aggregator)

    def _list_predictions(self, y_pred: Any) -> list[object]:
        return event_batches.list_row_predictions(self._aggregator.names, y_pred)

    def _to_datetime(self, time_us: float) -> dt.datetime:
        axis = self._timeline._time_axis
        return axis.calendar.to_datetime(int(time_us)) if self._timeline.tz else EPOCH + int(time_us) * MICROSECOND

    def _score_row_slowly(self, y_true: Any, y_pred: Any, w: float, time_us: int, key: tuple[object, ...]) -> None:
        self._timeline.update(y_true, y_pred, w, t=self._to_datetime(time_us), **{"key": key} if key else {})

    def _record_change(self, change: Change, key: Iterable[object], output: int, time_us: int) -> None:
        if change.sign not in DIRECTIONS[self._direction]:
            return
        values = (value if isinstance(value, str | int | None) else str(value) for value in key)
        times = map(self._to_datetime, (change.start_time, time_us))
        losses = (math.sqrt(loss) if is_root_of_mean(self._loss) else loss for loss in (change.loss, change.loss_was))
        group = dict(zip(self._timeline.by, values, strict=False))
        model = self._aggregator.names and self._aggregator.names[output]
        fields: list[Any] = [*times, change.row + 1 - change.start_row, *losses]
        self._alerts.append(Alert(self.alert_count + 1, group, model, self._loss_name, *fields))

    def _advance_clock(self) -> None:
        clock = self._table.clock
        if not clock.close_window(self._table.held_count) or clock.now is None or self._label_timeout is None:
            return
        self._table.expire_ids(self._label_timeout // MICROSECOND)
        if self._retention is None:
            return
        retention_us = self._retention // MICROSECOND
        horizon = max(
            clock.now - retention_us - clock.now % (retention_us // _DROPS_PER_RETENTION + 1), MIN_TIMESTAMP_US
        )
        if horizon != self._retention_horizon:
            start = self._timeline._time_axis.calendar.find_bucket_start(horizon)
            self._aggregator.drop_groups_below(len(self._aggregator.axes) - 1, start)
            self._retention_horizon = horizon

    def _serialize_state(self) -> SavedState:
        with self._lock:
            durations = {"label_timeout": self._label_timeout, "retention": self._retention}
            monitor = {name: value and value // MICROSECOND for name, value in durations.items()} | {
                "direction": self._direction,
                "retention_horizon": self._retention_horizon,
                "join": self._table.serialize_state(),
                "groups": self._groups.serialize_state(),
                "alerts": [alert.to_dict() for alert in self._alerts],
            }
            return {**self._timeline._serialize_state(), "monitor": monitor}

    def _restore_state(self, plan: AggregationPlan, saved: SavedState) -> None:
        timeline, monitor = Timeline.__new__(Timeline), saved["monitor"]
        timeline._restore_state(plan, saved)
        timeline._time_axis.type_flags |= time_zones.encode_zone(saved["axes"][-1]["zone"])  # even without buckets
        self._attach_timeline(timeline)
        timeout, retention = (monitor[name] and monitor[name] * MICROSECOND for name in ("label_timeout", "retention"))
        self._set_options(timeout, retention, monitor["direction"])
        self._table.restore_state(monitor["join"])
        self._groups.restore_state(monitor["groups"], self._table.output_count)
        if not np.isin(self._table.list_pending_groups(), np.arange(bool(timeline.by), len(self._groups.groups))).all():
            raise ValueError("a pending prediction has no group")
        horizon = monitor["retention_horizon"]
        self._retention_horizon = (
            None if horizon is None else validate_integer(horizon, "retention_horizon", MIN_TIMESTAMP_US)
        )
        self._alerts.extend(map(Alert.from_dict, monitor["alerts"]))

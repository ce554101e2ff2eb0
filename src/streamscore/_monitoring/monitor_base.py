# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, name-defined, no-any-return, untyped-decorator"
"""The compiled base of `Monitor`, which takes each event through the join, the timeline and the detectors.

An event is validated before anything is stored, and is counted only after its row was scored.
"""

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t, double, longlong, p_double, pointer
from cython.cimports.libc.math import isfinite, isinf
from cython.cimports.streamscore._aggregates.plan import AggregationPlan
from cython.cimports.streamscore._aggregates.row_kernels import evaluate_term
from cython.cimports.streamscore._aggregates.structs import RowKeys
from cython.cimports.streamscore._groupby.aggregator import GroupedAggregator
from cython.cimports.streamscore._groupby.axis import Axis
from cython.cimports.streamscore._groupby.structs import MAX_AXES
from cython.cimports.streamscore._groupby.time_bucket_cache import CachedTimeAxisBase
from cython.cimports.streamscore._monitoring.change_detector import CusumDetector
from cython.cimports.streamscore._monitoring.fast_lock import FastLock
from cython.cimports.streamscore._monitoring.group_table import Group, GroupTable
from cython.cimports.streamscore._monitoring.join_table import ABSENT, LABELED, PREDICTED, Entry, JoinTable
from cython.cimports.streamscore._monitoring.key_index import KeyIndex

from streamscore._conversion.arrays import Floats, Integers, Row, Scalar
from streamscore._conversion.containers import is_missing, to_float
from streamscore._conversion.errors import BadRow, make_field_error
from streamscore._groupby.key_axis import KeyAxis
from streamscore._monitoring.group_table import is_idle

NO_KEY = cython.declare(object, object())  # a sentinel, because None is a valid key


@cython.cclass
class MonitorBase:
    """The subclass defines `_list_predictions`, `_score_row_slowly`, `_record_change` and `_advance_clock`."""

    _aggregator = cython.declare(GroupedAggregator, visibility="readonly")
    _table = cython.declare(JoinTable, visibility="readonly")
    _groups = cython.declare(GroupTable, visibility="readonly")
    _lock = cython.declare(FastLock, visibility="readonly")
    _has_timeout = cython.declare(cython.bint, visibility="public")
    _retention_horizon = cython.declare(object, visibility="public")  # a group that is idle since then starts anew
    loss_plan: AggregationPlan
    loss_index: Py_ssize_t
    skips_missing: cython.bint

    def _initialize_join(self, aggregator: GroupedAggregator, loss_plan: AggregationPlan, loss_index: int) -> None:
        """Score into `aggregator`, and watch the term at `loss_index` of `loss_plan`."""
        self._aggregator, self.loss_plan, self.loss_index = aggregator, loss_plan, loss_index
        self._table, self._groups = JoinTable(aggregator.states.output_count), GroupTable(len(aggregator.axes) - 1)
        self._lock, self.skips_missing = FastLock(), aggregator.plan.settings.missing == "skip"

    def add_prediction(self, id: object, y_pred: Row, w: Scalar = 1.0, *, t: object, key: object = NO_KEY) -> str:
        """Add the prediction of the row `id`, made at the time `t`. Return "pending", "scored" or "duplicate".

        With `models`, `y_pred` is a dict or a sequence with a value for each. `w` and `key` are as for `Timeline`.
        """
        table: JoinTable = get_table(self)
        bucket: longlong = 0
        zone_flags: cython.int = 0
        if (key is NO_KEY) != (self._groups.keys is None):
            self._timeline._check_has_keys(key is not NO_KEY)
        weight: double = read_number(self, w, "w")
        is_single: cython.bint = table.output_count == 1 and isinstance(y_pred, (float, int))
        predictions: Any = y_pred if is_single else self._list_predictions(y_pred)
        for output in range(table.output_count):
            read_number(self, predictions if is_single else predictions[output], "y_pred")
        self._lock.acquire()
        try:
            time_axis = cython.cast(CachedTimeAxisBase, self._aggregator.axes[len(self._aggregator.axes) - 1])
            t = time_axis.convert_common_forms(t)
            try:
                time_axis.encode_value(t, cython.address(bucket), cython.address(zone_flags))
            except ValueError as error:
                raise BadRow("t", getattr(error, "problem", str(error)), table.event_count) from None
            time: longlong = time_axis.to_microseconds(t)
            group: Py_ssize_t = 0 if key is NO_KEY else self._groups.get_or_insert(key)
            index: Py_ssize_t = get_id_index(table, id)
            values: p_double = prepare_prediction(table, index, time, bucket, group)
            if values:
                values[1] = weight
                for output in range(table.output_count):
                    values[2 + output] = read_number(self, predictions if is_single else predictions[output], "y_pred")
            time_axis.type_flags |= zone_flags
            outcome = process_event(self, index, PREDICTED)
            if self._has_timeout and table.clock.add_time(time):
                self._advance_clock()
                self._compact_tables()
            return outcome
        finally:
            self._lock.release()

    def add_label(self, id: object, y_true: Scalar) -> str:
        """Add the true value of the row `id`. Return "pending", "scored" or "duplicate"."""
        table: JoinTable = get_table(self)
        value: double = read_number(self, y_true, "y_true")
        self._lock.acquire()
        try:
            return store_label(self, get_id_index(table, id), value)
        finally:
            self._lock.release()

    def _add_prediction_rows(self, indices: Integers, fields: longlong[:, :], values: double[:, :]) -> None:
        """Add predictions. `fields` has each one's time, bucket and group, and `values` its weight and outputs."""
        index_view: cython.int[:] = indices
        for row in range(index_view.shape[0]):
            stored: p_double = prepare_prediction(
                self._table, index_view[row], fields[row, 0], fields[row, 1], fields[row, 2]
            )
            for column in range(values.shape[1] if stored else 0):
                stored[1 + column] = values[row, column]
            process_event(self, index_view[row], PREDICTED)
            if self._has_timeout and self._table.clock.add_time(fields[row, 0]):
                self._advance_clock()
        self._compact_tables()

    def _add_label_rows(self, indices: cython.int[:], values: Floats) -> None:
        value_view: double[:] = np.array(values, np.float64)
        for row in range(indices.shape[0]):
            store_label(self, indices[row], value_view[row])

    def _compact_tables(self) -> None:
        self._table.compact_ids()
        if self._groups.needs_compaction():
            new_indices = self._groups.compact_groups(self._table.list_pending_groups(), self._retention_horizon)
            self._table.renumber_groups(new_indices)

    def _get_ids(self, column_count: int) -> KeyIndex:
        return get_ids(self._table, column_count)


@cython.cfunc
def get_table(monitor: MonitorBase) -> JoinTable:
    if monitor._table is None:
        raise TypeError(f"{type(monitor).__name__}.__init__ was not called")
    return monitor._table


@cython.cfunc
@cython.exceptval(-1, check=True)
def read_number(monitor: MonitorBase, value: object, field: str) -> double:
    number: double = value if isinstance(value, float) else to_float(value, field, monitor._table.event_count)
    if isinf(number) or (number != number and not monitor.skips_missing) or (number < 0 and field == "w"):
        raise make_field_error(field, number, monitor._table.event_count)
    return number


@cython.cfunc
def get_ids(table: JoinTable, column_count: Py_ssize_t) -> KeyIndex:
    """The first id determines the number of columns."""
    if table.ids is None or not (table.held_count or len(table.ids.axes) == column_count):
        if not 0 < column_count <= MAX_AXES:
            raise ValueError(f"an id must have from 1 to {MAX_AXES} columns, not {column_count}")
        table.ids = KeyIndex([KeyAxis() for _ in range(column_count)])
    return table.ids


@cython.cfunc
@cython.exceptval(-1, check=False)
def get_id_index(table: JoinTable, id: Any) -> Py_ssize_t:
    if type(id) is int or (type(id) is str and id):
        return get_ids(table, 1).get_or_insert(id)
    parts: Sequence[object] = id if isinstance(id, (tuple, list)) else (id,)
    for part in parts:
        if (isinstance(part, str) and not part) or (not hasattr(part, "__len__") and is_missing(part)):
            raise BadRow("id", "is missing or empty", table.event_count)
    return get_ids(table, len(parts)).get_or_insert(id)


@cython.cfunc
def prepare_prediction(
    table: JoinTable, index: Py_ssize_t, time: longlong, bucket: longlong, group: Py_ssize_t
) -> p_double:
    """Store the fields of a prediction, and return where its values belong. Return NULL for a duplicate."""
    entry: pointer[Entry] = table.get_entry(index)
    if entry.status != ABSENT and entry.status != LABELED:
        return cython.NULL
    entry.time, entry.bucket, entry.group = time, bucket, group
    return table.get_values(index)


@cython.cfunc
def store_label(monitor: MonitorBase, index: Py_ssize_t, value: double) -> str:
    if monitor._table.get_entry(index).status != LABELED:
        monitor._table.get_values(index)[0] = value
    return process_event(monitor, index, LABELED)


@cython.cfunc
def process_event(monitor: MonitorBase, index: Py_ssize_t, status: cython.int) -> str:
    table: JoinTable = monitor._table
    entry: pointer[Entry] = table.get_entry(index)
    if entry.status != (LABELED if status == PREDICTED else PREDICTED):
        return table.record_event(entry, status)
    group = cython.cast(Group, monitor._groups.groups[entry.group])
    score_row(monitor, entry, table.get_values(index), group.key)
    outcome = table.record_event(entry, status)
    update_detectors(monitor, entry, table.get_values(index), group)
    return outcome


@cython.cfunc
@cython.exceptval(-1, check=False)
def score_row(monitor: MonitorBase, entry: pointer[Entry], values: p_double, key: tuple[object, ...]) -> cython.int:
    aggregator: GroupedAggregator = monitor._aggregator
    encoded_keys, type_flags = cython.declare(longlong[MAX_AXES]), cython.declare(cython.int[MAX_AXES])
    row_keys = RowKeys(has_cluster=False, has_time=aggregator.plan.is_order_dependent, cluster_block=0, time=entry.time)
    for i in range(len(key)):
        cython.cast(Axis, aggregator.axes[i]).encode_value(key[i], encoded_keys + i, type_flags + i)
    encoded_keys[len(key)], type_flags[len(key)] = entry.bucket, 0
    y_true: object = values[0]
    y_pred: object = values[2]
    if monitor._table.output_count > 1:
        y_pred = [values[2 + output] for output in range(monitor._table.output_count)]
        y_true = [y_true] * monitor._table.output_count
    try:
        if not aggregator.add_row(encoded_keys, type_flags, cython.address(row_keys), y_true, y_pred, values[1]):
            monitor._score_row_slowly(y_true, y_pred, values[1], entry.time, key)
    except BadRow as error:
        raise error.replace(row=monitor._table.event_count) from None
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def update_detectors(monitor: MonitorBase, entry: pointer[Entry], values: p_double, group: Group) -> cython.int:
    """Add each output's loss to the detector of the whole stream, and to that of `group` if it is another."""
    whole_stream = cython.cast(Group, monitor._groups.groups[0])
    loss: double = 0
    for output in range(monitor._table.output_count if values[1] > 0 else 0):
        evaluate_term(
            monitor.loss_plan.layout.terms + monitor.loss_index, values, values + 2 + output, cython.address(loss), 1
        )
        if isfinite(loss) and values[0] == values[0] and values[2 + output] == values[2 + output]:
            update_detector(monitor, whole_stream, output, loss, values[1], entry.time)
            if group is not whole_stream:
                update_detector(monitor, group, output, loss, values[1], entry.time)
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def update_detector(
    monitor: MonitorBase, group: Group, output: Py_ssize_t, loss: double, weight: double, time: longlong
) -> cython.int:
    if group.detectors is None or group.last_time is not monitor._table.clock.peak_time:
        if group.detectors is None or (group.key and is_idle(group, monitor._retention_horizon)):
            group.detectors = [CusumDetector() for _ in range(monitor._table.output_count)]
        group.last_time = monitor._table.clock.peak_time
    change = cython.cast(CusumDetector, group.detectors[output]).add_loss(loss, weight, time)
    if change is not None:
        monitor._record_change(change, group.key, output, time)
    return 0

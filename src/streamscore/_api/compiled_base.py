# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""The compiled bases of the scorers that hold an aggregator: one for merging, and one for each signature of `update`.

Scorers inherit these methods, because delegating to them would double the time of a single-row update.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import cython
from cython import Py_ssize_t, longlong
from cython.cimports.streamscore._aggregates.plan import AggregationPlan
from cython.cimports.streamscore._aggregates.structs import MAX_JACKKNIFE_BLOCKS, RowKeys
from cython.cimports.streamscore._conversion.batches import Batch, create_single_row_batch
from cython.cimports.streamscore._groupby.aggregator import GroupedAggregator
from cython.cimports.streamscore._groupby.axis import Axis
from cython.cimports.streamscore._groupby.state_array import StateArray
from cython.cimports.streamscore._groupby.structs import MAX_AXES
from cython.cimports.streamscore._groupby.ungrouped_aggregate import needs_chunked_conversion
from cython.cimports.streamscore._metrics.plan_cache import get_plan

from streamscore._aggregates.multioutput import Multioutput, combine_outputs
from streamscore._aggregates.settings import validate_integer
from streamscore._api.model_inputs import infer_models, select_row_predictions
from streamscore._api.state_formatting import explain_undefined_metric, format_scorer, get_field_values
from streamscore._conversion.arrays import Floats, Numbers, Row
from streamscore._conversion.batches import ForecastBatch
from streamscore._conversion.containers import is_scalar
from streamscore._conversion.forecasts import Forecast
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.batch_update import add_batch
from streamscore._groupby.ungrouped_aggregate import aggregate_in_chunks
from streamscore._metrics.registry import Metrics
from streamscore._serialization.group_states import restore_state, serialize_state
from streamscore._serialization.metadata import merge_metadata
from streamscore._serialization.state_arrays import SavedState

NO_KEY = cython.declare(object, object())  # a sentinel, because None is a valid key
NO_ROW_KEYS = cython.declare(RowKeys, RowKeys(has_cluster=False, has_time=False, cluster_block=0, time=0))


@cython.cclass
class AggregatorBase:
    """Stores, merges and serializes the aggregator of a scorer."""

    _aggregator = cython.declare(GroupedAggregator, visibility="public")
    _metadata = cython.declare(object, visibility="public")
    origin = cython.declare(object, visibility="public")  # the `Provenance`, if the rows came from a source

    @property
    def _plan(self) -> AggregationPlan:
        return get_aggregator(self).plan

    @property
    def _state(self) -> ScoreState:
        return ScoreState(get_aggregator(self), self.origin)

    @classmethod
    def _from_state(cls, state: ScoreState) -> Self:
        scorer = cls.__new__(cls)
        scorer._aggregator, scorer.origin = state.aggregator, state.provenance
        return scorer

    def reset(self) -> None:
        """Remove all rows and the provenance. The settings and the metadata are kept."""
        aggregator: GroupedAggregator = get_aggregator(self)
        axes = tuple([axis.create_empty() for axis in aggregator.axes])
        models = aggregator.names if aggregator.plan.ranking_metric else None
        self._aggregator, self.origin = GroupedAggregator(aggregator.plan, axes, models), None

    def merge(self, other: Self, allow_overlap: object = False) -> Self:
        """Add the rows of `other` without modifying it. `allow_overlap` disables the check for duplicate inputs."""
        if type(other) is not type(self) and not (isinstance(other, AggregatorBase) and other._kind == self._kind):
            raise TypeError(f"cannot merge {type(other).__name__} into {type(self).__name__}")
        source: AggregatorBase = other
        provenance = self.origin or source.origin
        if self.origin and source.origin:
            provenance = self.origin.merge(source.origin, allow_overlap)
        metadata = merge_metadata(self._metadata, source._metadata) if source._metadata else None
        aggregator: GroupedAggregator = get_aggregator(self)
        aggregator.merge(get_aggregator(source), self._align_axes(other) if aggregator.axes else None)
        if metadata:
            self.metadata.update(metadata)
        self.origin = provenance
        return self

    def __iadd__(self, other: Self) -> Self:
        return self.merge(other)

    def __add__(self, other: Self) -> Self:
        return (0 + self).merge(other)

    def __radd__(self, other: object) -> Self:
        """Return a copy for `0 + self`, which is how `sum` starts."""
        if not (isinstance(other, int) and other == 0):
            return NotImplemented
        return self._from_state(ScoreState(get_aggregator(self).create_empty_copy())).merge(self)

    def _serialize_state(self) -> SavedState:
        saved = serialize_state(get_aggregator(self))
        return saved if self.origin is None else saved | {"origin": self.origin.to_dict()}

    def _restore_state(self, plan: AggregationPlan, saved: SavedState) -> None:
        self._aggregator = restore_state(plan, saved)
        if "origin" in saved:
            from streamscore._serialization.provenance import Provenance

            self.origin = Provenance.from_dict(saved["origin"])


@cython.cfunc
@cython.inline
def get_aggregator(scorer: AggregatorBase) -> GroupedAggregator:
    if scorer._aggregator is None:
        raise TypeError(f"{type(scorer).__name__}.__init__ was not called")
    return scorer._aggregator


@cython.cclass
class CumulativeBase(AggregatorBase):
    """The base of `Accumulator` and `Fading`, which have one state per output."""

    _curve_row_count = cython.declare(Py_ssize_t, visibility="public")  # the number of rows passed to `curve`

    def __init__(
        self,
        metrics: Metrics = None,
        n_features: object = None,
        intercept: object = True,
        missing: object = "raise",
        quantiles: Iterable[float] | None = None,
    ) -> None:
        plan = get_plan(metrics, n_features, intercept, missing, None, None, None, None, quantiles)
        self._aggregator = GroupedAggregator.__new__(GroupedAggregator, plan)

    def update(self, y_true: Row, y_pred: Row | Forecast, w: object = 1.0) -> None:
        """Add one row with the weight `w`. For several outputs, pass a sequence or a dict as `y_true` and `y_pred`."""
        aggregator: GroupedAggregator = get_aggregator(self)
        if not aggregator.add_row(cython.NULL, cython.NULL, cython.address(NO_ROW_KEYS), y_true, y_pred, w):
            row = create_single_row_batch(y_true, y_pred, w, aggregator.get_rows_seen())
            if type(y_pred) is Forecast:
                add_batch(aggregator, row)
            else:
                aggregator.update_batch(row)

    def update_many(self, y_true: Numbers, y_pred: Numbers, w: Numbers | None = None) -> None:
        """Add a batch of shape (rows,) or (rows, outputs), with one weight for each row if `w` is given."""
        aggregator: GroupedAggregator = get_aggregator(self)
        if type(y_pred) is Forecast:
            add_batch(aggregator, ForecastBatch(y_true, y_pred, w))
        elif needs_chunked_conversion(y_true, y_pred, w) and not aggregator.plan.custom_metrics:
            aggregator.merge_states(aggregate_in_chunks(aggregator.plan, y_true, y_pred, w))
        else:
            aggregator.update_batch(Batch(y_true, y_pred, w))

    def curve(self, y_true: Numbers, y_pred: Numbers, every: Any = 1, w: Numbers | None = None) -> dict[str, Floats]:
        """Add a batch and return each metric after every `every`-th row. The row count continues across calls."""
        from streamscore._windows.cumulative_curve import record_cumulative_curve
        from streamscore._windows.curves import Curve

        if self._plan.has_sketch:
            raise ValueError("curve does not support metrics from a quantile sketch; call get after each batch instead")
        batch = self._aggregator.align_batch(Batch(y_true, y_pred, w))
        curve = Curve(self._plan, batch, every, self._curve_row_count)
        self._aggregator.merge_states(record_cumulative_curve(curve, batch, self._get_states()))
        self._curve_row_count += batch.row_count
        return curve.to_columns(self._get_states())

    def get(self, name: Any = None, multioutput: Multioutput = None) -> float | Floats:
        """Return the metric `name`: a float, or an array with several outputs. It is NaN while it is undefined.

        `multioutput` is "raw_values", "uniform_average", "variance_weighted" or a weight for each output.
        """
        states: StateArray = get_aggregator(self).states
        is_plain = multioutput is None or (type(multioutput) is str and multioutput == "uniform_average")
        if states.output_count > 1 or not is_plain:
            return combine_outputs(states.plan, self._get_states(), name, multioutput)
        states.finalize_group(0)
        return states.plan.evaluate_state(states.plan.get_metric_index(name), states.moments)

    def result(self, multioutput: Multioutput = None) -> dict[str, Any]:
        """Return every metric by name, computed from the same rows. `multioutput` is as for `get`."""
        states: StateArray = get_aggregator(self).states
        plan: AggregationPlan = states.plan
        if states.output_count > 1 or multioutput is not None:
            moments = self._get_states()
            return {name: combine_outputs(plan, moments, name, multioutput) for name in plan.metrics}
        states.finalize_group(0)
        return {name: plan.evaluate_state(index, states.moments) for name, index in plan.metric_indices.items()}

    def why(self, name: object = None, output: object = None) -> str | None:
        """Return why the metric `name` is undefined, or None. `output` defaults to the first undefined output."""
        return explain_undefined_metric(self._plan, self._get_states(), name, output)

    @property
    def n(self) -> Any:
        """The number of scored rows: an int or, like `weight` and `skipped`, an array with several outputs."""
        return get_field_values(self._plan, self._get_states(), "count")

    @property
    def weight(self) -> Any:
        """The sum of the rows' weights."""
        return get_field_values(self._plan, self._get_states(), "weight")

    @property
    def skipped(self) -> Any:
        """The number of rows skipped because of a missing value."""
        return get_field_values(self._plan, self._get_states(), "skipped")

    def reset(self) -> None:
        """Remove all rows and the provenance. The settings and the metadata are kept."""
        AggregatorBase.reset(self)
        self._curve_row_count = 0

    def __repr__(self) -> str:
        return format_scorer(type(self).__name__, self._plan.settings, self._plan, self._get_states())

    def _get_states(self) -> Floats:
        return get_aggregator(self).take_snapshot().states.get_moment_states()[0]

    def _serialize_state(self) -> SavedState:
        return {"curved": self._curve_row_count, **AggregatorBase._serialize_state(self)}

    def _restore_state(self, plan: AggregationPlan, saved: SavedState) -> None:
        AggregatorBase._restore_state(self, plan, saved)
        self._curve_row_count = validate_integer(saved["curved"], "curved", 0)


def compute_metric(
    name: object,
    y_true: Numbers,
    y_pred: Numbers,
    w: Numbers | None,
    multioutput: Multioutput,
    n_features: object = None,
    intercept: object = True,
) -> float | Floats:
    scorer: CumulativeBase = CumulativeBase.__new__(CumulativeBase)
    scorer._aggregator = GroupedAggregator.__new__(GroupedAggregator, get_plan(name, n_features, intercept))
    scorer.update_many(y_true, y_pred, w)
    return scorer.get(None, multioutput)


@cython.cclass
class ClusteredBase(AggregatorBase):
    """The base of `Estimate` and `Comparison`, which define `_hash_cluster`, `_read_time` and `_add_row_as_batch`."""

    def update(
        self, y_true: Row, y_pred: Row | Forecast, w: object = 1.0, cluster: object = None, *, t: object = None
    ) -> None:
        """Add one row with the weight `w`. Rows with the same `cluster`, or with close times `t`, may be correlated.

        `cluster` is a tuple if there are two cluster columns.
        For a comparison, `y_pred` maps each model to its prediction, or lists them in the order of `models`.
        """
        aggregator: GroupedAggregator = get_aggregator(self)
        row_keys: RowKeys = NO_ROW_KEYS
        is_supported: cython.bint = True
        models = None
        if aggregator.plan.layout.is_comparison:
            models = aggregator.states.names or infer_models(y_pred)
            y_true, y_pred = broadcast_to_models(aggregator, models, y_true, y_pred)
        if cluster is not None:
            is_supported = t is None and not isinstance(cluster, (tuple, list))
            row_keys.has_cluster = True
            row_keys.cluster_block = self._hash_cluster(cluster) % MAX_JACKKNIFE_BLOCKS if is_supported else 0
        elif t is not None:
            row_keys.has_time, row_keys.time = True, self._read_time(t)
            is_supported = row_keys.time == row_keys.time and aggregator.plan.settings.uncertainty == "serial"
        if not (
            is_supported and aggregator.add_row(cython.NULL, cython.NULL, cython.address(row_keys), y_true, y_pred, w)
        ):
            self._add_row_as_batch(create_named_row(aggregator, models, y_true, y_pred, w), cluster, t)


@cython.cclass
class GroupedBase(AggregatorBase):
    """The base of `Grouped`, which defines `_align_axes` and `_add_row_as_batch`."""

    def update(
        self,
        key: object,
        y_true: Row,
        y_pred: Row | Forecast,
        w: object = 1.0,
        cluster: object = None,
        *,
        t: object = None,
    ) -> None:
        """Add one row with the weight `w` to the group `key`, which is a tuple if there are several key columns.

        With intervals or a comparison, `y_pred`, `cluster` and `t` are as for `Comparison.update`.
        """
        aggregator: GroupedAggregator = get_aggregator(self)
        models = None
        if aggregator.plan.layout.is_comparison:
            models = aggregator.states.names or infer_models(y_pred)
            y_true, y_pred = broadcast_to_models(aggregator, models, y_true, y_pred)
        if cluster is not None or t is not None or not try_add_row(aggregator, key, None, y_true, y_pred, w):
            self._add_row_as_batch(create_named_row(aggregator, models, y_true, y_pred, w), key, cluster, t)


@cython.cclass
class TimelineBase(AggregatorBase):
    """The base of `Timeline`, which defines `_align_axes` and `_add_row_as_batch`."""

    def update(
        self,
        y_true: Row,
        y_pred: Row | Forecast,
        w: object = 1.0,
        *,
        t: object,
        key: object = NO_KEY,
        cluster: object = None,
    ) -> None:
        """Add one row with the weight `w` at the time `t`. `key` and `cluster` are as for `Grouped.update`."""
        aggregator: GroupedAggregator = get_aggregator(self)
        models = None
        if aggregator.plan.layout.is_comparison:
            models = aggregator.states.names or infer_models(y_pred)
            y_true, y_pred = broadcast_to_models(aggregator, models, y_true, y_pred)
        axis_values = (t,) if key is NO_KEY else (*key, t) if isinstance(key, (tuple, list)) else (key, t)
        try:
            if cluster is None and try_add_row(aggregator, axis_values, t, y_true, y_pred, w):
                return
        except ValueError:  # the batch path applies `missing` and reports the row index
            pass
        row = create_named_row(aggregator, models, y_true, y_pred, w)
        self._add_row_as_batch(row, t, key, key is not NO_KEY, cluster)


@cython.cfunc
@cython.exceptval(-1, check=False)
def try_add_row(
    aggregator: GroupedAggregator, key: Any, t: object, y_true: object, y_pred: object, w: object
) -> cython.bint:
    """Add one row to the group `key` on the fast path. Return false if the caller must add it as a batch instead.

    `t` is the value of the last axis if that is time, or else None.
    """
    row_keys: RowKeys = NO_ROW_KEYS
    encoded_keys, type_flags = cython.declare(longlong[MAX_AXES]), cython.declare(cython.int[MAX_AXES])
    axes: tuple[object, ...] = aggregator.axes
    is_sequence: cython.bint = isinstance(key, (tuple, list))
    if len(axes) != (len(key) if is_sequence else 1):
        return False
    for i in range(len(axes)):
        cython.cast(Axis, axes[i]).encode_value(key[i] if is_sequence else key, encoded_keys + i, type_flags + i)
    if t is not None and aggregator.plan.is_order_dependent:
        row_keys.has_time, row_keys.time = True, axes[len(axes) - 1].to_microseconds(t)
    return axes is aggregator.axes and aggregator.add_row(
        encoded_keys, type_flags, cython.address(row_keys), y_true, y_pred, w
    )


@cython.cfunc
def create_named_row(aggregator: GroupedAggregator, models: object, y_true: object, y_pred: object, w: object) -> Batch:
    """Create a batch of one row. Its outputs are `models` if they are compared, which names those of `aggregator`."""
    row: Batch = create_single_row_batch(y_true, y_pred, w, aggregator.get_rows_seen())
    row.names = models or row.names
    return row


@cython.cfunc
def broadcast_to_models(aggregator: GroupedAggregator, models: tuple[str, ...], y_true: object, y_pred: Any) -> Any:
    """Return one row's `y_true` and `y_pred` with a value for each of `models`. With axes, `y_true` may have those."""
    if type(y_pred) is dict:
        y_pred = [y_pred[model] if model in y_pred else select_row_predictions(y_pred, models) for model in models]
    elif type(y_pred) is not list:
        y_pred = select_row_predictions(y_pred, models)
    is_shared: cython.bint = type(y_true) is float or not aggregator.axes or is_scalar(y_true)
    return [y_true] * len(models) if is_shared else y_true, y_pred

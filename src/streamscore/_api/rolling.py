"""Metrics over a sliding window."""

import datetime as dt
from typing import Any, Literal, NoReturn

import numpy as np

from streamscore._aggregates.multioutput import Multioutput, combine_outputs
from streamscore._aggregates.plan import AggregationPlan
from streamscore._aggregates.settings import validate_integer
from streamscore._api.accumulator import Accumulator
from streamscore._api.scorer import Scorer
from streamscore._api.state_formatting import explain_undefined_metric, format_scorer, get_field_values
from streamscore._conversion.errors import MissingSettingError
from streamscore._conversion.nanoseconds import NO_TIMESTAMP
from streamscore._conversion.time_intervals import Duration, parse_fixed_duration, to_duration_ns
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import Metrics
from streamscore._serialization.state_arrays import SavedState, decode_moment_states, decode_output_names
from streamscore._windows.rolling_window import RollingWindow


class Rolling(RollingWindow, Scorer):
    """Metrics over a sliding window. An evicted row has no effect on the result.

    >>> rolling = Rolling(["mse"], window=2)
    >>> rolling.update_many([1e12, 1, 3], [0, 1, 4])
    >>> rolling.get()
    0.5

    `window` is a number of rows, or a duration such as "1h" or a timedelta. A time window holds the rows with
    latest − window < t ≤ latest, and rejects a row that is older than the previous row.
    For out-of-order rows, use a `Timeline` and its `table(window=...)`. The other arguments are as for
    `Accumulator`.
    """

    __slots__ = ("__weakref__", "_metadata", "_window_size")
    _kind = "rolling"

    def __init__(
        self,
        metrics: Metrics = None,
        window: int | Duration | None = None,
        n_features: int | None = None,
        intercept: bool = True,
        missing: Literal["raise", "skip"] = "raise",
    ) -> None:
        try:
            plan, self._metadata = get_plan(metrics, n_features, intercept, missing), None
        except MissingSettingError as error:
            if error.setting != "quantiles":
                raise
            raise _create_forecast_error(error.metric_name) from None
        if isinstance(window, Duration):
            duration = parse_fixed_duration(window, "window") if isinstance(window, str) else window
            self._initialize_window(plan, 0, to_duration_ns(duration))
        else:
            self._initialize_window(plan, validate_integer(window, "window, unless it is a duration,", 1), 0)

    def _initialize_window(self, plan: AggregationPlan, row_count: int, duration_ns: int) -> None:
        if plan.has_sketch:
            raise ValueError("median_ae and quantile_ae cannot be windowed: a quantile sketch cannot evict rows")
        for name, metric in plan.metrics.items():
            if metric.input_pair:
                raise _create_forecast_error(name)
        RollingWindow.__init__(self, plan, row_count, duration_ns)
        self._window_size = {"rows": row_count} if row_count else {"nanoseconds": duration_ns}

    def reset(self) -> None:
        """Remove all rows. The settings and the metadata are kept."""
        self._initialize_window(self._plan, self._window_size.get("rows", 0), self._window_size.get("nanoseconds", 0))

    @property
    def window(self) -> int | dt.timedelta:
        """The size of the window: a number of rows, or a duration."""
        return self._window_size.get("rows") or dt.timedelta(microseconds=self._window_size["nanoseconds"] // 1000)

    @property
    def accumulator(self) -> Accumulator:
        """A new `Accumulator` of the rows that are in the window now."""
        return Accumulator._from_state(self._state)

    @property
    def n(self) -> Any:
        """The number of rows in the window: an int or, like `weight` and `skipped`, an array with several outputs."""
        return get_field_values(self._plan, self._get_states(), "count")

    @property
    def weight(self) -> Any:
        """The sum of the weights of the rows in the window."""
        return get_field_values(self._plan, self._get_states(), "weight")

    @property
    def skipped(self) -> Any:
        """The number of rows skipped because of a missing value."""
        return get_field_values(self._plan, self._get_states(), "skipped")

    def result(self, multioutput: Multioutput = None) -> dict[str, Any]:
        """Return every metric by name, computed from the same rows. `multioutput` is as for `get`."""
        states = self._get_states()
        return {name: combine_outputs(self._plan, states, name, multioutput) for name in self._plan.metrics}

    def why(self, name: str | None = None, output: int | None = None) -> str | None:
        """Return why the metric `name` is undefined, or None. `output` defaults to the first undefined output."""
        return explain_undefined_metric(self._plan, self._get_states(), name, output)

    def merge(self, other: object, allow_overlap: bool = False) -> NoReturn:
        raise TypeError("windows cannot be merged, as their rows have no common order; merge their .accumulator")

    __add__ = __radd__ = merge

    def __repr__(self) -> str:
        plan = self._plan
        return format_scorer(type(self).__name__, plan.settings, plan, self._get_states(), window=self.window)

    @property
    def _state(self) -> ScoreState:
        moments = self._get_states()
        snapshot = Snapshot.from_ungrouped(StateArray(self._plan, len(moments), 1, self._names).set_moments(moments))
        return ScoreState(GroupedAggregator.from_snapshot(snapshot), rolling_window=self.window)

    def _serialize_state(self) -> SavedState:
        stacks, skipped_counts, rows_seen, curve_row_count, watermark, is_zoned = self._export()
        entries, timestamps, front_sizes = zip(*stacks, strict=True)
        return {
            **({"names": self._names} if self._names else {}),
            "window": self._window_size,
            "sizes": [len(entry) for entry in entries],
            "fronts": list(front_sizes),
            "skipped": skipped_counts.astype(int).tolist(),
            "passed": rows_seen,
            "curved": curve_row_count,
            "clock": None if is_zoned is None else watermark,
            "zoned": is_zoned,
            "times": np.concatenate(timestamps).tolist(),
            "summaries": np.concatenate(entries),
        }

    def _restore_state(self, plan: AggregationPlan, saved: SavedState) -> None:
        self._metadata = None
        if "rows" in saved["window"]:
            self._initialize_window(plan, validate_integer(saved["window"]["rows"], "the window", 1), 0)
        else:
            duration = np.timedelta64(saved["window"]["nanoseconds"], "ns")
            self._initialize_window(plan, 0, to_duration_ns(duration))
        sizes, skipped_counts = ([validate_integer(n, name, 0) for n in saved[name]] for name in ("sizes", "skipped"))
        rows_seen, curve_row_count = (validate_integer(saved[name], name, 0) for name in ("passed", "curved"))
        is_zoned = None if saved["zoned"] is None else bool(saved["zoned"])
        watermark = NO_TIMESTAMP if is_zoned is None else saved["clock"]
        split_offsets = np.cumsum(sizes)[:-1]
        entries = np.split(decode_moment_states(plan, saved["summaries"], sum(sizes)), split_offsets)
        timestamps = np.split(np.array(saved["times"], np.int64), split_offsets)
        if any(np.any(times[:-1] > times[1:]) or np.any(times > watermark) for times in timestamps):
            raise ValueError("its timestamps are out of order")
        self._names = decode_output_names(saved, len(sizes))
        stacks = list(zip(entries, timestamps, saved["fronts"], strict=True))
        self._import(stacks, skipped_counts, rows_seen, curve_row_count, watermark, is_zoned)


def _create_forecast_error(name: str) -> ValueError:
    return ValueError(
        f"{name} cannot be windowed by rows, as it needs inputs other than y_true and y_pred; "
        "use a Timeline (--time) and its window"
    )

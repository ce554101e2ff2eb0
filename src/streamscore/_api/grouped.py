"""Metrics for each group of rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self, overload

import numpy as np

from streamscore._api.accumulator import Accumulator
from streamscore._api.compiled_base import GroupedBase
from streamscore._api.keyed_scorer import KeyedScorer, split_key
from streamscore._api.model_inputs import add_dependent_batch, check_model_row_order, create_model_batch, to_row_column
from streamscore._api.ungrouped import create_ungrouped_scorer
from streamscore._conversion.arrays import Numbers
from streamscore._conversion.batches import Batch
from streamscore._conversion.bins import Keys
from streamscore._conversion.column_names import Names
from streamscore._conversion.key_columns import split_columns
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._groupby.factory import Looks, create_aggregator, create_key_axes
from streamscore._groupby.key_axis import KeyAxis
from streamscore._groupby.snapshot import Snapshot
from streamscore._groupby.state_array import StateArray
from streamscore._metrics.plan_cache import get_plan
from streamscore._metrics.registry import Metrics
from streamscore._results.text_formatting import escape_unprintable
from streamscore._results.values import build_result_columns


class Grouped(GroupedBase, KeyedScorer):
    """An `Accumulator` for each key, stored as one array.

    >>> grouped = Grouped(["mse"], by="shop")
    >>> grouped.update_many(["a", "a", None, None], [1, 2, 3, 4], [1, 2, 3, 5])
    >>> grouped[None].get()
    0.5
    >>> grouped.result()
    {'shop': ['a', None], 'n': array([2, 2]), 'skipped': array([0, 0]), 'mse': array([0. , 0.5])}

    `by` names the key columns; one that is `Bins` with edges takes numbers.
    With `intervals`, each group is an `Estimate`. With `compare`, each is a `Comparison` of
    the models that it lists or, if it is True, that the first `y_pred` names. `independent` and `looks` are as for
    `Comparison`, and the other arguments as for `Accumulator`.
    """

    __slots__ = ("__weakref__",)
    _kind = "grouped"

    def __init__(
        self,
        metrics: Metrics = None,
        n_features: int | None = None,
        intercept: bool = True,
        missing: Literal["raise", "skip"] = "raise",
        by: Keys | None = None,
        quantiles: Iterable[float] | None = None,
        *,
        intervals: bool = False,
        compare: bool | Names = False,
        independent: bool = False,
        looks: Looks | None = None,
    ) -> None:
        plan = get_plan(metrics, n_features, intercept, missing, quantiles=quantiles)
        axes = create_key_axes(by) or (KeyAxis(),)
        self._aggregator = create_aggregator(plan, axes, intervals, compare, independent, looks)

    def update_many(
        self,
        keys: object,
        y_true: Numbers,
        y_pred: Numbers,
        w: Numbers | None = None,
        cluster: object = None,
        *,
        t: object = None,
    ) -> None:
        """Add a batch. `keys` is a column, or several as a data frame, a dict, a tuple or a list of tuples.

        With intervals or a comparison, `y_pred`, `cluster` and `t` are as for `Comparison.update_many`.
        """
        batch = create_model_batch(self._aggregator, y_true, y_pred, w)
        columns, names = split_columns(keys, batch.row_count, self._explicit_by)
        check_model_row_order(y_pred, *columns, y_true, w, cluster, t)
        self._add_keyed_batch(batch, columns, names, cluster, t)

    def result(self) -> dict[str, Any]:
        """Return columns for a data frame: the sorted keys, n, skipped and the metrics.

        With several outputs, each group has one row per output, identified by an `output` column.
        """
        return build_result_columns(self._aggregator.take_snapshot())

    @overload
    def total(self, by: None = None) -> Accumulator: ...
    @overload
    def total(self, by: Names) -> Self: ...
    def total(self, by: Names | None = None) -> Any:
        """Return a new `Accumulator` of all the groups, or with `by` a new `Grouped` of those key columns."""
        state = self._state.project_axes(by)
        return self._from_state(state) if state.aggregator.axes else create_ungrouped_scorer(state)

    def __getitem__(self, key: object) -> Any:
        """Return a new `Accumulator`, `Estimate` or `Comparison` of the group `key`."""
        states = self._find_group(key)
        if states is None:
            raise KeyError(key)
        aggregator = GroupedAggregator.from_snapshot(Snapshot.from_ungrouped(states))
        return create_ungrouped_scorer(ScoreState(aggregator, self._restrict_origin(key)))

    def __contains__(self, key: object) -> bool:
        return self._find_group(key) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._aggregator)

    def __repr__(self) -> str:
        key_names = escape_unprintable(", ".join(self.by))
        return f"<Grouped {len(self)} groups by {key_names}; {repr(self.total()).partition(' ')[2]}"

    @property
    def _explicit_by(self) -> tuple[str, ...] | None:
        return self.by if self._aggregator.axes[0].name is not None else None

    def _find_group(self, key: object) -> StateArray | None:
        encoded_key = self._find_encoded_key(key)
        return None if encoded_key is None else self._aggregator.find_group(np.array(encoded_key, np.int64))

    def _add_row_as_batch(self, row: Batch, key: object, cluster: object, t: object) -> None:
        self._add_keyed_batch(
            row, [[value] for value in split_key(key)], None, to_row_column(cluster), to_row_column(t)
        )

    def _add_keyed_batch(
        self, batch: Batch, columns: Sequence[object], names: tuple[str, ...] | None, cluster: object, t: object
    ) -> None:
        if not batch.row_count:
            return
        self._ensure_key_column_count(len(columns))
        add_dependent_batch(self._aggregator, batch, columns, cluster, t)
        for axis, name in zip(self._aggregator.axes, names or (), strict=False):
            axis.name = name

    def _ensure_key_column_count(self, column_count: int) -> None:
        """Raise unless there are `column_count` key columns. Without `by`, the first keys set the count."""
        if column_count != len(self._aggregator.axes) and not self._explicit_by:
            self._aggregator.set_axes(tuple(KeyAxis() for _ in range(column_count)))
        self._check_key_column_count(column_count)

    def _align_axes(self, other: Self) -> list[int] | None:
        """Return the index in `other` of each key column if both scorers name theirs, or None to match by position."""
        if self._explicit_by and other._explicit_by:
            return self._match_axes(other)
        if len(other):
            self._ensure_key_column_count(len(other.by))
        return None

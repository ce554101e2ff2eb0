"""Computes the scale of each series from the seasonal differences of its history."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from streamscore._aggregates.settings import validate_integer
from streamscore._conversion.arrays import Floats, Integers, allocate_pooled_array, concatenate_arrays, take_rows
from streamscore._conversion.column_names import Names, normalize_name, to_name_tuple
from streamscore._conversion.containers import is_scalar
from streamscore._conversion.errors import MISSING_VALUE_MESSAGE, BadRow, SumOverflowError
from streamscore._conversion.forecasts import Scales
from streamscore._conversion.key_columns import split_columns
from streamscore._conversion.sort_keys import SortKeys, concatenate_sort_keys, read_sort_keys
from streamscore._execution import executor
from streamscore._execution.date_order import run_with_date_order
from streamscore._execution.expanding_scales import ExpandingScales, compute_scales
from streamscore._execution.inputs import open_input
from streamscore._execution.operators import BatchConsumer, Operator
from streamscore._execution.query_plan import QueryPlan
from streamscore._execution.series_scales import BatchKeys, SeriesIndex, SeriesScales
from streamscore._execution.spec import ScoreSpec
from streamscore._groupby.hash_table import GroupHashTable, remap_codes
from streamscore._groupby.seasonal_differences import (
    compute_seasonal_differences,
    find_first_unordered_row,
    find_last_rows,
    pack_sort_keys,
)
from streamscore._io.source import SourceBatch


class History(SeriesScales):
    """Reads historical values once, in any row order, and stores each series' scales for `mase` and `rmsse`.

    >>> past = {"id": ["a", "a", "a"], "day": [3, 1, 2], "y": [9, 1, 2]}
    >>> History(past, "y", by="id", time="day").scales(["a"]).by_metric
    {'mase': array([4.]), 'rmsse': array([5.])}

    `source` is as for `score`. `time` holds timestamps or numbers, and `season` is the lag in rows of one series.
    `true` names the column of values and `by` the key columns. `missing` and `time_format` are as for `Timeline`.
    If `expanding` is true, the scales up to every row are stored too, which a `cutoff` requires.
    """

    def __init__(
        self,
        source: object,
        true: str,
        *,
        time: str,
        by: Names | None = None,
        season: int = 1,
        missing: Literal["raise", "skip"] = "raise",
        time_format: str | None = None,
        expanding: bool = False,
    ) -> None:
        self.time, self.time_format = time, time_format
        self.by, self.season = to_name_tuple(by or ()), validate_integer(season, "season", 1)
        self._series = SeriesIndex(len(self.by))
        with _add_error_prefix():
            history_input = open_input(source, ScoreSpec())
        collector = _HistoryCollector(
            to_name_tuple([true]),
            to_name_tuple([*self.by, time]),
            skip_missing=missing == "skip",
            copy_buffers=history_input.reuses_buffers,
        )

        def read_batches(spec: ScoreSpec) -> list[_HistoryBatch]:
            plan = QueryPlan.from_operator(
                dataclasses.replace(collector, time_format=spec.time_format), missing == "skip"
            )
            progresses = executor.run_sources(map(executor.Progress, history_input.open_sources(plan)), plan)
            outputs = [output for progress in progresses if progress.finished for output in progress.operator_outputs]
            return [output.content for output in outputs]

        with _add_error_prefix():
            batches = run_with_date_order(read_batches, ScoreSpec(time=time, time_format=time_format), history_input)
            self._compute_scales(batches, expanding)

    def _compute_scales(self, chunks: list["_HistoryBatch"], expanding: bool) -> None:
        if not chunks:
            raise ValueError("there are no rows")
        series = concatenate_arrays([self._series.get_or_insert_ids(chunk.keys) for chunk in chunks])
        values = concatenate_arrays([chunk.values for chunk in chunks])
        time_keys = concatenate_sort_keys([chunk.times for chunk in chunks])
        ticks, series_lengths = time_keys.to_int64(), np.zeros(self._series.count, np.int64)
        order = None
        if find_first_unordered_row(series, ticks, series_lengths) >= 0:
            order, series, ticks = _sort_by_series_and_time(series, ticks, len(series_lengths))
            values = take_rows(values, order)
            if (row := find_first_unordered_row(series, ticks, series_lengths)) >= 0:
                key = dict(zip(self.by, self._series.decode_key(series[row]), strict=True))
                problem = f"the series {key} has" if key else "there are"
                time = time_keys.format_value(order[row])
                raise ValueError(f"{problem} two rows at {time}; by= (--by) must identify each series uniquely")
        running_sums = np.empty((len(series), 3)) if expanding else None
        counts, absolute_sums, squared_sums = compute_seasonal_differences(
            series, values, series_lengths, self.season, running_sums
        )
        if not np.isfinite(squared_sums).all():
            raise SumOverflowError("the squares of the changes overflow float64")
        self._scales = compute_scales(counts, absolute_sums, squared_sums)
        self._scales.is_short[:-1] &= series_lengths > 0
        self._series_count = int(np.count_nonzero(series_lengths))
        last_rows = np.append(find_last_rows(series, values, len(series_lengths)), -1)
        end_times = time_keys.values[last_rows if order is None else order[last_rows]]
        self._end_times = SortKeys(end_times, time_keys.is_zoned, last_rows < 0)
        self._expanding_scales = None
        if running_sums is not None:
            times = time_keys.values if order is None else time_keys.values[order]
            self._expanding_scales = ExpandingScales.from_rows(series, times, running_sums)

    def scales(self, keys: Any, cutoff: Any = None) -> Scales:
        """Return each row's scale, for a `Forecast`. `keys` are as for `Grouped`, or without `by` the row count.

        `cutoff` holds a time for each row, and only the history up to that time then scales the row.
        """
        series = self._lookup_series(*self._split_keys(keys))
        if cutoff is None or not len(series):
            return self._lookup_scales(series)
        self._check_expanding()
        if is_scalar(cutoff) or len(cutoff) != len(series):
            raise ValueError(f"cutoff must hold a time for each of the {len(series)} rows")
        cutoffs = self._read_times(cutoff, "cutoff", None)
        if cutoffs.is_missing is not None:
            raise BadRow("cutoff", "is missing", int(cutoffs.is_missing.argmax()))
        return self._lookup_scales(series, cutoffs)

    def _split_keys(self, keys: Any) -> tuple[list[object], int]:
        """Return the columns of `keys` and their row count."""
        if not self.by:
            return [], validate_integer(keys, "keys, which is the row count if by is empty,", 0)
        first_column = next(iter(keys.values())) if isinstance(keys, dict) else keys[0] if type(keys) is tuple else keys
        row_count = len(first_column)
        columns = split_columns(keys, row_count, self.by)[0]
        if len(columns) != len(self.by):
            raise ValueError(f"each key must have {len(self.by)} column(s), not {len(columns)}")
        return columns, row_count


@contextlib.contextmanager
def _add_error_prefix() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.args = (f"in the history, {error}",)
        raise


def resolve_history(spec: ScoreSpec) -> History:
    """Return `spec.history` if it is a `History`, or else read it as a source with the columns of `spec`.

    The columns of `spec.by` that the source has identify its series.
    """
    if len(set(spec.true)) != 1:
        raise ValueError("history= (--history) supports exactly one column of true values")
    if isinstance(spec.history, History):
        if spec.season not in (None, spec.history.season):
            raise ValueError(f"the History was created with season={spec.history.season}")
        if spec.cutoff is not None:
            spec.history._check_expanding()
        return spec.history
    if spec.time is None:
        raise ValueError("history= (--history) needs time= (--time), the column that orders its rows")
    season = 1 if spec.season is None else spec.season
    other_names = {normalize_name(name) for name in (spec.time, *(bins.column for bins in spec.bins))}
    key_names = [name for name in spec.by if normalize_name(name) not in other_names]
    with _add_error_prefix():
        history_input = open_input(spec.history, ScoreSpec())
        absent_names = history_input.find_absent_columns(key_names, QueryPlan.from_operator(Operator(spec.true[:1])))
    return History(
        history_input,
        spec.true[0],
        time=spec.time,
        by=[name for name in key_names if name not in absent_names],
        season=season,
        missing=spec.missing,
        time_format=spec.time_format,
        expanding=spec.cutoff is not None,
    )


def _sort_by_series_and_time(
    series: Integers, ticks: Integers, series_count: int
) -> tuple[Integers, Integers, Integers]:
    """Sort by series and time. Return the permutation, the sorted series ids and order-preserving time keys.

    If the series id, time rank and row index fit in one int64, sorting the packed values is much faster than `lexsort`.
    """
    time_ranks, hash_table = allocate_pooled_array((len(ticks),), np.int32), GroupHashTable(1)
    hash_table.get_or_insert_ids(ticks, time_ranks)
    remap_codes(time_ranks, hash_table.get_keys()[:, 0].argsort().argsort().astype(np.int32))
    row_index_bits = len(ticks).bit_length()
    if (series_count * hash_table.count) << row_index_bits >= 2**63:
        order = np.lexsort((time_ranks, series))
        return order, series.take(order), ticks.take(order)
    packed_keys = pack_sort_keys(series, time_ranks, hash_table.count, row_index_bits)
    packed_keys.sort()
    order = allocate_pooled_array(packed_keys.shape, np.int64)
    np.bitwise_and(packed_keys, (1 << row_index_bits) - 1, out=order)
    packed_keys >>= row_index_bits
    return order, np.floor_divide(packed_keys, hash_table.count, out=time_ranks, casting="unsafe"), packed_keys


class _HistoryBatch(NamedTuple):
    keys: BatchKeys
    times: SortKeys
    values: Floats


@dataclasses.dataclass(frozen=True)
class _HistoryCollector(Operator):
    """Collects the rows, copying them if the source may reuse its buffers. The last key is the time column."""

    skip_missing: bool = False
    time_format: str | None = None
    copy_buffers: bool = True

    def process_batch(self, batch: SourceBatch, consume: BatchConsumer, outputs: list[object]) -> None:
        numeric_columns, columns, _ = self.unpack_batch(batch)
        (true,), (*by, time) = self.numeric_columns, self.scored_key_columns
        values = np.require(numeric_columns[true], np.float64, ("C", "A"))
        if values.ndim != 1 or is_scalar(columns[time]):
            raise ValueError(f"{true!r} and {time!r} must hold one value for each row")
        if not len(values):
            return
        if not np.isfinite(values).all():
            for is_invalid, problem in (
                (np.isinf(values), "is infinite"),
                (np.isnan(values) & (not self.skip_missing), MISSING_VALUE_MESSAGE),
            ):
                if is_invalid.any():
                    raise BadRow(true, problem, int(is_invalid.argmax()))
        keys = BatchKeys.from_columns([columns[name] for name in by], len(values))
        times = read_sort_keys(columns[time], time, self.time_format)
        if self.copy_buffers:
            times, values = times._replace(values=times.values.copy()), values.copy()
        outputs.append(_HistoryBatch(keys, times, values))

"""Exposes the current values of any scorer to Prometheus."""

import itertools
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamscore._aggregates.settings import validate_integer
from streamscore._api.monitor import Monitor
from streamscore._api.scorer import Scorer
from streamscore._conversion.time_intervals import Duration, Step
from streamscore._execution.score_state import ScoreState
from streamscore._results.table import Table

try:
    from prometheus_client import registry
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
except ImportError as error:
    raise ImportError("this needs prometheus-client: install streamscore with its extra `prometheus`") from error

__all__ = ["Collector"]
_MAX_LABEL_LENGTH = 200
_RESERVED_LABELS = ("metric", "pred", "job", "instance", "le", "quantile")
_MONITOR_COUNTERS = {
    "events": ("event_count", "Predictions and labels received."),
    "scored_rows": ("scored_count", "Predictions that were joined with their label."),
    "expired_events": ("expired_count", "Events whose counterpart did not come in time."),
    "duplicate_events": ("duplicate_count", "Events that were ignored as duplicates."),
    "alerts": ("alert_count", "Changes of the error that were detected."),
}


class Collector(registry.Collector):
    """Reads `scorer`, which may also be a monitor or a River metric, at each scrape.

    Args:
        last: For a timeline or a monitor, the span of the latest buckets to score. By default, it is two buckets.
        max_series: The limit on the series of groups. The groups with the most rows are kept.
        prefix: The start of each name, which tells several collectors in one registry apart.
    """

    def __init__(
        self, scorer: object, *, last: Duration | None = None, max_series: int = 1000, prefix: str = "streamscore"
    ) -> None:
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", prefix):
            raise ValueError(f"prefix must consist of ASCII letters, digits and underscores, not {prefix!r}")
        self._scorer, self._last, self._prefix = scorer, None if last is None else Step.parse(last, "last"), prefix
        self._max_series = validate_integer(max_series, "max_series", 0)
        self._get_state()  # validates `scorer` and `last`

    def collect(self) -> Iterator[Metric]:
        """Yield the overall values, those of the groups, and the counts of a monitor."""
        state = self._get_state()
        total = state.roll_up(()).build_table()
        yield from self._build_gauges("", total)
        if state.key_names:
            table = state.roll_up(state.key_names).build_table()
            output_count = len(total)
            row_counts = table["n"].reshape(-1, output_count).max(axis=1)
            series_count = output_count * (len(_list_value_columns(table)) + 1)
            groups = np.sort(np.argsort(-row_counts, kind="stable")[: self._max_series // series_count])
            yield from self._build_gauges(
                "group_", table.take((groups[:, None] * output_count + np.arange(output_count)).ravel())
            )
            yield GaugeMetricFamily(
                f"{self._prefix}_omitted_groups", "Groups beyond the limit on series.", len(row_counts) - len(groups)
            )
        if isinstance(monitor := self._scorer, Monitor):
            for name, (attribute, description) in _MONITOR_COUNTERS.items():
                yield CounterMetricFamily(f"{self._prefix}_{name}", description, getattr(monitor, attribute))
            yield GaugeMetricFamily(
                f"{self._prefix}_pending_events", "Events that await their counterpart.", monitor.pending_count
            )

    def _get_state(self) -> ScoreState:
        scorer: Any = self._scorer
        for attribute in ("_scorer", "accumulator"):  # unwrap a River metric
            scorer = scorer if isinstance(scorer, Scorer) else getattr(scorer, attribute, scorer)
        if not isinstance(scorer, Scorer):
            raise TypeError(f"expected a scorer or a metric of streamscore.river, not {type(scorer).__name__}")
        state = scorer._state
        if self._last is None and not state.has_time:
            return state
        return state.select_recent_buckets(self._last or Step(*(2 * size for size in state.aggregator.axes[-1].step)))

    def _build_gauges(self, infix: str, table: Table) -> Iterator[Metric]:
        outputs = [name for name in ("pred", "output") if name in table.columns[len(table.keys) :]]
        outputs = [name for name in outputs if name not in table.hidden_columns]
        names = [*_convert_label_names(list(table.keys)), *["pred"] * len(outputs)]
        values = GaugeMetricFamily(
            f"{self._prefix}_{infix}score", "The value of a regression metric.", labels=[*names, "metric"]
        )
        row_counts = GaugeMetricFamily(f"{self._prefix}_{infix}rows", "The rows that the scores cover.", labels=names)
        rows = {
            tuple(_format_label_value(row[name]) for name in [*table.keys.values(), *outputs]): row for row in table
        }
        value_columns = _list_value_columns(table)
        for labels, row in rows.items():
            row_counts.add_metric(labels, row["n"])
            for name in value_columns:
                values.add_metric([*labels, name], row[name])
        yield from (values, row_counts)


def _list_value_columns(table: Table) -> list[str]:
    names = table.columns[len(table.keys) :]
    return [name for name in names if table.is_numeric_column(name) and name not in ("n", "skipped", "output")]


def _convert_label_names(keys: list[str]) -> list[str]:
    names: list[str] = []
    for key in keys:
        name = re.sub(r"[^a-zA-Z0-9_]", "_", key)
        candidates = ("key_" * count + name for count in itertools.count())
        names.append(
            next(name for name in candidates if name[:1].isalpha() and name not in (*_RESERVED_LABELS, *names))
        )
    return names


def _format_label_value(value: object) -> str:
    data = ("(null)" if value is None else str(value)).encode(errors="backslashreplace")
    text = data.decode()
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 9]}…{zlib.crc32(data):08x}"

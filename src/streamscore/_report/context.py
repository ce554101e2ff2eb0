"""The inputs of a report, and the selection of its primary metric and output order."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamscore._aggregates.definitions import Metric
from streamscore._results.evaluated_result import EvaluatedResult, compute_loss_order_key, has_shared_rows
from streamscore._results.gates import RuleViolations
from streamscore._results.table import Table

if TYPE_CHECKING:
    from streamscore._diagnostics.state import DiagnosticState

_MAX_PLOTTED_OUTPUTS = 4


@dataclasses.dataclass(frozen=True)
class ReportContext:
    overall: EvaluatedResult
    groups: EvaluatedResult | None  # per group, aggregated over time
    buckets: EvaluatedResult | None  # per time bucket, aggregated over groups
    window: str | None  # the sliding window that each bucket covers
    rolling_window: object  # the window of a `Rolling`: a row count or a duration
    overall_change: Table | None  # `overall` compared with the reference
    group_changes: Table | None
    gates: Sequence[RuleViolations]
    target: str  # the names of the true columns, if known
    has_shared_target: bool  # all outputs predict the same target
    files: Sequence[str]
    filters: Sequence[str]
    label_files: Sequence[str]  # paths of the label files
    unmatched_prediction_count: int
    unmatched_label_count: int
    log_messages: Sequence[str]
    min_rows: int | None  # of a group that is listed among the worst; None for the default
    diagnostics: "DiagnosticState | None"
    reference_diagnostics: "DiagnosticState | None"

    @functools.cached_property
    def metric_name(self) -> str:
        """The name of the primary metric: the first with a direction, or else with an optimum, or else the first."""
        metrics = self.overall.metrics
        return min(metrics, key=lambda name: (metrics[name].bigger_is_better is None, metrics[name].optimum is None))

    @property
    def metric(self) -> Metric:
        return self.overall.metrics[self.metric_name]

    @functools.cached_property
    def has_shared_rows(self) -> bool:
        return has_shared_rows(self.overall.snapshot.states)

    @property
    def is_ranked(self) -> bool:
        """Whether the outputs can be ordered from best to worst."""
        return self.has_shared_target and self.has_shared_rows and self.metric.optimum is not None

    @functools.cached_property
    def output_order(self) -> list[int]:
        """The output indices, sorted best first if `is_ranked` is true."""
        values = self.overall.table[self.metric_name][self.overall.get_row_indices()[0]]
        if not self.is_ranked:
            return list(range(len(values)))
        return list(map(int, compute_loss_order_key(values, self.metric).argsort(kind="stable")))

    @property
    def plotted_outputs(self) -> list[int]:
        """The indices of the outputs that are assigned a color in charts."""
        return self.output_order[:_MAX_PLOTTED_OUTPUTS]

    def get_output_name(self, index: int) -> str:
        output = self.overall.outputs[index]
        return output if isinstance(output, str) else f"output {output}" if len(self.output_order) > 1 else "the model"

    @property
    def row_count(self) -> int:
        return int(self.overall.table["n"].max())

    @property
    def skipped_count(self) -> int:
        return int(self.overall.table["skipped"].max())

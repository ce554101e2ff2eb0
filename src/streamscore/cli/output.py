"""Saves, prints, plots and reports a result, and checks it against the gate rules."""

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from streamscore._api.scorer import Scorer
from streamscore._execution.score_state import ScoreState
from streamscore._groupby.aggregator import GroupedAggregator
from streamscore._io.output_paths import check_replaceable
from streamscore._results.evaluated_result import has_shared_rows, resolve_numeric_column
from streamscore._results.table import Table, find_rows_without_time
from streamscore._results.text_formatting import escape_unprintable
from streamscore.cli import tables

if TYPE_CHECKING:
    from logging import LogRecord

    from streamscore._results.gates import Rule, RuleViolations

RULE_VIOLATION_EXIT_CODE = 3
_UNSHARED_ROWS_NOTE = "Each prediction skips its own missing rows, so this order does not rank them; --compare does."


def load_scorer(path: str) -> Scorer:
    from streamscore.state import load

    scorer = load(path)
    unwrapped: Scorer = scorer if isinstance(scorer, Scorer) else scorer.accumulator  # unwrap a River metric
    return unwrapped


def _add_empty_buckets(state: ScoreState) -> ScoreState:
    from streamscore._results.empty_buckets import add_empty_buckets

    return state._replace(aggregator=GroupedAggregator.from_snapshot(add_empty_buckets(state.take_result_snapshot())))


@dataclasses.dataclass
class OutputOptions:
    """The output options shared by the commands. Field names match the click parameter names."""

    style: str
    save: str | None
    plot: str | None
    report: str | None
    against: str | None
    rules: "tuple[Rule, ...]"
    top: int | None
    average: bool = False
    sort: str | None = None
    min_rows: int | None = None
    show: str | None = None
    first_failures: "dict[Rule, RuleViolations]" = dataclasses.field(default_factory=dict, init=False)
    log_messages: list[str] = dataclasses.field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.average and self.against:
            raise click.UsageError("--average and --against cannot be used together")
        if self.show == "change" and not self.against:
            raise click.UsageError("--show change needs --against")
        if self.min_rows is not None and not (self.sort or self.top or self.report):
            raise click.UsageError("--min-rows needs --top, --sort or --report")

    @classmethod
    def pop_from_options(cls, options: dict[str, Any]) -> "OutputOptions":
        return cls(
            **{field.name: options.pop(field.name) for field in dataclasses.fields(cls) if field.name in options}
        )

    @functools.cached_property
    def reference(self) -> ScoreState | None:
        return None if self.against is None else load_scorer(self.against)._state

    @property
    def transforms_table(self) -> bool:
        return bool(self.against or self.average or self.sort or self.top)

    @contextlib.contextmanager
    def capture_log_messages(self) -> Iterator[None]:
        """Collect the `streamscore` logger's messages in `log_messages` if a report is requested."""
        if not self.report:
            yield
            return
        import logging

        def capture_record(record: "LogRecord") -> bool:
            self.log_messages.append(record.getMessage())
            return True

        logging.getLogger("streamscore").addFilter(capture_record)
        try:
            yield
        finally:
            logging.getLogger("streamscore").removeFilter(capture_record)

    @property
    def output_paths(self) -> list[str]:
        return [path for path in (self.save, self.plot, self.report) if path]

    def check_output_paths(self) -> None:
        check_replaceable(self.save)
        for path in self.output_paths if self.against else ():
            if os.path.exists(path) and os.path.samefile(path, str(self.against)):
                raise ValueError(f"cannot write {path}: it is also the reference")
        if self.plot:
            from streamscore.cli import plot

            plot.get_image_format(self.plot)
        if self.report:
            from streamscore._report import check_report_path

            check_report_path(self.report)

    def validate_output_options(self, state: ScoreState, window: str | None) -> None:
        """Raise if an option is invalid for `state`. An empty state suffices, so this can run before reading."""
        if (diagnostics := state.aggregator.diagnostics) is not None:
            from streamscore.cli.diagnostics import check_diagnosis_options

            check_diagnosis_options(diagnostics, self.reference, self.show, self.top)
        elif self.show:
            raise click.UsageError("--show needs states that `streamscore diagnose` saved, without a roll-up")
        if window is None and not (self.rules or self.transforms_table):
            return
        table = self._build_table(state, window)
        self.check_rules(table)
        try:
            self._sort_and_limit(table, state)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="'--sort'") from None

    def check_rules(self, table: Table) -> "list[RuleViolations]":
        try:
            return [rule.find_violations(table) for rule in self.rules]
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="'--fail-if'") from None

    def report_violations(self, table: Table) -> None:
        """Check the live values in `table`, and report those that violate a rule."""
        self._report_failures(self.check_rules(table))

    def report_remaining_violations(self, state: ScoreState, window: str | None) -> None:
        """Check the final `state` against the rules that no live value violated. Empty buckets are never printed."""
        gates = self._check_result(state, window)
        self._report_failures([gate for gate in gates if gate.rule not in self.first_failures])

    def _check_result(
        self, state: ScoreState, window: str | None, table: Table | None = None
    ) -> "list[RuleViolations]":
        """Evaluate the rules on the final `state`. `table` is its result table, if that is already built."""
        if not self.rules:
            return []
        table = self._build_table(state, window) if table is None else table
        if len(find_rows_without_time(table)) == len(table):
            return self.check_rules(table.take(np.arange(0)))
        gates = self.check_rules(table)
        if not (state.has_time and any(rule.is_min_row_count for rule in self.rules)):
            return gates
        if self.average:
            padded = _add_empty_buckets(state.roll_up(["time"])).build_table(window)
        else:
            padded = self._build_table(_add_empty_buckets(state), window)
        return [gate.rule.find_violations(padded) if gate.rule.is_min_row_count else gate for gate in gates]

    def _report_failures(self, gates: "list[RuleViolations]") -> None:
        """Print each violation in `gates` to stderr, and record each rule's first failure."""
        for gate in gates:
            if gate.failed:
                self.first_failures.setdefault(gate.rule, gate)
                prefix = f"Failed {escape_unprintable(gate.rule.text)}"
                sys.stderr.write("".join(f"{prefix}: {line}\n" for line in gate.format_messages()))

    def print_result(self, state: ScoreState, window: str | None, all_intervals: bool = False) -> None:
        """Print the result. A comparison shows only the ranking metric's intervals unless `all_intervals` is true."""
        if state.aggregator.diagnostics is not None and not (self.show == "scores" or self.sort or self.average):
            from streamscore.cli.diagnostics import print_diagnosis

            reference = self.reference and self.reference.aggregator.diagnostics
            print_diagnosis(state.aggregator.diagnostics, reference, self.style, self.show, self.top)
            self._report_failures(self._check_result(state, window))
            return
        ranked_by = state.aggregator.plan.ranking_metric
        is_ranking = ranked_by is not None and not (self.against or self.sort or self.top)
        if is_ranking:
            from streamscore.cli import ranking

            if self.average:
                ranking.print_average_comparison(state.average_groups(window=window), self.style, all_intervals)
            else:
                ranking.print_comparison(state.take_result_snapshot(window), self.style, all_intervals)
        if self.rules or not is_ranking:
            table = self._build_table(state, window)
            if ranked_by and not all_intervals:
                others = [name for name in state.aggregator.plan.metrics if name != ranked_by]
                bounds = {f"{name}_{bound}" for name in others for bound in ("low", "high")}
                table.hidden_columns = {*table.hidden_columns, *bounds}
            if not is_ranking:
                tables.write_table(self.style, self._sort_and_limit(table, state))
            self._report_failures(self._check_result(state, window, table))

    def write_files(self, scorer: Scorer, window: str | None) -> None:
        if self.save:
            scorer.save(self.save)
        if self.report:
            from streamscore._api.reporting import write_report

            # Report a rule's first live violation, even if the final result passes.
            gates = [self.first_failures.get(gate.rule, gate) for gate in self._check_result(scorer._state, window)]
            write_report(self.report, scorer._state, self.reference, window, gates, self.log_messages, self.min_rows)

    def exit_on_violation(self) -> None:
        if self.first_failures:
            raise click.exceptions.Exit(RULE_VIOLATION_EXIT_CODE)

    def _build_table(self, state: ScoreState, window: str | None) -> Table:
        if self.average:
            if not state.key_names:
                raise ValueError("--average is the mean over groups, so it needs --by")
            return state.average_groups(window=window).build_table()
        if self.reference is None:
            return state.build_table(window)
        from streamscore._api.reporting import compare_states

        return compare_states(state, self.reference, window)

    def _sort_and_limit(self, table: Table, state: ScoreState) -> Table:
        if self.sort is None and self.top is None:
            return table
        from streamscore._results.worst_rows import rank_worst_rows, sort_worst_first

        metrics = state.aggregator.plan.metrics
        name = resolve_numeric_column(table, self.sort or next(iter(metrics)))
        if self.top is None:
            ranking = sort_worst_first(table, name, metrics, self.min_rows or 0)
        else:
            ranking = rank_worst_rows(table, name, metrics, self.min_rows)
        worst = table.take(ranking.row_indices[: self.top])
        if not has_shared_rows(state.aggregator.take_snapshot().states):
            worst.notes = (_UNSHARED_ROWS_NOTE, *worst.notes)
        if len(worst) < len(table) or ranking.bound:
            worst.notes = (f"The worst {len(worst):,} of {len(table):,} {ranking.describe_rule(name)}.", *worst.notes)
        return worst

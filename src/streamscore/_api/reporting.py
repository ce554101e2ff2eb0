"""Compares a state with a reference, and assembles the HTML report of either."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamscore._execution.score_state import ScoreState
from streamscore._results.drift import compare_with_reference, find_shared_axes
from streamscore._results.table import Table
from streamscore._serialization.atomic import StrPath, open_atomic
from streamscore._serialization.fingerprints import FingerprintIndex

if TYPE_CHECKING:
    from streamscore._conversion.time_intervals import Duration
    from streamscore._results.gates import RuleViolations


def compare_states(
    state: ScoreState, reference: ScoreState, window: Duration | None = None, level: float = 0.95
) -> Table:
    """Return the table of `state` beside `reference`, which is rolled up to the axes that both have."""
    current = state.evaluate(window, level)
    shared_axes = find_shared_axes(current.snapshot, reference.aggregator.take_snapshot())
    aligned = reference.roll_up([reference.axis_names[index] for index in shared_axes])
    baseline = aligned.evaluate(window if aligned.has_time else None, level)
    table = compare_with_reference(current, baseline, _has_overlapping_inputs(state, reference), level)
    target, reference_target = _describe_target(state), _describe_target(reference)
    if target and reference_target and target.casefold() != reference_target.casefold():
        table.notes += (f"These scores are of {target}, but the reference's are of {reference_target}.",)
    return table


def write_report(
    path: StrPath,
    state: ScoreState,
    reference: ScoreState | None = None,
    window: Duration | None = None,
    gates: Sequence[RuleViolations] = (),
    log_messages: Sequence[str] = (),
    min_rows: int | None = None,
) -> None:
    """Write an HTML report of `state` to `path`. `log_messages` describe input that was skipped."""
    from streamscore._report import ReportContext, check_report_path, render_report

    check_report_path(path)
    total, provenance = state.roll_up(()), state.provenance
    groups = state.roll_up(state.key_names) if state.key_names else None
    buckets = state.roll_up(["time"]) if state.has_time else None if window is None else state
    scopes = () if provenance is None else provenance.scopes
    true_names = set(_get_scored_columns(state).get("true", ()))
    context = ReportContext(
        overall=total.evaluate(),
        groups=groups and groups.evaluate(),
        buckets=buckets and buckets.evaluate(window),
        window=None if window is None else str(window),
        rolling_window=state.rolling_window,
        overall_change=reference and compare_states(total, reference),
        group_changes=reference and groups and compare_states(groups, reference),
        gates=gates,
        target=_describe_target(state),
        has_shared_target=len(true_names) == 1 or state.aggregator.plan.ranking_metric is not None,
        files=[] if provenance is None else [file.path for file in provenance.inputs],
        filters=list(dict.fromkeys(" and ".join(scope.where) for scope in scopes if scope.where)),
        label_files=list(dict.fromkeys(path for scope in scopes for path in scope.labels)),
        unmatched_prediction_count=sum(scope.unmatched[0] for scope in scopes),
        unmatched_label_count=sum(scope.unmatched[1] for scope in scopes),
        log_messages=log_messages,
        min_rows=min_rows,
        diagnostics=state.aggregator.diagnostics,
        reference_diagnostics=reference and reference.aggregator.diagnostics,
    )
    html = render_report(context)
    with open_atomic(path) as file:
        file.write(html.encode(errors="backslashreplace"))


def _get_scored_columns(state: ScoreState) -> dict[str, Any]:
    return {} if state.provenance is None else state.provenance.to_dict()


def _describe_target(state: ScoreState) -> str:
    """Name the true and weight columns of `state`, or return "" if its provenance does not record them."""
    columns = _get_scored_columns(state)
    names = ", ".join(sorted(set(columns.get("true", ()))))
    return f"{names} weighted by {columns['weight']}" if columns.get("weight") else names


def _has_overlapping_inputs(state: ScoreState, reference: ScoreState) -> bool:
    if state.provenance is None or reference.provenance is None:
        return False
    return any(map(FingerprintIndex(reference.provenance.inputs).find_overlap, state.provenance.inputs))

"""Prints a diagnosis: its summary, or one of its tables."""

import sys

from streamscore._diagnostics import row_tables, slice_tables
from streamscore._diagnostics.change_table import match_models
from streamscore._diagnostics.state import DiagnosticState
from streamscore._execution.score_state import ScoreState
from streamscore._report.findings import Findings
from streamscore._results.table import Table
from streamscore.cli import tables

_DEFAULT_SLICE_COUNT, _DEFAULT_ROW_COUNT, _SUMMARY_ROW_COUNT, _CALIBRATION_BINS = 10, 20, 5, 10


def check_diagnosis_options(
    state: DiagnosticState, reference: ScoreState | None, table_name: str | None, top: int | None
) -> None:
    """Raise if `print_diagnosis` would. An empty `state` suffices, so this can run before reading."""
    if reference is not None and table_name != "scores":
        if reference.aggregator.diagnostics is None:
            raise ValueError("--against must be a state that `streamscore diagnose` saved, or else pass --show scores")
        match_models(state, reference.aggregator.diagnostics)
    if table_name == "differences":
        state.layout.check_has_model_pairs()
    if table_name == "worst":
        row_tables.check_worst_row_count(top or 1)


def print_diagnosis(
    state: DiagnosticState, reference: DiagnosticState | None, style: str, table_name: str | None, top: int | None
) -> None:
    """Print the table `table_name`, which is a value of --show. By default, formats for programs get the main table."""
    findings = Findings(state, reference, top or _DEFAULT_SLICE_COUNT)
    if table_name or style in ("csv", "json"):
        tables.write_table(style, _select_table(findings, table_name or ("change" if reference else "weak"), top))
        return
    tables.write_paragraph(style, " ".join(filter(None, findings.headline)))
    sections = {
        "What changed": findings.changes,
        "Weak slices": findings.weak_slices,
        "Where the models differ": findings.differences,
        "The worst rows": row_tables.build_worst_row_table(state, min(top or _SUMMARY_ROW_COUNT, _SUMMARY_ROW_COUNT)),
    }
    for title, table in sections.items():
        if table:
            sys.stdout.write("\n")
            tables.write_paragraph(style, f"{title}:")
            tables.write_table(style, table)
    if not findings.weak_slices and (notes := findings.weak_slices.notes[1:]):
        sys.stdout.write("\n")
        tables.write_paragraph(style, " ".join(notes))


def _select_table(findings: Findings, name: str, top: int | None) -> Table:
    state = findings.state
    match name:
        case "slices":
            return slice_tables.build_slice_table(state)
        case "differences":
            return slice_tables.build_difference_table(state, findings.top)
        case "calibration":
            return row_tables.build_calibration_table(state, _CALIBRATION_BINS)
        case "residuals":
            return row_tables.build_residual_table(state)
        case "worst":
            return row_tables.build_worst_row_table(state, top or _DEFAULT_ROW_COUNT)
        case "change" if findings.changes is not None:
            return findings.changes
    return findings.weak_slices

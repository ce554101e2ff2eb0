"""Assembles the report's sections on a diagnosis."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscore._diagnostics.slice_tables import describe_omitted_columns
from streamscore._report import diagnostic_charts
from streamscore._report.context import ReportContext
from streamscore._report.findings import Findings
from streamscore._report.headlines import format_count, format_label, format_number
from streamscore._report.trend import Chart

MAX_SLICES = 8


class Bar(NamedTuple):
    color: int | None  # None is gray
    label: str
    value: float
    length: float = 0  # relative to the longest bar of the section


class SliceRow(NamedTuple):
    text: str
    description: str
    bars: list[Bar]


class SliceSection(NamedTuple):
    id: str
    title: str
    caption: str
    rows: list[SliceRow]


class Diagnosis(NamedTuple):
    headline: tuple[str, str]
    metric_title: str
    slice_sections: list[SliceSection]
    feature_count: int
    panels: list[diagnostic_charts.FeaturePanel]
    calibration: Chart | None
    residuals: Chart | None
    worst_rows: list[tuple[int, str, list[str]]]
    notes: list[str]


def build_diagnosis(context: ReportContext) -> Diagnosis | None:
    if (state := context.diagnostics) is None:
        return None
    findings, models = Findings(state, context.reference_diagnostics, MAX_SLICES), context.plotted_outputs
    colors = {state.layout.models[index]: color for color, index in enumerate(models)}
    return Diagnosis(
        findings.headline,
        findings.metric_title,
        list(map(_scale_bars, _iter_slice_sections(findings, colors))),
        len(state.layout.features),
        diagnostic_charts.build_feature_panels(state, models),
        diagnostic_charts.build_calibration_chart(state, models),
        diagnostic_charts.build_residual_chart(state, models),
        diagnostic_charts.list_worst_rows(state, models),
        describe_omitted_columns(state.layout),
    )


def _iter_slice_sections(findings: Findings, colors: Mapping[str, int]) -> Iterator[SliceSection]:
    title, is_multioutput = findings.metric_title, len(findings.state.layout.models) > 1

    def create_row(row: Mapping[str, Any], description: str, bars: Sequence[tuple[str, str]]) -> SliceRow:
        """`bars` are the label and the column of the model's own bar, and those of a gray one."""
        prefix = f"{format_label(row['pred'])}: " if is_multioutput else ""
        pairs = zip((colors.get(row["pred"]), None), bars, strict=True)
        return SliceRow(
            row["slice"], prefix + description, [Bar(color, label, row[name]) for color, (label, name) in pairs]
        )

    if findings.changes:
        bars = [("now", "value"), ("before", "value_was")]
        rows = [create_row(row, _describe_change(row), bars) for row in findings.changes]
        caption = f"The slices that account for the change of the {title}. Slices may overlap."
        yield SliceSection("causes", "What changed", caption, rows)
    if findings.weak_slices:
        bars = [("this slice", "value"), ("other rows", "rest_value")]
        rows = [
            create_row(
                row,
                f"{format_count(row['n'], 'row')}; its excess is {_format_share(row['excess_fraction'])} of all loss",
                bars,
            )
            for row in findings.weak_slices
        ]
        caption = f"The slices whose {title} is larger than chance explains, most certain first."
        yield SliceSection("weak", "Where the error is large", caption, rows)
    if findings.differences:
        rows = [
            SliceRow(
                row["slice"],
                format_count(row["n"], "row"),
                [Bar(colors.get(row[side]), row[side], row[f"{side}_value"]) for side in ("worse", "better")],
            )
            for row in findings.differences
        ]
        caption = f"The slices in which the {title} of two models differs more than in the other rows."
        yield SliceSection("differences", "Where the models differ", caption, rows)


def _format_share(fraction: float) -> str:
    return f"{format_number(100 * fraction, 2)}%"


def _describe_change(row: Mapping[str, float]) -> str:
    mix_effect, error_effect = (
        "+" * (row[name] > 0) + format_number(row[name], 2) for name in ("mix_effect", "error_effect")
    )
    fraction, share_was, share = (_format_share(row[name]) for name in ("change_fraction", "share_was", "share"))
    return (
        f"{fraction} of the change: {error_effect} from its error, {mix_effect} from its share ({share_was} to {share})"
    )


def _scale_bars(section: SliceSection) -> SliceSection:
    """Return the first `MAX_SLICES` rows of `section`, with the lengths of their bars."""
    rows = section.rows[:MAX_SLICES]
    lengths = np.abs(np.nan_to_num([[bar.value for bar in row.bars] for row in rows]))
    scaled = [
        row._replace(bars=[bar._replace(length=length) for bar, length in zip(row.bars, row_lengths, strict=True)])
        for row, row_lengths in zip(rows, (lengths / (lengths.max() or 1)).tolist(), strict=True)
    ]
    return section._replace(rows=scaled)

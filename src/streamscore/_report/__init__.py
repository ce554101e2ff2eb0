"""Renders a result as one self-contained HTML page of bounded size, with no scripts or external resources."""

import os

from streamscore._report import headlines, sections, trend
from streamscore._report.context import ReportContext

__all__ = ["ReportContext", "check_report_path", "render_report"]


def check_report_path(path: str | os.PathLike[str]) -> None:
    """Require an HTML extension, so that a mistake such as `--report *.csv` cannot overwrite a data file."""
    if not os.fspath(path).lower().endswith((".html", ".htm")):
        raise ValueError(f"cannot write the report {os.fspath(path)}: its name must end in .html")


def render_report(context: ReportContext) -> str:
    import jinja2

    from streamscore._report.diagnostic_sections import build_diagnosis

    loader = jinja2.PackageLoader(__name__, "")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, lstrip_blocks=True
    )
    filters = headlines.format_number, headlines.format_label, headlines.format_count, headlines.format_duration
    environment.filters |= {function.__name__: function for function in filters}
    text = environment.get_template("page.html").render(
        context=context,
        diagnosis=build_diagnosis(context),
        headline=headlines.build_headline(context),
        titles={name: headlines.format_metric_title(name, metric) for name, metric in context.overall.metrics.items()},
        overall=sections.build_overall_section(context),
        chart=trend.build_chart(context),
        worst=sections.build_worst_section(context),
        changes=sections.build_changes_section(context),
        differences=sections.build_differences_section(context),
    )
    return text.lstrip()

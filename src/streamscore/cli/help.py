"""Formats `--help` with the options grouped into sections."""

import click

_SECTIONS = {
    "What to score": "id true pred weight where labels on unmatched metrics n-features no-intercept skip-missing",
    "Groups and time": "by bin like total average time step tz time-format window last",
    "Slices": "features",
    "Forecasts": "baseline history cutoff season scale quantile",
    "Uncertainty": "intervals compare cluster independent looks",
    "Gates": "fail-if against",
    "Output": "format show sort top min-rows report plot save",
    "Live values": "every half-life follow label-timeout retention direction state save-interval",
    "Prometheus": "listen textfile max-series",
    "Reading": "exclude names label-names delimiter decimal encoding totals allow-overlap checkpoint scheduler",
}
_EXIT_CODES = [
    ("0", "Success, and no rule failed."),
    ("1", "An error, such as a bad row. No partial score is printed."),
    ("2", "A usage error, such as an invalid option."),
    ("3", "A rule of --fail-if failed."),
    ("130", "Interrupted by Ctrl-C."),
]


class SectionedHelpCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]
        records = {max(option.opts, key=len).lstrip("-"): option.get_help_record(ctx) for option in options}
        sections = {title: [records.pop(name, None) for name in names.split()] for title, names in _SECTIONS.items()}
        for title, section_records in (sections | {"Other": list(records.values())}).items():
            if any(section_records):
                with formatter.section(title):
                    formatter.write_dl(list(filter(None, section_records)))
        with formatter.section("Exit codes"):
            formatter.write_dl(_EXIT_CODES)

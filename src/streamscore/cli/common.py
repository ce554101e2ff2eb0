"""Options shared by the commands."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from streamscore.cli import tables

if TYPE_CHECKING:
    from streamscore._results.gates import Rule

Command = Callable[..., None]
FILE_PATH = click.Path(dir_okay=False, readable=False)
format_option = click.option(
    "--format",
    "style",
    type=click.Choice(tables.STYLES),
    default="table",
    metavar="STYLE",
    help="table, json, csv or markdown.",
)
step_option = click.option(
    "--step", metavar="SPAN", help="The length of a bucket, such as 30s, 5min, 1h, 1d, 1w or 1mo."
)
tz_option = click.option("--tz", metavar="ZONE", help="The time zone of the buckets, such as Europe/Berlin.")
overlap_option = click.option(
    "--allow-overlap", is_flag=True, help="Accept inputs that appear to contain the same rows."
)


time_format_option = click.option(
    "--time-format",
    metavar="FORMAT",
    help="For ambiguous timestamps: s, ms, us, ns, utc, dmy, mdy or a pattern such as %d/%m/%Y.",
)


def _parse_seconds(context: click.Context, option: click.Parameter, text: str) -> float:
    from streamscore._conversion.time_intervals import parse_fixed_duration

    try:
        return parse_fixed_duration(text, "it").total_seconds()
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


save_interval_option = click.option(
    "--save-interval",
    default="10s",
    show_default=True,
    callback=_parse_seconds,
    metavar="SPAN",
    help="How often a live run saves.",
)


def parse_metric_names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    """Treat an empty value, such as that of an unset shell variable, as an omitted option."""
    return [names for names in values if names.strip(", ")] or None


def _parse_rules(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> "tuple[Rule, ...]":
    if not texts:
        return ()
    from streamscore._results.gates import Rule

    try:
        return tuple(map(Rule.from_text, texts))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_OUTPUT_OPTIONS = [
    format_option,
    click.option("--save", type=FILE_PATH, metavar="STATE", help="Save the result, to merge or to load later."),
    click.option("--plot", type=FILE_PATH, metavar="FILE.png", help="Plot the buckets, the groups or the curve."),
    click.option("--report", type=FILE_PATH, metavar="FILE.html", help="Write a self-contained HTML report."),
    click.option("--against", type=FILE_PATH, metavar="STATE", help="Compare each value with this saved state."),
    click.option(
        "--fail-if",
        "rules",
        multiple=True,
        callback=_parse_rules,
        metavar="RULE",
        help="Exit with 3 on 'rmse>5', or with --against on 'rmse>+2%' or 'rmse=worse'. Repeat for several.",
    ),
    click.option("--top", type=click.IntRange(1), metavar="N", help="Print only the N worst rows or slices."),
]
_SCORE_TABLE_OPTIONS = [
    click.option("--average", is_flag=True, help="Print the unweighted mean of each metric over the groups."),
    click.option("--sort", metavar="METRIC", help="Sort the rows by METRIC, worst first."),
    click.option(
        "--min-rows",
        type=click.IntRange(0),
        metavar="N",
        help="Rank only groups with N rows.  [default: 16, if any has]",
    ),
]
show_option = click.option(
    "--show",
    type=click.Choice(["weak", "slices", "differences", "change", "calibration", "residuals", "worst", "scores"]),
    metavar="TABLE",
    help="Print one table of a diagnosis: weak, slices, differences, change, calibration, residuals, worst or scores.",
)


def add_options(options: Sequence[Callable[[Command], Command]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


# These correspond to the fields of `OutputOptions`.
add_output_options = functools.partial(add_options, [*_OUTPUT_OPTIONS, *_SCORE_TABLE_OPTIONS])
add_diagnosis_output_options = functools.partial(add_options, [*_OUTPUT_OPTIONS, show_option])

"""The options for forecast scores."""

import functools
import re

import click

from streamscore._conversion.forecasts import SCALED_METRICS
from streamscore.cli.common import add_options


def _parse_quantiles(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[float, list[str]] | None:
    columns: dict[float, list[str]] = {}
    for value in values:
        level, _, column = value.partition("=")
        if not (column and re.fullmatch(r"\d*\.?\d+", level)):
            raise click.BadParameter(f"expected a level and its column, such as 0.9=q90, got {value!r}")
        columns.setdefault(float(level), []).append(column)
    return columns or None


def _parse_scales(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]] | None:
    columns: dict[str, list[str]] = {}
    for value in values:
        metric, _, column = value.partition("=")
        metric, column = (metric, column) if column and metric in SCALED_METRICS else ("", value)
        columns.setdefault(metric, []).append(column)
    return columns or None


_OPTIONS = [
    click.option("--baseline", metavar="COL", help="The baseline forecast, for skill and relative_mae."),
    click.option(
        "--history", multiple=True, metavar="FILE", help="Past values of each series, for mase and rmsse. Needs --time."
    ),
    click.option(
        "--season", type=click.IntRange(1), metavar="ROWS", help="The seasonal lag of --history.  [default: 1]"
    ),
    click.option("--cutoff", metavar="COL", help="Each forecast's last known time. Later --history does not scale it."),
    click.option(
        "--scale",
        multiple=True,
        callback=_parse_scales,
        metavar="[METRIC=]COL",
        help="Each row's scale, instead of --history.",
    ),
    click.option(
        "--quantile",
        "quantiles",
        multiple=True,
        callback=_parse_quantiles,
        metavar="LEVEL=COL",
        help="A quantile of the forecast, such as 0.9=q90. Repeat for each.",
    ),
]
add_forecast_options = functools.partial(add_options, _OPTIONS)

"""The `monitor` command."""

from typing import Any

import click

from streamscore.cli.common import (
    FILE_PATH,
    parse_metric_names,
    save_interval_option,
    step_option,
    time_format_option,
    tz_option,
)
from streamscore.cli.help import SectionedHelpCommand


def _split_names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for text in texts for name in text.split(","))


def _parse_address(context: click.Context, option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 1 << 16):
        raise click.BadParameter(f"expected PORT or HOST:PORT, not {text!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


@click.command(cls=SectionedHelpCommand)
@click.argument("path", metavar="FILE")
@click.option(
    "--id",
    required=True,
    multiple=True,
    callback=_split_names,
    metavar="COL",
    help="The id that joins a prediction and its label.",
)
@click.option("--true", required=True, metavar="COL", help="The field of a label's true value.")
@click.option(
    "--pred",
    required=True,
    multiple=True,
    callback=_split_names,
    metavar="COL",
    help="The field of a prediction. Repeat, or write A,B.",
)
@click.option("--weight", metavar="COL", help="The field of a prediction's weight.")
@click.option(
    "--by",
    multiple=True,
    callback=_split_names,
    metavar="COL",
    help="Group by this field of the predictions. Repeat, or write A,B.",
)
@click.option("--time", required=True, metavar="COL", help="The field of a prediction's timestamp.")
@step_option
@tz_option
@time_format_option
@click.option(
    "--metrics",
    multiple=True,
    callback=parse_metric_names,
    metavar="A,B",
    help="Names from `streamscore metrics`.  [default: mae,rmse,bias]",
)
@click.option("--skip-missing", is_flag=True, help="Skip a missing prediction or weight, and lines of other events.")
@click.option("--intervals", is_flag=True, help="Keep the state that confidence intervals need.")
@click.option("--compare", is_flag=True, help="Keep the state that a comparison of the predictions needs.")
@click.option(
    "--label-timeout", metavar="SPAN", help="How long an event waits for its counterpart.  [default: --retention]"
)
@click.option("--retention", metavar="SPAN", help="How long a bucket is kept.  [default: forever]")
@click.option(
    "--direction",
    type=click.Choice(["up", "down", "both"]),
    default="up",
    show_default=True,
    help="The changes of the error that raise an alert.",
)
@click.option("--follow", "-f", is_flag=True, help="Wait for more lines at the end of FILE.")
@click.option("--state", type=FILE_PATH, metavar="STATE", help="Resume from this file if it exists, and save to it.")
@save_interval_option
@click.option(
    "--listen",
    callback=_parse_address,
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics, by default on 127.0.0.1 alone.",
)
@click.option("--textfile", type=FILE_PATH, metavar="FILE.prom", help="Write Prometheus metrics with each save.")
@click.option("--last", metavar="SPAN", help="The latest buckets that Prometheus sees.  [default: two steps]")
@click.option(
    "--max-series",
    type=click.IntRange(0),
    default=1000,
    show_default=True,
    metavar="N",
    help="The limit on Prometheus series of groups.",
)
def monitor(**options: Any) -> None:
    """Join a stream of predictions with their late labels, and print an alert when the error changes.

    \b
    streamscore monitor events.jsonl --follow --state state.json --id order --true y --pred p \\
        --time ts --step 1h --label-timeout 7d --retention 30d --listen 9464

    FILE is a log, or - for standard input. Each line is a JSON object or a CSV row with an id and a prediction, a label
    or both. Alerts are JSON lines. To read the scores, pass STATE to `streamscore merge`.
    """
    from streamscore.cli.monitor_run import MonitorOptions, run_monitor

    run_monitor(MonitorOptions(**options))

"""The options and the steps that the commands `score` and `diagnose` share."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from streamscore._conversion.bins import Bins
from streamscore.cli.common import (
    FILE_PATH,
    Command,
    add_options,
    overlap_option,
    parse_metric_names,
    step_option,
    time_format_option,
    tz_option,
)
from streamscore.cli.forecasts import add_forecast_options
from streamscore.cli.output import OutputOptions, load_scorer

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from streamscore._execution.file_input import FileInput
    from streamscore._execution.spec import DiagnosticOptions, ScoreSpec
    from streamscore._io.file import File


def _parse_bins(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[Bins]:
    all_bins = []
    for text in texts:
        column, sign, value = text.rpartition("=")
        try:
            edges = [float(edge) for edge in value.split(",") if edge.strip()] if sign else []
        except ValueError:
            raise click.BadParameter(f"expected COL=COUNT or COL=EDGE,EDGE, not {text!r}") from None
        try:
            if not edges or value.strip().isdecimal():
                all_bins.append(Bins(column if sign else text, int(value) if edges else None))
            else:
                all_bins.append(Bins(column, edges=edges))
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    return all_bins


_OPTIONS: list[Callable[[Command], Command]] = [
    click.argument("files", nargs=-1, required=True, metavar="FILE..."),
    click.option(
        "--true", required=True, multiple=True, metavar="COL", help="The column of true values, or one for each --pred."
    ),
    click.option("--pred", multiple=True, metavar="COL", help="A column of predictions. Repeat, or write A,B."),
    click.option("--weight", metavar="COL", help="The column of row weights."),
    click.option("--by", multiple=True, metavar="COL", help="Group by this column. Repeat, or write A,B."),
    click.option(
        "--bin",
        "bins",
        multiple=True,
        callback=_parse_bins,
        metavar="COL=N|A,B",
        help="Group by N quantile bins of COL, or by the edges A,B. Repeat for several.",
    ),
    click.option(
        "--like", type=FILE_PATH, metavar="STATE", help="Reuse the bins of this saved state, as --against does."
    ),
    click.option(
        "--where",
        multiple=True,
        metavar="COL=VALUE",
        help="Filter the rows; also != < <= > >=. A,B means either. Repeat to combine with AND.",
    ),
    click.option("--labels", multiple=True, metavar="FILE", help="Read --true from FILE, joined by --on."),
    click.option("--on", multiple=True, metavar="COL", help="The id columns that join predictions to --labels."),
    click.option(
        "--unmatched", type=click.Choice(["raise", "skip"]), help="How to handle unmatched ids.  [default: raise]"
    ),
    click.option("--time", metavar="COL", help="The column of timestamps, for buckets of --step and for intervals."),
    step_option,
    tz_option,
    time_format_option,
    click.option(
        "--metrics",
        multiple=True,
        callback=parse_metric_names,
        metavar="A,B",
        help="Names from `streamscore metrics`.  [default: mse,rmse,mae,r2, or to diagnose mae,rmse,bias]",
    ),
    click.option(
        "--n-features", type=click.IntRange(0), metavar="K", help="The model's feature count; adds rse and adj_r2."
    ),
    click.option(
        "--no-intercept",
        "intercept",
        flag_value=False,
        default=True,
        help="The model has no intercept, for rse and adj_r2.",
    ),
    click.option(
        "--skip-missing",
        "missing",
        flag_value="skip",
        default="raise",
        help="Skip and count rows with a missing value.",
    ),
    click.option("--compare", is_flag=True, help="Rank the predictions, and test their differences for significance."),
    click.option(
        "--cluster",
        multiple=True,
        metavar="COL",
        help="A column, such as a user id, whose equal values mark correlated rows. Up to two.",
    ),
    click.option("--independent", is_flag=True, help="Assume independent rows, and use the exact t-test."),
    click.option(
        "--looks", type=click.Choice(["one", "many"]), help="Use fixed-sample tests (one) or sequential tests (many)."
    ),
    add_forecast_options,
    overlap_option,
    click.option("--checkpoint", type=FILE_PATH, metavar="FILE", help="Resume after a crash, and skip finished files."),
    click.option("--scheduler", metavar="ADDRESS", help="Read the files on a Dask cluster."),
    click.option("--exclude", multiple=True, metavar="PATTERN", help="Skip files and directories that match PATTERN."),
    click.option("--names", metavar="A,B,C", help="The column names of text files that have no header."),
    click.option("--label-names", metavar="A,B,C", help="Like --names, for the files of --labels."),
    click.option("--delimiter", metavar="CHAR", help="The field delimiter, if it is not , ; | a tab or a space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal separator, if it is ambiguous."),
    click.option("--encoding", metavar="NAME", help="The text encoding, if it is not UTF-8, UTF-16 or Windows-1252."),
    click.option("--totals", type=click.Choice(["skip", "keep"]), help="What to do with rows that total other rows."),
]
add_query_options = functools.partial(add_options, _OPTIONS)


def open_query(
    output: OutputOptions, options: dict[str, Any], diagnostics: "DiagnosticOptions | None" = None
) -> "tuple[ScoreSpec, FileInput]":
    """Return the spec and the input of `options`, which are those of `add_query_options` except for `scheduler`."""
    from streamscore._execution.file_input import FileInput
    from streamscore._execution.spec import ScoreSpec

    click.get_current_context().with_resource(output.capture_log_messages())
    if not (options["pred"] or options["quantiles"]):
        raise click.UsageError("Missing option '--pred'.")
    files, labels, history, all_bins, like = map(options.pop, ("files", "labels", "history", "bins", "like"))
    if diagnostics or any(bins.edges is None for bins in all_bins):
        like = like or output.against
    options |= {"by": [*options["by"], *all_bins], "like": like and load_scorer(like)}
    spec = ScoreSpec.from_options(diagnostics, labels=labels or None, history=history or None, **options)
    if history:
        history_input = FileInput.from_paths(history, spec._replace(names=None))
        history_input.check_paths(None, [*output.output_paths, spec.checkpoint])
        spec = spec._replace(history=history_input)
    return spec, FileInput.from_paths(files, spec)


@contextlib.contextmanager
def connect_executor(address: str | None) -> Iterator["Executor | None"]:
    if address is None:
        yield None
        return
    from streamscore.dask import connect_executor as connect_to_cluster

    with connect_to_cluster(address) as executor:
        yield executor


@contextlib.contextmanager
def show_progress(files: list["File"], enabled: bool = True) -> Iterator[Callable[[int], None]]:
    if not (enabled and sys.stderr.isatty()):
        yield lambda bytes_read: None
        return
    from tqdm import tqdm

    sizes = [source.size for source in files if source.size is not None]
    total = sum(sizes) if len(sizes) == len(files) else None
    with tqdm(total=total, unit="B", unit_scale=True, leave=False, delay=0.2) as bar:
        yield lambda bytes_read: bar.update(max(bytes_read - bar.n, 0))

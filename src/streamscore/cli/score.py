"""The `score` command."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

import click

from streamscore.cli.common import add_output_options, save_interval_option
from streamscore.cli.help import SectionedHelpCommand
from streamscore.cli.output import OutputOptions
from streamscore.cli.query import add_query_options, connect_executor, open_query, show_progress

if TYPE_CHECKING:
    from streamscore._api.scorer import Scorer
    from streamscore._execution.file_input import FileInput
    from streamscore._execution.query_plan import QueryPlan
    from streamscore._execution.spec import ScoreSpec
    from streamscore.cli.live_curve import CurveSink
    from streamscore.cli.live_table import TableSink


@click.command(cls=SectionedHelpCommand)
@add_query_options
@click.option("--intervals", is_flag=True, help="Add a 95% confidence interval to each metric.")
@add_output_options
@click.option(
    "--every",
    type=click.IntRange(1),
    metavar="N",
    help="After every N rows, print the values, or the buckets that changed.",
)
@click.option(
    "--window", metavar="ROWS|SPAN", help="Score only the latest rows, or with --time a sliding window such as 7d."
)
@click.option("--half-life", type=float, metavar="ROWS", help="Halve a row's weight for every ROWS later rows.")
@save_interval_option
def score(
    scheduler: str | None,
    every: int | None,
    window: str | None,
    half_life: float | None,
    save_interval: float,
    **options: Any,
) -> None:
    """Score predictions in CSV, Parquet, ORC, JSON Lines or Arrow files, or in Delta tables.

    \b
    streamscore score predictions.csv --true y --pred p
    streamscore score runs/ --true y --pred old,new --by region --compare --report report.html
    streamscore score log.csv --true y --pred p --time ts --step 1d --fail-if 'rmse>5'

    FILE is a file, a directory, a quoted pattern, a URI such as s3://bucket/key, or - for standard input.
    """
    from streamscore._execution.date_order import run_with_date_order

    output = OutputOptions.pop_from_options(options)
    if every and (output.average or output.sort or output.top):
        raise click.UsageError("--average, --sort and --top need a final result and cannot be used with --every")
    if output.average and not (options["by"] or options["bins"]):
        raise click.UsageError("--average is the mean over groups, so it needs --by")
    spec, file_input = open_query(output, options)
    if every and spec.like is None and not file_input.is_repeatable and any(bins.edges is None for bins in spec.bins):
        raise click.UsageError("--every cannot wait for a sample of a pipe; give --bin its edges, or pass --like")
    run_query = functools.partial(_run_query, file_input, output, scheduler, every, window, half_life, save_interval)
    run_with_date_order(run_query, spec, file_input, is_live=bool(every))
    output.exit_on_violation()


def _run_query(
    file_input: "FileInput",
    output: OutputOptions,
    scheduler: str | None,
    every: int | None,
    window: str | None,
    half_life: float | None,
    save_interval: float,
    spec: "ScoreSpec",
) -> None:
    """Plan and score `spec` over `file_input`, and write the outputs."""
    from streamscore._api.scorer_classes import create_scorer
    from streamscore._execution.planner import plan_query

    plan = plan_query(spec, file_input, output.output_paths)
    output.check_output_paths()
    time_window = window if spec.bucket_column else None  # a row-count window is applied by the scorer
    output.validate_output_options(plan.create_empty_result(), time_window)
    sink = _create_live_sink(plan, every, window, half_life, output)
    if sink is None:
        with connect_executor(scheduler) as executor, show_progress(file_input.files) as report_progress:
            state = file_input.execute_plan(plan, executor, report_progress)
        _write_outputs(create_scorer(state), None, output, time_window, spec.intervals)
    elif spec.checkpoint or scheduler:
        option = "--checkpoint" if spec.checkpoint else "--scheduler"
        raise click.UsageError(f"curves and live values read the rows sequentially and cannot be used with {option}")
    else:
        from streamscore._execution.live import run_live
        from streamscore._execution.live_runner import LiveRunner

        def save_progress() -> None:
            if output.save and sink.row_count:
                sink.copy_result().save(output.save)

        runner = LiveRunner()
        # A pipe cannot be read again, so its rows are saved on a timer, and even if the command is terminated.
        should_save = every and output.output_paths and any(file.size is None for file in file_input.files)
        with runner.defer_signals(sink.printer.close) if should_save else contextlib.nullcontext():
            timer = runner.save_periodically(save_progress, save_interval) if should_save else contextlib.nullcontext()
            with timer, show_progress(file_input.files, enabled=not every) as report_progress:
                state = run_live(file_input, plan, sink, report_progress, runner)
            _write_outputs(sink.finish_result(state), sink, output, time_window, spec.intervals)


def _write_outputs(
    scorer: "Scorer",
    sink: "TableSink | CurveSink | None",
    output: OutputOptions,
    time_window: str | None,
    all_intervals: bool,
) -> None:
    """Plot and save the result, and print it unless `sink` has done so."""
    if output.plot:
        from streamscore.cli import plot
        from streamscore.cli.live_curve import CurveSink

        if isinstance(sink, CurveSink):
            plot.plot_curve(output.plot, *sink.get_curve(), sink.plan.spec.pred)
        else:
            plot.plot_result(output.plot, scorer, time_window)
    try:  # Print the result even if saving fails, and save it even if stdout is closed.
        output.write_files(scorer, time_window)
    finally:
        if not (sink and sink.every):
            output.print_result(scorer._state, time_window, all_intervals)


def _create_live_sink(
    plan: "QueryPlan", every: int | None, window: str | None, half_life: float | None, output: OutputOptions
) -> "TableSink | CurveSink | None":
    """Return the sink that processes the rows in order, or None if they can be scored in parallel."""
    spec, time = plan.spec, plan.spec.bucket_column
    is_tabular = spec.by or spec.has_intervals or (every and output.against)
    if plan.forecast and (half_life is not None or (not time and (window or (output.plot and not is_tabular)))):
        raise click.UsageError("forecast scores have no curve over rows; use --time and --step")
    if (time is not None or (window is None and (is_tabular or plan.forecast))) and half_life is None:
        if every is None:
            return None
        from streamscore.cli.live_table import TableSink

        return TableSink(plan, every, window, output)
    stream_options = {"--every": every, "--window": window, "--half-life": half_life}
    sequential_options = [name for name, value in stream_options.items() if value is not None]
    if not (sequential_options or output.plot):
        return None
    if window is not None and half_life is not None:
        raise click.UsageError("--window and --half-life cannot be used together")
    tabular_options = {
        "--compare": spec.compare,
        "--intervals": spec.intervals,
        "--by": spec.by,
        "--time": time,
        "--against": every and output.against,
    }
    for name, value in tabular_options.items():
        if value:
            raise click.UsageError(f"{sequential_options[-1]} and {name} cannot be used together")
    if window is not None and not (window.isdecimal() and int(window)):
        raise click.UsageError(f"--window must be a number of rows, or with --time a duration, not {window!r}")
    from streamscore.cli.live_curve import CurveSink

    return CurveSink(plan, every, None if window is None else int(window), half_life, output)

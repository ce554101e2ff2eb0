"""The `diagnose` command."""

from typing import Any

import click

from streamscore.cli.common import add_diagnosis_output_options
from streamscore.cli.help import SectionedHelpCommand
from streamscore.cli.output import OutputOptions
from streamscore.cli.query import add_query_options, connect_executor, open_query, show_progress


@click.command(cls=SectionedHelpCommand)
@add_query_options
@click.option(
    "--features", multiple=True, metavar="COL", help="The columns to slice by. Repeat, or write A,B.  [default: all]"
)
@click.option("--id", "id_columns", multiple=True, metavar="COL", help="The column that names the worst rows.")
@add_diagnosis_output_options
def diagnose(features: tuple[str, ...], id_columns: tuple[str, ...], scheduler: str | None, **options: Any) -> None:
    """Find the slices of the rows in which the predictions are wrong, and the worst rows.

    \b
    streamscore diagnose log.csv --true y --pred old,new --id order_id --report report.html
    streamscore diagnose today.csv --true y --pred p --against last_week.json
    streamscore diagnose log.csv --true y --pred p --show slices --format csv

    FILE is as for `streamscore score`. A column of --by has a slice for each value, and one of --bin for each bin.
    """
    from streamscore._api.scorer_classes import create_scorer
    from streamscore._execution.date_order import run_with_date_order
    from streamscore._execution.planner import plan_query
    from streamscore._execution.spec import DiagnosticOptions, ScoreSpec

    output = OutputOptions.pop_from_options(options)
    diagnostics = DiagnosticOptions.from_options(features or None, id_columns)
    spec, file_input = open_query(output, options | {"intervals": True}, diagnostics)

    def run_query(spec: ScoreSpec) -> None:
        plan = plan_query(spec, file_input, output.output_paths)
        output.check_output_paths()
        output.validate_output_options(plan.create_empty_result(), None)
        with connect_executor(scheduler) as executor, show_progress(file_input.files) as report_progress:
            scorer = create_scorer(file_input.execute_plan(plan, executor, report_progress))
        try:  # Print the result even if saving fails, and save it even if stdout is closed.
            output.write_files(scorer, None)
            if output.plot:
                from streamscore.cli import plot

                plot.plot_result(output.plot, scorer, None)
        finally:
            output.print_result(scorer._state, None, all_intervals=True)

    run_with_date_order(run_query, spec, file_input)
    output.exit_on_violation()

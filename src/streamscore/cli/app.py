"""The CLI entry point, its error handling, and the `metrics` command."""

import contextlib
import errno
import io
import sys
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from streamscore._metrics.registry import REGISTRY, format_metric_usage
from streamscore._results.table import Table
from streamscore._results.text_formatting import escape_unprintable
from streamscore._version import __version__
from streamscore.cli import tables
from streamscore.cli.common import format_option
from streamscore.cli.diagnose import diagnose
from streamscore.cli.merge import merge
from streamscore.cli.monitor import monitor
from streamscore.cli.score import score


@contextlib.contextmanager
def _handle_errors() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # click exits silently
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        sys.exit(130)
    except click.UsageError as error:
        if isinstance(error, click.exceptions.NoArgsIsHelpError):  # its message is the help text
            raise
        raise click.UsageError(escape_unprintable(error.format_message()), error.ctx) from error
    except (ValueError, OverflowError, ImportError, OSError, MemoryError) as error:
        raise click.ClickException(escape_unprintable(_format_error(error))) from error


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError) and error.strerror:
        return "standard output is closed" if error.errno == errno.EBADF else error.strerror
    return str(error) or "out of memory"


class _ErrorHandlingGroup(click.Group):
    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _handle_errors():  # --help and --version print here
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> None:
        with _handle_errors():
            super().invoke(ctx)


@click.group(
    cls=_ErrorHandlingGroup,
    commands=[score, diagnose, monitor, merge],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="streamscore")
def main() -> None:
    """Regression metrics for files of any size."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@format_option
def metrics(style: str) -> None:
    """List the metrics."""
    rows = np.array(
        [[format_metric_usage(metric), metric.title, metric.definition] for metric in REGISTRY.values()], object
    )
    notation = "e = y − p; W = Σw; SSE = Σw·e²; TSS = Σw·(y − ȳ)²; n rows; k features; ȳ, σ and r are weighted."
    tables.write_table(style, Table(dict(zip(["name", "meaning", "formula"], rows.T, strict=True)), notes=[notation]))

"""Runs the `monitor` command: opens its state, its input and its exporters, and saves until the input ends."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import click
import filelock

from streamscore._api.monitor import Monitor
from streamscore._execution.live_runner import LiveRunner
from streamscore._io.output_paths import check_outputs, check_replaceable
from streamscore._monitoring.event_parser import EventFields
from streamscore._monitoring.log_reader import iter_log_chunks, iter_pipe_chunks
from streamscore._serialization.atomic import lock_path, open_atomic
from streamscore.cli.event_sink import EventSink
from streamscore.state import load

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

_DEFAULT_METRICS = ("mae", "rmse", "bias")
_LOCK_TIMEOUT_SECONDS = 2


class MonitorOptions(NamedTuple):
    """The field names match the click parameter names."""

    path: str
    id: tuple[str, ...]
    true: str
    pred: tuple[str, ...]
    weight: str | None
    by: tuple[str, ...]
    time: str
    step: str | None
    tz: str | None
    time_format: str | None
    metrics: list[str] | None
    skip_missing: bool
    intervals: bool
    compare: bool
    label_timeout: str | None
    retention: str | None
    direction: Literal["up", "down", "both"]
    follow: bool
    state: str | None
    save_interval: float
    listen: tuple[str, int] | None
    textfile: str | None
    last: str | None
    max_series: int


def run_monitor(options: MonitorOptions) -> None:
    is_file = options.path != "-" and stat.S_ISREG(os.stat(options.path).st_mode)
    _check_paths(options)
    runner = LiveRunner()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock_path(options.state, _LOCK_TIMEOUT_SECONDS))
        except filelock.Timeout:
            raise ValueError(f"{options.state} is in use by another command") from None
        fields = EventFields(*(getattr(options, name) for name in EventFields._fields))
        monitor = _open_monitor(options)
        sink, registry = EventSink(monitor, fields, is_file), stack.enter_context(_export_metrics(monitor, options))

        def save() -> None:
            if options.state:
                monitor.save(options.state)
            if options.textfile and registry:
                from prometheus_client import generate_latest

                with open_atomic(options.textfile) as file:
                    file.write(generate_latest(registry))

        if is_file:
            chunks = iter_log_chunks(options.path, sink.position, options.follow)
        else:
            pipe = io.FileIO(0, closefd=False) if options.path == "-" else io.FileIO(options.path)
            chunks = iter_pipe_chunks(stack.enter_context(pipe), "<stdin>" if options.path == "-" else options.path)
        save()  # fails before any event is consumed
        stack.enter_context(runner.defer_signals(sink.printer.close))
        try:
            with runner.save_periodically(save, options.save_interval):
                sink.print_messages()
                for chunk in runner.iter_items(chunks):
                    sink.add_chunk(chunk)
                    sink.print_messages()
        except OSError:  # of reading or printing, and so between two chunks
            save()
            raise
        save()
        _print_summary(monitor)
    if sink.error_count:
        raise click.ClickException(f"{sink.error_count:,} malformed line(s) were left out")


def _check_paths(options: MonitorOptions) -> None:
    check_outputs([], options.state, options.textfile)
    check_replaceable(options.state)
    if options.textfile and not options.textfile.endswith(".prom"):
        raise click.BadParameter("the name must end in .prom, or Prometheus ignores it", param_hint="'--textfile'")
    if os.path.realpath(options.path) in [os.path.realpath(path) for path in (options.state, options.textfile) if path]:
        raise ValueError(f"cannot write {options.path}: it is also an input")


def _open_monitor(options: MonitorOptions) -> Monitor:
    """Return a new monitor, or the saved one if its settings are the same."""
    settings: dict[str, Any] = {name: getattr(options, name) for name in ("label_timeout", "retention", "direction")}
    monitor = Monitor(
        options.metrics or _DEFAULT_METRICS,
        options.step,
        options.by,
        options.tz,
        models=options.pred,
        time_format=options.time_format,
        missing="skip" if options.skip_missing else "raise",
        intervals=options.intervals,
        compare=options.compare,
        **settings,
    )
    # With a mistyped field name, every line would be malformed, and the saved position would pass over them.
    fields = {"--id": list(options.id), "--true": options.true, "--time": options.time, "--weight": options.weight}
    monitor.metadata["fields"] = fields
    if not (options.state and os.path.isfile(options.state) and os.path.getsize(options.state)):
        return monitor
    saved = load(options.state)
    if not isinstance(saved, Monitor):
        raise ValueError(f"{options.state} is the state of a {type(saved).__name__}, not of a monitor")
    saved.metadata.setdefault("fields", fields)
    saved_settings = _describe_settings(saved)
    for name, value in _describe_settings(monitor).items():
        if value != saved_settings.get(name):
            difference = f"{name} {saved_settings.get(name)!r}, not {value!r}"
            raise ValueError(f"{options.state} has {difference}; pass the same options, or another --state")
    saved._set_options(**settings)
    return saved


def _describe_settings(monitor: Monitor) -> dict[str, object]:
    axis, settings = monitor.timeline._time_axis, monitor._plan.settings
    return {
        **monitor.metadata["fields"],
        "--metrics": monitor.metrics,
        "--pred": monitor._aggregator.names,
        "--by": monitor.timeline.by,
        "--step": monitor.timeline.step,
        "--tz": axis.tz,
        "--time-format": axis.time_format,
        "--skip-missing": settings.missing == "skip",
        "--compare": settings.ranked_by is not None,
        "--intervals": settings.uncertainty is not None,
    }


@contextlib.contextmanager
def _export_metrics(monitor: Monitor, options: MonitorOptions) -> Iterator["CollectorRegistry | None"]:
    if not (options.listen or options.textfile):
        yield None
        return
    from streamscore.prometheus import Collector  # first, since it explains a missing extra

    import prometheus_client  # isort: skip

    registry = prometheus_client.CollectorRegistry()
    registry.register(Collector(monitor, last=options.last, max_series=options.max_series))
    with contextlib.ExitStack() as stack:
        if options.listen:
            host, port = options.listen
            try:
                server, _ = prometheus_client.start_http_server(port, host, registry)
            except OSError as error:
                raise ValueError(f"cannot listen on {host}:{port}: {error.strerror}") from None
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
            print(f"Serving metrics on {host}:{server.server_port}.", file=sys.stderr)
        yield registry


def _print_summary(monitor: Monitor) -> None:
    counts = {"Events": monitor.event_count, "Scored pairs": monitor.scored_count, "Pending": monitor.pending_count}
    counts |= {"Expired": monitor.expired_count, "Duplicates": monitor.duplicate_count}
    print(*(f"{name}: {count:,}." for name, count in counts.items()), file=sys.stderr)

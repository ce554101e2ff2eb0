"""Feeds the lines of a log to a monitor, and prints its alerts and the errors in those lines."""

import json
import sys
from typing import Any

from streamscore._api.monitor import Monitor
from streamscore._conversion.errors import BadRow
from streamscore._monitoring.event_parser import EventFields, EventParser
from streamscore._monitoring.log_reader import LogChunk, LogPosition
from streamscore._results.text_formatting import escape_unprintable
from streamscore.cli.live import LivePrinter

_MAX_PRINTED_ERRORS = 1000


class EventSink:
    """Keeps its progress in the monitor's `metadata`, so that it is saved together with the rows."""

    def __init__(self, monitor: Monitor, fields: EventFields, is_resumable: bool) -> None:
        self.monitor, self.fields, self._is_resumable = monitor, fields, is_resumable
        self._progress: dict[str, Any] = monitor.metadata.setdefault("log", {"printed_alerts": monitor.alert_count})
        self._parser = EventParser(monitor, fields, self._progress.get("header") if is_resumable else None)
        self._errors: list[str] = []
        self.printer, self.error_count = LivePrinter("json"), 0

    @property
    def position(self) -> LogPosition | None:
        saved = self._progress.get("position")
        return None if saved is None else LogPosition(**saved)

    def add_chunk(self, chunk: LogChunk) -> None:
        for line_number, line in enumerate(chunk.lines, chunk.first_line):
            try:
                self._parser.add_line(line)
            except ValueError as error:
                self.error_count += 1
                if self.error_count <= _MAX_PRINTED_ERRORS:
                    self._errors.append(f"{chunk.name}, line {line_number}: {self._describe_error(error)}")
        if self._is_resumable:
            self._progress |= {"position": chunk.position._asdict(), "header": self._parser.header}

    def _describe_error(self, error: ValueError) -> str:
        if not isinstance(error, BadRow):
            return str(error)
        fields = self.fields
        names = {
            "id": ",".join(fields.id),
            "y_true": fields.true,
            "y_pred": ",".join(fields.pred),
            "w": fields.weight,
            "t": fields.time,
        }
        return f"{names.get(error.field) or error.field!r} {error.problem}"

    def print_messages(self) -> None:
        """Print the new errors and alerts. An alert that could not be printed is printed by the next run."""
        errors, self._errors = self._errors, []
        sys.stderr.writelines(f"Error: {escape_unprintable(error)}\n" for error in errors)
        for alert in self.monitor.get_alerts(self._progress["printed_alerts"]):
            print(json.dumps(alert.to_dict()), flush=True)
            if not self.printer.is_closed:
                self._progress["printed_alerts"] = alert.number

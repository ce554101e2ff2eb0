"""Stores each file's progress in SQLite, whose commits are atomic even if the process is killed.

A stored row is valid only for the same options, the same package version and an unmodified file.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from typing import Self

from streamscore._execution.executor import Progress
from streamscore._execution.query_plan import QueryPlan
from streamscore._io.file import File
from streamscore._io.file_source import FileSource
from streamscore._io.leading_rows import LeadingRows
from streamscore._io.splits import SAMPLE_BYTES, SPLIT_BYTES, BadFile
from streamscore._serialization.atomic import StrPath
from streamscore._serialization.group_states import restore_aggregator, serialize_aggregator
from streamscore._serialization.json_encoding import to_json_compatible
from streamscore._serialization.provenance import FileFingerprint
from streamscore._version import __version__

_APPLICATION_ID = int.from_bytes(b"strm")
_TABLE_DEFINITION = (
    "files (options TEXT, path TEXT, stamp TEXT, progress BLOB, checksum INTEGER, PRIMARY KEY (options, path))"
)
# The commit interval is the larger of this many seconds and this multiple of the last commit's duration.
_MIN_COMMIT_INTERVAL, _COMMIT_INTERVAL_MULTIPLIER = 0.25, 20


class Checkpoint:
    def __init__(self, path: StrPath, files: list[File], plan: QueryPlan) -> None:
        if plan.template.plan.custom_metrics:
            raise ValueError("a checkpoint cannot detect whether a custom metric's function has changed")
        for file in files:
            if file.size is None or file.change_stamp[0] is None:
                raise BadFile(f"a checkpoint cannot detect whether {file.name} has changed")
        # The template stands for the metrics. The other omitted options only select the files.
        spec = plan.spec._replace(metrics=None, exclude=(), allow_overlap=False, checkpoint=None)
        template = to_json_compatible(serialize_aggregator(plan.template))
        options = ascii([__version__, SPLIT_BYTES, spec, plan.forecast, plan.operator, template])
        self.path, self.options_digest = os.fspath(path), hashlib.sha256(options.encode()).hexdigest()
        self.next_commit_time, self.operator = time.monotonic() + _MIN_COMMIT_INTERVAL, plan.operator

    def __enter__(self) -> Self:
        with self._convert_database_errors():
            self.connection = sqlite3.connect(os.path.abspath(self.path))
            try:
                self._initialize_database()
            except BaseException:
                self.connection.close()
                raise
        return self

    def _initialize_database(self) -> None:
        (application_id,), (table_count,) = (
            self.connection.execute(statement).fetchone()
            for statement in ("PRAGMA application_id", "SELECT count(*) FROM sqlite_master")
        )
        if application_id != _APPLICATION_ID and (application_id or table_count):
            raise sqlite3.DatabaseError("it is another program's database")
        if not table_count:
            self.connection.executescript(
                f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; CREATE TABLE {_TABLE_DEFINITION}; COMMIT"
            )

    def __exit__(self, *error: object) -> None:
        with contextlib.closing(self.connection), self._convert_database_errors():
            self.connection.commit()

    def load_progress(self, source: FileSource) -> Progress[FileSource]:
        """Return the stored progress of `source`, or its initial progress if no valid row exists."""
        file = source.file
        with self._convert_database_errors():
            statement = "SELECT progress, checksum FROM files WHERE options = ? AND path = ? AND stamp = ?"
            row = self.connection.execute(statement, self._build_key(file)).fetchone()
        if row is None or not isinstance(row[0], bytes) or row[1] != self._compute_checksum(file, row[0]):
            return Progress(source)
        position, line_count, fingerprint, aggregator, statistics, outputs, leading_rows = json.loads(row[0])
        fingerprint = fingerprint and FileFingerprint(*fingerprint)
        # Compare digests too: a small file can be rewritten within the timestamp resolution.
        is_small = not file.filesystem and (file.size or 0) <= SAMPLE_BYTES
        if fingerprint and is_small and fingerprint.digest != file.compute_digest():
            return Progress(source)
        source.fingerprint = fingerprint
        progress = Progress(source, aggregator and restore_aggregator(aggregator), position, line_count)
        progress.finished, progress.statistics = bool(fingerprint), statistics
        progress.leading_rows = LeadingRows(*leading_rows)
        progress.operator_outputs = self.operator.deserialize_outputs(outputs) if self.operator else []
        return progress

    def save_progress(self, progress: Progress[FileSource]) -> None:
        """Store `progress`. An unfinished file waits for `next_commit_time`, and for its pending rows."""
        start_time, file = time.monotonic(), progress.source.file
        if not progress.finished and (start_time < self.next_commit_time or progress.has_pending_rows):
            return
        saved = None if progress.aggregator is None else to_json_compatible(serialize_aggregator(progress.aggregator))
        outputs = self.operator and self.operator.serialize_outputs(progress.operator_outputs)
        fields = [
            progress.position,
            progress.line_count,
            progress.source.fingerprint,
            saved,
            progress.statistics,
            outputs,
            dataclasses.astuple(progress.leading_rows),
        ]
        payload = json.dumps(fields).encode()
        row = (*self._build_key(file), payload, self._compute_checksum(file, payload))
        with self._convert_database_errors():
            self.connection.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", row)
            if start_time >= self.next_commit_time:
                self.connection.commit()
                interval = _COMMIT_INTERVAL_MULTIPLIER * (time.monotonic() - start_time)
                self.next_commit_time = start_time + max(_MIN_COMMIT_INTERVAL, interval)

    def _build_key(self, file: File) -> tuple[str, str, str]:
        # Include the partitions: directory names in the unresolved path can supply group keys.
        location, stamp = [file.identity, file.partitions], [file.size, *file.change_stamp]
        return self.options_digest, json.dumps(location), json.dumps(stamp)

    def _compute_checksum(self, file: File, payload: bytes) -> int:
        return zlib.crc32(payload, zlib.crc32("".join(self._build_key(file)).encode()))

    @contextlib.contextmanager
    def _convert_database_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeError) as error:
            raise BadFile(f"cannot use {self.path} as a checkpoint: {error}") from None

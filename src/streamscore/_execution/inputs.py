"""Opens a user's source, which is files or a table. Each kind is imported only when it is used."""

import os
from typing import TYPE_CHECKING

from streamscore._execution.query_input import QueryInput
from streamscore._execution.spec import ScoreSpec

if TYPE_CHECKING:
    from streamscore._execution.file_input import FileInput


def open_input(source: object, spec: ScoreSpec, are_labels: bool = False) -> QueryInput:
    """Open `source` with the file options of `spec`."""
    if isinstance(source, QueryInput):
        return source
    first = source[0] if isinstance(source, list | tuple) and source else source
    if not isinstance(first, str | os.PathLike):
        from streamscore._execution.table_input import TableInput, peek_first

        first, source = peek_first(source)
        if not isinstance(first, str | os.PathLike):
            return TableInput(first, source, are_labels)
    return open_files(source, spec)


def open_label_input(spec: ScoreSpec) -> QueryInput:
    return open_input(spec.labels, spec._replace(names=spec.label_names, allow_overlap=False), are_labels=True)


def open_files(paths: object, spec: ScoreSpec) -> "FileInput":
    """List the files of `paths`, which are read with the file options of `spec`."""
    from streamscore._execution.file_input import FileInput

    return FileInput.from_paths(paths, spec)

"""Prevents output paths from overwriting input files."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from streamscore._io.inodes import get_inode_key
from streamscore._serialization.atomic import StrPath

if TYPE_CHECKING:  # importing pyarrow would slow the commands that read no data files
    from streamscore._io.file import File


def check_outputs(files: Iterable["File"], *outputs: StrPath | None) -> None:
    """Raise `ValueError` if an output would overwrite an input or another output, or cannot be created."""
    if not any(outputs):
        return
    physical_files = (file.archive.archive_file if file.archive else file for file in files)
    role_by_key = {key: "an input" for file in physical_files for key in (file.inode, file.identity) if key}
    for output in [os.fspath(path) for path in outputs if path]:
        keys = [os.path.realpath(output), *([get_inode_key(os.stat(output))] if os.path.exists(output) else [])]
        if os.path.isdir(output) or not os.path.isdir(os.path.dirname(keys[0])):
            raise ValueError(f"cannot write {output}: it must name a file in an existing directory")
        for key in filter(None, keys):
            if key in role_by_key:
                raise ValueError(f"cannot write {output}: it is also {role_by_key[key]}")
        role_by_key[keys[0]] = "another output"


def check_replaceable(path: str | None) -> None:
    """Raise if `path` is a non-empty file other than a saved state, as with a mistaken `--save *.csv`."""
    if path and os.path.isfile(path) and os.path.getsize(path):
        with open(path, "rb") as file:
            if b'"streamscore"' not in file.read(100):
                raise ValueError(f"cannot write {path}: it exists and is not a saved streamscore state")

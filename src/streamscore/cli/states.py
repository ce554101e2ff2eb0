"""Resolves file names, directories and glob patterns to the paths of saved states."""

import os
from collections.abc import Iterator, Sequence

_MAX_NAMES_IN_WARNING = 5


def find_state_paths(names: Sequence[str], save_path: str | None) -> list[str]:
    """Return the paths in the order of `names`, sorted within each directory or pattern."""
    paths = []
    explicit_paths = {os.path.realpath(name) for name in names if _is_file(name)}
    for name in names:
        if _is_file(name):
            paths.append(name)
            continue
        for path in _expand_name(name):
            if not (save_path and os.path.exists(save_path) and os.path.samefile(path, save_path)):
                paths.append(path)
            elif os.path.realpath(save_path) not in explicit_paths:
                raise ValueError(
                    f"cannot write {save_path}: it is among the states in {name}, and may already hold their rows; "
                    "save it elsewhere, or name it as a state too if it is a running total"
                )
    return paths


def _is_file(name: str) -> bool:
    return os.path.exists(name) and not os.path.isdir(name)


def _expand_name(name: str) -> Iterator[str]:
    """Yield the state files under `name`. Every JSON file counts, so a corrupt state raises and is not skipped."""
    from streamscore._io import ignore_rules
    from streamscore._io.filesystems import LocalFileSystem, get_glob_root

    is_directory = os.path.isdir(name)
    root = (name if is_directory else get_glob_root(name)) or os.curdir
    paths = sorted(LocalFileSystem().list_files(name) if is_directory else LocalFileSystem().expand_glob(name))
    states = [path for path in paths if path.lower().endswith(".json") or _has_state_header(path)]
    ignored = [
        path
        for path in states
        if ignore_rules.is_backup(path) or any(map(ignore_rules.is_hidden, os.path.relpath(path, root).split(os.sep)))
    ]
    if len(ignored) == len(states):
        raise ValueError(f"{name} holds no saved states")
    if ignored:
        import logging

        suffix = f", and {len(ignored) - _MAX_NAMES_IN_WARNING} more" if len(ignored) > _MAX_NAMES_IN_WARNING else ""
        names = ", ".join(map(repr, ignored[:_MAX_NAMES_IN_WARNING]))
        logging.getLogger("streamscore").warning("Left out as hidden or as backups: %s%s", names, suffix)
    yield from sorted(set(states).difference(ignored))


def _has_state_header(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        prefix = file.read(100)
    return prefix.lstrip().startswith(b"{") and b'"streamscore"' in prefix

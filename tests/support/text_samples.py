"""Helpers that score text files with a given split size, which must not affect results."""

import pytest

import streamscore as ss
from streamscore._io import text_splits
from support.cli import write_file

ROWS = [(1, 1), (2, 2), (3, 3), (4, 5)]


def format_sample_rows(template):
    """Format four rows, whose MSE is 0.25, with `template`."""
    return "".join(template.format(i=i, y=y, p=p) + "\n" for i, (y, p) in enumerate(ROWS, 1))


def get_result_lists(scores):
    return {name: list(column) for name, column in scores.result().items()}


def get_group_counts(scores):
    return {None if key is None else str(key): scores[key].n for key in scores}


def score_in_splits(path, content, split_bytes, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_splits, "SPLIT_BYTES", split_bytes)
        return ss.score_files(write_file(path, content), "y", "p", **options)

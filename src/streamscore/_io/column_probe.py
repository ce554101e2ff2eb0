"""Tests whether a file whose name suggests that it is not data has rows to score."""

import contextlib
from collections.abc import Iterable

import numpy as np

from streamscore._conversion.containers import to_numpy
from streamscore._io import formats
from streamscore._io.csv.options import CsvOptions
from streamscore._io.file import File
from streamscore._io.source import Projection
from streamscore._io.splits import READ_ERRORS


def has_numeric_column(file: File, columns: Iterable[str], csv_options: CsvOptions) -> bool:
    """Return whether the first batch of `file` has a number in any of `columns`. A pipe is not read."""
    for name in columns if file.size else ():
        splits = formats.iter_splits(file, Projection((name,), (), skips_missing=True), csv_options, is_live=True)
        with contextlib.suppress(*READ_ERRORS), contextlib.closing(splits):
            batch = next((batch for split in splits for batch in split.iter_batches()), None)
            if batch and np.isfinite(to_numpy(batch.columns[name], name)).any():
                return True
    return False

"""A function for each type of in-memory or lazy source, which converts a Polars frame to it."""

import duckdb
import narwhals as nw
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds


def split_frame(frame):
    return list(frame.iter_slices(70))


def make_chunked_frame(frame):
    return pl.concat(split_frame(frame), rechunk=False)


class ArrowStreamOnly:
    """Implements only the Arrow stream protocol."""

    def __init__(self, frame):
        self.__arrow_c_stream__ = frame.to_arrow().__arrow_c_stream__


SOURCES = {
    "pandas": pl.DataFrame.to_pandas,
    "Polars": lambda frame: frame,
    "Polars in chunks": make_chunked_frame,
    "Narwhals": nw.from_native,
    "LazyFrame": pl.DataFrame.lazy,
    "dict of lists": lambda frame: frame.to_dict(as_series=False),
    "dict of arrays": lambda frame: {column.name: column.to_numpy() for column in frame},
    "Polars in tiny chunks": lambda frame: pl.concat(frame.iter_slices(7), rechunk=False),
    "Arrow table": lambda frame: pa.concat_tables(chunk.to_arrow() for chunk in split_frame(frame)),
    "Arrow batch": lambda frame: frame.rechunk().to_arrow().to_batches()[0],
    "Arrow reader": lambda frame: frame.to_arrow().to_reader(70),
    "Arrow dataset": lambda frame: ds.dataset(frame.to_arrow()),
    "Arrow stream": ArrowStreamOnly,
    "DuckDB": lambda frame: duckdb.connect().from_arrow(frame.to_arrow()),
    "list of frames": split_frame,
    "generator of frames": lambda frame: (chunk.to_pandas() for chunk in split_frame(frame)),
    "list of LazyFrames": lambda frame: [chunk.lazy() for chunk in split_frame(frame)],
}

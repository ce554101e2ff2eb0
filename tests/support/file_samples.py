"""Tables of predictions, and a writer for each file format."""

import numpy as np
import polars as pl
import pyarrow as pa

BASE_CSV = "y,p\n1,1\n2,2\n3,3\n4,5\n"


def make_prediction_frame(row_count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=row_count) + 1e11
    return pl.DataFrame(
        {"g": rng.integers(0, 3, row_count), "y": y, "p": y + rng.normal(size=row_count), "w": rng.random(row_count)}
    )


def make_compressed_writer(codec):
    def write_compressed(frame, path):
        with pa.CompressedOutputStream(str(path), codec) as file:
            file.write(frame.write_csv().encode())

    return write_compressed


FORMAT_WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "tsv": lambda frame, path: frame.write_csv(path, separator="\t"),
    "gzip": make_compressed_writer("gzip"),
    "zstd": make_compressed_writer("zstd"),
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": lambda frame, path: frame.write_parquet(path, row_group_size=100),
    "ipc": lambda frame, path: frame.write_ipc(path, compression="lz4"),
    "ipc stream": pl.DataFrame.write_ipc_stream,
}

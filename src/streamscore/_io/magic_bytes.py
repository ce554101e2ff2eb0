"""The leading bytes that identify the binary file formats."""

PARQUET_MAGIC, ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
COLUMNAR_MAGICS = (PARQUET_MAGIC, ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC, b"ORC")


def is_orc(head: bytes, tail: bytes) -> bool:
    """Check both magic strings, because a CSV header could also start with "ORC"."""
    return head.startswith(b"ORC") and tail[-5:-1] == b"\x03ORC"

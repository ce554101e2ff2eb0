"""Reads the periods and intervals that pandas stores as Arrow extension types, whose storage is only ordinals."""

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import pyarrow as pa

PANDAS_EXTENSION_NAMES = ("pandas.period", "pandas.interval")
ArrowColumn = TypeVar("ArrowColumn", "pa.Array", "pa.ChunkedArray")


def has_unregistered_extension(field: "pa.Field") -> bool:
    """Return whether `field` has a pandas extension type, but was read before pandas registered that with Arrow."""
    return (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace") in PANDAS_EXTENSION_NAMES


def restore_extension_type(column: ArrowColumn, field: "pa.Field") -> ArrowColumn:
    """Return `column` with the pandas extension type that the metadata of its `field` names, if any."""
    if not has_unregistered_extension(field):
        return column
    import pyarrow as pa

    try:
        import pandas as pd
    except ImportError:
        raise ValueError(f"the column {field.name!r} holds pandas periods or intervals, which need pandas") from None
    pa.array(pd.array([], "period[D]"))  # registers both extension types
    extension_type = pa.ipc.read_schema(pa.schema([field]).serialize()).types[0]
    return column if column.type == extension_type else extension_type.wrap_array(column)

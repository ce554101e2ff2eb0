"""Locates a file's group keys, which are either columns or partition values from its directory names."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import TypeVar

from streamscore._conversion.column_names import match_columns, normalize_name
from streamscore._conversion.key_columns import ConstantColumn
from streamscore._io.source import Projection

Partitions = Mapping[str, str | None]  # partition column name to its value for one file
ColumnId = TypeVar("ColumnId", int, str)  # the index or the name of a column in the file
PartitionValue = tuple[str | None]  # wrapped in a tuple, to distinguish it from a column name


def get_required_columns(projection: Projection, partitions: Partitions) -> set[str]:
    """Return the normalized names of the required columns that `partitions` does not supply."""
    key_columns = set(map(normalize_name, projection.key_columns)) - set(map(normalize_name, partitions))
    return key_columns | set(map(normalize_name, projection.numeric_columns))


def locate_keys(projection: Projection, names: Sequence[str], partitions: Partitions) -> list[int | PartitionValue]:
    """Return the location of each key column. A column in `names` overrides a partition of the same name."""
    file_columns = set(map(normalize_name, names))
    partition_columns = [name for name in partitions if normalize_name(name) not in file_columns]
    index_by_name = match_columns(projection.key_columns, [*names, *partition_columns])
    indices = [index_by_name[name] for name in projection.key_columns]  # a column may be both a key and the cluster
    return [index if index < len(names) else (partitions[partition_columns[index - len(names)]],) for index in indices]


def locate_columns(
    projection: Projection, names: Sequence[str], partitions: Partitions
) -> tuple[dict[str, str], list[str | PartitionValue]]:
    """Return the file's name for each numeric column, and the location of each key."""
    numbers = {name: names[index] for name, index in match_columns(projection.numeric_columns, names).items()}
    projection.check_distinct_columns(numbers)
    return numbers, [names[key] if isinstance(key, int) else key for key in locate_keys(projection, names, partitions)]


def build_key_columns(
    locations: Iterable[ColumnId | PartitionValue], get_column: Callable[[ColumnId], Sized], row_count: int
) -> list[Sized]:
    """Return one key column per location: `get_column(location)`, or a partition value repeated `row_count` times."""
    return [ConstantColumn(key[0], row_count) if isinstance(key, tuple) else get_column(key) for key in locations]

"""Dotted names, such as `out.p`, for nested fields. A top-level column with the same name takes precedence."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa

FieldPath = tuple[str, ...]  # the top-level column name, then one field name per nesting level


class Field(NamedTuple):
    path: FieldPath
    type_or_value: object  # the Arrow type, or the JSON value

    @property
    def name(self) -> str:
        return ".".join(self.path)


def flatten_fields(table: pa.Schema | Mapping[str, object]) -> list[Field]:
    """Return the top-level fields of a schema or JSON record, then its nested fields in breadth-first order."""
    fields = [Field((name,), type_or_value) for name, type_or_value in _get_children(table)]
    used_names = {field.name for field in fields}
    for parent in fields:  # the loop appends to `fields`
        for name, type_or_value in _get_children(parent.type_or_value):
            if (field := Field((*parent.path, name), type_or_value)).name not in used_names:
                used_names.add(field.name)
                fields.append(field)
    return fields


def _get_children(type_or_value: object) -> Iterable[tuple[str, object]]:
    if isinstance(type_or_value, pa.Schema | pa.StructType):
        return ((field.name, field.type) for field in type_or_value)
    return type_or_value.items() if isinstance(type_or_value, dict) else ()


def get_nested_column(batch: pa.RecordBatch, field_path: FieldPath) -> pa.Array:
    column = batch[field_path[0]]
    for name in field_path[1:]:
        # Unlike `field`, `flatten` propagates the parent's nulls.
        column = column.flatten()[column.type.get_field_index(name)]
    return column

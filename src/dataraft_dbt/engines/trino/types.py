"""Trino's types: how to spell them, and which of them Iceberg stores."""

from __future__ import annotations

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.types import DataType, Field, second_digits

_SPELLINGS = {"list": "array", "struct": "row", "blob": "varbinary", "int": "integer"}
_ZONED = {"timestamptz": "timestamp", "timetz": "time"}
_TIMES = ("time", "timestamp", "timestamptz")
_STORED = ("boolean", "int", "bigint", "real", "double", "decimal", "blob", "date", "uuid")
_WIDENED = {"tinyint": "int", "smallint": "int", "char": "varchar", "varchar": "varchar"}


def spelled(kind: DataType) -> str:
    """Spell a type for Trino."""
    members = [f"{quote(name)} {spelled(member)}".strip() for name, member in kind.members]
    inside = ", ".join(members or kind.parameters or (["6"] if kind.name in _TIMES else []))
    name = _ZONED.get(kind.name) or _SPELLINGS.get(kind.name, kind.name)
    sized = f"{name}({inside})" if inside else name
    return f"{sized} with time zone" if kind.name in _ZONED else sized


def stored_type(field: Field) -> DataType:
    """Give the type in which Iceberg stores a column. Refuse one that would be rounded."""

    def stored(leaf: DataType) -> DataType:
        if leaf.name in _STORED:
            return leaf
        if leaf.name in _WIDENED:
            return DataType(_WIDENED[leaf.name])
        if leaf.name in _TIMES and second_digits(leaf) <= 6:
            return DataType(leaf.name, ("6",))
        raise ContractError(
            f"The column {field.name} is {field.type}, which Iceberg can't store without loss. "
            "Cast it in the model."
        )

    return field.data_type.map_leaves(stored)


def storable(field: Field) -> str:
    """Give SQL for a column in its `stored_type`."""
    kind, column = stored_type(field), quote(field.name)
    return column if kind == field.data_type else f"cast({column} as {spelled(kind)}) as {column}"

"""The structural contract of a table that has none: names and types, and nothing guessed."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.contracts.model import Column, Contract, Rows
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.types import INTEGERS, TEXTS, DataType, Field, declared_types


def infer_contract(asset: str, fields: Sequence[Field]) -> Contract:
    """Make a contract that declares just these columns and their types."""
    columns = {field.name: Column(type=inferred_type(field), nullable=True) for field in fields}
    return Contract(id=f"{asset}.contract", columns=columns, rows=Rows(min=0))


def inferred_type(field: Field) -> str | None:
    """Give a column's type as a contract would declare it, or None if contracts can't name it."""
    # An enum's labels may be the data itself.
    found = field.data_type.map_leaves(lambda t: DataType("enum") if t.name == "enum" else t)
    text = "integer" if found.name in INTEGERS else "string" if found.name in TEXTS else str(found)
    try:
        declared_types(text)
    except ContractError:
        return None
    return text

"""BigQuery's types under the names that all engines share, and back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from dataraft_dbt.sql.types import INTEGER_RANGES, DataType, Field

NUMERIC = DataType("decimal", ("38", "9"))
BIGNUMERIC = DataType("decimal")  # no sized decimal of Arrow's or DuckDB's holds all its values
_COMMON = {
    **dict.fromkeys(("int64", "int", "smallint", "integer", "tinyint", "byteint"), "bigint"),
    **dict.fromkeys(("float", "float64"), "double"),
    **dict.fromkeys(("bignumeric", "bigdecimal"), "decimal"),
}
_COMMON |= {"bool": "boolean", "string": "varchar", "bytes": "blob"}
_COMMON |= {"datetime": "timestamp", "timestamp": "timestamptz"}
_OWN = {"boolean": "bool", "real": "float64", "double": "float64", "blob": "bytes"}
_OWN |= {"varchar": "string", "char": "string", "uuid": "string"}
_OWN |= {"timestamp": "datetime", "timestamptz": "timestamp"}


def fields_of(schema: Iterable[Mapping[str, Any]]) -> tuple[Field, ...]:
    """Give the columns of a schema as the API has it. Sizes are left out, as in a query's."""
    return tuple(Field(column["name"], str(_type_of(column))) for column in schema)


def _type_of(column: Mapping[str, Any]) -> DataType:
    """Give the type of one column of the API's, with its members."""
    name = column["type"].lower()
    if name in ("record", "struct"):
        members = tuple((member["name"], _type_of(member)) for member in column["fields"])
        kind = DataType("struct", members=members)
    elif name == "range":
        kind = DataType(f"range<{column['rangeElementType']['type'].lower()}>")
    else:
        kind = NUMERIC if name == "numeric" else DataType(_COMMON.get(name, name))
    return DataType("list", members=(("", kind),)) if column.get("mode") == "REPEATED" else kind


def spelled(kind: DataType) -> str:
    """Give the narrowest of BigQuery's types that holds all values of a type that isn't nested."""
    if kind.name in INTEGER_RANGES:
        return "int64" if INTEGER_RANGES[kind.name][1] < 2**63 else "bignumeric"
    if kind.name == "decimal":
        digits, scale = map(int, kind.parameters or (76, 38))
        return "numeric" if scale <= 9 and digits - scale <= 29 else "bignumeric"
    return _OWN.get(kind.name, kind.name)


def in_common_names(declared: str) -> str:
    """Respell a type that was written for BigQuery. The names of a struct's members stay."""
    return re.sub(
        r"\w+(?=\s*([,>(]|$))", lambda word: _COMMON.get(word[0].lower(), word[0]), declared
    )

"""Between `logicalType` and `physicalType`, and the model's one type."""

from __future__ import annotations

import re

from dataraft_dbt.contracts.odcs.standard import Property
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.types import INTEGERS, NUMBERS, TEXTS, TIMESTAMPS, DataType, declared_types

_UNZONED = "timestamp | timestamp_s | timestamp_ms | timestamp_ns"
LOGICAL = {
    "string": "string | uuid",
    "integer": "integer",
    "number": "number",
    "boolean": "boolean",
    "date": "date",
    "timestamp": f"{_UNZONED} | timestamptz",
    "time": "time | timetz",
    "array": "list",
    "object": "struct | map | json | jsonb | variant",
    "map": "map",
    "vector": "list",
}
_BY_ZONE = {
    ("timestamp", True): "timestamptz",
    ("timestamp", False): _UNZONED,
    ("time", True): "timetz",
    ("time", False): "time",
}
# As a physical type, `integer` is the SQL type and not the family.
_RESPELT = {"integer": "int", "serial": "int", "bigserial": "bigint", "smallserial": "smallint"}


def logical_type(prop: Property, *, is_3_0: bool) -> str | None:
    """Give the model's type for a property's `logicalType`, if it has one."""
    name, zoned = prop.logical_type, prop.logical_type_options.timezone
    if name == "date" and is_3_0:  # 3.0 had no other word for these
        return f"date | {LOGICAL['timestamp']} | {LOGICAL['time']}"
    if name in ("timestamp", "time") and zoned is not None:
        return _BY_ZONE[name, zoned]
    return LOGICAL.get(name or "")


def physical_type(prop: Property) -> str | None:
    """Give the model's type for a property's `physicalType`, or None if no engine has it."""
    text = (prop.physical_type or "").strip()
    text = _RESPELT.get(text.lower(), text)
    if prop.logical_type == "string":
        text = re.sub(r"\[(\d+)\]$", r"(\1)", text)  # a length, as some generators write it
    if text.lower() == "timestamp" and prop.logical_type_options.timezone:
        return "timestamp | timestamptz"
    try:
        kinds = declared_types(text)
    except ContractError:
        return None
    sized = ("decimal", "varchar", "char", "list", "enum", "time", "timetz", *TIMESTAMPS)
    if any(k.name == "number" or (k.parameters and k.name not in sized) for k in kinds):
        return None
    return text


def standard_type(declared: str) -> dict[str, str]:
    """Give the standard's keys for a declared type. For a choice of types they may say less."""
    kinds = declared_types(declared)
    for name, meaning in LOGICAL.items():
        if name not in ("map", "vector") and set(kinds) == set(declared_types(meaning)):
            return {"logicalType": name}
    names = {_logical_name(kind) for kind in kinds}
    shared = names.pop() if len(names) == 1 else None
    keys = {"logicalType": shared} if shared else {}
    return keys | ({"physicalType": declared} if len(kinds) == 1 else {})


def same_type(one: str | None, other: str | None) -> bool:
    """Say whether two declarations allow exactly the same types."""
    if one is None or other is None:
        return one == other
    return set(declared_types(one)) == set(declared_types(other))


def _logical_name(kind: DataType) -> str | None:
    """Give the `logicalType` that a type belongs to, if any."""
    families = {
        "string": {*TEXTS, "string", "uuid"},
        "integer": {*INTEGERS, "integer"},
        "number": {*NUMBERS, "number"},
        "timestamp": TIMESTAMPS,
        "time": {"time", "timetz"},
        "date": {"date"},
        "boolean": {"boolean"},
        "array": {"list"},
        "object": {"struct", "map", "json", "jsonb", "variant"},
    }
    return next((name for name, members in families.items() if kind.name in members), None)

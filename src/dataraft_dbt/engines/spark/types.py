"""Spark's names, literals and types: writing them, and reading the types that it reports."""

from __future__ import annotations

import re
from datetime import datetime

from dataraft_dbt.errors import ConfigError, ContractError
from dataraft_dbt.sql import standard
from dataraft_dbt.sql.text import Cell
from dataraft_dbt.sql.types import MAX_NESTING, TEXT, DataType, Field

_COMMON = {"string": "varchar", "binary": "blob", "float": "real", "array": "list"}
_COMMON |= {"timestamp": "timestamptz", "timestamp_ltz": "timestamptz", "integer": "int"}
_COMMON |= {"timestamp_ntz": "timestamp", "long": "bigint", "short": "smallint", "byte": "tinyint"}
_SPELLED = {"varchar": "string", "char": "string", "blob": "binary", "real": "float"}
_SPELLED |= {"timestamptz": "timestamp", "timestamp": "timestamp_ntz", "hugeint": "decimal(38,0)"}
_PLAIN = ("boolean", "tinyint", "smallint", "int", "bigint", "double", "date", "variant")
_LEAF = re.compile(r"(?i)(\w+)(?:\((\d+(?:, ?\d+)?)\))?(?: collate [\w.]+)?( [a-z ]+)?")
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})


def quote(*names: str | None) -> str:
    """Quote names and join them with dots. Levels that are None are left out."""
    for name in filter(None, names):
        standard.quote(name)  # which refuses a NUL
        if "${" in name:
            raise ConfigError(f"Spark would read `${{` in {name[:40]!r} as a variable. Rename it.")
    return ".".join("`" + name.replace("`", "``") + "`" for name in names if name)


def literal(value: Cell) -> str:
    """Write a Python value as a literal."""
    plain = standard.literal(value)
    if isinstance(value, str):
        # Spark replaces ${name} in a statement before it reads the quotes.
        return "'" + value.translate(_ESCAPES).replace("${", "$\\{") + "'"
    return plain.replace("timestamp", "timestamp_ntz") if isinstance(value, datetime) else plain


def spelled(kind: DataType) -> str:
    """Spell a type for Spark, or refuse one that it lacks."""
    members = [(name, spelled(member)) for name, member in kind.members]
    if kind.name == "struct":
        return f"struct<{', '.join(f'{quote(name)}: {member}' for name, member in members)}>"
    if kind.name in ("list", "map"):
        return f"{kind.name.replace('list', 'array')}<{', '.join(one for _, one in members)}>"
    if kind.name in (*_PLAIN, "decimal"):
        return str(kind)
    if kind.name not in _SPELLED:
        raise ContractError(f"Spark has no type {kind}. Use another.")
    return _SPELLED[kind.name]


def common_type(reported: str) -> str:
    """Respell a type that Spark reported in the common names. One that can't be read stays."""
    try:
        kind, end = _read(reported, 0, 0)
    except ValueError:
        return reported
    return str(kind) if end == len(reported) else reported


def _read(text: str, start: int, depth: int) -> tuple[DataType, int]:
    """Read the type that begins at a place in the text, and give the place after it."""
    if depth > MAX_NESTING or not (found := _LEAF.match(text, start)):
        raise ValueError(text)
    name, sizes, end = found[1].lower(), (found[2] or "").replace(" ", ""), found.end()
    name, members = _COMMON.get(name, name), list[tuple[str, DataType]]()
    if text.startswith("<", end):
        while not members or text.startswith(",", end):
            label = ""
            if name == "struct":  # whose members' names come without quotes
                colon = text.index(":", end)
                label, end = text[end + 1 : colon], colon
            member, end = _read(text, end + 1, depth + 1)
            members.append((label, member))
        end += 1
    return DataType(name, tuple(filter(None, sizes.split(","))), tuple(members)), end


def stored_type(field: Field, widened: dict[str, DataType]) -> DataType:
    """Give the type in which a copy stores a column, or refuse one that no table can hold."""

    def stored(leaf: DataType) -> DataType:
        if leaf.name in ("char", "varchar"):
            return TEXT
        if leaf.name in (*_PLAIN, *_SPELLED, "decimal"):
            return widened.get(leaf.name, leaf)
        raise ContractError(
            f"The column {field.name} is {field.type}, which a release can't store. Cast it in "
            "the model."
        )

    return field.data_type.map_leaves(stored)

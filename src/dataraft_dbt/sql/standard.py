"""Names and literals in standard SQL. Code that serves any engine asks its `Dialect` instead."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, datetime

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.text import Cell


def quote(*names: str | None) -> str:
    """A dotted, quoted name. Absent levels are left out."""
    return ".".join('"' + _whole(name).replace('"', '""') + '"' for name in names if name)


def quote_all(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def literal(value: Cell) -> str:
    if value is None:
        return "null"
    if isinstance(value, datetime):
        return f"timestamp '{value.replace(tzinfo=None).isoformat(' ', 'microseconds')}'"
    if isinstance(value, date):
        return f"date '{value.isoformat()}'"
    if isinstance(value, int):
        return str(value)
    return "'" + _whole(value).replace("'", "''") + "'"


def literals(values: Iterable[Cell]) -> str:
    return ", ".join(map(literal, values))


def _whole(text: str) -> str:
    # Drivers end a statement at a NUL.
    if "\0" in text:
        raise ConfigError(f"{text[:40]!r} holds a NUL character, which SQL can't. Remove it.")
    return text

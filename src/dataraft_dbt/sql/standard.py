"""Names and literals in standard SQL. Code that serves any engine asks its `Dialect` instead."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, datetime

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.text import Cell


def quote(*names: str | None) -> str:
    """Quote names and join them with dots. Levels that are None are left out."""
    return ".".join('"' + _whole(name).replace('"', '""') + '"' for name in names if name)


def quote_all(names: Iterable[str]) -> str:
    """Quote names and join them with commas."""
    return ", ".join(map(quote, names))


def literal(value: Cell) -> str:
    """Give the SQL literal for a text, an integer, a date, a timestamp or None."""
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
    """Give the values' SQL literals, joined with commas."""
    return ", ".join(map(literal, values))


def _whole(text: str) -> str:
    """Return a text, or refuse one with a NUL character, at which SQL would be cut off."""
    # Drivers end a statement at a NUL.
    if "\0" in text:
        raise ConfigError(f"{text[:40]!r} holds a NUL character, which SQL can't. Remove it.")
    return text

"""Users' text as SQL names and literals."""

from __future__ import annotations

import string
from collections.abc import Collection, Iterable
from datetime import date, datetime

from dataraft_dbt.errors import ConfigError

Cell = str | int | date | datetime | None

_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def folded(name: str) -> str:
    """A column's name as engines compare it. Only A to Z fold: `Ä` and `ä` are two columns."""
    return name.lower() if name.isascii() else name.translate(_LOWER_ASCII)


def folded_among(name: str, known: Collection[str]) -> str:
    """A name that a user wrote, as a key of `known`, whose names are folded.

    Trino stores `Ä` as `ä`, so each finds the other where only one of them is known.
    """
    if name.isascii() or folded(name) in known:
        return folded(name)
    return next((other for other in known if other.lower() == name.lower()), folded(name))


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


def unused_name(name: str, taken: Iterable[str]) -> str:
    """`name`, lengthened until none of a user's columns has it."""
    lowered = {other.lower() for other in taken}
    while name in lowered:
        name += "_"
    return name


def _whole(text: str) -> str:
    # Drivers end a statement at a NUL.
    if "\0" in text:
        raise ConfigError(f"{text[:40]!r} holds a NUL character, which SQL can't. Remove it.")
    return text

"""Users' names, as contracts and checks compare them."""

from __future__ import annotations

import string
from collections.abc import Collection, Iterable
from datetime import date, datetime

Cell = str | int | date | datetime | None
Row = tuple[Cell, ...]

PORTABLE = "duckdb"
"""The dialect of SQL that runs on any engine: filters, and rules whose contract names no other."""

_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def folded(name: str) -> str:
    """Fold a column's name as engines compare it. Only A to Z fold, so `Ä` and `ä` differ."""
    return name.lower() if name.isascii() else name.translate(_LOWER_ASCII)


def folded_among(name: str, known: Collection[str]) -> str:
    """Give the key of `known`, whose names are folded, that a user's name stands for.

    Trino stores `Ä` as `ä`, so each finds the other where only one of them is known.
    """
    if name.isascii() or folded(name) in known:
        return folded(name)
    return next((other for other in known if other.lower() == name.lower()), folded(name))


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Lengthen a name until none of a user's columns has it."""
    lowered = {other.lower() for other in taken}
    while name in lowered:
        name += "_"
    return name


def plain_name(name: str) -> str:
    """Remove the double quotes or the backticks around a name, if it has them."""
    is_quoted = len(name) > 2 and name[0] == name[-1] and name[0] in '"`'
    return name[1:-1].replace(name[0] * 2, name[0]) if is_quoted else name

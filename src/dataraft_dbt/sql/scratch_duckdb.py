"""A DuckDB in memory, to ask what a pattern or a literal means there."""

from __future__ import annotations

import threading
from typing import Any

_OPENING = threading.Lock()
_opened: list[Any] = []


def ask_duckdb(sql: str) -> list[Any]:
    """Run a query in one shared in-memory DuckDB, whose time zone is UTC."""
    import duckdb

    with _OPENING:
        if not _opened:
            _opened.append(duckdb.connect(config={"threads": 1}))
            _opened[0].execute("set global TimeZone = 'UTC'")
    with _opened[0].cursor() as cursor:
        return list(cursor.execute(sql).fetchall())

"""The lake that an Airflow connection of type duckdb, fs or generic leads to."""

from __future__ import annotations

from typing import Any


def location_of(connection: Any) -> str | None:
    """Give the path of the DuckDB file, if the connection has one."""
    path = connection.extra_dejson.get("path") or connection.host
    return str(path) if path else None

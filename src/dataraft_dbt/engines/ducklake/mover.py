"""Copying and renaming a user's tables in DuckLake."""

from __future__ import annotations

from dataraft_dbt.engines.duckdb.mover import DuckDbMover


class DuckLakeMover(DuckDbMover):
    """Moves tables as DuckDB does."""

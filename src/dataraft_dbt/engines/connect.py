"""From what a user calls a lake to an open engine."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.protocol import Engine
from dataraft_dbt.errors import ConfigError, import_extra


class Profile(Struct, frozen=True):
    """One output of a dbt profile: the adapter's name and its settings."""

    type: str
    settings: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"Profile({self.type!r})"  # the settings hold passwords


def connect(location: Any, *, write: bool, timeout: float) -> Engine:
    """Open a path, a URL or a `Profile`, or borrow a connection. Waits up to `timeout` seconds."""
    kind = engine_kind(location)
    if kind in ("duckdb", "_duckdb"):
        from dataraft_dbt.engines.duckdb.opening import open_duckdb

        return open_duckdb(location, write=write, timeout=timeout)
    if kind in ("postgres", "postgresql", "psycopg", "psycopg2"):
        import_extra("psycopg", "postgres")
        from dataraft_dbt.engines.postgres.engine import PostgresEngine

        return PostgresEngine(location, write=write, timeout=timeout)
    if kind == "trino":
        from dataraft_dbt.engines.trino.opening import open_trino

        return open_trino(location, write=write, timeout=timeout)
    if kind in ("mirror", "s3"):
        from dataraft_dbt.engines.mirror.engine import open_mirror

        return open_mirror(location, write=write)
    raise ConfigError(f"A lake can't be of the kind {kind!r}. Give a DuckDB file or connection.")


def engine_kind(location: Any) -> str:
    if isinstance(location, Profile):
        return location.type
    if isinstance(location, str) and re.match(r"[\w+]+://", location):
        return location.partition("://")[0].lower()
    if isinstance(location, str | os.PathLike):
        return "mirror" if os.path.isdir(user_path(location)) else "duckdb"  # noqa: PTH112
    package = type(location).__module__.partition(".")[0]
    return type(location).__name__ if package == "builtins" else package

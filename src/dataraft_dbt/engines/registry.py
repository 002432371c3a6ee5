"""The engines that there are. Each is imported when it is first needed."""

from __future__ import annotations

import importlib
import os
from typing import Any

from msgspec import Struct

from dataraft_dbt.engines.dialect import Dialect
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.location import Location, Profile, scheme_of
from dataraft_dbt.errors import ConfigError, import_extra


class EngineKind(Struct, frozen=True, kw_only=True):
    """One engine, in the package `engines.<adapter>`.

    Attributes:
        adapter: dbt's name for it.
        prefix: Its classes are `engine.<prefix>Engine` and `dialect.<prefix>Dialect`.
        aliases: Its other URL schemes, and the packages whose connections it takes.
        driver: The package that the extra named `adapter` installs.
        is_file: A lake is one file, which a profile names by its `path`.
    """

    adapter: str
    prefix: str
    aliases: tuple[str, ...] = ()
    driver: str | None = None
    is_file: bool = False

    def load(self, module: str) -> Any:
        found = importlib.import_module(f"{__package__}.{self.adapter}.{module}")
        return getattr(found, self.prefix + module.title())


KINDS = (
    EngineKind(adapter="duckdb", prefix="DuckDb", aliases=("_duckdb",), is_file=True),
    EngineKind(
        adapter="postgres",
        prefix="Postgres",
        aliases=("postgresql", "psycopg", "psycopg2"),
        driver="psycopg",
    ),
    EngineKind(adapter="trino", prefix="Trino", driver="trino"),
)


def connect(location: Location, *, write: bool, timeout: float) -> Engine:
    """Open a path, a URL or a `Profile`, or borrow a connection. Waits up to `timeout` seconds."""
    return _engine_class(location)(location, write=write, timeout=timeout)


def create(location: Location) -> None:
    _engine_class(location).create(location)


def label_of(location: Location) -> str:
    """The `label` that its engine would have. This connects to nothing."""
    return _engine_class(location).label_of(location)


def compact_file(location: Location, timeout: float) -> tuple[int, int]:
    return _engine_class(location).compact(location, timeout)


def dialect_of(adapter: str) -> Dialect:
    """For an adapter that we have no engine for, standard SQL."""
    kind = _kind(adapter)
    dialect: Dialect = kind.load("dialect")() if kind else Dialect()
    return dialect


def is_file_based(adapter: str) -> bool:
    kind = _kind(adapter)
    return bool(kind and kind.is_file)


def _kind(name: str) -> EngineKind | None:
    return next((kind for kind in KINDS if name in (kind.adapter, *kind.aliases)), None)


def _engine_class(location: Location) -> type[Engine]:
    if isinstance(location, Profile):
        name = location.type
    elif isinstance(location, str | os.PathLike):
        name = scheme_of(location) or next(kind.adapter for kind in KINDS if kind.is_file)
    else:
        package = type(location).__module__.partition(".")[0]
        name = type(location).__name__ if package == "builtins" else package
    if (kind := _kind(name)) is None:
        raise ConfigError(
            f"A lake can't be of the kind {name!r}. Give a DuckDB file or connection."
        )
    if kind.driver:
        import_extra(kind.driver, kind.adapter)
    found: type[Engine] = kind.load("engine")
    return found

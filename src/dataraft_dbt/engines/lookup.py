"""Finding the engine for a location. Each engine is imported when it is first needed."""

from __future__ import annotations

import os
import re

from dataraft_dbt.engines.abilities import Compacts, LocalDatabase
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.location import Location, Profile, scheme_of
from dataraft_dbt.engines.registry import DUCKDB, KINDS, EngineKind, kind_named
from dataraft_dbt.errors import ConfigError, import_extra
from dataraft_dbt.sql.dialect import Dialect

_MOTHERDUCK = re.compile(r"(?i)(duckdb:/+)?(md|motherduck):")
_UNSUPPORTED = {name.lower(): name for name in ("Athena", "ClickHouse", "Redshift")}


def connect(location: Location, *, write: bool, timeout: float) -> Engine:
    """Open a path, a URL or a `Profile`, or borrow a connection. Waits up to `timeout` seconds."""
    require_supported(location)
    return engine_class(location)(location, write=write, timeout=timeout)


def create(location: Location) -> None:
    """Make an empty database where `LakeMissing` said that there is none."""
    engine = engine_class(location)
    assert issubclass(engine, LocalDatabase), "no other engine raises LakeMissing"
    engine.create(location)


def label_of(location: Location) -> str:
    """Give the `label` that the location's engine would have. This connects to nothing."""
    return engine_class(location).label_of(location)


def compact_file(location: Location, timeout: float) -> tuple[int, int]:
    """Rewrite a lake's files without their dropped rows, and give their bytes before and after."""
    require_supported(location)
    if not issubclass(engine := engine_class(location), Compacts):
        raise ConfigError(
            f"{engine.label_of(location)} is no file to compact. Dropped rows stay in "
            f"{engine.kind.retention_note}."
        )
    return engine.compact(location, timeout)


def dialect_of(adapter: str) -> Dialect:
    """Give the dialect of a dbt adapter. One that we have no engine for gets standard SQL."""
    kind = kind_named(adapter)
    dialect: Dialect = kind.load("dialect")() if kind else Dialect()
    return dialect


def is_file_based(adapter: str) -> bool:
    """Say whether a lake of this dbt adapter is one file."""
    kind = kind_named(adapter)
    return bool(kind and kind.is_file)


def catalog_of(profile: Profile) -> list[str]:
    """Give the label of a profile's variant, such as a DuckLake, as a list. Empty for any other.

    The profile's usual keys don't tell two such lakes apart.
    """
    kind = kind_named(profile.type)
    variant = kind and kind.variant_for(profile)
    return [variant.module("address").Address.of(profile).label] if variant else []


def require_supported(location: Location) -> None:
    """Refuse, by its name, a database that we have no engine for. This connects to nothing."""
    if _kind_of(location).is_file and isinstance(location, str | os.PathLike | Profile):
        if variant := DUCKDB.variant_for(location):  # whose catalog a secret may name
            location = variant.module("address").Address.of(location).catalog
        elif isinstance(location, Profile):
            location = DUCKDB.module("profile").lake_file(location.settings)
        if _MOTHERDUCK.match(str(location)):
            raise unsupported("MotherDuck")


def unsupported(name: str) -> ConfigError:
    """Word the error for a database that we have no engine for."""
    *others, last = (kind.title for one in KINDS for kind in (one, *one.variants))
    return ConfigError(
        f"{name} is not supported, so no release can be kept there. The supported databases are "
        f"{', '.join(others)} and {last}. Use a dbt target, or a lake, on one of those."
    )


def engine_class(location: Location) -> type[Engine]:
    """Import the engine class for a location. The error for a missing driver names its extra."""
    kind = _kind_of(location)
    if kind.driver:
        import_extra(kind.driver, kind.adapter)
    found: type[Engine] = (kind.variant_for(location) or kind).load("engine")
    return found


def _kind_of(location: Location) -> EngineKind:
    """Find the kind of engine for a profile, path, URL or connection, or raise `ConfigError`."""
    if isinstance(location, Profile):
        name = location.type
    elif isinstance(location, str | os.PathLike):
        name = scheme_of(location) or DUCKDB.adapter
    else:
        package = type(location).__module__.partition(".")[0]
        name = type(location).__name__ if package == "builtins" else package
    if kind := kind_named(name):
        return kind
    if isinstance(location, Profile) or name in _UNSUPPORTED:
        raise unsupported(_UNSUPPORTED.get(name, f"The dbt adapter {name!r}"))
    raise ConfigError(f"A lake can't be of the kind {name!r}. Give a DuckDB file or connection.")

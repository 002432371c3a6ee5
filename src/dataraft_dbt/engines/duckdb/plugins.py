"""The Python that a dbt-duckdb profile adds to its connection: filesystems and plugins."""

from __future__ import annotations

import copy
import filecmp
import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import duckdb

from dataraft_dbt.engines.duckdb.profile import cannot_set_up, lake_file

# Those of dbt-duckdb's own that only load sources, store models or sign in.
_NOT_IN_QUERIES = ("delta", "excel", "glue", "gsheet", "iceberg", "motherduck", "sqlalchemy")
# A database keeps a function after its connection has let go of it, and would crash on a call.
_functions: dict[tuple[str, str], Any] = {}


def register_filesystems(connection: duckdb.DuckDBPyConnection, profile: Mapping[str, Any]) -> None:
    """Register the profile's fsspec filesystems on a connection."""
    for entry in profile.get("filesystems") or []:
        options = dict(entry)
        kind = options.pop("fs")
        with _setting_up(f"the filesystem {kind}"):
            filesystem = importlib.import_module("fsspec").filesystem(kind, **options)
            protocol = filesystem.protocol
            name = protocol if isinstance(protocol, str) else protocol[0]
            if not connection.filesystem_is_registered(name):
                connection.register_filesystem(filesystem)


def query_plugins(profile: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """List the profile's plugins that a query may need."""
    return [p for p in profile.get("plugins") or [] if p["module"] not in _NOT_IN_QUERIES]


class Plugins:
    """Loads a profile's plugins through dbt-duckdb, which must therefore be installed."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, profile: Mapping[str, Any], project: Path
    ) -> None:
        self._loaded: list[tuple[str, Any]] = []
        for entry in query_plugins(profile):
            paths = [str(project / path) for path in profile.get("module_paths") or []]
            _refuse_namesake(entry["module"], paths)
            sys.path += [path for path in paths if path not in sys.path]
            what = f"the plugin {entry['module']}"
            with _setting_up(what):
                plugin = _load(entry, profile)
                plugin.configure_connection(_Registering(connection, lake_file(profile)))
            self._loaded.append((what, plugin))
        self._database = lake_file(profile)

    def configure(self, cursor: duckdb.DuckDBPyConnection) -> None:
        """Let each plugin set up a cursor."""
        for what, plugin in self._loaded:
            with _setting_up(what):
                plugin.configure_cursor(_Registering(cursor, self._database))


def _refuse_namesake(module: str, paths: list[str]) -> None:
    """Refuse a plugin whose module has the name of another that this process has imported."""
    spec = PathFinder.find_spec(package := module.partition(".")[0], paths)
    imported = getattr(sys.modules.get(package), "__file__", None)
    if not (spec and spec.origin and imported and Path(imported).exists()):
        return
    if not filecmp.cmp(spec.origin, imported, shallow=False):
        advice = f"This process has imported another {package}, from {imported}. Rename one."
        raise cannot_set_up(f"the plugin {module}", advice)


def _load(entry: Mapping[str, Any], profile: Mapping[str, Any]) -> Any:
    """Create one plugin as dbt-duckdb does."""
    adapter = importlib.import_module("dbt.adapters.duckdb")
    credentials = adapter.DuckDBCredentials.from_dict(
        {"schema": "main", **copy.deepcopy(dict(profile))}
    )
    return adapter.plugins.BasePlugin.create(
        entry["module"],
        config={**(profile.get("settings") or {}), **(entry.get("config") or {})},
        alias=entry.get("alias"),
        credentials=credentials,
    )


class _Registering:
    """Wraps a connection for plugins, so that registering a function twice is no error."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, database: str) -> None:
        self._connection, self._database = connection, database

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def create_function(self, name: str, function: Any, *arguments: Any, **options: Any) -> Any:
        """Register a Python function, unless the database has it already."""
        with suppress(duckdb.CatalogException):  # it exists
            self._connection.create_function(name, function, *arguments, **options)
            _functions[self._database, name] = function
        return self


@contextmanager
def _setting_up(what: str) -> Iterator[None]:
    """Turn an error in the block into one that names the step, and quotes nothing."""
    try:
        yield
    except ImportError:
        advice = "Run dataraft in the Python environment that has dbt and all that this imports."
        raise cannot_set_up(what, advice) from None
    except Exception:
        raise cannot_set_up(what) from None

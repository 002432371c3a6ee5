"""Which pipelines fill a dbt source."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.dbt.artifacts.manifest import Source
from dataraft_dbt.dbt.builds.profiles import Output
from dataraft_dbt.dbt.project.nodes import relation_of
from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.lookup import dialect_of, is_file_based, label_of
from dataraft_dbt.engines.registry import kind_named
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.integrations.schedules.definitions import Destination

# The right table in the wrong place is likelier to be meant than its neighbour in the right one.
_DISTANCE = {"table": 8, "schema": 4}
_UNKNOWN = "unknown"
_PREFIXES = re.compile(r"\A(?:(?:ducklake|duckdb|sqlite):)+", re.IGNORECASE)
_PASSWORD = re.compile(r"password\s*=\s*(?:'(?:\\.|[^'\\])*'|\S*)")
_PAIR = re.compile(r"(?:\A|\s|(?<=postgres:))(host|port|dbname|database)\s*=\s*(\S+)")
_URL = re.compile(r"[\w:]+:/+(?:.*@)?(?P<host>[\w.-]+)(:(?P<port>\d+))?(/(?P<dbname>[^?]*)|\?|\Z)")


class Difference(Struct, frozen=True):
    """One part of an address, such as the schema, in which a source and a pipeline differ."""

    part: str
    source: str | None
    pipeline: str | None

    def __str__(self) -> str:
        return f"its {self.part} is {self.pipeline or 'none'}, the source's {self.source or 'none'}"


class SourceMapping(Struct, frozen=True, kw_only=True):
    """The pipelines that fill a source; or, if none does, the `nearest` and how that differs."""

    source: str
    table: str
    pipelines: tuple[str, ...] = ()
    nearest: str | None = None
    differences: tuple[Difference, ...] = ()
    is_external: bool = False

    def __str__(self) -> str:
        if self.pipelines:
            return f"{self.source} ({self.table}) is filled by {', '.join(self.pipelines)}"
        if self.is_external:
            return f"{self.source} has no pipeline: it reads an external_location, not a table"
        why = "; ".join(map(str, self.differences))
        nearest = f". The nearest is {self.nearest}: {why}" if self.nearest else ""
        return f"{self.source} ({self.table}) has no pipeline{nearest}"


class _Server(Struct, frozen=True):
    """Where the profile says that a source is. What it doesn't say is empty."""

    host: str
    port: str
    account: str = ""
    database: str = ""

    def is_named(self, host: str) -> bool:
        """Say whether a host is this server. An account's host may add a region to its name."""
        account, given = (
            name.lower().replace("_", "-").partition(".")[0] for name in (self.account, host)
        )
        return host.lower() == self.host.lower() or bool(account and account == given)


def map_source(
    source: Source,
    output: Output,
    destinations: Mapping[str, Sequence[Destination]],
    project: Path,
) -> SourceMapping:
    """Find the pipelines whose destination is this dbt source."""
    unique_id, table = source.unique_id, f"{source.schema}.{source.identifier}"
    if source.meta.get("external_location") or source.config.get("external_location"):
        return SourceMapping(source=unique_id, table=table, is_external=True)
    compared = []
    for pipeline, listed in destinations.items():
        for destination in listed:
            differences = _differences(source, output, destination, project)
            if not destination.path and (doubt := _doubt(differences, source, output)):
                raise ConfigError(
                    f"Can't tell whether the pipeline {pipeline} fills {unique_id}, as {doubt}"
                )
            compared.append((pipeline, differences))
    filling = tuple(dict.fromkeys(name for name, differences in compared if not differences))
    if filling or not compared:
        return SourceMapping(source=unique_id, table=table, pipelines=filling)
    nearest, why = min(compared, key=lambda c: sum(_DISTANCE.get(d.part, 1) for d in c[1]))
    return SourceMapping(source=unique_id, table=table, nearest=nearest, differences=why)


def _doubt(differences: Sequence[Difference], source: Source, output: Output) -> str | None:
    """Word the cause and the remedy, if two addresses differ only in a part that one leaves out."""
    match differences:
        case [Difference(part="host" | "database" as part, pipeline=None)]:
            return f"it names no {part}. Add `{part}` to its destination."
        case [Difference(part="host", source=host)] if host == _UNKNOWN:
            return (
                f"the dbt target {output.target!r} doesn't say which host has {source.database}. "
                "Write the host into the profile; for an attachment, into its `path`."
            )
    return None


def _differences(
    source: Source, output: Output, destination: Destination, project: Path
) -> tuple[Difference, ...]:
    """List the parts in which a source's address differs from a pipeline's destination."""
    # dbt has applied the defaults: the source's name as schema, and the connection's database.
    stored = relation_of(source, output.type)
    names: dict[str, tuple[str, str | None]] = {
        "table": (stored.name, destination.table),
        "schema": (stored.schema, destination.schema),
    }
    server = _server_of(source, output)
    # An attached database has two names: dbt's alias, and its own.
    is_own_name = server and destination.database == server.database
    if stored.database and (destination.database or not destination.path) and not is_own_name:
        names["database"] = (stored.database, destination.database)
    found = [
        Difference(part, ours, theirs)
        for part, (ours, theirs) in names.items()
        if not (theirs and _is_same_name(ours, theirs, output))
    ]
    if server is None or (destination.path and is_file_based(output.type)):
        ours = _file_of(source, output)
        file = destination.path and _PREFIXES.sub("", destination.path)
        path = file and str((project / user_path(file)).resolve())
        if not ours or ours != path:
            found.append(Difference("file", ours, path))
        return tuple(found)
    if _has_projects(output):
        found += [Difference("file", None, destination.path)] if destination.path else []
        return tuple(found)
    if not (destination.host and server.is_named(destination.host)):
        unnamed = _UNKNOWN if destination.host else None
        found.append(Difference("host", server.host or server.account or unnamed, destination.host))
    if server.port and destination.port and server.port != str(destination.port):
        found.append(Difference("port", server.port, str(destination.port)))
    return tuple(found)


def _has_projects(output: Output) -> bool:
    """Say whether databases are a cloud's projects, whose names need no host to tell them apart."""
    kind = kind_named(output.type)
    return kind is not None and "project" in kind.address_keys


def _server_of(source: Source, output: Output) -> _Server | None:
    """Give the server that holds a source, or None if it is in a file or an unknown database."""
    if not is_file_based(output.type):
        host, port, account = (
            str(output.settings.get(key) or "") for key in ("host", "port", "account")
        )
        return _Server(host, port, account)
    address = _address_of(source, output)
    if address is None or Path(address).is_absolute():
        return None
    # Only these parts are kept, as the rest may be secret.
    address = _PASSWORD.sub("", address)
    pairs = {key: value.strip("'") for key, value in _PAIR.findall(address)}
    parts = url.groupdict("") if (url := _URL.match(address)) else pairs
    database = parts.get("dbname") or parts.get("database", "")
    return _Server(parts.get("host", ""), parts.get("port", ""), database=database)


def _is_same_name(ours: str, theirs: str, output: Output) -> bool:
    """Say whether a source's stored name and a destination's are one name to the engine."""
    dialect = dialect_of(output.type)
    if not dialect.is_case_sensitive:
        return ours.lower() == theirs.lower()
    return ours in (theirs, dialect.unquoted(theirs))


def _file_of(source: Source, output: Output) -> str | None:
    """Give the path of the file that holds a source, if it is in one."""
    # The profile's files are absolute by now. Anything else is a connection string, maybe secret.
    file = Path(_address_of(source, output) or "")
    return str(file.resolve()) if file.is_absolute() else None


def _address_of(source: Source, output: Output) -> str | None:
    """Give the address of a source's database: the profile's own `path`, or an attachment."""
    database, settings = source.database or "", output.settings
    address = label_of(Profile(output.type, {**settings, "database": database}))
    own = Path(_PREFIXES.sub("", str(settings.get("path") or "")))
    own_names = {own.stem.lower(), str(settings.get("database") or own.stem).lower()}
    is_own = address == label_of(Profile(output.type, {**settings, "attach": None}))
    if is_own and database.lower() not in own_names:
        return None
    return _PREFIXES.sub("", address)

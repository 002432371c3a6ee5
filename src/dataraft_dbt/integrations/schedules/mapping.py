"""Which pipelines fill a dbt source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.dbt.manifest import Source
from dataraft_dbt.dbt.profiles import Output
from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.registry import dialect_of, is_file_based, label_of
from dataraft_dbt.integrations.schedules.definitions import Destination

# The right table in the wrong place is likelier to be meant than its neighbour in the right one.
_DISTANCE = {"table": 8, "schema": 4}


class Difference(Struct, frozen=True):
    part: str
    source: str | None
    pipeline: str | None

    def __str__(self) -> str:
        return f"its {self.part} is {self.pipeline or 'none'}, the source's {self.source or 'none'}"


class SourceMapping(Struct, frozen=True, kw_only=True):
    """A source's pipelines; or, if it has none, the `nearest` one and how that differs."""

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


def map_source(
    source: Source,
    output: Output,
    destinations: Mapping[str, Sequence[Destination]],
    project: Path,
) -> SourceMapping:
    unique_id, table = source.unique_id, f"{source.schema}.{source.identifier}"
    if source.meta.get("external_location") or source.config.get("external_location"):
        return SourceMapping(source=unique_id, table=table, is_external=True)
    compared = [
        (pipeline, _differences(source, output, destination, project))
        for pipeline, listed in destinations.items()
        for destination in listed
    ]
    filling = tuple(dict.fromkeys(name for name, differences in compared if not differences))
    if filling or not compared:
        return SourceMapping(source=unique_id, table=table, pipelines=filling)
    nearest, why = min(compared, key=lambda c: sum(_DISTANCE.get(d.part, 1) for d in c[1]))
    return SourceMapping(source=unique_id, table=table, nearest=nearest, differences=why)


def _differences(
    source: Source, output: Output, destination: Destination, project: Path
) -> tuple[Difference, ...]:
    # dbt has applied the defaults: the source's name as schema, and the connection's database.
    names = {
        "table": (source.identifier, destination.table),
        "schema": (source.schema, destination.schema),
    }
    if destination.database:
        names["database"] = (source.database, destination.database)
    found = [
        Difference(part, ours, theirs)
        for part, (ours, theirs) in names.items()
        if not _is_same_name(ours or "", theirs, source, output)
    ]
    if is_file_based(output.type):
        ours = _file_of(source, output)
        path = destination.path and str((project / user_path(destination.path)).resolve())
        if not ours or ours != path:
            found.append(Difference("file", ours, path))
    else:
        for part, given in (("host", destination.host), ("port", destination.port)):
            ours, theirs = str(output.settings.get(part) or ""), str(given or "")
            if not ours or ours.lower() != theirs.lower():
                found.append(Difference(part, ours or None, theirs or None))
    return tuple(found)


def _is_same_name(ours: str, theirs: str, source: Source, output: Output) -> bool:
    if not dialect_of(output.type).is_case_sensitive:
        return ours.lower() == theirs.lower()
    return (ours if f'"{ours}"' in (source.relation_name or "") else ours.lower()) == theirs


def _file_of(source: Source, output: Output) -> str | None:
    """The file that holds the source's database: the profile's own, or an attachment."""
    database, own = source.database or "", Path(output.settings.get("path") or "")
    file = Path(label_of(Profile(output.type, {**output.settings, "database": database})))
    own_names = {own.stem.lower(), str(output.settings.get("database") or own.stem).lower()}
    # The profile's files are absolute by now. Anything else is a connection string, maybe secret.
    if not file.is_absolute() or (file == own.resolve() and database.lower() not in own_names):
        return None
    return str(file.resolve())

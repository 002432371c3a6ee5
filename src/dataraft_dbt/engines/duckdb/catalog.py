"""What DuckDB's catalog says about the lake."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import duckdb
from msgspec import Struct

from dataraft_dbt.engines.duckdb.profile import name_of_file
from dataraft_dbt.engines.duckdb.session import Session, translated_errors
from dataraft_dbt.engines.lookup import unsupported
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.sql.text import folded

_COLLATION = re.compile(r'"collation": ?"([^"]+)')


class Database(Struct, frozen=True):
    """One attached database, as `duckdb_databases()` describes it."""

    name: str
    path: str | None
    is_read_only: bool
    kind: str
    storage_version: str

    @property
    def is_native(self) -> bool:
        """Whether it is in DuckDB's own format, and is no DuckLake or other database."""
        return self.kind == "duckdb"

    @property
    def built_as(self) -> str:
        """The name that dbt knows the file by, whatever alias it has here."""
        return name_of_file(self.path) if self.path else self.name

    @property
    def has_triggers(self) -> bool:
        """Whether both the installed DuckDB and the file's format support triggers."""
        return int(duckdb.__version__.partition(".")[0]) >= 2 and not self._is_older_than(2, 0)

    @property
    def has_zstd(self) -> bool:
        """Whether the file's format supports zstd compression."""
        return not self._is_older_than(1, 2)

    def _is_older_than(self, major: int, minor: int) -> bool:
        """Say whether the file's storage format is older than this version."""
        return tuple(map(int, re.findall(r"\d+", self.storage_version))) < (major, minor)


def attached(connection: duckdb.DuckDBPyConnection) -> list[Database]:
    """List the connection's databases, the current one first."""
    with translated_errors():
        rows = connection.execute(
            "select database_name, path, readonly, type, "
            "coalesce(tags['storage_version'], '') from duckdb_databases() where not internal "
            "order by database_name = current_database() desc"
        ).fetchall()
    return [Database(*row) for row in rows]


def choose_lake(databases: list[Database]) -> Database:
    """Choose the lake: the current database, or if that can't be one, the attached lake."""
    current = databases[0]
    ducklakes = [d for d in databases if d.kind == "ducklake"]
    # The file in which a DuckLake keeps its own catalog may be listed too.
    catalogs = {Path(d.path).resolve() for d in ducklakes if d.path}
    files = [d for d in databases if d.path and d.is_native and not d.name.startswith("__ducklake")]
    if current in (*files, *ducklakes):
        return current
    files = [d for d in files if Path(str(d.path)).resolve() not in catalogs] or ducklakes
    if current.is_native and not files:
        return current
    if not files and current.kind == "motherduck":
        raise unsupported("MotherDuck")
    if not files:
        raise LakeError(
            f"{current.name} is not a DuckDB file, so it can't hold releases. Attach the file "
            "that is the lake."
        )
    if len(files) > 1:
        names = ", ".join(database.name for database in files)
        raise LakeError(f"Several files are attached ({names}). `USE` the one that is the lake.")
    return files[0]


def ducklake_catalog(name: str, options: Mapping[str, str]) -> str:
    """Name the database that holds the catalog of a DuckLake attached with these options."""
    return options.get("metadata_catalog", f"__ducklake_metadata_{name}")


def definitions(session: Session, kind: str, relations: Iterable[Relation]) -> dict[Relation, str]:
    """Give the CREATE statement of each relation that exists as a `kind`: table or view."""
    wanted = {_key(r.database, r.schema, r.name): r for r in relations}
    if not wanted:
        return {}
    lowered = ", ".join(f"lower({literal(name)})" for _, _, name in wanted)
    rows = session.run(
        f"select database_name, schema_name, {kind}_name, sql from duckdb_{kind}s() "
        f"where lower({kind}_name) in ({lowered})"
    )
    return {wanted[key]: sql for *name, sql in rows if (key := _key(*name)) in wanted}


def may_collate(session: Session, *tables: str) -> bool:
    """Say whether any text in these tables may have a collation.

    Inside a list or a struct, only a query's plan shows one.
    """
    everything = literal("; ".join(f"select * from {table}" for table in tables))
    [(plans,)] = session.run(f"select json_serialize_plan({everything})")
    return not plans.startswith('{"error":false') or bool(_COLLATION.search(plans))


def collations(session: Session, sql: str) -> dict[str, str]:
    """Give the first collation in each of a query's columns that has any."""
    [(plans,)] = session.run(f"select json_serialize_plan({literal(f'select * from ({sql})')})")
    if not _COLLATION.search(plans):
        return {}
    kinds = (json.dumps(one["return_type"]) for one in json.loads(plans)["plans"][0]["expressions"])
    found = zip(session.describe(sql), map(_COLLATION.search, kinds), strict=True)
    return {field.name: collation[1] for field, collation in found if collation}


def names(session: Session, kind: str, database: str, schema: str) -> set[str]:
    """Name a schema's tables or views, as `kind` says."""
    rows = session.run(
        f"select {kind}_name from duckdb_{kind}s() where database_name = {literal(database)} "
        f"and lower(schema_name) = lower({literal(schema)})"
    )
    return {name for (name,) in rows}


def _key(database: str | None, schema: str, name: str) -> tuple[str, str, str]:
    """Give a relation's full name in the form in which DuckDB compares it."""
    return folded(database or ""), folded(schema), folded(name)

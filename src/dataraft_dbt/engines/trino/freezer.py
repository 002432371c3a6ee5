"""Copying live relations, from one moment as far as Iceberg has one."""

from __future__ import annotations

import re
from contextlib import suppress

from msgspec.structs import replace

from dataraft_dbt.engines.errors import NotFound, QueryError
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.engines.trino.session import Session
from dataraft_dbt.engines.trino.types import storable
from dataraft_dbt.engines.versioned_freezer import Version, VersionedFreezer
from dataraft_dbt.errors import log
from dataraft_dbt.sql.types import Field

_PARTITIONING = re.compile(r"(?m)^ +((?:partitioning|sorted_by) = ARRAY\[(?:'(?:[^']|'')*',?)+\])")
_UNFIT_PARTITIONING = re.compile(r"open writers for partitions|Unable to parse partitioning")


class Freezer(VersionedFreezer[StagedEngine, Session]):
    """Makes candidates in Trino, from Iceberg's snapshots."""

    def version_of(self, source: Relation) -> Version | None:
        refs = self._engine.qualified(replace(source, name=f"{source.name}$refs"))
        try:
            rows = self._session.run(f"select snapshot_id from {refs} where name = 'main'")
        except NotFound:
            return None
        return Version(int(rows[0][0])) if rows else None

    def at_version(self, table: str, number: int) -> str:
        return f"{table} for version as of {number}"

    def create(self, target: Relation, fields: tuple[Field, ...], rows: str, like: Relation) -> int:
        select = f"select {', '.join(map(storable, fields))} from {rows}"
        return self.create_like(target, select, like)

    def create_like(self, table: Relation, query: str, like: Relation) -> int:
        """Create a table of a query's rows, partitioned as `like` is, and count them."""
        name = self._engine.qualified
        return self._create(name(table), query, self._partitioning(name(like)))

    def _partitioning(self, source: str) -> str:
        """Give the clause that partitions and sorts a table like this one. A view has none."""
        with suppress(QueryError):
            [(definition,)] = self._session.run(f"show create table {source}")
            # The properties come last, so a comment that looks like one doesn't count.
            if found := _PARTITIONING.findall(definition.rpartition("\nWITH (\n")[2]):
                return f"with ({', '.join(found)})"
        return ""

    def _create(self, table: str, select: str, partitioning: str) -> int:
        try:
            return int(self._session.run(f"create table {table} {partitioning} as {select}")[0][0])
        except QueryError as error:
            if not (partitioning and _UNFIT_PARTITIONING.search(error.text)):
                raise
        log.warning("Trino can't write %s in the model's partitions, so it has none.", table)
        return self._create(table, select, "")

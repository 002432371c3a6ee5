"""Copying live relations with Spark's SQL. A copy has its own files, which no VACUUM reaches."""

from __future__ import annotations

from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.spark.session import Session
from dataraft_dbt.engines.spark.sql_engine import SparkSqlEngine
from dataraft_dbt.engines.versioned_freezer import Version, VersionedFreezer
from dataraft_dbt.sql.types import Field


class SparkFreezer(VersionedFreezer[SparkSqlEngine, Session]):
    """Makes candidates from Iceberg's snapshots. Other tables are copied as views are."""

    def version_of(self, source: Relation) -> Version | None:
        snapshot = self._engine.properties(source).get("current-snapshot-id", "none")
        return None if snapshot == "none" else Version(int(snapshot))

    def at_version(self, table: str, number: int) -> str:
        return f"{table} version as of {number}"

    def create(self, target: Relation, fields: tuple[Field, ...], rows: str, like: Relation) -> int:
        engine, dialect = self._engine, self._engine.dialect
        for field in fields:
            dialect.stored_type(field)  # which refuses a type that can't be stored
        self._session.run(f"{engine.creating(target, fields, like)} as select * from {rows}")
        return int(self._session.run(f"select count(*) from {engine.qualified(target)}")[0][0])

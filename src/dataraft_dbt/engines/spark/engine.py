"""Iceberg tables in the session catalog of Spark's Thrift server."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from dataraft_dbt.engines.location import Location
from dataraft_dbt.engines.registry import SPARK
from dataraft_dbt.engines.relations import Relation, Snapshot, Table
from dataraft_dbt.engines.spark import connection
from dataraft_dbt.engines.spark.connection import CACHING, CATALOG, PINNED
from dataraft_dbt.engines.spark.dialect import SparkDialect
from dataraft_dbt.engines.spark.freezer import SparkFreezer
from dataraft_dbt.engines.spark.session import BorrowedSession, Session
from dataraft_dbt.engines.spark.sql_engine import SparkSqlEngine
from dataraft_dbt.engines.spark.thrift_client import ThriftClient
from dataraft_dbt.errors import ConfigError, LakeError
from dataraft_dbt.sql.types import FLOATS, Field


class SparkEngine(SparkSqlEngine):
    """The engine for a lake in Spark."""

    dialect = SparkDialect()
    kind = SPARK
    database = CATALOG

    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        self.address = profile = connection.profile_of(location)
        self.is_ours, self.label = profile is not None, self.label_of(location)
        if profile:
            self._open = partial(connection.open_client, profile.settings, timeout)
            self._pinned = Session(partial(self._open, profile.settings, PINNED))
            self._like_dbts = self._session_like_dbts(profile.settings)
        else:
            client, turn = ThriftClient(location, self.label, None), threading.Lock()
            self._require_no_cache(client)
            self._pinned = BorrowedSession(client, PINNED, turn)
            self._like_dbts = BorrowedSession(client, {}, turn)
        if write:
            self._require_iceberg()

    def _session_like_dbts(self, profile: Mapping[str, Any]) -> Session:
        return Session(partial(self._open, profile, {}))

    def _require_no_cache(self, client: ThriftClient) -> None:
        """Refuse a caller's connection that would read the ledger as it first saw it."""
        if client.settings([CACHING]) != {CACHING: "false"}:
            raise ConfigError(
                "The connection caches Iceberg's tables, so it would miss new releases. Open it "
                f"with `configuration={{'set:hiveconf:{CACHING}': 'false'}}`, or give its URL."
            )

    def _require_iceberg(self) -> None:
        """Refuse a server on which dbt's tables are elsewhere, or ours can't be Iceberg's."""
        try:
            [(_, kind)] = self.rows(f"set spark.sql.catalog.{CATALOG}")
            if "iceberg" not in kind or self.rows("select current_catalog()") != [(CATALOG,)]:
                raise ConfigError(
                    f"A lake in {self.label} needs {CATALOG} as the default catalog, with "
                    f"`spark.sql.catalog.{CATALOG}=org.apache.iceberg.spark.SparkSessionCatalog`. "
                    "Set that on the server."
                )
            if "iceberg" in self.rows("set spark.sql.extensions")[0][1]:
                raise ConfigError(
                    f"{self.label} has Iceberg's SQL extensions, under which a view can't be "
                    "altered. Nothing was changed. Publish through a Thrift server that lacks "
                    "them in `spark.sql.extensions`. It may share this one's metastore."
                )
        except BaseException:
            self.close()
            raise

    @classmethod
    def label_of(cls, location: Location) -> str:
        profile = connection.profile_of(location)
        settings = profile.settings if profile else connection.address_of(location)
        return connection.label_for(settings)

    def locate(self, built: Relation) -> Relation | None:
        """Find a relation in the session catalog. To dbt, a schema with a dot is in another."""
        return None if "." in built.schema else super().locate(built)

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        return SparkFreezer(self, self._like_dbts).freeze(sources, targets)

    def table_options(self, fields: Sequence[Field], like: Relation | None) -> str:
        """Keep no bounds for floats. They leave out NaN, and a filter would skip it by them."""
        floats = (field.name for field in fields if field.data_type.name in FLOATS)
        keys = (self.dialect.literal(f"write.metadata.metrics.column.{name}") for name in floats)
        listed = ", ".join(f"{key} = 'counts'" for key in keys)
        return f"using iceberg tblproperties ({listed})" if listed else "using iceberg"

    def drop_sql(self, kind: str, relation: Relation) -> str:
        """Give the statement that drops a view, or a table together with its files."""
        return super().drop_sql(kind, relation) + (" purge" if kind == "table" else "")

    def require_fit(self, table: Table) -> None:
        key = "write.merge.isolation-level"
        if (level := self.properties(table.relation).get(key, "serializable")) != "serializable":
            raise LakeError(
                f"The ledger {table.relation} has {key}={level}, so two writers could both commit. "
                "Nothing was changed. Set that table property to `serializable`, or unset it."
            )

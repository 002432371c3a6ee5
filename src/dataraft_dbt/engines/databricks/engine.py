"""A catalog of Unity Catalog, through a SQL warehouse or a cluster."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

from dataraft_dbt.engines.databricks import connection, policies
from dataraft_dbt.engines.databricks.connection import DatabricksClient, Login, pinned_for
from dataraft_dbt.engines.databricks.dialect import DatabricksDialect
from dataraft_dbt.engines.databricks.grants import DatabricksGrants
from dataraft_dbt.engines.errors import Forbidden
from dataraft_dbt.engines.location import Location
from dataraft_dbt.engines.registry import DATABRICKS
from dataraft_dbt.engines.relations import Relation, Snapshot, Table
from dataraft_dbt.engines.spark.freezer import SparkFreezer
from dataraft_dbt.engines.spark.session import BorrowedSession, Session, rows_of
from dataraft_dbt.engines.spark.sql_engine import SparkSqlEngine
from dataraft_dbt.engines.versioned_freezer import Version
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.types import DataType, Field

# With these, Delta fails a MERGE if any other has changed the table since it began.
_FOR_THE_LEDGER = {"delta.isolationLevel": "Serializable", "delta.enableDeletionVectors": "false"}
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")  # in a column's name


class DatabricksEngine(SparkSqlEngine):
    """The engine for a lake in Databricks."""

    dialect = DatabricksDialect()
    kind = DATABRICKS
    grants: DatabricksGrants

    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        self.address = profile = connection.profile_of(location)
        self.is_ours, self.label = profile is not None, self.label_of(location)
        self.database = self.label.split("/", 3)[3]
        if self.database in ("", "hive_metastore"):
            raise ConfigError("A lake in Databricks needs Unity Catalog. Name its `catalog`.")
        if profile:
            self._login = Login(profile.settings)
            pinned = pinned_for(profile.settings["http_path"])
            self._pinned = Session(partial(self._login.open, profile.settings, pinned))
            self._like_dbts = self._session_like_dbts(profile.settings)
        else:
            client, turn = DatabricksClient(location, self.label), threading.Lock()
            pinned = pinned_for(cast(Any, location).session.http_path)
            self._pinned = BorrowedSession(client, pinned, turn)
            self._like_dbts = BorrowedSession(client, {}, turn)
        self.grants = DatabricksGrants(self)

    @classmethod
    def label_of(cls, location: Location) -> str:
        if profile := connection.profile_of(location):
            return connection.label_for(*connection.address_in(profile.settings))
        session = cast(Any, location).session
        host, _, _ = connection.address_in({"host": session.host})
        client = DatabricksClient(location, host)
        [(catalog,)] = rows_of(client.results("select current_catalog()"))
        return connection.label_for(host, session.port, catalog.lower())

    def locate(self, built: Relation) -> Relation | None:
        return super().locate(built) or built  # a session reaches all its metastore's catalogs

    def _session_like_dbts(self, profile: Mapping[str, Any]) -> Session:
        return Session(partial(self._login.open, profile, {}))

    def guards_on(self, relation: Relation, kind: str) -> list[str]:
        return policies.guards_on(self, relation, kind)

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        return _DeltaFreezer(self, self._like_dbts).freeze(sources, targets)

    def is_reusable(self, part: Relation, candidate: Relation) -> bool:
        return not self.guards_on(part, "table") and super().is_reusable(part, candidate)

    def table_options(self, fields: Sequence[Field], like: Relation | None) -> str:
        # A table can be clustered only by columns that have statistics.
        theirs = self.properties(like) if like else {}
        wanted = {key: theirs[key] for key in theirs if key.startswith("delta.dataSkipping")}
        if _is_odd(DataType("struct", members=tuple((f.name, f.data_type) for f in fields))):
            wanted["delta.columnMapping.mode"] = "name"
        return f"using delta {self._listed(wanted)}" if wanted else "using delta"

    def commenting_on(self, view: str, text: str) -> str:
        return self.dialect.commenting(view, [("", text)])[0]

    def require_fit(self, table: Table) -> None:
        """Give the ledger the properties that its commit rests on, if it lacks them."""
        if not self.properties(table.relation).items() >= _FOR_THE_LEDGER.items():
            ledger = self.qualified(table.relation)
            self.rows(f"alter table {ledger} set {self._listed(_FOR_THE_LEDGER)}")

    def _listed(self, properties: Mapping[str, str]) -> str:
        """Write a table's properties as DDL takes them."""
        pairs = (" = ".join(map(self.dialect.literal, pair)) for pair in properties.items())
        return f"tblproperties ({', '.join(pairs)})"

    def missing_privilege(self, error: Forbidden) -> str | None:
        found = re.search(r"does not have ([A-Z_ ]+) on (\w+) '([^']+)'", error.text)
        return f"{found[1]} ON {found[2].upper()} {found[3]}" if found else None


class _DeltaFreezer(SparkFreezer):
    """Makes candidates from Delta's versions."""

    def version_of(self, source: Relation) -> Version | None:
        found, name = self._engine.inspected(source), self._engine.qualified(source)
        if not (found and found.kind == "table" and found.details.get("Provider") == "delta"):
            return None
        [(_, table_id, *_)] = self._session.run(f"describe detail {name}")
        [(number, *_)] = self._session.run(f"describe history {name} limit 1")
        return Version(number, table_id)


def _is_odd(kind: DataType) -> bool:
    """Say whether a type has a member whose name Delta takes only with column mapping."""
    return any(_NEEDS_MAPPING.search(name) or _is_odd(member) for name, member in kind.members)

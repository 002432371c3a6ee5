"""A project in BigQuery."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dataraft_dbt.engines.bigquery.catalog import Catalog
from dataraft_dbt.engines.bigquery.connection import job_settings, log_in, profile_of, project_in
from dataraft_dbt.engines.bigquery.dialect import BigQueryDialect
from dataraft_dbt.engines.bigquery.freezer import Freezer
from dataraft_dbt.engines.bigquery.grants import BigQueryGrants
from dataraft_dbt.engines.bigquery.partitions import all_partitions, create_like, key_of, layout_of
from dataraft_dbt.engines.bigquery.session import Session
from dataraft_dbt.engines.bigquery.types import fields_of
from dataraft_dbt.engines.errors import Collision, Forbidden, NotFound, QueryError
from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.registry import BIGQUERY
from dataraft_dbt.engines.relations import Relation, Snapshot, Table, View
from dataraft_dbt.engines.staged import Action, ViewDefinition
from dataraft_dbt.engines.warehouse import Warehouse
from dataraft_dbt.sql.text import Row
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow

_TAKEN = "another writer has taken the place of this entry"


class BigQueryEngine(Warehouse[Session]):
    """The engine for a lake in a BigQuery project. Its schemas are datasets."""

    dialect = BigQueryDialect()
    kind = BIGQUERY
    grants: BigQueryGrants

    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        self.address = profile = profile_of(location)
        self.is_ours, self._settings = bool(profile), profile.settings if profile else {}
        borrowed: Any = location
        client, self.database = log_in(self._settings) if profile else (borrowed, borrowed.project)
        self.label = f"bigquery://{self.database}"
        self._pinned = Session(client, self.label, timeout, "UTC")
        self._like_dbts = Session(client, self.label, timeout, None)
        self.catalog = Catalog(self._pinned, self.database)
        self.grants = BigQueryGrants(self, self.catalog)
        self._freezer = Freezer(self, self.catalog, self._like_dbts)
        self._model: Relation | None = None  # in whose location our datasets are made
        self.learn_dbt_session(None, None, ())

    @classmethod
    def label_of(cls, location: Location) -> str:
        profile = profile_of(location)
        project = project_in(profile.settings) if profile else getattr(location, "project", None)
        return f"bigquery://{project or ''}"

    @property
    def bytes_billed(self) -> int:
        return sum(self._pinned.billed) + sum(self._like_dbts.billed)

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        from dataraft_dbt.engines.bigquery.arrow import stream

        return stream(self.session, sql)

    def exists(self, relation: Relation) -> bool:
        try:
            return self.catalog.find(relation) is not None
        except Forbidden:
            return True

    def names(self, schema: str) -> set[str]:
        return self.catalog.names(schema)

    def schemas(self) -> dict[str, bool]:
        return dict.fromkeys(self.catalog.datasets(), True)

    def definitions(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        found = zip(relations, self.each(self.catalog.find, relations), strict=True)
        return {name: table.get("view", {}).get("query", "") for name, table in found if table}

    def fields(self, relation: Relation) -> tuple[Field, ...]:
        """Give a table's columns from the catalog. A view's are as of its creation there."""
        table = self.catalog.table(relation)
        if table["type"] == "VIEW":
            return super().fields(relation)
        return fields_of(table.get("schema", {}).get("fields", ()))

    def whole(self, relation: Relation) -> str:
        where, name = all_partitions(self.catalog.find(relation) or {}), self.qualified(relation)
        return f"(select * from {name}{where})" if where else name

    def readable(self, view: View) -> str:
        """Give SQL for a release's rows: its own view if this account may not read the store."""
        part = Relation(view.snapshot.store, view.snapshot.parts[0].table)
        try:
            with suppress(NotFound):  # seeing a table in the catalog is not reading it
                self._pinned.dry_run(f"select 1 from {self.qualified(part)}")
        except Forbidden:
            return self.qualified(view.relation)
        return super().readable(view)

    def close(self) -> None:
        if self.is_ours:
            self._pinned.client.close()

    def other_with_same_name(self, profile: Profile) -> None:
        """Give None, since no two projects have one id."""

    def locate(self, built: Relation) -> Relation | None:
        return super().locate(built) or built  # a job reaches every project

    def learn_dbt_session(
        self, project: Path | None, profile: Mapping[str, Any] | None, hooks: Sequence[str]
    ) -> None:
        """Take the limits on jobs from dbt's profile, where the lake's own settings have none."""
        super().learn_dbt_session(project, profile, hooks)
        dbts = profile if profile and self.is_ours else {}
        self._pinned.settings = self._like_dbts.settings = job_settings({**dbts, **self._settings})

    def learn_dbt_models(self, configs: Mapping[Relation, Mapping[str, Any]]) -> None:
        self._model = next(iter(configs), None)

    def require_no_policy(self, sources: Sequence[Relation]) -> None:
        self._freezer.cleared(list(filter(self.exists, sources)))  # reading says that one is gone

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        return self._freezer.freeze(sources, targets)

    def notes_on_copy(self, source: Relation) -> tuple[str, ...]:
        note = (
            f"{source} has no past that BigQuery can read, and its rows may have changed, so it "
            "may be from a moment after the rest of its bundle."
        )
        return (note,) if source in self._freezer.late else ()

    def is_reusable(self, part: Relation, candidate: Relation) -> bool:
        """Say whether a part is a snapshot without expiry or policies, and stored as the candidate.

        That takes the same collations, partitions, clustering and encryption key.
        """
        tables = self.catalog.table(part), self.catalog.table(candidate)
        old, new = ((table["schema"], layout_of(table), key_of(table)) for table in tables)
        is_lasting = tables[0]["type"] == "SNAPSHOT" and not tables[0].get("expirationTime")
        return is_lasting and old == new and not self.catalog.row_policies(part)

    def lasting_copy_sql(self, candidate: Relation, part: Relation) -> str:
        """Give the statement that takes a snapshot of a candidate, which no one can write to."""
        return f"create snapshot table {self.qualified(part)} clone {self.qualified(candidate)}"

    def putting_view(self, view: ViewDefinition) -> Action:
        """Give a call of the API, since CREATE OR REPLACE would drop the view's grants."""
        schema = view.relation.schema
        # The ledger's views name no project, and BigQuery's must.
        unqualified = rf" {re.escape(self.dialect.quote(schema))}(?=\.`\w+`(?!\.))"
        query = re.sub(unqualified, f" {self.qualified_schema(schema)}", view.query)
        return partial(self.catalog.put_view, replace(view, query=query))

    def dropping(self, kind: str, relation: Relation) -> Action:
        if kind == "view":
            return super().dropping(kind, relation)
        return partial(self.catalog.delete, relation)

    def rename_sql(self, kind: str, old: Relation, new: Relation) -> str:
        return f"alter {kind} {self.qualified(old)} rename to {self.dialect.quote(new.name)}"

    def retire_view(self, view: Relation, retired: Relation, fence: str) -> None:
        """Drop a view in a script that begins with the fence, since none can be renamed."""
        with suppress(NotFound):
            self.rows(f"{fence};\n{self.drop_sql('view', view)}")

    def create_schemas(self, names: Sequence[str]) -> None:
        for name in names:
            self.catalog.create_dataset(name, self._model, is_private=True)

    def prepare_schemas(self, ledger: str, store: str, names: Sequence[str]) -> None:
        """Authorize the views in these datasets to read the store, and the ledger's to read it."""
        self.catalog.authorize(store, {store, *names} - {ledger})
        self.catalog.authorize(ledger, [ledger])

    def create_like(self, table: Relation, query: str, like: Relation) -> None:
        create_like(self._pinned, self.qualified(table), query, self.catalog.table(like))

    def load(self, table: Relation, file: PartFile) -> None:
        from dataraft_dbt.engines.bigquery.arrow import load

        load(self._pinned, f"{self.database}.{table.schema}.{table.name}", file)

    def insert_once(self, table: Table, query: str, rows: Sequence[Row]) -> None:
        """Insert ledger entries in a transaction that also updates the one row of `commits`.

        Inserts never conflict. Of two transactions that update one table, BigQuery cancels one.
        """
        counter = replace(table.relation, name="commits")
        entries, keys = self.qualified(table.relation), map(self.dialect.quote, table.key)
        same_key = " and ".join(f"o.{key} = n.{key}" for key in keys)
        script = (
            "begin transaction;\n"
            f"update {self.qualified(counter)} set made = made + 1 where true;\n"
            "assert @@row_count = 1 as 'the table `commits` must have one row';\n"
            f"insert into {entries} select * from ({query}) as n "
            f"where not exists (select 1 from {entries} as o where {same_key});\n"
            f"assert @@row_count = {len(rows)} as '{_TAKEN}';\n"
            "commit transaction"
        )
        try:
            with suppress(NotFound):
                self.rows(script)
                return
            self.create_table(Table(relation=counter, columns=(Field("made", "bigint"),)), [(0,)])
            self.rows(script)
        except QueryError as error:
            if _TAKEN in error.text:
                raise Collision(_TAKEN) from None
            raise

    def recently_mentioned(self, tokens: Collection[str], seconds: int) -> set[str]:
        """Search this account's jobs that are running, or began within `seconds`."""
        path = f"/projects/{self._pinned.client.project}/jobs"
        listed = partial(self._pinned.listed, path, "jobs", projection="full")
        since = int((time.time() - seconds) * 1000)
        jobs = [*listed(stateFilter=["pending", "running"]), *listed(minCreationTime=since)]
        texts = [str(job.get("configuration")) for job in jobs]
        return {token for token in tokens if any(token in text for text in texts)}

    def missing_privilege(self, error: Forbidden) -> str | None:
        found = re.search(r"bigquery\.\w+\.\w+", error.text)
        return found[0] if found else None

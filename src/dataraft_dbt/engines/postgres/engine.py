"""A PostgreSQL database."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataraft_dbt.engines.abilities import Compacts, ComparesQueries, ProvesKeys, TracksDependents
from dataraft_dbt.engines.atomic import AtomicEngine, Writer
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import Conflict, Forbidden, QueryError
from dataraft_dbt.engines.fingerprint import Fingerprint
from dataraft_dbt.engines.location import Location
from dataraft_dbt.engines.postgres import (
    catalog,
    connection,
    grants,
    migration,
    policies,
    serving,
    views,
    visibility,
)
from dataraft_dbt.engines.postgres.columns import as_built, columns_of
from dataraft_dbt.engines.postgres.cursors import Cursors
from dataraft_dbt.engines.postgres.dialect import PostgresDialect
from dataraft_dbt.engines.postgres.fingerprint import fingerprint
from dataraft_dbt.engines.postgres.materialized_views import has_query
from dataraft_dbt.engines.postgres.session import PostgresError
from dataraft_dbt.engines.postgres.writer import PostgresWriter
from dataraft_dbt.engines.registry import POSTGRES
from dataraft_dbt.engines.relations import Relation, Snapshot, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow

_DROPPED_SINCE_THE_SNAPSHOT = ("could not open relation with OID", "cache lookup failed")


class PostgresEngine(AtomicEngine, Compacts, ComparesQueries, ProvesKeys, TracksDependents):
    """The engine for a lake in a PostgreSQL database."""

    dialect = PostgresDialect()
    kind = POSTGRES

    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        self.session, self.address = connection.session_for(location, timeout)
        self.is_ours, self.label = self.address is not None, self.session.label
        self._cursors = Cursors(self.session)
        self.grants = grants.PostgresGrants(self.session)
        self._profile: Mapping[str, Any] | None = None
        self._dbt_settings: dict[str, str] = {}
        # A pooler may know the database by another name.
        [(self.database,)] = self.rows("select current_database()::text")

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.session.rows(sql)

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        from dataraft_dbt.engines.postgres.arrow import stream

        return stream(self.session, self._cursors, sql)

    def describe(self, sql: str) -> tuple[Field, ...]:
        return tuple(column.field for column in columns_of(self.session, sql))

    def exists(self, relation: Relation) -> bool:
        return catalog.matches(self.session, relation)

    def names(self, schema: str) -> set[str]:
        rows = self.session.rows(
            f"select c.relname::text from {catalog.RELATIONS} "
            f"where n.nspname = {literal(schema)} and c.relkind in ('r', 'p', 'v', 'm', 'f')"
        )
        return {name for (name,) in rows}

    def schemas(self) -> dict[str, bool]:
        return dict(
            self.rows("select nspname::text, pg_has_role(nspowner, 'usage') from pg_namespace")
        )

    @classmethod
    def compact(cls, location: Location, timeout: float) -> tuple[int, int]:
        from dataraft_dbt.engines.postgres.compaction import compact

        with closing(cls(location, write=True, timeout=timeout)) as engine:
            return compact(engine.session)

    def definitions(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        # The server leaves out the schemas that are in the search path.
        with self.session.reading_with({"search_path": ""}):
            self.session.run("savepoint unlocked")
            try:
                rows = self.session.run(
                    "select n.nspname::text, c.relname::text, "
                    "case when c.relkind = 'v' then pg_get_viewdef(c.oid) end "
                    f"from {catalog.RELATIONS} where {' or '.join(map(catalog.named, relations))}"
                )
            except PostgresError as error:
                if error.text.startswith(_DROPPED_SINCE_THE_SNAPSHOT):
                    raise Conflict(
                        "A view was dropped while it was being read. Try again."
                    ) from None
                raise
            # Printing a view locks it, and two writers would each wait to replace their own.
            self.session.run("rollback to unlocked")
        return {Relation(schema, name): query or "" for schema, name, query in rows}

    def learn_dbt_session(
        self, project: Path | None, profile: Mapping[str, Any] | None, hooks: Sequence[str]
    ) -> None:
        """Note the settings of dbt's session. Its hooks ran on a connection that no test uses."""
        self._profile, self._dbt_settings = profile, self.session.meaning()
        self.session.for_views = None
        if profile and profile.get("user") != self.session.connection.info.user:
            self.session.for_views = self._settings_of_dbt() | self.session.meaning(only_set=True)

    def as_dbt(self, sql: str) -> AbstractContextManager[None]:
        return self.session.reading_with(self._settings_of_dbt())

    def _settings_of_dbt(self) -> dict[str, str]:
        """Give the settings that dbt's session had, by logging in once as dbt if that is possible.

        A role can have settings of its own, so only dbt's own login shows them all.
        """
        profile, self._profile = self._profile, None
        if profile:
            if path := profile.get("search_path"):
                self._dbt_settings["search_path"] = str(path)
            with suppress(LakeError):
                other = connection.open_session(profile, min(self.session.timeout, 5))
                with closing(other.connection):
                    self._dbt_settings = other.meaning()
        return self._dbt_settings

    def as_built(self, relation: Relation, copy: str) -> str:
        # In the snapshot that it was copied in, a plain table is its copy, with keys and indexes.
        live, is_plain = self.qualified(relation), "c.relkind = 'r' and not c.relhassubclass"
        if copy == live or catalog.matches(self.session, relation, is_plain):
            return live
        return as_built(self.session, live, copy)

    def built_types(self, relation: Relation, stored: Sequence[Field]) -> dict[str, str]:
        return dict(
            self.session.rows(
                "select column_name::text, data_type::text from information_schema.columns "
                f"where table_schema = {literal(relation.schema)} "
                f"and table_name = {literal(relation.name)}"
            )
        )

    def require_no_policy(self, sources: Sequence[Relation]) -> None:
        policies.require_none(self.session, sources)

    def has_query(self, view: Relation, sql: str) -> bool | None:
        return has_query(self.session, quote(view.schema, view.name), sql, self._settings_of_dbt())

    def view_queries(self, snapshot: Snapshot) -> list[str]:
        shown = filter(None, [snapshot, serving.served(snapshot)])
        return [query for one in shown for query in visibility.view_queries(one)]

    def has_true_copy(self, snapshot: Snapshot) -> bool:
        return serving.has_the_rows(self.session, snapshot)

    def misfits(self, view: Relation, store: str, fields: Sequence[Field]) -> list[str]:
        return views.misfits(self.session, view, store, fields)

    def readable(self, view: View) -> str:
        """Give SQL for a release's rows: its own view if the role may not read the store."""
        part = Relation(view.snapshot.store, view.snapshot.slices[0].part.table)
        may_read = "has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')"
        if catalog.matches(self.session, part, f"not ({may_read})"):
            return self.qualified(view.relation)
        return super().readable(view)

    def reading_from(self, other: Engine, view: View) -> AbstractContextManager[str]:
        if isinstance(other, PostgresEngine) and not self._shared_with(other, view):
            from dataraft_dbt.engines.postgres.temp_copy import temporary_copy

            return temporary_copy(other.session, other.readable(view), self.session)
        return super().reading_from(other, view)

    def reading_table_from(self, other: Engine, table: Relation) -> AbstractContextManager[str]:
        if not isinstance(other, PostgresEngine):
            return super().reading_table_from(other, table)
        if other.label == self.label:
            with suppress(QueryError):
                self.rows(f"select * from {self.qualified(table)} as t limit 0")
                return super().reading_table_from(other, table)
        from dataraft_dbt.engines.postgres.temp_copy import temporary_copy

        return temporary_copy(other.session, other.qualified(table), self.session)

    def fingerprint(self) -> Fingerprint | None:
        return fingerprint(self.session)

    def proves_unique(self, table: str, key: Sequence[Field]) -> bool:
        if len(key) > 1 or key[0].data_type.name not in ("smallint", "int", "bigint"):
            return False
        # One bit for each value: 64 neighbours make one group, and groups are what costs.
        value = f"{quote(key[0].name)}::bigint"
        bits = f"bit_count(bit_or(1::bigint << ({value} & 63)::int)::bit(64))"
        return not self.rows(
            f"select 1 from {table} as t group by {value} >> 6 having {bits} < count(*) limit 1"
        )

    def execute(self, statement: str) -> None:
        with self.session.in_use, self.session.atomically():
            self.session.run(statement)

    def qualified_schema(self, name: str) -> str:
        return quote(name)

    def missing_privilege(self, error: Forbidden) -> str | None:
        return grants.missing(error.text, self.database)

    def writer(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation]
    ) -> AbstractContextManager[Writer]:
        return PostgresWriter(self.session, store, sources, self.measure).holding(assets)

    def mend(self, store: str) -> Collection[str]:
        migration.mend_views_and_indexes(self.session, store)
        return migration.tied_parts(self.session, store)

    def untied(self, part: Relation, fields: Sequence[Field]) -> tuple[str, tuple[Field, ...]]:
        return migration.untied(self.session, part, fields)

    def close(self) -> None:
        if self.is_ours:
            self.session.connection.close()
        else:
            self._cursors.close_all()

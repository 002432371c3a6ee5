"""The engine protocol on a PostgreSQL connection."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dataraft_dbt.engines.postgres import catalog, opening
from dataraft_dbt.engines.postgres.columns import as_built, columns_of
from dataraft_dbt.engines.postgres.cursors import Cursors
from dataraft_dbt.engines.postgres.dialect import PostgresDialect
from dataraft_dbt.engines.postgres.digest import measure
from dataraft_dbt.engines.postgres.transaction import PostgresTransaction
from dataraft_dbt.engines.protocol import Engine, Transaction, built_elsewhere
from dataraft_dbt.engines.storage import Part, Relation, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import quote
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow

_SERVER = "select pg_postmaster_start_time(), current_setting('port')"


class PostgresEngine(Engine):
    dialect = PostgresDialect()

    def __init__(self, location: Any, *, write: bool, timeout: float) -> None:
        self.address = opening.address_of(location)
        self.is_ours = self.address is not None
        self.session = (
            opening.open_session(self.address.settings, timeout)
            if self.address
            else opening.borrow_session(location, timeout)
        )
        self.label = self.session.label
        self._may_write, self._cursors = write, Cursors(self.session)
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
        return catalog.names(self.session, schema)

    def locate(self, built: Relation) -> Relation:
        if (built.database or self.database).lower() != self.database.lower():
            raise built_elsewhere(built, self)
        return replace(built, database=None)

    def namesake(self, profile: Mapping[str, Any]) -> str | None:
        theirs, info = opening.connection_parameters(profile), self.session.connection.info
        if (theirs.get("host"), str(theirs.get("port"))) == (info.host, str(info.port)):
            return None
        # One server can have many addresses, so only it can say whether it is the same.
        with suppress(LakeError):
            other = opening.open_session(profile, min(self.session.timeout, 5))
            with closing(other.connection):
                return other.label if other.rows(_SERVER) != self.rows(_SERVER) else None
        return None

    def reach_sources(
        self,
        project_dir: Path | None,
        profile: Mapping[str, Any] | None = None,
        hooks: Sequence[str] = (),
    ) -> None:
        """dbt runs its hooks on a connection that no test uses."""
        self._profile, self._dbt_settings = profile, self.session.meaning()
        self.session.for_views = None
        if profile and profile.get("user") != self.session.connection.info.user:
            self.session.for_views = self._settings_of_dbt() | self.session.meaning(only_set=True)

    def as_dbt(self, sql: str) -> AbstractContextManager[None]:
        return self.session.reading_with(self._settings_of_dbt())

    def _settings_of_dbt(self) -> dict[str, str]:
        """A role can have settings of its own, so only dbt's own login shows them all."""
        profile, self._profile = self._profile, None
        if profile:
            if path := profile.get("search_path"):
                self._dbt_settings["search_path"] = str(path)
            with suppress(LakeError):
                other = opening.open_session(profile, min(self.session.timeout, 5))
                with closing(other.connection):
                    self._dbt_settings = other.meaning()
        return self._dbt_settings

    def as_built(self, relation: Relation, copy: str) -> str:
        # In the snapshot that it was copied in, a plain table is its copy, with keys and indexes.
        live, is_plain = self.qualified(relation), "c.relkind = 'r' and not c.relhassubclass"
        if copy == live or catalog.matches(self.session, relation, is_plain):
            return live
        return as_built(self.session, live, copy)

    def foreign(self, relations: Sequence[Relation], store: str) -> list[Relation]:
        is_foreign = f"not ({catalog.is_over(store)})"
        return [r for r in relations if catalog.matches(self.session, r, is_foreign)]

    def shows(self, view: View) -> bool:
        return catalog.shows(self.session, view)

    def readable(self, view: View) -> str:
        """A consumer may not read the store, and gets the release's own view."""
        part = Relation(view.snapshot.store, view.snapshot.slices[0].part.table)
        may_read = "has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')"
        if catalog.matches(self.session, part, f"not ({may_read})"):
            return self.qualified(view.relation)
        return super().readable(view)

    def measure_part(self, store: str, part: Part) -> tuple[int, str]:
        return measure(self.session, quote(store, part.table))

    def object_name(self, name: str) -> str:
        return catalog.object_name(name)

    def proves_unique(self, table: str, key: Sequence[Field]) -> bool:
        if len(key) > 1 or key[0].data_type.name not in ("smallint", "int", "bigint"):
            return False
        # One bit for each value: 64 neighbours make one group, and groups are what costs.
        value = f"{quote(key[0].name)}::bigint"
        bits = f"bit_count(bit_or(1::bigint << ({value} & 63)::int)::bit(64))"
        return not self.rows(
            f"select 1 from {table} as t group by {value} >> 6 having {bits} < count(*) limit 1"
        )

    @contextmanager
    def transaction(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation] = ()
    ) -> Iterator[Transaction]:
        if not self._may_write:
            raise LakeError(f"{self.label} is open read-only. Open it for writing.")
        transaction = PostgresTransaction(self, store, sources)
        with transaction.holding(assets):
            yield transaction

    def close(self) -> None:
        if self.is_ours:
            self.session.connection.close()
        else:
            self._cursors.close_all()

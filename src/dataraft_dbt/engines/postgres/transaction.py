"""A change to a PostgreSQL lake: one transaction, from one snapshot.

The order matters. The assets are locked before the transaction, so that a publisher who queued
reads the ledger as the one before left it. The sources are locked before any query takes the
snapshot, since a table that dbt swaps in after that would be copied as empty.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from dataraft_dbt.engines import statements
from dataraft_dbt.engines.postgres import catalog, former_views, grants, views, visibility
from dataraft_dbt.engines.postgres.columns import columns_of
from dataraft_dbt.engines.postgres.digest import measure
from dataraft_dbt.engines.postgres.errors import PostgresError
from dataraft_dbt.engines.postgres.session import PINNED, set_local
from dataraft_dbt.engines.protocol import Conflict, QueryError, Transaction, unreadable
from dataraft_dbt.engines.storage import Candidate, Change, Part, Relation, Slice, Snapshot
from dataraft_dbt.errors import LakeBusy, LakeError
from dataraft_dbt.sql.text import literal, literals, quote
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    from dataraft_dbt.engines.postgres.engine import PostgresEngine

# A key, table, schema or function that is taken.
_RACES = ("23505", "42P06", "42P07", "42710", "42723")
_FUNCTIONS = {
    "refuse_change()": "trigger as $$ begin "
    "raise exception 'dataraft: releases and their ledger are immutable'; end $$",
    **visibility.FUNCTIONS,
    **former_views.FUNCTIONS,
}


class PostgresTransaction(Transaction):
    def __init__(self, engine: PostgresEngine, store: str, sources: Sequence[Relation]) -> None:
        self._engine, self._session = engine, engine.session
        self._store, self._sources = store, sources
        self._guard = f"{quote(store, 'refuse_change')}()"
        self._candidates: list[Candidate] = []
        self._open = ExitStack()
        self._own_settings: dict[str, str] = {}

    @contextmanager
    def holding(self, assets: Sequence[str]) -> Iterator[None]:
        keys = f"unnest(array[{literals(self._key(a) for a in sorted(assets))}]::bigint[]) as key"
        try:
            try:
                self._session.rows(f"select pg_advisory_lock(key) from {keys}")
            except LakeBusy:
                raise self._session.busy(f"another writer of {', '.join(assets)}") from None
            self._own_settings = self._session.own_settings()
            self._begin()
            yield
        finally:
            self._roll_back()
            with suppress(LakeError):  # a lost connection has let go of them
                self._session.rows(f"select pg_advisory_unlock(key) from {keys}")

    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Candidate]:
        if self._missing_functions():
            # Made in this transaction, it would hold up every other publisher until we commit.
            self._roll_back()
            with self._storing(), self._session.atomically():
                self._session.run(f"select pg_advisory_xact_lock({self._key('')})")
                self._make_store()
            self._begin()
        # A view's values can depend on the session's time zone, so it is read as dbt reads it.
        self._session.run(set_local(self._own_settings))
        frozen = [self._copy(source) for source, _ in sources]
        self._session.run(set_local(PINNED))
        self._candidates += frozen
        return frozen

    def seal(self, candidate: Candidate) -> Snapshot:
        rows, digest = measure(self._session, candidate.sql)
        part = Part(table=candidate.id, rows=rows, digest=digest)
        return Snapshot(store=self._store, fields=candidate.fields, slices=(Slice(part, rows),))

    def commit(self, change: Change) -> None:
        if catalog.has_read_a_replaced_table(self._session):
            raise Conflict("A table was rebuilt while it was being read. Try again.")
        frozen = {c.id for c in change.keep if visibility.freeze_rows(self._session, c.sql)}
        with self._storing():
            self._session.patiently(
                lambda: self._apply(change, frozen),
                "an open transaction that has read one of the views",
            )
        try:
            self._open.close()
        except LakeError as error:
            raise LakeError(
                f"{self._engine.label} did not confirm the commit: {str(error).rstrip('.')}. It is "
                "stored whole or not at all, and `dataraft history` shows which."
            ) from None

    def _begin(self) -> None:
        self._open.enter_context(self._session.atomically("repeatable read"))
        # Else a killed client keeps its locks until its statement ends. Windows servers refuse it.
        with suppress(QueryError), self._session.atomically():
            self._session.run(set_local({"client_connection_check_interval": "1s"}))
        self._session.patiently(self._lock_sources, "a transaction that is rebuilding a model")

    def _lock_sources(self) -> None:
        for source in self._sources:
            # Copying says why one can't be read, and the commit checks those that take no lock.
            with suppress(QueryError), self._session.atomically():
                self._session.run(f"lock {self._engine.qualified(source)} in access share mode")

    def _roll_back(self) -> None:
        self._open.__exit__(LakeError, LakeError(), None)

    def _copy(self, source: Relation) -> Candidate:
        # No one else sees the table before the commit, so it has its final name from the start.
        name, live = f"part_{secrets.token_hex(8)}", self._engine.qualified(source)
        table = quote(self._store, name)
        try:
            columns = columns_of(self._session, f"select * from {live}")
            listed = ", ".join(f"{c.stored} as {quote(c.field.name)}" for c in columns)
            with self._session.atomically():
                self._session.run(f"create table {table} as select {listed} from {live}")
                rows = self._session.cursor.rowcount
        except QueryError as error:
            raise unreadable(source, error) from None
        fields = tuple(self._with_dimensions(table, column.field) for column in columns)
        return Candidate(id=name, sql=table, fields=fields, rows=rows)

    def _with_dimensions(self, table: str, field: Field) -> Field:
        """An array's type doesn't say how deep it is, so its values have to."""
        if not field.type.endswith("[]"):
            return field
        [(depth,)] = self._session.rows(
            f"select max(array_ndims({quote(field.name)})) from {table}"
        )
        return Field(field.name, field.type + "[]" * ((depth or 1) - 1))

    def _apply(self, change: Change, frozen: Collection[str]) -> None:
        run, engine = self._session.run, self._engine
        if change.create or change.views:
            self._make_store()
        made = [t.relation for t in change.create] + [v.relation for v in change.views]
        for schema in sorted({relation.schema for relation in made}):
            self._make_schema(schema)
        for table in change.create:
            run(statements.create_table(engine, table))
            if table.is_history:
                self._protect(engine.qualified(table.relation), "update or delete or truncate")
        for candidate in self._candidates:
            if candidate in change.keep:
                self._protect(candidate.sql, "insert or update or delete or truncate")
            else:
                run(f"drop table {candidate.sql}")
        for table, (_, doomed) in change.delete.items():
            # Without it, a table that is in a logical publication refuses to delete.
            if doomed and catalog.matches(self._session, table.relation, "c.relreplident = 'd'"):
                run(f"alter table {engine.qualified(table.relation)} replica identity full")
        for statement in statements.row_changes(engine, change):
            run(statement)
        for view in change.views:
            is_frozen = view.snapshot.slices[0].part.table in frozen
            views.put_view(self._session, view, is_frozen=is_frozen)
        for relation in change.drop_views:
            views.drop_view(self._session, relation, self._store)
        for relation in change.drop_parts:
            views.drop(self._session, "table", relation)
        public = [t.relation for t in change.insert if t.is_history]
        public += [view.relation for view in change.views]
        for role in change.grants:
            grants.let_read(self._session, role, public, self._store)

    def _protect(self, table: str, events: str) -> None:
        self._session.run(
            f"create trigger immutable before {events} on {table} for each statement execute "
            f"function {self._guard}; alter table {table} enable always trigger immutable"
        )

    def _missing_functions(self) -> list[str]:
        found = self._session.rows(
            "select proname::text from pg_proc p join pg_namespace n on n.oid = p.pronamespace "
            f"where n.nspname = {literal(self._store)}"
        )
        return [name for name in _FUNCTIONS if (name.partition("(")[0],) not in found]

    def _make_store(self) -> None:
        if self._make_schema(self._store):
            grants.make_private(self._session, self._store)
        for name in self._missing_functions():
            # Whoever reads a view runs its functions, whatever the default privileges are.
            function = f"function {quote(self._store)}.{name}"
            self._session.run(
                f"create {function} returns {_FUNCTIONS[name]} language plpgsql parallel safe; "
                f"grant execute on {function} to public"
            )

    def _make_schema(self, name: str) -> bool:
        # IF NOT EXISTS would need the right to create it even where it exists.
        if self._session.run(f"select 1 from pg_namespace where nspname = {literal(name)}"):
            return False
        self._session.run(f"create schema {quote(name)}")
        return True

    @contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except PostgresError as error:
            if error.state in _RACES or error.text.startswith("tuple concurrently"):
                raise Conflict("Another writer changed the lake first. Try again.") from None
            # The first line of an error in these statements quotes no data.
            raise LakeError(
                f"Can't write to {self._engine.label}: {error.text[:500]}. Consumers see what they "
                "saw before. Remove the cause, such as a missing privilege or role, and try again."
            ) from None

    def _key(self, asset: str) -> int:
        hashed = hashlib.sha256(f"dataraft {self._store} {asset}".encode()).digest()
        return int.from_bytes(hashed[:8], "big", signed=True)

"""The engine protocol on a DuckDB connection."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from msgspec.structs import replace

from dataraft_dbt.engines.connect import Profile
from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.arrow import lossless_query
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.profile import lake_file, session_setup, shared_setup
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.duckdb.transaction import GUARD, DuckDbTransaction
from dataraft_dbt.engines.duckdb.uniqueness import proves_unique
from dataraft_dbt.engines.protocol import (
    Engine,
    QueryError,
    Transaction,
    built_elsewhere,
    select_snapshot,
)
from dataraft_dbt.engines.storage import Part, Relation, View
from dataraft_dbt.errors import ConfigError, LakeBusy, LakeError
from dataraft_dbt.sql.text import literal, quote
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow

# Settings of the caller's session that a view's values can depend on.
_INHERITED = ("TimeZone", "Calendar", "default_collation", "file_search_path")
_writers: dict[str | None, threading.Lock] = {}


class DuckDbEngine(Engine):
    dialect = DuckDbDialect()

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        *,
        is_ours: bool,
        timeout: float,
        profile: Mapping[str, Any] | None = None,
    ) -> None:
        self.connection, self.is_ours = connection, is_ours
        self._timeout, self._profile = timeout, profile or {}
        self._search_path: str | None = None
        self.lake = catalog.choose_lake(catalog.attached(connection))
        self.database = self.lake.name
        self._path = self.lake.path and str(Path(self.lake.path).resolve())
        self.address = Profile("duckdb", profile) if profile else self._path
        self.label = self._path or "the in-memory database"
        self.main = self.session()

    def session(self) -> Session:
        return Session(self.connection, self.database, pin=True)

    def source_session(self) -> Session:
        """A session that sees live relations as dbt, or the caller, sees them."""
        session = Session(self.connection, self.database, pin=False)
        self._see_as_sources_do(session)
        return session

    def as_it_reads(self, relation: Relation) -> str:
        if self._definitions("table", [relation]):
            return self.qualified(relation)
        # A view's values can depend on settings, and checks run under our own.
        copy = quote("temp", "main", f"dataraft {relation}")
        self.main.unpin()
        try:
            self._see_as_sources_do(self.main)
            self.main.run_long(
                f"create or replace temp table {copy} as from {self.qualified(relation)}"
            )
        finally:
            self.main.pin()
        return copy

    def _see_as_sources_do(self, session: Session) -> None:
        for name in () if self.is_ours else _INHERITED:
            [(value,)] = self.connection.execute(f"select current_setting('{name}')").fetchall()
            session.run(f"set session {name} = {literal(value)}")
        _set_up(session, session_setup(self._profile))
        self._find_project_files(session)
        session.run(
            "set session preserve_insertion_order = true; set session enable_progress_bar = false"
        )

    def reach_sources(self, project_dir: Path | None) -> None:
        self._search_path = str(project_dir) if project_dir else None
        self._find_project_files(self.main)
        if self._profile:
            _set_up(self.main, shared_setup(self._profile))
            self.source_session().close()  # some settings, such as memory_limit, are global

    def _find_project_files(self, session: Session) -> None:
        # An external model is a view over a path that is relative to dbt's working directory.
        if self._search_path:
            session.run(
                "set session file_search_path = concat_ws(',', "
                f"nullif(current_setting('file_search_path'), ''), {literal(self._search_path)})"
            )

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.main.run(sql)

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        import pyarrow

        session = self.session()
        self._find_project_files(session)
        reader = session.stream(lossless_query(session, sql), 122_880)
        batches = session.stream_then_close(reader)
        return pyarrow.RecordBatchReader.from_batches(reader.schema, batches)

    def describe(self, sql: str) -> tuple[Field, ...]:
        return self.main.describe(sql)

    def exists(self, relation: Relation) -> bool:
        # Binding finds one name at once, where the catalog functions list every table.
        try:
            self.fields(relation)
        except QueryError:
            return bool(self._definitions("view", [relation]))
        return True

    def names(self, schema: str) -> set[str]:
        tables, views = (
            catalog.names(self.main, k, self.database, schema) for k in ("table", "view")
        )
        return (tables | views) - {GUARD}

    def locate(self, built: Relation) -> Relation:
        found = self._known_to_dbt_as(built.database or self.database)
        if found is None:
            raise built_elsewhere(built, self)
        return replace(built, database=None if found == self.lake else found.name)

    def namesake(self, profile: Mapping[str, Any]) -> str | None:
        other = Path(lake_file(profile))
        here = self._known_to_dbt_as(other.stem) if other.is_file() else None
        return str(other) if here and here.path and not other.samefile(here.path) else None

    def _known_to_dbt_as(self, name: str) -> catalog.Database | None:
        """Our own connection has the aliases of dbt's profile. A caller's may have any."""
        databases = [self.lake, *catalog.attached(self.main.cursor)]
        by_alias = [d for d in databases if d.name.lower() == name.lower()]
        by_file = [d for d in databases if d.built_as.lower() == name.lower()]
        return next(iter(by_alias + by_file if self.is_ours else by_file + by_alias), None)

    def foreign(self, relations: Sequence[Relation], store: str) -> list[Relation]:
        tables, views = (self._definitions(kind, relations) for kind in ("table", "view"))
        marks = (f"{store}.part_", f'{store}".part_')
        return [*tables, *(r for r, sql in views.items() if not any(m in sql for m in marks))]

    def shows(self, view: View) -> bool:
        definition = self._definitions("view", [view.relation]).get(view.relation)
        if definition is None:
            return False
        # A temporary twin is printed by the same DuckDB, so equal views have equal text.
        twin = Relation("main", "dataraft_twin", "temp")
        select = select_snapshot(view.snapshot, None)
        try:
            self.rows(f"create or replace temp view {twin.name} as {select}")
        except QueryError:
            return False
        body = catalog.definitions(self.main, "view", [twin])[twin].partition(" AS ")[2]
        return definition.endswith(f" AS {body}") and (
            [field.name for field in self.fields(view.relation)]
            == [field.name for field in view.snapshot.fields]
        )

    def measure_part(self, store: str, part: Part) -> tuple[int, str]:
        from dataraft_dbt.engines.duckdb.digest import measure

        return measure(self.main, self.qualified(Relation(store, part.table)))

    def proves_unique(self, table: str, key: Sequence[Field]) -> bool:
        return proves_unique(self.main, table, key)

    @contextmanager
    def transaction(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation] = ()
    ) -> Iterator[Transaction]:
        if self.lake.is_read_only:
            raise LakeError(f"{self.label} is open read-only. Open it for writing.")
        writer = _writers.setdefault(self._path, threading.Lock())
        if not writer.acquire(timeout=self._timeout):
            raise LakeBusy(
                f"Waited {self._timeout:g} s for another thread of this process to finish writing "
                f"to {self.label}. Try again, or raise `lock_timeout`."
            )
        try:
            transaction = DuckDbTransaction(self, store)
            try:
                yield transaction
            finally:
                transaction.end()
        finally:
            writer.release()

    def close(self) -> None:
        self.main.close()
        if self.is_ours:
            self.connection.close()

    def _definitions(self, kind: str, relations: Iterable[Relation]) -> dict[Relation, str]:
        full = {replace(r, database=r.database or self.database): r for r in relations}
        return {full[r]: sql for r, sql in catalog.definitions(self.main, kind, full).items()}


def _set_up(session: Session, steps: Iterable[tuple[str, str]]) -> None:
    for what, statement in steps:
        try:
            session.run(statement)
        except QueryError:
            # DuckDB's message could repeat a password from the statement.
            raise ConfigError(
                f"Can't set up {what} of the dbt profile. Check it with `dbt debug`."
            ) from None

"""The engine protocol on a DuckDB connection."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from msgspec.structs import replace

from dataraft_dbt.engines.connect import Profile
from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.arrow import lossless_query
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.like_dbt import LikeDbt
from dataraft_dbt.engines.duckdb.profile import lake_file, lake_name, name_of_file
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
from dataraft_dbt.errors import LakeBusy, LakeError
from dataraft_dbt.sql.text import quote
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow

_writers: dict[str | None, threading.Lock] = {}


class DuckDbEngine(Engine):
    dialect = DuckDbDialect()

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        *,
        is_ours: bool,
        write: bool,
        timeout: float,
        profile: Mapping[str, Any] | None = None,
    ) -> None:
        self.connection, self.is_ours = connection, is_ours
        self._may_write, self._timeout = write, timeout
        self._dbt = LikeDbt(connection, is_ours=is_ours, profile=profile or {})
        self._for_tests: Session | None = None
        self._located: dict[str, catalog.Database] = {}
        self.lake = catalog.choose_lake(catalog.attached(connection))
        self.database = self.lake.name
        self._path = self.lake.path and str(Path(self.lake.path).resolve())
        self.address = Profile("duckdb", profile) if profile else self._path
        self.label = self._path or "the in-memory database"
        self.main = self.session()

    def session(self) -> Session:
        return Session(self.connection, self.database, pin=True)

    @contextmanager
    def source_session(self, relations: Sequence[Relation]) -> Iterator[Session]:
        """A session that sees these live relations as dbt, or the caller, sees them."""
        with ExitStack() as stack:
            if len(self._definitions("table", relations)) < len(set(relations)):
                self._dbt.prepare(self.main)
                stack.enter_context(self._dbt.in_project(self.main))
            session = stack.enter_context(closing(self._session_like_dbts()))
            session.run("set session preserve_insertion_order = true")
            yield session

    @contextmanager
    def as_dbt(self, sql: str) -> Iterator[None]:
        self._dbt.prepare(self.main)
        with self._dbt.in_project(self.main, sql):
            self._for_tests = self._for_tests or self._session_like_dbts(is_test=True)
            pinned, self.main = self.main, self._for_tests
            try:
                yield
            finally:
                self.main = pinned

    def _session_like_dbts(self, *, is_test: bool = False) -> Session:
        session = Session(self.connection, self.database, pin=False)
        try:
            self._dbt.configure(session, is_test=is_test)
        except BaseException:
            session.close()
            raise
        return session

    def as_it_reads(self, relation: Relation) -> str:
        if self._definitions("table", [relation]):
            return self.qualified(relation)
        # A view's values can depend on settings, and checks run under our own.
        copy = _temporary_copy(relation)
        self._dbt.prepare(self.main)
        self.main.unpin()
        try:
            with self._dbt.in_project(self.main):
                self._dbt.configure(self.main)
                self.main.run_long(
                    f"create or replace temp table {copy} as from {self.qualified(relation)}"
                )
        finally:
            self.main.pin()
        return copy

    def as_built(self, relation: Relation, copy: str) -> str:
        return self.qualified(relation) if copy == _temporary_copy(relation) else copy

    def reach_sources(
        self,
        project_dir: Path | None,
        profile: Mapping[str, Any] | None = None,
        hooks: Sequence[str] = (),
    ) -> None:
        self._end_tests()
        self._located.clear()
        profile = self.address.settings if isinstance(self.address, Profile) else profile or {}
        project = project_dir and project_dir.resolve()
        self._dbt = LikeDbt(
            self.connection, is_ours=self.is_ours, profile=profile, project=project, hooks=hooks
        )
        self._dbt.find_project_files(self.main)
        if isinstance(self.address, Profile):
            self._dbt.load_extensions(self.main)
            self._session_like_dbts().close()  # some settings, such as memory_limit, are global

    def _end_tests(self) -> None:
        if self._for_tests:
            self._for_tests.close()
            self._for_tests = None

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.main.run(sql)

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        import pyarrow

        session = self.session()
        self._dbt.find_project_files(session)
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
        name = built.database or self.database
        if not (found := self._located.get(name) or self._known_to_dbt_as(name, self._dbt.profile)):
            self._dbt.prepare(self.main)
            found = self._known_to_dbt_as(name, self._dbt.profile)
        if found is None:
            raise built_elsewhere(built, self)
        self._located[name] = found
        return replace(built, database=None if found == self.lake else found.name)

    def namesake(self, profile: Mapping[str, Any]) -> str | None:
        other = Path(lake_file(profile))
        here = self._known_to_dbt_as(lake_name(profile), profile) if other.is_file() else None
        return str(other) if here and here.path and not other.samefile(here.path) else None

    def _known_to_dbt_as(self, name: str, profile: Mapping[str, Any]) -> catalog.Database | None:
        """Our own connection has the aliases of dbt's profile. A caller's may have any."""
        databases = [self.lake, *catalog.attached(self.main.cursor)]
        by_alias = [d for d in databases if d.name.lower() == name.lower()]
        is_lake = profile and name.lower() == lake_name(profile).lower()
        file = name_of_file(lake_file(profile)) if is_lake else name
        by_file = [d for d in databases if d.built_as.lower() == file.lower()]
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
        if self.lake.is_read_only or not self._may_write:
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
        self._end_tests()
        self.main.close()
        if self.is_ours:
            self.connection.close()

    def _definitions(self, kind: str, relations: Iterable[Relation]) -> dict[Relation, str]:
        full = {replace(r, database=r.database or self.database): r for r in relations}
        return {full[r]: sql for r, sql in catalog.definitions(self.main, kind, full).items()}


def _temporary_copy(relation: Relation) -> str:
    return quote("temp", "main", f"dataraft {relation}")

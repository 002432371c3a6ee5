"""A DuckDB file, or a connection to one."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Any

import duckdb
from msgspec.structs import replace

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.abilities import Compacts, LocalDatabase, ProvesKeys
from dataraft_dbt.engines.atomic import AtomicEngine, Writer
from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.arrow import lossless_query
from dataraft_dbt.engines.duckdb.connection import create_file, open_connection
from dataraft_dbt.engines.duckdb.dbt_session import LikeDbt
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.guards import GUARD
from dataraft_dbt.engines.duckdb.lock_handover import HeldFile
from dataraft_dbt.engines.duckdb.profile import lake_file, lake_name, name_of_file
from dataraft_dbt.engines.duckdb.session import Session, interruptible
from dataraft_dbt.engines.duckdb.writer import DuckDbWriter
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.fingerprint import Fingerprint
from dataraft_dbt.engines.location import Location, Profile, scheme_of
from dataraft_dbt.engines.lookup import engine_class, require_supported
from dataraft_dbt.engines.registry import DUCKDB
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeBusy
from dataraft_dbt.sql.standard import literal, quote, quote_all
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow


_writers: dict[str | None, threading.Lock] = {}


# What comes before the query, in the statement that DuckDB gives back for a view.
_CREATE_VIEW = re.compile(r'CREATE (?:"[^"]*"|[^"])*? AS ')
_UNPINNED_MEANING = ("current_dialect", "dialect_compatibility_mode", "old_implicit_casting")
_BITMAP_TYPES = ("tinyint", "smallint", "int", "bigint", "utinyint", "usmallint", "uinteger")
_MAX_BITS = 999_999_999  # DuckDB's limit
_MAX_BITS_PER_ROW = 64


class DuckDbEngine(AtomicEngine, Compacts, LocalDatabase, ProvesKeys):
    """The engine for a lake in a DuckDB file."""

    kind = DUCKDB
    dialect = DuckDbDialect()
    _open = staticmethod(open_connection)

    @interruptible()
    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        self.connection = self._open(location, write=write, timeout=timeout)
        self.is_ours = self.connection is not location
        file = self._file_of(location) if self.is_ours else None
        self._held = HeldFile(self.connection, file, write=write) if file else self.connection
        # A lake that is never closed lets go of its file in the same way.
        self._if_unclosed = weakref.finalize(self, self._held.close) if file else None
        profile = location.settings if isinstance(location, Profile) else {}
        try:
            self._dbt = LikeDbt(self.connection, is_ours=self.is_ours, profile=profile)
            self.lake = catalog.choose_lake(catalog.attached(self.connection))
            self.database = self.lake.name
            self.main = self.session()
        except BaseException:
            self._let_go()
            raise
        self.may_write &= not self.lake.is_read_only
        self._for_tests: Session | None = None
        self._located: dict[str, catalog.Database] = {}
        self._path = self.lake.path and str(Path(self.lake.path).resolve())
        self.address = location if isinstance(location, Profile) else self._path
        self.label = self._path or ":memory:"

    @classmethod
    def label_of(cls, location: Location) -> str:
        if isinstance(location, Profile):
            file = Path(lake_file(location.settings))
            return str(file.resolve() if file.is_absolute() else file)
        if isinstance(location, str | os.PathLike):
            return str(user_path(str(location).removeprefix("duckdb://")).resolve())
        return super().label_of(location)

    @classmethod
    def _file_of(cls, location: Location) -> Path | None:
        """Give the DuckDB file that opening this lake locks, if there is one."""
        return Path(cls.label_of(location)).resolve()

    @classmethod
    def create(cls, location: Location) -> None:
        profile = location.settings if isinstance(location, Profile) else {}
        create_file(cls.label_of(location), profile)

    def collations(self, sql: str) -> dict[str, str]:
        return catalog.collations(self.main, sql)

    @classmethod
    def compact(cls, location: Location, timeout: float) -> tuple[int, int]:
        from dataraft_dbt.engines.duckdb.compaction import compact

        return compact(location, timeout)

    def session(self) -> Session:
        """Open a new session on the lake, with our own settings."""
        return Session(self.connection, self.database, pin=True)

    @contextmanager
    def _source_session(self, relations: Sequence[Relation]) -> Iterator[Session]:
        """Provide a session that sees these live relations as dbt, or the caller, sees them."""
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
        """Open a session with dbt's settings, for freezing views or for running tests."""
        session = Session(self.connection, self.database, pin=False)
        try:
            self._dbt.configure(session, is_test=is_test)
        except BaseException:
            session.close()
            raise
        return session

    def as_frozen(self, relation: Relation) -> str:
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

    def learn_dbt_session(
        self, project: Path | None, profile: Mapping[str, Any] | None, hooks: Sequence[str]
    ) -> None:
        self._end_tests()
        self._located.clear()
        profile = self.address.settings if isinstance(self.address, Profile) else profile or {}
        project = project and project.resolve()
        self._dbt = LikeDbt(
            self.connection, is_ours=self.is_ours, profile=profile, project=project, hooks=hooks
        )
        self._dbt.find_project_files(self.main)
        if isinstance(self.address, Profile):
            self._dbt.load_extensions(self.main)
            self._session_like_dbts().close()  # some settings, such as memory_limit, are global

    def _end_tests(self) -> None:
        """Close the session in which dbt's tests ran, if one is open."""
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

    def locate(self, built: Relation) -> Relation | None:
        name = built.database or self.database
        if not (found := self._located.get(name) or self._known_to_dbt_as(name, self._dbt.profile)):
            self._dbt.prepare(self.main)
            found = self._known_to_dbt_as(name, self._dbt.profile)
        if found is None:
            return None
        self._located[name] = found
        return replace(built, database=None if found == self.lake else found.name)

    def other_with_same_name(self, profile: Profile) -> str | None:
        other, name = Path(lake_file(profile.settings)), lake_name(profile.settings)
        if profile.type == self.dialect.name and (kind := engine_class(profile)) is not type(self):
            here = self._known_to_dbt_as(name, profile.settings)
            return kind.label_of(profile) if here and here.kind == self.lake.kind else None
        here = self._known_to_dbt_as(name, profile.settings) if other.is_file() else None
        return str(other) if here and here.path and not other.samefile(here.path) else None

    def _known_to_dbt_as(self, name: str, profile: Mapping[str, Any]) -> catalog.Database | None:
        """Find the attached database that dbt calls by this name.

        Our own connection has the aliases of dbt's profile, but a caller's may have any.
        """
        databases = [self.lake, *catalog.attached(self.main.cursor)]
        by_alias = [d for d in databases if d.name.lower() == name.lower()]
        is_lake = profile and name.lower() == lake_name(profile).lower()
        file = name_of_file(lake_file(profile)) if is_lake else name
        by_file = [d for d in databases if d.built_as.lower() == file.lower()]
        return next(iter(by_alias + by_file if self.is_ours else by_file + by_alias), None)

    def definitions(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        views = self._definitions("view", relations)
        tables = self._definitions("table", [one for one in relations if one not in views])
        queries = {view: _CREATE_VIEW.sub("", sql, count=1) for view, sql in views.items()}
        return dict.fromkeys(tables, "") | queries

    def measure(self, table: Relation) -> tuple[int, str]:
        return self._measure(self.main, self.qualified(table))

    @staticmethod
    def _measure(session: Session, table: str) -> tuple[int, str]:
        """Give a table's row count and digest."""
        from dataraft_dbt.engines.duckdb.digest import measure

        return measure(session, table)

    @contextmanager
    def attach(self, location: Location) -> Iterator[Location]:
        """Attach another lake read-only for one block, and provide a connection to it.

        If the profile has attached it already, that is used, since a file can be attached only
        once.
        """
        is_address = isinstance(location, str | os.PathLike | Profile) and not scheme_of(location)
        if is_address:
            require_supported(location)
        other = engine_class(location) if is_address else Engine
        if not issubclass(other, DuckDbEngine) or Path(label := other.label_of(location)).is_dir():
            yield location
            return
        with ExitStack() as stack:
            if not other._name_on(self.main, label):
                other._open(location, write=False, timeout=self.timeout).close()  # waits its turn
                self._dbt.prepare(self.main)
            if not (name := other._name_on(self.main, label)):
                name = f"dataraft_{token_hex(4)}"
                other._attach_to(self, location, name)
                stack.callback(self.main.run, f"detach {name}")
            yield stack.enter_context(closing(Session(self.connection, name, pin=False))).cursor

    @classmethod
    def _name_on(cls, session: Session, label: str) -> str | None:
        """Give the name under which a session has this file attached, or None."""
        files = (database for database in catalog.attached(session.cursor) if database.path)
        return next((d.name for d in files if str(Path(str(d.path)).resolve()) == label), None)

    @classmethod
    def _attach_to(cls, host: DuckDbEngine, location: Location, name: str) -> None:
        """Attach a lake of this kind, read-only, to another engine's connection."""
        host.main.run(f"attach {literal(cls.label_of(location))} as {name} (read_only)")

    def fingerprint(self) -> Fingerprint | None:
        """Give DuckDB's version and settings, or None if a macro hides a built-in function.

        A macro can hide even one that syntax such as `like` stands for.
        """
        functions = self.rows(
            "select lower(function_name), bool_or(internal) from duckdb_functions() "
            "group by 1 having not bool_and(internal)"
        )
        if any(is_built_in for _, is_built_in in functions):
            return None
        settings = self.rows(
            "select name, value from duckdb_settings() "
            f"where {self.dialect.is_in('name', _UNPINNED_MEANING)} order by 1"
        )
        names = frozenset(name for name, _ in functions)
        return Fingerprint(f"DuckDB {duckdb.__version__} {settings}", names)

    def proves_unique(self, table: str, key: Sequence[Field]) -> bool:
        if len(key) == 1 and key[0].data_type.name in _BITMAP_TYPES:
            column = quote(key[0].name)
            [(low, high, rows)] = self.main.run(
                f"select min({column}), max({column}), count(*) from {table} as t"
            )
            if low is not None and high - low < min(_MAX_BITS, _MAX_BITS_PER_ROW * rows):
                bounds = ", ".join(f"cast({bound} as {key[0].type})" for bound in (low, high))
                bitmap = f"bitstring_agg({column}, {bounds})"
                return self.main.run(f"select bit_count({bitmap}) from {table} as t") == [(rows,)]
            return False
        # Values with different hashes differ, and hashes are far smaller to group than text.
        hashes = f"hash({quote_all(field.name for field in key)})"
        return not self.main.run(
            f"select 1 from {table} as t group by {hashes} having count(*) > 1 limit 1"
        )

    @contextmanager
    def writer(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation]
    ) -> Iterator[Writer]:
        """Provide the writer, once no other thread has one. DuckDB keeps other processes out."""
        lock = _writers.setdefault(self._path, threading.Lock())
        if not lock.acquire(timeout=self.timeout):
            raise LakeBusy(
                f"Waited {self.timeout:g} s for another thread of this process to finish writing "
                f"to {self.label}. Try again, or raise `lock_timeout`."
            )
        try:
            with closing(self._new_writer(store)) as writer:
                yield writer
        finally:
            lock.release()

    def _new_writer(self, store: str) -> DuckDbWriter:
        """Make a writer with the sessions that it needs."""
        sessions = self.main, self.session(), self._source_session
        return DuckDbWriter(self.lake, store, *sessions, self._measure)

    def close(self) -> None:
        self._end_tests()
        self.main.close()
        self._let_go()

    def _let_go(self) -> None:
        """Close the connection if it is ours, and hand the file over safely."""
        if self.is_ours and (not self._if_unclosed or self._if_unclosed.detach()):
            self._held.close()

    def _definitions(self, kind: str, relations: Iterable[Relation]) -> dict[Relation, str]:
        """Give the CREATE statement of each of these relations that is a table, or a view."""
        full = {replace(r, database=r.database or self.database): r for r in relations}
        return {full[r]: sql for r, sql in catalog.definitions(self.main, kind, full).items()}


def _temporary_copy(relation: Relation) -> str:
    """Name the temporary table that holds a copy of a relation."""
    return quote("temp", "main", f"dataraft {relation}")

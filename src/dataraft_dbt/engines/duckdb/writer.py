"""A change to a DuckDB lake.

Freezing and committing are two DuckDB transactions. Any error aborts one, with no savepoints, so
checks run between them, where one that raises costs nothing and the digest can run beside them.
A crash in between leaves only a candidate, which no view shows and the next writer drops.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Literal

from dataraft_dbt.documents.working_directory import THREAD_NAME
from dataraft_dbt.engines.atomic import Measuring, Writer
from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.freezer import DuckDbFreezer
from dataraft_dbt.engines.duckdb.guards import GUARD, trigger
from dataraft_dbt.engines.duckdb.part_loader import typed_rows
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.errors import Conflict, QueryError, not_stored
from dataraft_dbt.engines.freezer import Freezer
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.names import CANDIDATE, new_candidate
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.relations import Change, Relation, View
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.sql.standard import quote

_OUR_CANDIDATE = re.compile(CANDIDATE + "[0-9a-f]{16}")


class DuckDbWriter(Writer):
    """Freezes and commits in a DuckDB file.

    The session `main` commits, `reader` computes digests, and `like_dbt` opens a session to freeze
    in.
    """

    freezer_class = DuckDbFreezer

    def __init__(
        self,
        lake: catalog.Database,
        store: str,
        main: Session,
        reader: Session,
        like_dbt: Callable[[Sequence[Relation]], AbstractContextManager[Session]],
        measure: Callable[[Session, str], tuple[int, str]],
    ) -> None:
        self._lake, self._store = lake, store
        self._main, self._reader, self._like_dbt = main, reader, like_dbt
        self._measure = partial(measure, reader)
        self._worker = ThreadPoolExecutor(1, THREAD_NAME)
        self._worker.submit(int)  # the pool loses a thread whose start meets Ctrl-C, and its task
        self._digests: list[Future[tuple[int, str]]] = []
        self._candidates: set[str] | None = None  # None until a freeze has dropped any leftovers

    @contextmanager
    def freezing(self, sources: Sequence[Relation]) -> Iterator[Freezer]:
        # With no live relation, it reads only stored rows, and does so under our own settings.
        reading = self._like_dbt(sources) if sources else nullcontext(self._main)
        with reading as session, self._atomically(session):
            self._make_room(session)
            freezer = self.freezer_class(
                session,
                self._measure,
                self._lake,
                self._store,
                sources,
                self._worker,
                self._new_name,
            )
            yield freezer
        self._candidates = {*(self._candidates or ()), *freezer.made}

    def load(self, file: PartFile) -> str:
        self._make_room(self._main)
        table = Relation(self._store, self._new_name())
        self._candidates = {*(self._candidates or ()), table.name}
        self._main.run_long(f"create table {self._name(table)} as {typed_rows(file)}")
        return table.name

    def start_measuring(self, table: Relation) -> Measuring:
        self._digests.append(self._worker.submit(self._measure, self._name(table)))
        return self._digests[-1].result

    def commit(self, change: Change, apply: Callable[[], None]) -> None:
        self._stop_digests()
        try:
            with self._committing(change):
                apply()
                if self._candidates != set(change.keep):
                    self._drop_candidates(self._main)
        except QueryError as error:
            raise Conflict() if _is_lost_race(error) else self._not_stored(error) from None
        self._candidates = set()
        for schema in change.schemas if change.create else ():
            if schema.lower() == self._lake.name.lower():
                log.warning(
                    "The database is also named %s, so in SQL write %s.%s.<view>", *[schema] * 3
                )

    def run(self, statement: str) -> None:
        self._main.run(statement)

    def create_schema(self, name: str) -> None:
        self.run(f"create schema if not exists {quote(self._lake.name, name)}")

    def protect(self, table: Relation, events: Sequence[str]) -> None:
        for event in events if self._lake.has_triggers else ():
            self.run(trigger(self._lake.name, self._store, table, event))

    def put_view(self, view: View) -> None:
        # The file may be renamed or attached under an alias, so views name no catalog.
        dialect, name = DuckDbDialect(), self._name(view.relation)
        create = f"create or replace view {name} as {Layout(dialect, view.snapshot).select()}"
        self.run("; ".join([create, *dialect.commenting(name, view.comments.by_column.items())]))

    def drop(self, kind: Literal["table", "view"], relation: Relation) -> None:
        self.run(f"drop {kind} if exists {self._name(relation)}")

    def close(self) -> None:
        self._stop_digests()
        self._reader.close()
        if self._candidates:
            with suppress(LakeError):  # the next writer drops them
                self._discard()

    def _discard(self) -> None:
        """Drop the candidates that this writer made."""
        self._drop_candidates(self._main)

    def _new_name(self) -> str:
        """Name a new candidate."""
        return new_candidate()

    def _make_room(self, session: Session) -> None:
        """Before the first freeze, create the store's schema and drop leftover candidates."""
        if self._candidates is None:
            session.run(f"create schema if not exists {quote(self._lake.name, self._store)}")
            self._drop_candidates(session)

    def _stop_digests(self) -> None:
        """Cancel the digests that are still being computed, and wait for their thread."""
        self._worker.shutdown(wait=False, cancel_futures=True)
        if not all(digest.done() for digest in self._digests):
            self._reader.cursor.interrupt()
        self._worker.shutdown()

    def _drop_candidates(self, session: Session) -> None:
        """Drop all the candidates in the store."""
        for name in catalog.names(session, "table", self._lake.name, self._store):
            if _OUR_CANDIDATE.fullmatch(name):
                session.run(f"drop table {self._name(Relation(self._store, name))}")

    @contextmanager
    def _committing(self, change: Change) -> Iterator[None]:
        """Provide the commit's transaction, in which the store and its guard table exist."""
        with self._atomically(self._main):
            self.create_schema(self._store)
            guard = self._name(Relation(self._store, GUARD))
            self.run(f"create table if not exists {guard} (nothing integer)")
            yield

    @contextmanager
    def _atomically(self, session: Session) -> Iterator[None]:
        """Run the block in a transaction, which is rolled back on any error."""
        session.run("begin")
        try:
            yield
            self._end(session)
        except BaseException:
            with suppress(LakeError):  # a failed COMMIT has rolled back already
                session.run("rollback")
            raise

    def _end(self, session: Session) -> None:
        """Commit the transaction. A failure other than a conflict is reported as a
        storage fault.
        """
        try:
            session.run("commit")
        except QueryError as error:
            raise error if "onflict" in error.text else self._not_stored(error) from None

    def _not_stored(self, error: QueryError) -> LakeError:
        """Word the error for a commit that the disk didn't take."""
        # These statements hold no user data but samples, and DuckDB puts SQL on later lines.
        cause = error.text.partition("\n")[0][:500]
        return not_stored(self._lake.path or self._lake.name, cause, "a full disk")

    def _name(self, relation: Relation) -> str:
        """Give a relation's quoted name in the lake's database."""
        return quote(self._lake.name, relation.schema, relation.name)


def _is_lost_race(error: QueryError) -> bool:
    """Say whether an error means that another writer committed first.

    Only DuckDB's own words count, since a path or a name that it quotes may hold any.
    """
    words = re.split(r"[\"'\n]", error.text, maxsplit=1)[0]
    return bool(re.search(r"duplicate key|conflict", words, re.IGNORECASE))

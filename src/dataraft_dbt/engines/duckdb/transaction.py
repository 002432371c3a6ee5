"""A change to a DuckDB lake.

Freezing and committing are two DuckDB transactions. Any error aborts one, with no savepoints, so
checks run between them, where one that raises costs nothing and the digest can run beside them.
A crash in between leaves only a candidate, which no view shows and the next writer drops.
"""

from __future__ import annotations

import importlib
import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dataraft_dbt.engines import statements
from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.freezing import CANDIDATE_PREFIX, Freezer, Frozen
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.protocol import Conflict, QueryError, Transaction, select_snapshot
from dataraft_dbt.engines.storage import Candidate, Change, Part, Relation, Slice, Snapshot
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import quote

if TYPE_CHECKING:
    from dataraft_dbt.engines.duckdb.engine import DuckDbEngine

GUARD = "write_guard"
_CANDIDATE = re.compile(CANDIDATE_PREFIX + "[0-9a-f]{16}")


class DuckDbTransaction(Transaction):
    """Runs while no other writer in this process does, and DuckDB keeps other processes out."""

    def __init__(self, engine: DuckDbEngine, store: str) -> None:
        self._engine, self._store = engine, store
        self._frozen: dict[str, Frozen] = {}
        self._digests: dict[str, Future[tuple[int, str]]] = {}
        self._worker = ThreadPoolExecutor(1)
        self._reader = engine.session()
        self._is_settled = False

    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Candidate]:
        if any(previous is None for _, previous in sources):
            # A digest is sure to be needed. Its libraries load while DuckDB copies.
            self._worker.submit(importlib.import_module, "dataraft_dbt.engines.duckdb.digest")
        live = [relation for relation, _ in sources]
        with self._engine.source_session(live) as session, self._atomically(session):
            session.run(self._create_schema(self._store))
            self._drop_candidates(session)
            frozen = Freezer(session, self._reader, self._engine.lake, self._store).freeze(sources)
        return [self._candidate(item) for item in frozen]

    def seal(self, candidate: Candidate) -> Snapshot:
        frozen = self._frozen[candidate.id]
        if frozen.new is None:
            return self._snapshot(frozen)
        _, digest = self._digests[candidate.id].result()
        part = replace(frozen.new, table=_part_name(frozen.new), digest=digest)
        return self._snapshot(replace(frozen, new=part))

    def commit(self, change: Change) -> None:
        self._stop_digests()
        session = self._engine.main
        try:
            with self._atomically(session):
                session.run(";\n".join(self._statements(change)))
                if len(change.keep) < len(self._frozen) or not self._frozen:
                    self._drop_candidates(session)
        except QueryError as error:
            if _is_lost_race(error):
                raise Conflict("Another writer changed the lake first. Try again.") from None
            raise self._not_stored(error) from None
        self._is_settled = True
        for schema in {view.relation.schema for view in change.views} if change.create else ():
            if schema.lower() == self._engine.database.lower():
                logging.getLogger("dataraft_dbt").warning(
                    "The database is also named %s, so in SQL write %s.%s.<view>", *[schema] * 3
                )

    def end(self) -> None:
        self._stop_digests()
        self._reader.close()
        if self._frozen and not self._is_settled:
            with suppress(LakeError):  # the next writer drops them
                self._drop_candidates(self._engine.main)

    def _statements(self, change: Change) -> Iterator[str]:
        engine = self._engine
        relations = [t.relation for t in change.create] + [v.relation for v in change.views]
        yield from map(self._create_schema, {self._store, *(r.schema for r in relations)})
        yield f"create table if not exists {self._in_store(GUARD)} (nothing integer)"
        for table in change.create:
            yield statements.create_table(engine, table)
            if table.is_history:
                yield from self._guards(engine.qualified(table.relation), "update", "delete")
        for candidate in change.keep:
            if new := self._frozen[candidate.id].new:
                yield f"alter table {self._in_store(new.table)} rename to {_part_name(new)}"
                yield from self._guards(
                    self._in_store(_part_name(new)), "insert", "update", "delete"
                )
        yield from statements.row_changes(engine, change)
        for view in change.views:
            # The file may be renamed or attached under an alias, so views name no catalog.
            select = select_snapshot(view.snapshot, None)
            yield f"create or replace view {engine.qualified(view.relation)} as {select}"
        yield from (f"drop view if exists {engine.qualified(v)}" for v in change.drop_views)
        yield from (f"drop table if exists {engine.qualified(p)}" for p in change.drop_parts)

    def _guards(self, table: str, *events: str) -> Iterator[str]:
        for event in events if self._engine.lake.has_triggers else ():
            yield (
                f"create trigger no_{event} before {event} on {table} for each statement "
                f"insert into {quote(self._store, GUARD)} "
                "select error('dataraft: releases and their ledger are immutable')"
            )

    def _candidate(self, frozen: Frozen) -> Candidate:
        key = str(len(self._frozen))
        self._frozen[key] = frozen
        if frozen.new:
            self._digests[key] = self._worker.submit(self._measure, frozen.new)
        snapshot = self._snapshot(frozen)
        sql = f"({select_snapshot(snapshot, self._engine.database)})"
        return Candidate(id=key, sql=sql, fields=frozen.fields, rows=snapshot.rows)

    def _measure(self, part: Part) -> tuple[int, str]:
        from dataraft_dbt.engines.duckdb.digest import measure

        return measure(self._reader, self._in_store(part.table))

    def _stop_digests(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
        if any(not digest.done() for digest in self._digests.values()):
            self._reader.cursor.interrupt()
        self._worker.shutdown()

    def _snapshot(self, frozen: Frozen) -> Snapshot:
        new = (Slice(frozen.new, frozen.new.rows),) if frozen.new else ()
        return Snapshot(store=self._store, fields=frozen.fields, slices=frozen.shared + new)

    def _drop_candidates(self, session: Session) -> None:
        for name in catalog.names(session, "table", self._engine.database, self._store):
            if _CANDIDATE.fullmatch(name):
                session.run(f"drop table {self._in_store(name)}")

    @contextmanager
    def _atomically(self, session: Session) -> Iterator[None]:
        session.run("begin")
        try:
            yield
            try:
                session.run("commit")
            except QueryError as error:
                raise error if "onflict" in error.text else self._not_stored(error) from None
        except BaseException:
            with suppress(LakeError):  # a failed COMMIT has rolled back already
                session.run("rollback")
            raise

    def _not_stored(self, error: QueryError) -> LakeError:
        # These statements hold no user data but samples, and DuckDB puts SQL on later lines.
        cause = error.text.partition("\n")[0][:500]
        return LakeError(
            f"Can't write to {self._engine.label}: {cause}. Consumers see what they saw before. "
            "Remove the cause, such as a full disk, and try again."
        )

    def _create_schema(self, schema: str) -> str:
        return f"create schema if not exists {quote(self._engine.database, schema)}"

    def _in_store(self, table: str) -> str:
        return self._engine.qualified(Relation(self._store, table))


def _part_name(candidate: Part) -> str:
    return "part_" + candidate.table.removeprefix(CANDIDATE_PREFIX)


def _is_lost_race(error: QueryError) -> bool:
    """Only DuckDB's own words count: a path or a name, which it quotes, may hold any."""
    words = re.split(r"[\"'\n]", error.text, maxsplit=1)[0]
    return bool(re.search(r"duplicate key|conflict", words, re.IGNORECASE))

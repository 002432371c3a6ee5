"""A change to an Iceberg lake, around one compare-and-swap.

Before it: candidates, a note of what is to follow, parts and relays, all inside the store.
After it: the views and drops in the note, done by this writer or else by the next.
"""

from __future__ import annotations

import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from dataraft_dbt.engines.protocol import Conflict, QueryError, Transaction
from dataraft_dbt.engines.storage import (
    Candidate,
    Change,
    Part,
    Relation,
    Slice,
    Snapshot,
    Table,
    View,
)
from dataraft_dbt.engines.trino import digest, ledger_writes, names
from dataraft_dbt.engines.trino.catalog import Catalog
from dataraft_dbt.engines.trino.freezing import freeze
from dataraft_dbt.engines.trino.notes import Claim, Note, Rows, Shown, Switch, fate, write_note
from dataraft_dbt.engines.trino.recovery import recover, unfinished_message
from dataraft_dbt.engines.trino.session import MISSING, each
from dataraft_dbt.engines.trino.settling import Settler
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import literal

log = logging.getLogger("dataraft_dbt")


class TrinoTransaction(Transaction):
    """`sources` is the catalog as dbt's session sees it, in which a view's values are computed."""

    _entries: Table

    def __init__(self, catalog: Catalog, sources: Catalog, store: str, timeout: float) -> None:
        self._catalog, self._sources, self._store, self._timeout = catalog, sources, store, timeout
        self._settler, self._token = Settler(catalog, store), secrets.token_hex(6)
        self._heads: Mapping[str, int] = {}
        self._listed: set[str] = set()
        self._candidates: list[str] = []
        self._digests: dict[str, Future[tuple[int, str]]] = {}
        self._worker = ThreadPoolExecutor(1)
        self._abandoned: Note | None = None

    def resume(self, entries: Table, heads: Mapping[str, int]) -> None:
        self._entries, self._heads = entries, heads
        self._listed = self._catalog.names(self._store)
        recover(self._catalog, self._store, entries.relation, self._listed, heads)

    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Candidate]:
        asset = min(self._heads)
        tables = [
            names.candidate(asset, self._heads[asset] + 1, self._token, len(self._candidates) + n)
            for n in range(len(sources))
        ]
        self._candidates += tables
        with self._writing():
            if not self._listed:
                self._catalog.create_schemas([self._store])
            targets = [Relation(self._store, table) for table in tables]
            frozen = freeze(self._sources, [live for live, _ in sources], targets, self._timeout)
        for one in frozen:
            work = self._worker.submit(digest.measure, self._catalog.session, one.sql, one.fields)
            self._digests[one.id] = work
        return frozen

    def seal(self, candidate: Candidate) -> Snapshot:
        with self._writing():
            rows, found = self._digests[candidate.id].result()
        part = Part(table=names.part(candidate.id), rows=rows, digest=found)
        return Snapshot(store=self._store, fields=candidate.fields, slices=(Slice(part, rows),))

    def commit(self, change: Change) -> None:
        catalog, note = self._catalog, self._note(change)
        if change.grants:
            log.warning("`grants` is not applied on Trino. Use its access control instead.")
        with self._writing():
            made = [t.relation for t in change.create] + [v.relation for v in change.views]
            if made:
                catalog.create_schemas(relation.schema for relation in made)
            ledger_writes.create_ledger(catalog, change, self._entries)
            if note.claims:
                ledger_writes.require_serializable(catalog, self._entries)
                self._abandoned = note
                self._stage(note, change)
            for table, rows in change.insert.items():
                if rows and not table.key:
                    ledger_writes.append(catalog, table, rows, self._token)
        if note.claims:
            self._swap(note, change)
        try:
            if note.claims:
                self._settler.finish(note, self._listed)
        except LakeError as error:
            self.problems = [unfinished_message(note, error)]
            log.warning("%s", *self.problems)

    def end(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)
        with suppress(LakeError):  # a later writer clears them away
            self._settler.discard(self._candidates)
            if self._abandoned:
                self._settler.undo(self._abandoned)

    def _stage(self, note: Note, change: Change) -> None:
        catalog, views = self._catalog, {view.relation: view for view in change.views}

        def keep(name: str) -> None:
            table, part = (self._in_store(n) for n in (name, names.part(name)))
            catalog.session.run(f"alter table {table} rename to {part}")

        def relay(switch: Switch) -> None:
            if switch.relay:
                select = self._settler.select(shown(views[switch.view]))
                catalog.session.run(f"create view {self._in_store(switch.relay)} as {select}")

        write_note(catalog, self._store, note)
        each(keep, note.candidates)
        self._candidates = [name for name in self._candidates if name not in note.candidates]
        each(relay, note.switches)

    def _swap(self, note: Note, change: Change) -> None:
        # From here on, even Ctrl-C must not drop the parts: the commit may land all the same.
        self._abandoned = None
        try:
            ledger_writes.compare_and_swap(
                self._catalog,
                self._entries,
                change.insert[self._entries],
                lambda: fate(self._catalog, self._entries.relation, note),
                self._timeout,
            )
        except LakeError as error:
            self._abandoned = None if isinstance(error, ledger_writes.Undecided) else note
            raise

    def _note(self, change: Change) -> Note:
        columns = [column.name for column in self._entries.columns]
        rows = [dict(zip(columns, row, strict=True)) for row in change.insert[self._entries]]
        views = {view.relation: view for view in change.views}
        switches = {
            view: Switch(view, seq, names.relay(view, seq, self._token) if view in views else None)
            for view, seq in change.stable.items()
            if view in views or view in change.drop_views
        }
        return Note(
            token=self._token,
            claims=tuple(
                Claim(str(r["asset_key"]), int(str(r["seq"])), str(r["hash"])) for r in rows
            ),
            candidates=tuple(candidate.id for candidate in change.keep),
            added=tuple(
                Rows(table.relation, table.columns[0].name, tuple(str(row[0]) for row in added))
                for table, added in change.insert.items()
                if added and not table.is_history
            ),
            switches=tuple(switches.values()),
            views=tuple(shown(view) for view in views.values() if view.relation not in switches),
            drop_views=tuple(view for view in change.drop_views if view not in switches),
            drop_parts=tuple(change.drop_parts),
            deleted=tuple(
                Rows(table.relation, column, tuple(values))
                for table, (column, values) in change.delete.items()
                if values
            ),
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            # A writer that was overtaken and then stalled can find its tables cleared away.
            if self._is_overtaken():
                raise Conflict("Another writer changed the lake first. Try again.") from None
            raise LakeError(
                f"Can't write to the catalog {self._catalog.name}: {str(error).rstrip('.')}. "
                "Consumers see what they saw before. It must be an Iceberg catalog with views, "
                "in which you may create schemas and tables."
            ) from None

    def _is_overtaken(self) -> bool:
        later = [f"asset_key = {literal(a)} and seq > {seq}" for a, seq in self._heads.items()]
        table = self._catalog.qualified(self._entries.relation)
        sql = f"select 1 from {table} where {' or '.join(later) or 'false'} limit 1"
        return bool(self._catalog.session.run_unless(sql, MISSING))

    def _in_store(self, name: str) -> str:
        return self._catalog.qualified(Relation(self._store, name))


def shown(view: View) -> Shown:
    [piece] = view.snapshot.slices
    return Shown(view.relation, piece.part.table, tuple(f.name for f in view.snapshot.fields))

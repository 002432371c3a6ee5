"""A change to a PostgreSQL lake: one transaction, from one snapshot.

The order matters. The sources are locked before any query takes the snapshot, since a table that
dbt swaps in after that would be copied as empty. A publisher who has to queue for an asset begins
again afterwards, and so reads the ledger as the one before left it. Every lock ends with the
transaction, as a pooler requires.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Literal

from msgspec.structs import replace

from dataraft_dbt.engines.atomic import Measuring, Writer
from dataraft_dbt.engines.errors import Conflict, QueryError, not_stored
from dataraft_dbt.engines.freezer import Freezer
from dataraft_dbt.engines.names import new_candidate, part_name
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.postgres import (
    catalog,
    grants,
    indexes,
    locks,
    serving,
    view_attachments,
    views,
    visibility,
)
from dataraft_dbt.engines.postgres.catalog import name_of
from dataraft_dbt.engines.postgres.freezer import PostgresFreezer
from dataraft_dbt.engines.postgres.session import PostgresError, Session, locks_on, set_local
from dataraft_dbt.engines.relations import UNMEASURED, Change, Relation, Snapshot, View
from dataraft_dbt.errors import LakeBusy, LakeError
from dataraft_dbt.sql.standard import literal, quote

# A key, table, schema or function that is taken.
_RACES = ("23505", "42P06", "42P07", "42710", "42723")
_FUNCTIONS = {
    "refuse_change()": "trigger as $$ begin "
    "raise exception 'dataraft: releases and their ledger are immutable'; end $$",
    **visibility.FUNCTIONS,
    **views.FUNCTIONS,
}


class PostgresWriter(Writer):
    """Freezes and commits in PostgreSQL."""

    def __init__(
        self,
        session: Session,
        store: str,
        sources: Sequence[Relation],
        measure: Callable[[Relation], tuple[int, str]],
    ) -> None:
        self._session, self._store, self._sources, self._measure = session, store, sources, measure
        self._assets: list[str] = []
        self._candidates: set[str] = set()
        self._seen_by_all: set[str] = set()  # the parts whose rows are in every snapshot
        self._live_rows: dict[Relation, str] = {}
        self._sources_of: dict[Relation, Relation] = {}  # the model of each serving table
        self._served: dict[Relation, Snapshot] = {}  # by stable view
        self._open = ExitStack()
        self._own_settings: dict[str, str] = {}

    @contextmanager
    def holding(self, assets: Sequence[str]) -> Iterator[Writer]:
        """Hold the writer's transaction, with the turn of these assets, for one block."""
        self._assets = sorted(assets)
        try:
            self._own_settings = self._session.own_settings()
            self._begin()
            yield self
        finally:
            self._roll_back()

    def shortage(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> str | None:
        return locks.shortage(self._session, sources)

    @contextmanager
    def freezing(self, sources: Sequence[Relation]) -> Iterator[Freezer]:
        if self._missing_functions():
            # Made in this transaction, it would hold up every other publisher until we commit.
            self._roll_back()
            with self._storing(), self._session.atomically():
                self._session.run(f"select pg_advisory_xact_lock({self._key('')})")
                self._make_store()
            self._begin()
        freezer = PostgresFreezer(self._session, self._store, self._own_settings, self._measure)
        # A scratch table has no statistics, and sorting both sides would double a join's cost.
        with self._session.atomically():
            self.run("set local enable_mergejoin = off")
            # A policy that would filter the publisher then raises, wherever it is hidden.
            self.run("set local row_security = off")
            yield freezer
            self.run("set local enable_mergejoin to default; set local row_security to default")
        self._candidates |= freezer.made
        self._live_rows |= freezer.live_rows

    def load(self, file: PartFile) -> str:
        from dataraft_dbt.engines.postgres.part_loader import load

        name = new_candidate()
        with self.freezing([]):
            load(self._session, quote(self._store, name), file)
        self._candidates.add(name)
        return name

    def prepare(self, source: Relation, snapshot: Snapshot) -> None:
        for part in snapshot.new_parts:
            if visibility.freeze_rows(self._session, quote(self._store, part.table)):
                self._seen_by_all.add(part_name(part.table))
            if source.schema == self._store:
                self._give_to_the_owner_of(source, part.table)
        indexes.add(self._session, source, snapshot)
        if source.schema != self._store and (served := serving.served(snapshot)):
            self._sources_of[serving.table_of(served)] = source

    def start_measuring(self, table: Relation) -> Measuring:
        return partial(self._measure, table)  # no other connection can see the table

    def commit(self, change: Change, apply: Callable[[], None]) -> None:
        if catalog.has_read_a_replaced_table(self._session):
            raise Conflict("A table was rebuilt while it was being read. Try again.")
        with self._storing():
            # Before any view is locked, so that no reader waits for a copy.
            candidates = {change.renamed.get(name) or part_name(name): name for name in change.keep}
            for view in change.views:
                if view.relation in change.stable:
                    self._serve(view, candidates)
            self._session.patiently(
                partial(self._apply, change, apply),
                "an open transaction that has read one of the views",
                locks_on(map(name_of, [*change.stable, *change.drop_views, *change.drop_parts])),
            )
        try:
            self._open.close()
        except LakeError as error:
            raise LakeError(
                f"{self._session.label} did not confirm the commit: {str(error).rstrip('.')}. It "
                "is stored whole or not at all, and `dataraft history` shows which."
            ) from None

    def run(self, statement: str) -> None:
        self._session.run(statement)

    def create_schema(self, name: str) -> None:
        # IF NOT EXISTS would need the right to create it even where it exists.
        if not self._session.run(f"select 1 from pg_namespace where nspname = {literal(name)}"):
            self.run(f"create schema {quote(name)}")
            if name == self._store:
                grants.make_private(self._session, name)

    def protect(self, table: Relation, events: Sequence[str]) -> None:
        name, guard = name_of(table), quote(self._store, "refuse_change")
        self.run(
            f"create trigger immutable before {' or '.join(events)} or truncate on {name} "
            f"for each statement execute function {guard}(); "
            f"alter table {name} enable always trigger immutable"
        )

    def put_view(self, view: View) -> None:
        served = self._served.get(view.relation)
        view = replace(view, snapshot=served or view.snapshot)
        seen = [p for p in visibility.newest_parts(view.snapshot) if p.table in self._seen_by_all]
        unsure = [part for part in view.snapshot.parts if part not in seen]
        views.put_view(self._session, view, visibility.select_if_seen(view.snapshot, unsure))
        if served:
            comments = view.comments.by_column
            view_attachments.put_comments(self._session, serving.table_of(served), comments)

    def drop(self, kind: Literal["table", "view"], relation: Relation) -> None:
        views.drop(self._session, kind, relation, self._store)

    def _serve(self, view: View, candidates: dict[str, str]) -> None:
        """Make the serving table that a stable view needs, with the model's indexes.

        `candidates` names the parts that the commit has yet to rename.
        """
        session, served = self._session, serving.served(view.snapshot)
        if served is None:
            return
        self._served[view.relation], table = served, serving.table_of(served)
        first = view.snapshot.slices[0].part.table
        first_part = Relation(self._store, candidates.get(first, first))
        source = self._sources_of.get(table)
        is_new = not catalog.matches(session, table, catalog.IS_GUARDED)
        if is_new or not (source or candidates or serving.has_the_rows(session, view.snapshot)):
            # dbt's table has the same rows, in the order that its readers' queries are used to.
            live = self._live_rows.get(source) if source else None
            serving.create(session, table, live or serving.rows_of(view.snapshot, candidates))
            if visibility.freeze_rows(session, name_of(table)):
                self._seen_by_all.add(table.name)
            self.protect(table, ["insert", "update", "delete"])
            self._give_to_the_owner_of(first_part, table.name)
        else:
            served = served.with_parts(lambda part: replace(part, digest=UNMEASURED))  # not new
        indexes.add(session, source or first_part, served)

    def _give_to_the_owner_of(self, old: Relation, table: str) -> None:
        """Give a rewritten part the old one's owner, since views read it with their
        owner's rights.
        """
        for (owner,) in self._session.run(
            f"select c.relowner::regrole::text from {catalog.RELATIONS} "
            f"where {catalog.named(old)} and pg_get_userbyid(c.relowner) <> current_user"
        ):
            self.run(f"alter table {quote(self._store, table)} owner to {owner}")

    def _begin(self) -> None:
        """Open the transaction once it can have the turn of every asset, or raise `LakeBusy`."""
        session, keys = self._session, [self._key(asset) for asset in self._assets]
        deadline = time.monotonic() + session.timeout
        while True:
            self._begin_with_sources()
            if locks.try_turn(session, keys):
                return
            self._roll_back()
            with suppress(LakeBusy):
                locks.await_turn(session, keys, deadline - time.monotonic())
            if time.monotonic() >= deadline:
                raise session.busy(
                    f"another writer of {', '.join(self._assets)}", locks.turns(keys)
                )

    def _begin_with_sources(self) -> None:
        """Begin the transaction, and lock the live relations before its snapshot is taken."""
        self._open.enter_context(self._session.atomically("repeatable read"))
        # Else a killed client keeps its locks until its statement ends. Windows servers refuse it.
        with suppress(QueryError), self._session.atomically():
            self._session.run(set_local({"client_connection_check_interval": "1s"}))
        rebuilds = f"mode = 'AccessExclusiveLock' and {locks_on(map(name_of, self._sources))}"
        self._session.patiently(
            self._lock_sources, "a transaction that is rebuilding a model", rebuilds
        )

    def _lock_sources(self) -> None:
        """Lock each live relation that exists against being dropped or replaced."""
        for source in self._sources:
            # Copying says why one can't be read, and the commit checks those that take no lock.
            with suppress(QueryError), self._session.atomically():
                self._session.run(f"lock {name_of(source)} in access share mode")

    def _roll_back(self) -> None:
        """Roll the transaction back, if it is still open."""
        self._open.__exit__(LakeError, LakeError(), None)

    def _apply(self, change: Change, apply: Callable[[], None]) -> None:
        """Drop the unused candidates, and make the change with its grants."""
        if change.schemas:
            self._make_store()
        for table in self._candidates.difference(change.keep):
            self.run(f"drop table {quote(self._store, table)}")
        for deletion in change.delete:
            # Without it, a table that is in a logical publication refuses to delete.
            if catalog.matches(self._session, deletion.table, "c.relreplident = 'd'"):
                self.run(f"alter table {name_of(deletion.table)} replica identity full")
        apply()
        if change.stable:
            serving.drop_unread(self._session, self._store)
        grants.apply(self._session, change.access)
        grants.apply(self._session, change.new_access)

    def _missing_functions(self) -> list[str]:
        """List the store's helper functions that don't exist yet."""
        found = self._session.rows(
            "select proname::text from pg_proc p join pg_namespace n on n.oid = p.pronamespace "
            f"where n.nspname = {literal(self._store)}"
        )
        return [name for name in _FUNCTIONS if (name.partition("(")[0],) not in found]

    def _make_store(self) -> None:
        """Create the store's schema and its helper functions, if they are missing."""
        self.create_schema(self._store)
        for name in self._missing_functions():
            # Whoever reads a view runs its functions, whatever the default privileges are.
            function = f"function {quote(self._store)}.{name}"
            self._session.run(
                f"create {function} returns {_FUNCTIONS[name]} language plpgsql parallel safe; "
                f"grant execute on {function} to public"
            )

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """Turn the server's errors in the block into `Conflict` or a storage fault."""
        try:
            yield
        except PostgresError as error:
            if error.state in _RACES or error.text.startswith("tuple concurrently"):
                raise Conflict from None
            # The first line of an error in these statements quotes no data.
            cause = error.text[:500]
            raise not_stored(self._session.label, cause, "a missing privilege or role") from None

    def _key(self, asset: str) -> int:
        """Give the number of the advisory lock that is an asset's turn."""
        hashed = hashlib.sha256(f"dataraft {self._store} {asset}".encode()).digest()
        return int.from_bytes(hashed[:8], "big", signed=True)

"""What follows a commit, won or lost. Any number of processes may do each step, at any time.

Replacing a view has no precondition, so a slow finisher could put an older release back. A stable
view therefore reads through a relay view, made before the commit. The next commit drops that
relay, and Trino refuses to create a view over one that is gone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.engines.trino import names
from dataraft_dbt.engines.trino.catalog import Catalog, tokens
from dataraft_dbt.engines.trino.notes import Note, Rows, Shown, Switch
from dataraft_dbt.engines.trino.session import MISSING, Rejected, each
from dataraft_dbt.sql.text import literals, quote, quote_all

_TRIES = 4
_SUPERSEDED = MISSING | {"INVALID_VIEW"}


class Settler:
    def __init__(self, catalog: Catalog, store: str) -> None:
        self._catalog, self._store = catalog, store

    def finish(self, note: Note, listed: Collection[str]) -> None:
        """`listed` is the store's names, at any time since the commit's heads were read."""
        each(self._point, note.switches)
        each(self.show, note.views)
        each(lambda switch: self._fence(switch, listed), note.switches)
        # Parts go first, so that no slow finisher can make their views again.
        each(lambda part: self._drop("table", part), note.drop_parts)
        each(lambda view: self._drop("view", view), note.drop_views)
        self._delete(note.deleted)
        self._drop("view", self._stored(note.name))

    def undo(self, note: Note) -> None:
        relays = [self._stored(switch.relay) for switch in note.switches if switch.relay]
        self.discard(note.candidates)  # first, in case a rename is still on its way
        self.discard(map(names.part, note.candidates))
        each(lambda relay: self._drop("view", relay), relays)
        self._delete(note.added)
        self._drop("view", self._stored(note.name))

    def discard(self, tables: Iterable[str]) -> None:
        each(lambda table: self._drop("table", self._stored(table)), tables)

    def show(self, shown: Shown) -> None:
        self._replace(shown.view, self.select(shown))

    def select(self, shown: Shown) -> str:
        return f"select {quote_all(shown.columns)} from {self._qualified(shown.part)}"

    def _point(self, switch: Switch) -> None:
        if switch.relay and not self._catalog.is_foreign(switch.view, self._store):
            self._replace(switch.view, f"select * from {self._qualified(switch.relay)}")

    def _fence(self, switch: Switch, listed: Collection[str]) -> None:
        """Shut out the finishers of earlier commits, then undo what one did just before that."""
        earlier = [n for n in listed if names.is_earlier_relay(n, switch.view, switch.seq)]
        for relay in earlier:
            self._drop("view", self._stored(relay))
        if switch.relay is None:
            self._retire(switch)
        elif earlier:
            wanted = tokens(f"select * from {self._qualified(switch.relay)}")
            if self._catalog.definition(switch.view) != wanted:
                self._point(switch)

    def _retire(self, switch: Switch) -> None:
        # A late DROP could hit a newer release's view. A rename to one name succeeds only once.
        view, grave = switch.view, f"retired_{names.short_hash(switch.view.name)}_{switch.seq}"
        relay = names.RELAY.search("".join(self._catalog.definition(view) or ()))
        if relay and int(relay["seq"]) > switch.seq:
            return
        rename = f"alter view {self._catalog.qualified(view)} rename to {self._qualified(grave)}"
        try:
            if self._catalog.exists(view) and not self._catalog.is_foreign(view, self._store):
                self._catalog.session.run_unless(rename, MISSING)
        except Rejected:
            if not self._catalog.exists(self._stored(grave)):
                raise

    def _replace(self, view: Relation, select: str) -> None:
        self._run(
            f"create or replace view {self._catalog.qualified(view)} as {select}", _SUPERSEDED
        )

    def _drop(self, kind: str, relation: Relation) -> None:
        self._run(f"drop {kind} if exists {self._catalog.qualified(relation)}", MISSING)

    def _delete(self, doomed: Iterable[Rows]) -> None:
        for rows in doomed:
            condition = f"{quote(rows.column)} in ({literals(rows.values)})"
            self._run(f"delete from {self._catalog.qualified(rows.table)} where {condition}", ())

    def _run(self, statement: str, needless: Iterable[str]) -> None:
        """Two finishers that run a statement at once can fail each other."""
        for tries_left in reversed(range(_TRIES)):
            try:
                self._catalog.session.run_unless(statement, needless)
                return
            except Rejected:
                if not tries_left:
                    raise

    def _stored(self, name: str) -> Relation:
        return Relation(self._store, name)

    def _qualified(self, name: str) -> str:
        return self._catalog.qualified(self._stored(name))

"""A change to a DuckLake, which has no keys and lets two inserts into one table both commit.

So each commit replaces one view, the guard. Of two that overlap, DuckLake lets only the first
through. A key that is free in a commit's own snapshot is therefore still free when it ends.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.engines.atomic import Measuring
from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.guards import GUARD
from dataraft_dbt.engines.duckdb.part_loader import typed_rows
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.duckdb.writer import DuckDbWriter
from dataraft_dbt.engines.ducklake.freezer import DuckLakeFreezer
from dataraft_dbt.engines.ducklake.other_writers import Peers
from dataraft_dbt.engines.errors import Conflict, QueryError
from dataraft_dbt.engines.freezer import Freezer
from dataraft_dbt.engines.names import CANDIDATE, new_candidate
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.relations import Change, Comments, Relation, Table, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import quote_all
from dataraft_dbt.sql.text import Row

_TOKEN = re.compile(CANDIDATE + "([0-9a-f]{17})_[0-9a-f]{16}")
# Any two commits compete for the next snapshot's number, and DuckLake retries the loser's.
_PATIENCE = (
    "set session ducklake_max_retry_count = 80; set session ducklake_retry_wait_ms = 20; "
    "set session ducklake_retry_backoff = 1.05"
)


class DuckLakeWriter(DuckDbWriter):
    """Freezes and commits in a DuckLake."""

    freezer_class = DuckLakeFreezer
    _is_committing = False

    def __init__(self, peers: Peers, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._peers = peers

    @contextmanager
    def freezing(self, sources: Sequence[Relation]) -> Iterator[Freezer]:
        # In the long transaction, a rival that makes the schema too would cost us the copy.
        with suppress(Conflict), self._atomically(self._main):
            self.create_schema(self._store)
        if self._abandoned():
            with suppress(Conflict), self._committing(Change()):
                pass
        with super().freezing(sources) as freezer:
            yield freezer

    def load(self, file: PartFile) -> str:
        with self.freezing([]) as freezer:
            return freezer.keep(typed_rows(file)).table

    def start_measuring(self, table: Relation) -> Measuring:
        """Leave the digest to the thread that waits for it.

        With two transactions at once, DuckLake 1.5 can free a schema that one of them still reads.
        """

        def measure() -> tuple[int, str]:
            try:
                return self._measure(self._name(table))
            except QueryError as error:  # such as a candidate that was dropped as abandoned
                raise self._not_stored(error) from None

        return measure

    def put_view(self, view: View) -> None:
        """Create or replace a view, without column comments, which DuckLake can't hold."""
        super().put_view(replace(view, comments=Comments(view.comments.text)))

    def _new_name(self) -> str:
        """Name a new candidate, with this writer's token in the name."""
        return new_candidate().replace(CANDIDATE, f"{CANDIDATE}{self._peers.token}_")

    def _make_room(self, session: Session) -> None:
        """Do nothing: here leftover candidates are dropped only by a commit, under its guard."""

    @contextmanager
    def _committing(self, change: Change) -> Iterator[None]:
        """Provide the commit's transaction, which replaces the guard and checks that
        keys are free.
        """
        self._is_committing = bool(change.insert)
        turn = self._peers.holding({self._store: "another writer's commit"})
        with turn, self._atomically(self._main):
            self.create_schema(self._store)
            guard = self._name(Relation(self._store, GUARD))
            self.run(f"create or replace view {guard} as select 1 as nothing")
            for table, rows in change.insert.items():
                if table.key and rows and self._is_taken(table, rows, table in change.create):
                    raise Conflict
            yield
            for name in self._abandoned():
                self.run(f"drop table {name}")

    def _is_taken(self, table: Table, rows: Sequence[Row], is_new: bool) -> bool:
        """Say whether the table has a row with the key of one of the rows to insert."""
        in_full = replace(table.relation, database=self._lake.name)
        if is_new and not catalog.definitions(self._main, "table", [in_full]):
            return False
        places = [[column.name for column in table.columns].index(name) for name in table.key]
        keys = DuckDbDialect().values(tuple(row[place] for place in places) for row in rows)
        names = quote_all(table.key)
        both = f"{self._name(table.relation)} join ({keys}) as new({names}) using ({names})"
        return bool(self._main.run(f"select 1 from {both} limit 1"))

    def _discard(self) -> None:
        """Drop this writer's candidates, in a commit of their own."""
        # DuckLake sees no conflict between dropping a table and renaming it, but the guard does.
        with self._committing(Change()):
            self._drop_candidates(self._main)

    def _drop_candidates(self, session: Session) -> None:
        """Drop the candidates that have this writer's token."""
        for table, token in self._all_candidates().items():
            if token == self._peers.token:
                session.run(f"drop table {table}")

    def _abandoned(self) -> list[str]:
        """List the candidates of writers that have died."""
        peers, found = self._peers, self._all_candidates().items()
        return [table for table, token in found if token != peers.token and peers.is_dead(token)]

    def _all_candidates(self) -> dict[str, str]:
        """Map each candidate in the store to its writer's token."""
        names = catalog.names(self._main, "table", self._lake.name, self._store)
        found = filter(None, map(_TOKEN.fullmatch, names))
        return {self._name(Relation(self._store, one[0])): one[1] for one in found}

    def _end(self, session: Session) -> None:
        """Commit the transaction, and raise `Conflict` if another writer committed first."""
        try:
            session.run(_PATIENCE)
            session.run("commit")
        except QueryError as error:
            if re.search("Transaction conflict|maximum retry count", error.text):
                raise Conflict from None
            if not self._is_committing:
                raise self._not_stored(error) from None
            raise LakeError(
                f"{self._lake.path} did not confirm the commit. It is stored whole or not at all, "
                "and `dataraft history` shows which. Check the catalog's disk and connection."
            ) from None

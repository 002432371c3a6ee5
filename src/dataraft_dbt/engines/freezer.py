"""What `store/sharing.py` asks of an `AtomicEngine`, to store only the rows that changed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from dataraft_dbt.engines.relations import Bookmark, Part, Relation, Snapshot
from dataraft_dbt.engines.sharing_dialect import SharingDialect
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import Field


class Placed(Struct, frozen=True):
    """Rows that read the same each time: `table` follows FROM, and `place` is unique to
    each row.
    """

    table: str
    place: str


class Live(Struct, frozen=True, kw_only=True):
    """A live relation, ready to be compared. One whose rows may vary is read once, into `copy`."""

    relation: Relation
    rows: Placed
    fields: tuple[Field, ...]
    copy: Part | None = None


class Differing(Struct, frozen=True):
    """A scratch table of pairs of rows: a live `place`, a stored `number`, and 1 as `pairs`."""

    table: str
    is_empty: bool


class Freezer(ABC):
    """The open transaction that makes candidates. Each new part is a `new_candidate` in the store.

    Attributes:
        made: The tables that it has made in the store, and not dropped.
        has_ordered_places: Places are integers that rise as a table is scanned, and a range of
            them is quick to read.
        max_parts: How many parts of rows a release may have before reads suffer.
        threads: How many joins one statement can run side by side.
    """

    dialect: SharingDialect
    database: str | None
    store: str
    made: set[str]
    has_ordered_places = False
    max_parts = 8
    threads = 1

    @abstractmethod
    def run(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement in the open transaction, and give its rows."""

    @abstractmethod
    def open(self, relation: Relation) -> Live:
        """Get a live relation ready to be read several times with the same rows."""

    @abstractmethod
    def keep(self, query: str, fields: Sequence[Field] = ()) -> Part:
        """Store a query's rows as a new part.

        Given the query's `fields`, it numbers the rows if it can. If it doesn't, the part's
        `row_column` is None.
        """

    @abstractmethod
    def scratch(self, query: str) -> str:
        """Store a query's rows in a table that lasts until the block ends, and name it."""

    @abstractmethod
    def can_compare(self, live: Live, previous: Snapshot) -> bool:
        """Say whether the snapshot's parts exist, with the live relation's very types and
        collations.
        """

    @abstractmethod
    def is_intact(self, part: Part) -> bool:
        """Say whether a part is unchanged: the database has guarded it, or it still has
        its digest.
        """

    def bookmark(self, live: Live, snapshot: Snapshot) -> Bookmark | None:
        """Give the bookmark, if any, for a snapshot that was just made of a live relation."""
        return None

    def written_since(self, live: Live, previous: Snapshot) -> Placed | None:
        """Give the live rows that may have been written since a snapshot's bookmark.

        Every other live row was in the table then, with the same values. None if that isn't sure.
        """
        return None

    def keeps_exactly(self, query: str, fields: Sequence[Field]) -> bool:
        """Say whether a part that held only the query's rows would give their very values back."""
        return True

    def copy(self, live: Live) -> Part:
        """Copy all of a live relation's rows into a new part."""
        columns = self.dialect.quote_all(field.name for field in live.fields)
        return self.keep(f"select {columns} from {live.rows.table} as t", live.fields)

    def drop(self, part: Part) -> None:
        """Drop a part that this freezer has made."""
        self.run(f"drop table {self.table(part)}")
        self.made.remove(part.table)

    def side_by_side(
        self, live: Placed, stored: Placed, fields: Sequence[Field], removed: str | None, most: int
    ) -> Differing | None:
        """Compare two tables row by row in their stored order, if the engine has a quick way to.

        Gives each pair that differs, lacks a side, or has its stored row in the table `removed`,
        which then has no number. None if over `most` pairs do.
        """
        return None

    def table(self, part: Part) -> str:
        """Give a part's full, quoted name."""
        return self.dialect.quote(self.database, self.store, part.table)


def row_column(fields: Sequence[Field]) -> str:
    """Choose a name that no field has, for the column that numbers a part's rows."""
    return unused_name("_dataraft_row", [field.name for field in fields])

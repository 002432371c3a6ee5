"""The base of engines that commit a whole change in one transaction, and their writer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Literal

from dataraft_dbt.engines.abilities import SharesRows
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.freezer import Freezer
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.relations import Change, Relation, Snapshot, View
from dataraft_dbt.engines.sharing_dialect import SharingDialect
from dataraft_dbt.sql.types import Field

Measuring = Callable[[], tuple[int, str]]


class AtomicEngine(Engine, SharesRows):
    """An engine that commits a whole change, DDL included, in one transaction.

    If its kind lacks `has_primary_keys`, its `Writer` must guard the ledger's keys itself.
    """

    dialect: SharingDialect

    @abstractmethod
    def writer(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation]
    ) -> AbstractContextManager[Writer]:
        """Lock the assets for a block, and give a `Writer`. Too long a wait raises `LakeBusy`.

        Until the block ends, `rows` sees the writer's candidates. Then all that was not committed
        is gone, or after a crash is dropped by the next writer.
        """

    def view_queries(self, snapshot: Snapshot) -> list[str]:
        """Give the one query that a view of this snapshot has."""
        return [Layout(self.dialect, snapshot).select()]

    def mend(self, store: str) -> Collection[str]:
        """Untie what earlier versions stored from users' objects, such as their types.

        Gives the parts that have to be stored again for that, from their `untied` rows.
        """
        return ()

    def untied(self, part: Relation, fields: Sequence[Field]) -> tuple[str, tuple[Field, ...]]:
        """Give a query of a part that `mend` named, in built-in types, and its new fields."""
        raise NotImplementedError


class Writer(ABC):
    """One attempt at a change, on an `AtomicEngine`."""

    def shortage(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> str | None:
        """Say why the server lacks room to publish all these sources at once, if it does.

        Each source comes with the snapshot that it is to be compared with, if there is one.
        """
        return None

    @abstractmethod
    def freezing(self, sources: Sequence[Relation]) -> AbstractContextManager[Freezer]:
        """Give a `Freezer` for a block, which reads the live relations in one consistent state."""

    @abstractmethod
    def load(self, file: PartFile) -> str:
        """Make a candidate's table from a mirror's file, and give its name."""

    @abstractmethod
    def start_measuring(self, table: Relation) -> Measuring:
        """Start computing a candidate's `Engine.measure`, and give a function that waits for it."""

    def prepare(self, source: Relation, snapshot: Snapshot) -> None:  # noqa: B027
        """Make a candidate that has passed quick to read, as by giving it its source's indexes."""

    @abstractmethod
    def commit(self, change: Change, apply: Callable[[], None]) -> None:
        """Call `apply` in one transaction, and commit it. A key that is taken is a `Conflict`.

        `apply` makes the change through the methods below. The change's grants and revocations
        are left to `commit` itself.
        """

    @abstractmethod
    def run(self, statement: str) -> None:
        """Run a statement in the commit's transaction."""

    @abstractmethod
    def create_schema(self, name: str) -> None:
        """Create a schema, unless it exists."""

    @abstractmethod
    def protect(self, table: Relation, events: Sequence[str]) -> None:
        """Have the table refuse an `insert`, `update` or `delete`, as far as the database can."""

    @abstractmethod
    def put_view(self, view: View) -> None:
        """Create or replace a view, with one of its `view_queries`, and set its comments."""

    @abstractmethod
    def drop(self, kind: Literal["table", "view"], relation: Relation) -> None:
        """Drop a table or view if it exists. Raises if a user's object would go with it."""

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
    """Its transactions cover DDL. Unless it `has_primary_keys`, its writer must guard the keys."""

    dialect: SharingDialect

    @abstractmethod
    def writer(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation]
    ) -> AbstractContextManager[Writer]:
        """Wait until no one else writes to these assets, or raise `LakeBusy`.

        Until the block ends, `rows` sees the writer's candidates. Then all that was not committed
        is gone, or after a crash is dropped by the next writer.
        """

    def view_queries(self, snapshot: Snapshot) -> list[str]:
        return [Layout(self.dialect, snapshot).select()]

    def mend(self, store: str) -> Collection[str]:
        """Free what earlier versions stored of any tie to users' objects.

        Gives the parts that have to be stored again for that, from their `untied` rows.
        """
        return ()

    def untied(self, part: Relation, fields: Sequence[Field]) -> tuple[str, tuple[Field, ...]]:
        """A query of all the columns of such a part, and what becomes of its release's fields."""
        raise NotImplementedError


class Writer(ABC):
    """One attempt at a change, on an `AtomicEngine`."""

    def shortage(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> str | None:
        """Why one change can't publish all these, each compared with its snapshot, if any."""
        return None

    @abstractmethod
    def freezing(self, sources: Sequence[Relation]) -> AbstractContextManager[Freezer]:
        """Within the block, the live relations are read in one consistent state."""

    @abstractmethod
    def load(self, file: PartFile) -> str:
        """Make a candidate's table from a mirror's file, and give its name."""

    @abstractmethod
    def start_measuring(self, table: Relation) -> Measuring:
        """What gives `Engine.measure` of a candidate. It is best computed beside the checks."""

    def prepare(self, source: Relation, snapshot: Snapshot) -> None:  # noqa: B027
        """The candidate has passed. Give it what makes it quick to read, such as indexes."""

    @abstractmethod
    def commit(self, change: Change, apply: Callable[[], None]) -> None:
        """Call `apply` in one transaction, and commit it. A key that is taken is a `Conflict`.

        `apply` makes the change through the methods below, all but its access.
        """

    @abstractmethod
    def run(self, statement: str) -> None: ...

    @abstractmethod
    def create_schema(self, name: str) -> None:
        """Unless it exists."""

    @abstractmethod
    def protect(self, table: Relation, events: Sequence[str]) -> None:
        """Have the table refuse an `insert`, `update` or `delete`, as far as the database can."""

    @abstractmethod
    def put_view(self, view: View) -> None:
        """Create or replace it, with one of the engine's `view_queries`, and just its comments."""

    @abstractmethod
    def drop(self, kind: Literal["table", "view"], relation: Relation) -> None:
        """If it exists. Nothing of a user's may go with it."""

"""What only some engines can do. An engine inherits those of these classes that it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from dataraft_dbt.engines.fingerprint import Fingerprint
from dataraft_dbt.engines.location import Location
from dataraft_dbt.engines.relations import Relation, Snapshot
from dataraft_dbt.sql.types import Field


class SharesRows(ABC):
    """A release stores only the rows that the one before lacks. Every `AtomicEngine` does this."""

    @abstractmethod
    def fingerprint(self) -> Fingerprint | None:
        """Describe all that decides a check's result, besides its SQL and the row.

        None means that there is no telling, as when a user has defined an operator. No check is
        then carried over from one release to the next.
        """

    @abstractmethod
    def view_queries(self, snapshot: Snapshot) -> list[str]:
        """List each query that this engine may have given to a view of the snapshot."""

    def has_true_copy(self, snapshot: Snapshot) -> bool:
        """Say False only if the engine keeps a copy of the snapshot for readers, and it differs."""
        return True


class TracksDependents(ABC):
    """The database knows which of a view's columns users' objects read, and protects them."""

    @abstractmethod
    def misfits(self, view: Relation, store: str, fields: Sequence[Field]) -> list[str]:
        """Give a phrase for each object that would keep the view from getting these columns."""


class LocalDatabase(ABC):
    """The database runs inside this process, on files.

    Attributes:
        folders: The folders on this machine in which it keeps rows, besides its own file.
    """

    folders: Sequence[Path] = ()

    @classmethod
    @abstractmethod
    def create(cls, location: Location) -> None:
        """Make an empty database where `LakeMissing` said that there is none."""

    @abstractmethod
    def attach(self, location: Location) -> AbstractContextManager[Location]:
        """Attach another lake to this connection for a block, and give what opens it there."""

    @abstractmethod
    def as_frozen(self, relation: Relation) -> str:
        """Give what follows FROM to read a live relation with the values that a copy would have."""

    @abstractmethod
    def collations(self, sql: str) -> dict[str, str]:
        """Give the collation of each column of the query that has one, which its type omits."""


class Compacts(ABC):
    """The database keeps dropped rows in files that we can rewrite."""

    @classmethod
    @abstractmethod
    def compact(cls, location: Location, timeout: float) -> tuple[int, int]:
        """Rewrite the files that still hold dropped rows, and give their bytes before and after."""


class ComparesQueries(ABC):
    """The database can say whether a materialized view has a given query."""

    @abstractmethod
    def has_query(self, view: Relation, sql: str) -> bool | None:
        """Say whether the materialized view has this query, or give None if there is no telling."""


class ProvesKeys(ABC):
    """The database has a quicker way than grouping to show that some keys are unique."""

    @abstractmethod
    def proves_unique(self, table: str, key: Sequence[Field]) -> bool:
        """Say True if no key of the table repeats. False means only that there's no telling."""

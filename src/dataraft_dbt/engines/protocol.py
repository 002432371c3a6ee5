"""What the rest of the library asks of a database."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataraft_dbt.engines.dialect import Dialect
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
from dataraft_dbt.errors import LakeError, PublicationRefused
from dataraft_dbt.sql.text import quote, quote_all
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow


class Conflict(LakeError):
    """Another writer committed first, and nothing of ours was stored."""


class ConnectionClosed(LakeError):
    """The caller has closed the connection that they gave us."""


class QueryError(LakeError):
    """The engine rejected a statement.

    The engine's own `text` can quote data, so the message repeats it only where the engine
    knows that it doesn't.
    """

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class Transaction(ABC):
    """One attempt to change the lake. Whatever it did not commit is discarded when it ends."""

    problems: Sequence[str] = ()
    """What failed after the commit, which stands."""

    def resume(self, entries: Table, heads: Mapping[str, int]) -> None:  # noqa: B027
        """Called first, with each asset's last `seq`: finish what earlier commits left undone."""

    @abstractmethod
    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Candidate]:
        """Copy live relations from one consistent state. Each may share parts with a snapshot."""

    @abstractmethod
    def seal(self, candidate: Candidate) -> Snapshot:
        """The parts that the candidate will have once it is kept, with their digests."""

    @abstractmethod
    def commit(self, change: Change) -> None:
        """Apply all of the change, or none of it and raise; `Conflict` if a key was taken."""


class Engine(ABC):
    """An open database. Its queries run in UTC, and one that fails spoils no later one.

    Attributes:
        database: The name of the lake's database or catalog.
        label: Names the lake in messages, with no secret in it.
        address: Opens the lake again once this connection is gone; None if nothing can.
        is_ours: We opened the connection, rather than borrowed it.
        has_views: False for a mirror, which has only the ledger and the parts.
    """

    dialect: Dialect
    database: str
    label: str
    address: Any
    is_ours: bool
    has_views = True

    @abstractmethod
    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query with a small result. Raises `QueryError`."""

    @abstractmethod
    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        """Stream a query's result, in Arrow types that lose nothing."""

    @abstractmethod
    def describe(self, sql: str) -> tuple[Field, ...]:
        """The columns of a query, without running it."""

    @abstractmethod
    def exists(self, relation: Relation) -> bool: ...

    @abstractmethod
    def names(self, schema: str) -> set[str]:
        """The tables and views of one of the lake's schemas."""

    @abstractmethod
    def locate(self, built: Relation) -> Relation:
        """Where a relation that dbt built is on this connection. Raises `PublicationRefused`."""

    @abstractmethod
    def foreign(self, relations: Sequence[Relation], store: str) -> list[Relation]:
        """Those of the relations that exist and are not views over `store`."""

    @abstractmethod
    def shows(self, view: View) -> bool:
        """Whether the view exists and is defined as we would define it."""

    @abstractmethod
    def measure_part(self, store: str, part: Part) -> tuple[int, str]:
        """A part's rows and digest, computed afresh."""

    @abstractmethod
    def transaction(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation] = ()
    ) -> AbstractContextManager[Transaction]:
        """Begin a change to `assets`. Until it ends, `rows` sees its candidates."""

    @abstractmethod
    def close(self) -> None:
        """Close what we opened. A caller's connection stays open, and as it was."""

    def reach_sources(  # noqa: B027
        self,
        project_dir: Path | None,
        profile: Mapping[str, Any] | None = None,
        hooks: Sequence[str] = (),
    ) -> None:
        """Learn what dbt's session had: its folder, its profile and its `on-run-start` SQL.

        `profile` counts only if the lake wasn't opened by one.
        """

    def as_dbt(self, sql: str) -> AbstractContextManager[None]:
        """Meanwhile `rows` and `describe` use a session like dbt's, fit to run `sql`."""
        return nullcontext()

    def as_built(self, relation: Relation, copy: str) -> str:
        """What that session puts after FROM for a copy's rows, in the types that dbt built."""
        return copy

    def as_it_reads(self, relation: Relation) -> str:
        """What to put after FROM to check a live relation, with the values that a freeze gives."""
        return self.qualified(relation)

    def namesake(self, profile: Mapping[str, Any]) -> str | None:
        """Another database of this one's name, if a dbt profile's settings clearly lead to one."""
        return None

    def object_name(self, name: str) -> str:
        """`name` as the engine can store it for a schema or view, with no two made the same."""
        return name

    def unfinished(self, store: str, entries: Table) -> Collection[Relation]:
        """The parts and views that a writer is in the middle of, where a commit has steps."""
        return ()

    def proves_unique(self, table: str, key: Sequence[Field]) -> bool:
        """True if a shortcut shows that no key repeats. False only means that it can't tell."""
        return False

    def qualified(self, relation: Relation) -> str:
        return quote(relation.database or self.database, relation.schema, relation.name)

    def fields(self, relation: Relation) -> tuple[Field, ...]:
        return self.describe(f"select * from {self.qualified(relation)}")

    def readable(self, view: View) -> str:
        """What to put after FROM to read a release: its parts, which outlast its view."""
        return f"({select_snapshot(view.snapshot, self.database)})"


def select_snapshot(snapshot: Snapshot, database: str | None) -> str:
    columns = quote_all(field.name for field in snapshot.fields)
    return " union all ".join(
        f"select {columns} from {from_slice(piece, database, snapshot.store)}"
        for piece in snapshot.slices
    )


def from_slice(piece: Slice, database: str | None, store: str) -> str:
    table = quote(database, store, piece.part.table)
    if not piece.is_cut:
        return table
    return f"{table} where {quote(piece.part.row_column)} <= {piece.rows}"


def built_elsewhere(built: Relation, engine: Engine) -> PublicationRefused:
    return PublicationRefused(
        "other_database",
        f"dbt built {built} in the database {built.database!r}, but the lake is "
        f"{engine.database!r} ({engine.label}). Publish into the database that this build wrote "
        "to, or build again with the target for this lake.",
    )


def unreadable(relation: Relation, error: QueryError) -> LakeError:
    is_full = re.search(r"(?i)no space|disk (is )?full|out of memory", error.text)
    advice = "the lake has room" if is_full else f"`select * from {relation}` works"
    return LakeError(
        f"Can't copy {relation}: {str(error).rstrip('.')}. Nothing was published. Make sure that "
        f"{advice}, then try again."
    )

"""What engines store, and the changes that they are asked to commit."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import Struct

from dataraft_dbt.sql.text import Cell
from dataraft_dbt.sql.types import Field


class Relation(Struct, frozen=True):
    """A table or view. `database` is None for the lake's own, whatever that is called today."""

    schema: str
    name: str
    database: str | None = None

    def __str__(self) -> str:
        return ".".join(filter(None, [self.database, self.schema, self.name]))


class Part(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An immutable table in the store. Releases of one asset may share it.

    Attributes:
        digest: `<method>:<hex>`.
        row_column: A column of ours that numbers the rows from 1, if the engine shares prefixes.
    """

    table: str
    rows: int
    digest: str
    row_column: str | None = None


class Slice(Struct, frozen=True):
    """The first `rows` rows of a part."""

    part: Part
    rows: int

    @property
    def is_cut(self) -> bool:
        return self.rows != self.part.rows


class Snapshot(Struct, frozen=True, kw_only=True):
    """The rows of a release: its slices, one after another, from the schema `store`."""

    store: str
    fields: tuple[Field, ...]
    slices: tuple[Slice, ...]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.slices)

    @property
    def digest(self) -> str:
        pieces = " ".join(f"{piece.part.digest} {piece.rows}" for piece in self.slices)
        return "sha256:" + hashlib.sha256(pieces.encode()).hexdigest()


class View(Struct, frozen=True):
    relation: Relation
    snapshot: Snapshot


class Candidate(Struct, frozen=True, kw_only=True):
    """A frozen copy that has yet to pass. `sql` can follow FROM, and takes an alias."""

    id: str
    sql: str
    fields: tuple[Field, ...]
    rows: int


class Table(Struct, frozen=True, kw_only=True):
    """One of the ledger's tables. Types are `varchar`, `bigint`, `date` and `timestamp`.

    Attributes:
        key: Unique columns. A commit that would repeat a key is a `Conflict`.
        is_history: Rows are only ever added, and consumers may read them.
    """

    relation: Relation
    columns: tuple[Field, ...]
    key: tuple[str, ...] = ()
    is_history: bool = True


class Change(Struct, frozen=True, kw_only=True):
    """All that one commit does. The keys of the inserted rows are its precondition.

    Attributes:
        create: Tables to create first, for a lake that has no ledger yet.
        delete: For a table, a column and those of its values whose rows go.
        keep: Sealed candidates that become parts. All others are discarded.
        stable: The stable view of each asset that gets an entry, with its last entry's `seq`.
        grants: Roles that may read the views and the history tables.
    """

    create: Sequence[Table] = ()
    insert: Mapping[Table, Sequence[tuple[Cell, ...]]] = {}
    delete: Mapping[Table, tuple[str, Sequence[str]]] = {}
    keep: Sequence[Candidate] = ()
    views: Sequence[View] = ()
    drop_views: Sequence[Relation] = ()
    drop_parts: Sequence[Relation] = ()
    stable: Mapping[Relation, int] = {}
    grants: Sequence[str] = ()

"""The tables and views of a lake, and a change to them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

from msgspec import Struct

from dataraft_dbt.sql.text import Row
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
        digest: `<method>:<hex>`; empty while the table is still a candidate's.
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
    def new_part(self) -> Part | None:
        """Of a candidate: the table that was copied for it, unless older parts hold every row."""
        last = self.slices[-1].part
        return None if last.digest else last

    @property
    def digest(self) -> str:
        pieces = " ".join(f"{piece.part.digest} {piece.rows}" for piece in self.slices)
        return "sha256:" + hashlib.sha256(pieces.encode()).hexdigest()


class View(Struct, frozen=True):
    relation: Relation
    snapshot: Snapshot


def copied(store: str, table: str, fields: Iterable[Field], rows: int) -> Snapshot:
    """A candidate's rows, all in one new table."""
    part = Part(table=table, rows=rows, digest="")
    return Snapshot(store=store, fields=tuple(fields), slices=(Slice(part, rows),))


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


class Deletion(Struct, frozen=True):
    """The rows of a table that have one of the values in a column."""

    table: Relation
    column: str
    values: tuple[str, ...]


class Change(Struct, kw_only=True):
    """All that one commit does. The keys of the inserted rows are its precondition.

    Attributes:
        create: Tables to create first, for a lake that has no ledger yet.
        keep: The candidates' tables that become parts. All others are discarded.
        stable: The stable view of each asset that gets an entry, with its last entry's `seq`.
        grants: Roles that may read the views and the history tables.
    """

    create: list[Table] = []
    insert: dict[Table, list[Row]] = {}
    delete: list[Deletion] = []
    keep: list[str] = []
    views: list[View] = []
    drop_views: list[Relation] = []
    drop_parts: list[Relation] = []
    stable: dict[Relation, int] = {}
    grants: Sequence[str] = ()

    @property
    def schemas(self) -> list[str]:
        """Those in which it creates something."""
        made: list[Table | View] = [*self.create, *self.views]
        return sorted({one.relation.schema for one in made})

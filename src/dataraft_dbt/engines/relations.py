"""The tables and views of a lake, and a change to them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.sql.text import Row
from dataraft_dbt.sql.types import Field

UNMEASURED = "none"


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
        digest: `<method>:<hex>`; empty while the table is still a candidate's, and
            `UNMEASURED` if that was kept without passing.
        row_column: A column of ours that numbers the rows from 1, if the engine shares rows.
        gaps: How many numbers it lacks, as its rows kept those of an older part or a live table.
    """

    table: str
    rows: int
    digest: str
    row_column: str | None = None
    gaps: int = 0

    @property
    def is_measured(self) -> bool:
        """Whether the part has a real digest. A blocked candidate's parts have none."""
        return self.digest != UNMEASURED


class Slice(Struct, frozen=True, omit_defaults=True):
    """What a release has of a part: the rows numbered up to `rows`, less `removed` of them.

    The part's gaps count among the `removed`, though no table marks them.
    """

    part: Part
    rows: int
    removed: int = 0

    @property
    def is_cut(self) -> bool:
        """Whether the slice has only the first of the part's row numbers."""
        return self.rows != self.part.rows + self.part.gaps

    @property
    def shown(self) -> int:
        """How many rows the release gets from this slice."""
        return self.rows - self.removed


class Bookmark(Struct, frozen=True):
    """A point in the history of a live table, from which its engine can tell what was written.

    Attributes:
        identity: Changes with whatever makes `position` mean something else.
    """

    identity: str
    position: int


class Snapshot(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The rows of a release, in the schema `store`. `layout.py` says how they are read.

    Attributes:
        removed: Marks the rows of the slices that the release lacks.
        constants: One row, whose `constant_columns` stand in for those of every row.
        bookmark: When the live table had these very rows. Reading them doesn't need it.
    """

    store: str
    fields: tuple[Field, ...]
    slices: tuple[Slice, ...]
    removed: Part | None = None
    constants: Part | None = None
    constant_columns: tuple[str, ...] = ()
    bookmark: Bookmark | None = None

    @property
    def rows(self) -> int:
        return sum(piece.shown for piece in self.slices)

    @property
    def side_parts(self) -> list[Part]:
        """The parts that hold the removed rows' numbers and the constants, where there are any."""
        return [part for part in (self.removed, self.constants) if part]

    @property
    def parts(self) -> list[Part]:
        """Every part that the snapshot is read from."""
        return [*(piece.part for piece in self.slices), *self.side_parts]

    @property
    def new_parts(self) -> list[Part]:
        """The parts that were written for this candidate, and have no digest yet."""
        return [part for part in self.parts if not part.digest]

    @property
    def digest(self) -> str:
        """The release's digest, computed from its parts' digests and its slices' sizes."""
        pieces = [f"{piece.part.digest} {piece.rows}" for piece in self.slices]
        pieces += [part.digest for part in self.side_parts]
        return "sha256:" + hashlib.sha256(" ".join(pieces).encode()).hexdigest()

    def fields_of(self, part: Part) -> tuple[Field, ...]:
        """Give the columns of one of the snapshot's parts, without its `row_column`."""
        if part == self.removed:
            return Field("word", "bigint"), Field("bits", "bigint")
        if part == self.constants:
            return tuple(field for field in self.fields if field.name in self.constant_columns)
        return self.fields

    def with_parts(self, change: Callable[[Part], Part]) -> Snapshot:
        """Give the snapshot with each of its parts replaced by what `change` makes of it."""
        return replace(
            self,
            slices=tuple(replace(piece, part=change(piece.part)) for piece in self.slices),
            removed=self.removed and change(self.removed),
            constants=self.constants and change(self.constants),
        )


class Comments(Struct, frozen=True, omit_defaults=True):
    """What a view says of itself, and of each column that has a description."""

    text: str = ""
    columns: tuple[tuple[str, str], ...] = ()

    @property
    def by_column(self) -> dict[str, str]:
        """Each comment by its column's name, with the view's own under ""."""
        return dict([("", self.text), *self.columns] if self.text else self.columns)


class View(Struct, frozen=True):
    """A view of ours: its name, the rows that it shows, and its comments."""

    relation: Relation
    snapshot: Snapshot
    comments: Comments = Comments()


def copied(store: str, fields: Iterable[Field], part: Part) -> Snapshot:
    """Give the snapshot of a candidate whose rows are all in one new part."""
    whole = Slice(part, part.rows + part.gaps, part.gaps)
    return Snapshot(store=store, fields=tuple(fields), slices=(whole,))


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


class Privilege(Struct, frozen=True):
    """A role's right to read a relation, whose `kind` is `table` or `view`."""

    kind: str
    relation: Relation
    role: str


class Access(Struct, kw_only=True):
    """Changes to who may read what. A relation that is gone is passed over.

    Attributes:
        views: Views that filter the ledger, to create or replace first, with their queries. No
            condition of a reader's may see the rows that they leave out.
        last: Relations whose grants tell the next writer that nothing is left to mend.
    """

    views: dict[Relation, str] = {}
    revoke: list[Privilege] = []
    grant: list[Privilege] = []
    last: tuple[Relation, ...] = ()

    def in_turns(self) -> list[Access]:
        """Split the privileges for a database where a writer may die halfway through them."""

        def turn(last: Relation | None) -> Access:
            def is_due(one: Privilege) -> bool:
                return one.relation == last if last else one.relation not in self.last

            return Access(
                revoke=[*filter(is_due, self.revoke)], grant=[*filter(is_due, self.grant)]
            )

        return [*filter(None, map(turn, (None, *self.last)))]

    def __bool__(self) -> bool:
        return bool(self.views or self.revoke or self.grant)


class Place(Struct, frozen=True):
    """An asset's last entry in a change. `asset` is spelled as the engine spells our names."""

    asset: str
    seq: int


class Change(Struct, kw_only=True):
    """All that one commit does. The keys of the inserted rows are its precondition.

    Attributes:
        create: Tables to create first, for a lake that has no ledger yet.
        create_views: Views over those tables that the lake lacks. Their queries name no database.
        keep: The candidates' tables that become parts. All others are discarded.
        renamed: For those that aren't to get their `part_name`, the name.
        stable: The stable view of each asset that gets an entry, with the place of its last.
        set_aside: For each stable view that replaces a user's table, the name that the table gets.
        moved: For each stable view that has a new name, the old one. That is among `drop_views`.
        access: For the ledger, and for the views and parts that exist already.
        new_access: For the `views` and their parts.
    """

    create: list[Table] = []
    create_views: dict[Relation, str] = {}
    insert: dict[Table, list[Row]] = {}
    delete: list[Deletion] = []
    keep: list[str] = []
    renamed: dict[str, str] = {}
    views: list[View] = []
    drop_views: list[Relation] = []
    drop_parts: list[Relation] = []
    stable: dict[Relation, Place] = {}
    set_aside: dict[Relation, Relation] = {}
    moved: dict[Relation, Relation] = {}
    access: Access = msgspec.field(default_factory=Access)
    new_access: Access = msgspec.field(default_factory=Access)

    @property
    def schemas(self) -> list[str]:
        """The schemas in which the change creates a table or a view."""
        made: list[Table | View] = [*self.create, *self.views]
        return sorted({one.relation.schema for one in made})

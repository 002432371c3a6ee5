"""One attempt to change the lake, whichever way the engine commits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.atomic import Measuring
from dataraft_dbt.engines.digesting import Digesting
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.names import part_name
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.relations import (
    UNMEASURED,
    Change,
    Deletion,
    Part,
    Relation,
    Snapshot,
    Table,
)
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import Row
from dataraft_dbt.sql.types import Field


class Candidate(Struct, frozen=True):
    """A frozen copy that has yet to pass.

    Attributes:
        sql: Can follow FROM, and takes an alias.
        new_rows: Likewise, for the rows that were copied for it; None if there are none.
            Their constant columns may hold older values.
        shared: How many of its rows are the very rows of the release before.
        notes: What its release is to say of how it was copied.
        digesting: Its digest, if that is left for the scan of its checks to compute.
    """

    source: Relation
    snapshot: Snapshot
    sql: str
    new_rows: str | None
    shared: int
    notes: tuple[str, ...] = ()
    digesting: Digesting | None = None

    def as_kept(self) -> Snapshot:
        """Give the snapshot under which a blocked candidate is kept. Its new parts
        aren't hashed.
        """
        return self.snapshot.with_parts(lambda p: p if p.digest else sealed(p, p.rows, UNMEASURED))


class Rewrite(Struct, frozen=True):
    """A part that is to be made from a query of stored rows, which reads the `old` parts.

    Given the query's `fields`, its rows are numbered anew. Otherwise they keep their numbers.
    """

    query: str
    old: tuple[Part, ...]
    fields: tuple[Field, ...] = ()


class Committer(ABC):
    """Makes candidates and commits one change. What it didn't commit is gone when its block ends.

    Attributes:
        problems: What failed after the commit, which stands.
        at_commit_point: Called just before the step that decides a race, for `doctor` to stage one.
        can_rename: It takes a change's `renamed`. Where two writers' parts can be in the store
            at once, each needs a name of its own.
    """

    can_rename = False

    def __init__(self, engine: Engine, store: str) -> None:
        self._dialect, self._database, self._store = engine.dialect, engine.database, store
        self._measuring: dict[str, Measuring] = {}
        self.problems: list[str] = []
        self.at_commit_point: Callable[[], object] = lambda: None

    def resume(self, entries: Table, heads: Mapping[str, int]) -> None:  # noqa: B027
        """Finish what earlier commits left undone. It is called first, with each asset's last
        `seq`.
        """

    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Candidate]:
        """Copy live relations from one consistent state.

        Each comes with the earlier snapshot, if any, whose parts it may share.
        """
        candidates = []
        for (source, _), snapshot in zip(sources, self._copy(sources), strict=True):
            for part in snapshot.new_parts:
                table = Relation(self._store, part.table)
                self._measuring[part.table] = self._start_measuring(table)
            *earlier, last = snapshot.slices
            new_rows = None if last.part.digest else self._rows_of(snapshot, last.part)
            whole = Layout(self._dialect, snapshot, self._database).readable()
            sql = new_rows if new_rows and not earlier else whole
            shared = sum(piece.shown for piece in snapshot.slices if piece.part.digest)
            candidates.append(Candidate(source, snapshot, sql, new_rows, shared))
        return candidates

    def load(self, file: PartFile) -> tuple[str, Measuring]:
        """Load a mirror's file into a candidate's table, and give its name and its `Measuring`."""
        table = self._load(file)
        return table, self._start_measuring(Relation(self._store, table))

    def stored_once(self, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        """Have each candidate that has passed use the earlier release's parts, if they are equal.

        This is for engines on which only the digest shows that. The others share as they freeze.
        """
        return candidates

    def seal(self, candidate: Candidate) -> Snapshot:
        """Give the snapshot that a candidate will have once it is kept, with its parts' digests."""
        return candidate.snapshot.with_parts(
            lambda part: part if part.digest else sealed(part, *self._measuring[part.table]())
        )

    def rewrite(self, rewrites: Sequence[Rewrite]) -> list[tuple[Part, Part]]:
        """Write each rewrite's table, and describe it as a candidate and as the part it becomes."""
        made = self._rewrite(rewrites)
        measuring = [self._start_measuring(Relation(self._store, part.table)) for part in made]
        return [(p, sealed(p, *measure())) for p, measure in zip(made, measuring, strict=True)]

    def _rows_of(self, snapshot: Snapshot, part: Part) -> str:
        """Give what follows FROM to read one part, without the column that numbers its rows."""
        table = self._dialect.quote(self._database, self._store, part.table)
        columns = self._dialect.quote_all(field.name for field in snapshot.fields)
        return f"(select {columns} from {table})" if part.row_column else table

    @abstractmethod
    def commit(self, change: Change) -> None:
        """Apply all of the change, or none of it and raise; `Conflict` if a key was taken."""

    @abstractmethod
    def _copy(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Snapshot]:
        """Copy the live relations into candidates' tables, and give their snapshots."""

    @abstractmethod
    def _load(self, file: PartFile) -> str:
        """Load a mirror's file into a candidate's table, and give the table's name."""

    @abstractmethod
    def _rewrite(self, rewrites: Sequence[Rewrite]) -> list[Part]:
        """Write the rewrites' tables. Raises `altered` for an old part that has lost its digest."""

    @abstractmethod
    def _start_measuring(self, table: Relation) -> Measuring:
        """Start computing a table's rows and digest, and give a function that waits for them."""


def sealed(candidate: Part, rows: int, digest: str) -> Part:
    """Give the part that a candidate's table becomes when it is kept."""
    return replace(candidate, table=part_name(candidate.table), rows=rows, digest=digest)


def altered(part: Part) -> LakeError:
    """Word the error for a part that was changed, which a rewrite would hide."""
    return LakeError(
        f"{part.table} has been changed since it was published, so nothing was erased. Run "
        "`dataraft verify`, prune the releases that it names, and try again."
    )


def keeping(engine: Engine, store: str, candidate: str, name: str) -> str:
    """Give the statement that renames a candidate's table to its name as a part."""
    table = engine.qualified(Relation(store, candidate))
    return f"alter table {table} rename to {engine.dialect.quote(name)}"


def inserting(engine: Engine, table: Table, rows: Sequence[Row]) -> str:
    """Give the statement that inserts rows into one of the ledger's tables."""
    return f"insert into {engine.qualified(table.relation)} {engine.dialect.values(rows)}"


def deleting(engine: Engine, rows: Deletion) -> str:
    """Give the statement that carries out a `Deletion`."""
    condition = engine.dialect.for_ledger.is_in(rows.column, rows.values)
    return f"delete from {engine.qualified(rows.table)} where {condition}"

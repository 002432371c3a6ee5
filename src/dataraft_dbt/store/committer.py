"""One attempt to change the lake, whichever way the engine commits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.names import part_name
from dataraft_dbt.engines.relations import Change, Deletion, Relation, Slice, Snapshot, Table
from dataraft_dbt.engines.writing import Measuring
from dataraft_dbt.sql.text import Row


class Candidate(Struct, frozen=True):
    """A frozen copy that has yet to pass. `sql` can follow FROM, and takes an alias."""

    snapshot: Snapshot
    sql: str


class Committer(ABC):
    """Whatever it did not commit is discarded when its block ends.

    Attributes:
        problems: What failed after the commit, which stands.
    """

    def __init__(self, engine: Engine, store: str) -> None:
        self._dialect, self._database, self._store = engine.dialect, engine.database, store
        self._measuring: dict[str, Measuring] = {}
        self.problems: list[str] = []

    def resume(self, entries: Table, heads: Mapping[str, int]) -> None:  # noqa: B027
        """Called first, with each asset's last `seq`: finish what earlier commits left undone."""

    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Candidate]:
        """Copy live relations from one consistent state. Each may share parts with a snapshot."""
        candidates = []
        for snapshot in self._copy(sources):
            if new := snapshot.new_part:
                self._measuring[new.table] = self._start_measuring(Relation(self._store, new.table))
            sql = f"({self._dialect.select(snapshot, self._database)})"
            if new and new.row_column is None:  # the table is the rows, no more and no fewer
                sql = self._dialect.quote(self._database, self._store, new.table)
            candidates.append(Candidate(snapshot, sql))
        return candidates

    def seal(self, candidate: Candidate) -> Snapshot:
        """The parts that the candidate will have once it is kept, with their digests."""
        snapshot, new = candidate.snapshot, candidate.snapshot.new_part
        if new is None:
            return snapshot
        rows, digest = self._measuring[new.table]()
        part = replace(new, table=part_name(new.table), rows=rows, digest=digest)
        return replace(snapshot, slices=(*snapshot.slices[:-1], Slice(part, rows)))

    @abstractmethod
    def commit(self, change: Change) -> None:
        """Apply all of the change, or none of it and raise; `Conflict` if a key was taken."""

    @abstractmethod
    def _copy(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Snapshot]: ...

    @abstractmethod
    def _start_measuring(self, table: Relation) -> Measuring: ...


def keeping(engine: Engine, store: str, candidate: str) -> str:
    """The statement that makes a candidate's table a part."""
    table = engine.qualified(Relation(store, candidate))
    return f"alter table {table} rename to {engine.dialect.quote(part_name(candidate))}"


def inserting(engine: Engine, table: Table, rows: Sequence[Row]) -> str:
    return f"insert into {engine.qualified(table.relation)} {engine.dialect.values(rows)}"


def deleting(engine: Engine, rows: Deletion) -> str:
    condition = engine.dialect.is_in(rows.column, rows.values)
    return f"delete from {engine.qualified(rows.table)} where {condition}"

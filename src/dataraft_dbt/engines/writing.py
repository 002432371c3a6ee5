"""The two kinds of engine that can take a change. The committers in `store/` do the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from secrets import token_hex
from typing import Literal, TypeVar

from msgspec.structs import replace

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.freezer import Freezer
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.relations import Access, Change, Relation, Snapshot, Table, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import Row
from dataraft_dbt.sql.types import Field

T = TypeVar("T")
R = TypeVar("R")
Measuring = Callable[[], tuple[int, str]]
MAX_TEXT = 800_000  # of the million characters that a statement may have


class AtomicEngine(Engine):
    """Its transactions cover DDL. Unless it `has_primary_keys`, its writer must guard the keys."""

    has_primary_keys = True

    @abstractmethod
    def writer(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation]
    ) -> AbstractContextManager[Writer]:
        """Wait until no one else writes to these assets, or raise `LakeBusy`.

        Until the block ends, `rows` sees the writer's candidates. Then all that was not committed
        is gone, or after a crash is dropped by the next writer.
        """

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


class StagedEngine(Engine):
    """Each statement stands alone, and one of them is the commit point.

    `rows` also runs statements, from several threads. It raises `NotFound` for a missing relation,
    and `NoAnswer` if the outcome is unknown. The database must replace a view in one step, refuse
    a view over a missing relation, and refuse to rename onto a name that is taken. Each release is
    one whole table. Our names in the store are folded by `Dialect.object_name`.
    """

    statements_at_once = 4

    @abstractmethod
    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        """Copy live relations from one moment. `Conflict` if one was rebuilt meanwhile."""

    @abstractmethod
    def load(self, table: Relation, file: PartFile) -> None:
        """Make a table from a mirror's file."""

    @abstractmethod
    def insert_once(self, table: Table, query: str, rows: Sequence[Row]) -> None:
        """The commit point: insert all the rows, which `query` gives, or raise if a key is taken.

        Of any calls that share a key, even at the same instant, at most one may succeed.
        """

    @abstractmethod
    def recently_mentioned(self, tokens: Collection[str], seconds: int) -> set[str]:
        """The tokens in the text of a statement that is running, or ended within `seconds`."""

    def notes_on_copy(self, source: Relation) -> tuple[str, ...]:
        """What a reader should know of how the last `freeze` copied one of its sources."""
        return ()

    def require_fit(self, table: Table) -> None:
        """Raise if a setting of the table would keep `insert_once` from its promise."""

    def comment_on(self, view: Relation) -> str | None:
        """Required if `Dialect.commenting` gives any statements."""
        raise NotImplementedError

    def fused(self, statements: Sequence[str]) -> str | None:
        """One statement that runs these in turn until one fails, if that is any quicker."""
        return None

    def keeping(self, candidate: Relation, part: Relation, *, is_release: bool) -> list[str]:
        """The statements that make a candidate's table a part."""
        return [f"alter table {self.qualified(candidate)} rename to {self.qualified(part)}"]

    def prepare_replacing(self, views: Mapping[Relation, Relation]) -> None:
        """Each view is to read another relation. Raise if that would drop a policy of its own."""

    def view_heading(
        self, view: Relation, columns: Sequence[str], comments: Mapping[str, str], *, replaces: bool
    ) -> str:
        """The statement that makes a view, up to AS. It keeps what `prepare_replacing` found."""
        rest = self.dialect.view_heading(self.qualified(view), columns, comments, replaces=replaces)
        return f"create {'or replace ' if replaces else ''}view {rest}"

    def admit_readers(self, change: Change) -> None:
        """Before the commit: make the change's `access`, and raise if its `new_access` would fail.

        Required if the engine has `grants`, as is `granting`.
        """
        raise NotImplementedError

    def granting(self, access: Access) -> list[str]:
        """The statements that make the revocations and grants, in any order."""
        raise NotImplementedError

    def append_once(self, table: Table, rows: Sequence[Row]) -> None:
        """`insert_once`. Rows that don't fit in a statement wait in a table of their own."""
        query = self.typed_rows(table, rows)
        if len(query.encode()) <= MAX_TEXT:
            self.insert_once(table, query, rows)
            return
        waiting = self.dialect.object_name(f"arriving_{token_hex(8)}")
        arriving = replace(table, relation=replace(table.relation, name=waiting))
        name = self.qualified(arriving.relation)
        try:
            self.create_table(arriving)
            for piece in in_pieces(f"({self.dialect.literals(row)})" for row in rows):
                self.rows(f"insert into {name} values {piece}")
            self.insert_once(table, f"select * from {name}", rows)
        finally:
            with suppress(LakeError):
                self.rows(f"drop table if exists {name}")

    def create_schemas(self, names: Sequence[str]) -> None:
        """Those that don't exist."""
        for name in names:
            self.create_schema(name)

    def create_schema(self, name: str) -> None:
        """Unless it exists."""
        dialect = self.dialect
        try:
            self.rows(f"create schema if not exists {dialect.quote(self.database, name)}")
        except QueryError:
            # It takes the right to create one even if it exists, and a race has a loser.
            listing = f"{dialect.quote(self.database)}.information_schema.schemata"
            if (name,) not in self.rows(f"select schema_name from {listing}"):
                raise

    def create_like(self, table: Relation, query: str, like: Relation) -> None:
        """A table of a query's rows, laid out as another table is."""
        self.rows(f"create table {self.qualified(table)} as {query}")

    def create_table(self, table: Table, rows: Sequence[Row] = ()) -> None:
        """With its first rows, in one step. Of racing writers, one makes it."""
        select = self.typed_rows(table, rows or [(None,) * len(table.columns)])
        select += "" if rows else " limit 0"
        self._create("table if not exists", table.relation, select)

    def create_view(self, view: Relation, select: str) -> None:
        """Unless it exists."""
        self._create("view", view, select)

    def _create(self, kind: str, relation: Relation, select: str) -> None:
        try:
            self.rows(f"create {kind} {self.qualified(relation)} as {select}")
        except QueryError:
            if not self.exists(relation):
                raise

    def typed_rows(self, table: Table, rows: Sequence[Row]) -> str:
        """A query of the rows, under the table's column names and types."""
        dialect = self.dialect.for_ledger
        names = [dialect.quote(column.name) for column in table.columns]
        types = [dialect.type_name(column.data_type) for column in table.columns]
        casts = (
            f"cast({name} as {kind}) as {name}" for name, kind in zip(names, types, strict=True)
        )
        return f"select {', '.join(casts)} from ({dialect.values(rows)}) as v({', '.join(names)})"

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Statements mostly wait for the server, so independent ones run side by side."""
        listed = list(items)
        if len(listed) < 2:
            return list(map(work, listed))
        with ThreadPoolExecutor(self.statements_at_once) as pool:
            return list(pool.map(work, listed))


def in_pieces(texts: Iterable[str]) -> Iterator[str]:
    """Lists of them, each short enough for a statement."""
    piece: list[str] = []
    size = 0
    for text in texts:
        length = len(text.encode("utf-16-le")) // 2 + text.count("'") + 1  # as Java counts it
        if piece and size + length > MAX_TEXT:
            yield ",".join(piece)
            piece, size = [], 0
        piece.append(text)
        size += length
    if piece:
        yield ",".join(piece)

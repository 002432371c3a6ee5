"""The base of engines that have no transaction around DDL, and so commit in stages."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress
from secrets import token_hex
from typing import TypeVar, final

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import NotFound, QueryError
from dataraft_dbt.engines.grants import StagedGrants
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.relations import Relation, Snapshot, Table
from dataraft_dbt.engines.workers import side_by_side
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import Row
from dataraft_dbt.sql.types import Field

T = TypeVar("T")
R = TypeVar("R")
MAX_TEXT = 800_000  # of the million characters that a statement may have

Action = str | Callable[[], object]
"""A statement, or a function where no one statement does the job rightly. `perform` takes both."""
A = TypeVar("A", bound=Action)


class ViewDefinition(Struct, frozen=True):
    """A view that is to be made.

    Attributes:
        comments: By column, with the view's own under "".
        replaces: It takes the place of any view of its name. Otherwise that is an error.
    """

    relation: Relation
    query: str
    columns: Sequence[str] = ()
    comments: Mapping[str, str] = {}
    replaces: bool = True


class StagedEngine(Engine):
    """An engine on which each statement stands alone, and one of them is the commit point.

    `rows` also runs statements, from several threads. It raises `NotFound` for a missing relation,
    and `NoAnswer` if the outcome is unknown. The database must replace a view in one step, refuse
    a view over a missing relation, and refuse to rename onto a name that is taken. Each release is
    one whole table. Our names in the store are folded by `Dialect.object_name`.

    Attributes:
        block_size: How many of a long list of quick statements are `fused` into one.
        renames_broken_views: A view can be renamed when what it reads is gone.
        renames_across_schemas: A rename can move a view into another schema.
    """

    grants: StagedGrants | None = None
    block_size = 1
    renames_broken_views = True
    renames_across_schemas = True

    @property
    def threads(self) -> int:
        """How many copies or scans may run side by side."""
        return self.kind.statements_at_once

    @abstractmethod
    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        """Copy each live relation into its target, all from one moment, and give the snapshots.

        Raises `Conflict` if one of them was rebuilt meanwhile.
        """

    @abstractmethod
    def load(self, table: Relation, file: PartFile) -> None:
        """Create a table with the rows of a mirror's file."""

    @abstractmethod
    def insert_once(self, table: Table, query: str, rows: Sequence[Row]) -> None:
        """Commit: insert all the `rows`, which `query` gives, or none and raise if a key is taken.

        Of any calls that share a key, even at the same instant, at most one may succeed.
        """

    def recently_mentioned(self, tokens: Collection[str], seconds: int) -> set[str] | None:
        """Give those tokens that are in a statement which is running, or ended within `seconds`.

        None means that the database has no history of statements. What a writer left behind is
        then dropped only a day after it was overtaken.
        """
        return None

    def notes_on_copy(self, source: Relation) -> tuple[str, ...]:
        """Give what readers should be told of how the last `freeze` copied one of its sources."""
        return ()

    def compute_of(self, source: Relation | None) -> str | None:
        """Name the compute that `working_on` takes for a live relation. None is the usual one."""
        return None

    def fields_if_reusable(
        self, parts: Mapping[Relation, Relation]
    ) -> dict[Relation, tuple[Field, ...]]:
        """Give the columns that parts have now, but for those parts that aren't `is_reusable`.

        `parts` maps each to the candidate that it is to stand in for.
        """
        fit = list(compress(parts, self.each(lambda pair: self.is_reusable(*pair), parts.items())))
        return dict(zip(fit, self.each(self.fields, fit), strict=True))

    def is_reusable(self, part: Relation, candidate: Relation) -> bool:
        """Say whether a part is guarded and stored as one made of the candidate would be."""
        return True

    def require_fit(self, table: Table) -> None:
        """Raise if a setting of the table would keep `insert_once` from its promise."""

    def comment_on(self, view: Relation) -> str | None:
        """Read a view's own comment. Required if `Dialect.commenting` gives any statements."""
        raise NotImplementedError

    def fused(self, actions: Sequence[Action]) -> str | None:
        """Give one statement that does the actions in turn until one fails, if that is quicker."""
        return None

    def lasting_copy_sql(self, candidate: Relation, part: Relation) -> str | None:
        """Give the statement that copies a candidate into a part that is safer from loss.

        None means that the candidate's own table will do, and is renamed.
        """
        return None

    def prepare_replacing(self, views: Mapping[Relation, Relation]) -> None:
        """Note what administrators have put on views that are to be replaced, for `view_sql`.

        `views` maps each to the relation that it will read. Raises if something can't be kept.
        """

    def view_sql(self, view: ViewDefinition) -> str:
        """Give the statement that makes a view.

        `Dialect.commenting` must give statements for just the comments that it leaves out.
        """
        own = view.comments.get("")
        comment = "" if own is None else f" comment {self.dialect.literal(own)}"
        verb = "create or replace" if view.replaces else "create"
        return f"{verb} view {self.qualified(view.relation)}{comment} as {view.query}"

    def putting_view(self, view: ViewDefinition) -> Action:
        """Give the action that makes a view. By default that is its `view_sql`.

        A replaced view must keep its grants, and what `prepare_replacing` found on it.
        """
        return self.view_sql(view)

    def drop_sql(self, kind: str, relation: Relation) -> str:
        """Give the statement that drops a `table` or `view`, if it exists."""
        return f"drop {kind} if exists {self.qualified(relation)}"

    def dropping(self, kind: str, relation: Relation) -> Action:
        """Give the action that drops a `table` or `view` of ours. By default, its `drop_sql`."""
        return self.drop_sql(kind, relation)

    def retire_view(self, view: Relation, retired: Relation, fence: str) -> None:
        """Take a stable view away. By default it becomes `retired`, which can happen only once.

        A plain DROP won't do: a slow writer's could hit the view of a newer release. The query
        `fence` raises `NotFound` once there may be one.
        """
        try:
            with suppress(NotFound):
                self.rows(self.rename_sql("view", view, retired))
        except QueryError:
            if not self.exists(retired):
                raise

    def create_schemas(self, names: Sequence[str]) -> None:
        """Create those of the schemas that don't exist."""
        for name in names:
            self._create_schema(name)

    def prepare_schemas(self, ledger: str, store: str, names: Sequence[str]) -> None:
        """Let views in the schemas `names` read the store, before a change makes any there.

        Raises if a setting of the ledger's schema or the store's would lose what is put in it.
        """

    def _create_schema(self, name: str) -> None:
        dialect = self.dialect
        try:
            self.rows(f"create schema if not exists {dialect.quote(self.database, name)}")
        except QueryError:
            # It takes the right to create one even if it exists, and a race has a loser.
            listing = f"{dialect.quote(self.database)}.information_schema.schemata"
            if (name,) not in self.rows(f"select schema_name from {listing}"):
                raise

    def create_like(self, table: Relation, query: str, like: Relation) -> None:
        """Create a table of a query's rows. An engine may partition it as `like` is.

        By default `like` is ignored.
        """
        self.rows(f"create table {self.qualified(table)} as {query}")

    # For shared code. These are built on the methods above, and an engine leaves them alone.

    @final
    def perform(self, action: Action) -> None:
        """Run a statement, or call the function that stands in for one."""
        if isinstance(action, str):
            self.rows(action)
        else:
            action()

    @final
    def inserts(self, table: Relation, rows: Iterable[Row]) -> Iterator[str]:
        """Yield statements that insert the rows, each short enough unless one row is too long."""
        for piece in in_pieces(f"({self.dialect.literals(row)})" for row in rows):
            yield f"insert into {self.qualified(table)} values {piece}"

    @final
    def append_once(self, table: Table, rows: Sequence[Row]) -> None:
        """Call `insert_once`. Rows too long for one statement first go into a scratch table."""
        query = self._typed_rows(table, rows)
        if len(query.encode()) <= MAX_TEXT:
            self.insert_once(table, query, rows)
            return
        waiting = self.dialect.object_name(f"arriving_{token_hex(8)}")
        arriving = replace(table, relation=replace(table.relation, name=waiting))
        try:
            self.create_table(arriving)
            for statement in self.inserts(arriving.relation, rows):
                self.rows(statement)
            self.insert_once(table, f"select * from {self.qualified(arriving.relation)}", rows)
        finally:
            with suppress(LakeError):
                self.perform(self.dropping("table", arriving.relation))

    @final
    def create_table(self, table: Table, rows: Sequence[Row] = ()) -> None:
        """Create one of the ledger's tables with its first rows, in one step, unless it exists."""
        select = self._typed_rows(table, rows or [(None,) * len(table.columns)])
        select += "" if rows else " limit 0"
        name = self.qualified(table.relation)
        self._create(table.relation, f"create table if not exists {name} as {select}")

    @final
    def create_view(self, view: Relation, select: str) -> None:
        """Create a view of the query, unless it exists."""
        self._create(view, self.putting_view(ViewDefinition(view, select, replaces=False)))

    @final
    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Do the work for each item, side by side, and give the results in order.

        Statements mostly wait for the server, so independent ones overlap well.
        """
        return side_by_side(work, list(items), self.kind.statements_at_once)

    @final
    def each_table(
        self,
        work: Callable[[T], R],
        items: Iterable[T],
        source_of: Callable[[T], Relation | None] = lambda item: None,
    ) -> list[R]:
        """Like `each`, for copies and scans: `threads` at once, on their live relations' compute.

        A session has one compute at a time, so the items of each compute go together.
        """
        listed, results = list(items), dict[int, R]()
        groups: dict[str | None, list[int]] = {}
        for place, item in enumerate(listed):
            groups.setdefault(self.compute_of(source_of(item)), []).append(place)
        for places in groups.values():
            group = [listed[place] for place in places]
            with self.working_on(source_of(group[0])):
                results.update(zip(places, side_by_side(work, group, self.threads), strict=True))
        return [results[place] for place in range(len(listed))]

    @final
    def in_blocks(self, items: Sequence[T]) -> list[Sequence[T]]:
        """Split quick actions, or what they are about, into groups of `block_size`."""
        size = self.block_size
        return [items[start : start + size] for start in range(0, len(items), size)]

    @final
    def ran_as_one(self, actions: Sequence[Action]) -> bool:
        """Try the actions as one `fused` statement, and say whether all of them are done."""
        if fused := self.fused(actions):
            with suppress(QueryError):
                self.rows(fused)
                return True
        return False

    @final
    def run_all(
        self, actions: Sequence[A], alone: Callable[[A], R], first: Sequence[str] = ()
    ) -> list[R]:
        """Do actions that need no order and may be done twice, in blocks that begin with `first`.

        Those that can't be fused, or whose block fails, go to `alone`. Gives its results.
        """

        def left_of(block: Sequence[A]) -> Sequence[A]:
            return () if self.ran_as_one([*first, *block]) else block

        return self.each(alone, chain(*self.each(left_of, self.in_blocks(actions))))

    def _create(self, relation: Relation, creating: Action) -> None:
        """Create a table or view, and take it as no error if another writer has just done so."""
        try:
            self.perform(creating)
        except QueryError:
            if not self.exists(relation):
                raise

    def _typed_rows(self, table: Table, rows: Sequence[Row]) -> str:
        """A query of the rows, under the table's column names and types."""
        dialect = self.dialect.for_ledger
        names = [dialect.quote(column.name) for column in table.columns]
        types = [dialect.type_name(column.data_type) for column in table.columns]
        casts = (
            f"cast({name} as {kind}) as {name}" for name, kind in zip(names, types, strict=True)
        )
        return f"select {', '.join(casts)} from {dialect.rows_literal(rows, names)}"


def in_pieces(texts: Iterable[str]) -> Iterator[str]:
    """Join the texts with commas, into pieces that are each short enough for one statement."""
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

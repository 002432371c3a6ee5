"""Copying and renaming a user's own tables, which only an adoption permits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeVar, cast

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.names import beside
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import PublicationRefused

E = TypeVar("E", bound=Engine)


class Mover(Generic[E]):
    """Moves tables and views within the lake's database. It drops nothing of a user's.

    Each engine has a subclass in its module `mover`. The defaults suit a database that has no
    grants, and whose views find a table by its name. `store` is the schema of our parts.
    """

    def __init__(self, engine: E, store: str) -> None:
        self._engine, self._store = engine, store

    def kind_of(self, relation: Relation) -> str | None:
        """Say what a relation is, as DDL calls it: `table`, `view` or the like. None if missing."""
        query = self._engine.definitions([relation]).get(relation)
        if query is None:
            return None
        return "view" if query else "table"

    def require_movable(self, relation: Relation) -> None:
        """Raise `PublicationRefused` if something would be lost when another takes this name."""
        self._engine.require_no_policy([relation])

    def digest_of(self, relation: Relation) -> str | None:
        """Give a digest of a relation's rows in any order, or None if they can't be measured."""
        try:
            return self._engine.measure(relation)[1]
        except QueryError:
            return None

    def retyped(self, relation: Relation) -> list[str]:
        """List the columns that a release would compare or sort differently, each with how."""
        return []

    def copy(self, table: Relation, target: Relation) -> None:
        """Create a table with another's rows, in one step, and keep what makes it quick to read."""
        self.create(target, f"select * from {self._engine.qualified(table)}")

    def create(self, table: Relation, query: str, like: Relation | None = None) -> None:
        """Create a table with the rows of a query, in one step, for the owner of `like`."""
        self._engine.execute(f"create table {self._engine.qualified(table)} as {query}")

    def create_schema(self, name: str, like: Relation) -> None:
        """Create a schema for the owner of the relation `like`, unless it exists."""
        if name not in self._engine.schemas():
            schema = self._engine.qualified_schema(name)
            self._engine.execute(f"create schema if not exists {schema}")

    def keep_readable(self, view: Relation, rows: Relation) -> None:
        """Keep dbt from dropping a view that it no longer builds: have it read a copy, `rows`."""

    def swap(self, name: Relation, successor: Relation, kept: Relation) -> None:
        """Rename `name` to `kept`, and give `successor` its name, its grants and its dependents.

        If the database takes two steps for that, a call finishes what an earlier one has begun.
        """
        statements = []
        if self._engine.exists(name):
            self.pass_on(name, successor)
            statements += self._renaming(name, kept)
        self._run_together([*statements, *self._renaming(successor, name)])

    def replace_view(self, view: Relation, successor: Relation) -> None:
        """Put `successor` in the place of a stable view as `swap` does. `drop_replaced` follows."""
        self.drop_replaced(view)
        self.swap(view, successor, self._replaced(view))

    def drop_replaced(self, view: Relation) -> None:
        """Drop the stable view that `replace_view` has taken from this name, if any."""
        self._engine.execute(f"drop view if exists {self._engine.qualified(self._replaced(view))}")

    def set_aside(self, name: Relation, kept: Relation) -> None:
        """Inside a commit's transaction, rename `name` to `kept`, so that a view can replace it."""
        for statement in self._renaming(name, kept):
            self._engine.execute(statement)

    def pass_on(self, old: Relation, new: Relation) -> None:
        """Give `new` the grants of `old`, and the views that are bound to it. `old` may go."""

    def _replaced(self, view: Relation) -> Relation:
        """Give the name that a stable view has between `replace_view` and `drop_replaced`."""
        return beside(self._engine.dialect, view, "__dataraft_old")

    def _renaming(self, old: Relation, new: Relation) -> list[str]:
        """Give the statements that rename a relation within its schema."""
        return [self._engine.rename_sql(self.kind_of(old) or "table", old, new)]

    def _run_together(self, statements: Sequence[str]) -> None:
        """Run statements in turn, with as little time between them as the database allows."""
        for statement in statements:
            self._engine.execute(statement)


def mover_of(engine: Engine, store: str) -> Mover[Engine]:
    """Give the engine's `Mover`."""
    return cast("Mover[Engine]", engine.kind.load("mover")(engine, store))


def unmovable(relation: Relation, faults: Sequence[str]) -> PublicationRefused:
    """Word the refusal of a relation that can't give up its name. Each fault has its remedy."""
    return PublicationRefused(
        "cannot_adopt", " ".join([f"{relation} can't be replaced, and was left as it is.", *faults])
    )

"""Copying and renaming a user's tables with Spark's SQL."""

from __future__ import annotations

from typing import TypeVar

from dataraft_dbt.engines.mover import Mover, unmovable
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.spark.sql_engine import SparkSqlEngine

E = TypeVar("E", bound=SparkSqlEngine)


class SparkMover(Mover[E]):
    """Moves tables one statement at a time."""

    def kind_of(self, relation: Relation) -> str | None:
        return found.kind if (found := self._engine.description(relation)) else None

    def require_movable(self, relation: Relation) -> None:
        if (kind := self.kind_of(relation)) not in ("table", "view", None):
            raise unmovable(relation, [f"A {kind} can't be renamed. Build it as a table first."])
        super().require_movable(relation)

    def copy(self, table: Relation, target: Relation) -> None:
        self._engine.create_like(target, f"select * from {self._engine.qualified(table)}", table)

    def create_schema(self, name: str, like: Relation) -> None:
        self._engine.create_schemas([name.lower()])

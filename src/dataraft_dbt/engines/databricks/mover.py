"""Copying and renaming a user's tables in Databricks."""

from __future__ import annotations

from dataraft_dbt.engines.databricks.engine import DatabricksEngine
from dataraft_dbt.engines.errors import Forbidden
from dataraft_dbt.engines.mover import unmovable
from dataraft_dbt.engines.relations import Access, Privilege, Relation
from dataraft_dbt.engines.spark.mover import SparkMover


class DatabricksMover(SparkMover[DatabricksEngine]):
    """Moves tables as in Spark, and gives a successor the readers of the table that it replaces."""

    def require_movable(self, relation: Relation) -> None:
        try:
            self._engine.grants.grantees_of(relation)
        except Forbidden:
            fault = "The publisher doesn't own it. Have its owner grant the publisher MANAGE."
            raise unmovable(relation, [fault]) from None
        super().require_movable(relation)

    def pass_on(self, old: Relation, new: Relation) -> None:
        engine = self._engine
        readers = engine.grants.grantees_of(old)
        if (found := engine.description(old)) and (owner := found.details.get("Owner")):
            readers |= engine.grants.existing([owner])
        access = Access(grant=[Privilege("view", new, role) for role in sorted(readers)])
        engine.each(engine.rows, engine.grants.statements(access))

"""Copying and renaming a user's tables in Trino."""

from __future__ import annotations

from dataraft_dbt.engines.mover import Mover
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import ViewDefinition
from dataraft_dbt.engines.trino.engine import TrinoEngine
from dataraft_dbt.sql.standard import literal


class TrinoMover(Mover[TrinoEngine]):
    """Moves tables one statement at a time. Access rules go by name, and so stay where they are."""

    def kind_of(self, relation: Relation) -> str | None:
        kind = super().kind_of(relation)
        is_materialized = kind == "table" and self._engine.rows(
            "select 1 from system.metadata.materialized_views "
            f"where catalog_name = {literal(self._engine.database)} "
            f"and schema_name = {literal(relation.schema.lower())} "
            f"and name = {literal(relation.name.lower())}"
        )
        return "materialized view" if is_materialized else kind

    def copy(self, table: Relation, target: Relation) -> None:
        self._engine.create_like(target, f"select * from {self._engine.qualified(table)}", table)

    def swap(self, name: Relation, successor: Relation, kept: Relation) -> None:
        engine = self._engine
        if not (query := engine.definitions([successor]).get(successor)):
            super().swap(name, successor, kept)
            return
        # Not every catalog can rename a view to a name that a table has had, so it is made again.
        aside = self._renaming(name, kept) if engine.exists(name) else []
        self._run_together([*aside, engine.view_sql(ViewDefinition(name, query, replaces=False))])

    def create_schema(self, name: str, like: Relation) -> None:
        self._engine.create_schemas([name.lower()])

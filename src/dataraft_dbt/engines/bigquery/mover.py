"""Cloning and renaming a user's tables in BigQuery."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.engines.bigquery.engine import BigQueryEngine
from dataraft_dbt.engines.bigquery.grants import VIEWER
from dataraft_dbt.engines.bigquery.partitions import all_partitions
from dataraft_dbt.engines.mover import Mover, unmovable
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeError

_STREAMING = "Stop streaming into it, and wait until BigQuery shows no streaming buffer."


class BigQueryMover(Mover[BigQueryEngine]):
    """Moves tables in one script, which goes on if its client dies.

    A view can't be renamed, so it is made again under its new name, with its grants.
    """

    def kind_of(self, relation: Relation) -> str | None:
        found = self._engine.catalog.find(relation)
        if not found:
            return None
        kind = str(found["type"]).lower().replace("_", " ")
        return f"{kind} table" if kind in ("external", "snapshot") else kind

    def require_movable(self, relation: Relation) -> None:
        super().require_movable(relation)
        catalog, kind, faults = self._engine.catalog, self.kind_of(relation), []
        if kind not in ("table", "view"):
            faults.append(f"BigQuery can't rename this {kind}. Make the model a table first.")
        table = catalog.table(relation)
        if "streamingBuffer" in table:
            faults.append(_STREAMING)
        if "tableConstraints" in table:
            faults.append(
                "BigQuery can't rename a table with a primary or foreign key. Drop those."
            )
        if catalog.dataset(relation.schema).get("defaultTableExpirationMs"):
            faults.append(
                "Its dataset has a default expiry, by which BigQuery may delete a table as it is "
                "renamed. Unset that first."
            )
        if any("_withcond_" in role for role in catalog.bindings(relation)):
            faults.append("It has a grant with a condition. Move that to its dataset first.")
        if faults:
            raise unmovable(relation, faults)

    def copy(self, table: Relation, target: Relation) -> None:
        engine, name = self._engine, self._engine.qualified
        where = all_partitions(engine.catalog.table(table))
        engine.execute(f"create table {name(target)} clone {name(table)}")
        counts = (f"(select count(*) from {name(one)}{where})" for one in (table, target))
        if engine.rows(f"select {' = '.join(counts)}") != [(True,)]:
            engine.catalog.delete(target)
            raise LakeError(f"A clone of {table} lacks its latest rows. {_STREAMING}")

    def create_schema(self, name: str, like: Relation) -> None:
        self._engine.catalog.create_dataset(name, like, is_private=False)

    def pass_on(self, old: Relation, new: Relation) -> None:
        for statement in self._granting(old, str(self.kind_of(new)), new):
            self._engine.execute(statement)

    def _renaming(self, old: Relation, new: Relation) -> list[str]:
        engine = self._engine
        if not (query := engine.definitions([old]).get(old)):
            return [engine.rename_sql("table", old, new)]
        creating = f"create view {engine.qualified(new)} as {query.rstrip().rstrip(';')}\n"
        return [creating, *self._granting(old, "view", new), engine.drop_sql("view", old)]

    def _run_together(self, statements: Sequence[str]) -> None:
        self._engine.execute(";\n".join(statements))

    def _granting(self, old: Relation, kind: str, new: Relation) -> list[str]:
        """Give the statements that grant `new` as `old` is. Who could write may now only read."""
        engine, roles = self._engine, dict[str, set[str]]()
        for role, members in engine.catalog.bindings(old).items():
            given = VIEWER if role.lower() in engine.dialect.reading_privileges else role
            if present := {one for one in members if not one.startswith("deleted:")}:
                roles.setdefault(given, set()).update(present)
        return [engine.grants.statement("grant", role, kind, new, roles[role]) for role in roles]

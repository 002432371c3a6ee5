"""Copying and renaming a user's tables in DuckDB."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from dataraft_dbt.engines.duckdb.engine import DuckDbEngine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.mover import Mover, unmovable
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, quote


class DuckDbMover(Mover[DuckDbEngine]):
    """Moves tables in one transaction. A table that is renamed loses its indexes."""

    def require_movable(self, relation: Relation) -> None:
        tied = self._engine.rows(
            "select distinct table_name, referenced_table from duckdb_constraints() "
            f"where constraint_type = 'FOREIGN KEY' and {self._is(relation, 'referenced_table')}"
        )
        faults = [
            f"DuckDB can't rename it while {child} has a foreign key to it. Create {child} again "
            "without that key."
            for child, _ in sorted(tied)
        ]
        if faults:
            raise unmovable(relation, faults)

    def digest_of(self, relation: Relation) -> str | None:
        # The engine's own digest goes by the rows' order.
        with suppress(QueryError):
            [(rows, hashes)] = self._engine.rows(
                "select count(*), sum(md5_number_lower(dataraft_row::varchar)) "
                f"from {self._engine.qualified(relation)} as dataraft_row"
            )
            return f"{rows}:{hashes}"
        return None

    def _renaming(self, old: Relation, new: Relation) -> list[str]:
        # DuckDB refuses to rename a table that has an index.
        indexes = self._engine.rows(
            f"select index_name from duckdb_indexes() where {self._is(old, 'table_name')}"
        )
        database, name = self._engine.database, self._engine.qualified(old)
        return [
            *(f"drop index {quote(database, old.schema, index)}" for (index,) in indexes),
            f"alter {self.kind_of(old) or 'table'} {name} rename to {quote(new.name)}",
        ]

    def _run_together(self, statements: Sequence[str]) -> None:
        self._engine.execute("begin")
        try:
            super()._run_together([*statements, "commit"])
        except BaseException:
            with suppress(LakeError):  # a failed COMMIT has rolled back already
                self._engine.execute("rollback")
            raise

    def _is(self, relation: Relation, column: str) -> str:
        """Give the condition that a row of the catalog names the relation in this column."""
        return (
            f"database_name = {literal(self._engine.database)} "
            f"and lower(schema_name) = lower({literal(relation.schema)}) "
            f"and lower({column}) = lower({literal(relation.name)})"
        )

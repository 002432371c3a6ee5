"""Cloning and renaming a user's tables in Snowflake."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.engines.errors import NotFound
from dataraft_dbt.engines.mover import Mover, unmovable
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.snowflake.ddl import Definition
from dataraft_dbt.engines.snowflake.engine import SnowflakeEngine
from dataraft_dbt.engines.snowflake.policies import Inspector
from dataraft_dbt.sql.text import plain_name

_ROLES = ("ROLE", "DATABASE_ROLE")
_KINDS = ("materialized view", "dynamic table", "iceberg table", "view", "table")


class SnowflakeMover(Mover[SnowflakeEngine]):
    """Moves tables in one script of two renames, once the successor has its grants."""

    def kind_of(self, relation: Relation) -> str | None:
        try:
            words = " ".join(self._definition(relation).kind)
        except NotFound:
            return None
        return next(kind for kind in _KINDS if words.endswith(kind))

    def require_movable(self, relation: Relation) -> None:
        Inspector(self._engine, self._engine.session, relation.schema).cleared([relation])
        faults = [
            f"It is granted to the {kind.lower()} {grantee}, which a view of ours can't be. Revoke "
            "that, and grant a view of your own that reads it."
            for kind, grantee in self._readers(relation)
            if kind not in _ROLES
        ]
        for _, owner in self._granted(relation, "OWNERSHIP"):
            role = self._engine.dialect.literal(owner)
            if self._engine.rows(f"select is_role_in_session({role})") != [(True,)]:
                faults.append(f"It belongs to {owner}. Use that role until the name is a view.")
        if faults:
            raise unmovable(relation, faults)

    def copy(self, table: Relation, target: Relation) -> None:
        kind = "transient table" if "transient" in self._definition(table).kind else "table"
        name = self._engine.qualified
        self._engine.execute(f"create {kind} {name(target)} clone {name(table)}")

    def create_schema(self, name: str, like: Relation) -> None:
        self._engine.create_schemas([name])

    def swap(self, name: Relation, successor: Relation, kept: Relation) -> None:
        if self._engine.exists(name):  # the schema's future grants may be wider than its own
            for reader in set(self._readers(successor)) - set(self._readers(name)):
                self._engine.execute(f"revoke {self._select(successor)} from {self._role(*reader)}")
        super().swap(name, successor, kept)

    def pass_on(self, old: Relation, new: Relation) -> None:
        owners = set(self._granted(old, "OWNERSHIP")) - set(self._granted(new, "OWNERSHIP"))
        for kind, grantee in [*self._readers(old), *owners]:
            if kind in _ROLES:
                self._engine.execute(f"grant {self._select(new)} to {self._role(kind, grantee)}")

    def _select(self, relation: Relation) -> str:
        """Spell the right to read a relation, for GRANT and REVOKE."""
        return f"select on {self.kind_of(relation)} {self._engine.qualified(relation)}"

    def _role(self, kind: str, grantee: str) -> str:
        """Spell a role that SHOW GRANTS has listed, for GRANT and REVOKE."""
        database, quote = self._engine.database, self._engine.dialect.quote
        if kind == "ROLE":
            return f"role {quote(plain_name(grantee))}"
        return f"database role {quote(database, plain_name(grantee.removeprefix(f'{database}.')))}"

    def _run_together(self, statements: Sequence[str]) -> None:
        fused = self._engine.fused(statements)
        super()._run_together([fused] if fused else statements)

    def _readers(self, relation: Relation) -> list[tuple[str, str]]:
        """List those who are granted SELECT on a relation, each as its kind and its name."""
        return self._granted(relation, "SELECT")

    def _granted(self, relation: Relation, privilege: str) -> list[tuple[str, str]]:
        """List those who have a privilege on a relation, each as its kind and its name."""
        listing = f"grants on {self.kind_of(relation)} {self._engine.qualified(relation)}"
        return [
            (row["granted_to"], row["grantee_name"])
            for row in self._engine.session.show(listing)
            if row["privilege"] == privilege
        ]

    def _definition(self, relation: Relation) -> Definition:
        """Read a relation's definition. Raises `NotFound` if it is missing."""
        name = self._engine.dialect.literal(self._engine.qualified(relation))
        [(text,)] = self._engine.rows(f"select get_ddl('table', {name})")
        return Definition(text)

"""Snowflake's roles, and the statements that change what they may read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from dataraft_dbt.engines.errors import Forbidden, NotFound
from dataraft_dbt.engines.grants import StagedGrants
from dataraft_dbt.engines.relations import Access, Change, Privilege, Relation
from dataraft_dbt.engines.snowflake.session import Session
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import plain_name


class SnowflakeGrants(StagedGrants):
    """Snowflake's roles and privileges."""

    readers_need_parts = True  # a release's view is made only after its commit

    def __init__(self, engine: StagedEngine, session: Session) -> None:
        self._engine, self._session, self._quote = engine, session, engine.dialect.quote

    def role_in_settings(self, name: str) -> str:
        """Fold a role's name to upper case unless it is written in quotes, as dbt's `grants` do."""
        plain = plain_name(name)
        return plain if plain != name else self.unquoted_role(name)

    def unquoted_role(self, name: str) -> str:
        return self._engine.dialect.unquoted(name)

    def existing(self, roles: Collection[str]) -> set[str]:
        return {row["name"] for row in self._session.show("roles")} & {*roles} - {self._publisher}

    def grantees_of(self, relation: Relation, kind: str = "view") -> set[str]:
        return self._roles_with("SELECT", f"grants on {kind} {self._engine.qualified(relation)}")

    def may_read(self, role: str, view: Relation) -> bool:
        return role in self.grantees_of(view)

    def default_grantees(self, schema: str) -> set[str]:
        database = self._quote(self._engine.database)
        of_schema = self._roles_with("SELECT", f"future grants in schema {self._schema(schema)}")
        return of_schema | self._roles_with("SELECT", f"future grants in database {database}")

    def is_member(self, column: str) -> str:
        return f"is_role_in_session({column})"

    def may_read_table(self, table: Relation) -> str:
        return f"is_role_in_session({self._engine.dialect.literal(self._publisher)})"

    def admit_readers(self, change: Change) -> None:
        """Make the change's `access`, and open the schemas that its `new_access` needs.

        Opening the schemas comes first. It shows no rows, and fails for a role that is unknown or
        a schema that isn't ours.
        """
        needs = [*change.access.grant, *change.new_access.grant]
        ledgers = [table.relation.schema for table in change.insert if table.is_history]
        self._open_schemas(needs, {*ledgers, *change.schemas})
        for view, query in change.access.views.items():
            name = self._engine.qualified(view)
            self._engine.rows(f"create or replace secure view {name} copy grants as {query}")
        for turn in change.access.in_turns():
            self._run(self._revoking(turn.revoke))
            self._run(self._granting(turn.grant))

    def statements(self, access: Access) -> list[str]:
        return [*self._revoking(access.revoke), *self._granting(access.grant)]

    @cached_property
    def _publisher(self) -> str:
        """The name of the session's role."""
        [(role,)] = self._engine.rows("select current_role()")
        return str(role)

    def _open_schemas(self, needs: Iterable[Privilege], existing: set[str]) -> None:
        """Grant USAGE on the schemas that these privileges need.

        A schema that isn't among the `existing` may have been dropped, as a layer can be.
        """
        pairs = dict.fromkeys((one.relation.schema, one.role) for one in needs)
        statements = [
            f"grant usage on schema {self._schema(schema)} to role {self._quote(role)}"
            for schema, role in pairs
        ]
        if self._engine.ran_as_one(statements):
            return
        for (schema, role), statement in zip(pairs, statements, strict=True):
            try:
                self._engine.rows(statement)
            except NotFound:
                if schema in existing:
                    raise
            except Forbidden:
                self._require_open(schema, role)

    def _require_open(self, schema: str, role: str) -> None:
        """Raise unless the schema's owner has let the role in, and lets us grant on our objects."""
        name = self._schema(schema)
        listed = self._session.show(f"schemas in database {self._quote(self._engine.database)}")
        if any(
            row["name"] == schema and "MANAGED ACCESS" in (row["options"] or "") for row in listed
        ):
            remedy = f"run `alter schema {name} disable managed access`"
        elif {role, "PUBLIC"} & self._roles_with("USAGE", f"grants on schema {name}"):
            return
        else:
            remedy = f"run `grant usage on schema {name} to role {self._quote(role)}`"
        raise LakeError(
            f"Can't let {role} read the views in {name}, since another role owns that schema. "
            f"Consumers see what they saw before. Have its owner {remedy}, or give the schema to "
            "the publisher's role."
        )

    def _run(self, statements: Sequence[str]) -> None:
        """Run grants or revocations, and skip those whose object or role is gone."""

        def run(statement: str) -> None:
            with suppress(NotFound):  # the relation or the role has been dropped
                self._engine.rows(statement)

        self._engine.run_all(statements, run)

    def _granting(self, privileges: Iterable[Privilege]) -> list[str]:
        """Give the GRANT statement for each privilege."""
        return [f"grant {self._right(p)} to role {self._quote(p.role)}" for p in privileges]

    def _revoking(self, privileges: Iterable[Privilege]) -> list[str]:
        """Give the REVOKE statement for each privilege."""
        return [
            f"revoke {self._right(p)} from role {self._quote(p.role)} cascade" for p in privileges
        ]

    def _right(self, privilege: Privilege) -> str:
        """Spell a privilege as `select on <kind> <name>`."""
        return f"select on {privilege.kind} {self._engine.qualified(privilege.relation)}"

    def _schema(self, name: str) -> str:
        """Give a schema's qualified name."""
        return self._engine.qualified_schema(name)

    def _roles_with(self, privilege: str, listing: str) -> set[str]:
        """Name the roles that a listing of grants, or of future grants, shows with this
        privilege.
        """
        return {
            plain_name(row["grantee_name"])
            for row in self._session.show(listing)
            if row["privilege"] == privilege
            and row.get("granted_to", row.get("grant_to")) == "ROLE"
        }

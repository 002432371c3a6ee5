"""Unity Catalog's principals, and the statements that change what they may read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress

from dataraft_dbt.engines.errors import Forbidden, NotFound
from dataraft_dbt.engines.grants import StagedGrants
from dataraft_dbt.engines.relations import Access, Change, Privilege, Relation
from dataraft_dbt.engines.spark.session import NoSuchPrincipal
from dataraft_dbt.engines.staged import StagedEngine, ViewDefinition
from dataraft_dbt.errors import LakeError

_READING, _USING = ("SELECT", "ALL PRIVILEGES"), ("USE SCHEMA", "ALL PRIVILEGES")


class DatabricksGrants(StagedGrants):
    """The users, groups and service principals of an account. Each is a role to shared code."""

    readers_need_parts = True  # a release's view is made only after its commit

    def __init__(self, engine: StagedEngine) -> None:
        self._engine, self._quote = engine, engine.dialect.quote

    def role_in_settings(self, name: str) -> str:
        return name.strip("`")

    def unquoted_role(self, name: str) -> str:
        return name

    def roles_in_dbt(self, grantees: Iterable[str]) -> frozenset[str]:
        """Give the principals in a model's `grants`. dbt quotes each entry as one name."""
        return frozenset(map(self.role_in_settings, grantees))

    def existing(self, roles: Collection[str]) -> set[str]:
        """Ask about each principal, since no listing has an account's groups and its services."""

        def is_known(role: str) -> bool:
            catalog = self._quote(self._engine.database)
            try:
                with suppress(Forbidden):
                    self._engine.rows(f"show grants {self._quote(role)} on catalog {catalog}")
            except NoSuchPrincipal:
                return False
            return True

        others = sorted({*roles} - {self._publisher})
        return set(compress(others, self._engine.each(is_known, others)))

    def grantees_of(self, relation: Relation, kind: str = "view") -> set[str]:
        held = self._held(f"table {self._engine.qualified(relation)}", _READING)
        return {role for role, level in held if level not in ("SCHEMA", "CATALOG")}

    def may_read(self, role: str, view: Relation) -> bool:
        held = self._held(f"table {self._engine.qualified(view)}", _READING)
        return any(holder == role for holder, _ in held)

    def default_grantees(self, schema: str) -> set[str]:
        """List those who inherit SELECT in a schema, but for those who read all of the catalog."""
        name = f"schema {self._engine.qualified_schema(schema)}"
        readers, users = self._held(name, _READING), self._held(name, _USING)
        everywhere = {role for role, level in {*readers} & {*users} if level == "CATALOG"}
        return {role for role, _ in readers} - everywhere - {self._publisher}

    def is_member(self, column: str) -> str:
        return f"({column} = session_user() or is_account_group_member({column}))"

    def may_read_table(self, table: Relation) -> str:
        return f"(session_user() = {self._engine.dialect.literal(self._publisher)})"

    def admit_readers(self, change: Change) -> None:
        """Make the change's `access`, and open the schemas that its `new_access` needs.

        Opening the schemas comes first. It shows no rows, and fails for an unknown principal.
        """
        engine, needs = self._engine, [*change.access.grant, *change.new_access.grant]
        self._require_revocable(change.new_access.revoke)
        ledgers = {table.relation.schema for table in change.insert if table.is_history}
        for store in {one.relation.schema for one in needs if one.kind == "table"} - ledgers:
            self._require_closed(store)
        engine.each(self._open_schema, sorted({(one.relation.schema, one.role) for one in needs}))
        for view, query in change.access.views.items():
            engine.perform(engine.putting_view(ViewDefinition(view, query)))
        for turn in change.access.in_turns():
            self._run(self.statements(Access(revoke=turn.revoke)))
            self._run(self.statements(Access(grant=turn.grant)))

    def statements(self, access: Access) -> list[str]:
        def right(one: Privilege) -> str:  # TABLE stands for a view too
            return f"select on table {self._engine.qualified(one.relation)}"

        revoking = (f"revoke {right(one)} from {self._quote(one.role)}" for one in access.revoke)
        granting = (f"grant {right(one)} to {self._quote(one.role)}" for one in access.grant)
        return [*revoking, *granting]

    @cached_property
    def _publisher(self) -> str:
        """The name of the session's principal."""
        return str(self._engine.rows("select session_user()")[0][0])

    def _require_revocable(self, privileges: Sequence[Privilege]) -> None:
        """Raise if a role that must not read a new release would inherit the right to."""
        for schema in sorted({one.relation.schema for one in privileges}):
            unwanted = {one.role for one in privileges if one.relation.schema == schema}
            if roles := sorted(unwanted & self.default_grantees(schema)):
                raise LakeError(
                    f"{', '.join(roles)} would read a release that its model's `grants` keep from "
                    f"them, through SELECT on the schema {schema} or on its catalog. Nothing was "
                    "published. Revoke that, or add them to the model's `grants`."
                )

    def _require_closed(self, store: str) -> None:
        """Raise if readers who are let into the store might inherit all that is in it."""
        if roles := sorted(self.default_grantees(store)):
            raise LakeError(
                f"{', '.join(roles)} has SELECT on the schema {store} or on its catalog, and would "
                "read blocked rows and every asset once that schema is opened to readers. Nothing "
                "was published. Revoke that, or, if they may read everything, grant them USE "
                "SCHEMA on the catalog."
            )

    def _open_schema(self, need: tuple[str, str]) -> None:
        """Let a principal use a schema, unless that schema is gone or its owner has done so."""
        schema, role = self._engine.qualified_schema(need[0]), need[1]
        statement = f"grant use schema on schema {schema} to {self._quote(role)}"
        try:
            with suppress(NotFound):
                self._engine.rows(statement)
        except Forbidden:
            held = self._held(f"schema {schema}", _USING, role)
            if not held:
                raise LakeError(
                    f"Can't let {role} read the views in {schema}, since another principal owns "
                    "that schema. Consumers see what they saw before. Have its owner grant the "
                    "publisher MANAGE on it."
                ) from None

    def _run(self, statements: Sequence[str]) -> None:
        """Run grants or revocations, and skip those whose object or principal is gone."""

        def run(statement: str) -> None:
            with suppress(NotFound, NoSuchPrincipal):
                self._engine.rows(statement)

        self._engine.each(run, statements)

    def _held(
        self, securable: str, privileges: Collection[str], role: str | None = None
    ) -> list[tuple[str, str]]:
        """List who has one of the privileges on an object, each with the level of the grant."""
        whose = f"{self._quote(role)} " if role else ""
        try:
            rows = self._engine.rows(f"show grants {whose}on {securable}")
        except NotFound:
            return []
        except Forbidden:
            if role is None:
                raise
            return []
        return [
            (holder, level.upper())
            for holder, privilege, level, _ in rows
            if privilege.upper().replace("_", " ") in privileges
        ]

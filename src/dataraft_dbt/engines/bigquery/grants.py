"""IAM's principals as roles, and the statements that change what they may read."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from dataraft_dbt.engines.bigquery.catalog import Catalog
from dataraft_dbt.engines.errors import NotFound
from dataraft_dbt.engines.grants import StagedGrants
from dataraft_dbt.engines.names import short_hash
from dataraft_dbt.engines.relations import Access, Change, Privilege, Relation
from dataraft_dbt.engines.staged import StagedEngine, ViewDefinition
from dataraft_dbt.errors import ConfigError

VIEWER = "roles/bigquery.dataViewer"
_BY_ADDRESS = ("user", "group", "serviceAccount", "domain")
_EVERYONE = ("allUsers", "allAuthenticatedUsers")
_GROUPS = ("group:", "principalSet:")
_PRINCIPAL = re.compile(r"principal(Set)?://\S+")


class BigQueryGrants(StagedGrants):
    """Grants on single views. Those read the store as authorized views, so no reader needs it."""

    def __init__(self, engine: StagedEngine, catalog: Catalog) -> None:
        self._engine, self._catalog, self._dialect = engine, catalog, engine.dialect
        self._deleted: set[str] = set()

    def role_in_settings(self, name: str) -> str:
        return self.unquoted_role(name)

    def unquoted_role(self, name: str) -> str:
        """Give a principal as IAM stores it, with its address in lower case."""
        kind, _, address = name.strip().partition(":")
        if kind in _BY_ADDRESS and address:
            return f"{kind}:{address.lower()}"
        if name in _EVERYONE or _PRINCIPAL.fullmatch(name):
            return name
        raise ConfigError(
            f"{name!r} in `grants` is no principal. Write it as user:ada@example.com, or begin it "
            "with group:, serviceAccount: or domain:."
        )

    def roles_in_dbt(self, grantees: Iterable[str]) -> frozenset[str]:
        return frozenset(map(self.unquoted_role, grantees))

    def existing(self, roles: Collection[str]) -> set[str]:
        """Leave out the principals that a policy has shown as deleted. IAM has no list of all."""
        return set(roles) - self._deleted

    def grantees_of(self, relation: Relation, kind: str = "view") -> set[str]:
        members = []
        with suppress(NotFound):
            members = self._catalog.bindings(relation).get(VIEWER, [])
        deleted = (re.fullmatch(r"deleted:(.+)\?uid=\d+", one) for one in members)
        self._deleted |= {self.unquoted_role(found[1]) for found in deleted if found}
        known = (*_BY_ADDRESS, *_EVERYONE, "principal")
        return {self.unquoted_role(one) for one in members if one.startswith(known)}

    def may_read(self, role: str, view: Relation) -> bool:
        """Say whether the role is granted the view, and the view may read the dataset it names."""
        query = self._engine.definitions([view]).get(view, "")
        stores = re.findall(r"`\.`(\w+)`\.`", query)
        is_authorized = all(view.schema in self._catalog.authorized(one) for one in stores)
        return is_authorized and role in self.grantees_of(view)

    def default_grantees(self, schema: str) -> set[str]:
        return set()  # what a dataset or the project grants can't be revoked on a view

    def is_member(self, column: str) -> str:
        """Give a condition on the reader's address, and on `own_groups` from `admit_readers`."""
        user = "lower(session_user())"
        names = [f"'user:' || {user}", f"'serviceAccount:' || {user}", *map(repr, _EVERYONE)]
        names.append("session_user()")  # that of a federated user is its principal
        names.append(f"'domain:' || regexp_extract({user}, '@(.*)')")
        groups = "select principal from own_groups"
        return f"({column} in ({', '.join(names)}) or {column} in ({groups}))"

    def may_read_table(self, table: Relation) -> str:
        return f"(session_user() = {self._dialect.literal(self._catalog.account)})"

    def admit_readers(self, change: Change) -> None:
        """Make the change's `access`. Each new reader gets the ledger in it, so that a principal
        that doesn't exist fails before the commit.
        """
        engine = self._engine
        for view, query in change.access.views.items():
            if "own_groups" in query:
                groups = engine.qualified(_groups_beside(view))
                engine.rows(f"create table if not exists {groups} (principal string)")
                query = f"with own_groups as (select * from {groups}) select * from ({query})"
            engine.perform(engine.putting_view(ViewDefinition(view, query)))
        for one in change.access.grant:
            if one.relation.name == "hidden_assets" and one.role.startswith(_GROUPS):
                self._add_group(_groups_beside(one.relation), one.role)
        for turn in change.access.in_turns():
            for statement in self.statements(turn):
                with suppress(NotFound):  # the relation has been dropped
                    engine.rows(statement)

    def statements(self, access: Access) -> list[str]:
        """Give one script for each relation, since changes of one policy can't overlap."""
        scripts: dict[Relation, list[str]] = {}
        for verb, privileges in (("revoke", access.revoke), ("grant", access.grant)):
            for (kind, relation), roles in _by_relation(privileges).items():
                statement = self.statement(verb, VIEWER, kind, relation, roles)
                scripts.setdefault(relation, []).append(statement)
        return [";\n".join(script) for script in scripts.values()]

    def statement(
        self, verb: str, role: str, kind: str, relation: Relation, principals: Iterable[str]
    ) -> str:
        """Give the GRANT or REVOKE of one of IAM's roles on a `table` or `view`."""
        right = f"{self._dialect.quote(role)} on {kind} {self._engine.qualified(relation)}"
        listed = self._dialect.literals(sorted(principals))
        return f"{verb} {right} {'to' if verb == 'grant' else 'from'} {listed}"

    def _add_group(self, table: Relation, group: str) -> None:
        """Add a row that only the group's members see. SQL has no other test of membership."""
        name, literal = self._engine.qualified(table), self._dialect.literal
        account = self._catalog.account  # which must see all rows to change any
        kind = "serviceAccount" if account.endswith(".gserviceaccount.com") else "user"
        publisher = account if "://" in account else f"{kind}:{account}"
        for principal, rows in ((publisher, "true"), (group, f"principal = {literal(group)}")):
            self._engine.rows(
                f"create row access policy if not exists of_{short_hash(principal)} on {name} "
                f"grant to ({literal(principal)}) filter using ({rows})"
            )
        self._engine.rows(f"insert into {name} values ({literal(group)})")


def _groups_beside(view: Relation) -> Relation:
    """Name the ledger's table of the groups that have been granted it."""
    return Relation(view.schema, "reader_groups")


def _by_relation(privileges: Iterable[Privilege]) -> dict[tuple[str, Relation], set[str]]:
    """Gather the roles of each relation, with its kind."""
    found: dict[tuple[str, Relation], set[str]] = {}
    for one in privileges:
        found.setdefault((one.kind, one.relation), set()).add(one.role)
    return found

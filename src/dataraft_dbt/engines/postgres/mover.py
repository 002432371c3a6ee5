"""Copying and renaming a user's tables in PostgreSQL.

A view reads a table by its id, and so stays with a table that is renamed. To follow the name, it
has to be defined again, which only its owner may do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.mover import Mover, unmovable
from dataraft_dbt.engines.names import KEPT
from dataraft_dbt.engines.postgres import catalog, grants, views
from dataraft_dbt.engines.postgres.catalog import RELATIONS, name_of, named
from dataraft_dbt.engines.postgres.engine import PostgresEngine
from dataraft_dbt.engines.postgres.session import PostgresError, locks_on
from dataraft_dbt.engines.postgres.visibility import freeze_rows
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.sql.standard import literal, quote

_KINDS = {"v": "view", "m": "materialized view", "f": "foreign table"}


class _Dependent(NamedTuple):
    """Something that reads a relation. `view` and `owner` are set for a plain view."""

    description: str
    view: Relation | None
    owner: str | None
    may_redefine: bool


class PostgresMover(Mover[PostgresEngine]):
    """Moves tables in one transaction, with their grants and the views that read them."""

    def __init__(self, engine: PostgresEngine, store: str) -> None:
        super().__init__(engine, store)
        self._session = engine.session

    def kind_of(self, relation: Relation) -> str | None:
        asked = f"select c.relkind::text from {RELATIONS} where {named(relation)}"
        return next((_KINDS.get(kind, "table") for (kind,) in self._session.rows(asked)), None)

    def require_movable(self, relation: Relation) -> None:
        super().require_movable(relation)
        [(us, owner, is_ours, may_create, is_replicated)] = self._session.rows(
            "select quote_ident(current_user), c.relowner::regrole::text, "
            "pg_has_role(c.relowner, 'usage'), has_schema_privilege(n.oid, 'create'), "
            "exists (select from pg_publication_rel where prrelid = c.oid) "
            f"from {RELATIONS} where {named(relation)}"
        )
        faults = []
        if not is_ours:
            faults.append(f"It belongs to {owner}. Have `grant {owner} to {us}` run.")
        if not may_create:
            schema = quote(relation.schema)
            faults.append(f"Have `grant create on schema {schema} to {us}` run.")
        if is_replicated:
            faults.append("It is in a logical publication, which can't hold a view. Take it out.")
        # A view is replaced where it stands, and so keeps all that reads it.
        for one in self._dependents(relation) if self.kind_of(relation) != "view" else ():
            if one.view is None:
                faults.append(
                    f"The {one.description} would stay with the old rows. Drop that, and create "
                    "it again once the name is a view."
                )
            elif not one.may_redefine:
                faults.append(
                    f"The {one.description} reads it, and can follow only with its owner's rights. "
                    f"Have an administrator run `grant {one.owner} to {us}`, and revoke it after "
                    "the first release. Or drop that view, and create it again afterwards."
                )
        if faults:
            raise unmovable(relation, faults)

    def retyped(self, relation: Relation) -> list[str]:
        stored = {field.name: field.type for field in self._engine.fields(relation)}
        rows = self._session.rows(
            "select attname::text, format_type(atttypid, null), "
            "case when attcollation not in (0, 100) then attcollation::regcollation::text end, "
            "typtype <> 'd' and t.typnamespace <> 'pg_catalog'::regnamespace "
            f"from {RELATIONS} join pg_attribute on attrelid = c.oid "
            f"join pg_type t on t.oid = atttypid where {named(relation)} and attnum > 0 "
            "order by attnum"
        )
        changes = []
        for name, kind, collation, is_a_users in rows:
            if is_a_users and stored[name].removesuffix("[]") in ("text", "jsonb"):
                changes.append(f"{name} as {stored[name]}, not as {kind}")
            elif collation:
                changes.append(f"{name} in the default collation, not in {collation}")
        return changes

    def copy(self, table: Relation, target: Relation) -> None:
        self._create(
            target,
            f"create table {name_of(target)} (like {name_of(table)} including constraints "
            "including indexes including comments including storage); "
            f"insert into {name_of(target)} select * from {name_of(table)}",
            table,
        )

    def create(self, table: Relation, query: str, like: Relation | None = None) -> None:
        self._create(table, f"create table {name_of(table)} as {query}", like)

    def create_schema(self, name: str, like: Relation) -> None:
        if name not in self._engine.schemas():
            owner = grants.owner_of(self._session, like)
            self._engine.execute(f"create schema if not exists {quote(name)} authorization {owner}")

    def _create(self, table: Relation, statements: str, like: Relation | None) -> None:
        """Run the statements that make a table, and give it to the owner of `like`."""
        with self._session.in_use, self._session.atomically():
            self._session.run(f"set local row_security = off; {statements}")
            freeze_rows(self._session, name_of(table))
            self._session.run(f"analyze {name_of(table)}")
            if like and self.kind_of(like):
                owner = grants.owner_of(self._session, like)
                self._session.run(f"alter table {name_of(table)} owner to {owner}")

    def keep_readable(self, view: Relation, rows: Relation) -> None:
        # dbt drops a table with CASCADE when it builds it again, and with it each view over it.
        def pin() -> None:
            self._session.run(f"create table {name_of(rows)} as table {name_of(view)}")
            freeze_rows(self._session, name_of(rows))
            self._run(grants.revoking_all(self._session, rows))
            if self.kind_of(view) != "view":
                self._stand_in(view, Relation(rows.schema, f"{rows.name}_mv"))
            self._take(view)
            self._session.run(f"create or replace view {name_of(view)} as table {name_of(rows)}")

        if self.kind_of(view) in ("view", "materialized view") and not self._is_pinned(view):
            self._patiently(pin, view)

    def swap(self, name: Relation, successor: Relation, kept: Relation) -> None:
        self._patiently(lambda: self._redefine(name, self._swap(name, successor, kept)), name)

    def replace_view(self, view: Relation, successor: Relation) -> None:
        if not self._engine.exists(view):  # it was dropped after an earlier call made `successor`
            self._run(self._renaming(successor, view))
            return
        old, formers = self._replaced(view), list[Relation]()

        def replace() -> None:
            for statement in self._swap(view, successor, old):
                with suppress(QueryError), self._session.atomically():
                    self._session.run(statement)
            formers[:] = views.lead_to(self._session, old, view, self._store)

        self._patiently(replace, view)
        for former in formers:
            readers = " and the ".join(one.description for one in self._dependents(former))
            advice = f"Have the {readers} created again before the schema {self._store} is dropped"
            log.warning("%s: until then, it reads %s through %s.", advice, view, former)

    def _swap(self, name: Relation, successor: Relation, kept: Relation) -> list[str]:
        """Move the names and the grants, and give the statements that the dependents need."""
        redefinitions = self._redefinitions(name)
        self._run(grants.revoking_all(self._session, successor))
        self._run(self._regrants(name, successor))
        self._run([*self._renaming(name, kept), *self._renaming(successor, name)])
        return redefinitions

    def set_aside(self, name: Relation, kept: Relation) -> None:
        self.require_movable(name)
        if self.kind_of(name) != "view":
            self._stand_in(name, kept)
            return
        query = self._engine.definitions([name])[name]
        self._session.run(f"create view {name_of(kept)} as {query}")
        self._run(grants.revoking_all(self._session, kept))
        self._take(name)

    def pass_on(self, old: Relation, new: Relation) -> None:
        self._run(self._regrants(old, new))
        views.lead_to(self._session, old, new, self._store)

    def _stand_in(self, name: Relation, kept: Relation) -> None:
        """Rename a table, and put in its place a view of it, with its grants and dependents."""
        redefinitions = self._redefinitions(name)
        self._run(self._renaming(name, kept))
        self._session.run(f"create view {name_of(name)} as table {name_of(kept)}")
        self._run(grants.revoking_all(self._session, name))
        self._run(self._regrants(kept, name))
        self._redefine(name, redefinitions)

    def _take(self, view: Relation) -> None:
        """Make a view ours, so that it can read the store. Its owner goes on reading it."""
        granting = self._regrants(view, view)
        self._session.run(f"alter view {name_of(view)} owner to current_user")
        self._run(granting)
        if "security_invoker" in grants.options(self._session, view):
            self._session.run(f"alter view {name_of(view)} reset (security_invoker)")
        # Otherwise they would pass for an administrator's, and hide those of each release.
        blanks = [(column, "") for column in ["", *self._columns(view)]]
        self._run(self._engine.dialect.commenting(name_of(view), blanks))

    def _regrants(self, old: Relation, new: Relation) -> list[str]:
        """List the statements that let the owner and the grantees of `old` read `new`."""
        return [
            *grants.granting_like(self._session, old, new, self._columns(new)),
            f"grant select on {name_of(new)} to {grants.owner_of(self._session, old)}",
        ]

    def _redefinitions(self, relation: Relation) -> list[str]:
        """List the statements that define anew, by name, the views over it that we may change."""
        ours = [one.view for one in self._dependents(relation) if one.view and one.may_redefine]
        queries = self._engine.definitions(ours) if ours else {}
        return [
            f"create or replace view {name_of(view)} "
            f"{grants.spelled(grants.options(self._session, view))} as {query}"
            for view, query in queries.items()
        ]

    def _redefine(self, name: Relation, statements: Sequence[str]) -> None:
        """Run the redefinitions of the views that read this name."""
        try:
            self._run(statements)
        except PostgresError as error:
            fault = f"A view that reads it can't follow: {error.text[:500]}. Drop that view first."
            raise unmovable(name, [fault]) from None

    def _dependents(self, relation: Relation) -> list[_Dependent]:
        """List what reads a relation, but for its own parts and what an adoption has set aside."""
        rows = self._session.rows(
            f"""select distinct
              case when v.oid is null then pg_describe_object(d.classid, d.objid, 0) else format(
                '%s %s.%I', case v.relkind when 'm' then 'materialized view' when 'v' then 'view'
                  else 'rule on' end, v.relnamespace::regnamespace, v.relname) end,
              coalesce(v.relkind = 'v' and r.rulename = '_RETURN', false),
              home.nspname::text, v.relname::text, v.relowner::regrole::text,
              pg_has_role(v.relowner, 'usage') and has_schema_privilege(home.oid, 'create')
            from {RELATIONS} {views.READERS}
            left join pg_namespace home on home.oid = v.relnamespace
            where {named(relation)} and d.objid <> c.oid
              and strpos(coalesce(v.relname, ''), {literal(KEPT)}) = 0
              and ({views.is_former(self._store)}) is not true
              and not exists (select from pg_depend own where own.deptype in ('a', 'i')
                and (own.classid, own.objid, own.refobjid) = (d.classid, d.objid, c.oid))
            order by 1"""
        )
        return [
            _Dependent(description, Relation(schema, name) if is_view else None, owner, may)
            for description, is_view, schema, name, owner, may in rows
        ]

    def _is_pinned(self, view: Relation) -> bool:
        """Say whether `keep_readable` has been done for a view."""
        reads_kept_rows = (
            "exists (select from pg_rewrite r join pg_depend d on d.objid = r.oid "
            "join pg_class t on t.oid = d.refobjid where r.ev_class = c.oid "
            f"and t.relkind = 'r' and strpos(t.relname, {literal(KEPT)}) > 0)"
        )
        return catalog.matches(self._session, view, reads_kept_rows)

    def _columns(self, relation: Relation) -> list[str]:
        """List the names of a relation's columns."""
        return [field.name for field in self._engine.fields(relation)]

    def _renaming(self, old: Relation, new: Relation) -> list[str]:
        return [f"alter table {name_of(old)} rename to {quote(new.name)}"]

    def _run(self, statements: Sequence[str]) -> None:
        """Run statements in the open transaction."""
        for statement in statements:
            self._session.run(statement)

    def _patiently(self, step: Callable[[], None], relation: Relation) -> None:
        """Run a step in a transaction, and wait for a relation's readers in short spells."""
        try:
            with self._session.in_use, self._session.atomically():
                self._session.patiently(
                    step,
                    f"an open transaction that has read {relation}",
                    locks_on([name_of(relation)]),
                )
        except PostgresError as error:
            raise LakeError(f"Can't replace {relation}: {error.text[:500]}.") from None

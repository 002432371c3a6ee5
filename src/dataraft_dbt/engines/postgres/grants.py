"""Who may read what."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from dataraft_dbt.engines.errors import Conflict
from dataraft_dbt.engines.grants import Grants
from dataraft_dbt.engines.postgres.catalog import RELATIONS, matches, name_of, named
from dataraft_dbt.engines.postgres.session import PostgresError, Session
from dataraft_dbt.engines.relations import Access, Privilege, Relation
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, literals, quote
from dataraft_dbt.sql.text import folded

_ROLE = "case when a.grantee = 0 then 'public' else pg_get_userbyid(a.grantee)::text end"
_COLUMNS = f"{RELATIONS} join pg_attribute t on t.attrelid = c.oid"
_GRANTEE = "case when a.grantee = 0 then 'public' else a.grantee::regrole::text end"
_NO_SUCH_TABLE = "42P01"


class PostgresGrants(Grants):
    """PostgreSQL's roles and privileges."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def role_in_settings(self, name: str) -> str:
        return "public" if name.lower() == "public" else name

    def unquoted_role(self, name: str) -> str:
        return folded(name)

    def existing(self, roles: Collection[str]) -> set[str]:
        rows = self._session.rows("select rolname::text from pg_roles where rolname <> user")
        return {"public", *(role for (role,) in rows)} & {*roles}

    def grantees_of(self, relation: Relation, kind: str = "view") -> set[str]:
        rows = self._session.rows(
            f"select {_ROLE} from {RELATIONS}, aclexplode(c.relacl) a where {named(relation)} "
            "and a.privilege_type = 'SELECT' and a.grantee <> c.relowner"
        )
        return {role for (role,) in rows}

    def may_read(self, role: str, view: Relation) -> bool:
        can_use = f"has_schema_privilege({literal(role)}, n.oid, 'usage')"
        can_select = f"has_table_privilege({literal(role)}, c.oid, 'select')"
        return matches(self._session, view, f"{can_use} and {can_select}")

    def default_grantees(self, schema: str) -> set[str]:
        rows = self._session.rows(
            f"select {_ROLE} from pg_default_acl d, aclexplode(d.defaclacl) a "
            "where d.defaclobjtype = 'r' and pg_get_userbyid(d.defaclrole) = current_user "
            "and a.grantee <> d.defaclrole and (d.defaclnamespace = 0 or d.defaclnamespace in "
            f"(select oid from pg_namespace where nspname = {literal(schema)}))"
        )
        return {role for (role,) in rows}

    def is_member(self, column: str) -> str:
        # By the list of roles, since naming a role that has been dropped would raise.
        return (
            f"({column} = 'public' or {column} in (select rolname::text from pg_roles "
            "where pg_has_role(oid, 'usage')))"
        )

    def may_read_table(self, table: Relation) -> str:
        return f"has_table_privilege({literal(name_of(table))}, 'select')"


def apply(session: Session, access: Access) -> None:
    """Create the access views, and make those grants and revocations that aren't yet so.

    Skipping the others keeps publishers from updating the same rows of the catalog.
    """
    for view, query in access.views.items():
        session.run(f"create or replace view {name_of(view)} with (security_barrier) as {query}")
    try:
        for role, relations in _pending(session, access.revoke, are_held=True).items():
            session.run(f"revoke all on {_listed(relations)} from {_grantee(role)} cascade")
        for role, relations in _pending(session, access.grant, are_held=False).items():
            session.run(f"grant select on {_listed(relations)} to {_grantee(role)}")
    except PostgresError as error:
        if error.state == _NO_SUCH_TABLE:  # it is in our snapshot, so it has just been dropped
            raise Conflict("A view was dropped while its grants were being changed.") from None
        raise
    for role, schema in _closed_schemas(session, access.grant):
        session.run(f"grant usage on schema {quote(schema)} to {_grantee(role)}")

    # On what another role owns, GRANT and REVOKE only warn. They also seem to have done nothing
    # where another publisher has changed the relation since our snapshot.
    for role, (relation, *_) in _pending(session, access.revoke, are_held=True).items():
        _require_unchanged(session, relation)
        raise _not_ours(f"take {relation} from {role}")
    for role, (relation, *_) in _pending(session, access.grant, are_held=False).items():
        _require_unchanged(session, relation)
        raise _not_ours(f"let {role} read {relation}")
    for role, schema in _closed_schemas(session, access.grant):
        raise _not_ours(f"let {role} use the schema {schema}")


def _pending(
    session: Session, privileges: Sequence[Privilege], *, are_held: bool
) -> dict[str, list[Relation]]:
    """Group by role the relations of those privileges that are held now, or that are not.

    Relations that are gone are left out, as are those that the role owns.
    """
    found = defaultdict(list)
    if privileges:
        by_us = "and a.grantor = c.relowner" if are_held else ""
        for schema, name, role in session.run(
            f"select w.schema, w.name, w.role from {_rows_of(privileges)}, {RELATIONS} "
            "where n.nspname = w.schema and c.relname = w.name "
            "and pg_get_userbyid(c.relowner) <> w.role "
            f"and {are_held} = exists (select from aclexplode(c.relacl) a where {_ROLE} = w.role "
            f"and a.privilege_type = 'SELECT' {by_us}) order by 1, 2, 3"
        ):
            found[role].append(Relation(schema, name))
    return found


def _closed_schemas(session: Session, privileges: Sequence[Privilege]) -> list[tuple[str, str]]:
    """List each role with a schema that its privileges need, but that it may not use."""
    if not privileges:
        return []
    return session.run(
        f"select distinct w.role, w.schema from {_rows_of(privileges)}, pg_namespace n "
        "where case when n.nspname = w.schema "
        "then not has_schema_privilege(w.role::name, n.oid, 'usage') end order by 1, 2"
    )


def _rows_of(privileges: Sequence[Privilege]) -> str:
    """Give privileges as a VALUES table `w` of schema, name and role."""
    rows = (f"({literals([p.relation.schema, p.relation.name, p.role])})" for p in privileges)
    return f"(values {', '.join(dict.fromkeys(rows))}) as w(schema, name, role)"


def _listed(relations: Sequence[Relation]) -> str:
    """Join the quoted names of some relations."""
    return ", ".join(map(name_of, relations))


def _grantee(role: str) -> str:
    """Spell a role for GRANT, where `public` is a keyword."""
    return "public" if role == "public" else quote(role)


def _not_ours(action: str) -> LakeError:
    """Word the error for a grant that only another role may make."""
    return LakeError(
        f"Can't {action}, since another role owns it. Nothing was changed. Have its owner do "
        "that, or make the publisher's role its owner."
    )


def missing(denial: str, database: str) -> str | None:
    """Name the privilege that a denial's message shows the publisher to lack, or give None."""
    needs = {
        "for database": f"CREATE ON DATABASE {quote(database)}",
        "for language plpgsql": "USAGE ON LANGUAGE plpgsql",
    }
    return next((privilege for words, privilege in needs.items() if words in denial), None)


def make_private(session: Session, schema: str) -> None:
    """Revoke what default privileges gave to other roles on a new schema."""
    for (grantee,) in session.run(
        f"select distinct {_GRANTEE} from pg_namespace n, aclexplode(n.nspacl) a "
        f"where n.nspname = {literal(schema)} and a.grantee <> n.nspowner"
    ):
        session.run(f"revoke all on schema {quote(schema)} from {grantee}")


def options(session: Session, view: Relation) -> dict[str, str]:
    """Give a view's options, such as `security_invoker`, which replacing it would clear."""
    _require_unchanged(session, view)
    listed = f"from {RELATIONS}, pg_options_to_table(c.reloptions) where {named(view)}"
    return dict(session.run(f"select option_name, option_value {listed}"))


def spelled(options: Mapping[str, str]) -> str:
    """Give the WITH clause for a view's options, or nothing if it has none."""
    listed = ", ".join(f"{quote(name)} = {literal(value)}" for name, value in options.items())
    return f"with ({listed})" if listed else ""


def _require_unchanged(session: Session, view: Relation) -> None:
    """Raise `Conflict` if someone changed the view's grants or options after our snapshot."""
    # We read as of our snapshot; a later grant or revoke shows only as the rows' `xmax`.
    is_stale = " or ".join(
        f"case when {xmax} <> '0' then pg_xact_status((pg_current_xact_id()::text::bigint "
        f"- age({xmax}))::text::xid8) = 'committed' end"
        for xmax in ("c.xmax", "t.xmax")
    )
    if session.run(f"select 1 from {_COLUMNS} where {named(view)} and ({is_stale})"):
        raise Conflict(f"The grants or options of {view} changed meanwhile. Try again.")


def granting_like(
    session: Session, old: Relation, new: Relation, columns: Sequence[str]
) -> list[str]:
    """List the statements that give `new`, which has these columns, the grants that `old` has."""
    _require_unchanged(session, old)
    held = f"{_GRANTEE}, a.privilege_type, a.is_grantable"
    granted = session.run(
        f"select null, {held} from {RELATIONS}, aclexplode(c.relacl) a where {named(old)} "
        f"union all select t.attname::text, {held} from {_COLUMNS}, aclexplode(t.attacl) a "
        f"where {named(old)}"
    )
    return [
        f"grant {privilege} {f'({quote(column)})' if column else ''} on {name_of(new)} to {grantee}"
        + (" with grant option" if is_grantable else "")
        for column, grantee, privilege, is_grantable in granted
        if column is None or column in columns
    ]


def revoking_all(session: Session, relation: Relation) -> list[str]:
    """List the statements that revoke what default privileges gave on a new relation.

    Those may have been revoked on the one that it replaces.
    """
    grantees = session.run(
        f"select distinct {_GRANTEE} from {RELATIONS}, aclexplode(c.relacl) a "
        f"where {named(relation)} and a.grantee <> c.relowner"
    )
    return [f"revoke all on {name_of(relation)} from {grantee}" for (grantee,) in grantees]


def owner_of(session: Session, relation: Relation) -> str:
    """Give a relation's owner, spelled for SQL."""
    [(owner,)] = session.run(
        f"select c.relowner::regrole::text from {RELATIONS} where {named(relation)}"
    )
    return str(owner)

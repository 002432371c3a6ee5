"""Freeing what earlier versions stored of its ties to users' objects, and to objects' ids."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from dataraft_dbt.engines.names import PART
from dataraft_dbt.engines.postgres import views
from dataraft_dbt.engines.postgres.catalog import RELATIONS, name_of
from dataraft_dbt.engines.postgres.columns import OUTLASTS_OUR_SCHEMAS, columns_of, stored_columns
from dataraft_dbt.engines.postgres.indexes import USES_A_USERS_OBJECT
from dataraft_dbt.engines.postgres.session import Session, locks_on
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import Field


def tied_parts(session: Session, store: str) -> set[str]:
    """Name the store's parts that have a column of a user's type.

    An extension's type counts only if it would go with one of our role's schemas, since queries of
    a release that is already in use would change their meaning on text.
    """
    # The server records no dependency on its own types.
    found = session.rows(
        f"""with used as materialized (
          select d.refobjid, array_agg(c.relname::text) as parts from {RELATIONS}
          join pg_depend d on d.classid = 'pg_class'::regclass and d.objid = c.oid
          where {_is_a_part(store)} and d.refclassid = 'pg_type'::regclass group by 1)
        select parts from used join pg_type given on given.oid = used.refobjid
        join pg_type t on t.oid = case when given.typinput = 'array_in'::regproc
          then given.typelem else given.oid end
        where case when t.typtype = 'b' then not {OUTLASTS_OUR_SCHEMAS} else true end"""
    )
    return {part for (parts,) in found for part in parts}


def untied(
    session: Session, part: Relation, fields: Sequence[Field]
) -> tuple[str, tuple[Field, ...]]:
    """Give a query of a part's rows without users' types, and the fields that it then has."""
    table = name_of(part)
    old = columns_of(session, f"select * from {table}")
    new = stored_columns(session, table, OUTLASTS_OUR_SCHEMAS)
    as_text = {was.field.name for was, now in zip(old, new, strict=True) if was.field != now.field}
    listed = ", ".join(f"{column.stored} as {quote(column.field.name)}" for column in new)
    return f"select {listed} from {table}", tuple(
        Field(f.name, "text" + "[]" * f.type.count("[]")) if f.name in as_text else f
        for f in fields
    )


def mend_views_and_indexes(session: Session, store: str) -> None:
    """Redefine former views that name themselves by id, and drop indexes of users' classes."""
    found = session.rows(
        f"""select 'view', c.relname::text from {RELATIONS}
        where case when n.nspname = {literal(store)} and c.relkind = 'v' and c.relname ~ '^former_'
          then pg_get_viewdef(c.oid) ~ (c.relname || '''::regclass') end
        union all select 'index', x.relname::text from {RELATIONS}
        join pg_index i on i.indrelid = c.oid join pg_class x on x.oid = i.indexrelid
        where {_is_a_part(store)} and x.relname ~ '^index_' and {USES_A_USERS_OBJECT}"""
    )
    for kind, name in found:
        stored = Relation(store, name)
        mend = partial(views.follow_again if kind == "view" else _drop_index, session, stored)
        with session.in_use, session.atomically():
            session.patiently(
                mend, f"an open transaction that has read {stored}", locks_on([name_of(stored)])
            )


def _drop_index(session: Session, index: Relation) -> None:
    """Drop an index, if it exists."""
    session.run(f"drop index if exists {name_of(index)}")


def _is_a_part(store: str) -> str:
    """Give the condition that selects the store's parts from `RELATIONS`."""
    return f"n.nspname = {literal(store)} and c.relkind = 'r' and c.relname ~ '^{PART}'"

"""What an administrator has put on one of our views, other than grants and options."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dataraft_dbt.engines.postgres.catalog import RELATIONS, name_of, named
from dataraft_dbt.engines.postgres.session import PostgresError, Session
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, quote

# Of the view `c`, which is called `name`: an order, a column, a description and a statement.
_ATTACHED = """
select 1, attname::text, format('the default of %I', attname),
  format('alter view %s alter %I set default %s', name, attname, pg_get_expr(adbin, adrelid))
from pg_attrdef join pg_attribute on (attrelid, attnum) = (adrelid, adnum) where adrelid = c.oid
union all
select 2, attname::text, format('the security label for %I', provider),
  format('security label for %I on %s is %L', provider,
    coalesce('column ' || name || '.' || quote_ident(attname), 'view ' || name), label)
from pg_seclabel left join pg_attribute on (attrelid, attnum) = (objoid, objsubid)
where classoid = 'pg_class'::regclass and objoid = c.oid
union all
select 3, null, format('the trigger %I', tgname), format('%s; comment on trigger %I on %s is %L',
  pg_get_triggerdef(oid), tgname, name, obj_description(oid, 'pg_trigger'))
from pg_trigger where tgrelid = c.oid
union all
select 4, null, format('the rule %I', rulename), format('%s comment on rule %I on %s is %L',
  pg_get_ruledef(oid), rulename, name, obj_description(oid, 'pg_rewrite'))
from pg_rewrite where ev_class = c.oid and rulename <> '_RETURN'
"""
# The tables that the view `c` reads, and the other views over them. A serving table has no other
# view, and so has its release's comments itself.
_SIBLINGS = """
select reading.refobjid from pg_rewrite ours
join pg_depend reading on reading.classid = 'pg_rewrite'::regclass and reading.objid = ours.oid
  and reading.refclassid = 'pg_class'::regclass and reading.refobjid <> c.oid
where ours.ev_class = c.oid
union
select theirs.ev_class from pg_rewrite ours
join pg_depend reading on reading.classid = 'pg_rewrite'::regclass and reading.objid = ours.oid
  and reading.refclassid = 'pg_class'::regclass and reading.refobjid <> c.oid
join pg_depend sharing on sharing.classid = reading.classid
  and (sharing.refclassid, sharing.refobjid) = (reading.refclassid, reading.refobjid)
join pg_rewrite theirs on theirs.oid = sharing.objid and theirs.ev_class <> c.oid
where ours.ev_class = c.oid
"""


class Attachment(NamedTuple):
    """A default, security label, trigger or rule, and the SQL that makes it."""

    description: str
    statement: str


def attached_to(session: Session, view: Relation, columns: Collection[str]) -> list[Attachment]:
    """List what is attached to a view itself, and to these of its columns."""
    found = session.run(
        f"select a.* from {RELATIONS}, cast({literal(name_of(view))} as text) as given(name), "
        f"lateral ({_ATTACHED}) as a where {named(view)} order by 1, 3"
    )
    return [Attachment(*rest) for _, column, *rest in found if column is None or column in columns]


def attach(session: Session, view: Relation, attachments: Sequence[Attachment]) -> None:
    """Put attachments on a view that was made anew, or refuse the change."""
    for attachment in attachments:
        try:
            session.run(attachment.statement)
        except PostgresError as error:
            raise LakeError(
                f"{view} has to be made anew for this release's columns, and would lose "
                f"{attachment.description}: {error.text[:500]}. Nothing was changed, and the "
                "current release stays. Change or drop that, then try again."
            ) from None


def comments_on(session: Session, view: Relation) -> dict[str, str]:
    """Give a view's comments by column, with its own under an empty name if it exists."""
    found = session.run(
        f"select '', coalesce(obj_description(c.oid, 'pg_class'), '') from {RELATIONS} "
        f"where {named(view)} union all select attname::text, description from {RELATIONS} "
        "join pg_description d on d.objoid = c.oid and d.classoid = 'pg_class'::regclass "
        f"join pg_attribute on attrelid = c.oid and attnum = d.objsubid where {named(view)}"
    )
    return dict(found)


def put_comments(session: Session, table: Relation, comments: Mapping[str, str]) -> None:
    """Give a table just these comments, by column, with its own under an empty name."""
    name, had = name_of(table), comments_on(session, table)
    for column, text in (dict.fromkeys(had, "") | dict(comments)).items() - had.items():
        subject = f"column {name}.{quote(column)}" if column else f"table {name}"
        session.run(f"comment on {subject} is {literal(text or None)}")


def by_administrators(
    session: Session, view: Relation, comments: Mapping[str, str]
) -> dict[str, str]:
    """Select those of a view's comments that no release gave it, going by the releases' views."""
    if not comments:
        return {}
    ours = session.run(
        f"select distinct coalesce(attname::text, ''), description from {RELATIONS} "
        "join pg_description d on d.classoid = 'pg_class'::regclass "
        "left join pg_attribute on (attrelid, attnum) = (d.objoid, d.objsubid) "
        f"where {named(view)} and d.objoid = any(array({_SIBLINGS}))"
    )
    return dict(comments.items() - set(ours))

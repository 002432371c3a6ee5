"""Making and dropping views, never at the cost of a grant or of someone else's view.

PostgreSQL can only append columns to a view, and users' views aren't ours to make again. They refer
to ours by its id, so when its columns change it becomes a former view: it moves into the store,
keeps its columns, and reads its successor.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from functools import partial

from dataraft_dbt.engines.errors import breaking_dependents
from dataraft_dbt.engines.postgres import grants, view_attachments
from dataraft_dbt.engines.postgres.catalog import RELATIONS, name_of, named
from dataraft_dbt.engines.postgres.columns import stored_columns
from dataraft_dbt.engines.postgres.dialect import PostgresDialect
from dataraft_dbt.engines.postgres.session import HAS_DEPENDENTS, PostgresError, Session
from dataraft_dbt.engines.relations import Relation, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.type_widening import widens
from dataraft_dbt.sql.types import DataType, Field

_COLUMNS_DIFFER = "42P16"
# Else a reader's condition could raise on a removed row, and quote it. A user's own says `true`.
_OUR_BARRIER = ("security_barrier", "yes")
_kind = PostgresDialect().stored_type


def put_view(session: Session, view: View, query: str) -> None:
    """Create or replace one of our views, and keep its grants, attachments and dependent views."""
    relation, snapshot = view.relation, view.snapshot
    name, had = name_of(relation), view_attachments.comments_on(session, relation)
    kept = grants.options(session, relation) if had else {}
    kept = {key: value for key, value in kept.items() if (key, value) != _OUR_BARRIER}
    options = grants.spelled(dict([_OUR_BARRIER] if snapshot.removed else []) | kept)
    definition, comments = f"view {name} {options} as {query}", view.comments.by_column
    commenting = partial(PostgresDialect().commenting, name)
    restore, formers, attached = [], [], []
    if had:
        columns = [field.name for field in snapshot.fields]
        others = {c: text for c, text in had.items() if text not in ("", comments.get(c))}
        theirs = view_attachments.by_administrators(session, relation, others)
        comments |= {column: text for column, text in theirs.items() if column in ("", *columns)}
        # A view that is replaced keeps its comments.
        wanted = dict.fromkeys(had, "") | comments
        changes = commenting(pair for pair in wanted.items() if pair not in had.items())
        try:
            with session.atomically():
                session.run("; ".join([f"create or replace {definition}", *changes]))
            return
        except PostgresError as error:
            if error.state != _COLUMNS_DIFFER:
                raise
        # Named as `_fields` names a view's: an old release may have a type that is now text.
        fields = [column.field for column in stored_columns(session, f"({query}) as release")]
        if faults := misfits(session, relation, snapshot.store, fields):
            raise LakeError(breaking_dependents(relation, faults))
        restore = grants.granting_like(session, relation, relation, columns)
        restore.append(f"alter view {name} owner to {grants.owner_of(session, relation)}")
        attached = view_attachments.attached_to(session, relation, columns)
        # The earlier ones come first, since they read the last.
        formers = _formers(session, relation, snapshot.store)
        formers.append(_set_aside(session, relation, snapshot.store))
    session.run("; ".join([f"create {definition}", *commenting(comments.items())]))
    view_attachments.attach(session, relation, attached)
    if restore:  # last, since it may give the view to another owner
        session.run("; ".join([*grants.revoking_all(session, relation), *restore]))
    for former in formers:
        if not _drop_if_unused(session, former):
            _follow(session, former, relation, _fields(session, relation))


def lead_to(session: Session, view: Relation, successor: Relation, store: str) -> list[Relation]:
    """Take a view of ours away, and have what reads it read the successor instead.

    Gives the former views that this takes.
    """
    formers = [*_formers(session, view, store), _set_aside(session, view, store)]
    needed = []
    for former in formers:
        if not _drop_if_unused(session, former):
            _follow(session, former, successor, _fields(session, successor))
            needed.append(former)
    return needed


def follow_again(session: Session, former: Relation) -> None:
    """Redefine a former view as this version does."""
    # Its lock keeps a change of the successor's columns from coming in between.
    session.run(f"lock {name_of(former)} in access share mode")
    for schema, name in session.run(
        f"select n.nspname::text, c.relname::text from {RELATIONS} {READERS} "
        f"where v.oid = {literal(name_of(former))}::regclass and c.relkind = 'v' "
        "and c.oid <> v.oid group by 1, 2"
    ):
        successor = Relation(schema, name)
        _follow(session, former, successor, _fields(session, successor))


def drop(session: Session, kind: str, relation: Relation, store: str) -> None:
    """Drop a table, or a view with its former views. Refuse if anything else depends on it."""
    formers = _formers(session, relation, store) if kind == "view" else []
    try:
        for doomed in (*formers, relation):
            session.run(f"drop {kind} if exists {name_of(doomed)} restrict")
    except PostgresError as error:
        if error.state != HAS_DEPENDENTS:
            raise
        dependents = "; ".join(error.detail.splitlines()[:10])
        raise LakeError(
            f"{relation} would have to be dropped, but {dependents}. Nothing was "
            "changed, and the current release stays. Drop what depends on it, or point that "
            "elsewhere, then try again."
        ) from None


FUNCTIONS = {
    "refuse(text)": "text stable strict as $$ begin raise exception 'dataraft: %', $1; end $$"
}

# What reads the view `c`: `d` is the dependency, and `r` its rule if it is another view.
READERS = """
join pg_depend d on d.refclassid = 'pg_class'::regclass and d.refobjid = c.oid and d.deptype = 'n'
left join pg_rewrite r on d.classid = 'pg_rewrite'::regclass and r.oid = d.objid
left join pg_class v on v.oid = r.ev_class
"""
_READER = """case when v.oid is null then pg_describe_object(d.classid, d.objid, 0)
  else format('%s.%I', v.relnamespace::regnamespace, v.relname) end"""


def _formers(session: Session, view: Relation, store: str) -> list[Relation]:
    """List the former views that read this view."""
    found = session.rows(
        f"select distinct v.relname::text from {RELATIONS} {READERS} "
        f"where {named(view)} and {is_former(store)} order by 1"
    )
    return [Relation(store, name) for (name,) in found]


def misfits(session: Session, view: Relation, store: str, fields: Sequence[Field]) -> list[str]:
    """Give a phrase for each way in which these columns would break what reads the relation."""
    new, faults = {field.name: field for field in fields}, []
    for old in [view, *_formers(session, view, store)]:
        uses = _uses(session, old, store)
        had = _fields(session, old) if uses else []
        is_prefix = _shape(had) == _shape(fields[: len(had)])
        for reader, column, is_typed in uses:
            if is_typed and not is_prefix:
                faults.append(f"{reader} uses its row type")
            for field in had:
                if column in (None, field.name) and not _fits(now := new.get(field.name), field):
                    change = f"changes from {field.type} to {now.type}" if now else "goes"
                    faults.append(f"{reader} uses the column {field.name}, which {change}")
    return list(dict.fromkeys(faults))


def _set_aside(session: Session, view: Relation, store: str) -> Relation:
    """Rename a view into the store as a former view, so that users' views keep working."""
    former = Relation(store, f"former_{secrets.token_hex(8)}")
    session.run(
        f"alter view {name_of(view)} rename to {former.name}; "
        f"alter view {quote(view.schema, former.name)} set schema {quote(store)}; "
        f"comment on view {name_of(former)} is {literal(f'The columns that {view} once had')}"
    )
    return former


def _drop_if_unused(session: Session, former: Relation) -> bool:
    """Drop a former view unless something depends on it, and say whether it is gone."""
    try:
        with session.atomically():
            session.run(f"drop view {name_of(former)} restrict")
    except PostgresError as error:
        if error.state != HAS_DEPENDENTS:
            raise
        return False
    return True


def _follow(session: Session, former: Relation, view: Relation, fields: Sequence[Field]) -> None:
    """Redefine a former view to read its successor, which has `fields`."""
    new, refuse = {field.name: field for field in fields}, quote(former.schema, "refuse")
    # It must keep the very types that it has, which may be users' own.
    declared = session.run(
        "select format_type(atttypid, atttypmod), coalesce(' collate ' || "
        "nullif(attcollation, 0)::regcollation, '') from pg_attribute "
        f"where attrelid = {literal(name_of(former))}::regclass and attnum > 0 order by attnum"
    )
    listed = []
    for field, (kind, collation) in zip(_fields(session, former), declared, strict=True):
        # A view made since our snapshot may use what goes, and must not find NULL there.
        gone = f"{view} no longer has the {field.type} column {field.name}. Create your view again."
        is_kept = _fits(new.get(field.name), field)
        value = quote(field.name) if is_kept else f"{refuse}({literal(gone)})"
        listed.append(f"cast({value} as {kind}){collation} as {quote(field.name)}")
    options = grants.spelled(grants.options(session, former))
    session.run(
        f"create or replace view {name_of(former)} {options} as "
        f"select {', '.join(listed)} from {name_of(view)} where {_none_revoked(former, view)}"
    )


def _none_revoked(former: Relation, view: Relation) -> str:
    """Give the condition that makes a former view fail once its successor's grants are revoked.

    A former view keeps its own grants, which mustn't outlast a REVOKE on its successor.
    """
    # By name: `pg_restore` can't make a view that has its own id as a constant.
    ours = f"(select c.oid from {RELATIONS} where {named(former)})"
    theirs = f"{literal(name_of(view))}::regclass"
    advice = (
        f" reads {view} for a role that no longer may. Drop it, or grant that again. Any other "
        "view that this stops works once it is created again."
    )
    return f"""(select {quote(former.schema, "refuse")}(min({_READER}) || {literal(advice)}) is null
      from pg_class c {READERS}, lateral (select case when v.oid is null or exists (
          select from pg_options_to_table(v.reloptions) where case
            when option_name = 'security_invoker' then option_value::boolean end)
        then current_user else pg_get_userbyid(v.relowner) end as who) as reader
      where c.oid = {ours} and v.oid is distinct from c.oid and exists (
        select from pg_attribute was join pg_attribute now using (attname)
        where was.attrelid = c.oid and now.attrelid = {theirs}
        and has_column_privilege(who, c.oid, was.attnum, 'select')
        and not has_column_privilege(who, now.attrelid, now.attnum, 'select')))"""


def _uses(session: Session, view: Relation, store: str) -> list[tuple[str, str | None, bool]]:
    """List what depends on a view, with the column it uses and whether it needs the row's type.

    The column is None if it uses all of them.
    """
    readers = f"""{RELATIONS} {READERS}
      left join pg_proc f on d.classid = 'pg_proc'::regclass and f.oid = d.objid
      left join pg_policy p on d.classid = 'pg_policy'::regclass and p.oid = d.objid
      left join pg_attribute a on a.attrelid = c.oid and a.attnum = d.refobjsubid
      where {named(view)} and v.oid is distinct from c.oid and ({is_former(store)}) is not true"""
    # The use of a whole row, as in to_json(t), is recorded only in the parsed query.
    parsed = "concat(r.ev_action, f.prosqlbody, p.polqual, p.polwithcheck)"
    return session.rows(
        f"""select {_READER}, a.attname::text, false from {readers} and a.attnum > 0
        union select {_READER}, null, false from {readers}
          and strpos({parsed}, ':varattno 0 :vartype ' || c.reltype || ' ') > 0
        union select pg_describe_object(d.classid, d.objid, d.objsubid), null, true
          from {RELATIONS} join pg_type t on t.oid = c.reltype join pg_depend d
            on d.refclassid = 'pg_type'::regclass and d.refobjid in (t.oid, t.typarray)
          where {named(view)} and d.deptype = 'n' and d.classid <> 'pg_rewrite'::regclass
        order by 1, 2"""
    )


def is_former(store: str) -> str:
    """Give the condition that the view `v` is one of the store's former views."""
    in_store = f"v.relnamespace = (select oid from pg_namespace where nspname = {literal(store)})"
    return f"{in_store} and v.relname ~ '^former_'"


def _fields(session: Session, view: Relation) -> list[Field]:
    """Give a view's columns."""
    return [column.field for column in stored_columns(session, name_of(view))]


def _fits(new: Field | None, old: Field) -> bool:
    """Say whether a new column exists and can hold every value of the old one."""
    return new is not None and widens(_kind(new), _kind(old))


def _shape(fields: Sequence[Field]) -> list[tuple[str, DataType]]:
    """List the columns' names and types, for comparing two views."""
    return [(field.name, _kind(field)) for field in fields]

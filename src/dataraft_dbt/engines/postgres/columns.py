"""The columns of a query, under the types that a release stores them as."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import Field

_IN_AN_EXTENSION = """(t.typnamespace = 'pg_catalog'::regnamespace or exists (
  select from pg_depend member join pg_extension e on e.oid = member.refobjid
  join pg_namespace home on home.oid = e.extnamespace
  join pg_roles us on us.rolname = current_user
  where member.classid = 'pg_type'::regclass and member.objid = t.oid and member.deptype = 'e'
  and (us.rolsuper or home.nspowner <> us.oid and {})))"""
# Whether the base type `t` is the server's own, or that of an administrator's extension.
# A trusted extension that our role installed, or one in our role's schema, is a user's object.
_IS_THE_SERVERS = _IN_AN_EXTENSION.format(
    "(e.extowner <> us.oid or not exists ("
    "select from pg_available_extension_versions v where v.name = e.extname and v.trusted))"
)
# Whether it would outlast dropping any of our role's schemas.
OUTLASTS_OUR_SCHEMAS = _IN_AN_EXTENSION.format("true")
# Follows arrays and domains down to the type that holds the values.
_TYPES = """
with recursive chain(place, oid, modifier, is_array, is_wrapped) as (
  select place, oid::oid, modifier, false, false
  from (values {given}) as given(place, oid, modifier)
  union all
  select place, case when typtype = 'd' then typbasetype else typelem end,
    greatest(modifier, typtypmod), is_array or typtype <> 'd', is_wrapped or typtype = 'd'
  from chain join pg_type using (oid) where typtype = 'd' or typinput = 'array_in'::regproc
)
select is_array, is_wrapped, typcollation <> 0, case
  when typtype = 'c' or typname = 'record' then 'row'
  when typnamespace = 'pg_catalog'::regnamespace then
    case when typname !~ '^reg' then format_type(oid, modifier) end
  when typtype = 'b' then case when {is_kept} then typname::text end
end, format_type(oid, modifier)
from chain join pg_type t using (oid) where typtype <> 'd' and typinput <> 'array_in'::regproc
order by place
"""
# A domain gives way to its base type, since a view can hold NULL where the domain forbids it.
_BUILT = """
with recursive chain(attnum, oid, modifier) as (
  select attnum, atttypid, atttypmod from pg_attribute
  where attrelid = {0}::regclass and attnum > 0 and not attisdropped
  union all
  select attnum, typbasetype, typtypmod from chain join pg_type using (oid) where typtype = 'd'
)
select attname::text,
  case when n.nspname = 'pg_catalog' then format_type(t.oid, modifier)
    else format('%I.%I', n.nspname, t.typname) end,
  (select format('%s.%I', collnamespace::regnamespace, collname) from pg_collation c
    where c.oid = attcollation),
  (with recursive inside(oid) as (
      select t.oid union all
      select greatest(typelem, typbasetype) from inside join pg_type using (oid))
    select bool_or(typtype = 'c') from inside join pg_type using (oid))
from chain join pg_type t using (oid) join pg_namespace n on n.oid = t.typnamespace
join pg_attribute using (attnum) where attrelid = {0}::regclass and t.typtype <> 'd' order by attnum
"""


class Column(Struct, frozen=True):
    """A column, and the SQL that gives its value as a release stores it.

    `stored` has no tie to a user's type or collation, which `drop cascade` would follow.
    """

    field: Field
    stored: str

    @property
    def is_as_held(self) -> bool:
        """Whether a release stores the value as the table holds it, with no conversion."""
        return self.stored.startswith(quote(self.field.name))


class _Described(NamedTuple):
    """A column as the server describes it to a client: with a domain's base type in its place."""

    name: str
    type_id: int
    modifier: int


def columns_of(session: Session, sql: str) -> list[Column]:
    """Give a query's columns for reading it. An extension's type keeps its name."""
    with session.reading():
        return _columns(session, _describe(session, sql), is_kept="true")


def stored_columns(session: Session, table: str, is_kept: str = _IS_THE_SERVERS) -> list[Column]:
    """Give a table's or view's columns for copying it into the store.

    `is_kept` is as for `_columns`.
    """
    with session.reading():
        if not (described := _describe(session, f"select * from {table}")):
            return []
        asked = ", ".join(f"pg_typeof(t.{quote(column.name)})::oid" for column in described)
        no_row = f"(select) as one left join (select * from {table} limit 0) as t on true"
        [ids] = session.run(f"select {asked} from {no_row}")
        declared = [c._replace(type_id=int(id_)) for c, id_ in zip(described, ids, strict=True)]
        return _columns(session, declared, is_kept)


def _describe(session: Session, sql: str) -> list[_Described]:
    """Ask the server for a query's column names and types, without reading a row."""
    session.run(f"select * from (\n{sql}\n) as described limit 0")
    result = session.cursor.pgresult
    assert result is not None
    return [
        _Described((result.fname(place) or b"").decode(), result.ftype(place), result.fmod(place))
        for place in range(result.nfields)
    ]


def _columns(session: Session, described: list[_Described], is_kept: str) -> list[Column]:
    """Look the described types up in the catalog, and give each column's stored form.

    A base type outside `pg_catalog` becomes text, unless the SQL condition `is_kept` holds for it.
    """
    given = ", ".join(f"({n}, {c.type_id}, {c.modifier})" for n, c in enumerate(described))
    types = session.run(_TYPES.format(given=given, is_kept=is_kept)) if described else []
    return [_column(column.name, *kind) for column, kind in zip(described, types, strict=True)]


def as_built(session: Session, live: str, copy: str) -> str:
    """Give a query of a live relation's copy with the types and collations that storing removed."""
    listed = []
    for name, kind, collation, is_row in session.rows(_BUILT.format(literal(live))):
        value = f"cast({quote(name)} as {kind})"
        if is_row:
            value = (
                f"(select v from jsonb_to_record(jsonb_build_object('v', copy.{quote(name)})) "
                f"as r(v {kind}))"
            )
        collated = f"{value} collate {collation}" if collation else value
        listed.append(f"{collated} as {quote(name)}")
    return f"(select {', '.join(listed)} from {copy} as copy)"


def _column(
    name: str, is_array: bool, is_wrapped: bool, is_text: bool, leaf: str | None, in_sql: str
) -> Column:
    """Build a column's stored form from what the catalog says of its type."""
    if leaf == "row":
        return Column(Field(name, "jsonb"), f"to_jsonb({quote(name)})")
    brackets = "[]" if is_array else ""
    kind, target = (leaf + brackets, in_sql + brackets) if leaf else ("text" + brackets,) * 2
    is_kept = leaf and not is_wrapped
    stored = quote(name) if is_kept else f"cast({quote(name)} as {target})"
    return Column(
        Field(name, kind), f'{stored} collate pg_catalog."default"' if is_text else stored
    )

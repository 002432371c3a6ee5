"""The columns of a query, under the types that a release stores them as."""

from __future__ import annotations

from msgspec import Struct

from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import Field

# Follows arrays and domains down to the type that holds the values.
_TYPES = """
with recursive chain(place, oid, modifier, is_array, is_wrapped) as (
  select place, oid::oid, modifier, false, false from (values {}) as given(place, oid, modifier)
  union all
  select place, case when typtype = 'd' then typbasetype else typelem end,
    greatest(modifier, typtypmod), is_array or typtype <> 'd', is_wrapped or typtype = 'd'
  from chain join pg_type using (oid) where typtype = 'd' or typinput = 'array_in'::regproc
)
select is_array, is_wrapped, typcollation <> 0, case
  when typtype = 'c' or typname = 'record' then 'row'
  when typnamespace = 'pg_catalog'::regnamespace then
    case when typname !~ '^reg' then format_type(oid, modifier) end
  when typtype = 'b' then typname::text
end
from chain join pg_type using (oid) where typtype <> 'd' and typinput <> 'array_in'::regproc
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
    """`stored` has no tie to a user's type or collation, which `drop cascade` would follow."""

    field: Field
    stored: str


def columns_of(session: Session, sql: str) -> list[Column]:
    with session.reading():
        session.run(f"select * from (\n{sql}\n) as described limit 0")
        result = session.cursor.pgresult
        assert result is not None
        places = range(result.nfields)
        names = [(result.fname(place) or b"").decode() for place in places]
        given = ", ".join(f"({n}, {result.ftype(n)}, {result.fmod(n)})" for n in places)
        types = session.run(_TYPES.format(given)) if names else []
    return [_column(name, *kind) for name, kind in zip(names, types, strict=True)]


def as_built(session: Session, live: str, copy: str) -> str:
    """The copy of a live relation, with the types and collations that storing took away."""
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


def _column(name: str, is_array: bool, is_wrapped: bool, is_text: bool, leaf: str | None) -> Column:
    if leaf == "row":
        return Column(Field(name, "jsonb"), f"to_jsonb({quote(name)})")
    kind = (leaf or "text") + ("[]" if is_array else "")
    is_kept = leaf and not is_wrapped
    stored = quote(name) if is_kept else f"cast({quote(name)} as {kind})"
    return Column(
        Field(name, kind), f'{stored} collate pg_catalog."default"' if is_text else stored
    )

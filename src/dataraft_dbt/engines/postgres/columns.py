"""The columns of a query, under the types that a release stores them as."""

from __future__ import annotations

from msgspec import Struct

from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.sql.text import quote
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


def _column(name: str, is_array: bool, is_wrapped: bool, is_text: bool, leaf: str | None) -> Column:
    if leaf == "row":
        return Column(Field(name, "jsonb"), f"to_jsonb({quote(name)})")
    kind = (leaf or "text") + "[]" * is_array
    is_kept = leaf and not is_wrapped
    stored = quote(name) if is_kept else f"cast({quote(name)} as {kind})"
    return Column(Field(name, kind), stored + ' collate pg_catalog."default"' * is_text)

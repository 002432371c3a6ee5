"""What, besides its text, decides the result of SQL on this server."""

from __future__ import annotations

from dataraft_dbt.engines.fingerprint import Fingerprint
from dataraft_dbt.engines.postgres.session import Session

_FIRST_USERS_OID = 16384
_STATE = """
select version(), current_setting('transform_null_equals'), current_setting('array_nulls'),
  current_setting('timezone_abbreviations'), current_schemas(false)::text,
  array(select extname || ' ' || extversion from pg_extension order by 1)::text,
  array(select value from pg_database as d, jsonb_each_text(to_jsonb(d))
    where datname = current_database() and key ~ 'coll|ctype|loc' order by key)::text
"""
# An extension's objects change only with its version. SQL needn't name an operator or a cast to
# use it, so those have no name here.
_USERS = f"""
select lower(name) from (
  select tableoid, oid, proname::text from pg_proc
  where oid >= {_FIRST_USERS_OID} and pg_function_is_visible(oid)
  union all select tableoid, oid, typname::text from pg_type
  where oid >= {_FIRST_USERS_OID} and typinput <> 'array_in'::regproc and pg_type_is_visible(oid)
  union all select tableoid, oid, null from pg_operator
  where oid >= {_FIRST_USERS_OID} and pg_operator_is_visible(oid)
  union all select tableoid, oid, null from pg_cast
  where oid >= {_FIRST_USERS_OID} and greatest(castsource, casttarget) < {_FIRST_USERS_OID}
) as made(class, id, name)
where not exists (select from pg_depend where (classid, objid, deptype) = (class, id, 'e'))
"""


def fingerprint(session: Session) -> Fingerprint | None:
    """Give the server's state and the names of users' functions and types.

    Gives None if a user has defined an operator or a cast, which SQL can use without naming it.
    """
    names = frozenset(name for (name,) in session.rows(_USERS))
    return None if None in names else Fingerprint(str(session.rows(_STATE)), names)

"""Giving a release the model's indexes, and statistics, so that it is as quick to query."""

from __future__ import annotations

from contextlib import suppress

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.names import short_hash
from dataraft_dbt.engines.postgres.catalog import RELATIONS, named
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.relations import Relation, Snapshot
from dataraft_dbt.sql.standard import quote

# Such an index `i` would keep users from dropping their function, type, collation or the like.
# An extension's operator class, as of a trigram index, is worth that: the index holds no data.
USES_A_USERS_OBJECT = """exists (
  select from pg_depend d where d.classid = 'pg_class'::regclass and d.objid = i.indexrelid
  and d.deptype = 'n' and (d.refclassid, d.refobjid) <> ('pg_class'::regclass, i.indrelid)
  and not (d.refclassid = 'pg_opclass'::regclass and exists (
    select from pg_depend member
    where (member.classid, member.objid, member.deptype) = (d.refclassid, d.refobjid, 'e'))))"""
_INDEXES = f"""
select substr(pg_get_indexdef(i.indexrelid), length(format('CREATE %sINDEX %I ON %s%I.%I ',
    case when i.indisunique then 'UNIQUE ' end, x.relname,
    case when c.relkind = 'p' then 'ONLY ' end, n.nspname, c.relname)) + 1)
from {RELATIONS} join pg_index i on i.indrelid = c.oid join pg_class x on x.oid = i.indexrelid
where i.indisvalid and not {USES_A_USERS_OBJECT}
"""


def add(session: Session, source: Relation, snapshot: Snapshot) -> None:
    """Create the model's indexes on each of a snapshot's parts that lacks them, and analyze it.

    None is unique, since the contract says what is.
    """
    store = snapshot.store
    methods = {method for (method,) in session.rows(f"{_INDEXES} and {named(source)}")}
    wanted = [(piece.part, method) for piece in snapshot.slices for method in sorted(methods)]
    if snapshot.removed:
        wanted.append((snapshot.removed, "using btree (word) include (bits)"))
    for part, method in wanted:
        name = f"index_{part.table.rpartition('_')[2]}_{short_hash(method)}"
        # It may not suit the type that the column is stored in, or the part may be another role's.
        with suppress(QueryError), session.atomically():
            session.run(f"create index if not exists {name} on {quote(store, part.table)} {method}")
    for part in snapshot.new_parts:
        session.run(f"analyze {quote(store, part.table)}")
